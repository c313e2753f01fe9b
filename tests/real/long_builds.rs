//! Every source route that a spec marks as verified, built from its real source.

use crate::{
    builds::{assert_allreduce, assert_self_contained, gpu_code, horovodrun},
    clients::TRAIN_LIGHTGBM,
    lab,
    mirrors::{carry, cut_off},
    python_with_stub,
    r::{R, bound_to, train_lightgbm},
    sdk::{MOVED, move_prefix, prints, with_cmake, with_pkg_config},
    support::{Exits, Lab, repository},
    tool,
};

fn only_sm_61() -> std::collections::BTreeSet<String> {
    ["sm_61".to_owned()].into()
}

#[test]
#[ignore = "builds for ten minutes"]
fn lightgbm_for_one_gpu_is_built_cached_and_published() {
    let lab = lab();
    let request = "lightgbm@4.6+cuda-sm61";
    let install = format!("install {request} --python env --create");
    lab.mlpkg(&format!("{install} --build never")).exits(3);
    assert_eq!(lab.ok(&format!("{install} --yes --json")).json()["packages"][0]["built"], true);
    assert_eq!(gpu_code(&lab, &lab.site().join("lightgbm/lib/lib_lightgbm.so")), only_sm_61());
    assert_eq!(lab.python(TRAIN_LIGHTGBM), "4.6.0 True");
    let second = lab.ok(&format!("install {request} --python second --create"));
    assert!(!second.stderr.contains("will be built"), "{}", second.stderr);

    R::Conda.mlpkg(&lab, &format!("install {request} --r-lib r")).exits(0).says(r#"device = "cuda""#);
    let train = format!(".libPaths('r'); {}", train_lightgbm("cpu"));
    let core = "r/lightgbm/libs/lib_lightgbm.so";
    assert_eq!(bound_to(&lab, R::Conda, &train, "LGBM_"), [core.to_owned()].into());
    assert_eq!(gpu_code(&lab, &lab.path(core)), only_sm_61());

    let written = lab.ok(&format!("build {request} --out dist --json")).json();
    lab.ok("registry init reg --keys keys");
    lab.ok(&format!("registry publish reg {} --keys keys", written["file"].as_str().unwrap()));
    let user = Lab::with_upstream();
    user.mlpkg("registry add lab --extends-catalog")
        .arg(lab.path("reg"))
        .arg("--root")
        .arg(lab.path("reg/root.json"))
        .exits(0);
    user.venv(true);
    let installed = user.mlpkg(&format!("install {request} --python env --json")).env("PATH", "").exits(0).json();
    assert_eq!(installed["packages"][0]["action"], "binary");
    assert_self_contained(&user, user.site().join("lightgbm/lib/lib_lightgbm.so"));
    assert_eq!(user.python(TRAIN_LIGHTGBM), "4.6.0 True");
    R::Conda.mlpkg(&user, &format!("install {request} --r-lib r --build never")).exits(0);
}

#[test]
#[ignore = "builds for half an hour"]
fn lightgbm_in_its_other_variants() {
    for (version, variant) in [("4.6", "cpu"), ("4.6", "opencl"), ("4.7", "cpu"), ("4.7", "opencl")] {
        let lab = lab();
        let mut install = lab.mlpkg(&format!("install lightgbm@{version}+{variant} --python env --create"));
        install.args(["--build", "always"]).exits(0);
        // PoCL is an OpenCL device on the CPU.
        let train = TRAIN_LIGHTGBM.replace("'cpu'", if variant == "opencl" { "'gpu'" } else { "'cpu'" });
        let trained = lab.command("env/bin/python").args(["-c", &train]).exits(0);
        trained.says(&format!("{version}.0 True"));
        assert_self_contained(&lab, lab.site().join("lightgbm/lib/lib_lightgbm.so"));
    }
}

#[test]
#[ignore = "builds for ten minutes"]
fn lightgbm_builds_for_one_gpu_behind_an_air_gap() {
    let lab = lab();
    let request = "lightgbm@4.7+cuda-sm61";
    lab.mlpkg(&format!("mirror usb {request} --for python --keys keys")).exits(3).says("--toolchains");
    lab.ok(&format!("mirror usb {request} --for python --keys keys --toolchains"));
    let far = carry(&lab);
    cut_off(&far, &[], &format!("install {request} --python env --create")).exits(0).says("will be built");
    assert_eq!(far.python(TRAIN_LIGHTGBM), "4.7.0 True");
    let library = far.site().join("lightgbm/lib/lib_lightgbm.so");
    assert_self_contained(&far, &library);
    assert_eq!(gpu_code(&far, &library), only_sm_61());
}

#[test]
#[ignore = "builds for ten minutes"]
fn xgboost_for_the_cpu() {
    let lab = lab();
    lab.ok("install xgboost+cpu --python env --create --build always").says("load check: passed");
    assert_eq!(
        lab.python("import xgboost; print(xgboost.__version__, xgboost.build_info()['USE_CUDA'])"),
        "3.2.0 False"
    );
    lab.pip("check");
}

#[test]
#[ignore = "builds for five minutes"]
fn horovod_is_rebuilt_for_another_mxnet() {
    let lab = lab();
    lab.ok("install mxnet@1.9 horovod --python env --create");
    lab.ok("install mxnet@1.9+cu115-sm61 horovod+cpu --python env").says("- horovod").says("Installed horovod");
    assert_eq!(python_with_stub(&lab, "import mxnet; print(mxnet.runtime.Features().is_enabled('CUDA'))"), "True");
    assert_allreduce(horovodrun(&lab).env("LD_LIBRARY_PATH", lab.path("stub")));
}

#[test]
#[ignore = "builds for ten minutes"]
fn horovod_with_cuda_11() {
    let lab = lab();
    lab.ok("install mxnet@1.9+cu115-sm61 horovod --python env --create").says("Installed horovod 0.28.1+cu118-sm61");
    assert_eq!(python_with_stub(&lab, "import horovod.mxnet as hvd; print(hvd.cuda_built())"), "True");
    let library = lab.files("env").into_iter().find(|path| path.to_string_lossy().contains("horovod/mxnet/mpi_lib"));
    // Horovod adds PTX for the newest GPU that it is given.
    assert_eq!(Vec::from_iter(gpu_code(&lab, &library.unwrap())), ["ptx sm_61", "sm_61"]);
    assert_allreduce(horovodrun(&lab).env("LD_LIBRARY_PATH", lab.path("stub")));
}

#[test]
#[ignore = "builds for five minutes"]
fn horovod_with_the_sites_mpi() {
    let lab = lab();
    let path = format!("{}:{}", std::env::var("PATH").unwrap(), tool("mpi/bin").display());
    let module = [("PATH", path.into()), ("LD_LIBRARY_PATH", tool("mpi/lib"))];
    lab.mlpkg("install mxnet@1.9 horovod+mpi --python env --create").envs(module.clone()).exits(0);
    assert_allreduce(lab.command(tool("mpi/bin/mpiexec")).args(["-hosts", "127.0.0.1", "-n", "2"]).envs(module));
}

const CAFFE_PROGRAM: &str = include_str!("../fixtures/caffe_forward.cc");

#[test]
#[ignore = "builds for a quarter of an hour"]
fn caffe_serves_outside_projects_in_release_and_debug() {
    let lab = lab();
    lab.ok("install caffe+cpu --prefix sdk");
    lab.ok("install caffe+cpu-debug --prefix sdk");
    assert_eq!(prints(&lab, with_cmake(&lab, "sdk", "Caffe", "caffe", "", CAFFE_PROGRAM)), "12");
    move_prefix(&lab);
    for (configuration, library) in [("Release", "sdk/lib/libcaffe.so"), ("Debug", "sdk/debug/lib/libcaffe-d.so")] {
        let program = with_cmake(&lab, MOVED, "Caffe 1.0", "caffe::caffe", configuration, CAFFE_PROGRAM);
        assert_eq!(prints(&lab, program), "12");
        assert_self_contained(&lab, program);
        lab.command("ldd").arg(program).exits(0).says(library);
    }
    for package in ["caffe", "caffe-debug"] {
        assert_eq!(prints(&lab, with_pkg_config(&lab, MOVED, package, CAFFE_PROGRAM)), "12");
    }
    let model = repository().join("specs/caffe/smoke.prototxt");
    lab.command(format!("{MOVED}/bin/caffe")).args(["time", "--model"]).arg(model).exits(0).says("Benchmark ends");
}

fn assert_caffe_builds_for_sm_61(variant: &str) {
    let lab = lab();
    lab.ok(&format!("install caffe+{variant} --prefix sdk"));
    move_prefix(&lab);
    assert_self_contained(&lab, format!("{MOVED}/bin/caffe"));
    assert_eq!(gpu_code(&lab, &lab.path(MOVED).join("lib/libcaffe.so")), only_sm_61());
    assert_eq!(prints(&lab, with_cmake(&lab, MOVED, "Caffe", "caffe", "", CAFFE_PROGRAM)), "12");
}

#[test]
#[ignore = "builds for half an hour"]
fn caffe_for_one_gpu() {
    assert_caffe_builds_for_sm_61("cuda-sm61-cudnn");
    assert_caffe_builds_for_sm_61("cuda-sm61");
}

#[test]
#[ignore = "builds for a quarter of an hour"]
fn caffe_with_cuda_11_and_cudnn_8() {
    assert_caffe_builds_for_sm_61("cu118-sm61-cudnn");
}
