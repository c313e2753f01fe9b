//! `doctor` on Python packages that another installer has put there.

use serde_json::Value;

use crate::support::{
    Exits, Lab,
    fatbin::{SASS, compile, container},
    wheel::Wheel,
};

const ON_AMPERE: &str = "--gpu sm86 --driver 570";

/// A library that is linked to `needs`, which are nowhere.
fn library(lab: &Lab, name: &str, source: &str, needs: &[&str]) -> Vec<u8> {
    let mut flags = vec!["-Wl,--no-as-needed".to_owned()];
    for needed in needs {
        compile(&lab.path("c"), needed, "", &[], &[]);
        flags.push(format!("-l:{needed}"));
    }
    compile(&lab.path("c"), name, source, &[], &Vec::from_iter(flags.iter().map(String::as_str)))
}

fn opener(lab: &Lab, name: &str, opened: &[&str]) -> Vec<u8> {
    let calls = String::from_iter(opened.iter().map(|name| format!("dlopen({name:?}, RTLD_NOW);")));
    library(lab, name, &format!("#include <dlfcn.h>\nvoid start(void) {{ {calls} }}"), &[])
}

fn report(lab: &Lab, wheels: Vec<Wheel>, arguments: &str) -> Value {
    let _ = std::fs::remove_dir_all(lab.path("env"));
    lab.venv(false);
    for wheel in wheels {
        lab.unpack(wheel);
    }
    let output = lab.mlpkg(&format!("doctor env --json {arguments}")).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.success(), report["faults"][0].is_null());
    report
}

/// Each fault as its kind, and its library or else its file.
fn faults(lab: &Lab, wheels: Vec<Wheel>, arguments: &str) -> Vec<String> {
    let describe = |fault: &Value| {
        let subject = fault["library"].as_str().or(fault["file"].as_str()).unwrap();
        format!("{} {}", fault["kind"].as_str().unwrap(), subject.rsplit('/').next().unwrap())
    };
    report(lab, wheels, arguments)["faults"].as_array().unwrap().iter().map(describe).collect()
}

fn cublas(lab: &Lab) -> Wheel {
    Wheel::new("nvidia_cublas_cu12", "12")
        .file("nvidia/cublas/lib/libcublas.so.12", library(lab, "libcublas.so.12", "", &[]))
}

#[test]
fn a_library_that_is_opened_by_name_must_be_found_by_that_name() {
    let lab = Lab::new();
    let core = opener(&lab, "libcore.so", &["libcublas.so.11", "libcublas.so.12", "libnccl.so.2"]);
    let app = |code: &str| {
        Wheel::new("app", "1")
            .requires("nvidia-cublas-cu12")
            .file("app/libcore.so", &core)
            .file("app/__init__.py", code)
    };
    assert_eq!(faults(&lab, vec![app("")], ON_AMPERE), ["missing-library libcublas.so.11"]);
    assert_eq!(faults(&lab, vec![app(""), cublas(&lab)], ON_AMPERE), ["missing-library libcublas.so.11"]);
    assert!(faults(&lab, vec![app("")], "").is_empty(), "only a GPU has it opened");
    assert!(faults(&lab, vec![app("import nvidia.cublas"), cublas(&lab)], ON_AMPERE).is_empty());
    let on_path = format!("{ON_AMPERE} --library-path c");
    assert!(faults(&lab, vec![app("")], &on_path).is_empty());

    let front = opener(&lab, "libcudnn-1a.so.8.9", &["libcudnn_ops_infer.so.8", "libcudnn_cnn_infer.so.8"]);
    let bundling = Wheel::new("app", "1").file("app/libcudnn-1a.so.8.9", front);
    assert_eq!(faults(&lab, vec![bundling], ""), ["missing-library libcudnn_cnn_infer.so.8"]);
}

