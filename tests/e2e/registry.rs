//! Publishing and trust.

use std::{fs, os::unix::fs::PermissionsExt, thread, time::Duration};

use crate::support::{
    Exits, Lab,
    contention::publish_at_once,
    server::{Reply, Server},
    wheel::{Wheel, noise},
};

pub(crate) const INSTALL: &str = "install demo --python env";

pub(crate) fn published() -> Lab {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1.0").file("demo/data", noise(300_000)).save(&lab, "."));
    lab
}

pub(crate) fn served(lab: &Lab, decide: impl Fn(&str, usize) -> Reply + Send + Sync + 'static) -> Server {
    let server = Server::start(lab.path("reg"), decide);
    lab.ok(&format!("registry add lab {} --root reg/root.json", server.url));
    server
}

/// Runs `attack` on a registry in a folder and on one behind a web server.
fn refused(attack: impl Fn(&Lab), words: &str) {
    for over_http in [false, true] {
        let lab = published();
        let _server = over_http.then(|| served(&lab, |_, _| Reply::Normal));
        attack(&lab);
        lab.untouched(&mut lab.mlpkg(INSTALL), 4).says(words);
    }
}

pub(crate) fn flip_a_byte(lab: &Lab, folder: &str) {
    for path in lab.files(folder) {
        let mut bytes = fs::read(&path).unwrap();
        bytes[40] ^= 1;
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn a_wheel_installs_from_a_folder_and_over_http() {
    for over_http in [false, true] {
        let lab = published();
        let server = over_http.then(|| served(&lab, |_, _| Reply::Normal));
        lab.ok(INSTALL);
        assert_eq!(lab.python("import demo; print(demo.VERSION)"), "1.0");
        if let Some(server) = server {
            assert_eq!(
                server.requests("metadata/1.bin").len() + server.requests("metadata/2.bin").len(),
                1,
                "bins are fetched lazily"
            );
        }
    }
}

#[test]
fn a_changed_artifact_is_refused() {
    refused(|lab| flip_a_byte(lab, "reg/blobs"), "not the file that the index vouches for");
}

#[test]
fn a_changed_record_is_refused() {
    refused(|lab| flip_a_byte(lab, "reg/targets/packages"), "sha256 mismatch");
}

#[test]
fn a_lengthened_record_is_refused() {
    let lengthen = |lab: &Lab| {
        let record = &lab.files("reg/targets/packages")[0];
        fs::write(record, fs::read_to_string(record).unwrap() + " ").unwrap();
    };
    refused(lengthen, "longer than");
}

#[test]
fn changed_metadata_is_refused() {
    let extend_life = |lab: &Lab| {
        for bin in lab.files("reg/metadata").iter().filter(|path| path.to_string_lossy().contains("/2.bin")) {
            fs::write(bin, fs::read_to_string(bin).unwrap().replace("\"expires\":\"2", "\"expires\":\"3")).unwrap();
        }
    };
    refused(extend_life, "signature threshold not met");
}

#[test]
fn a_registry_signed_with_other_keys_is_refused() {
    let replace = |lab: &Lab| {
        fs::remove_dir_all(lab.path("reg")).unwrap();
        // Without the memory of the old registry's id, only the keys tell the two apart.
        for seen in lab.files("home").iter().filter(|path| path.ends_with("timestamp.json")) {
            fs::remove_file(seen).unwrap();
        }
        lab.ok("registry init reg --keys other");
        lab.ok("registry publish reg demo-1.0-py3-none-any.whl --keys other");
    };
    refused(replace, "not signed by the keys in the pinned root");
}

#[test]
fn expired_metadata_is_refused_until_it_is_refreshed() {
    let lab = published();
    lab.ok("registry refresh reg --keys keys --expires 1s");
    thread::sleep(Duration::from_millis(1100));
    lab.untouched(&mut lab.mlpkg(INSTALL), 4).says("expired").says("registry refresh");
    lab.ok("registry refresh reg --keys keys");
    lab.ok(INSTALL);
}

#[test]
fn a_rolled_back_index_is_refused_even_after_the_cache_is_cleaned() {
    let roll_back = |lab: &Lab| {
        let old = fs::read(lab.path("reg/metadata/timestamp.json")).unwrap();
        lab.publish(&Wheel::new("demo", "1.1").save(lab, "."));
        lab.ok("resolve demo").says("1.1");
        lab.ok("cache clean");
        lab.write("reg/metadata/timestamp.json", old);
    };
    refused(roll_back, "rollback");
}

#[test]
fn adding_needs_the_right_root() {
    let lab = published();
    lab.ok("registry init other --keys other-keys");
    lab.mlpkg("registry add second reg --root other/root.json").exits(4);
    lab.mlpkg("registry add lab other --root other/root.json").exits(4).says("already pinned");
    lab.mlpkg("registry add second reg --root host.json").exits(4);
    lab.mlpkg("registry add second reg").exits(2);
    assert_eq!(lab.ok("registry list --json").json()["registries"].as_array().unwrap().len(), 1);
    lab.ok("registry remove lab");
    lab.mlpkg("resolve demo").exits(3);
}

#[test]
fn a_publisher_signs_only_what_its_own_keys_vouch_for() {
    let lab = published();
    lab.ok("registry init other --keys other-keys");
    let next = Wheel::new("demo", "1.1").save(&lab, ".");
    lab.mlpkg(&format!("registry publish reg {next} --keys other-keys")).exits(4);
    flip_a_byte(&lab, "reg/targets/packages");
    lab.mlpkg(&format!("registry publish reg {next} --keys keys")).exits(4);
}

#[test]
fn keys_are_private_and_never_served() {
    let lab = published();
    let keys: Vec<_> = lab.files("keys").into_iter().filter(|path| path.extension().unwrap() == "key").collect();
    assert_eq!(
        keys.iter().map(|key| key.metadata().unwrap().permissions().mode() & 0o777).collect::<Vec<_>>(),
        [0o600; 4]
    );
    lab.mlpkg("registry init new --keys new/keys").exits(2).says("inside the registry");
    lab.mlpkg("registry init reg --keys keys").exits(1).says("already a registry");
}

#[test]
fn a_published_release_never_changes() {
    let lab = published();
    lab.publish("demo-1.0-py3-none-any.whl").says("Already published");
    let good = Wheel::new("other", "1").save(&lab, ".");
    let changed = Wheel::new("demo", "1.0").save(&lab, ".");
    lab.mlpkg(&format!("registry publish reg {good} {changed} --keys keys")).exits(1).says("with other contents");
    lab.mlpkg("resolve other").exits(3);
}

#[test]
fn eight_publishers_lose_nothing_and_never_break_a_reader() {
    publish_at_once(&published(), "reg", &[]);
}

#[test]
fn the_variant_comes_from_the_flag_then_the_version_then_the_name() {
    let lab = Lab::new();
    let rows = [
        ("a_cu115", "1+cu126", "--variant cu118-sm61", "a 1+cu118-sm61"),
        ("b_cu115", "1+cu126.sm61", "", "b 1+cu126-sm61"),
        ("c_cu115", "1+g1a2b3c", "", "c 1+cu115-g1a2b3c"),
        ("d_tools", "1", "", "d-tools 1+cpu"),
    ];
    for (name, version, flag, expected) in rows {
        lab.publish(&format!("{} {flag}", Wheel::new(name, version).save(&lab, ".")))
            .says(&format!("Published {expected} "));
    }
}

#[test]
fn a_registry_hides_the_catalog_unless_it_extends_it() {
    let lab = Lab::new();
    lab.publish(&Wheel::new("lightgbm", "1.0").save(&lab, "."));
    lab.mlpkg("resolve lightgbm@4.6")
        .exits(3)
        .says("the registry lab lists lightgbm, which hides the built-in catalog");
    lab.ok("registry add lab reg --root reg/root.json --extends-catalog");
    lab.ok("resolve lightgbm@4.6");
    lab.ok("resolve lightgbm@1");
    assert_eq!(lab.ok("search lightgbm --json").json()["packages"][0]["index"], "lab");
    fs::remove_dir_all(lab.path("reg")).unwrap();
    lab.mlpkg("resolve lightgbm").exits(1).says("cannot use the registry lab");
}
