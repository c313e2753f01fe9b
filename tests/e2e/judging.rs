//! Wheels that no catalog or registry lists are judged too. The host is an sm_61 with driver 570.

use crate::support::{
    Exits, Lab,
    fatbin::{SASS, compile, container},
    wheel::Wheel,
};

pub(crate) fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("host.json", r#"{"gpus": [61], "driver": "570"}"#);
    lab.venv(false);
    lab
}

pub(crate) fn for_gpus(lab: &Lab, name: &str, version: &str, sms: &[u32]) -> Wheel {
    Wheel::new(name, version).kernels(lab, &format!("{name}/libcore.so"), sms)
}

/// It serves every GPU, and is linked to the runtime of that CUDA.
pub(crate) fn linked_to(lab: &Lab, name: &str, version: &str, major: u32) -> Wheel {
    let runtime = format!("libcudart.so.{major}");
    compile(&lab.path("c"), &runtime, "", &[], &[]);
    let flags = ["-Wl,--no-as-needed", &format!("-l:{runtime}")];
    let library = compile(&lab.path("c"), "libcore.so", "", &container(&[(SASS, 60, 0), (SASS, 90, 0)]), &flags);
    Wheel::new(name, version).file(&format!("{name}/libcore.so"), library)
}

pub(crate) fn index(lab: &Lab, wheels: impl IntoIterator<Item = Wheel>) {
    for wheel in wheels {
        wheel.save(lab, "pypi");
    }
}

/// What `requests` come to in a new environment.
#[track_caller]
pub(crate) fn installed(lab: &Lab, requests: &str) -> String {
    std::fs::remove_dir_all(lab.path("env")).unwrap();
    lab.venv(false);
    lab.ok(&format!("install {requests} --python env"));
    lab.installed().join(" ")
}

#[test]
fn a_wheel_that_will_not_run_is_passed_over() {
    let lab = lab();
    index(
        &lab,
        [
            for_gpus(&lab, "tool", "1", &[60, 70]),
            for_gpus(&lab, "tool", "2", &[75, 80]),
            linked_to(&lab, "tool", "3", 13),
        ],
    );
    lab.ok("install tool --python env --dry-run").says("tool 1: 3 was passed over: it needs driver 580 or newer");
    for (arguments, expected) in
        [("", "tool-1"), ("--gpu sm86", "tool-2"), ("--driver 580", "tool-3"), ("--gpu none", "tool-3")]
    {
        assert_eq!(installed(&lab, &format!("tool {arguments}")), expected, "{arguments}");
    }
    lab.write("mlpkg.toml", "packages = ['tool']");
    lab.ok("lock");
    assert!(lab.read("mlpkg.lock").contains("tool-1-py3"));
    lab.ok("resolve tool").says("tool 1");
}

#[test]
fn a_named_one_of_which_none_runs_is_refused() {
    let lab = lab();
    index(&lab, ["1", "2"].map(|version| for_gpus(&lab, "tool", version, &[75, 80])));
    let ran = lab.untouched(&mut lab.mlpkg("install tool --python env"), 3);
    ran.says("tool 2: no kernels for sm_61").says("tool 1: no kernels").says("--gpu none");
    assert_eq!(installed(&lab, "tool --gpu none"), "tool-2");
}

#[test]
fn a_subpackages_library_does_not_decide_however_large_it_is() {
    let lab = lab();
    let tool = |version, path| for_gpus(&lab, "tool", version, &[60, 70]).kernels(&lab, path, &[80, 86, 89, 90]);
    index(&lab, [tool("1", "tool/attention/fast.so"), tool("2", "tool/lib/libmain.so")]);
    lab.ok("install tool --python env").says("the GPU code of fast.so does not run on sm_61");
    assert_eq!(lab.installed(), ["tool-1"]);
    lab.ok("doctor env");
}

