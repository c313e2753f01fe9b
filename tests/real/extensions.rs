//! Real extensions, compiled for one GPU with an nvcc that mlpkg fetches.

use std::collections::BTreeSet;

use crate::{
    builds::gpu_code,
    lab, python_with_stub,
    support::{Exits, Lab, repository},
    unresolved,
};

const AMPERE: &str = "--gpu sm86 --driver 570.133.07";

/// What cuobjdump lists in the libraries whose names start with `start`.
fn targets(lab: &Lab, folder: &str, start: &str) -> BTreeSet<String> {
    let mut targets = BTreeSet::new();
    for path in lab.files(folder) {
        let name = mlpkg_system::files::file_name(&path);
        if name.starts_with(start) && name.ends_with(".so") {
            targets.extend(gpu_code(lab, &path));
        }
    }
    targets
}

fn only_sm_86() -> BTreeSet<String> {
    ["sm_86".to_owned()].into()
}

#[test]
#[ignore = "compiles for 20 minutes"]
fn long_mamba_is_built_once_for_one_gpu() {
    let lab = lab();
    let request = format!("install torch causal-conv1d mamba-ssm {AMPERE} --link-mode hardlink --create --python");
    lab.ok(&format!("{request} env"));
    lab.python("import causal_conv1d, mamba_ssm");
    lab.pip("check");
    for library in ["causal_conv1d_cuda", "selective_scan_cuda"] {
        assert_eq!(targets(&lab, "env", library), only_sm_86());
    }
    assert!(!lab.ok(&format!("{request} second")).stderr.contains("will be built"));
    lab.mlpkg("install torch@2.9 --python env")
        .exits(3)
        .says("mlpkg install torch@2.9.1+cu128 causal-conv1d mamba-ssm");
    lab.ok("verify --python env");

    for name in ["causal-conv1d", "mamba-ssm"] {
        let written = lab.ok(&format!("build {name} {AMPERE} --out dist --json")).json();
        lab.publish(written["file"].as_str().unwrap());
    }
    let user = crate::lab();
    user.mlpkg("registry add lab").arg(lab.path("reg")).arg("--root").arg(lab.path("reg/root.json")).exits(0);
    let installed = user.mlpkg(&format!("{request} env --json")).env("CXX", "absent").exits(0).json();
    let packages = installed["packages"].as_array().unwrap();
    assert!(packages.len() == 3 && packages.iter().all(|package| package["built"] == false), "{installed}");
    user.python("import causal_conv1d, mamba_ssm");
}

#[test]
#[ignore = "compiles for 35 minutes"]
fn long_llama_cpp_is_built_for_one_gpu() {
    let lab = lab();
    lab.ok(&format!("install llama-cpp-python+cuda {AMPERE} --python env --create"));
    assert_eq!(targets(&lab, "env", "libggml-cuda"), only_sm_86());
    assert_eq!(unresolved(&lab, lab.site().join("llama_cpp/lib/libllama.so")), ["libcuda.so.1"]);
    assert!(python_with_stub(&lab, "import llama_cpp; print(llama_cpp.llama_print_system_info())").contains("860"));
    assert!(!lab.site().join("lib").exists() && !lab.site().join("llama_cpp_python.libs").exists());
    lab.pip("check");
}

#[test]
#[ignore = "compiles for 7 minutes"]
fn long_a_subset_of_flash_attn_is_built_for_one_gpu() {
    let lab = lab();
    let mut install = lab.mlpkg(&format!("install torch flash-attn@2.8.3 {AMPERE} --python env --create --spec"));
    install.arg(repository().join("tests/fixtures/flash-attn-subset")).exits(0);
    lab.python("from flash_attn import flash_attn_func");
    assert_eq!(targets(&lab, "env", "flash_attn_2_cuda"), only_sm_86());
}

#[test]
#[ignore = "downloads 4 GB"]
fn long_an_own_cuda_extension_is_editable_with_pypis_nvcc() {
    let lab = lab();
    lab.write("mine/setup.py", include_str!("../fixtures/extension/setup.py"));
    lab.write("mine/twice.cu", include_str!("../fixtures/extension/twice.cu"));
    lab.ok("install torch -e mine --gpu sm86 --driver 580 --python env --create").says("from PyPI");
    assert_eq!(lab.python("import torch, twice; print(twice.is_on_gpu(torch.ones(1)))"), "False");
    assert_eq!(targets(&lab, "mine", "twice"), only_sm_86());
}
