//! The default recipe, on small projects that are built against a stand-in for torch.

use std::{env::consts::ARCH, fs, process::Command};

use crate::support::{
    Exits, Lab,
    fatbin::{self, SASS},
    programs::uv_folder,
    server::{Reply, Server},
    source::Source,
    vendor::torch,
    wheel::Wheel,
};

/// It is run before each hook of the back end, and fails without torch.
const SETUP: &str = "import os, torch
with open(os.environ.get('RUNS', os.devnull), 'a') as runs:
    print(torch.VERSION, os.environ.get('EXT_FORCE_BUILD'), os.getenv('MY_TOKEN'), file=runs)
";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.venv(false);
    let builds = ["1+cu126", "2+cu126"].map(|version| torch(&lab, version, &[80]).save(&lab, "."));
    lab.publish(&builds.join(" "));
    for name in ["setuptools", "wheel", "packaging", "ninja", "numpy", "psutil", "plain"] {
        Wheel::new(name, "1").save(&lab, "pypi");
    }
    lab
}

fn save(lab: &Lab, folder: &str, setup: &str) {
    Source::new("ext", "1").requires("plain").extra("more", "numpy").save(lab, folder);
    lab.write(format!("{folder}/setup.py"), format!("{SETUP}{setup}\n# setup(name='ext')\n"));
    let backend = format!("{folder}/backend.py");
    lab.write(&backend, format!("exec(open('setup.py').read())\n{}", lab.read(&backend)));
}

fn pack(lab: &Lab) {
    lab.command("tar").args(["-czf", "pypi/ext-1.tar.gz", "ext-1"]).exits(0);
}

fn mlpkg(lab: &Lab, line: &str) -> Command {
    let mut command = lab.mlpkg(line);
    command.env("RUNS", lab.path("runs")).env("MY_TOKEN", "hunter2");
    command
}

/// The torches that it was built against, in order.
fn runs(lab: &Lab) -> Vec<String> {
    let mut runs = Vec::from_iter(lab.read("runs").lines().map(str::to_owned));
    runs.dedup();
    runs
}

#[test]
fn an_extension_is_built_once_for_each_torch_and_moves_with_it() {
    let lab = lab();
    save(&lab, "ext-1", "");
    pack(&lab);
    mlpkg(&lab, "install torch@1 ext --python env").exits(0).says("ext 1+cpu will be built from source");
    assert_eq!(lab.installed(), ["ext-1+cpu", "plain-1", "torch-1+cu126"]);
    assert_eq!(runs(&lab), ["1+cu126 TRUE None"]);

    lab.untouched(&mut mlpkg(&lab, "install torch@2 --python env"), 3).says("mlpkg install torch@2+cu126 ext");
    mlpkg(&lab, "install torch@2+cu126 ext --python env").exits(0);
    mlpkg(&lab, "install ext torch@1 --python other --create").exits(0);
    assert_eq!(runs(&lab), ["1+cu126 TRUE None", "2+cu126 TRUE None"]);
    lab.ok("verify --python env");
}

#[test]
fn a_dependency_is_built_too_and_against_the_torch_of_another_tool() {
    let lab = lab();
    save(&lab, "ext-1", "");
    pack(&lab);
    Wheel::new("app", "1").requires("ext[more]").save(&lab, "pypi");
    lab.ok("registry remove lab");
    lab.unpack(torch(&lab, "2.7.0+site", &[80]));
    mlpkg(&lab, "install app --python env").exits(0);
    assert_eq!(lab.installed(), ["app-1", "ext-1+cpu", "numpy-1", "plain-1", "torch-2.7.0+site"]);
    assert_eq!(runs(&lab), ["2.7.0+site TRUE None"]);
    lab.ok("verify --python env");
}

#[test]
fn a_registry_holds_one_extension_for_two_torches() {
    let lab = lab();
    save(&lab, "ext-1", "");
    pack(&lab);
    // The second is built by the route that came into the registry with the first.
    for version in ["1", "2"] {
        mlpkg(&lab, &format!("build ext --against torch@{version} --out dist")).exits(0);
        lab.publish(&format!("dist/ext-1+cpu-{version}_cu12-py3-none-linux_{ARCH}.whl"));
    }
    lab.ok("cache clean");
    for version in ["1", "2"] {
        mlpkg(&lab, &format!("install torch@{version} ext --python env")).env("CXX", "absent").exits(0);
        lab.ok("verify --python env");
    }
    assert_eq!(runs(&lab).len(), 2);
}

