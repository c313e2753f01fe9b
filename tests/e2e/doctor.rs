//! `doctor`. On Linux, each verdict is also put to the real loader.

use std::{fs, io::Write};

use serde_json::Value;

use crate::support::{
    Exits, Lab,
    fatbin::{PTX, SASS, compile, container},
    foreign::{dll, dylib},
    wheel::Wheel,
};

const OWN_FOLDER: &str = "-Wl,--enable-new-dtags,-rpath,$ORIGIN";
const USER: &str = "int f(void); int g(void) { return f(); }";
const PROVIDER: &str = "int f(void) { return 1; }";

#[track_caller]
fn faults(lab: &Lab, arguments: &str) -> Vec<Value> {
    lab.mlpkg(&format!("doctor {arguments} --json")).exits(1).json()["faults"].as_array().unwrap().clone()
}

#[track_caller]
fn only(lab: &Lab, arguments: &str, kind: &str) -> Value {
    let found = faults(lab, arguments);
    assert_eq!(found.iter().map(|fault| &fault["kind"]).collect::<Vec<_>>(), [kind], "{found:#?}");
    found[0].clone()
}

fn ends(value: &Value, ending: &str) -> bool {
    value.as_str().is_some_and(|text| text.ends_with(ending))
}

fn really_loads(lab: &Lab, library: &str) -> bool {
    lab.command("python3")
        .args(["-c", &format!("import ctypes; ctypes.CDLL('./{library}')")])
        .output()
        .unwrap()
        .status
        .success()
}

/// `lib/libtop.so` needs `libuser.so`, which needs `f` from `libf.so.1`.
fn chain(flags: &[&str]) -> Lab {
    let lab = Lab::new();
    lab.write("lib/new.map", "NEW { *; };");
    compile(&lab.path("lib"), "libf.so.1", PROVIDER, &[], flags);
    compile(&lab.path("lib"), "libuser.so", USER, &[], &["-l:libf.so.1", OWN_FOLDER]);
    compile(&lab.path("lib"), "libtop.so", "int g(void); int h(void) { return g(); }", &[], &["-luser", OWN_FOLDER]);
    assert!(really_loads(&lab, "lib/libtop.so"));
    lab.ok("doctor lib/libtop.so");
    lab
}

#[test]
fn a_missing_library_comes_with_its_chain_and_near_miss() {
    let lab = chain(&[]);
    fs::rename(lab.path("lib/libf.so.1"), lab.path("lib/libf.so.2")).unwrap();
    assert!(!really_loads(&lab, "lib/libtop.so"));
    for target in ["lib/libtop.so", "lib"] {
        let fault = only(&lab, target, "missing-library");
        assert!(fault["library"] == "libf.so.1" && ends(&fault["file"], "libuser.so"), "{fault}");
        assert!(ends(&fault["chain"][0], "libtop.so") && ends(&fault["near_misses"][0], "libf.so.2"), "{fault}");
    }
    lab.mlpkg("doctor lib").exits(1).says("loaded by: libtop.so -> libuser.so");
}

#[test]
fn a_library_that_is_there_and_will_not_do_is_named_for_why() {
    let lab = chain(&["-Wl,--version-script=new.map"]);
    let good = fs::read(lab.path("lib/libf.so.1")).unwrap();
    lab.write("lib/old.map", "OLD { f; };");
    let of = |source, flags: &[&str]| compile(&lab.path("lib"), "libf.so.1", source, &[], flags);
    let rows = [
        (of(PROVIDER, &["-Wl,--version-script=old.map"]), "missing-symbol-version"),
        (of("int other;", &["-Wl,--version-script=new.map"]), "missing-symbol"),
        ([&good[..18], &[183], &good[19..]].concat(), "wrong-arch"),
        (good[..300].to_vec(), "damaged-file"),
    ];
    for (bytes, kind) in rows {
        lab.write("lib/libf.so.1", bytes);
        assert!(!really_loads(&lab, "lib/libtop.so"), "{kind}");
        only(&lab, "lib/libtop.so", kind);
    }
    only(&lab, "lib/libf.so.1", "damaged-file");
    lab.mlpkg("doctor host.json").exits(2);
    lab.mlpkg("doctor absent").exits(1).says("absent");
}

