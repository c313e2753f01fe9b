//! PyTorch's own indexes, on loopback.

use serde_json::Value;

use crate::support::{
    Exits, Lab,
    server::{Reply, Server},
    vendor::{LINUX, fill, link, mlpkg, module, put, serve, torch},
    wheel::Wheel,
};

const ALL: &str = "torch torchvision torchaudio";
const PASCAL: &str = "--gpu sm61 --driver 570";

fn filled() -> (Lab, Server) {
    let lab = Lab::new();
    fill(&lab);
    let server = serve(&lab, |_, _| Reply::Normal);
    (lab, server)
}

fn selected(resolution: &Value) -> String {
    format!("{}+{}", resolution["selected"]["version"], resolution["selected"]["variant"]).replace('"', "")
}

fn wheels_fetched(server: &Server) -> usize {
    server.heads.lock().unwrap().iter().filter(|head| head.contains(".whl HTTP")).count()
}

#[test]
fn one_lock_holds_six_hosts_and_syncs_offline_from_its_mirror() {
    let (lab, server) = filled();
    // PyPI's is newer, and for another CUDA.
    Wheel::new("torchaudio", "2.11.1").save(&lab, "pypi");
    let hosts = [
        ("amd", "gpus = ['RX 7900 XTX']", "2.13.0 0.28.0 2.11.0", "rocm7.2"),
        ("blackwell", "gpus = ['RTX 5090'], driver = '575'", "2.11.0 0.26.0 2.11.0", "cu128"),
        ("laptop", "gpus = []", "2.16.0 0.31.0 2.11.0", "cpu"),
        ("pascal", "gpus = ['GTX 1080 Ti'], driver = '570'", "2.14.0 0.29.0 2.11.0", "cu126"),
        ("t4", "gpus = ['T4'], driver = '470'", "2.7.0 0.22.0 2.7.0", "cu118"),
        ("windows", "os = 'windows', gpus = [86], driver = '551.78'", "2.14.0 0.29.0 2.11.0", "cu126"),
    ];
    let rows = String::from_iter(hosts.map(|(name, facts, ..)| format!("{name} = {{ {facts} }}\n")));
    lab.write("mlpkg.toml", format!("packages = ['torch', 'torchvision', 'torchaudio']\n[hosts]\n{rows}"));
    mlpkg(&lab, &server, "lock").exits(0).says("the pytorch index has no build of it for torch 2.14.0+cu126");
    let lock = lab.read("mlpkg.lock");
    let stems = |versions: &str, variant| {
        Vec::from_iter(
            ALL.split(' ').zip(versions.split(' ')).map(|(name, version)| format!("{name}-{version}+{variant}")),
        )
    };
    for ((name, _, versions, variant), entry) in
        hosts.iter().zip(lock.split("[records]").next().unwrap().split("[[host]]").skip(1))
    {
        assert!(stems(versions, variant).iter().all(|stem| entry.contains(stem)), "{name}: {entry}");
    }
    assert!(!lock.contains("127.0.0.1") && lock.contains("triton_rocm-3") && lock.contains("win_amd64"));
    assert_eq!(wheels_fetched(&server), 6 * 3 + 1, "only what is chosen");
    mlpkg(&lab, &server, "lock --upgrade --check").exits(0);
    mlpkg(&lab, &server, "lock --check").exits(0);
    assert_eq!(wheels_fetched(&server), 6 * 3 + 1);

    mlpkg(&lab, &server, "mirror usb --locked mlpkg.lock --keys keys").exits(0);
    lab.ok("cache clean");
    lab.ok("registry add usb usb --root usb/root.json");
    lab.ok("registry gc usb --keys keys");
    lab.venv(false);
    for (name, _, versions, variant) in &hosts[..5] {
        lab.ok(&format!("sync --target {name} --python env --offline"));
        assert!(stems(versions, variant).iter().all(|stem| lab.installed().contains(stem)), "{:?}", lab.installed());
    }
    assert_eq!(lab.ok("sync --gpu gfx1100 --python env --offline --dry-run --json").json()["target"], "amd");
    // The mirror has each companion in five variants.
    let solved = lab.ok(&format!("install {ALL} {PASCAL} --python new --create --offline --dry-run"));
    solved.says("torch 2.14.0+cu126").says("torchvision 0.29.0+cu126").says("+ torchaudio 2.11.0+cu126");
}