#[test]
fn only_what_the_package_imports_brings_its_libraries() {
    let lab = Lab::new();
    let provider = library(&lab, "libprovider.so", "", &["libcublas.so.12"]);
    let rows = [
        ("", 1),
        ("from .tools import export", 0),
        ("from app.tools import (\n    other,\n    export,\n)", 0),
        ("try:\n    import app.tools.export as export\nfinally: pass", 0),
        ("def later():\n    import frame", 1),
    ];
    for (code, expected) in rows {
        let app = Wheel::new("app", "1").file("app/lib/libprovider.so", &provider).file("app/__init__.py", code);
        let frame = Wheel::new("frame", "1").requires("nvidia-cublas-cu12");
        let wheels = vec![app.file("app/tools/export.py", "import os, frame"), frame, cublas(&lab)];
        assert_eq!(faults(&lab, wheels, "").len(), expected, "{code}");
    }
}

#[test]
fn an_add_on_must_find_its_symbols_in_its_framework() {
    let lab = Lab::new();
    let add_on = library(&lab, "libaudio.so", "int f(void); int g(void) { return f(); }", &["libframe.so"]);
    for (source, expected) in [("int f(void) { return 1; }", &[][..]), ("", &["missing-symbol libaudio.so"])] {
        let frame = Wheel::new("frame", "1").file("frame/libframe.so", library(&lab, "libframe.so", source, &[]));
        let audio = Wheel::new("audio", "1").requires("frame").file("audio/libaudio.so", &add_on);
        assert_eq!(faults(&lab, vec![frame, audio], ""), expected);
    }
}

#[test]
fn an_optional_plugin_or_an_extra_is_never_blamed() {
    let lab = Lab::new();
    let plugin = library(&lab, "plugin.so", "", &["libabsent.so.1"]);
    for name in [
        "libapp_providers_tensorrt.so",
        "MPI.openmpi.so",
        "tbbpool.so",
        "libapp_rocm64.so",
        "linux-musl/libapp.so",
        "tests/data/libsample.so",
    ] {
        assert!(
            faults(&lab, vec![Wheel::new("app", "1").file(&format!("app/{name}"), &plugin)], "").is_empty(),
            "{name}"
        );
    }
    for (name, expected) in [("addon_frame24.so", 0), ("addon_frame210.so", 1)] {
        let app = Wheel::new("app", "1").file(&format!("app/{name}"), &plugin);
        assert_eq!(faults(&lab, vec![Wheel::new("frame", "2.10.1"), app], "").len(), expected, "{name}");
    }
    let its_purpose = Wheel::new("tensorrt_bindings", "1").file("tensorrt/tensorrt.so", &plugin);
    assert_eq!(faults(&lab, vec![its_purpose], ""), ["missing-library libabsent.so.1"]);

    let app = || Wheel::new("app", "1").kernels(&lab, "app/_C.so", &[70, 80]).kernels(&lab, "app/_hopper.so", &[90]);
    assert!(faults(&lab, vec![app()], ON_AMPERE).is_empty());
    assert_eq!(faults(&lab, vec![app()], "--gpu sm90"), ["no-kernels _C.so"]);
}

#[test]
fn of_several_alternatives_the_frameworks_is_examined() {
    let lab = Lab::new();
    let wheels = |cuda: &str| {
        let version = format!("cuda: Optional[str] = '{cuda}'\n");
        let runtime = library(&lab, "libcudart.so.12", "", &[]);
        let frame = Wheel::new("frame", "1").file("frame/version.py", version).file("frame/libcudart.so.12", runtime);
        let mut app = Wheel::new("app", "1").requires("frame");
        for (name, runtime) in [("libapp_cuda118.so", "libcudart.so.11.0"), ("libapp_cuda126.so", "libcudart.so.12")] {
            app = app.file(&format!("app/{name}"), library(&lab, name, "", &[runtime]));
        }
        vec![frame, app]
    };
    assert!(faults(&lab, wheels("12.6"), ON_AMPERE).is_empty());
    assert_eq!(faults(&lab, wheels("11.8"), ON_AMPERE), ["missing-library libcudart.so.11.0"]);
    assert_eq!(faults(&lab, wheels("13.0"), ON_AMPERE), ["missing-library app-1.dist-info"]);
    assert!(report(&lab, wheels("12.8"), ON_AMPERE)["warnings"][0].as_str().unwrap().contains("CUDA 12.8"));
}

