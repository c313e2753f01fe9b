//! `mlpkg.exe` under Wine, in conda-forge's Python for Windows. `.ci/cross` builds the one and sets up the other.

use std::{
    fs,
    process::{Command, Stdio},
};

use crate::{
    lab,
    mxnet::{ON_CPU_BUILD, PRODUCT},
    support::{Exits, Lab, repository, wheel::Wheel},
    tool,
};

const PYTHON: &str = "我的 Python";
const TRAIN: &str = "import lightgbm, numpy; x = numpy.arange(200.).reshape(-1, 1); \
    model = lightgbm.train({'objective': 'binary', 'verbose': -1}, lightgbm.Dataset(x, x[:, 0] >= 100), 20); \
    print(model.predict([[0], [199]]).round().tolist())";

fn wine(lab: &Lab, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = lab.command("wine");
    command.arg(program).env("WINEPREFIX", tool("wine")).envs([("WINEDEBUG", "-all"), ("LC_ALL", "C.UTF-8")]);
    // Only the mirror is to be asked.
    command.envs([("MLPKG_HOME", "windows home"), ("PIP_NO_INDEX", "1")]).env_remove("MLPKG_HOST");
    command.env_remove("PIP_CERT").env_remove("PIP_FIND_LINKS").env_remove("SSL_CERT_FILE");
    command
}

/// `line` is split at spaces, and `ENV` stands for the Python.
fn exe(lab: &Lab, line: &str) -> Command {
    let mut command = wine(lab, repository().join("target/cross/x86_64-pc-windows-gnu/debug/mlpkg.exe"));
    command.args(line.split(' ').map(|word| word.replace("ENV", PYTHON)));
    command
}

fn python(lab: &Lab, code: &str) -> Command {
    let mut command = wine(lab, format!("{PYTHON}/python.exe"));
    command.args(["-c", code]);
    command
}

fn with_python() -> Lab {
    let lab = lab();
    lab.command("cp").arg("-a").arg(tool("windows-python")).arg(PYTHON).exits(0);
    // On Linux, conda puts its packages of pure Python in a second folder, whose name Wine would confuse with `Lib`.
    let misplaced = lab.path(PYTHON).join("lib");
    let site = lab.path(PYTHON).join("Lib/site-packages");
    lab.command("cp").arg("-a").arg(misplaced.join("python3.11/site-packages/.")).arg(&site).exits(0);
    fs::remove_dir_all(misplaced).unwrap();
    lab.command(tool("python3.11/bin/python")).args(["-m", "compileall", "-q"]).arg(site.join("pip")).exits(0);

    // Or else each command boots Wine, and waits for its services to let go of the pipes. It may be up already.
    let mut server = lab.command("wineserver");
    server.arg("--persistent=60").env("WINEPREFIX", tool("wine"));
    for command in [&mut server, wine(&lab, "cmd").args(["/c", "exit"])] {
        command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
    }
    lab
}

