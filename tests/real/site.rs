//! What a team or a cluster has already: a project of uv's, Lmod, a CA of its own.

use std::{fs, process::Command};

use crate::{
    lab,
    support::{
        Exits, Lab,
        daemon::{Daemon, free_port},
    },
    tool,
};

fn run(lab: &Lab, program: &str, line: &str) -> Command {
    let mut command = lab.command(program);
    command.args(line.split_whitespace());
    command
}

#[test]
#[ignore = "needs Lmod"]
fn a_module_is_enough_for_cmake_and_python() {
    let lab = lab();
    lab.mlpkg("install lightgbm@4.6 --python env --create --prefix sdk").exits(0);
    lab.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(outside C)\nfind_package(lightgbm REQUIRED)\n",
    );
    // Lmod cannot read a Tcl file whose own path has a space.
    let modules = tempfile::tempdir().unwrap();
    let with_module = |file: &str, sdk: &str, script: &str| {
        lab.mlpkg("module --python env --prefix").args([sdk, "-o"]).arg(modules.path().join(file)).exits(0);
        let script =
            format!(". /usr/share/lmod/lmod/init/bash; module use \"$1\"; module load \"${{0%/*}}\"; {script}");
        let mut bash = lab.command("bash");
        bash.args(["-ec", &script, file])
            .arg(modules.path())
            .env("HOME", lab.path(""))
            .env("LC_ALL", "C.UTF-8")
            .exits(0)
    };
    let files = ["in-lua/1.lua", "in-tcl/1"];
    for file in files {
        let script = "cmake -S . -B \"build/$0\"; python -c 'import lightgbm'; pkg-config --exists lightgbm
            module unload \"${0%/*}\"; ! pkg-config --exists lightgbm";
        with_module(file, "sdk", script);
    }
    let mut place = "sdk";
    for (file, prefix) in [(files[1], "the $[sdk]"), (files[0], "the \"$[sdk]\"")] {
        fs::rename(lab.path(place), lab.path(prefix)).unwrap();
        place = prefix;
        let loaded = with_module(file, prefix, "echo \"$CMAKE_PREFIX_PATH\"");
        assert_eq!(loaded.stdout.trim(), lab.path(prefix).to_str().unwrap());
    }
    lab.mlpkg("module --format tcl --prefix").arg(place).exits(2).says("add --format lua");
    lab.mlpkg("module -o CMakeLists.txt --python env").exits(1).says("mlpkg did not make it");
}

#[test]
#[ignore = "needs OpenSSL"]
fn a_companys_own_ca_is_named_and_then_trusted() {
    let lab = Lab::new();
    lab.write("names", "subjectAltName=IP:127.0.0.1\n");
    for line in [
        "req -x509 -newkey rsa:2048 -nodes -days 2 -keyout ca.key -out ca.pem -subj /O=Example/CN=InspectionCA",
        "req -newkey rsa:2048 -nodes -keyout own.key -out own.csr -subj /CN=localhost",
        "x509 -req -in own.csr -CA ca.pem -CAkey ca.key -days 2 -extfile names -out own.pem",
    ] {
        run(&lab, "openssl", line).exits(0);
    }
    lab.publish(&crate::support::wheel::Wheel::new("demo", "1").save(&lab, "."));
    let port = free_port();
    let serve = format!(
        "import http.server as h, ssl; s = h.ThreadingHTTPServer(('127.0.0.1', {port}), h.SimpleHTTPRequestHandler)\n\
         c = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); c.load_cert_chain('own.pem', 'own.key')\n\
         s.socket = c.wrap_socket(s.socket, server_side=True); s.serve_forever()"
    );
    let _server = Daemon::start(lab.command("python3").args(["-c", &serve]), port);
    let variables = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
    let check = || {
        let mut command = lab.mlpkg(&format!("registry check https://127.0.0.1:{port}/reg"));
        for name in variables {
            command.env_remove(name);
        }
        command
    };
    check().exits(1).says("its certificate is from `Example, InspectionCA`").says("SSL_CERT_FILE");
    for name in variables {
        check().env(name, "ca.pem").exits(0);
    }
}

#[test]
#[ignore = "downloads 10 GB"]
fn long_a_project_of_uvs_needs_no_edit_but_its_hosts() {
    let lab = lab();
    let uv = |line: &str| {
        let mut command = run(&lab, "uv", line);
        command.env("UV_CACHE_DIR", tool("uv-cache")).exits(0)
    };
    uv("init --no-workspace --vcs none --name tuning");
    uv("add torch transformers --no-sync");
    lab.mlpkg("check uv.lock --gpu V100")
        .exits(1)
        .says("no kernels for sm_70")
        .says("the nearest pins that run: torch==");
    lab.ok("check uv.lock --gpu H100").says("It runs");

    let hosts = "\n[tool.mlpkg.hosts]\nlaptop = { os = 'macos', arch = 'aarch64', macos = '15' }\n\
                 ampere = { gpus = ['A100'], driver = '580.95' }\nhopper = { gpus = ['H100'], driver = '595.45' }\n";
    lab.write("pyproject.toml", lab.read("pyproject.toml") + hosts);
    lab.ok("lock");
    lab.ok("export --target hopper -o requirements.txt").says("pip install --no-deps -e .");
    lab.ok("export --target hopper -o pylock.toml");
    lab.venv(true);
    lab.pip("install --no-compile --no-cache-dir -r requirements.txt");
    lab.pip("check");
    let product = "import torch, transformers; print(torch.ones(2).sum().item())";
    assert_eq!(lab.python(product), "2.0");
    for file in ["requirements.txt", "pylock.toml"] {
        fs::remove_dir_all(lab.path("env")).unwrap();
        lab.venv(false);
        uv(&format!("pip sync {file} --python env"));
        assert_eq!(lab.python(product), "2.0");
    }
    lab.python("import tuning");
    lab.ok("sync --target hopper --python env --dry-run");
}
