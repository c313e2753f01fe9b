use std::fs;

use crate::{
    lab, python_with_stub,
    support::{Exits, Lab, repository},
    tool, unresolved,
};

pub(crate) const PRODUCT: &str = "import mxnet as mx; a = mx.nd.array([[1, 2], [3, 4]]); \
                                  print(mx.runtime.Features().is_enabled('CUDA'), mx.nd.dot(a, a).asnumpy().tolist())";
pub(crate) const ON_CPU_BUILD: &str = "False [[7.0, 10.0], [15.0, 22.0]]";
pub(crate) const ON_CUDA_BUILD: &str = "True [[7.0, 10.0], [15.0, 22.0]]";

/// With the cache gone: libinfo is right, a C program runs, and pip can check and remove the package.
pub(crate) fn works_like_any_install(lab: &Lab, distribution: &str, product: &str) {
    fs::remove_file(lab.path("home/cache")).unwrap();
    assert_eq!(python_with_stub(lab, PRODUCT), product);
    let paths = python_with_stub(
        lab,
        "from mxnet import libinfo as l; print(l.find_include_path()); print(*l.find_lib_path())",
    );
    let (include, library) = paths.split_once('\n').unwrap();
    let folder = lab.site().join("mxnet");
    assert_eq!(
        [include, library].map(|path| fs::canonicalize(path).unwrap()),
        [folder.join("include"), folder.join("libmxnet.so")]
    );

    let mut compile = lab.command("cc");
    compile.arg(repository().join("tests/fixtures/mxnet_sum.c")).args([
        "-I",
        include,
        library,
        "-o",
        "sum",
        "-Wl,-rpath-link,stub",
    ]);
    compile.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&folder).exits(0);
    assert_eq!(lab.command("./sum").env("LD_LIBRARY_PATH", lab.path("stub")).exits(0).stdout, "10901 10\n");

    lab.ok("verify --python env");
    lab.pip("check");
    lab.pip(&format!("uninstall -y {distribution}"));
    assert!(!folder.exists());
}

#[test]
#[ignore = "downloads real packages"]
fn the_cpu_build() {
    let lab = lab();
    lab.ok("install mxnet@1.9 --python env --create");
    assert_eq!(lab.python(PRODUCT), ON_CPU_BUILD);
    // With no index that answers, and no cache, there is still nothing to do.
    let mut again = lab.mlpkg("install mxnet@1.9 --python env --create --no-cache");
    lab.untouched(again.env("PIP_NO_INDEX", "1"), 0).says("already installed");
    works_like_any_install(&lab, "mxnet", ON_CPU_BUILD);
}

#[test]
#[ignore = "downloads real packages"]
fn the_cuda_build_on_a_machine_without_a_gpu() {
    let lab = lab();
    let mut install = lab.mlpkg("install mxnet@1.9+cu115-sm61 --python env --create");
    install
        .env("CUDA_VISIBLE_DEVICES", "")
        .exits(0)
        .says("sm_61 will run the sm_60 code")
        .says("the GPU itself was not tried");
    assert_eq!(unresolved(&lab, lab.site().join("mxnet/libmxnet.so")), ["libcuda.so.1"]);
    works_like_any_install(&lab, "mxnet-cu115", ON_CUDA_BUILD);
}

#[test]
#[ignore = "downloads real packages"]
fn the_cuda_build_replaces_pips_cpu_build() {
    let lab = lab();
    lab.venv(true);
    lab.pip("install mxnet==1.9.1");
    lab.ok("install mxnet@1.9+cu115-sm61 --python env").says("- mxnet 1.9.1");
    assert_eq!(python_with_stub(&lab, PRODUCT), ON_CUDA_BUILD);
    lab.pip("check");
    lab.ok("install mxnet@1.9+cpu --python env").says("- mxnet-cu115 1.9.1");
    assert_eq!(lab.python(PRODUCT), ON_CPU_BUILD);
    assert!(!lab.site().join("mxnet/libcudnn.so.8").exists());
}