#[test]
#[ignore = "downloads real packages, and needs Wine"]
fn long_lightgbm_and_mxnet_compute_and_a_renamed_dll_is_named() {
    let lab = with_python();
    lab.write("windows.json", r#"{"os": "windows", "python": "3.11", "gpus": []}"#);
    lab.ok("mirror usb lightgbm mxnet@1.7 --host windows.json --for python,prefix --keys keys");
    exe(&lab, "registry add usb usb --root usb/root.json").exits(0);
    let ran = exe(&lab, "install lightgbm mxnet --python ENV --offline").exits(0);
    ran.says("mxnet 1.7.0.post2+cpu").says("load check: passed");
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    let printed = python(&lab, &format!("{TRAIN}; {PRODUCT}")).exits(0).stdout;
    assert_eq!(Vec::from_iter(printed.lines()), ["[0.0, 1.0]", ON_CPU_BUILD]);
    exe(&lab, "verify --python ENV").exits(0);
    exe(&lab, "doctor ENV").exits(0);

    exe(&lab, "install mxnet --prefix sdk --offline").exits(0).says("load check: passed");
    let mut compiler = lab.command("x86_64-w64-mingw32-gcc");
    compiler.arg(repository().join("tests/fixtures/mxnet_sum.c"));
    compiler.args(["-Isdk/include", "sdk/lib/libmxnet.lib", "-o", "sdk/bin/sum.exe"]).exits(0);
    assert_eq!(wine(&lab, "sdk/bin/sum.exe").exits(0).stdout.trim(), "10700 10");
    assert!(lab.read("sdk/lib/cmake/mxnet/release.cmake").contains("IMPORTED_IMPLIB"));

    let folder = lab.path(PYTHON).join("Lib/site-packages/mxnet");
    fs::rename(folder.join("libopenblas.dll"), folder.join("libopenblas_nolapack.dll")).unwrap();
    python(&lab, "import mxnet").exits(1).says("libmxnet.dll");
    let mut from_linux = lab.mlpkg("doctor --json");
    from_linux.arg(PYTHON);
    for mut doctor in [exe(&lab, "doctor ENV --json"), from_linux] {
        let report = doctor.exits(1).json();
        let [fault] = &report["faults"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_eq!(fault["library"], "libopenblas.dll");
        assert!(fault["file"].as_str().unwrap().ends_with("libmxnet.dll"));
        assert!(fault["near_misses"][0].as_str().unwrap().ends_with("libopenblas_nolapack.dll"));
    }
}

#[test]
#[ignore = "needs Wine"]
fn long_commands_deep_paths_and_files_in_use() {
    let lab = with_python();
    let deep = format!("demo/{}/data.txt", ["deep".repeat(20).as_str(); 4].join("/"));
    let wheels = ["1.0", "2.0"].map(|version| {
        let wheel = Wheel::new("demo", version).file(&deep, version).file("demo/held.txt", version);
        let wheel = wheel.file("demo/cli.py", format!("def main():\n    print({version:?})\n"));
        wheel.file("*.dist-info/entry_points.txt", "[console_scripts]\ndemo = demo.cli:main\n").save(&lab, ".")
    });
    exe(&lab, "registry init reg --keys keys").exits(0);
    exe(&lab, &format!("registry publish reg {} --keys keys", wheels.join(" "))).exits(0);
    exe(&lab, "registry add lab reg --root reg/root.json").exits(0);
    exe(&lab, "install demo@1 --python venv --create --base-python ENV").exits(0);
    let version = || wine(&lab, "venv/Scripts/demo.exe").exits(0).stdout.trim().to_owned();
    assert_eq!([version(), lab.read(format!("venv/Lib/site-packages/{deep}"))], ["1.0", "1.0"]);

    // Python opens a file so that it cannot be moved.
    let upgrade = exe(&lab, "install demo@2 --python venv");
    let while_open = "import subprocess, sys; file = open('venv/Lib/site-packages/demo/held.txt'); \
                      sys.exit(subprocess.call(['Z:' + sys.argv[1], *sys.argv[2:]]))";
    python(&lab, while_open).args(upgrade.get_args()).exits(1).says("close the programs");
    assert_eq!(version(), "1.0");
    exe(&lab, "install demo@2 --python venv").exits(0);
    assert_eq!(version(), "2.0");
    exe(&lab, "uninstall demo --python venv").exits(0);
    assert!(!lab.path("venv/Lib/site-packages/demo").exists() && !lab.path("venv/.mlpkg-work").exists());
}

/// R for Windows cannot be had, so this links and loads as R would: the core by its path, and then the binding.
#[test]
#[ignore = "downloads real packages, and needs Wine"]
fn long_a_mingw_binding_calls_a_core_of_visual_studios() {
    let lab = lab();
    let cases = [
        (
            "xgboost==1.7.6",
            "xgboost/lib/xgboost.dll",
            "int XGBuildInfo(const char **);",
            "XGBuildInfo((const char **)&out)",
        ),
        (
            "lightgbm==4.6.0",
            "lightgbm/bin/lib_lightgbm.dll",
            "int LGBM_GetMaxThreads(int *);",
            "LGBM_GetMaxThreads((int *)&out)",
        ),
    ];
    let host = r#"#include <windows.h>
        int main(int count, char **paths) {
            if (!LoadLibraryA(paths[1])) return 2;
            FARPROC call = GetProcAddress(LoadLibraryA(paths[2]), "call");
            return call ? call() : 3;
        }"#;
    lab.write("host.c", host);
    lab.command("x86_64-w64-mingw32-gcc").args(["host.c", "-o", "host.exe"]).exits(0);
    for (wheel, core, declaration, call) in cases {
        let options = ["install", "--quiet", "--no-deps", "--only-binary=:all:", "--platform=win_amd64", "--target=."];
        lab.command(tool("venv/bin/pip")).args(options).arg(wheel).exits(0);
        let (folder, file) = core.rsplit_once('/').unwrap();
        // XGBoost's binding has the very name of its core.
        let binding = format!("libs/{}.dll", wheel.split_once('=').unwrap().0);
        lab.write(
            "libs/binding.c",
            format!("{declaration} int call() {{ long long out = 0; return {call} || !out; }}"),
        );
        let mut link = lab.command("x86_64-w64-mingw32-gcc");
        link.args(["-shared", "libs/binding.c", "-o", &binding, &format!("-L{folder}"), &format!("-l:{file}")])
            .exits(0);
        wine(&lab, "host.exe").args([core, &binding].map(|path| format!("./{path}").replace('/', "\\"))).exits(0);
    }
}
