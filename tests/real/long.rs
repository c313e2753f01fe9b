//! Too slow for every CI run. Run these before a change to the specs or the catalog lands.

use crate::{
    lab,
    mirrors::plain,
    mxnet::{ON_CUDA_BUILD, PRODUCT},
    python_with_stub,
    support::{Exits, Lab, repository},
    unresolved,
};

/// cuDNN and NVRTC open more libraries as they work, which an import alone never shows.
const OPEN_THE_REST: &str = "
import ctypes, glob, os, mxnet
folder = os.path.dirname(mxnet.__file__)
for library in glob.glob(os.path.join(folder, 'libcudnn*')):
    ctypes.CDLL(library)
nvrtc, program = ctypes.CDLL(glob.glob(os.path.join(folder, 'libnvrtc.so*'))[0]), ctypes.c_void_p()
nvrtc.nvrtcCreateProgram(ctypes.byref(program), b'__global__ void k() {}', b'k.cu', 0, None, None)
print(nvrtc.nvrtcCompileProgram(program, 0, None))
";

#[test]
#[ignore = "downloads 90 GB"]
fn the_catalog_is_what_the_specs_and_the_real_files_give() {
    lab().mlpkg("catalog generate --check").current_dir(repository()).exits(0);
}

#[test]
#[ignore = "downloads 15 GB"]
fn every_cuda_build_loads_with_each_of_its_closures() {
    let lab = lab();
    let newest =
        ["101", "102", "110", "111", "112", "113", "114", "115", "116", "117"].map(|cuda| (cuda, "535", "load check"));
    let own_driver = [("112", "460.27.03"), ("113", "465.19.01"), ("115", "495.29.05"), ("116", "510.39.01")];
    for (cuda, driver, words) in
        newest.into_iter().chain(own_driver.map(|(cuda, driver)| (cuda, driver, "cudatoolkit")))
    {
        lab.ok(&format!("install mxnet+cu{cuda} --gpu sm61 --driver {driver} --python env --create")).says(words);
        assert_eq!(unresolved(&lab, lab.site().join("mxnet/libmxnet.so")), ["libcuda.so.1"], "cu{cuda} {driver}");
        assert_eq!(python_with_stub(&lab, PRODUCT), ON_CUDA_BUILD, "cu{cuda} {driver}");
        assert_eq!(python_with_stub(&lab, OPEN_THE_REST), "0", "cu{cuda} {driver}");
    }
}

#[test]
#[ignore = "copies 4 GB"]
fn plain_pip_gets_a_working_cuda_build_from_a_mirror_for_one_gpu() {
    let lab = lab();
    let user = Lab::new();
    lab.ok("mirror usb mxnet@1.9+cu115 --gpu sm61 --driver 535.183 --for python --keys keys");
    let server = lab.serve("usb");
    user.venv(true);
    plain(
        &user,
        "env/bin/python",
        &format!("-m pip install mxnet --no-cache-dir --index-url {}/simple/", server.url()),
    )
    .exits(0);
    assert_eq!(unresolved(&user, user.site().join("mxnet/libmxnet.so")), ["libcuda.so.1"]);
    assert_eq!(python_with_stub(&user, PRODUCT), ON_CUDA_BUILD);
    user.pip("check");
}
