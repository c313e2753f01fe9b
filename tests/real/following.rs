//! `catalog add` with real uv, on small wheels that are laid out as PyTorch's and NVIDIA's are.

use crate::{
    support::{Exits, Lab, wheel::Wheel},
    tool,
};

const LINUX: &str = "py3-none-manylinux_2_17_x86_64";
/// Enough of PyTorch for its smoke test.
const TORCH: &str = "
import sys, unittest.mock
fake = sys.modules[__name__] = unittest.mock.MagicMock(VERSION=VERSION)
fake.tensor().__matmul__().__add__().tolist.return_value = [[8, 11], [16, 23]]
fake.nn.functional.conv2d().item.return_value = 30
";

fn mlpkg(lab: &Lab, line: &str) -> std::process::Command {
    let mut command = lab.mlpkg(line);
    command.env("PATH", format!("{}:{}", tool("venv/bin").display(), std::env::var("PATH").unwrap()));
    command
}

fn offer(lab: &Lab, version: &str, cuda: u32, wheels: &[(&'static str, u32)]) {
    let runtime = format!("nvidia_cuda_runtime_cu{cuda}");
    Wheel::new(&runtime, &format!("{cuda}.0.1")).file("nvidia/__init__.py", "").tag(LINUX).save(lab, "pypi");
    let cudnn = Wheel::new(&format!("nvidia_cudnn_cu{cuda}"), "9.1").file("nvidia/__init__.py", "").tag(LINUX);
    cudnn.kernels(lab, "nvidia/cudnn/lib/libcudnn_ops.so.9", &[wheels[0].1]).save(lab, "pypi");
    for (tag, sm) in wheels {
        let torch = Wheel::new("torch", version).file("torch/__init__.py", format!("VERSION = {version:?}{TORCH}"));
        let torch = torch.requires(&format!("{runtime}=={cuda}.0.1")).requires(&format!("nvidia-cudnn-cu{cuda}==9.1"));
        torch.requires("plain").tag(tag).kernels(lab, "torch/lib/libtorch_cuda.so", &[*sm]).save(lab, "pypi");
    }
    mlpkg(lab, &format!("catalog add torch@{version} --registry reg --keys keys"))
        .exits(0)
        .says(&format!("+cu{cuda}0"));
}

fn lab() -> Lab {
    let lab = Lab::new();
    lab.ok("registry init reg --keys keys");
    lab.ok("registry add lab reg --root reg/root.json --extends-catalog");
    Wheel::new("plain", "1").save(&lab, "pypi");
    lab
}

fn create(lab: &Lab, line: &str, python: &str) -> std::process::Command {
    let mut command = mlpkg(lab, &format!("{line} --python env --create --base-python"));
    command.arg(tool(python));
    command
}

#[test]
#[ignore = "needs uv"]
fn an_inherited_fact_that_is_wrong_stops_the_install() {
    let lab = lab();
    offer(
        &lab,
        "9.0",
        12,
        &[("cp312-cp312-linux_x86_64", 60), ("cp311-cp311-linux_x86_64", 60), ("cp310-cp310-linux_x86_64", 90)],
    );
    mlpkg(&lab, "catalog add torch@9.0 --registry reg --keys keys").exits(0).says("already");
    mlpkg(&lab, "catalog add torch@9.9 --registry reg --keys keys").exits(3).says("no wheel of torch 9.9");
    create(&lab, "install torch@9+sm61", "python3.10").exits(3).says("measured for another Python");
    create(&lab, "install torch@9+sm61", "python3.11").exits(0).says("nvidia-cudnn-cu12 9.1");
    lab.pip("check");
}

#[test]
#[ignore = "needs uv"]
fn pips_build_for_another_cuda_major_goes_with_its_libraries() {
    let lab = lab();
    offer(&lab, "9.0", 12, &[(LINUX, 60)]);
    offer(&lab, "9.1", 13, &[(LINUX, 90)]);
    lab.venv(true);
    lab.pip("install torch");
    lab.ok("install torch --python env --gpu sm61 --driver 570").says("torch 9.0+cu120").says("- nvidia-cudnn-cu13");
    assert!(!lab.pip("list").stdout.contains("cu13"));
    lab.pip("check");
    lab.ok("verify --python env");
}

#[test]
#[ignore = "needs uv"]
fn ordinary_dependencies_are_locked_by_hash_and_keep_their_versions() {
    let lab = lab();
    offer(&lab, "9.0", 12, &[(LINUX, 60)]);
    Wheel::new("model", "1").requires("torch").requires("windows-only; os_name == 'nt'").save(&lab, "pypi");
    lab.write("mlpkg.toml", "packages = ['model@1']\npython = 3.10\nhosts.node = { gpus = [61], driver = 570 }");
    mlpkg(&lab, "lock").exits(0).says("torch 9.0+cu120, 4 other wheels");
    Wheel::new("plain", "2").save(&lab, "pypi");
    mlpkg(&lab, "lock --check").exits(0);
    create(&lab, "sync --target node", "python3.11").exits(3).says("Python 3.10");

    let text = lab.read("mlpkg.lock");
    let hash = &text.split("plain-1-").nth(1).unwrap().split("sha256 = \"").nth(1).unwrap()[..64];
    lab.write("changed/mlpkg.lock", text.replace(hash, &"0".repeat(64)));
    create(&lab, "sync --target node --project changed", "python3.10").exits(4);
    lab.ok("mirror usb --locked mlpkg.lock --keys site");
    lab.ok("cache clean");
    lab.ok("registry add site usb --root usb/root.json");
    create(&lab, "sync --target node --project changed --offline", "python3.10").exits(4);
    create(&lab, "sync --target node --offline", "python3.10").exits(0).says("+ plain 1");
    lab.pip("check");
}
