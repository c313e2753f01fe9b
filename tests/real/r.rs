//! R libraries, in Debian's R 4.2 and conda-forge's R 4.5.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt, path::PathBuf, process::Command};

use crate::{
    builds::arrange_mxnet_tree,
    driver_stub, lab,
    support::{
        Exits, Lab, repository,
        server::{Reply, Server},
    },
    tool,
};

/// Trains twice from one seed and once from another, then predicts.
pub(crate) const TRAIN_XGBOOST: &str = "
    library(xgboost); x <- matrix(as.numeric(0:199)); data <- xgb.DMatrix(x, label = as.numeric(x >= 100))
    fit <- function(seed) { set.seed(seed); predict(xgb.train(list(subsample = 0.5), data, nrounds = 20), x) }
    stopifnot(identical(fit(1), fit(1)), !identical(fit(1), fit(2)))
    cat(format(packageVersion('xgboost')), round(fit(1)[c(1, 200)]))";

pub(crate) fn train_lightgbm(device: &str) -> String {
    format!(
        "library(lightgbm); x <- matrix(as.numeric(0:199))
         model <- lgb.train(list(device = '{device}', verbose = 1), lgb.Dataset(x, label = as.numeric(x >= 100)), nrounds = 30)
         cat('predicts', round(predict(model, matrix(c(0, 199)))), '\n')"
    )
}

#[derive(Clone, Copy)]
pub(crate) enum R {
    Debian,
    Conda,
}

impl R {
    fn folder(self) -> PathBuf {
        match self {
            Self::Debian => "/usr/bin".into(),
            Self::Conda => tool("r4.5/bin"),
        }
    }

    /// mlpkg with this R first on `PATH`.
    pub(crate) fn mlpkg(self, lab: &Lab, line: &str) -> Command {
        let mut command = lab.mlpkg(line);
        let link = lab.path(format!("r{}", self as u8));
        if fs::create_dir(&link).is_ok() {
            std::os::unix::fs::symlink(self.folder().join("Rscript"), link.join("Rscript")).unwrap();
        }
        command.env("PATH", format!("{}:{}", link.display(), std::env::var("PATH").unwrap()));
        command
    }

    /// A fresh R that has the library `env`.
    pub(crate) fn run(self, lab: &Lab, code: &str) -> Command {
        lab.write("code.R", code);
        let mut command = lab.command(self.folder().join("Rscript"));
        command.arg("code.R").env("R_LIBS", lab.path("env"));
        command
    }
}

/// The files that the dynamic loader bound the functions named `start…` to, as `code` ran.
pub(crate) fn bound_to(lab: &Lab, r: R, code: &str, start: &str) -> BTreeSet<String> {
    let log = r.run(lab, code).env("LD_DEBUG", "bindings").exits(0).stderr;
    let is_call = |line: &&str| line.contains(&format!("symbol `{start}")) && !line.contains("_R'");
    let provider = |line: &str| {
        let path = mlpkg_system::files::real(line.split_once("] to ")?.1.split_once(" [")?.0.as_ref());
        Some(path.to_str()?.replace(lab.path("").to_str()?, ""))
    };
    log.lines().filter(is_call).filter_map(provider).collect()
}

/// Puts a package of plain R into the repository `cran`.
pub(crate) fn add_to_cran(lab: &Lab, name: &str, version: &str) {
    lab.write(format!("{name}/DESCRIPTION"), format!("Package: {name}\nVersion: {version}\nLicense: MIT\n"));
    lab.write(format!("{name}/NAMESPACE"), "");
    fs::create_dir_all(lab.path("cran/src/contrib")).unwrap();
    lab.command("tar").arg("-czf").arg(format!("cran/src/contrib/{name}_{version}.tar.gz")).arg(name).exits(0);
    R::Debian.run(lab, "tools::write_PACKAGES('cran/src/contrib')").exits(0);
}