#[test]
fn a_bundled_front_of_cudnn_gets_its_parts() {
    let lab = with_speech();
    let front = compile(&lab.path("c"), "libcudnn-1a.so.9.1.0", "", &[], &[]);
    index(&lab, [linked_to(&lab, "tool", "1", 12).file("tool.libs/libcudnn-1a.so.9.1.0", front)]);
    for (name, version) in [("nvidia_cudnn_cu12", "9.1"), ("nvidia_cuda_runtime_cu12", "12.0")] {
        Wheel::new(name, version).file("nvidia/__init__.py", "").save(&lab, "pypi");
    }
    lab.ok("install tool --python env --dry-run").says("+ nvidia-cudnn-cu12 9.1");
}

#[test]
fn stepping_back_is_bounded() {
    let lab = lab();
    index(
        &lab,
        (1..=15).map(|version| for_gpus(&lab, "tool", &version.to_string(), if version == 1 { &[60] } else { &[90] })),
    );
    lab.mlpkg("install tool --python env").exits(3).says("tool 3: no kernels").says("steps back no further");
    assert_eq!(installed(&lab, "tool<3"), "tool-1");
}

#[test]
fn a_dependency_steps_back_and_never_holds_its_user_back() {
    let lab = lab();
    let users = [Wheel::new("app", "1"), Wheel::new("app", "2").requires("kernels").requires("hopper==1")];
    index(&lab, users);
    index(
        &lab,
        [
            for_gpus(&lab, "kernels", "1", &[60]),
            for_gpus(&lab, "kernels", "2", &[80]),
            for_gpus(&lab, "hopper", "1", &[90]),
        ],
    );
    lab.ok("install app --python env").says("warning: hopper 1 will not use the GPU");
    assert_eq!(lab.installed(), ["app-2", "hopper-1", "kernels-1"]);
}

#[test]
fn an_installed_dependency_that_will_not_run_gives_way() {
    let lab = lab();
    lab.unpack(for_gpus(&lab, "kernels", "2", &[80]));
    index(
        &lab,
        [
            Wheel::new("app", "1").requires("kernels"),
            for_gpus(&lab, "kernels", "1", &[60]),
            for_gpus(&lab, "kernels", "2", &[80]),
        ],
    );
    lab.ok("install app --python env");
    assert_eq!(lab.installed(), ["app-1", "kernels-1"]);
}

