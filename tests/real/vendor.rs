//! PyPI's own wheels, under other versions, on an index with the layout of PyTorch's.

use crate::{
    lab,
    support::{
        Exits,
        server::Reply,
        vendor::{link, mlpkg, serve},
    },
    tool,
};

#[test]
#[ignore = "downloads 5 GB"]
fn long_a_real_torch_on_a_vendors_index_is_measured_and_runs() {
    let lab = lab();
    lab.write("relabel.py", include_str!("relabel.py"));
    lab.venv(true);
    // 2.10 has no kernels for Pascal, against what is declared of cu126.
    let wheels = [
        ("torch==2.10.0", "2.14.0+cu126"),
        ("torch==2.7.1", "2.13.0+cu126"),
        ("torchvision==0.22.1", "0.28.0+cu126"),
        ("torchaudio==2.7.1", "2.11.0+cu126"),
    ];
    for (position, (request, version)) in wheels.into_iter().enumerate() {
        let folder = format!("fetched/{position}");
        lab.command(tool("venv/bin/pip")).args(["download", "--no-deps", "--dest", &folder, request]).exits(0);
        let arguments = ["relabel.py", &folder, version, "torch==2.13.0", "vendor/files"];
        let path = lab.command("python3").args(arguments).exits(0).stdout;
        link(&lab, "cu126", path.trim(), position % 2 == 0);
    }
    let server = serve(&lab, |_, _| Reply::Normal);
    let line = "install torch torchvision torchaudio --gpu sm61 --driver 570 --python env";
    mlpkg(&lab, &server, line).exits(0).says("Installed torch 2.13.0+cu126").says("no kernels for sm_61");
    lab.python(
        "import torch, torchaudio, torchvision; torchaudio.functional.lfilter(*torch.ones(3, 2)); \
         torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)",
    );
    assert!(lab.installed().contains(&"torchaudio-2.11.0+cu126".to_owned()));
    lab.pip("check");
    lab.ok("doctor env --gpu sm61 --driver 570");
}
