//! mlpkg beside independent tools, and LightGBM.

use std::{collections::BTreeSet, fs, path::Path};

use crate::{
    lab,
    support::{
        Exits, Lab, repository,
        server::{Reply, Server},
    },
    tool,
};

pub(crate) const TRAIN_LIGHTGBM: &str = "
import lightgbm, numpy
x = numpy.arange(99.0).reshape(-1, 1)
predicted = lightgbm.train({'verbose': -1, 'device_type': 'cpu'}, lightgbm.Dataset(x, x[:, 0])).predict(x)
print(lightgbm.__version__, predicted[0] < 20 < 80 < predicted[-1])
";

#[test]
#[ignore = "downloads real packages"]
fn a_real_wheel_goes_through_a_registry_that_python_tuf_can_read() {
    let lab = lab();
    lab.command(tool("venv/bin/pip")).args(["download", "--no-deps", "-d", "pypi", "lightgbm==4.5.0"]).exits(0);
    let wheel = lab.files("pypi").remove(0);
    lab.publish(wheel.strip_prefix(lab.path("")).unwrap().to_str().unwrap()).says("lightgbm 4.5.0+opencl");
    let server = Server::start(lab.path("reg"), |_, _| Reply::Normal);
    lab.ok(&format!("registry add lab {} --root reg/root.json", server.url));
    lab.ok("install lightgbm --python env --create").says("Installed lightgbm 4.5.0");

    let read = |target: &str| {
        let mut command = lab.command(tool("venv/bin/python"));
        command.arg(repository().join("tests/real/tuf_client.py")).args([&server.url, "reg/root.json", target]);
        command
    };
    assert_eq!(read("packages/lightgbm.json").exits(0).json()["releases"][0]["version"], "4.5.0");
    read("search.json").exits(0).says("lightgbm");
    let record = lab.files("reg/targets/packages").remove(0);
    fs::write(&record, fs::read_to_string(&record).unwrap().replace("4.5.0", "4.5.1")).unwrap();
    read("packages/lightgbm.json").exits(1).says("LengthOrHashMismatchError");
}

#[test]
#[ignore = "downloads real packages"]
fn lightgbm_from_the_catalog_trains() {
    let lab = lab();
    for version in ["4.6", "4.7"] {
        lab.mlpkg(&format!("install lightgbm@{version} --python env --create --base-python"))
            .arg(tool("python3.11"))
            .exits(0);
        assert_eq!(lab.python(TRAIN_LIGHTGBM), format!("{version}.0 True"));
        lab.pip("check");
    }
}

/// Compares the machine-code and PTX targets with cuobjdump's.
#[track_caller]
pub(crate) fn agrees_with_cuobjdump(lab: &Lab, library: &Path) {
    let ours = lab.mlpkg("inspect --json").arg(library).exits(0).json();
    let theirs = lab.command(tool("cuda/bin/cuobjdump")).arg(library).output().unwrap();
    let mut kind = "";
    let mut found = BTreeSet::new();
    for line in str::from_utf8(&theirs.stdout).unwrap().lines() {
        match line {
            "Fatbin elf code:" => kind = "sass",
            "Fatbin ptx code:" => kind = "ptx",
            _ => found.extend(line.strip_prefix("arch = sm_").map(|target| (kind, target))),
        }
    }
    let listed = ["sass", "ptx"].into_iter().flat_map(|kind| {
        let lists = [&ours[kind], &ours[format!("{kind}_minority")]];
        lists.into_iter().flat_map(|list| list.as_array().unwrap()).map(move |target| (kind, target.as_str().unwrap()))
    });
    assert_eq!(listed.collect::<BTreeSet<_>>(), found, "{}", library.display());
}

#[test]
#[ignore = "needs nvcc and cuobjdump"]
fn inspect_agrees_with_cuobjdump_on_nvcc_output() {
    let lab = lab();
    lab.write("k.cu", "__global__ void twice(float *x) { x[threadIdx.x] *= 2; }");
    let targets = "-gencode=arch=compute_61,code=sm_61 -gencode=arch=compute_90a,code=sm_90a \
                   -gencode=arch=compute_100f,code=sm_100f -gencode=arch=compute_70,code=compute_70";
    for flags in ["", "--compress-mode=size -Xfatbin=-compress-all", "-rdc=true"] {
        let mut nvcc = lab.command(tool("cuda/bin/nvcc"));
        nvcc.args(["-shared", "-Xcompiler=-fPIC", "k.cu", "-o", "k.so"])
            .args(targets.split_whitespace())
            .args(flags.split_whitespace())
            .exits(0);
        agrees_with_cuobjdump(&lab, &lab.path("k.so"));
        assert_eq!(lab.ok("inspect k.so --json").json()["sass"], serde_json::json!(["61", "90a", "100f"]));
    }
}

#[test]
#[ignore = "downloads real packages"]
fn long_inspect_agrees_with_cuobjdump_on_mxnet_and_its_closure() {
    let lab = lab();
    lab.ok("install mxnet+cu115-sm61 --python env --create");
    let folder = lab.site().join("mxnet");
    for library in [
        "libmxnet.so",
        "libcudnn_cnn_infer.so.8",
        "libcublasLt.so.11",
        "libcurand.so.10",
        "libnccl.so.2",
        "libcudart.so.11.0",
    ] {
        agrees_with_cuobjdump(&lab, &folder.join(library));
    }
}
