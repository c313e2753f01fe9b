//! AMD's GPUs, and cards by name.

use serde_json::{Value, json};

use crate::support::{Exits, Lab, wheel::Wheel};

fn detected(lab: &Lab, variables: &[(&str, &str)]) -> Value {
    let mut host = lab.mlpkg("host --json");
    host.env_remove("MLPKG_HOST").env("MLPKG_SYSROOT", lab.path("root")).envs(variables.iter().copied());
    let gpus = host.exits(0).json()["gpus"].clone();
    gpus.as_array().unwrap().iter().filter_map(|gpu| gpu.get("gfx")).cloned().collect()
}

#[test]
fn the_cards_are_found_with_no_rocm() {
    let lab = Lab::new();
    let nodes = [(0, 0, 0, 0), (1, 4, 100_306, 0), (2, 416, 90_010, 0x0400_0000), (10, 192, 110_000, 0)];
    for (node, simds, version, capability) in nodes {
        let properties =
            format!("simd_count {simds}\ngfx_target_version {version}\ncapability {capability}\nunique_id {node}\n");
        lab.write(format!("root/sys/class/kfd/kfd/topology/nodes/{node}/properties"), properties);
    }
    let rows: [(&[(&str, &str)], Value); 7] = [
        (&[], json!(["gfx90a:sramecc+", "gfx1100"])),
        (&[("HSA_XNACK", "1"), ("ROCR_VISIBLE_DEVICES", "1")], json!(["gfx90a:sramecc+:xnack+"])),
        (&[("ROCR_VISIBLE_DEVICES", "0")], json!(["gfx1036"])),
        (&[("ROCR_VISIBLE_DEVICES", "GPU-000000000000000a,1"), ("HIP_VISIBLE_DEVICES", "0")], json!(["gfx1100"])),
        (&[("HIP_VISIBLE_DEVICES", "-1")], json!([])),
        (&[("HSA_OVERRIDE_GFX_VERSION", "10.3.0"), ("HIP_VISIBLE_DEVICES", "0")], json!(["gfx1030"])),
        (&[("HSA_OVERRIDE_GFX_VERSION", "junk"), ("HIP_VISIBLE_DEVICES", "2")], json!(["gfx1100"])),
    ];
    for (variables, expected) in rows {
        assert_eq!(detected(&lab, variables), expected, "{variables:?}");
    }
}

#[test]
fn a_card_may_be_named_in_a_flag_or_a_host_file() {
    let lab = Lab::new();
    lab.write("host.json", r#"{"gpus": ["V100", {"name": "Radeon RX 7900 XT"}, {"gfx": "90A"}, {"GFX": "gfx942"}]}"#);
    let gpus =
        json!([{"sm": "70"}, {"name": "Radeon RX 7900 XT", "gfx": "gfx1100"}, {"gfx": "gfx90a"}, {"gfx": "gfx942"}]);
    let written = lab.ok("host --json");
    assert_eq!(written.json()["gpus"], gpus);
    lab.write("host.json", &written.stdout);
    assert_eq!(lab.ok("host --json").json()["gpus"], gpus);
    let named = lab.mlpkg("host --json --gpu MI250 --gpu").arg("RTX 3090").exits(0).json();
    assert_eq!(named["gpus"], json!([{"sm": "86"}, {"gfx": "gfx90a"}]));
    lab.mlpkg("host --gpu").arg("RTX 6000").exits(2).says("may be several GPUs").says("RTX 6000 Ada");
    lab.mlpkg("host --gpu MI260").exits(2).says("near it: MI25, MI210, MI250");
}

#[test]
fn a_registrys_rocm_build_is_chosen_for_an_amd_gpu_alone() {
    let lab = Lab::new();
    let rocm = |version, targets| Wheel::new("frame", version).amd_kernels(&lab, "frame/libframe_hip.so", targets);
    let wheels = [
        rocm("1+rocm6.3", &["gfx906", "gfx10-3-generic"]),
        rocm("2+rocm6.4", &["gfx90a:xnack-", "gfx1100"]),
        Wheel::new("frame", "3+cu126").kernels(&lab, "frame/libframe.so", &[80, 90]),
        Wheel::new("frame", "2+cpu"),
        Wheel::new("boost", "2+cu126").kernels(&lab, "boost/libboost.so", &[80, 90]),
        Wheel::new("boost", "1+cpu"),
    ];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    let rows = [
        ("frame --gpu gfx1100", "frame 2+rocm6.4 (ROCm"),
        ("frame --gpu gfx1032", "AMD gfx1032 will run the gfx10-3-generic code"),
        ("frame+rocm6.3", "no AMD GPU is visible"),
        ("frame+gfx906", "frame 1+rocm6.3"),
        ("frame --gpu gfx1100 --gpu H100", "frame 3+cu126"),
        ("frame --gpu gfx90c", "frame 2+cpu"),
        ("boost --gpu MI250", "boost 1+cpu"),
        ("boost --gpu MI250", "no ROCm build of boost serves AMD gfx90a"),
    ];
    for (line, expected) in rows {
        lab.ok(&format!("resolve {line}")).says(expected);
    }
    lab.mlpkg("resolve frame --gpu gfx90a:xnack+").exits(3).says("it has code for gfx90a:xnack-, gfx1100");
    lab.mlpkg("resolve frame+rocm-cuda").exits(2).says("both CUDA and ROCm");

    lab.venv(false);
    lab.ok("install frame --gpu gfx1100 --python env");
    assert_eq!(lab.read("env/.mlpkg-target.json"), include_str!("../formats/target-1-amd.json"));
    lab.mlpkg("install frame --upgrade --python env").env_remove("MLPKG_HOST").exits(0).says("was made for gfx1100");
    assert_eq!(lab.installed(), ["frame-2+rocm6.4"]);
    lab.ok("doctor env --gpu gfx1100");
    lab.mlpkg("doctor env --gpu gfx906").exits(1).says("libframe_hip.so has no kernels for AMD gfx906");
    lab.ok("doctor env --gpu gfx906 --fix").says("No faults");
    assert_eq!(lab.installed(), ["frame-1+rocm6.3"]);
}

#[test]
fn an_ordinary_wheel_is_judged_by_its_plugins_for_rocm() {
    let lab = Lab::new();
    lab.venv(false);
    let tool = |version, targets| Wheel::new("tool", version).amd_kernels(&lab, "tool/libtool_rocm64.so", targets);
    tool("1", &["gfx90a", "gfx942"]).amd_kernels(&lab, "tool/libtool_rocm62.so", &["gfx906"]).save(&lab, "pypi");
    let newer = tool("2", &["gfx90a", "gfx1100"]).save(&lab, "pypi");
    assert_eq!(lab.ok(&format!("inspect {newer} --json")).json()["files"][0]["gfx"], json!(["gfx90a", "gfx1100"]));
    for (gpu, expected) in [("gfx1100", "+ tool 2"), ("gfx906", "+ tool 1"), ("H100", "+ tool 2")] {
        lab.ok(&format!("install tool --gpu {gpu} --python env --dry-run")).says(expected);
    }
    lab.mlpkg("install tool --gpu gfx1201 --python env").exits(3).says("no kernels for AMD gfx1201");
}
