//! An environment remembers the GPUs that it was made for. The lab's own host has none, like a login node.

use crate::{
    judging::for_gpus,
    support::{
        Exits, Lab,
        wheel::{Wheel, publish_core_and_vision},
    },
};

fn lab() -> Lab {
    let lab = Lab::new();
    lab.venv(false);
    publish_core_and_vision(&lab);
    lab
}

/// On this machine as it is, with no host file.
fn install(lab: &Lab, arguments: &str) -> String {
    let mut command = lab.mlpkg(&format!("install {arguments} --python env"));
    command.env_remove("MLPKG_HOST").env("CUDA_VISIBLE_DEVICES", "").exits(0);
    lab.installed().join(" ")
}

#[test]
fn an_upgrade_from_a_login_node_keeps_the_gpu() {
    for made in ["core --gpu sm61 --driver 570", "core+cu126-sm61"] {
        let lab = lab();
        assert_eq!(install(&lab, made), "core-1+cu126");
        assert_eq!(install(&lab, "-U core vision"), "core-1+cu126 vision-1");
    }
}

#[test]
fn a_stated_gpu_takes_the_remembered_ones_place() {
    let lab = lab();
    install(&lab, "core --gpu sm61 --driver 570");
    assert_eq!(install(&lab, "-U core --gpu sm90 --driver 570"), "core-2+cu126");
    assert_eq!(install(&lab, "-U core --reinstall"), "core-2+cu126");
    assert_eq!(install(&lab, "-U core --gpu none"), "core-2+cpu");
    assert_eq!(install(&lab, "-U core"), "core-2+cpu");
    lab.untouched(&mut lab.mlpkg("install core --gpu none,sm61 --python env"), 2).says("also `none`");
}

#[test]
fn an_environment_that_remembers_nothing_keeps_its_cuda_build() {
    let lab = lab();
    install(&lab, "core --gpu sm90 --driver 570");
    std::fs::remove_file(lab.path("env/.mlpkg-target.json")).unwrap();
    assert_eq!(install(&lab, "-U core"), "core-2+cu126");
}

#[test]
fn the_doctor_and_the_host_file_go_by_the_remembered_gpu() {
    let lab = lab();
    for (version, sm) in [("1", 60), ("2", 90)] {
        for_gpus(&lab, "tool", version, &[sm]).save(&lab, "pypi");
    }
    install(&lab, "core --gpu sm61 --driver 570");
    lab.unpack(for_gpus(&lab, "tool", "2", &[90]));
    let here = |line: &str, code| lab.mlpkg(line).env_remove("MLPKG_HOST").env("CUDA_VISIBLE_DEVICES", "").exits(code);
    assert_eq!(here("host --python env --json", 0).json()["gpus"][0]["sm"], "61");
    assert_eq!(here("host --json", 0).json()["gpus"], serde_json::json!([]));
    here("doctor env --gpu none", 0);
    here("doctor env", 1).says("no kernels for sm_61");
    here("doctor env --fix", 0);
    assert_eq!(lab.installed(), ["core-1+cu126", "tool-1"]);
}

#[test]
fn a_library_that_pip_overwrote_for_another_major_comes_back_with_its_framework() {
    let lab = Lab::new();
    lab.venv(true);
    for (version, major, sm, contents) in [("1", "12", 60, "old"), ("2", "13", 90, "newer")] {
        let nccl = format!("nvidia_nccl_cu{major}");
        Wheel::new(&nccl, "2").file("nvidia/nccl/lib/libnccl.so.2", contents).save(&lab, "pypi");
        let core = for_gpus(&lab, "core", &format!("{version}+cu{major}0"), &[sm]).requires(&nccl);
        lab.publish(&core.save(&lab, "pypi"));
    }
    install(&lab, "core --gpu sm61 --driver 580");
    lab.pip("install --upgrade core");
    assert_eq!(install(&lab, "core"), "core-1+cu120 nvidia_nccl_cu12-2");
    assert_eq!(lab.read(lab.site().join("nvidia/nccl/lib/libnccl.so.2")), "old");
}
