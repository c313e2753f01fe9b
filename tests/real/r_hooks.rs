//! The R package in `hooks/r`, and `mlpkg hook r`.

use std::fs;

use crate::{
    lab,
    r::{R, TRAIN_XGBOOST, add_to_cran},
    support::{Exits, R_PROFILE, repository},
};

#[test]
#[ignore = "downloads real packages"]
fn under_the_hook_install_packages_gets_the_variant_that_fits() {
    for (r, version) in [(R::Debian, "2.0.3"), (R::Conda, "3.2.0")] {
        let lab = lab();
        add_to_cran(&lab, "plain", "1.0");
        fs::create_dir(lab.path("env")).unwrap();
        lab.ok("hook r");
        let code =
            format!("wanted <- c('xgboost', 'plain'); install.packages(wanted); library(plain)\n{TRAIN_XGBOOST}");
        r.run(&lab, &code).exits(0).says(&format!("Installed xgboost {version}")).says(" 0 1");

        lab.write("host.json", r#"{"gpus": ["sm_35"], "driver": "470.82"}"#);
        r.run(&lab, "install.packages('xgboost', lib = 'other')")
            .exits(1)
            .says("no kernels for sm_35")
            .says("mlpkg did not install xgboost");
        lab.ok("hook r --remove");
        assert_eq!(fs::read_to_string(lab.path("profile.R")).unwrap(), R_PROFILE);
        r.run(&lab, "cat(environmentName(environment(install.packages)))").exits(0).says("utils");
    }
}

#[test]
#[ignore = "downloads real packages"]
fn the_hook_works_from_a_profile_and_before_a_later_mask() {
    let lab = lab();
    fs::create_dir(lab.path("env")).unwrap();
    // As renv does it.
    let shim =
        "library(utils); attach(list(install.packages = function(pkgs, ...) cat('shim got', pkgs)), name = 'shims')";
    lab.write("profile.R", format!("{R_PROFILE}{shim}\n"));
    lab.ok("hook r");
    let code = "install.packages(c('xgboost', 'plain'), lib = {asked <- asked + 1; 'env'}); stopifnot(asked == 1)";
    R::Debian.run(&lab, &format!("asked <- 0; {code}")).exits(0).says("Installed xgboost").says("shim got plain");

    lab.write("profile.R", format!("{R_PROFILE}library(utils); install.packages('xgboost')\n"));
    lab.ok("hook r");
    R::Debian.run(&lab, "").exits(0).says("already installed");
}

const USE_THE_PACKAGE: &str = r#"
    kind <- function(code) class(tryCatch(code, error = identity))[1:2]
    stopifnot(mlpkg::resolve("xgboost", gpu = "sm61")$selected$accelerator == "cuda")
    printed <- capture.output(print(mlpkg::resolve("xgboost", gpu = "sm61")))
    stopifnot(length(printed) %in% 1:5, startsWith(printed[1], "xgboost 2.0.3+cu"))
    planned <- mlpkg::install("xgboost", gpu = "V100", driver = "535.183", dry_run = TRUE)
    stopifnot(planned$packages[[1]]$accelerator == "cuda", length(capture.output(print(planned))) == 1)
    refusal <- tryCatch(mlpkg::resolve("lightgbm"), mlpkg_nothing_fits = identity)
    stopifnot(refusal$status == 3, grepl("is for R 4.5", conditionMessage(refusal)), length(refusal$result$rejected) > 0)
    hints <- function(code) tryCatch(code, mlpkg_nothing_fits = function(error) error$result$error$hints)
    said <- hints(mlpkg::install("xgboost", lib = "env", gpu = "sm30", driver = "470", dry_run = TRUE))
    stopifnot(!grepl("--", said), !grepl("--", conditionMessage(refusal)))
    pasted <- eval(str2lang(sub("^to run on the CPU instead: ", "", grep("CPU instead", said, value = TRUE))))
    stopifnot(pasted$dry_run, pasted$packages[[1]]$accelerator == "cpu", basename(pasted$environment) == "env")
    stopifnot(any(grepl("1.7.4", mlpkg::run("info", "xgboost"))), kind(mlpkg::run("no-such"))[1] == "mlpkg_usage")
    stopifnot(kind(mlpkg::install("lightgbm")) == c("mlpkg_nothing_fits", "mlpkg_error"))
    stopifnot(kind(mlpkg::install("xgboost+'$(touch ran)"))[1] == "mlpkg_usage", !file.exists("ran"))
    stopifnot(kind(mlpkg::install("xgboost", dry_run = "yes"))[1] == "mlpkg_usage")
    stopifnot(kind(mlpkg::resolve("xgboost", build = "often"))[1] == "mlpkg_usage")
    stopifnot(mlpkg::install("mxnet", prefix = "sdk", dry_run = TRUE)$packages[[1]]$target == "prefix")
    stopifnot(kind(mlpkg::uninstall("xgboost"))[1] == "mlpkg_failed")

    stopifnot(mlpkg::install("xgboost+cuda-sm61", lib = "env", prefix = "sdk")$changed, requireNamespace("xgboost"))
    found <- mlpkg::paths("xgboost")
    stopifnot(file.exists(found$libraries), any(file.exists(file.path(found$include_dirs, "xgboost/c_api.h"))))
    stopifnot(mlpkg::paths("xgboost", prefix = "sdk")$target == "prefix")
    stopifnot(length(mlpkg::doctor()) == 0)
    unlink(found$libraries[1]); writeBin(as.raw(c(127, 69, 76, 70, 2, 1)), found$libraries[1])
    stopifnot(mlpkg::doctor()[[1]]$kind == "damaged-file", length(mlpkg::doctor(found$libraries[1])) == 1)
    mlpkg::uninstall("xgboost")
    stopifnot(!dir.exists("env/xgboost"), dir.exists("sdk/lib"))
    options(mlpkg.program = "absent")
    stopifnot(kind(mlpkg::resolve("xgboost"))[1] == "mlpkg_not_found")
"#;

#[test]
#[ignore = "downloads real packages"]
fn the_r_package_passes_its_check_and_drives_the_binary() {
    let lab = lab();
    // R's own tools want a plain path, and `check` reads the index of the repository.
    let plain = tempfile::tempdir().unwrap();
    add_to_cran(&lab, "plain", "1.0");
    lab.write("profile.R", format!("options(repos = {:?})", format!("file:{}", lab.path("cran").display())));
    let tool = |arguments: &[&str]| {
        let mut command = lab.command("/usr/bin/R");
        command.arg("CMD").args(arguments).current_dir(plain.path());
        command
    };
    tool(&["build"]).arg(repository().join("hooks/r")).exits(0);
    let archive = concat!("mlpkg_", env!("CARGO_PKG_VERSION"), ".tar.gz");
    tool(&["check", "--no-manual", archive]).exits(0).says("Status: OK");
    fs::create_dir(lab.path("env")).unwrap();
    tool(&["INSTALL", archive, "-l"]).arg(lab.path("env")).exits(0);
    R::Debian
        .run(&lab, USE_THE_PACKAGE)
        .env("MLPKG_PROGRAM", env!("CARGO_BIN_EXE_mlpkg"))
        .env("LC_ALL", "C")
        .exits(0)
        .says("To use the GPU: xgb.train");
    let mut refused = R::Debian.run(&lab, "mlpkg::install('lightgbm')");
    let refused = refused.env("MLPKG_PROGRAM", env!("CARGO_BIN_EXE_mlpkg")).exits(1).stderr;
    assert_eq!(refused.matches("no build of lightgbm").count(), 1, "{refused}");
}