#[test]
fn nvidias_libraries_are_judged_and_named_only_where_they_are_the_cause() {
    let lab = Lab::new();
    let cudnn = || {
        let wheel = Wheel::new("nvidia_cudnn_cu12", "9").kernels(&lab, "nvidia/cudnn/lib/libcudnn_ops.so.9", &[75, 80]);
        wheel.kernels(&lab, "nvidia/cudnn/lib/libcudnn_cnn.so.9", &[75, 80])
    };
    let frame = |sms| Wheel::new("frame", "1").kernels(&lab, "frame/libframe.so", sms);
    assert_eq!(faults(&lab, vec![frame(&[70, 80]), cudnn()], "--gpu sm70"), ["no-kernels libcudnn_cnn.so.9"]);
    assert_eq!(faults(&lab, vec![frame(&[75, 80]), cudnn()], "--gpu sm70"), ["no-kernels libframe.so"]);
    assert!(faults(&lab, vec![frame(&[70, 80]), cudnn()], "--gpu sm86").is_empty());
}

#[test]
fn two_owners_of_a_module_are_a_fault_and_of_a_stray_file_none() {
    let lab = Lab::new();
    for (path, expected) in
        [("shared/core.py", 1), ("shared/__init__.py", 0), ("tests/test_core.py", 0), ("README.md", 0)]
    {
        let wheels = ["one", "two"].map(|name| Wheel::new(name, "1").file(path, name));
        assert_eq!(faults(&lab, wheels.into(), "").len(), expected, "{path}");
    }
}

