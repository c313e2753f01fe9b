//! Bindings from R's own repositories, on machines that have little else.

use std::{fs, process::Command};

use crate::{
    lab,
    r::{R, TRAIN_XGBOOST, bound_to, train_lightgbm},
    support::{
        Exits, Lab, repository,
        server::{Reply, Server},
    },
    tool,
};

fn shell(lab: &Lab, script: &str) -> Command {
    let mut command = lab.command("sh");
    command.args(["-ec", script]);
    command
}

/// Packs the directory `name` into the repository `cran`: as its current version, or into its archive.
fn put_in_cran(lab: &Lab, name: &str, version: &str, is_archived: bool) {
    let folder = if is_archived { format!("cran/src/contrib/Archive/{name}") } else { "cran/src/contrib".to_owned() };
    let file = format!("{name}_{version}.tar.gz");
    shell(lab, &format!("mkdir -p {folder} cran/src/contrib/Meta; tar -czf {folder}/{file} {name}; rm -r {name}"))
        .exits(0);
    let index = match is_archived {
        true => {
            format!("saveRDS(list({name} = data.frame(size = 1, row.names = '{name}/{file}')), 'Meta/archive.rds')")
        }
        false => "tools::write_PACKAGES()".to_owned(),
    };
    R::Debian.run(lab, &format!("setwd('cran/src/contrib'); {index}")).exits(0);
}

/// Lays XGBoost's real source out as its makers do for CRAN.
fn arrange_xgboost(lab: &Lab, series: &str) {
    let script = r#"cp -r "$TOOL/source/R-package" xgboost; mkdir xgboost/src/dmlc-core
        cp -r "$TOOL/source/src" "$TOOL/source/include" xgboost/src; cp -r "$TOOL/usr/include" xgboost/src/dmlc-core"#;
    shell(lab, script).env("TOOL", tool(&format!("xgboost{series}"))).exits(0);
}

/// A `PATH` with the system's programs, but no Python, conda client, Rust, git, CMake or apt.
fn bare_path(lab: &Lab) -> std::path::PathBuf {
    let script = "mkdir bare; ln -s /usr/bin/* bare; cd bare
        rm -f python* pypy* pip* uv *mamba conda cargo* rust* git* cmake apt* mlpkg";
    shell(lab, script).exits(0);
    lab.path("bare")
}

fn pack_r_package(lab: &Lab, platform: &str) -> String {
    let mut pack = lab.command(repository().join("packaging/r-package"));
    pack.args([platform, "dist", env!("CARGO_BIN_EXE_mlpkg")]).arg(tool("venv/bin/uv")).env("GZIP", "-1").exits(0);
    format!("dist/mlpkg_{}_R_{platform}.tar.gz", env!("CARGO_PKG_VERSION"))
}

#[test]
#[ignore = "builds real packages"]
fn r_calls_alone_install_mlpkg_and_then_xgboost_from_its_source_package() {
    let site = lab();
    let download = "download --quiet --no-deps --dest wheels xgboost==1.7.4";
    site.command(tool("venv/bin/pip")).args(download.split(' ')).exits(0);
    let [linux, windows] = ["x86_64-pc-linux-gnu", "x86_64-w64-mingw32"].map(|name| pack_r_package(&site, name));
    site.publish(&format!("wheels/xgboost-1.7.4-py3-none-manylinux2014_x86_64.whl {linux} {windows}"));
    arrange_xgboost(&site, "1.7");
    put_in_cran(&site, "xgboost", "1.7.4.1", true);
    let registry = site.serve("reg");
    let cran = Server::start(site.path("cran"), |_, _| Reply::Normal);

    let user = Lab::new();
    fs::create_dir(user.path("env")).unwrap();
    fs::copy(site.path("reg/root.json"), user.path("root.json")).unwrap();
    fs::copy(site.path(&linux), user.path("mlpkg.tar.gz")).unwrap();
    let path = bare_path(&user);
    let in_r = |code: &str| {
        let mut command = R::Debian.run(&user, code);
        command.env("PATH", &path).env("no_proxy", "127.0.0.1").env_remove("CONDA_EXE").env_remove("MAMBA_EXE");
        command
    };
    // Nor does it need any other R package.
    in_r("install.packages('mlpkg.tar.gz', repos = NULL); mlpkg::run('--version'); remove.packages('mlpkg')")
        .env("R_LIBS_SITE", "/dev/null")
        .exits(0)
        .says(concat!("mlpkg ", env!("CARGO_PKG_VERSION")));
    let code = format!(
        "install.packages('mlpkg', repos = paste0('{0}/cran/', R.version$platform))
         stopifnot(packageDescription('mlpkg')$OS_type == 'unix')
         mlpkg::add_registry('lab', '{0}', root = 'root.json')
         options(repos = '{1}')
         mlpkg::install('xgboost')\n{TRAIN_XGBOOST}",
        registry.url(),
        cran.url
    );
    in_r(&code).exits(0).says("Installed xgboost 1.7.4").says("1.7.4.1 0 1");
    assert_eq!(cran.requests("src/contrib/Archive/xgboost/").len(), 1);
    assert!(user.path("env/xgboost/include/xgboost/c_api.h").is_file());
    assert_eq!(
        bound_to(&user, R::Debian, TRAIN_XGBOOST, "XGBooster"),
        ["env/xgboost/lib/libxgboost.so".to_owned()].into()
    );
}