#[test]
#[ignore = "downloads real packages"]
fn long_each_python_from_3_8_to_3_12() {
    for version in ["3.8", "3.9", "3.10", "3.11", "3.12"] {
        let lab = lab();
        lab.mlpkg("install mxnet --python env --create --base-python").arg(tool(&format!("python{version}"))).exits(0);
        assert_eq!(lab.python(PRODUCT), ON_CPU_BUILD, "{version}");
        lab.python("from mxnet import np, npx, test_utils; npx.set_np(); a = np.arange(3); assert a[a > 0].sum() == 3");
        lab.pip("check");
    }
}

#[test]
#[ignore = "downloads real packages"]
fn an_environment_made_by_uv() {
    let lab = lab();
    lab.command(tool("venv/bin/uv")).args(["venv", "env", "--python"]).arg(tool("python3.12/bin/python")).exits(0);
    lab.ok("install mxnet --python env");
    assert_eq!(lab.python(PRODUCT), ON_CPU_BUILD);
    lab.command(tool("venv/bin/uv")).args(["pip", "check", "--python", "env"]).exits(0);
    lab.command(tool("venv/bin/uv")).args(["pip", "uninstall", "mxnet", "--python", "env"]).exits(0);
    assert!(!lab.site().join("mxnet").exists());
}

#[test]
#[ignore = "downloads real packages"]
fn a_conda_prefix() {
    let lab = lab();
    // Unlike its usual place, this path has no space, which conda's scripts cannot take.
    let prefix = tempfile::tempdir().unwrap();
    let prefix = prefix.path().join("env");
    lab.command("micromamba")
        .args(["create", "-qy", "--override-channels", "-c", "conda-forge", "python=3.11", "pip", "-p"])
        .arg(&prefix)
        .exits(0);
    std::os::unix::fs::symlink(&prefix, lab.path("env")).unwrap();
    lab.mlpkg("install mxnet").env("CONDA_PREFIX", &prefix).exits(0);
    assert_eq!(lab.python(PRODUCT), ON_CPU_BUILD);

    let mut ask = lab.command("env/bin/python");
    let user_site = ask.args(["-m", "site", "--user-site"]).env("PYTHONUSERBASE", lab.path("user")).exits(0).stdout;
    lab.write(format!("{}/mxnet/__init__.py", user_site.trim()), "");
    lab.mlpkg("install mxnet --python env")
        .env("PYTHONUSERBASE", lab.path("user"))
        .exits(0)
        .says("shadows this install");
}

#[test]
#[ignore = "downloads real packages"]
fn failures_leave_numpy_as_it_was_and_pandas_is_not_broken() {
    let lab = lab();
    lab.command(tool("python3.11/bin/python")).args(["-m", "venv", "env"]).exits(0);
    lab.pip("install numpy>=2");
    // numpy's downgrade can be had, and MXNet cannot.
    lab.pip("download -d pypi numpy<1.24 requests graphviz<0.9");
    let mut cut_off = lab.mlpkg("install mxnet --python env --no-cache");
    lab.untouched(cut_off.envs([("PIP_NO_INDEX", "1"), ("PIP_FIND_LINKS", "pypi")]), 1).says("cannot fetch mxnet");

    let mut unloadable = lab.mlpkg("install mxnet --python env");
    lab.untouched(unloadable.env("MXNET_LIBRARY_PATH", lab.path("host.json")), 1).says("failed its load check");

    let before = lab.snapshot();
    let is_staging = || lab.path("env/.mlpkg-work/stage").exists();
    assert_eq!(lab.signal_when(&mut lab.mlpkg("install mxnet --python env"), "INT", is_staging), Some(130));
    assert_eq!(lab.snapshot(), before);

    lab.pip("install pandas>=3");
    lab.untouched(&mut lab.mlpkg("install mxnet --python env"), 3)
        .says("it needs numpy<1.24, and pandas")
        .says("--create");
}
