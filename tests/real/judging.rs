//! Real wheels that have no record.

use crate::{
    lab,
    support::{Exits, Lab},
    tool,
};

/// Installs `requests`, and runs `code` there.
fn runs(requests: &str, host: &str, code: &str) -> Lab {
    let lab = lab();
    lab.ok(&format!("install {requests} {host} --python env --create"));
    lab.python(code);
    lab.pip("check");
    lab.ok(&format!("doctor env {host}"));
    lab
}

fn opening(libraries: &[&str]) -> String {
    format!("import ctypes; [ctypes.CDLL(name) for name in {libraries:?}]")
}

#[test]
#[ignore = "downloads 1 GB"]
fn long_verdicts_follow_from_cuobjdumps_listing() {
    let lab = lab();
    let rows: [(&str, &[u32]); 10] = [
        ("autoawq-kernels==0.0.9", &[61, 120]),
        ("catboost==1.2.10", &[]),
        ("faiss-gpu-cu12==1.14.1.post1", &[61, 90, 120]),
        ("gpu4pyscf-cuda12x==1.9.4", &[61, 120]),
        ("onnxruntime-genai-cuda==0.9.2", &[]),
        ("pycuda-gml==2025.1.2.post1", &[]),
        ("qiskit-aer-gpu==0.18.2", &[61]),
        ("spconv-cu126==2.3.8", &[]),
        ("torchao==0.13.0", &[61, 75, 120]),
        ("warp-lang==1.17.0", &[]),
    ];
    for (request, refused) in rows {
        for sm in [61, 75, 86, 90, 120] {
            let line = format!("install {request} --no-deps --gpu sm{sm} --driver 580 --python env --create --dry-run");
            let mut install = lab.mlpkg(&line);
            install.arg("--base-python").arg(tool("python3.11/bin/python")).exits(if refused.contains(&sm) {
                3
            } else {
                0
            });
        }
    }
}

#[test]
#[ignore = "downloads 7 GB"]
fn long_torchs_companions_follow_it_to_volta_and_pascal() {
    let code = "import torch, torchaudio, torchvision; torchaudio.functional.lfilter(*torch.ones(3, 2)); \
                torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)";
    for host in ["--gpu sm70 --driver 535", "--gpu sm61 --driver 570"] {
        runs(
            "torch torchvision torchaudio",
            host,
            &format!("{code}; {}", opening(&["libnvrtc.so.12", "libcudnn.so.9"])),
        );
    }
}

#[test]
#[ignore = "downloads 6 GB"]
fn long_the_doctor_repairs_uvs_torch_for_a_v100() {
    let lab = lab();
    lab.venv(true);
    let mut uv = lab.command(tool("venv/bin/uv"));
    uv.args("pip install --no-cache --python env torch torchaudio".split(' ')).exits(0);
    lab.mlpkg("doctor env --gpu sm70 --driver 535").exits(1).says("libtorch_cuda.so has no kernels for sm_70");
    lab.ok("doctor env --gpu sm70 --driver 535 --fix").says("No faults");
    lab.python("import torch, torchaudio; assert torch.version.cuda.startswith('12')");
    lab.pip("check");
}

#[test]
#[ignore = "downloads 4 GB"]
fn long_faster_whisper_gets_onnxruntime_gpu_and_nvidias_libraries() {
    let code = "import faster_whisper, onnxruntime; faster_whisper.vad.get_speech_timestamps(__import__('numpy').zeros(16000, 'f')); \
                assert 'CUDAExecutionProvider' in onnxruntime.get_available_providers()";
    let code = format!("{code}; {}", opening(&["libcublas.so.12", "libcudnn.so.9"]));
    runs("faster-whisper onnxruntime-gpu", "--gpu sm86 --driver 570", &code);
}

#[test]
#[ignore = "downloads 7 GB"]
fn long_torch_and_jax_agree_on_one_cuda_major() {
    let code =
        "import jax, torch; jax.config.update('jax_platforms', 'cpu'); jax.numpy.ones(2).sum(); torch.ones(2).sum()";
    let by_name = ["libcublas.so.12", "libcudnn.so.9", "libcufft.so.11", "libcusolver.so.11", "libnvrtc.so.12"];
    let lab = runs("torch jax[cuda12]", "--gpu sm86 --driver 580", &format!("{code}; {}", opening(&by_name)));
    assert!(lab.installed().iter().all(|stem| !stem.contains("cu13")));
}

#[test]
#[ignore = "downloads 4 GB"]
fn long_tensorflow_gets_a_cudnn_for_volta_and_finds_it() {
    let libraries = [
        "libcudart.so.12",
        "libcublas.so.12",
        "libcudnn.so.9",
        "libcufft.so.11",
        "libcusolver.so.11",
        "libcusparse.so.12",
    ];
    let code = format!("import tensorflow; tensorflow.ones(2) + 1; {}", opening(&libraries));
    runs("tensorflow[and-cuda]", "--gpu sm70 --driver 570", &code);
}
