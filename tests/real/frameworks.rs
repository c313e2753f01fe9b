//! PyTorch, XGBoost and CuPy from the catalog; the hook and a lock on the real index.

use mlpkg_index::catalog;

use crate::{
    clients::agrees_with_cuobjdump,
    lab,
    mirrors::{carry, cut_off},
    support::{Exits, Lab},
    tool, with_uv,
};

const PASCAL: &str = r#"{"gpus": [{"name": "GeForce GTX 1080 Ti", "sm": "61"}], "driver": "570.86"}"#;
const XGBOOST: &str = "import numpy, xgboost; x = numpy.arange(99.).reshape(-1, 1); \
    model = xgboost.train({}, xgboost.DMatrix(x, x[:, 0] > 50)); \
    print(xgboost.build_info()['USE_CUDA'], model.predict(xgboost.DMatrix(x[[0, 98]])).round().tolist())";
const VALIDATE_BILL: &str = "import sys, cyclonedx.schema, cyclonedx.validation.json as json; \
    print(json.JsonStrictValidator(cyclonedx.schema.SchemaVersion.V1_6).validate_str(open('bill.json').read()))";

/// The catalog's targets for the one file that decides, against those of the installed file, by cuobjdump.
fn catalog_agrees_with_cuobjdump(lab: &Lab, name: &str, build: &str) {
    let package = catalog::package(&name.parse().unwrap()).unwrap().unwrap();
    let release =
        package.releases.iter().find(|one| one.build() == build && one.platform.to_string() == "linux-x86_64");
    let kernels = &release.unwrap().facts.kernels[0];
    let file = lab.site().join(&kernels.file);
    agrees_with_cuobjdump(lab, &file);
    let found = lab.mlpkg("inspect --json").arg(file).exits(0).json();
    assert_eq!(found["sass"], serde_json::json!(kernels.fatbins.sass().common));
    assert_eq!(found["fatbins"], kernels.fatbins.count());
}

#[test]
#[ignore = "downloads real packages"]
fn long_one_lock_gives_two_hosts_their_own_xgboost_across_an_air_gap() {
    let lab = lab();
    lab.write("pascal.json", PASCAL);
    lab.write("mlpkg.toml", "packages = ['xgboost']\npython = 3.11\n[hosts]\nlaptop = {}\nnode = 'pascal.json'\n");
    with_uv(&lab, "lock").exits(0);
    lab.ok("mirror usb --locked mlpkg.lock --keys keys");
    let far = carry(&lab);
    far.write("mlpkg.lock", lab.read("mlpkg.lock"));
    far.write("pascal.json", PASCAL);
    for (host, has_cuda) in [("host.json", "False"), ("pascal.json", "True")] {
        let mut sync = cut_off(&far, &[], &format!("sync --host {host} --python env --create --base-python"));
        sync.arg(tool("python3.11")).exits(0);
        assert_eq!(far.python(XGBOOST), format!("{has_cuda} [0.0, 1.0]"));
        far.pip("check");
    }
    far.ok("cache clean");
    let later = cut_off(&far, &[], "install scipy --upgrade --python env --host pascal.json").exits(0);
    assert!(!later.stderr.contains("Fetching nvidia"), "{}", later.stderr);
    catalog_agrees_with_cuobjdump(&far, "xgboost", "3.2.0+cu129");
    let bill = far.ok("list --python env --format cyclonedx");
    far.write("bill.json", &bill.says("nvidia/nccl/lib/libnccl.so.2").says("pkg:pypi/numpy@").stdout);
    assert_eq!(far.command(tool("venv/bin/python")).args(["-c", VALIDATE_BILL]).exits(0).stdout, "None\n");
}

#[test]
#[ignore = "asks the real index"]
fn under_the_hook_pip_and_uv_choose_as_mlpkg_does() {
    let lab = lab();
    lab.venv(true);
    lab.write("host.json", PASCAL);
    let version =
        lab.ok("resolve torch --python env --json").json()["selected"]["version"].as_str().unwrap().to_owned();
    lab.ok("hook pip --python env");
    lab.pip("install --dry-run --no-deps --no-cache-dir torch").says(&format!("Would install torch-{version}"));

    lab.write("project/pyproject.toml", "[project]\nname = 'a'\nversion = '1'\ndependencies = ['torchvision']\n");
    with_uv(&lab, "hook pip --project project").exits(0);
    for line in ["pip compile pyproject.toml", "export --no-hashes"] {
        let mut uv = lab.command(tool("venv/bin/uv"));
        uv.args(line.split(' ')).current_dir(lab.path("project")).exits(0).says(&format!("torch=={version}"));
    }
}

#[test]
#[ignore = "downloads 6 GB"]
fn long_pips_newest_torch_gives_way_to_the_one_for_pascal() {
    let lab = lab();
    lab.venv(true);
    let product = "import torch, torchvision; print(torch.__version__, (torch.eye(2) @ torch.ones(2)).tolist())";
    lab.ok("install torch torchvision --python env");
    assert_eq!(lab.python(product), "2.16.0+cu132 [1.0, 1.0]");
    lab.pip("check");
    lab.ok("doctor env");
    catalog_agrees_with_cuobjdump(&lab, "torch", "2.16.0+cu132");

    lab.write("host.json", PASCAL);
    lab.mlpkg("doctor env").exits(1).says("no kernels for");
    lab.write("requirements.txt", "timm\ntorch\ntorchvision\nxgboost\n");
    lab.ok("install -r requirements.txt --python env").says("2.16.0 is newer");
    assert_eq!([lab.python(product), lab.python(XGBOOST)], ["2.7.1+cu126 [1.0, 1.0]", "True [0.0, 1.0]"]);
    lab.pip("check");
    lab.ok("verify --python env");
    catalog_agrees_with_cuobjdump(&lab, "torch", "2.7.1+cu126");
}

#[test]
#[ignore = "downloads 5 GB"]
fn long_cupy_gets_the_major_of_each_driver_with_its_libraries() {
    let lab = lab();
    for (driver, major) in [("470.82", 11), ("535.183", 12), ("580.65.06", 13)] {
        lab.ok(&format!("install cupy --gpu sm75 --driver {driver} --python env --create --upgrade"))
            .says("load check: passed");
        // CuPy opens NVRTC only on a driver. Version 13 then asks for it by name, and 14 asks cuda-pathfinder.
        let nvrtc = if major == 11 {
            "'libnvrtc.so.11.2'"
        } else {
            "cuda.pathfinder.load_nvidia_dynamic_lib('nvrtc').abs_path"
        };
        let finder = if major == 11 { "" } else { ", cuda.pathfinder" };
        let code = format!(
            "import cupy, ctypes{finder}; major, minor = ctypes.c_int(), ctypes.c_int(); \
             ctypes.CDLL({nvrtc}).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor)); print(major.value)"
        );
        assert_eq!(lab.python(&code), major.to_string());
        lab.pip("check");
    }
}
