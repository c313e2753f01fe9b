//! The builds from source that are quick enough for every CI run.

use std::{collections::BTreeSet, fs, path::Path};

use crate::{
    lab,
    mxnet::{ON_CPU_BUILD, PRODUCT, works_like_any_install},
    support::{Exits, Lab, repository},
    tool,
};

/// The targets that cuobjdump sees, as `sm_61`, or `ptx sm_61`.
pub(crate) fn gpu_code(lab: &Lab, library: &Path) -> BTreeSet<String> {
    let list = |flag, kind: &'static str| {
        let listing = lab.command(tool("cuda/bin/cuobjdump")).arg(flag).arg(library).exits(0).stdout;
        let targets = listing.lines().filter_map(|line| line.split('.').find(|part| part.starts_with("sm_")));
        targets.map(|target| format!("{kind}{target}")).collect::<Vec<_>>()
    };
    [list("--list-elf", ""), list("--list-ptx", "ptx ")].concat().into_iter().collect()
}

/// Runs two processes on loopback under `launcher`.
#[track_caller]
pub(crate) fn assert_allreduce(launcher: &mut std::process::Command) {
    let ran = launcher.arg("env/bin/python").arg(repository().join("tests/fixtures/allreduce.py")).exits(0);
    assert_eq!(ran.stdout.matches("sum [3.0]").count(), 2, "{}", ran.stdout);
}

pub(crate) fn horovodrun(lab: &Lab) -> std::process::Command {
    let mut command = lab.command("env/bin/horovodrun");
    command.args(["--gloo", "-np", "2", "-H", "127.0.0.1:2", "--network-interface", "lo"]);
    command
}

#[test]
#[ignore = "builds real packages"]
fn long_horovod_is_built_against_its_mxnet() {
    let lab = lab();
    let ran = lab.ok("install mxnet@1.9 horovod --python env --create --yes");
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    lab.untouched(&mut lab.mlpkg("install mxnet@1.9+cu115-sm61 --python env"), 3).says("compiled against mxnet");
    lab.untouched(lab.mlpkg("install mxnet@1.9+cu115-sm61 horovod --python env").env("CUDACXX", "absent"), 3)
        .says("nvcc for CUDA 11, to match mxnet")
        .says("horovod+cpu");
    fs::remove_file(lab.path("home/cache")).unwrap();
    assert_allreduce(&mut horovodrun(&lab));
    lab.pip("check");
}

/// Makes `tree` look like MXNet's source after a build.
pub(crate) fn arrange_mxnet_tree(lab: &Lab) {
    let python = || lab.command(tool("venv/bin/python"));
    python().args(["-m", "pip", "install", "--quiet", "--no-deps", "--target", "tree/python", "mxnet==1.9.1"]).exits(0);
    let package = lab.path("tree/python/mxnet");
    fs::rename(package.join("include"), lab.path("tree/include")).unwrap();
    fs::create_dir(lab.path("tree/lib")).unwrap();
    for entry in fs::read_dir(&package).unwrap().map(Result::unwrap) {
        if entry.file_name().to_string_lossy().contains(".so") {
            fs::rename(entry.path(), lab.path("tree/lib").join(entry.file_name())).unwrap();
        }
    }
}

#[test]
#[ignore = "downloads real packages"]
fn a_built_mxnet_tree_gets_the_layout_of_a_wheel() {
    let lab = lab();
    arrange_mxnet_tree(&lab);
    lab.ok("install mxnet --from tree --python env --create").says("Installed mxnet 1.9.1+cpu");
    fs::remove_dir_all(lab.path("tree")).unwrap();
    assert_eq!(lab.python(PRODUCT), ON_CPU_BUILD);
    works_like_any_install(&lab, "mxnet", ON_CPU_BUILD);
}

/// It asks for a CMake that no machine has by chance, and for one library of conda-forge.
const CUDA_SPEC: &str = r#"
format = 1
name = "demo"
summary = "A kernel"
licence = "MIT"
route = [{ versions = ["1"], variants = ["cuda"] }]

[[build]]
sources = [{ url = "http://127.0.0.1:1/unused.tar.gz", sha256 = "0000000000000000000000000000000000000000000000000000000000000000" }]
cmake = "==3.29.6"
libraries = ["gflags=2.2"]
steps = [{ driver = "cmake", install = true }]
layout = [{ from = ["{prefix}/bin/tool"], into = "bin" }]
smoke-commands = [["{prefix}/bin/tool"]]
"#;
const CUDA_PROJECT: &str = "
cmake_minimum_required(VERSION 3.29...3.29)
project(demo CXX CUDA)
find_package(gflags REQUIRED)
add_executable(tool tool.cu)
target_link_libraries(tool gflags)
install(TARGETS tool)
";
const CUDA_SOURCE: &str = r#"
#include <gflags/gflags.h>
DEFINE_int32(answer, 42, "");
__global__ void twice(int *x) { *x *= 2; }
int main() { return FLAGS_answer - 42; }
"#;

#[test]
#[ignore = "downloads nvcc and CMake"]
fn fetched_tools_build_only_the_wanted_gpus() {
    let lab = lab();
    lab.write("spec/spec.toml", CUDA_SPEC);
    lab.write("tree/CMakeLists.txt", CUDA_PROJECT);
    lab.write("tree/tool.cu", CUDA_SOURCE);
    let written = lab.ok("build demo+sm61-sm86 --spec spec --from tree --json").json();
    unpack(&lab, written["file"].as_str().unwrap());
    assert_eq!(gpu_code(&lab, &lab.path("sdk/bin/tool")), ["sm_61", "sm_86"].map(String::from).into());
    assert!(lab.path("sdk/share/mlpkg/demo/licenses/gflags").is_dir());
    assert_self_contained(&lab, "sdk/bin/tool");
    lab.command("sdk/bin/tool").exits(0);
}

/// Unpacks what `mlpkg build` wrote into `sdk`.
fn unpack(lab: &Lab, archive: &str) {
    let decoder = zstd::Decoder::new(fs::File::open(lab.path(archive)).unwrap()).unwrap();
    tar::Archive::new(decoder).unpack(lab.path("sdk")).unwrap();
}

/// The real loader finds each library of `binary` in the lab or among the system's, and none in mlpkg's cache.
#[track_caller]
pub(crate) fn assert_self_contained(lab: &Lab, binary: impl AsRef<Path>) {
    let listing = lab.command("ldd").arg(lab.path(binary)).exits(0).stdout;
    for (library, place) in listing.lines().filter_map(|line| line.trim().split_once(" => ")) {
        let is_expected =
            [lab.path("").to_str().unwrap(), "/lib", "/usr/lib"].iter().any(|root| place.starts_with(root));
        assert!(is_expected || ["libcuda.so.1", "libOpenCL.so.1"].contains(&library), "{listing}");
    }
}