#[test]
fn a_machine_with_no_gpu_gets_the_cpu_build_and_keeps_a_cuda_build() {
    let (lab, server) = filled();
    lab.venv(false);
    mlpkg(&lab, &server, "install torch --python env --dry-run").exits(0).says("torch 2.16.0+cpu").says("--gpu A100");
    mlpkg(&lab, &server, &format!("install torch --python env {PASCAL}")).exits(0);
    std::fs::remove_file(lab.path("env/.mlpkg-target.json")).unwrap();
    mlpkg(&lab, &server, "install torch torchaudio torchvision --python env").exits(0);
    lab.write("host.json", "{}");
    let mut upgrade = mlpkg(&lab, &server, "install torch@2.16 --no-deps --python env --dry-run");
    lab.ok("uninstall torchvision --python env");
    let upgrade = upgrade.env("CUDA_VISIBLE_DEVICES", "").exits(0);
    assert!(!upgrade.stdout.contains("+cpu") && !upgrade.stderr.contains("+cpu"));
    assert_eq!(lab.installed(), ["torch-2.14.0+cu126", "torchaudio-2.11.0+cu126"]);
    lab.ok("verify --python env");
}

#[test]
fn resolve_goes_by_declared_facts_and_fetches_no_wheel() {
    let (lab, server) = filled();
    let resolve = |line: &str| mlpkg(&lab, &server, &format!("resolve {line} --json")).exits(0).json();
    assert_eq!(selected(&resolve("torch --gpu H100 --driver 580")), "2.16.0+cu132");
    assert!(server.requests("").is_empty(), "the catalog's newest build will do");
    let rows = [
        ("torch --gpu V100 --driver 570", "2.14.0+cu126"),
        ("torch+cu128 --gpu V100 --driver 570", "2.10.0+cu128"),
        ("torch==2.7.0+cu128 --gpu sm120", "2.7.0+cu128"),
        ("torch+rocm7.1-gfx90a", "2.13.0+rocm7.1"),
        ("torch+cpu --gpu H100", "2.16.0+cpu"),
        ("torch --gpu 780M", "2.16.0+cpu"),
    ];
    for (line, expected) in rows {
        assert_eq!(selected(&resolve(line)), expected, "{line}");
    }
    assert_eq!(resolve(&format!("torch {PASCAL}"))["selected"]["verdict"], "cannot-tell");
    mlpkg(&lab, &server, "resolve torch --gpu gfx1010").exits(3).says("ROCm is wanted").says("torch+cpu");
    assert_eq!(wheels_fetched(&server), 0);
    lab.ok("info torch").says("as declared and not measured").says("nothing has run on an AMD GPU");
}

#[test]
fn the_measurement_outranks_what_is_declared() {
    let (lab, server) = filled();
    lab.venv(false);
    put(&lab, "cu126", torch(&lab, "2.15.0+cu126", &[75, 80]), true);
    put(&lab, "cu126", module("torch", "2.14.1+cu126"), false);
    let install = || mlpkg(&lab, &server, &format!("install torch {PASCAL} --python env --dry-run")).exits(0);
    install().says("Measuring torch-2.15.0+cu126").says("Would install torch 2.14.0+cu126");
    assert_eq!(wheels_fetched(&server), 3);
    install().says("Would install torch 2.14.0+cu126");
    assert_eq!(wheels_fetched(&server), 3);
}

