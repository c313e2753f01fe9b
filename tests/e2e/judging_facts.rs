//! The facts of wheels with no record: where they travel, and what else the judge reads from them.

use crate::{
    judging::{for_gpus, index, installed, lab, with_speech},
    support::{Exits, Lab, fatbin::compile, project::Project, wheel::Wheel},
};

#[test]
fn a_lock_carries_the_facts_by_which_a_sync_picks_its_entry() {
    let lab = lab();
    index(&lab, [for_gpus(&lab, "tool", "1", &[60, 70]), for_gpus(&lab, "tool", "2", &[80, 90])]);
    let hosts = "old = { gpus = [61], glibc = '2.36' }\nnew = { gpus = [90], glibc = '2.36' }";
    lab.write("mlpkg.toml", format!("packages = ['tool']\n[hosts]\n{hosts}"));
    lab.ok("lock");
    lab.ok("cache clean");
    for (gpu, target) in [("sm70", "old"), ("sm86", "new")] {
        assert_eq!(lab.ok(&format!("sync --python env --gpu {gpu} --dry-run --json")).json()["target"], target);
    }
    let refusal = lab.mlpkg("sync --python env --gpu sm120").exits(3);
    lab.paste(refusal.says("new: tool 2: no kernels for sm_120"), "mlpkg host");
    lab.ok("lock --check");
    lab.write("mlpkg.lock", lab.read("mlpkg.lock").replace(r#""80","90""#, r#""80","120""#));
    let refusal = lab.mlpkg("sync --python env --gpu sm120").exits(4);
    lab.paste(refusal.says("the facts of tool for new were changed"), "mlpkg lock");
}

#[test]
fn a_mirror_carries_the_facts_so_that_resolve_can_tell() {
    let lab = lab();
    index(&lab, [for_gpus(&lab, "tool", "1", &[60, 70])]);
    assert_eq!(lab.ok("resolve tool --json").json()["verdict"], "cannot-tell");
    lab.ok("mirror usb tool --host host.json --for python --keys keys");
    std::fs::remove_dir_all(lab.path("pypi")).unwrap();
    lab.ok("cache clean");
    lab.ok("registry add usb usb --root usb/root.json");
    assert_eq!(lab.ok("resolve tool --offline --json").json()["verdict"], "runs");
    lab.mlpkg("resolve tool --gpu sm90").exits(3).says("no kernels for sm_90");
}

#[test]
fn the_catalog_gets_the_facts_of_a_specs_distributions() {
    let project = Project::new();
    let lab = &project.lab;
    for tag in ["cp311-cp311-manylinux2014_x86_64", "cp312-cp312-manylinux2014_x86_64", "cp312-cp312-win_amd64"] {
        for_gpus(lab, "tool", "1", &[60, 70]).tag(tag).requires("numpy").save(lab, "pypi");
    }
    let spec = "format = 1\nname = 'tool'\nsummary = 'A tool'\nlicence = 'MIT'\n[[distribution]]\nname = 'tool'\n";
    lab.write("specs/tool/spec.toml", format!("{spec}versions = ['1']"));
    lab.ok("catalog generate --out catalog");
    let known: serde_json::Value = serde_json::from_str(&lab.read("catalog/wheels/tool.json")).unwrap();
    let wheel = &known["wheels"][0];
    assert_eq!(wheel["sha256"].as_array().unwrap().len(), 2);
    assert_eq!(wheel["facts"]["requires"][0], "numpy");
    assert_eq!(wheel["facts"]["code"]["core"]["facts"]["kernels"][0]["fatbins"][0]["sass"][1], "70");
    lab.ok("catalog generate --out catalog --check");
    lab.write("specs/tool/spec.toml", format!("{spec}versions = ['2']"));
    lab.mlpkg("catalog generate --out catalog").exits(3).says("the index has no wheel of tool 2");
}

#[test]
fn a_gpu_or_a_cuda_that_is_newer_than_the_tables_cannot_be_told() {
    let lab = lab();
    index(&lab, [for_gpus(&lab, "tool", "1", &[80, 90]), for_gpus(&lab, "tool", "2", &[90, 120])]);
    index(&lab, [crate::judging::linked_to(&lab, "future", "1", 14).requires("nvidia-cublas")]);
    index(&lab, [Wheel::new("nvidia_cublas", "14")]);
    let doubt = "cannot tell whether it runs on sm_130, which is newer than mlpkg's tables";
    lab.ok("install tool --gpu sm130 --python env").says(doubt);
    assert_eq!(lab.installed(), ["tool-2"]);
    lab.ok("doctor env --gpu sm130").says(doubt);
    assert_eq!(lab.ok("resolve tool --gpu sm130 --json").json()["verdict"], "cannot-tell");
    lab.ok("install future --gpu sm90 --driver 700 --python env").says("its CUDA 14.0 is newer than mlpkg's tables");

    lab.write("host.json", r#"{"os": "linux", "arch": "x86_64", "glibc": "2.36", "driver": "620"}"#);
    for (gpu, verdict) in [("sm120", "runs"), ("sm130", "cannot-tell")] {
        assert_eq!(lab.ok(&format!("resolve torch --gpu {gpu} --json")).json()["selected"]["verdict"], verdict);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_wheel_for_a_newer_cpu_is_passed_over() {
    let lab = lab();
    let tuned = compile(&lab.path("c"), "libcore.so", "", &[], &["-Wl,-z,x86-64-v3"]);
    let newer = || Wheel::new("tool", "2").file("tool/libcore.so", &tuned);
    index(&lab, [Wheel::new("tool", "1"), newer(), Wheel::new("jaxlib", "1").file("jaxlib/libcore.so", &tuned)]);
    assert_eq!(installed(&lab, "tool"), "tool-2");
    lab.write("host.json", r#"{"gpus": [], "cpu_features": ["sse4_2"]}"#);
    lab.mlpkg("verify --python env").exits(1).says("it needs a CPU with avx2");
    lab.mlpkg("doctor env").exits(1).says("tool 2 does not run: it needs a CPU with avx2");
    assert_eq!(installed(&lab, "tool"), "tool-1");
    // Only its spec knows of AVX.
    lab.mlpkg("install jaxlib --python env").exits(3).says("it needs a CPU with avx, avx2");
}

#[test]
fn verify_judges_what_was_asked_for() {
    let lab = lab();
    index(&lab, [for_gpus(&lab, "tool", "1", &[60, 70]).requires("hopper"), for_gpus(&lab, "hopper", "1", &[90])]);
    installed(&lab, "tool");
    lab.ok("verify --python env");
    let report = lab.mlpkg("verify --python env --gpu sm86 --json").exits(1).json();
    assert_eq!(report["faults"].as_array().unwrap().len(), 1);
    assert_eq!([&report["faults"][0]["kind"], &report["faults"][0]["package"]], ["will-not-run", "tool"]);
}

#[test]
fn a_wheel_at_a_path_is_judged_and_gets_its_libraries() {
    let lab = with_speech();
    let unfit = for_gpus(&lab, "tool", "1", &[90]).save(&lab, ".");
    lab.untouched(&mut lab.mlpkg(&format!("install {unfit} --python env")), 3).says("no kernels for sm_61");
    std::fs::rename(lab.path("pypi/speech-1-py3-none-any.whl"), lab.path("speech-1-py3-none-any.whl")).unwrap();
    assert_eq!(installed(&lab, "speech-1-py3-none-any.whl"), "nvidia_cublas_cu12-12.0 speech-1");
    assert_eq!(lab.python("import speech; print(speech.FOUND)"), "1");
}

#[test]
fn what_is_built_from_a_directory_is_judged() {
    let lab = lab();
    let wheel = for_gpus(&lab, "tool", "1", &[90]).save(&lab, "tool");
    let backend =
        "import shutil\ndef build_wheel(folder, *_, **__):\n    return shutil.copy(WHEEL, folder) and WHEEL\n";
    lab.write("tool/backend.py", format!("WHEEL = {:?}\n{backend}", wheel.trim_start_matches("tool/")));
    lab.write("tool/pyproject.toml", "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']");
    lab.untouched(&mut lab.mlpkg("install ./tool --python env"), 3).says("tool 1 does not run on this host");
    lab.ok("install ./tool --gpu sm90 --python env");
}

/// Its library has `frame_f0` to `frame_f59`, and `frame_{more}`.
fn frame(lab: &Lab, version: &str, more: &str) -> Wheel {
    let functions = (0..60).map(|number| format!("f{number}")).chain([more.to_owned()]);
    let source = String::from_iter(functions.map(|name| format!("void frame_{name}(void) {{}}\n")));
    let code = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/libframe.so')";
    let library = compile(&lab.path("c"), "libframe.so", &source, &[], &[]);
    Wheel::new("frame", version).file("frame/libframe.so", library).file("frame/__init__.py", code)
}

fn add_on(lab: &Lab, version: &str, needed: &str) -> Wheel {
    let source = format!("void frame_{needed}(void); void start(void) {{ frame_{needed}(); }}");
    let library = compile(&lab.path("c"), "libaudio.so", &source, &[], &["-Wl,--no-as-needed", "-lframe"]);
    let code = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/libaudio.so')";
    Wheel::new("audio", version).requires("frame").file("audio/libaudio.so", library).file("audio/__init__.py", code)
}

#[test]
fn an_add_on_and_its_framework_come_to_releases_whose_symbols_match() {
    for is_published in [false, true] {
        let lab = lab();
        let frames = [frame(&lab, "1", "old"), frame(&lab, "2", "middle"), frame(&lab, "3", "new")];
        if is_published {
            lab.publish(&frames.map(|wheel| wheel.save(&lab, ".")).join(" "));
        } else {
            index(&lab, frames);
        }
        index(&lab, [add_on(&lab, "1", "old"), add_on(&lab, "2", "middle"), Wheel::new("app", "1").requires("audio")]);
        assert_eq!(installed(&lab, "frame audio"), "audio-2 frame-2");
        assert_eq!(installed(&lab, "frame==1 audio"), "audio-1 frame-1");
        lab.python("import frame, audio");
        let mut unfit = lab.mlpkg("install frame==3 audio==2 --python env");
        lab.untouched(&mut unfit, 3).says("its libaudio.so needs frame_middle, which frame 3 does not have");
        lab.ok("install frame app --python new --create").says("audio 2 may not load");
    }
}

#[test]
fn the_doctor_moves_an_add_on_to_its_framework() {
    let lab = lab();
    let frames = || [frame(&lab, "1", "old"), frame(&lab, "2", "middle"), frame(&lab, "3", "new")];
    let add_ons = || [add_on(&lab, "1", "old"), add_on(&lab, "2", "middle"), add_on(&lab, "3", "new")];
    index(&lab, frames().into_iter().chain(add_ons()));
    assert_eq!(installed(&lab, "frame==2"), "frame-2");
    lab.unpack(add_on(&lab, "1", "old"));
    lab.ok("doctor env --fix").says("No faults");
    assert_eq!(lab.installed(), ["audio-2", "frame-2"]);
}

#[test]
fn a_lost_library_is_brought_back_by_the_package_that_had_it() {
    let lab = lab();
    index(&lab, [frame(&lab, "1", "old"), add_on(&lab, "1", "old")]);
    assert_eq!(installed(&lab, "frame audio"), "audio-1 frame-1");
    index(&lab, [frame(&lab, "2", "old")]);
    let lose = |ending: &str| {
        for path in lab.files("env").into_iter().filter(|path| path.to_str().unwrap().ends_with(ending)) {
            std::fs::remove_file(path).unwrap();
        }
    };
    lose("libframe.so");
    lab.paste(&lab.mlpkg("doctor env").exits(1), "mlpkg doctor").says("install 'frame==1'").says("No faults");
    lose(".so");
    let found = lab.mlpkg("verify --python env").exits(1);
    assert_eq!(found.stderr.matches("hint:").count(), 1);
    lab.paste(&found, "mlpkg install");
    lab.ok("verify --python env");

    let library = compile(&lab.path("c"), "libown.so", "", &[], &[]);
    lab.unpack(Wheel::new("unlisted", "1").file("unlisted/libown.so", library));
    lose("libown.so");
    lose("libframe.so");
    let repaired = lab.mlpkg("doctor env --fix").exits(1);
    assert!(!repaired.says("+ frame 1").says("found 1 fault").stderr.contains("` repairs"), "{}", repaired.stderr);
}

#[test]
fn a_build_of_the_catalog_that_cannot_be_had_keeps_no_other_from_its_repair() {
    let lab = lab();
    index(&lab, [frame(&lab, "1", "old")]);
    lab.ok("install frame --python env");
    lab.unpack(
        Wheel::new("mxnet", "1.9.1").file("mxnet/libmxnet.so", compile(&lab.path("c"), "libmxnet.so", "", &[], &[])),
    );
    for library in ["frame/libframe.so", "mxnet/libmxnet.so"] {
        std::fs::remove_file(lab.site().join(library)).unwrap();
    }
    lab.mlpkg("doctor env --gpu none").exits(1).says("by installing frame==1, mxnet@1.9.1+cpu");
    lab.mlpkg("doctor env --gpu none --fix").exits(1).says("+ frame 1").says("no install can repair what is left");
    assert!(lab.site().join("frame/libframe.so").exists());
}
