//! `mirror`, on small wheels.

use std::fs;

use crate::{
    registry::{INSTALL, flip_a_byte, published, served},
    support::{
        Exits, Lab,
        server::{Reply, Server},
        wheel::Wheel,
    },
};

/// Leaves `mirror` as the one registry of an empty home, and pip with nothing.
pub(crate) fn switch_to(lab: &Lab, mirror: &str, root: &str) {
    for folder in ["home", "pypi"] {
        fs::remove_dir_all(lab.path(folder)).unwrap();
    }
    lab.ok(&format!("registry add site {mirror} --root {root}"));
}

#[test]
fn a_copy_keeps_its_signatures_and_moves_only_what_is_new() {
    let lab = published();
    let server = served(&lab, |_, _| Reply::Normal);
    let planned = lab.ok("mirror copy --registry lab --dry-run --json").json();
    assert!(!lab.path("copy").exists());
    let copied = lab.ok("mirror copy --registry lab --json").json();
    assert_eq!((&planned["bytes"], &copied["files"], server.requests("blobs").len()), (&copied["bytes"], &2.into(), 2));
    lab.ok("mirror copy --registry lab").says("Nothing to transfer").says("original signatures, which expire on");
    lab.publish(&Wheel::new("demo", "1.1").save(&lab, "."));
    lab.ok("mirror copy --registry lab --archive copy.tar").says("Transferred 2 files");
    assert_eq!(server.requests("blobs").len(), 4);
    lab.mlpkg("mirror copy demo@1.0 --registry lab").exits(2).says("is a whole copy");

    fs::remove_dir_all(lab.path("copy")).unwrap();
    lab.command("tar").args(["-xf", "copy.tar"]).exits(0);
    switch_to(&lab, "copy", "reg/root.json");
    lab.ok("registry check site");
    lab.ok(INSTALL).says("demo 1.1");
}

