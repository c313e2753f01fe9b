//! Programs from outside, built against a prefix with real CMake and pkg-config.

use std::fs;

use crate::{
    builds::assert_self_contained,
    driver_stub, lab,
    support::{Exits, Lab},
};

const MXNET_PROGRAM: &str = include_str!("../fixtures/mxnet_add.cc");
pub(crate) const MOVED: &str = "moved 目录/my sdk";

/// Builds `source` in a project of two calls, and returns the program's path.
pub(crate) fn with_cmake(
    lab: &Lab,
    prefix: &str,
    find: &str,
    target: &str,
    configuration: &str,
    source: &str,
) -> &'static str {
    let _ = fs::remove_dir_all(lab.path("project"));
    lab.write("project/main.cc", source);
    let lists = format!(
        "cmake_minimum_required(VERSION 3.16)\nproject(outside CXX)\nfind_package({find} REQUIRED)\n\
         add_executable(main main.cc)\ntarget_link_libraries(main {target})\n"
    );
    lab.write("project/CMakeLists.txt", lists);
    let options =
        [format!("-DCMAKE_PREFIX_PATH={}", lab.path(prefix).display()), format!("-DCMAKE_BUILD_TYPE={configuration}")];
    lab.command("cmake").args(["-S", "project", "-B", "project/build"]).args(options).exits(0);
    lab.command("cmake").args(["--build", "project/build"]).exits(0);
    "project/build/main"
}

pub(crate) fn with_pkg_config(lab: &Lab, prefix: &str, package: &str, source: &str) -> &'static str {
    lab.write("main.cc", source);
    lab.write(
        "Makefile",
        format!("main: main.cc\n\tg++ main.cc -o main $(shell pkg-config --cflags --libs {package})\n"),
    );
    lab.command("make").arg("--always-make").env("PKG_CONFIG_PATH", lab.path(prefix).join("lib/pkgconfig")).exits(0);
    "./main"
}

pub(crate) fn move_prefix(lab: &Lab) {
    fs::create_dir(lab.path(MOVED).parent().unwrap()).unwrap();
    fs::rename(lab.path("sdk"), lab.path(MOVED)).unwrap();
    fs::remove_file(lab.path("home/cache")).unwrap();
}

#[track_caller]
pub(crate) fn prints(lab: &Lab, program: &str) -> String {
    lab.command(program).exits(0).stdout.trim().to_owned()
}

#[test]
#[ignore = "downloads real packages"]
fn three_frameworks_share_a_prefix_that_can_move() {
    let lab = lab();
    lab.ok("install mxnet@1.9 lightgbm@4.6 xgboost@3.2 --prefix sdk");
    assert_eq!(prints(&lab, with_cmake(&lab, "sdk", "MXNet 1.9", "mxnet::mxnet", "", MXNET_PROGRAM)), "dot 20");
    move_prefix(&lab);
    assert_eq!(prints(&lab, with_cmake(&lab, MOVED, "mxnet", "MXNet::mxnet", "", MXNET_PROGRAM)), "dot 20");
    assert_eq!(prints(&lab, with_pkg_config(&lab, MOVED, "mxnet", MXNET_PROGRAM)), "dot 20");

    // The second header of each includes another project's.
    let xgboost = "#include <xgboost/c_api.h>\n#include <xgboost/base.h>\n#include <cstdio>\n\
                   int main() { int a, b, c; XGBoostVersion(&a, &b, &c); printf(\"%d.%d\", a, b); }";
    assert_eq!(prints(&lab, with_cmake(&lab, MOVED, "xgboost 3...<4", "xgboost::xgboost", "", xgboost)), "3.2");
    assert_self_contained(&lab, "project/build/main");
    let lightgbm = "#include <LightGBM/c_api.h>\n#include <LightGBM/utils/common.h>\n\
                    int main() { int n; LGBM_GetSampleCount(7, \"\", &n); printf(\"%d\", n); }";
    assert_eq!(prints(&lab, with_cmake(&lab, MOVED, "LightGBM", "LightGBM::LightGBM", "", lightgbm)), "7");
    assert_eq!(prints(&lab, with_pkg_config(&lab, MOVED, "lightgbm", lightgbm)), "7");

    lab.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(a NONE)\nfind_package(mxnet 2 REQUIRED)",
    );
    lab.command("cmake").args(["-S", "project", "-B", "project/build"]).exits(1).says("version: 1.9.1");
    lab.mlpkg("verify --prefix").arg(MOVED).exits(0).says("No faults in 3 packages");
}

#[test]
#[ignore = "downloads real packages"]
fn a_program_for_the_cuda_build_is_linked_without_a_driver() {
    let lab = lab();
    lab.ok("install mxnet@1.9+cu115-sm61 --prefix sdk").says("stand-in for the NVIDIA driver");
    let program = with_cmake(&lab, "sdk", "mxnet", "mxnet::mxnet", "", MXNET_PROGRAM);
    lab.command(program).env("LD_LIBRARY_PATH", driver_stub(&lab)).exits(0).says("dot 20");
}

#[test]
#[ignore = "downloads real packages"]
fn paths_serve_cmake_for_a_python_environment() {
    let lab = lab();
    lab.ok("install mxnet@1.9 --python env --create");
    lab.write("project/mxnet.cmake", lab.ok("paths mxnet --python env --format cmake").stdout);
    lab.write("project/main.cc", MXNET_PROGRAM);
    lab.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(outside CXX)\ninclude(mxnet.cmake)\nadd_executable(main main.cc)\n\
         target_include_directories(main PRIVATE ${MXNET_INCLUDE_DIRS})\n\
         target_compile_definitions(main PRIVATE ${MXNET_DEFINITIONS})\n\
         target_link_directories(main PRIVATE ${MXNET_LIBRARY_DIRS})\ntarget_link_libraries(main ${MXNET_LIBRARIES})\n",
    );
    lab.command("cmake").args(["-S", "project", "-B", "build"]).exits(0);
    lab.command("cmake").args(["--build", "build"]).exits(0);
    assert_eq!(prints(&lab, "build/main"), "dot 20");
}

#[test]
#[ignore = "downloads real packages"]
fn long_libtorch_computes_from_a_prefix_that_can_move() {
    let program = "#include <torch/torch.h>\n#include <iostream>\nint main() {\n\
                   auto x = torch::ones({2, 2}, torch::requires_grad()); x.mm(x).sum().backward();\n\
                   std::cout << x.grad().sum().item<float>() << ' ' << at::hasCUDA(); }";
    // The older one has the C++ ABI from before C++11.
    for (request, abi) in [("torch+cpu", 1), ("torch@2.5+cpu", 0)] {
        let lab = lab();
        lab.ok(&format!("install {request} --prefix sdk --link-mode hardlink"));
        lab.ok("doctor --prefix sdk --gpu sm86 --driver 580");
        lab.ok("paths torch --prefix sdk --format cflags").says(&format!("-D_GLIBCXX_USE_CXX11_ABI={abi}"));
        assert_eq!(prints(&lab, with_cmake(&lab, "sdk", "Torch", "${TORCH_LIBRARIES}", "", program)), "16 0");
        move_prefix(&lab);
        let built = with_cmake(&lab, MOVED, "Torch 2", "torch", "", program);
        assert_eq!(prints(&lab, built), "16 0");
        assert_self_contained(&lab, built);
        lab.command("ldd").arg(built).exits(0).says("libtorch_cuda.so");
    }
}