#[test]
fn the_two_abis_of_cpp_are_told_apart() {
    let lab = Lab::new();
    lab.write("f.cc", "#include <string>\nnamespace ns { int f(std::string s) { return s.size(); } }");
    lab.write("user.cc", "#include <string>\nnamespace ns { int f(std::string); }\nint g() { return ns::f(\"\"); }");
    let cpp =
        |line: &str| lab.command("c++").args(["-shared", "-fPIC", "-L.", OWN_FOLDER]).args(line.split(' ')).exits(0);
    cpp("f.cc -o libf.so -D_GLIBCXX_USE_CXX11_ABI=0");
    cpp("user.cc -o libuser.so -Wl,--no-as-needed -lf");
    assert!(!really_loads(&lab, "libuser.so"));
    let fault = only(&lab, "libuser.so", "abi-mismatch");
    assert!(ends(&fault["detail"], "ns::f") && fault["fix"].as_str().unwrap().contains("ABI=0"), "{fault}");
}

#[test]
fn the_search_path_can_shadow_a_library_or_the_driver() {
    let lab = chain(&[]);
    compile(&lab.path("module"), "libf.so.1", "int f(void) { return 2; }", &[], &[]);
    lab.mlpkg("doctor lib")
        .env("LD_LIBRARY_PATH", lab.path("module"))
        .exits(1)
        .says("take ")
        .says("module off LD_LIBRARY_PATH");

    compile(&lab.path("stubs"), "libcuda.so.1", PROVIDER, &[], &[]);
    compile(&lab.path("stubs"), "libgpu.so", USER, &[], &["-l:libcuda.so.1"]);
    only(&lab, "stubs/libgpu.so --library-path stubs --driver 535", "driver-stub");
    lab.ok("doctor stubs/libgpu.so --library-path stubs").says("no GPU works");
}