#[test]
fn a_filtered_copy_offers_only_what_it_holds() {
    let lab = published();
    lab.publish(&[Wheel::new("demo", "1.1"), Wheel::new("other", "1")].map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab.mlpkg("mirror copy demo@3 --registry lab").exits(3);
    lab.ok("mirror copy demo@1.0 --registry lab");
    assert_eq!(lab.files("copy/blobs").len(), 2);
    switch_to(&lab, "copy", "reg/root.json");
    lab.ok("registry check site");
    lab.mlpkg("resolve other").exits(3).says("[not-mirrored]");
    lab.ok(INSTALL).says("demo 1.0");
}

#[test]
fn given_keys_a_copy_is_signed_anew() {
    let lab = published();
    lab.mlpkg("mirror copy --registry reg").exits(2).says("--root");
    lab.ok("mirror copy --registry reg --root reg/root.json --keys site-keys").says("With your keys");
    lab.mlpkg("registry add old copy --root reg/root.json").exits(4);
    lab.mlpkg("mirror copy --registry lab").exits(1).says("another registry");
    switch_to(&lab, "copy", "site-keys/root.json");
    lab.ok(INSTALL);
}

#[test]
fn a_cut_mirror_goes_on_and_a_changed_file_is_never_copied() {
    let lab = published();
    let server = served(&lab, |path, earlier| match (path.starts_with("blobs"), earlier) {
        (true, 0) => Reply::Cut(50_000),
        (true, 1) => Reply::Status(404),
        _ => Reply::Normal,
    });
    lab.mlpkg("mirror copy --registry lab").exits(1);
    assert!(!lab.path("copy/metadata").exists());
    while lab.mlpkg("mirror copy --registry lab").output().unwrap().status.code() == Some(1) {
        assert!(server.requests("blobs").len() < 6);
    }
    assert_eq!(server.requests("blobs").iter().filter(|from| **from == 0).count(), 2);
    lab.ok("registry check copy");
    flip_a_byte(&lab, "reg/blobs");
    lab.mlpkg("mirror second --registry lab").exits(4);
    assert!(!lab.path("second/blobs").exists());
}

#[test]
fn a_mirror_of_requests_holds_their_dependencies() {
    let lab = Lab::new();
    lab.venv(true);
    for wheel in [
        Wheel::new("helper", "1").requires("deeper"),
        Wheel::new("helper", "2"),
        Wheel::new("deeper", "1"),
        Wheel::new("unused", "1"),
    ] {
        wheel.save(&lab, "pypi");
    }
    lab.publish(&Wheel::new("demo", "1").requires("helper<2").requires("unused; os_name == 'nt'").save(&lab, "."));
    lab.mlpkg("mirror usb demo").exits(2).says("--keys");
    lab.mlpkg("mirror usb demo --keys usb/keys").exits(2).says("inside the registry");
    lab.ok("mirror usb demo --keys site-keys --dry-run").says("Would transfer 4 files");
    assert!(!lab.path("usb").exists() && !lab.path("site-keys").exists());
    lab.ok("mirror usb demo --keys site-keys").says("Transferred 4 files");
    lab.mlpkg("mirror usb demo --keys site-keys").env("PIP_FIND_LINKS", "").exits(0).says("Nothing to transfer");
    lab.mlpkg("mirror usb demo --keys keys").exits(4);

    switch_to(&lab, "usb", "usb/root.json");
    lab.ok(INSTALL);
    assert_eq!(lab.python("import demo, deeper, helper; print(helper.VERSION)"), "1");
    lab.ok("mirror onward demo --keys other-keys").says("Transferred 4 files");
}

#[test]
fn a_dependency_that_is_a_package_comes_along_in_the_version_needed() {
    let lab = published();
    lab.publish(
        &[Wheel::new("demo", "2"), Wheel::new("app", "1").requires("demo<2")]
            .map(|wheel| wheel.save(&lab, "."))
            .join(" "),
    );
    assert!(!lab.ok("mirror usb demo app --keys site-keys").says("demo 1.0+cpu").stdout.contains("demo 2"));
    lab.ok("mirror usb demo@2 app --keys site-keys").says("demo 1.0+cpu").says("demo 2+cpu").says("of their own");
    assert_eq!(
        lab.ok("mirror copy app --registry lab --json").json()["contents"],
        serde_json::json!(["app 1+cpu", "demo 1.0+cpu"])
    );
}

#[test]
fn signing_anew_changes_no_release_and_says_where_it_departs_from_its_source() {
    let lab = published();
    lab.ok("registry init own --keys own-keys");
    let wheels = [Wheel::new("demo", "1.0"), Wheel::new("demo", "0.9")].map(|wheel| wheel.save(&lab, "."));
    lab.ok(&format!("registry publish own {} --keys own-keys", wheels.join(" ")));
    let ran = lab.ok("mirror own --registry lab --keys own-keys");
    lab.paste(ran.says("1.0+cpu stays as it was published").says("0.9+cpu stays, though"), "mlpkg registry remove");
    lab.ok("registry yank own demo@1.0 --keys own-keys");
    lab.paste(&lab.ok("mirror own --registry lab --keys own-keys"), "mlpkg registry yank");
    switch_to(&lab, "own", "own/root.json");
    lab.ok(INSTALL);
    assert!(!lab.site().join("demo/data").exists());
}

#[test]
fn only_a_registry_that_was_added_as_filtered_is_believed_to_be() {
    let lab = published();
    lab.write("reg/partial.json", r#"{"format": 1, "blobs": []}"#);
    lab.ok("resolve demo");
    fs::remove_dir_all(lab.path("reg/blobs")).unwrap();
    lab.mlpkg("registry check lab").exits(1);
    lab.mlpkg("mirror copy --registry lab --keys site-keys").exits(1);
    lab.ok("registry check reg").says("filtered copy, without 2");
}

#[test]
fn a_filtered_copy_works_offline_and_grows_by_an_archive() {
    let lab = published();
    lab.publish(&Wheel::new("demo", "2").save(&lab, "."));
    let update = |filter: &str| {
        lab.ok(&format!("mirror out/copy {filter} --registry reg --root reg/root.json --archive copy.tar"));
        assert!(lab.command("tar").args(["-xvf", "copy.tar"]).exits(0).stdout.ends_with("timestamp.json\n"));
    };
    update("demo@1");
    let server = Server::start(lab.path("copy"), |_, _| Reply::Normal);
    switch_to(&lab, &server.url, "reg/root.json");
    lab.ok("resolve demo").says("demo 1.0");
    lab.ok("resolve demo --offline").says("demo 1.0");
    update("");
    lab.ok("resolve demo").says("demo 2");
}

#[test]
fn an_install_from_a_mirror_leaves_no_unpacked_wheel_with_uv() {
    let lab = Lab::new();
    Wheel::new("plain", "1+local").file("plain/payload.txt", "data").save(&lab, "pypi");
    lab.publish(&Wheel::new("demo", "1").requires("plain").save(&lab, "."));
    lab.ok("mirror usb demo --keys usb-keys");
    switch_to(&lab, "usb", "usb/root.json");
    lab.ok("cache clean");
    let installed = lab.ok("install demo --python env --create --offline");
    assert_eq!(installed.says("+ plain 1+local").stderr.matches("Fetching plain").count(), 1, "{}", installed.stderr);
    assert!(lab.files("home/cache/v1/uv-cache").iter().all(|path| !path.ends_with("payload.txt")));
    let refusal = lab.mlpkg("install absent --python env --offline").exits(1);
    lab.paste(refusal.says("the registry `site` lacks absent"), "mlpkg host");
    lab.mlpkg("install plain==2 --python env --offline").exits(1).says("lacks something that this needs");
}
