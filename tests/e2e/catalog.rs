//! The commands that only read, on the built-in catalog.

use std::{collections::BTreeSet, fs};

use serde_json::json;

use crate::support::{Exits, Lab, repository};

pub(crate) fn lab_for(host: &str) -> Lab {
    let lab = Lab::new();
    // It is looked for and never run.
    lab.write("conda", "");
    // MXNet needs AVX, which AVX2 implies.
    let mut facts = json!({"os": "linux", "arch": "x86_64", "glibc": "2.31", "cpu_features": ["avx2"], "python": "3.11", "gpus": [], "driver": null});
    for (key, value) in serde_json::from_str::<serde_json::Map<_, _>>(&format!("{{{host}}}")).unwrap() {
        facts[key] = value;
    }
    lab.write("host.json", facts.to_string());
    lab
}

#[test]
fn the_headline_request() {
    let lab = lab_for("");
    let selected = &lab.ok("resolve mxnet@1.9+cu115-sm61 --json").json()["selected"];
    let keys = ["name", "version", "variant", "accelerator", "action"].map(|key| &selected[key]);
    assert_eq!(keys, ["mxnet", "1.9.1", "cu115", "cuda", "binary"]);
    assert_eq!(selected["gpus"], json!([{"sm": "61", "runs": "sm_60"}]));
    assert_eq!(selected["libraries"].as_array().unwrap().len(), 10);
    lab.ok("resolve mxnet@1.9+cu115-sm61").says("sm_61 will run the sm_60 code");
    assert!(!lab.path("home").exists(), "resolve stores nothing");
}

