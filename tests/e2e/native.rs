//! Wheels with libraries: the load check, the driver stub, and the cache.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::support::{
    Exits, Lab,
    fatbin::{PTX, SASS, compile, container},
    wheel::{Wheel, noise},
};

const LOAD: &str = "import ctypes, os\ncore = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libdemo.so'))\n";

/// A wheel whose library calls the driver, and whose smoke test notes where it ran.
fn cuda_lab() -> Lab {
    let lab = Lab::new();
    lab.venv(false);
    let driver = lab.fake_driver("driver", &["libcuda.so.1", "libnvidia-ml.so.1"]);
    let source = "int cuInit(unsigned); int start(void) { return cuInit(0); }";
    let library =
        compile(&driver, "libdemo.so", source, &container(&[(SASS, 60, 0), (PTX, 80, 0)]), &["-l:libcuda.so.1"]);
    let wheel = Wheel::new("demo", "1").file("demo/__init__.py", LOAD).file("demo/libdemo.so", library);
    let wheel = wheel.file("demo/libcuda.so.1", fs::read(driver.join("libcuda.so.1")).unwrap());
    lab.write("spec/spec.toml", "format = 1\nname = 'demo'\nsummary = ''\nlicence = 'MIT'\n[python]\nimports = ['demo']\nsmoke-test = 'smoke.py'\n");
    lab.write("spec/smoke.py", "import demo\nassert not ON_GPU or demo.core.start() == 0, 'no kernel ran'\n");
    lab.publish(&(wheel.save(&lab, ".") + " --spec spec")).says("demo 1+cu115");
    lab
}

#[test]
fn the_facts_of_a_published_wheel_decide_where_it_fits() {
    let lab = cuda_lab();
    let library = lab.ok("inspect driver/libdemo.so --json").json();
    assert_eq!(
        [&library["format"], &library["sass"], &library["ptx"]],
        [&json!("elf"), &json!(["60"]), &json!(["80"])]
    );
    assert_eq!(lab.ok("inspect demo-1-py3-none-any.whl --json").json()["files"][1]["needs"], library["needs"]);
    lab.ok("resolve demo --gpu sm61").says("sm_61 will run the sm_60 code");
    lab.ok("resolve demo --gpu sm90").says("sm_90 will run the compute_80 PTX").says("first start");
    lab.mlpkg("resolve demo --gpu sm75").exits(3);
    lab.mlpkg("resolve demo").exits(3).says("does not load without an NVIDIA driver");
}

#[test]
fn without_a_driver_a_throwaway_stub_stands_in() {
    let lab = cuda_lab();
    let has_driver = lab
        .command("python3")
        .args(["-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"])
        .output()
        .unwrap()
        .status
        .success();
    let ran = lab.mlpkg("install demo+sm61 --python env").env("CUDA_VISIBLE_DEVICES", "").exits(0);
    ran.says("the GPU itself was not tried").says("left out demo/libcuda.so.1");
    assert_eq!(ran.stdout.contains("stand-in"), !has_driver);
    assert!(lab.files("env").iter().all(|path| !path.to_string_lossy().contains("libcuda")));
    lab.ok("verify --python env");
}

#[test]
fn with_a_gpu_the_smoke_test_runs_on_it() {
    let lab = cuda_lab();
    let install = |request: &str, sm| {
        let mut command = lab.mlpkg(&format!("install {request} --python env --reinstall"));
        command.env_remove("MLPKG_HOST").env("LD_LIBRARY_PATH", lab.path("driver")).env("FAKE_SMS", sm);
        command
    };
    lab.untouched(&mut install("demo", "61"), 1).says("no kernel ran");
    install("demo", "61").env("FAKE_ORDER", "0").exits(0).says("a kernel ran on the GPU");
    install("demo+sm61", "75").exits(0).says("will not run on this host's GPUs").says("the GPU itself was not tried");
}

#[test]
fn every_missing_library_is_named_with_the_file_that_needs_it() {
    let lab = Lab::new();
    lab.venv(false);
    let build = |name: &str, flags: &[&str]| {
        compile(&lab.path("c"), name, "int unused;", &[], &[&["-Wl,--no-as-needed,-rpath,$ORIGIN"], flags].concat())
    };
    let _ = [build("libgone.so.8", &[]), build("libdeep.so.1", &[])];
    let middle = build("libmiddle.so", &["-l:libdeep.so.1"]);
    let top = build("libdemo.so", &["-l:libgone.so.8", "-lmiddle"]);
    lab.publish(
        &Wheel::new("demo", "1").file("demo/libdemo.so", top).file("demo/libmiddle.so", middle).save(&lab, "."),
    );
    let ran = lab.untouched(&mut lab.mlpkg("install demo --python env"), 1);
    ran.says("libgone.so.8, needed by libdemo.so").says("libdeep.so.1, needed by libmiddle.so");
}

#[test]
fn the_load_check_sees_libraries_that_are_already_installed() {
    let lab = Lab::new();
    lab.venv(false);
    let base = compile(&lab.path("c"), "libbase.so", "int answer(void) { return 42; }", &[], &[]);
    let top = compile(
        &lab.path("c"),
        "libdemo.so",
        "int answer(void); int ask(void) { return answer(); }",
        &[],
        &["-lbase", "-Wl,-rpath,$ORIGIN/../base"],
    );
    let wheels = [
        Wheel::new("base", "1").file("base/libbase.so", base),
        Wheel::new("demo", "1").file("demo/__init__.py", LOAD).file("demo/libdemo.so", top),
    ];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab.ok("install base --python env");
    lab.ok("install demo --python env");
    assert_eq!(lab.python("import demo; print(demo.core.ask())"), "42");
    lab.ok("uninstall base --python env");
    lab.mlpkg("verify --python env").exits(1).says("libbase.so is missing");
}

#[test]
fn a_library_edited_in_one_environment_is_not_passed_on_and_none_needs_the_cache() {
    let lab = Lab::new();
    lab.venv(false);
    let contents = noise(2 << 20);
    lab.publish(&Wheel::new("demo", "1").file("demo/libbig.so", &contents).save(&lab, "."));
    lab.ok("install demo --python env");
    let installed = lab.site().join("demo/libbig.so");
    fs::set_permissions(&installed, fs::Permissions::from_mode(0o644)).unwrap();
    fs::write(&installed, vec![0; contents.len()]).unwrap();
    fs::rename(lab.path("env"), lab.path("first")).unwrap();

    lab.venv(false);
    lab.ok("install demo --python env");
    assert!(lab.ok("cache info --json").json()["bytes"].as_u64().unwrap() > 2 << 20);
    lab.ok("cache clean");
    assert_eq!(lab.ok("cache info --json").json()["bytes"], 0);
    assert!(fs::read(installed).unwrap() == contents);
}
