//! What users have stored keeps opening. The samples in `tests/formats/` are never regenerated: a new format adds its own.

use std::fs;

use mlpkg_index::{Package, Sha256};

use crate::support::{
    Exits, Lab, repository,
    wheel::{Wheel, publish_core_and_vision},
};

fn sample(name: &str) -> String {
    fs::read_to_string(repository().join("tests/formats").join(name)).unwrap()
}

#[test]
fn a_vendors_index_in_the_settings_counts() {
    let lab = Lab::new();
    lab.write("home/config/settings.toml", sample("settings-1-indexes.toml"));
    let mut resolve = lab.mlpkg("resolve torch --gpu MI250");
    resolve.env_remove("MLPKG_INDEX_PYTORCH").exits(3).says("under [indexes] in the settings turns it off");
}

#[test]
fn registry_and_settings_1() {
    let lab = Lab::new();
    lab.venv(false);
    lab.write("home/config/settings.toml", sample("settings-1.toml"));
    lab.command("tar")
        .args(["-C", "home/config", "-xf"])
        .arg(repository().join("tests/formats/registry-1.tar.gz"))
        .exits(0);
    lab.write("home/config/registries/lab/root.json", lab.read("home/config/reg/root.json"));
    assert_eq!(lab.ok("registry list --json").json()["registries"][0]["extends_catalog"], true);
    lab.ok("search demo").says("The demo library");
    lab.ok("install demo --python env");
    assert_eq!(lab.python("import demo; print(demo.VERSION)"), "1.0");
}

#[test]
fn filtered_mirror_and_site_settings_1() {
    let lab = Lab::new();
    lab.venv(true);
    lab.write("etc/mlpkg/settings.toml", sample("settings-1-site.toml"));
    lab.command("tar")
        .args(["-C", "etc/mlpkg", "-xf"])
        .arg(repository().join("tests/formats/mirror-1.tar.gz"))
        .exits(0);
    lab.mlpkg("install demo --python env")
        .env("MLPKG_SYSROOT", lab.path(""))
        .exits(0)
        .says("demo 1.0")
        .says("+ helper 1");
}

#[test]
fn keys_1() {
    // The repository holds no private key, so the sample is a template, and the seed is put in here.
    let lab = Lab::new();
    lab.ok("registry init reg --keys keys");
    for path in lab.files("keys").iter().filter(|path| path.extension().unwrap() == "key") {
        let key: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        fs::write(path, sample("key-1.json").replace("SEED", key["seed"].as_str().unwrap())).unwrap();
    }
    lab.ok("registry refresh reg --keys keys");
    lab.write(&lab.files("keys/signed")[0], sample("signed-1.json"));
    lab.mlpkg("registry refresh reg --keys keys").exits(4).says("older index");
}

#[test]
fn record_1() {
    for kind in ["", "-routes", "-siblings", "-java", "-extension", "-r-sources"] {
        opens_whole(&sample(&format!("record-1{kind}.json")));
    }
}

fn opens_whole(text: &str) {
    let package = Package::from_json(text.as_bytes()).unwrap();
    assert_eq!(
        serde_json::to_value(package).unwrap(),
        serde_json::from_str::<serde_json::Value>(text).unwrap(),
        "nothing is lost"
    );
    let later = Package::from_json(text.replace("\"format\": 1", "\"format\": 99").as_bytes()).unwrap_err();
    assert_eq!(later.hints, ["upgrade mlpkg"]);
}

#[test]
fn receipt_1() {
    let lab = Lab::new();
    lab.venv(false);
    let info = lab.site().join("demo-1.0.dist-info");
    lab.write(info.join("METADATA"), "Name: demo\nVersion: 1.0\n");
    lab.write(info.join("RECORD"), "demo-1.0.dist-info/METADATA,,\n");
    lab.write(info.join("mlpkg.json"), sample("receipt-1.json"));
    let listed = &lab.ok("list --python env --json").json()["packages"][0];
    assert_eq!([&listed["name"], &listed["variant"], &listed["indexes"][0]], ["demo", "cpu", "lab"]);
    assert!(listed["sha256"].as_str().unwrap().parse::<Sha256>().is_ok());
    lab.ok("install demo --python env").says("already installed");
}

