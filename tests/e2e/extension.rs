//! The default recipe, on small projects that are built against a stand-in for torch.

use std::process::Command;

use crate::support::{
    Exits, Lab,
    fatbin::{self, SASS},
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
    for version in ["1", "2"] {
        mlpkg(&lab, &format!("build ext --against torch@{version} --out dist{version}")).exits(0);
    }
    for folder in ["dist1", "dist2"] {
        lab.publish(&format!("{folder}/{}", mlpkg_system::files::file_name(&lab.files(folder)[0])));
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
    lab.untouched(&mut install(), 1).says("it has no GPU code").says("+cpu");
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