#[test]
#[ignore = "builds real packages"]
fn xgboost_3_is_compiled_in_the_version_that_the_repositories_have() {
    let lab = lab();
    arrange_xgboost(&lab, "3.0");
    put_in_cran(&lab, "xgboost", "3.0.0.1", false);
    R::Conda.mlpkg(&lab, "install xgboost --r-lib env --build always").exits(0).says("Installed xgboost 3.0.0+cpu");
    R::Conda.run(&lab, TRAIN_XGBOOST).exits(0).says("3.0.0.1 0 1");
    assert_eq!(
        bound_to(&lab, R::Conda, TRAIN_XGBOOST, "XGBooster"),
        ["env/xgboost/lib/libxgboost.so".to_owned()].into()
    );
}

#[test]
#[ignore = "builds real packages"]
fn lightgbms_unverified_steps_are_tried_on_a_stand_in_also_behind_an_air_gap() {
    let lab = lab();
    lab.ok("install lightgbm@4.6 --prefix sdk");
    let arrange = r#"cp -r "$FIXTURE" lightgbm; mkdir lightgbm/src/include; cp -r sdk/include/LightGBM lightgbm/src/include
        cp -r sdk/include/lightgbm-third-party/* lightgbm/src/include/LightGBM/utils"#;
    let add = |change: &str| {
        shell(&lab, &format!("{arrange}\n{change}"))
            .env("FIXTURE", repository().join("tests/fixtures/lightgbm-r"))
            .exits(0);
        put_in_cran(&lab, "lightgbm", "4.6.0", false);
    };
    add("echo 'lgb.train <- function(...) stop(\"no good\")' > lightgbm/R/zzz.R");
    lab.write("env/other/DESCRIPTION", "");
    let install = || R::Debian.mlpkg(&lab, "install lightgbm --r-lib env");
    lab.untouched(&mut install(), 1).says("unverified").says("failed its load check");
    add("");
    install().exits(0).says("unverified").says("Installed lightgbm 4.6.0");
    R::Debian.run(&lab, &train_lightgbm("cpu")).exits(0).says("predicts 0 1");

    R::Debian.mlpkg(&lab, "mirror usb lightgbm --for r --sources --keys keys").exits(0);
    let far = crate::mirrors::carry(&lab);
    crate::mirrors::cut_off(&far, &[], "install lightgbm --r-lib env").exits(0).says("Installed lightgbm 4.6.0");
}

#[test]
#[ignore = "needs R"]
fn an_older_version_is_taken_for_the_reason_that_is_printed() {
    let lab = lab();
    arrange_xgboost(&lab, "1.7");
    put_in_cran(&lab, "xgboost", "1.7.4.1", false);
    let mut resolve = lab.mlpkg("resolve xgboost --r --json");
    resolve.env("PATH", bare_path(&lab)).env_remove("CONDA_EXE").env_remove("MAMBA_EXE");
    let selected = &resolve.exits(0).json()["selected"];
    let why = selected["passed_over"].as_str().unwrap();
    assert!(selected["version"] == "1.7.4" && why.starts_with("2.0.3 is newer") && why.contains("micromamba"), "{why}");
}

#[test]
#[ignore = "downloads real packages"]
fn with_no_python_uv_gets_one_into_the_cache() {
    let lab = Lab::with_upstream();
    let pack = r#"mkdir www; tar -c -C "$PYTHON" --exclude __pycache__ --transform 's,^\.,python,S' . | gzip -1 > www/python.tar.gz"#;
    shell(&lab, pack).env("PYTHON", tool("python3.12")).exits(0);
    let server = Server::start(lab.path("www"), |_, _| Reply::Normal);
    let listing = serde_json::json!({"cpython-3.12.0-linux-x86_64-gnu": {
        "name": "cpython", "arch": {"family": "x86_64", "variant": null}, "os": "linux", "libc": "gnu",
        "major": 3, "minor": 12, "patch": 0, "prerelease": "", "variant": null,
        "url": format!("{}/python.tar.gz", server.url),
        "sha256": mlpkg_system::files::hash(&lab.path("www/python.tar.gz")).unwrap().0,
    }});
    lab.write("pythons.json", listing.to_string());
    let path = bare_path(&lab);
    fs::copy(tool("venv/bin/uv"), path.join("uv")).unwrap();
    let install = |request: &str| {
        let mut command = lab.mlpkg(&format!("install {request} --prefix sdk"));
        command.env("PATH", &path).env("UV_PYTHON_DOWNLOADS_JSON_URL", lab.path("pythons.json"));
        command.env("NO_PROXY", "127.0.0.1");
        command
    };
    install("lightgbm@4.6").exits(1).says("there is none on PATH");
    install("lightgbm@4.6").env_remove("UV_PYTHON_DOWNLOADS").exits(0).says("Having uv fetch Python");
    install("lightgbm@4.7").exits(0).says("Installed lightgbm 4.7.0");
    assert_eq!(server.requests("python.tar.gz").len(), 1);
    assert!(lab.files("home/cache").iter().any(|path| path.ends_with("bin/python3.12")));
}