#[test]
fn host_1() {
    let lab = Lab::new();
    lab.write("host.json", sample("host-1.json"));
    let host = lab.ok("host --json").json();
    for (key, value) in serde_json::from_str::<serde_json::Map<_, _>>(&sample("host-1.json")).unwrap() {
        assert_eq!(host[key], value);
    }
}

#[test]
fn spec_1() {
    let lab = Lab::new();
    lab.write("spec/spec.toml", sample("spec-1.toml"));
    lab.write("spec/smoke.py", "");
    lab.publish(&(Wheel::new("demo", "1").save(&lab, ".") + " --spec spec"));
    lab.ok("info demo").says("A sample of spec format 1").says(">=3.8");
}

#[test]
fn spec_1_with_routes() {
    let lab = Lab::new();
    lab.write("spec/spec.toml", sample("spec-1-routes.toml"));
    lab.publish("spec");
    let published = lab.files("reg/targets/packages").pop().unwrap();
    let record = |bytes: &[u8]| Package::from_json(bytes).unwrap();
    assert_eq!(record(&fs::read(published).unwrap()), record(sample("record-1-routes.json").as_bytes()));
}

#[test]
fn build_manifest_1() {
    let lab = Lab::new();
    lab.write("demo.tar.zst", fs::read(repository().join("tests/formats/build-1.tar.zst")).unwrap());
    lab.publish("demo.tar.zst").says("Published demo 1.0+cpu for linux-x86_64");
}

#[test]
fn folder_receipt_1() {
    let lab = Lab::new();
    lab.write("sdk/share/mlpkg/demo/receipt.json", sample("folder-receipt-1.json"));
    lab.write("sdk/include/demo.h", "int answer(void);\n");
    lab.ok("paths demo --prefix sdk --format libs").says("-ldemo -lm");
    let faults = lab.mlpkg("verify --prefix sdk").exits(1).stdout;
    assert!(faults.contains("libdemo.so is missing") && !faults.contains("demo.h"), "{faults}");
    lab.ok("uninstall demo --prefix sdk");
    assert!(lab.files("sdk").is_empty());
}

#[test]
fn r_hook_1() {
    let lab = Lab::new();
    lab.write(".Rprofile", sample("hook-1.R"));
    lab.ok("hook r --project . --remove");
    assert!(!lab.path(".Rprofile").exists());
}

#[test]
fn project_and_lock_1() {
    let lab = Lab::new();
    lab.write("mlpkg.toml", sample("project-1.toml"));
    lab.write("mlpkg.lock", sample("lock-1.toml"));
    let ran = lab.ok("mirror usb --locked mlpkg.lock --keys keys --dry-run --json");
    assert_eq!(ran.json()["files"], 4);
    // Both files are read and compared before an entry is looked for.
    lab.venv(false);
    lab.mlpkg("sync --python env --target node").exits(2).says("it has laptop");
}

#[test]
fn target_1() {
    let lab = Lab::new();
    lab.venv(false);
    publish_core_and_vision(&lab);
    lab.write("env/.mlpkg-target.json", sample("target-1.json"));
    let mut install = lab.mlpkg("install core --python env");
    install.env_remove("MLPKG_HOST").exits(0).says("sm_61 with driver 570").says("core 1+cu126");
}

#[test]
fn pip_hook_1() {
    let lab = Lab::new();
    lab.venv(false);
    lab.write("env/mlpkg-hook.json", sample("pip-hook-1.json"));
    lab.write("env/pip.conf", sample("pip-hook-1.conf"));
    lab.publish(&Wheel::new("demo", "1").save(&lab, "."));
    lab.ok("install demo --python env");
    assert!(lab.read("env/mlpkg-constraints.txt").contains("torch<=2.7.1"));
    lab.ok("hook pip --python env --remove");
    assert!(!lab.path("env/pip.conf").exists());
}