#[test]
fn an_h100_is_refused_and_offered_the_cpu() {
    let lab = lab_for(r#""gpus": [{"name": "H100", "sm": "90"}], "driver": "535.183.01""#);
    let ran = lab.mlpkg("resolve mxnet@1.9+cu115").exits(3);
    assert_eq!(ran.stdout, "");
    // Whether this machine has room for the build is beside the point.
    assert_eq!(
        ran.stderr.split_inclusive('\n').filter(|line| !line.contains("GB of disk")).collect::<String>(),
        "error: no build of mxnet@1.9+cu115 fits this host (linux x86_64, glibc 2.31, Python 3.11, driver 535.183.01, H100 (sm_90))\n  \
         - 1.9.1+cu115 [gpu-arch]: no kernels for H100 (sm_90): it has machine code for sm_50, sm_60, sm_70, sm_80, sm_86 and no PTX\n  \
         - 1.9.1+cuda from source [toolchain]: it cannot be built here:\n    \
         * nvcc 11.5 cannot compile for sm_90\n    \
         * this build is long, and unverified: it has never been run on the real source\n\
         hint: to run on the CPU instead: mlpkg install mxnet@1.9+cpu\n"
    );
    let bare = lab.mlpkg("resolve mxnet@1.9 --json").exits(3);
    assert!(bare.says("sm_86").says("mxnet@1.9+cpu").json()["selected"].is_null());
    lab.ok("resolve mxnet@1.9+cpu");
}

#[test]
fn each_unfit_host_gets_its_own_reason() {
    let rows = [
        (r#""gpus": [61], "driver": "440.33""#, "driver", "needs driver 450.80.02"),
        (r#""gpus": [61], "driver": "535", "glibc": "2.12""#, "libc", "needs glibc 2.17"),
        (r#""gpus": [61, 90], "driver": "535""#, "gpu-arch", "it serves sm_61, but must serve every visible GPU"),
        (r#""cpu_features": ["sse4_2"]"#, "cpu-feature", "avx"),
        (r#""python": "3.13""#, "python", "<3.13"),
        (r#""arch": "aarch64""#, "arch", "x86_64"),
        (r#""os": "windows""#, "os", "linux"),
    ];
    for (host, reason, words) in rows {
        let report = lab_for(host).mlpkg("resolve mxnet@1.9+cu115 --json").exits(3).json();
        let rejected =
            report["rejected"].as_array().unwrap().iter().find(|rejected| rejected["variant"] == "cu115").unwrap();
        assert_eq!(rejected["reason"], reason, "{host}");
        assert!(rejected["detail"].as_str().unwrap().contains(words), "{rejected}");
    }
}

#[test]
fn each_doomed_toolchain_is_refused() {
    let deep = format!(r#""os": "windows", "msvc": 2019, "nvcc": "11.5", "build_folder": "C:/{}""#, "a".repeat(60));
    let rows = [
        (r#""gcc": "12.2", "nvcc": "11.5""#, "lightgbm@4.6+cuda-sm61", "accepts gcc up to 10"),
        (r#""gcc": "12.2", "nvcc": "13.0""#, "lightgbm@4.7+cuda-sm61", "nvcc 13.0 cannot compile for sm_61"),
        (r#""gcc": 12, "nvcc": 12.6, "gpus": [61], "driver": "470.82""#, "lightgbm@4.6+cuda", "would not run"),
        (r#""os": "windows", "msvc": 2022, "nvcc": "11.5""#, "mxnet+cu115-sm61", "not accept Visual Studio 2022"),
        (&deep, "mxnet+cu115-sm61", "Windows allows 259"),
    ];
    for (host, request, cause) in rows {
        lab_for(host).mlpkg(&format!("resolve {request} --build always")).exits(3).says(cause);
    }
}

#[test]
fn a_windows_host_with_r_gets_a_plan_or_the_command_that_gives_one() {
    let lab = Lab::new();
    lab.write("windows.json", r#"{"os": "windows", "r": "4.2.3", "gpus": [61], "driver": "496.13"}"#);
    // It is only looked for.
    lab.write("conda", "");
    let rows = [
        ("mxnet@1.9+cu115-sm61 --r", true, &["Visual Studio 2019", "the CUDA toolkit 11.5", "Rtools"][..]),
        ("lightgbm+opencl --r", false, &["Rtools"]),
        ("xgboost --r", false, &["Rtools"]),
        ("caffe+cuda --prefix sdk", true, &["Visual Studio 20", "the CUDA toolkit 11.", "git"]),
    ];
    for (request, is_refused, tools) in rows {
        let mut line = format!("resolve {request} --host windows.json");
        if is_refused {
            let refusal = lab.mlpkg(&line).exits(3);
            let (_, hinted) = refusal.says("give that directory to --from").stderr.split_once(": mlpkg ").unwrap();
            line = hinted.lines().next().unwrap().to_owned();
        }
        let plan = lab.ok(&line).stdout;
        let named = plan.lines().find(|line| line.contains("needs these tools")).unwrap();
        assert!(tools.iter().all(|tool| named.contains(tool)), "{line}: {plan}");
    }
}

#[test]
fn each_host_gets_its_build() {
    let rows = [
        ("", "mxnet", "1.9.1 cpu"),
        (r#""arch": "aarch64""#, "mxnet", "1.9.1 cpu"),
        (r#""os": "macos""#, "mxnet", "1.9.1 cpu"),
        (r#""gpus": [86], "driver": "535""#, "mxnet", "1.9.1 cu117"),
        // Newer builds load on this driver too, but it cannot compile what their NVRTC writes.
        (r#""gpus": [61], "driver": "470.82""#, "mxnet", "1.9.1 cu113"),
        ("", "lightgbm", "4.7.0 opencl"),
        (r#""python": "3.9""#, "lightgbm", "4.6.0 opencl"),
        (r#""os": "macos", "arch": "arm64""#, "lightgbm", "4.7.0 cpu"),
        (r#""os": "windows""#, "lightgbm+opencl", "4.6.0 opencl"),
    ];
    for (host, request, expected) in rows {
        let selected = &lab_for(host).ok(&format!("resolve {request} --json")).json()["selected"];
        assert_eq!(format!("{} {}", selected["version"], selected["variant"]).replace('"', ""), expected, "{host}");
    }
}

#[test]
fn mistakes_are_met_with_the_next_step() {
    let lab = lab_for("");
    lab.mlpkg("resolve mxnet+cudaa").exits(2).says("`cudaa`").says("known tokens: cpu, cuda");
    lab.mlpkg("resolve mxnet@1.90").exits(3).says("has these versions: 1.9.1");
    lab.ok("resolve mxnet-cu115").says("mxnet 1.9.1+cu115");
    lab.mlpkg("resolve mxnet-cu115+sm61").exits(3).says("mxnet+cu115");
    lab.mlpkg("resolve mxnet --host absent.json").exits(2).says("absent.json");
    lab.mlpkg("install mxnet").exits(2).says("--python");
    lab.mlpkg("inspect host.json").exits(1).says("neither a binary nor an archive");
    assert_eq!(
        lab.mlpkg("install mxnet --python absent --json").exits(1).says("--create").json()["error"]["kind"],
        "failed"
    );
}

#[test]
fn search_info_and_completions() {
    let lab = lab_for("");
    assert_eq!(lab.ok("search BOOSTING --json").json()["packages"][0]["name"], "lightgbm");
    lab.ok("info mxnet").says("cu115").says("50 60 70 80 86").says("unverified: never run on a GPU");
    let recipes = lab.ok("info mxnet --json").json()["recipes"].as_array().unwrap().clone();
    assert!(!recipes.is_empty() && recipes.iter().all(|recipe| recipe["verified"] == false));
    lab.ok("completions bash").says("--extends-catalog");
}

#[test]
fn every_closure_leaves_only_the_driver_and_the_base_system() {
    let base = [
        "ld-linux",
        "libc.",
        "libdl.",
        "libm.",
        "libpthread.",
        "librt.",
        "libgcc_s.",
        "libstdc++.",
        "libgomp.",
        "libquadmath.",
        "libz.",
        "libcuda.",
    ];
    let package = mlpkg_index::catalog::package(&"mxnet".parse().unwrap()).unwrap().unwrap();
    for release in package.releases.iter().filter(|release| release.variant.cuda) {
        assert!(!release.closures.is_empty());
        for closure in &release.closures {
            let components: Vec<_> = closure.iter().map(|hash| &package.components[hash]).collect();
            for library in release.system_libraries(&components) {
                assert!(base.iter().any(|known| library.starts_with(known)), "{} needs {library}", release.variant);
            }
        }
    }
}

/// The long tier measures everything again; this catches a spec that was edited and never generated.
#[test]
fn the_catalog_pins_what_the_specs_pin() {
    let mut in_specs = BTreeSet::new();
    for folder in fs::read_dir(repository().join("specs")).unwrap() {
        let spec = fs::read_to_string(folder.unwrap().path().join("spec.toml")).unwrap();
        in_specs.extend(spec.split("sha256 = \"").skip(1).map(|rest| rest[..64].to_owned()));
    }
    let packages = mlpkg_index::catalog::packages().unwrap();
    for package in &packages {
        let followed = Vec::from_iter(package.upstream.iter().flat_map(|rules| &rules.versions));
        assert!(followed.iter().all(|version| package.versions().contains(version)), "{}", package.name);
        let is_pinned = |artifact: &mlpkg_index::Artifact| in_specs.contains(&artifact.sha256.to_string());
        assert!(!followed.is_empty() || package.artifacts().all(is_pinned), "{}", package.name);
    }
    let in_catalog =
        packages.iter().flat_map(|package| package.artifacts()).map(|artifact| artifact.sha256.to_string());
    assert!(in_specs.is_subset(&in_catalog.collect()));
    Lab::new().mlpkg("catalog generate --recipes-only --check").current_dir(repository()).exits(0);
}

#[test]
fn info_fits_a_screen_and_says_how_to_see_the_rest() {
    let lab = lab_for("");
    let shown = lab.ok("info torch").stdout;
    assert!(shown.lines().count() < 70 && shown.contains("cp311 cp312"), "{shown}");
    let next = shown.split_once("to see it: mlpkg ").unwrap().1.lines().next().unwrap();
    lab.ok(next).says(next.split_once('@').unwrap().1).says("linux-x86_64");
}

#[test]
fn a_refusal_offers_what_only_the_range_rules_out() {
    let lab = lab_for(r#""gpus": [{"sm": "70"}], "driver": "570.133.07""#);
    let refused = lab.mlpkg("resolve torch>=2.11").exits(3).stderr;
    lab.ok(&format!("resolve {}", refused.split_once("fits: mlpkg install ").unwrap().1.lines().next().unwrap()));
    let orin = lab_for(r#""arch": "aarch64", "cpu_features": [], "gpus": [{"sm": "87"}], "driver": "560.35.03""#);
    orin.mlpkg("resolve torch").exits(3).says("JetPack");
}

#[test]
fn a_missing_temporary_directory_is_named() {
    let lab = lab_for("");
    lab.venv(false);
    lab.mlpkg("install demo --python env").env("TMPDIR", lab.path("gone")).exits(1).says("gone").says("TMPDIR");
}

#[test]
fn of_two_builds_in_one_file_the_one_left_out_is_named() {
    let lab = lab_for(r#""gpus": [{"sm": "90"}], "driver": "580.95.05""#);
    lab.write("r.txt", "cupy-cuda13x\ncupy-cuda12x\n");
    lab.venv(false);
    lab.ok("install -r r.txt --python env --dry-run --no-deps").says("cupy-cuda13x does not count").says("cupy+cu12");
}