#[test]
fn a_companion_and_its_framework_come_to_one_cuda_major() {
    let lab = lab();
    lab.write("host.json", r#"{"gpus": [61], "driver": "580"}"#);
    let frames = [("1", 12), ("2", 13)].map(|(version, major)| {
        let frame = linked_to(&lab, "frame", &format!("{version}+cu{major}0"), major);
        frame.file("frame/__init__.py", "").save(&lab, ".")
    });
    lab.publish(&frames.join(" "));
    index(&lab, [linked_to(&lab, "audio", "1", 12), linked_to(&lab, "audio", "2", 13)]);
    let chosen = |requests: &str| {
        let mut install = lab.mlpkg(&format!("install {requests} --python env --dry-run --json"));
        let outcome = install.exits(0).json();
        format!("frame {} audio {}", outcome["packages"][0]["version"], outcome["dependencies"][0]["version"])
            .replace('"', "")
    };
    assert_eq!(chosen("frame audio"), "frame 2 audio 2");
    assert_eq!(chosen("frame audio==1"), "frame 1 audio 1");
    assert_eq!(chosen("frame==1 audio"), "frame 1 audio 1");
    lab.mlpkg("install frame==1 audio==2 --python env").exits(3).says("it needs libcudart.so.13 of CUDA 13");
}

#[test]
fn nvidias_wheels_for_two_majors_do_not_share_a_file() {
    let lab = lab();
    for major in ["12", "13"] {
        Wheel::new(&format!("nvidia_nccl_cu{major}"), "2")
            .file("nvidia/nccl/lib/libnccl.so.2", major)
            .save(&lab, "pypi");
        Wheel::new("either", major).requires(&format!("nvidia-nccl-cu{major}")).save(&lab, "pypi");
    }
    Wheel::new("older", "1").requires("nvidia-nccl-cu12").save(&lab, "pypi");
    assert_eq!(installed(&lab, "either older"), "either-12 nvidia_nccl_cu12-2 older-1");
    lab.untouched(&mut lab.mlpkg("install either==13 older --python env --dry-run"), 3).says("libnccl.so.2");
}

#[test]
fn two_wheels_with_one_file() {
    let rows = [
        ("shared/core.py", ["same", "same"], 0),
        ("shared/core.py", ["one", "two"], 3),
        ("shared/__init__.py", ["", "# a namespace"], 0),
        ("tests/test_core.py", ["one", "two"], 0),
        ("shared/__init__.py", ["one", "two"], 3),
    ];
    for (path, contents, code) in rows {
        let lab = lab();
        index(
            &lab,
            ["one", "two"].into_iter().zip(contents).map(|(name, text)| Wheel::new(name, "1").file(path, text)),
        );
        lab.mlpkg("install one two --python env").exits(code);
    }
}

#[test]
fn of_a_stray_file_the_first_stays() {
    let lab = lab();
    for name in ["one", "two", "three"] {
        let wheel = Wheel::new(name, "1").file("tests/data.txt", name).file("build_backend.py", name);
        (0..20).fold(wheel, |wheel, number| wheel.file(&format!("{name}/part{number}.py"), "")).save(&lab, "pypi");
    }
    lab.ok("install two one --python env").says("two and one both have build_backend.py");
    lab.ok("install three --python env").says("that of one is kept");
    assert_eq!(["tests/data.txt", "build_backend.py"].map(|path| lab.read(lab.site().join(path))), ["one", "one"]);
    lab.ok("verify --python env");
}

/// `speech` opens cuBLAS 12 by name. Of NVIDIA's wheels for that, the newer has dropped sm_61.
pub(crate) fn with_speech() -> Lab {
    let lab = lab();
    let source = "#include <dlfcn.h>\nint start(void) { return dlopen(\"libcublas.so.12\", RTLD_NOW) != 0; }";
    let core = compile(&lab.path("c"), "libcore.so", source, &[], &[]);
    let code = "import ctypes, os\nFOUND = ctypes.CDLL(os.path.dirname(__file__) + '/libcore.so').start()";
    Wheel::new("speech", "1").file("speech/libcore.so", core).file("speech/__init__.py", code).save(&lab, "pypi");
    for (version, sms) in [("12.0", [60, 70]), ("12.99", [75, 80])] {
        let cublas = Wheel::new("nvidia_cublas_cu12", version).kernels(&lab, "nvidia/cublas/lib/libcublas.so.12", &sms);
        cublas.save(&lab, "pypi");
    }
    lab
}

#[test]
fn nvidias_libraries_are_brought_and_found_by_name() {
    let lab = with_speech();
    let is_found = || lab.python("import speech; print(speech.FOUND)") == "1";
    assert_eq!(installed(&lab, "speech --gpu none"), "speech-1");
    assert!(!is_found());
    lab.mlpkg("doctor env").exits(1).says("libcublas.so.12 is missing");
    lab.ok("doctor env --fix").says("No faults");
    assert_eq!(installed(&lab, "speech --gpu sm86"), "nvidia_cublas_cu12-12.99 speech-1");
    assert_eq!(installed(&lab, "speech"), "nvidia_cublas_cu12-12.0 speech-1");
    assert!(is_found());
    assert_eq!(lab.python("import sys; print('ctypes' in sys.modules)"), "False");
    lab.ok("verify --python env");
    lab.ok("uninstall speech --python env").says("Removed nvidia-cublas-cu12");
    assert!(!format!("{:?}", lab.files("env")).contains("preload"));

    lab.write("mlpkg.toml", "packages = ['speech']");
    lab.ok("lock");
    lab.ok("cache clean");
    lab.ok("sync --python env");
    assert!(is_found());
}

#[test]
fn the_libraries_of_an_extra_are_found_by_names_that_are_made_at_run_time() {
    let lab = with_speech();
    let code = "import ctypes\nctypes.CDLL('lib%s.so.%d' % ('cublas', 12))";
    for_gpus(&lab, "flow", "1", &[60, 70])
        .extra("cuda", "nvidia-cublas-cu12")
        .file("flow/__init__.py", code)
        .save(&lab, "pypi");
    for request in ["flow[cuda]", "flow"] {
        assert_eq!(installed(&lab, request), "flow-1 nvidia_cublas_cu12-12.0");
        lab.python("import flow");
    }
    installed(&lab, "flow --gpu none --no-deps");
    lab.mlpkg("doctor env").exits(1).says("libcublas.so.12 is missing, and flow 1 computes on no GPU");
    lab.ok("doctor env --gpu none");
    lab.ok("doctor env --fix").says("No faults");
}

#[test]
fn nvidias_wheels_stay_while_they_are_needed_or_were_asked_for() {
    let lab = with_speech();
    index(&lab, [Wheel::new("other", "1").extra("gpu", "nvidia-cublas-cu12"), Wheel::new("speech", "2")]);
    let rows = [
        ("speech==1 other", "uninstall speech", "nvidia_cublas_cu12-12.0 other-1"),
        ("speech==1 nvidia-cublas-cu12", "uninstall speech", "nvidia_cublas_cu12-12.0"),
        ("speech==1", "install speech==1 --reinstall --no-deps", "nvidia_cublas_cu12-12.0 speech-1"),
        ("speech==1", "install speech --upgrade", "speech-2"),
    ];
    for (first, then, expected) in rows {
        installed(&lab, first);
        lab.ok(&format!("{then} --python env"));
        assert_eq!(lab.installed().join(" "), expected, "{then}");
    }
}

#[test]
fn a_mirror_carries_the_libraries_that_were_brought() {
    let lab = with_speech();
    lab.ok("mirror usb speech --host host.json --for python --keys keys");
    std::fs::remove_dir_all(lab.path("pypi")).unwrap();
    lab.ok("cache clean");
    lab.ok("registry add usb usb --root usb/root.json");
    assert_eq!(installed(&lab, "speech --offline"), "nvidia_cublas_cu12-12.0 speech-1");
    assert_eq!(lab.python("import speech; print(speech.FOUND)"), "1");
}

#[test]
fn where_nvidias_wheels_cannot_be_had_the_system_must_have_the_libraries() {
    let lab = with_speech();
    lab.write("none.txt", "nvidia-cublas-cu12<1");
    lab.ok("install speech -c none.txt --python env").says("the system must have those libraries");
    lab.mlpkg("install speech --reinstall --driver 470 --python env").exits(3).says("the libraries of CUDA 12");
}

#[test]
fn the_variant_for_gpus_stands_for_the_plain_one() {
    let lab = lab();
    lab.venv_in("checked", true);
    let build = |name, version, device: &str| {
        Wheel::new(name, version).file("engine/__init__.py", format!("DEVICE = {device:?}"))
    };
    index(&lab, [build("engine", "1", "cpu"), build("engine", "2", "cpu"), build("engine_gpu", "1", "gpu")]);
    index(&lab, [Wheel::new("speech", "1").requires("engine"), Wheel::new("newest", "1").requires("engine>=2")]);
    lab.ok("install speech engine-gpu --python checked").says("engine-gpu stands for engine");
    lab.command("checked/bin/python").args(["-m", "pip", "check"]).exits(0);
    lab.ok("verify --python checked");
    lab.ok("doctor checked");
    assert_eq!(installed(&lab, "engine-gpu speech"), "engine-1 engine_gpu-1 speech-1");
    assert_eq!(lab.python("import engine; print(engine.DEVICE)"), "gpu");
    lab.mlpkg("install newest engine-gpu --python fresh --create").exits(3).says("must be of one version");
}

#[test]
fn the_doctor_repairs_by_a_solve() {
    let lab = lab();
    lab.unpack(for_gpus(&lab, "tool", "2", &[75, 80]));
    index(&lab, [for_gpus(&lab, "tool", "1", &[60, 70]), for_gpus(&lab, "tool", "2", &[75, 80])]);
    lab.untouched(&mut lab.mlpkg("doctor env"), 1).says("--fix` repairs 1");
    let repaired = lab.ok("doctor env --fix");
    lab.paste(repaired.says("No faults"), "mlpkg install");
    assert_eq!(lab.installed(), ["tool-1"]);
}

#[test]
fn the_doctor_moves_a_package_no_further_than_it_must_and_takes_its_users_along() {
    let lab = lab();
    let tool = |version, sms| for_gpus(&lab, "tool", version, sms);
    let app = |version: &str| Wheel::new("app", version).requires(&format!("tool=={version}"));
    let loose = |version| Wheel::new("loose", version).requires("tool>=1");
    for wheel in [tool("2", &[75, 80]), app("2"), loose("1")] {
        lab.unpack(wheel);
    }
    index(&lab, [tool("1", &[60, 70]), tool("2", &[75, 80]), tool("3", &[60, 90])]);
    index(&lab, [app("1"), app("2"), app("3"), loose("1"), loose("2")]);
    lab.ok("doctor env --fix")
        .says("The repair is: mlpkg install 'tool<=2' app --python env --reinstall\nWould install 2")
        .says("- app 2\n- tool 2\n+ app 1");
    assert_eq!(lab.installed(), ["app-1", "loose-1", "tool-1"]);
    lab.untouched(&mut lab.mlpkg("doctor env --gpu sm50 --fix"), 3).says("no install repairs this environment");
}

fn with_variants() -> Lab {
    let lab = lab();
    for version in ["1", "2"] {
        for name in ["engine", "engine_gpu"] {
            let wheel = Wheel::new(name, version).file("engine/core.py", format!("BUILD = '{name} {version}'"));
            wheel.kernels(&lab, &format!("{name}.libs/libbundled.so"), &[60]).save(&lab, "pypi");
        }
    }
    Wheel::new("app", "1").requires("engine").save(&lab, "pypi");
    lab
}

fn build(lab: &Lab) -> String {
    lab.ok("verify --python env");
    lab.python("import engine.core; print(engine.core.BUILD)")
}

#[test]
fn variants_follow_each_other_through_later_installs() {
    let lab = with_variants();
    for first in ["engine-gpu==1", "engine==1"] {
        installed(&lab, first);
        lab.ok("install app --python env");
        lab.ok("install engine-gpu==1 --python env");
        assert_eq!(build(&lab), "engine_gpu 1", "{first}");
    }
    lab.ok("install engine-gpu --upgrade --python env");
    assert_eq!(build(&lab), "engine_gpu 2");
    assert_eq!(lab.installed(), ["app-1", "engine-2", "engine_gpu-2"]);
}

#[test]
fn a_sync_makes_a_stand_in_and_makes_it_whole_again() {
    let lab = with_variants();
    for (packages, expected) in [("'app'", "engine 2"), ("'app', 'engine-gpu'", "engine_gpu 2"), ("'app'", "engine 2")]
    {
        lab.write("mlpkg.toml", format!("packages = [{packages}]"));
        lab.ok("lock");
        lab.ok("sync --python env");
        assert_eq!(build(&lab), expected);
        assert_eq!(lab.ok("sync --python env --json").json()["changed"], false);
    }
}

#[test]
fn a_packages_own_file_outranks_a_plugins_and_a_stray_one() {
    let lab = lab();
    let host = Wheel::new("host", "1").file("host/core.py", "").file("host/plugins/__init__.py", "A = 1");
    let plugin = Wheel::new("host_s3", "2").file("host/__init__.py", "").file("host/plugins/__init__.py", "LONGER = 1");
    index(&lab, [host, plugin.file("host/plugins/s3.py", "").requires("host")]);
    index(&lab, [Wheel::new("aaa", "1").file("build/__init__.py", "STRAY = 1"), Wheel::new("build", "1")]);
    lab.ok("install host-s3 aaa build --python env").says("that of build is kept");
    assert_eq!(
        lab.python("import build, host.plugins.s3; print(host.VERSION, host.plugins.A, build.VERSION)"),
        "1 1 1"
    );
    index(&lab, ["py_a", "py_b"].map(|name| Wheel::new(name, "1").file("py/__init__.py", "").file("utils.py", name)));
    lab.untouched(&mut lab.mlpkg("install py-a py-b --python env"), 3).says("their own utils.py");
    lab.ok("verify --python env");

    let clashing = ["one", "two"].map(|name| Wheel::new(name, "1").file("module.py", name).save(&lab, "."));
    lab.untouched(lab.mlpkg("install --python env").args(clashing), 3).says("their own module.py");
}

#[test]
fn only_a_library_that_is_always_loaded_must_suit_glibc() {
    let lab = lab();
    lab.write("host.json", r#"{"gpus": [61], "driver": "570", "glibc": "2.17"}"#);
    let recent = compile(
        &lab.path("c"),
        "lib.so",
        "#include <unistd.h>\nint f(void *to) { return getentropy(to, 1); }",
        &[],
        &[],
    );
    index(&lab, [Wheel::new("debugger", "1").file("debugger/tools/attach/lib.so", &recent)]);
    assert_eq!(installed(&lab, "debugger"), "debugger-1");
    index(
        &lab,
        [
            Wheel::new("dep", "3").file("dep/lib.so", &recent),
            for_gpus(&lab, "dep", "2", &[90]),
            Wheel::new("app", "1").requires("dep"),
        ],
    );
    assert_eq!(installed(&lab, "app"), "app-1 dep-2");
}

#[test]
fn what_was_installed_for_the_cpu_is_judged_again_for_a_gpu() {
    let lab = with_speech();
    index(&lab, [for_gpus(&lab, "tool", "1", &[60]), for_gpus(&lab, "tool", "2", &[90])]);
    installed(&lab, "speech tool --gpu none");
    for name in ["speech", "tool"] {
        lab.ok(&format!("install {name} --python env"));
    }
    assert_eq!(lab.installed(), ["nvidia_cublas_cu12-12.0", "speech-1", "tool-1"]);
    assert_eq!(lab.python("import speech; print(speech.FOUND)"), "1");
    lab.ok("install speech tool --python env").says("has all that was asked for");

    lab.write(
        "mlpkg.toml",
        "packages = ['speech']\n[hosts]\ncpu = { gpus = [], glibc = '2.36' }\ngpu = { gpus = [61], driver = '570', glibc = '2.36' }",
    );
    lab.ok("lock");
    for (target, found) in [("cpu", "0"), ("gpu", "1")] {
        lab.ok(&format!("sync --python env --target {target}"));
        assert_eq!(lab.python("import speech; print(speech.FOUND)"), found);
        assert_eq!(lab.site().join("_mlpkg_preload_speech.pth").exists(), target == "gpu");
    }
}

#[test]
fn nvidias_wheels_leave_with_the_release_that_needed_them() {
    let lab = lab();
    for (version, major) in [("1", 11), ("2", 12)] {
        linked_to(&lab, "tool", version, major).requires("nvidia-ml-py").save(&lab, "pypi");
        let name = format!("libcudart.so.{major}");
        let runtime = Wheel::new(&format!("nvidia_cuda_runtime_cu{major}"), &format!("{major}.0"));
        let runtime =
            runtime.file(&format!("nvidia/cuda_runtime/lib/{name}"), std::fs::read(lab.path("c").join(&name)).unwrap());
        runtime.file("nvidia/__init__.py", "").file("nvidia/cuda_runtime/include/cuda.h", name).save(&lab, "pypi");
    }
    Wheel::new("nvidia_ml_py", "1").file("nvidia/__init__.py", "").save(&lab, "pypi");
    assert_eq!(installed(&lab, "tool==1"), "nvidia_cuda_runtime_cu11-11.0 nvidia_ml_py-1 tool-1");
    lab.ok("install tool --upgrade --python env");
    assert_eq!(lab.installed(), ["nvidia_cuda_runtime_cu12-12.0", "nvidia_ml_py-1", "tool-2"]);
}
