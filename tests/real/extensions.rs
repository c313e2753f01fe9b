//! Real extensions, compiled for one GPU with an nvcc that mlpkg fetches.

use std::collections::BTreeSet;

use crate::{
    lab,
    support::{Exits, Lab},
    tool,
};

const AMPERE: &str = "--gpu sm86 --driver 570.133.07";

/// The targets that cuobjdump lists in the libraries whose names start with `start`.
fn targets(lab: &Lab, folder: &str, start: &str) -> BTreeSet<String> {
    let mut targets = BTreeSet::new();
    for path in lab.files(folder) {
        let name = mlpkg_system::files::file_name(&path);
        if name.starts_with(start) && name.ends_with(".so") {
            let listing = lab.command(tool("cuda/bin/cuobjdump")).args(["-lelf", "-lptx"]).arg(&path).exits(0).stdout;
            targets.extend(listing.split('.').filter(|part| part.starts_with("sm_")).map(str::to_owned));
        }
    }
    targets
}

#[test]
#[ignore = "compiles for 15 minutes"]
fn long_mamba_is_built_once_for_one_gpu() {
    let lab = lab();
    let request = format!("install torch causal-conv1d mamba-ssm {AMPERE} --create --python");
    lab.ok(&format!("{request} env"));
    lab.python("import causal_conv1d, mamba_ssm");
    lab.pip("check");
    for library in ["causal_conv1d_cuda", "selective_scan_cuda"] {
        assert_eq!(targets(&lab, "env", library), ["sm_86".to_owned()].into());
    }
    assert!(!lab.ok(&format!("{request} second")).stderr.contains("will be built"));
}

#[test]
#[ignore = "downloads 4 GB"]
fn long_an_own_cuda_extension_is_editable_with_pypis_nvcc() {
    let lab = lab();
    lab.write("mine/setup.py", include_str!("../fixtures/extension/setup.py"));
    lab.write("mine/twice.cu", include_str!("../fixtures/extension/twice.cu"));
    lab.ok("install torch -e mine --gpu sm86 --driver 580 --python env --create").says("from PyPI");
    assert_eq!(lab.python("import torch, twice; print(twice.is_on_gpu(torch.ones(1)))"), "False");
    assert_eq!(targets(&lab, "mine", "twice"), ["sm_86".to_owned()].into());
}