#[test]
fn a_directory_is_built_in_a_copy_or_in_place() {
    let lab = lab();
    save(&lab, "mine", "open('touched', 'w')");
    mlpkg(&lab, "install ./mine[more] --find-links pypi --python env").env_remove("PIP_FIND_LINKS").exits(0);
    assert_eq!(lab.installed(), ["ext-1+cpu", "numpy-1", "plain-1", "torch-2+cu126"]);
    assert!(!lab.path("mine/touched").exists());
    assert!(!mlpkg(&lab, "install -e mine --python env").exits(0).stderr.contains("warning"));
    lab.write("mine/src/ext.py", "print('edited')");
    assert_eq!(lab.python("import ext"), "edited");
    assert!(lab.read(lab.site().join("ext-1+cpu.dist-info/direct_url.json")).contains(r#""editable":true"#));
}

#[test]
fn nvcc_compiles_for_the_target_alone_and_a_result_without_kernels_fails() {
    let lab = lab();
    let nvcc = lab.script("cuda/bin/nvcc", "echo \"release 12.6, $*\"");
    let gcc = lab.script("cuda/bin/g++", "echo 12.2");
    let compile = "import subprocess
words = ['-gencode', 'arch=compute_75,code=sm_75', '-arch=sm_90a', '--threads', '4', '-c', 'a.cu']
seen = subprocess.check_output([os.environ['CUDA_HOME'] + '/bin/nvcc', *words], text=True)
print('CUDA was not found, so this is for the CPU')
print(seen, torch.cuda.get_device_capability(), file=open(os.environ['RUNS'], 'a'))";
    let plain = "import types; VERSION = '3+cu126'; cuda = types.SimpleNamespace()";
    let for_both = Wheel::new("torch", "3+cu126").kernels(&lab, "torch/libtorch.so", &[80, 90]);
    lab.publish(&for_both.file("torch/__init__.py", plain).save(&lab, "."));
    save(&lab, "ext-1", compile);
    lab.write("ext-1/a.cu", "");
    pack(&lab);
    let install = || {
        let mut command = mlpkg(&lab, "install torch ext --gpu sm86 --gpu sm90 --driver 570 --python env");
        command.env("CUDACXX", &nvcc).env("CXX", &gcc).env("CC", "cc");
        command
    };
    lab.untouched(&mut install(), 1).says("it has no GPU code").says("its build said: CUDA was not found").says("+cpu");
    let narrowed = "-c a.cu -gencode=arch=compute_86,code=sm_86 -gencode=arch=compute_90a,code=sm_90a";
    assert!(lab.read("runs").contains(&format!("release 12.6, {narrowed}\n (8, 6)")), "{}", lab.read("runs"));

    let code = fatbin::container(&[(SASS, 86, 0), (SASS, 90, 0)]);
    fatbin::compile(&lab.path("ext-1"), "libext.so", "", &code, &[]);
    let with_library = "\ndef build_wheel(folder, *rest, **options):
    return pack(folder, {'ext.py': '', 'libext.so': pathlib.Path('libext.so').read_bytes()})";
    lab.write(
        "ext-1/backend.py",
        lab.read("ext-1/backend.py").replace("len(text.encode())", "len(text)") + with_library,
    );
    pack(&lab);
    install().exits(0).says("Installed ext 1+cu126-sm86-sm90");
}

#[test]
fn a_build_serves_each_torch_of_its_release_and_cuda_major_whoever_installed_that() {
    let lab = lab();
    save(&lab, "ext-1", "");
    pack(&lab);
    lab.ok("registry remove lab");
    let replace_torch = |old: &str, new: &str| {
        fs::remove_dir_all(lab.site().join(format!("torch-{old}.dist-info"))).unwrap();
        lab.unpack(torch(&lab, new, &[80]));
    };
    lab.unpack(torch(&lab, "2.7.0+cu126", &[80]));
    mlpkg(&lab, "install ext --python env").exits(0);
    replace_torch("2.7.0+cu126", "2.7.0+cu128");
    lab.ok("verify --python env");
    mlpkg(&lab, "install ext --upgrade --python env").exits(0);
    assert_eq!(runs(&lab).len(), 1);

    replace_torch("2.7.0+cu128", "2.7.0+cu130");
    let mismatch = "compiled against torch 2.7.0 for CUDA 12, and the environment has 2.7.0+cu130";
    lab.mlpkg("verify --python env").exits(1).says(mismatch);
    lab.mlpkg("doctor --python env").exits(1).says(mismatch);
    mlpkg(&lab, "install ext --python env").exits(0);
    assert_eq!(runs(&lab)[1], "2.7.0+cu130 TRUE None");
}

/// Makes `folder` a repository, with the tag `v1`. Returns the commit.
fn commit(lab: &Lab, folder: &str) -> String {
    let script = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm first \
                  && git tag v1 && git rev-parse HEAD";
    lab.command("sh").args(["-c", script]).current_dir(lab.path(folder)).exits(0).stdout.trim().to_owned()
}

fn git_url(lab: &Lab, folder: &str) -> String {
    format!("git+file://{}", lab.path(folder).display()).replace(' ', "%20")
}

#[test]
fn a_git_url_and_an_archive_are_built_against_the_environments_torch() {
    let lab = lab();
    save(&lab, "repo/inner", "");
    let commit = commit(&lab, "repo");
    save(&lab, "ext-1", "");
    pack(&lab);
    let server = Server::start(lab.path("pypi"), |_, _| Reply::Normal);
    let repository = git_url(&lab, "repo");
    let rows = [
        (format!("{repository}@v1#subdirectory=inner"), commit.as_str()),
        ("pypi/ext-1.tar.gz".to_owned(), "file://"),
        (format!("ext @ {repository}@{}#subdirectory=inner", &commit[..8]), commit.as_str()),
        (format!("{}/ext-1.tar.gz", server.url), "http://127.0.0.1"),
    ];
    for (request, origin) in rows {
        mlpkg(&lab, "install torch@1 --python env").arg(&request).exits(0);
        assert_eq!(lab.installed(), ["ext-1+cpu", "plain-1", "torch-1+cu126"]);
        assert!(lab.read(lab.site().join("ext-1+cpu.dist-info/direct_url.json")).contains(origin), "{request}");
    }
    assert_eq!(lab.read("runs").replace("1+cu126 TRUE None\n", ""), "");
    let tampered = format!("{}/ext-1.tar.gz#sha256={}", server.url, "0".repeat(64));
    lab.untouched(mlpkg(&lab, "install --python env").arg(tampered), 4);
}

#[test]
fn a_hash_of_the_source_vouches_for_its_build() {
    let lab = lab();
    save(&lab, "ext-1", "");
    pack(&lab);
    let pins = |of_ext: &str| {
        let hash = |path: &str| mlpkg_system::files::hash(&lab.path(path)).unwrap().0;
        let torch = hash(&format!("torch-1+cu126-{}.whl", crate::support::vendor::LINUX));
        let plain = hash("pypi/plain-1-py3-none-any.whl");
        let lines = [("torch", torch), ("plain", plain), ("ext", hash(of_ext))];
        lab.write("pins.txt", lines.map(|(name, hash)| format!("{name}==1 --hash=sha256:{hash}\n")).concat());
    };
    pins("ext-1/setup.py");
    lab.untouched(&mut mlpkg(&lab, "install -r pins.txt --python env"), 4);
    assert!(!lab.path("runs").exists());
    pins("pypi/ext-1.tar.gz");
    mlpkg(&lab, "install -r pins.txt --python env").exits(0);
    assert_eq!(runs(&lab), ["1+cu126 TRUE None"]);
    lab.untouched(mlpkg(&lab, "install -r pins.txt --python env").env("CXX", "absent"), 0);
}

#[test]
fn a_lock_holds_the_source_and_sync_builds_it_against_the_locked_torch() {
    let lab = lab();
    save(&lab, "ext-1", "");
    pack(&lab);
    commit(&lab, "ext-1");
    for request in ["ext".to_owned(), git_url(&lab, "ext-1"), "-e ext-1".to_owned()] {
        lab.write("runs", "");
        for version in ["1", "2"] {
            lab.write("mlpkg.toml", format!("packages = ['torch@{version}', '{request}']"));
            mlpkg(&lab, "lock").env("CXX", "absent").exits(0);
            assert!(lab.read("mlpkg.lock").contains(r#"build = "cpu""#));
            mlpkg(&lab, "sync --python env").exits(0);
            assert_eq!(lab.installed(), ["ext-1+cpu", "plain-1", &format!("torch-{version}+cu126")]);
            lab.untouched(mlpkg(&lab, "sync --python env").env("CXX", "absent"), 0);
        }
        assert_eq!(runs(&lab), ["1+cu126 TRUE None", "2+cu126 TRUE None"], "{request}");
    }
}

#[test]
fn a_locked_directory_that_has_changed_offers_the_lock_that_cures_it() {
    let lab = lab();
    save(&lab, "ext-1", "");
    lab.write("mlpkg.toml", "packages = ['torch@1', './ext-1']");
    lab.ok("lock");
    lab.write("ext-1/PKG-INFO", lab.read("ext-1/PKG-INFO") + "Requires-Dist: psutil\n");
    let refusal = lab.untouched(&mut lab.mlpkg("sync --python env"), 3);
    lab.write("mlpkg.toml", "packages = ['torch@1', './ext-1', 'psutil']");
    lab.paste(refusal.says("ext needs psutil, and the lock does not meet that"), "mlpkg lock");
    lab.ok("sync --python env");

    fs::remove_dir_all(lab.path("ext-1")).unwrap();
    Source::new("ext", "1").save(&lab, "ext-1");
    let refusal = lab.untouched(&mut lab.mlpkg("sync --python env"), 1);
    lab.paste(refusal.says("no longer built as the lock says"), "mlpkg lock");
    lab.ok("sync --python env");
    assert_eq!(lab.installed(), ["ext-1", "psutil-1", "torch-1+cu126"]);
}

#[test]
fn a_mirror_carries_the_source_and_its_tools() {
    let lab = lab();
    save(&lab, "ext-1", "");
    pack(&lab);
    mlpkg(&lab, "mirror usb torch@1 ext --keys usb-keys").exits(0).says("as source");
    crate::mirror::switch_to(&lab, "usb", "usb/root.json");
    mlpkg(&lab, "install torch ext --python env").exits(0);
    assert_eq!(runs(&lab), ["1+cu126 TRUE None"]);
}

#[test]
fn a_spec_corrects_the_recipe_and_a_failed_build_goes_on() {
    let lab = lab();
    let setup = "print(os.environ['MODE'], os.path.exists('object'), file=open(os.environ['RUNS'], 'a'))
open('object', 'w')
assert os.path.exists(os.environ['RUNS'] + '.mended'), 'not yet'";
    save(&lab, "ext-1", setup);
    pack(&lab);
    let head = "format = 1\nname = 'ext'\nsummary = ''\nlicence = 'MIT'\n[[distribution]]\nname = 'ext'";
    lab.write("spec/spec.toml", format!("{head}\n[[build]]\nenv = {{ MODE = 'fast' }}"));
    let install = "install torch ext --spec spec --python env";
    lab.untouched(&mut mlpkg(&lab, install), 1).says("AssertionError: not yet");
    lab.write("runs.mended", "");
    mlpkg(&lab, install).exits(0).says("Resuming the build");
    assert_eq!(lab.read("runs").matches("fast False").count(), 1);

    lab.write("spec/spec.toml", format!("{head}\n[[build]]\nnvidia-libraries = ['blas']"));
    lab.mlpkg(install).exits(2).says("`blas` is not a library of NVIDIA's");
}

#[test]
fn without_conda_a_missing_nvcc_is_said_before_torch_is_fetched() {
    let lab = lab();
    save(&lab, "ext-1", "");
    lab.write("ext-1/a.cu", "");
    pack(&lab);
    lab.script("tools/g++", "echo 12.2");
    let path = std::env::join_paths([lab.path("tools"), uv_folder()]).unwrap();
    let mut install = mlpkg(&lab, "install torch ext --gpu sm80 --driver 570 --python env");
    let refused = lab.untouched(install.env("PATH", path), 3);
    refused.says("it needs an nvcc for CUDA 12").says("micromamba");
    assert!(!refused.stderr.contains("Fetching torch"), "{}", refused.stderr);
}