#[test]
fn a_file_must_keep_the_hash_that_was_listed_or_first_fetched() {
    let (lab, server) = filled();
    lab.venv(false);
    lab.write("mlpkg.toml", "packages = ['torch']\n[hosts]\nt4 = { gpus = [75], driver = '470' }");
    mlpkg(&lab, &server, "lock").exits(0);
    lab.ok("cache clean");
    for version in ["2.7.0+cu118", "2.14.0+cu126"] {
        let folder = format!("vendor/files/{}", version.split('+').next_back().unwrap());
        torch(&lab, version, &[60, 75]).save(&lab, &folder);
    }
    lab.untouched(&mut mlpkg(&lab, &server, "sync --target t4 --python env"), 4);
    lab.untouched(&mut mlpkg(&lab, &server, &format!("install torch {PASCAL} --python env")), 4);
    lab.mlpkg("sync --target t4 --python env").exits(1).says("which MLPKG_INDEX_PYTORCH turns off");
}

#[test]
fn an_index_that_fails_is_given_up_and_no_gpu_build_becomes_one_for_the_cpu() {
    let lab = Lab::new();
    fill(&lab);
    let mut closed = serve(&lab, |_, _| Reply::Normal);
    closed.url = format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let failing = [serve(&lab, |_, _| Reply::Stall), serve(&lab, |_, _| Reply::Status(503)), closed];
    lab.write("windows.json", r#"{"os": "windows", "python": "3.11", "gpus": [86], "driver": "551.78"}"#);
    for server in &failing {
        let run = |line: &str, code| mlpkg(&lab, server, line).env("MLPKG_HTTP_TIMEOUT", "1").exits(code);
        let ran = run(&format!("resolve torch {PASCAL} --json"), 0);
        assert_eq!(selected(&ran.json()), "2.7.1+cu126");
        assert_eq!(ran.stderr.matches("going on without the builds of the pytorch index").count(), 1);
        run("resolve torch --host windows.json", 3).says("it cannot be reached");
        run("resolve torch --gpu MI250", 3).says("rocm7.2");
    }
    let forbidding = serve(&lab, |_, _| Reply::Status(403));
    assert_eq!(
        selected(&mlpkg(&lab, &forbidding, &format!("resolve torch {PASCAL} --json")).exits(0).json()),
        "2.7.1+cu126"
    );
    lab.venv(false);
    for reply in [Reply::Stall, Reply::Status(403)] {
        let server = serve(&lab, move |path, _| if path.ends_with(".whl") { reply } else { Reply::Normal });
        let mut install = mlpkg(&lab, &server, &format!("install torch {PASCAL} --no-deps --python env --dry-run"));
        install
            .env("MLPKG_HTTP_TIMEOUT", "1")
            .exits(0)
            .says("going on without")
            .says("Would install torch 2.7.1+cu126");
    }
}

#[test]
fn the_index_is_asked_only_where_the_user_has_no_other_or_names_it() {
    let (lab, server) = filled();
    let resolve = |code| {
        let mut command = lab.mlpkg("resolve torch --gpu MI250");
        // Were the usual index asked after all, the request would end here.
        command.env_remove("MLPKG_INDEX_PYTORCH").env("ALL_PROXY", &server.url).env("HTTPS_PROXY", &server.url);
        command.exits(code)
    };
    resolve(3).says("you have set an index of your own; to use it too, set MLPKG_INDEX_PYTORCH=");
    assert!(server.heads.lock().unwrap().is_empty());
    let rows = [
        ("pytorch = 'OFF'".to_owned(), 3, "`pytorch` under [indexes] in the settings turns it off"),
        ("pytorch = 'somewhere'".to_owned(), 2, "neither an HTTP URL nor `off`"),
        ("pytroch = 'off'".to_owned(), 2, "known indexes: pytorch"),
        (format!("pytorch = '{}/whl/'", server.url), 0, "torch 2.13.0+rocm7.2"),
    ];
    for (line, code, words) in rows {
        lab.write("home/config/settings.toml", format!("format = 1\n[indexes]\n{line}"));
        resolve(code).says(words);
    }
    Wheel::new("helper", "1").save(&lab, "pypi");
    let mut install = mlpkg(&lab, &server, &format!("install torch helper {PASCAL} --python env --create --dry-run"));
    install.exits(0).says("+ helper 1");
    assert!(server.requests("whl/cu126/helper").is_empty());
}

#[test]
fn an_older_release_that_a_package_pins_comes_from_the_vendor_too() {
    let (lab, server) = filled();
    Wheel::new("app", "1").requires("torch==2.7.0").requires("torchaudio").save(&lab, "pypi");
    Wheel::new("torchaudio", "2.11.1").save(&lab, "pypi");
    lab.venv(false);
    mlpkg(&lab, &server, "install app --gpu sm120 --driver 580 --python env").exits(0);
    assert_eq!(lab.installed(), ["app-1", "torch-2.7.0+cu128", "torchaudio-2.7.0+cu128"]);
}

#[test]
fn an_index_with_neither_hashes_nor_metadata_will_do() {
    let lab = Lab::new();
    let wheels = [
        torch(&lab, "2.14.0+cu126", &[60, 70]),
        module("torchvision", "0.29.0+cu126").requires("torch==2.14.0"),
        module("torchvision", "0.99.0+cu126").requires("torch==9"),
    ];
    for wheel in wheels {
        link(&lab, "cu126", &wheel.save(&lab, "vendor/files"), false);
    }
    let server = serve(&lab, |_, _| Reply::Normal);
    lab.venv(false);
    mlpkg(&lab, &server, &format!("install torchvision {PASCAL} --python env")).exits(0);
    assert_eq!(lab.installed(), ["torch-2.14.0+cu126", "torchvision-0.29.0+cu126"]);
    mlpkg(&lab, &server, &format!("install torchvision {PASCAL} --python new --create --offline")).exits(0);
}

#[test]
fn a_torch_that_the_user_brings_is_measured_and_used() {
    let (lab, server) = filled();
    lab.venv(false);
    lab.unpack(torch(&lab, "2.7.0+cu128", &[75, 120]));
    mlpkg(&lab, &server, "install torch torchaudio --gpu sm120 --driver 580 --python env").exits(0);
    assert_eq!(lab.installed(), ["torch-2.7.0+cu128", "torchaudio-2.7.0+cu128"]);
    mlpkg(&lab, &server, &format!("install torch torchaudio {PASCAL} --python env")).exits(0);
    assert_eq!(lab.installed(), ["torch-2.14.0+cu126", "torchaudio-2.11.0+cu126"]);

    for (version, sms) in [("2.9.0+site", [60, 70]), ("2.10.0+site", [75, 80])] {
        torch(&lab, version, &sms).tag(LINUX).save(&lab, "pypi");
    }
    lab.ok(&format!("install torch {PASCAL} --python own --create")).says("Installed torch 2.9.0");
}

#[test]
fn the_pip_hook_carries_the_vendors_builds() {
    let (lab, server) = filled();
    lab.venv(true);
    Wheel::new("torchaudio", "2.11.1").save(&lab, "pypi");
    mlpkg(&lab, &server, "hook pip --python env --gpu gfx1100").exits(0);
    lab.pip(&format!("install {ALL}"));
    assert_eq!(
        lab.installed(),
        ["torch-2.13.0+rocm7.2", "torchaudio-2.11.0+rocm7.2", "torchvision-0.28.0+rocm7.2", "triton_rocm-3"]
    );

    lab.write("project/pyproject.toml", "[project]\nname = 'project'\nversion = '1'\n");
    mlpkg(&lab, &server, &format!("hook pip --project project {PASCAL}")).env_remove("UV_NO_CONFIG").exits(0);
    lab.write("project/wanted.txt", "torchvision");
    let mut compile = lab.command("uv");
    compile.args(["pip", "compile", "wanted.txt", "--no-cache", "--no-index"]).current_dir(lab.path("project"));
    compile.env_remove("UV_NO_CONFIG").exits(0).says("torch-2.14.0%2Bcu126").says("torchvision-0.29.0%2Bcu126");

    let secret = format!("{}/whl", server.url.replace("//", "//user:hunter2@"));
    let mut hook = mlpkg(&lab, &server, &format!("hook pip --python env {PASCAL}"));
    hook.env("MLPKG_INDEX_PYTORCH", secret).exits(0).says("others could read the secret");
    assert!(!lab.read("env/mlpkg-constraints.txt").contains("hunter2"));
}