#[test]
#[ignore = "downloads real packages"]
fn xgboost_trains_in_debians_r_prebuilt_and_compiled() {
    let lab = lab();
    let r = R::Debian;
    r.mlpkg(&lab, "install xgboost --r-lib env").exits(0).says("R binding: prebuilt");
    r.run(&lab, TRAIN_XGBOOST).exits(0).says("2.0.3.1 0 1");
    assert_eq!(bound_to(&lab, r, TRAIN_XGBOOST, "XGBooster"), ["env/xgboost/lib/libxgboost.so".to_owned()].into());
    lab.untouched(&mut r.mlpkg(&lab, "install xgboost --r-lib env --offline"), 0).says("already installed");
    R::Conda.mlpkg(&lab, "verify --r-lib env").exits(1).says("installed for R 4.2");

    r.mlpkg(&lab, "install xgboost --r-lib env --build always")
        .exits(0)
        .says("- xgboost 2.0.3")
        .says("compiled against");
    fs::remove_file(lab.path("home/cache")).unwrap();
    r.run(&lab, TRAIN_XGBOOST).exits(0).says("1.7.4.1 0 1");
    r.mlpkg(&lab, "verify --r-lib env").exits(0);

    lab.write("outside/Makevars", r.mlpkg(&lab, "paths xgboost --r-lib env --format makevars").exits(0).stdout);
    lab.write(
        "outside/version.cc",
        "#include <xgboost/c_api.h>\nextern \"C\" void version(int *v) { XGBoostVersion(v, v + 1, v + 2); }",
    );
    lab.command("/usr/bin/R").args(["CMD", "SHLIB", "version.cc"]).current_dir(lab.path("outside")).exits(0);
    r.run(&lab, "dyn.load('outside/version.so'); cat(.C('version', integer(3))[[1]])").exits(0).says("1 7 4");

    let receipt = lab.read("env/xgboost/mlpkg.json");
    lab.write("env/xgboost/mlpkg.json", "");
    lab.write("env/xgboost/notes.txt", "mine");
    r.mlpkg(&lab, "verify --r-lib env").exits(1).says("mlpkg install xgboost --reinstall");
    r.mlpkg(&lab, "uninstall xgboost --r-lib env").exits(1).says("is damaged");
    lab.write("env/xgboost/mlpkg.json", receipt);
    r.mlpkg(&lab, "uninstall xgboost --r-lib env").exits(0);
    assert_eq!(lab.files("env"), [lab.path("env/xgboost/notes.txt")]);
}