#[test]
fn pip_hook_1_gives_way_to_the_new_one_and_the_users_lines_stay() {
    let lab = Lab::new();
    lab.venv(false);
    lab.write("env/mlpkg-hook.json", sample("pip-hook-1.json"));
    let conf = sample("pip-hook-1.conf").replace("[install]\n", "[install]\ncompile = no\n")
        + "#mlpkg# constraint = own.txt\n";
    lab.write("dotfiles/pip.conf", conf);
    std::os::unix::fs::symlink("../dotfiles/pip.conf", lab.path("env/pip.conf")).unwrap();
    lab.ok("hook pip --python env");
    assert_eq!(lab.read("dotfiles/pip.conf"), "[install]\ncompile = no\nconstraint = own.txt\n");
    assert!(lab.path("env/pip.conf").is_symlink() && lab.read("env/mlpkg-hook.json").starts_with(r#"{"format":2"#));
}

#[test]
fn pip_hook_2() {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1").save(&lab, "."));
    let before = lab.snapshot();
    lab.write("env/mlpkg-hook.json", sample("pip-hook-2.json"));
    lab.write(lab.site().join("mlpkg-hook.pth"), sample("pip-hook-2.pth"));
    lab.ok("install demo --python env");
    assert!(lab.read("env/mlpkg-constraints.txt").contains("torch<=2.7.1"));
    lab.ok("uninstall demo --python env");
    lab.ok("hook pip --python env --remove");
    assert_eq!(lab.snapshot(), before);
}

#[test]
fn archive_list_1() {
    let lab = Lab::new();
    lab.command("tar").arg("-xf").arg(repository().join("tests/formats/mirror-1.tar.gz")).exits(0);
    lab.write("list.json", sample("archive-list-1.json"));
    lab.ok("mirror mirror --archive update.tar --since list.json");
    let packed = lab.command("tar").args(["-tf", "update.tar"]).exits(0).stdout;
    assert_eq!(packed, "mirror\nmirror/.mlpkg-archive.json\n");
}

#[test]
fn shared_cache_1() {
    let lab = Lab::new();
    lab.venv(false);
    lab.write("home/config/settings.toml", sample("settings-1-shared-cache.toml"));
    for (folder, file) in [(".", "shared-cache-1.tar.gz"), ("home/config", "registry-1.tar.gz")] {
        lab.command("tar").args(["-C", folder, "-xf"]).arg(repository().join("tests/formats").join(file)).exits(0);
    }
    lab.write("home/config/registries/lab/root.json", lab.read("home/config/reg/root.json"));
    fs::remove_dir_all(lab.path("home/config/reg/blobs")).unwrap();
    lab.ok("install demo --python env");
    assert_eq!(lab.python("import demo; print(demo.VERSION)"), "1.0");
}

#[test]
fn pip_hook_2_with_a_vendors_file() {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1").save(&lab, "."));
    lab.write("env/mlpkg-hook.json", sample("pip-hook-2-vendor.json"));
    lab.write(lab.site().join("mlpkg-hook.pth"), sample("pip-hook-2.pth"));
    lab.ok("install demo --python env");
    let constraints = lab.read("env/mlpkg-constraints.txt");
    assert!(constraints.contains("--find-links http://127.0.0.1:9/whl/cu126/torch-2.14.0%2Bcu126"), "{constraints}");
    assert!(constraints.contains("torch==2.14.0+cu126"), "{constraints}");
}

#[test]
fn a_stand_in_1_follows_the_build_that_stands_for_it() {
    let lab = Lab::new();
    lab.venv(false);
    let archive = repository().join("tests/formats/stand-in-1.tar.gz");
    lab.command("tar").arg("-C").arg(lab.site()).arg("-xf").arg(archive).exits(0);
    lab.ok("verify --python env");
    for (name, device) in [("engine", "cpu"), ("engine_gpu", "gpu")] {
        Wheel::new(name, "2").file("engine/__init__.py", format!("DEVICE = {device:?}")).save(&lab, "pypi");
    }
    lab.ok("install engine-gpu==2 --python env");
    assert_eq!(lab.installed(), ["engine-2", "engine_gpu-2"]);
}

#[test]
fn a_format_may_be_typed_as_a_string() {
    let lab = Lab::new();
    lab.write("home/config/settings.toml", "format = \"1\"\ncatalog = false\n");
    lab.mlpkg("resolve mxnet@1.9+cpu --offline").exits(3);
    lab.write("home/config/settings.toml", "format = \"2\"\n");
    lab.mlpkg("registry list").exits(1).says("it has format 2");
}