#[test]
fn a_described_host_has_its_own_glibc_and_driver() {
    let lab = Lab::new();
    let with = |library: &[u8]| vec![Wheel::new("app", "1").file("app/libcore.so", library)];
    let described = |glibc: &str| {
        lab.write("other.json", format!(r#"{{"gpus": [], "glibc": "{glibc}"}}"#));
        "--host other.json"
    };
    let stacked = compile(&lab.path("c"), "libcore.so", "", &[], &["-Wl,-z,execstack"]);
    assert!(faults(&lab, with(&stacked), described("2.40")).is_empty());
    assert_eq!(faults(&lab, with(&stacked), described("2.41")), ["executable-stack libcore.so"]);
    let recent = library(&lab, "libcore.so", "#include <unistd.h>\nint f(void *to) { return getentropy(to, 1); }", &[]);
    assert_eq!(faults(&lab, with(&recent), described("2.17")), ["missing-symbol-version libcore.so"]);

    compile(&lab.path("c"), "libcuda.so.1", "", &[], &[]);
    let flags = ["-Wl,--no-as-needed", "-l:libcuda.so.1"];
    let needing = compile(&lab.path("c"), "libcore.so", "", &container(&[(SASS, 80, 0)]), &flags);
    assert!(faults(&lab, with(&needing), ON_AMPERE).is_empty());
    lab.ok(&format!("doctor env {ON_AMPERE}"));
    lab.mlpkg("doctor env --gpu sm90 --driver 570").exits(1).says("no kernels for sm_90");
}

#[test]
fn the_advice_is_for_the_cuda_that_the_library_was_built_with() {
    let lab = Lab::new();
    let rows = [
        (["libcudart.so.11.0", "libcurand.so.10"], "nvidia-curand-cu11"),
        (["libcudart.so.12", "libcusparse.so.12"], "nvidia-cusparse-cu12"),
        (["libcudart.so.13", "libcusparse.so.12"], "CUDA 13 also needs driver 580"),
    ];
    for (needs, advice) in rows {
        let app = Wheel::new("app", "1").file("app/libcore.so", library(&lab, "libcore.so", "", &needs));
        let fix = &report(&lab, vec![app], ON_AMPERE)["faults"][1]["fix"];
        assert!(fix.as_str().unwrap().contains(advice), "{fix}");
    }
}

#[test]
fn wsls_driver_is_named_where_the_loader_does_not_look() {
    let lab = Lab::new();
    lab.venv(false);
    lab.unpack(Wheel::new("app", "1").file("app/libcore.so", library(&lab, "libcore.so", "", &["libcuda.so.1"])));
    lab.write("root/usr/lib/wsl/lib/libcuda.so.1", "");
    let mut doctor = lab.mlpkg("doctor env");
    doctor.env_remove("MLPKG_HOST").env("MLPKG_SYSROOT", lab.path("root"));
    doctor.exits(1).says("libcuda.so.1 is in /usr/lib/wsl/lib, and libcore.so does not look there");
}

#[test]
fn a_torch_lacks_its_headers_only_if_it_had_them() {
    let lab = Lab::new();
    lab.venv(false);
    let library = compile(&lab.path("c"), "libtorch.so", "", &[], &[]);
    let torch = || Wheel::new("torch", "2.7.1").file("torch/lib/libtorch.so", library.clone());
    lab.unpack(torch());
    lab.ok("doctor env");
    lab.unpack(torch().file("torch/include/ATen/ATen.h", ""));
    lab.ok("doctor env");
    std::fs::remove_dir_all(lab.site().join("torch/include")).unwrap();
    lab.mlpkg("doctor env").exits(1).says("has no headers");
}

#[test]
fn a_lost_wheel_of_nvidias_is_advised_in_the_version_that_is_required() {
    let lab = crate::judging::lab();
    let tool = crate::judging::linked_to(&lab, "tool", "1", 12);
    lab.unpack(tool.requires("nvidia-cuda-runtime-cu12==12.1.105 ; sys_platform == 'linux'"));
    let said = lab.mlpkg("doctor env").exits(1);
    said.says("install nvidia-cuda-runtime-cu12==12.1.105, which has it, and which tool requires");
    assert!(!said.stderr.contains("is not installed"));
}

#[test]
fn an_ordinary_dependency_that_is_gone_is_named_once_with_its_cure() {
    let lab = Lab::new();
    lab.venv(true);
    let shared = |name| Wheel::new(name, "1").file("space/__init__.py", "");
    for wheel in [shared("app").requires("base"), shared("other").requires("base"), shared("base")] {
        wheel.save(&lab, "pypi");
    }
    lab.ok("install app other --python env");
    lab.pip("uninstall --yes base");
    lab.ok("doctor env").says("needs base, which is not installed");
    let faults = lab.mlpkg("verify --python env --json").exits(1).json()["faults"].take();
    let kinds = Vec::from_iter(faults.as_array().unwrap().iter().map(|fault| fault["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["missing-file", "requirement"]);
    assert_eq!(faults[0]["fix"], faults[1]["fix"]);
    lab.shell(faults[1]["fix"].as_str().unwrap()).exits(0);
    lab.ok("verify --python env");

    std::fs::remove_dir_all(lab.site().join("base-1.dist-info")).unwrap();
    let found = lab.mlpkg("verify --python env").exits(1);
    assert!(!found.offers("mlpkg install").contains("--reinstall"));
    lab.paste(&found, "mlpkg install");
    lab.ok("verify --python env");
}

#[test]
fn a_python_package_is_never_advised_a_jar() {
    let lab = Lab::new();
    for needed in ["libopenblas.so.0", "libnvblas.so.11"] {
        let app = Wheel::new("app", "1").file("app/libcore.so", library(&lab, "libcore.so", "", &[needed]));
        let fault = &report(&lab, vec![app], ON_AMPERE)["faults"][0];
        assert_eq!(fault["library"], needed);
        assert!(!fault["fix"].as_str().unwrap().contains("linux-x86"), "{fault}");
        let as_folder = lab.mlpkg("doctor").arg(lab.site()).exits(1);
        assert!(!as_folder.says(needed).stdout.contains("linux-x86"), "{}", as_folder.stdout);
    }
}

#[test]
fn nvidias_plugins_for_clusters_are_no_fault_of_a_prefix() {
    let lab = Lab::new();
    lab.write("sdk/lib/libcufile.so.0", library(&lab, "libcufile.so.0", "", &[]));
    for plugin in ["libcufile_rdma.so.1", "nvshmem_transport_ucx.so.3"] {
        lab.write(format!("sdk/lib/{plugin}"), library(&lab, plugin, "", &["libfabric-absent.so.1"]));
        lab.mlpkg(&format!("doctor sdk/lib/{plugin}")).exits(1).says("libfabric-absent.so.1 is missing");
    }
    lab.ok("doctor --prefix sdk");
    lab.ok("doctor sdk");
}