#[test]
#[ignore = "downloads real packages"]
fn lightgbm_trains_in_condas_r_on_the_cpu_and_through_opencl() {
    let lab = lab();
    let r = R::Conda;
    r.mlpkg(&lab, "install lightgbm --r-lib env").exits(0);
    r.run(&lab, &train_lightgbm("cpu")).exits(0).says("predicts 0 1");
    let core = "env/lightgbm/libs/lib_lightgbm.so".to_owned();
    assert_eq!(bound_to(&lab, r, &train_lightgbm("cpu"), "LGBM_"), [core].into());
    lab.write("env/lightgbm/mlpkg.json", "");
    r.mlpkg(&lab, "install lightgbm --r-lib env --reinstall").exits(0);
    r.mlpkg(&lab, "verify --r-lib env").exits(0).says("1 package");
    r.mlpkg(&lab, "install lightgbm@4.6+opencl --r-lib env").exits(0).says(r#"device = "gpu""#);
    r.run(&lab, &train_lightgbm("gpu")).exits(0).says("Using GPU Device").says("predicts 0 1");
}

#[test]
#[ignore = "downloads real packages"]
fn a_binding_for_another_r_is_ruled_out_beforehand() {
    let lab = lab();
    lab.write("env/other/DESCRIPTION", "");
    lab.untouched(&mut R::Debian.mlpkg(&lab, "install lightgbm --r-lib env"), 3)
        .says("[r]: the prebuilt R binding is for R 4.5, and this is R 4.2")
        .says("R's repositories have no source package")
        .says("use R 4.5");
    let host = R::Debian.mlpkg(&lab, "host --json").exits(0).json();
    assert_eq!([&host["r_platform"], &host["r_glibcxx"]], ["x86_64-pc-linux-gnu", "3.4.30"]);
    lab.write("host.json", r#"{"gpus": [], "r": "4.5.0", "r_glibcxx": "3.4.30"}"#);
    lab.mlpkg("resolve lightgbm --r --build never")
        .exits(3)
        .says("GLIBCXX_3.4.33, and the one that this R loads has 3.4.30");
}

#[test]
#[ignore = "downloads real packages"]
fn one_command_gives_r_and_python_one_core() {
    let cases = [
        (
            "lightgbm",
            "lib_lightgbm.so",
            "lgb.save(lgb.train(list(), lgb.Dataset(x, label = y), 9), 'm.json'); p <- predict(lgb.load('m.json'), x)",
            "lightgbm.Booster(model_file='m.json').predict(x)",
        ),
        (
            "xgboost",
            "libxgboost.so",
            "m <- xgb.train(list(), xgb.DMatrix(x, label = y), 9); xgb.save(m, 'm.json'); p <- predict(m, x)",
            "xgboost.Booster(model_file='m.json').inplace_predict(x)",
        ),
    ];
    for (name, core, in_r, in_python) in cases {
        let lab = lab();
        let r = R::Conda;
        let install = format!("install {name} --python py --create --r-lib env --prefix sdk --json");
        r.mlpkg(&lab, &install).exits(0);
        let copies: Vec<_> = ["py", "env", "sdk"]
            .iter()
            .flat_map(|folder| lab.files(folder))
            .filter(|path| path.ends_with(core))
            .collect();
        let inodes: BTreeSet<_> = copies.iter().map(|path| path.metadata().unwrap().ino()).collect();
        let hashes: BTreeSet<_> = copies.iter().map(|path| mlpkg_system::files::hash(path).unwrap()).collect();
        assert_eq!((copies.len(), inodes.len(), hashes.len()), (3, 3, 1), "{copies:?}");
        assert_eq!(r.mlpkg(&lab, &format!("{install} --offline")).exits(0).json()["changed"], false);

        let data = "x <- matrix(as.numeric(0:199)); y <- sin(x[, 1] / 20)";
        r.run(&lab, &format!("library({name}); {data}; {in_r}; writeLines(sprintf('%.17g', p), 'r.txt')")).exits(0);
        let compare = format!(
            "import numpy, {name}; x = numpy.arange(200.0).reshape(-1, 1); r = numpy.loadtxt('r.txt')\n\
             assert r.std() > 0.1 and ({in_python} == r).all()"
        );
        lab.command("py/bin/python").args(["-c", &compare]).exits(0);
        r.mlpkg(&lab, "verify --python py --r-lib env --prefix sdk").exits(0);
    }
}

#[test]
#[ignore = "downloads real packages"]
fn another_version_trains_in_python_under_reticulate_in_either_order() {
    let cases = [
        ("lightgbm", "4.7", "lgb.train(list(), lgb.Dataset(x, label = y), 9)", "m.train({}, m.Dataset(x, y), 9)"),
        ("xgboost", "2.1", "xgb.train(list(), xgb.DMatrix(x, label = y), 9)", "m.train({}, m.DMatrix(x, y), 9)"),
    ];
    for (name, version, in_r, in_python) in cases {
        let lab = lab();
        R::Conda.mlpkg(&lab, &format!("install {name} --r-lib env")).exits(0);
        let python = tool("python3.11/bin/python");
        lab.mlpkg(&format!("install {name}@{version} --python py --create --base-python")).arg(python).exits(0);
        let in_r = format!("library({name}); x <- matrix(as.numeric(0:199)); y <- sin(x[, 1] / 20); m <- {in_r}");
        let in_r = format!("{in_r}; stopifnot(sd(predict(m, x)) > 0.1)");
        let data = "import numpy; x = numpy.arange(200.0).reshape(-1, 1); y = numpy.sin(x[:, 0] / 20)";
        let code = format!("{data}; import {name} as m; {in_python}; assert m.__version__.startswith('{version}')");
        let in_python = format!("reticulate::py_run_string({code:?})");
        for [first, second] in [[&in_r, &in_python], [&in_python, &in_r]] {
            let mut session = R::Conda.run(&lab, &format!("{first}\n{second}\n{first}"));
            session.env("RETICULATE_PYTHON", lab.path("py/bin/python")).exits(0);
        }
    }
}

const COUNT_OPERATORS: &str = "library(mxnet); cat(length(mx.operators()) > 1000, 'Convolution' %in% mx.operators())";

fn copy_stand_in(lab: &Lab, to: &str) {
    fs::create_dir_all(lab.path(to)).unwrap();
    lab.command("cp").arg("-r").arg(repository().join("tests/fixtures/rcpp/.")).arg(to).exits(0);
}

#[test]
#[ignore = "builds real packages"]
fn mxnets_packaging_steps_work_on_a_stand_in_against_the_cuda_build() {
    let lab = lab();
    let r = R::Debian;

    // MXNet's own spec, with only the source swapped.
    copy_stand_in(&lab, "source");
    lab.command("tar").args(["-czf", "pypi/source.tar.gz", "source"]).exits(0);
    lab.command("cp").arg("-r").arg(repository().join("specs/mxnet")).arg("spec").exits(0);
    let server = Server::start(lab.path("pypi"), |_, _| Reply::Normal);
    let (hash, _) = mlpkg_system::files::hash(&lab.path("pypi/source.tar.gz")).unwrap();
    let spec = fs::read_to_string(lab.path("spec/spec.toml")).unwrap();
    let (before, after) = spec.split_once("[[r.source.sources]]").unwrap();
    let source = format!("[[r.source.sources]]\nurl = '{}/source.tar.gz'\nsha256 = '{hash}'\n\n", server.url);
    lab.write("spec/spec.toml", [before, &source, after.split_once("\n\n").unwrap().1].concat());

    let mut install = r.mlpkg(&lab, "install mxnet@1.9+cu115-sm61 --r-lib env --spec spec");
    install
        .env("NO_PROXY", "127.0.0.1")
        .exits(0)
        .says("are unverified")
        .says("Installed mxnet 1.9.1+cu115")
        .says("ctx = mx.gpu()")
        .says("stand-in for the NVIDIA driver");
    r.run(&lab, COUNT_OPERATORS).env("LD_LIBRARY_PATH", driver_stub(&lab)).exits(0).says("TRUE TRUE");
    assert!(lab.path("env/mxnet/include/mxnet/c_api.h").is_file());
    assert!(!lab.files("env").iter().any(|path| path.ends_with("libcuda.so.1")));
}

#[test]
#[ignore = "builds real packages"]
fn a_finished_mxnet_tree_is_rescued_with_its_own_r_package() {
    let lab = lab();
    let r = R::Debian;
    arrange_mxnet_tree(&lab);
    copy_stand_in(&lab, "tree");
    let description = lab.path("tree/R-package/DESCRIPTION");
    let text = fs::read_to_string(&description).unwrap().replace("Imports: ", "Imports: helper (>= 2.0), ");
    fs::write(description, text.replace('\n', "\r\n")).unwrap();
    // What an earlier try by hand leaves behind.
    lab.write("tree/R-package/src/mxnet.o", "stale");
    lab.write("env/helper/DESCRIPTION", "Package: helper\nVersion: 1.0\n");
    lab.write("env/helper/Meta/stale", "");

    let install = || r.mlpkg(&lab, "install mxnet --from tree --r-lib env");
    add_to_cran(&lab, "helper", "1.5");
    lab.untouched(&mut install(), 1).says("did not provide helper (>= 2.0)");
    add_to_cran(&lab, "helper", "2.0");
    let before = lab.files("tree");
    install().exits(0).says("- helper 1.0").says("+ helper 2.0").says("Installed mxnet 1.9.1+cpu");
    assert_eq!(lab.files("tree"), before);
    assert!(!lab.path("env/helper/Meta/stale").exists());
    fs::remove_dir_all(lab.path("tree")).unwrap();
    r.run(&lab, COUNT_OPERATORS).exits(0).says("TRUE TRUE");
    // A global core would serve a library that does not link to it.
    lab.write("stranger.c", "int MXGetVersion(int *);\nvoid version(int *v) { MXGetVersion(v); }");
    lab.command("cc").args(["-shared", "-fPIC", "stranger.c", "-o", "stranger.so"]).exits(0);
    r.run(&lab, "library(mxnet); dyn.load('stranger.so')").exits(1).says("undefined symbol: MXGetVersion");
}

#[test]
#[ignore = "downloads real packages"]
fn a_failed_load_check_in_r_leaves_every_target_as_it_was() {
    let lab = lab();
    let r = R::Conda;
    r.mlpkg(&lab, "install lightgbm --r-lib env").exits(0);
    lab.command("cp").arg("-r").arg(repository().join("specs/lightgbm")).arg("spec").exits(0);
    lab.write("spec/smoke.R", "stop('no good')");
    let mut install =
        r.mlpkg(&lab, "install lightgbm --reinstall --spec spec --r-lib env --prefix sdk --python py --create");
    lab.untouched(&mut install, 1).says("failed its load check").says("no good");
    assert!(!lab.path("sdk").exists() && !lab.path("py").exists());
}

#[test]
#[ignore = "downloads real packages"]
fn the_default_library_is_the_users_or_the_projects() {
    let lab = lab();
    let r = R::Conda;
    r.mlpkg(&lab, "install xgboost --r").exits(0).says("user-library");
    r.run(&lab, TRAIN_XGBOOST).exits(0);

    // renv links each package from a cache that all projects share.
    let in_project = |mut command: Command| {
        command.env_remove("R_PROFILE_USER").env_remove("R_LIBS").env("RENV_PATHS_ROOT", lab.path("renv"));
        command.env("RENV_CONFIG_EXTERNAL_LIBRARIES", tool("r4.5/lib/R/library"));
        command
    };
    let create = "options(repos = 'file:cran'); renv::init('project', bare = TRUE, restart = FALSE); cat('\n', .libPaths()[1], sep = '')";
    let made = in_project(r.run(&lab, create)).exits(0).stdout;
    let package = PathBuf::from(made.lines().last().unwrap()).join("xgboost");
    lab.write("shared/DESCRIPTION", "Package: xgboost\nVersion: 0.1\n");
    lab.write("shared/Meta/package.rds", "");
    std::os::unix::fs::symlink(lab.path("shared"), &package).unwrap();
    in_project(r.mlpkg(&lab, "install xgboost --r-lib project")).exits(0).says("- xgboost 0.1");
    assert!(package.starts_with(lab.path("project")) && package.join("mlpkg.json").is_file());
    assert_eq!(lab.files("shared").len(), 2);
    in_project(r.mlpkg(&lab, "install xgboost --r"))
        .current_dir(lab.path("project"))
        .exits(0)
        .says("already installed")
        .says("project/renv");
}

#[test]
#[ignore = "needs R"]
fn a_receipt_of_format_1_opens() {
    let lab = lab();
    lab.write("env/demo/mlpkg.json", include_str!("../formats/folder-receipt-1-r.json"));
    R::Debian.mlpkg(&lab, "paths demo --r-lib env").exits(0).says("env/demo/lib/libdemo.so");
    R::Conda.mlpkg(&lab, "verify --r-lib env").exits(1).says("installed for R 4.2.2");
}

/// Gives the project an R binding that is compiled from source, with further `fields` in its description.
pub(crate) fn add_binding(project: &crate::support::project::Project, fields: &str, code: &str) {
    let lab = &project.lab;
    lab.write("demo-1.0/R-package/DESCRIPTION", format!("Package: demo\nVersion: 1.0\nLicense: MIT\n{fields}"));
    lab.write("demo-1.0/R-package/NAMESPACE", "");
    lab.write("demo-1.0/R-package/R/code.R", code);
    project.pack();
    let binding = "[r]\npackage = 'demo'\n[[r.source]]\nversion = '1.0'\nfolder = 'R-package'\nverified = true";
    project.spec(&format!("[[native]]\nlibrary = ['demo']\n{binding}\nsources = [{}]", project.source()));
}