#[test]
fn one_shadowing_file_is_one_fault() {
    let lab = Lab::new();
    compile(&lab.path("site/f"), "libf.so.1", PROVIDER, &[], &[]);
    compile(&lab.path("module"), "libf.so.1", "int f(void) { return 2; }", &[], &[]);
    for name in ["a", "b"] {
        let flags = ["-L../f", "-l:libf.so.1", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../f"];
        compile(&lab.path("site").join(name), "libuser.so", USER, &[], &flags);
    }
    only(&lab, "site --library-path module", "shadowed-library");
}

#[test]
fn every_way_in_which_the_loader_finds_a_library_counts() {
    let lab = chain(&[]);
    let move_to = |from: &str, to: &str| {
        fs::create_dir_all(lab.path(to)).unwrap();
        fs::rename(lab.path(from).join("libf.so.1"), lab.path(to).join("libf.so.1")).unwrap();
    };
    let mut place = "lib";
    if cfg!(target_arch = "x86_64") {
        place = "lib/glibc-hwcaps/x86-64-v2";
        move_to("lib", place);
        assert!(really_loads(&lab, "lib/libtop.so"));
        lab.ok("doctor lib/libtop.so");
    }
    let by_platform = format!("lib/{}", std::env::consts::ARCH);
    move_to(place, &by_platform);
    only(&lab, "lib/libtop.so", "missing-library");
    lab.mlpkg("doctor lib/libtop.so").env("LD_PRELOAD", format!("{by_platform}/libf.so.1")).exits(0);
    let flags = [&format!("-L../{by_platform}"), "-l:libf.so.1", "-Wl,-rpath,$ORIGIN/$PLATFORM"];
    compile(&lab.path("lib"), "libuser.so", USER, &[], &flags);
    lab.ok("doctor lib/libtop.so");
}

#[test]
fn packed_gpu_code_hides_no_missing_dll() {
    let lab = Lab::new();
    lab.write("win/core.dll", dll(&[("cublas64_100.dll", "sgemm")], "later.dll", "run", b"not a fatbin's header"));
    assert_eq!(only(&lab, "win/core.dll", "missing-library")["library"], "cublas64_100.dll");
    lab.mlpkg("doctor win/core.dll").exits(1).says("its GPU code is packed");
}

#[test]
fn kernels_are_held_against_the_gpu_and_driver() {
    let lab = Lab::new();
    compile(&lab.path("."), "libk.so", "", &container(&[(SASS, 60, 0), (PTX, 80, 0)]), &[]);
    lab.ok("doctor libk.so --gpu sm61 --driver 535");
    only(&lab, "libk.so --gpu sm75", "no-kernels");
    only(&lab, "libk.so --gpu sm61 --driver 418.39", "old-driver");
    only(&lab, "libk.so --gpu sm86 --driver 470.82", "old-driver");
}

#[test]
fn windows_and_macos_are_examined_from_here() {
    let lab = Lab::new();
    let system =
        [("KERNEL32.dll", "Sleep"), ("api-ms-win-crt-heap-l1-1-0.dll", "free"), ("VCRUNTIME140.dll", "memset")];
    lab.write("win/core.dll", dll(&[&system[..], &[("LibBlas.DLL", "sgemm")]].concat(), "later.dll", "run", &[]));
    lab.write("win/libblas.dll", dll(&system, "later.dll", "sgemm", &[]));
    lab.ok("doctor win").says("No faults in 2").says("Visual C++");
    lab.write("win/libblas.dll", dll(&system, "later.dll", "dgemm", &[]));
    only(&lab, "win/core.dll", "missing-symbol");
    fs::rename(lab.path("win/libblas.dll"), lab.path("win/libblas_nolapack.dll")).unwrap();
    assert!(ends(&only(&lab, "win", "missing-library")["near_misses"][0], "libblas_nolapack.dll"));

    lab.write("mac/core.dylib", dylib(&["/usr/lib/libSystem.B.dylib", "@rpath/libomp.dylib"], "@loader_path/deps"));
    assert_eq!(only(&lab, "mac/core.dylib", "missing-library")["library"], "@rpath/libomp.dylib");
    lab.write("mac/deps/libomp.dylib", dylib(&[], "@loader_path"));
    lab.ok("doctor mac/core.dylib");
    assert_eq!(lab.ok("inspect mac/core.dylib --json").json()["format"], "mach-o");
}

fn jar(lab: &Lab, name: &str, version: &str, files: &[(&str, &[u8])]) {
    let mut zip = zip::ZipWriter::new(fs::File::create(lab.path(name)).unwrap());
    let properties = format!("version={version}\r\n");
    for (path, bytes) in [("META-INF/maven/org.bytedeco/any/pom.properties", properties.as_bytes())].iter().chain(files)
    {
        zip.start_file(*path, zip::write::SimpleFileOptions::default())
            .and_then(|()| Ok(zip.write_all(bytes)?))
            .unwrap();
    }
}

#[test]
fn a_classpath_is_examined_as_a_whole() {
    let lab = Lab::new();
    jar(&lab, "blas-avx512.jar", "0.3-1.5.7", &[("w/libblas.dll", &dll(&[], "", "sgemm", &[]))]);
    jar(&lab, "core.jar", "2-1.5.7", &[("w/jni.dll", &dll(&[("libblas_small.dll", "sgemm")], "", "run", &[]))]);
    assert!(ends(&only(&lab, "core.jar", "missing-library")["file"], "core.jar!/w/jni.dll"));
    jar(&lab, "blas.jar", "0.3-1.5.7", &[("org/presets/blas.class", b"\0\x15libblas#libblas_small\x01")]);
    lab.write("host.json", r#"{"gpus": [], "cpu_features": ["avx2", "avx512f"]}"#);
    lab.ok("doctor --classpath core.jar:blas.jar:blas-avx512.jar");
    assert_eq!(lab.ok("inspect core.jar --json").json()["needs"][0], "libblas_small.dll");

    jar(&lab, "javacpp-1.5.8.jar", "1.5.8", &[]);
    lab.write("host.json", r#"{"gpus": [], "cpu_features": ["avx2"]}"#);
    let found = faults(&lab, "--classpath *");
    assert_eq!(found.iter().map(|fault| &fault["kind"]).collect::<Vec<_>>(), ["mixed-jars", "cpu-feature"]);
    assert!(ends(&found[0]["file"], "javacpp-1.5.8.jar"));
}

#[test]
fn what_pip_left_broken_is_repaired() {
    let lab = Lab::new();
    lab.venv(true);
    let library = |value: u8| compile(&lab.path("c"), "libdemo.so", &format!("int value = {value};"), &[], &[]);
    let wheels = [("demo", 1), ("demo_gpu", 2)].map(|(name, value)| {
        Wheel::new(name, "1").requires("helper").file("demo/libdemo.so", library(value)).save(&lab, "pypi")
    });
    for version in ["1", "2"] {
        Wheel::new("helper", version).save(&lab, "pypi");
    }
    lab.write(
        "spec/spec.toml",
        "format = 1\nname = 'demo'\nsummary = ''\nlicence = 'MIT'\n[python]\nimports = ['demo']\ncaps = ['helper<2']\n",
    );
    lab.publish(&format!("{} --spec spec", wheels[0]));
    lab.pip("install demo-gpu");
    lab.ok("doctor env");
    lab.pip("install demo");
    let found = faults(&lab, "--python env");
    assert_eq!(found.iter().map(|fault| &fault["kind"]).collect::<Vec<_>>(), ["shared-folder", "past-cap"]);
    let ran = lab.untouched(&mut lab.mlpkg("doctor env"), 1);
    lab.paste(ran.says("repairs 2"), "mlpkg doctor")
        .says("mlpkg install demo@1 --python env --reinstall")
        .says("- demo-gpu 1")
        .says("No faults");
    assert_eq!(lab.python("import helper; print(helper.VERSION)"), "1");
}

#[test]
fn a_package_that_is_imported_and_not_declared_brings_its_libraries() {
    let lab = Lab::new();
    lab.venv(false);
    let core = compile(&lab.path("c"), "libf.so.1", PROVIDER, &[], &[]);
    let add_on = compile(&lab.path("c"), "libuser.so", USER, &[], &["-l:libf.so.1"]);
    let wheels = [
        Wheel::new("core", "1").file("core/libf.so.1", &core),
        Wheel::new("audio", "1").file("audio/libuser.so", add_on).file("audio/ops.py", "from core.io import x\r\n"),
    ];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab.ok("install core audio --python env --no-deps");
    lab.ok("doctor env");
    lab.write(lab.site().join("audio/ops.py"), "def later():\n    import core\n");
    assert!(ends(&only(&lab, "env", "missing-library")["near_misses"][0], "core/libf.so.1"));
    lab.ok("uninstall core --python env");
    lab.write(lab.site().join("f.cpython-311.so"), core);
    assert_eq!(only(&lab, "env", "missing-library")["near_misses"], serde_json::json!([]));
}

#[test]
fn a_folder_hides_nothing_behind_a_name() {
    let lab = chain(&[]);
    // Another library needs one of this name, and has its own.
    compile(&lab.path("lib/other"), "libgone.so", PROVIDER, &[], &[]);
    compile(&lab.path("lib/other"), "libuser.so", USER, &[], &["-lgone"]);
    fs::remove_file(lab.path("lib/other/libgone.so")).unwrap();
    lab.write("lib/libscript.so", "INPUT(libf.so.1)");
    lab.write("lib/libf.so.1-gdb.py", "");
    assert_eq!(only(&lab, "lib", "missing-library")["library"], "libgone.so");
    lab.write("lib/other/libuser.so", "");
    only(&lab, "lib", "damaged-file");
    lab.command("mkfifo").arg("pipe").exits(0);
    lab.mlpkg("doctor pipe").exits(2);
}

#[test]
fn a_program_is_judged_as_it_would_start() {
    let lab = chain(&[]);
    lab.write("main.c", "int f(void); int main(void) { return f() - 1; }");
    fs::create_dir(lab.path("bin")).unwrap();
    std::os::unix::fs::symlink("bin/app", lab.path("link")).unwrap();
    let rows = [
        ("-Wl,-rpath,$ORIGIN/../lib", true),
        ("-g", false),
        ("-Wl,-rpath,$ORIGIN/../lib,--dynamic-linker=/absent/ld.so", false),
    ];
    for (flag, starts) in rows {
        lab.command("cc").args(["main.c", "-o", "bin/app", "-Llib", "-l:libf.so.1", flag]).exits(0);
        assert_eq!(lab.command("./link").output().is_ok_and(|ran| ran.status.success()), starts);
        for target in ["link", "."] {
            lab.mlpkg(&format!("doctor {target}")).exits(i32::from(!starts));
        }
    }
}
