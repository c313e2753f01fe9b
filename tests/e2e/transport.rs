//! Reads over HTTP from servers that misbehave, redirect or want credentials.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use crate::{
    registry::{INSTALL, published, served},
    support::{
        Exits, Lab,
        server::{Reply, Server},
        wheel::Wheel,
    },
};

#[test]
fn server_errors_are_retried_and_cut_downloads_resume() {
    let lab = published();
    let server = served(&lab, |path, earlier| match earlier {
        0 => Reply::Status(503),
        _ if path.starts_with("blobs") => Reply::Cut(40_000),
        _ => Reply::Normal,
    });
    lab.ok(INSTALL);
    assert_eq!(server.requests("blobs"), [0, 0, 40_000, 80_000, 120_000, 160_000, 200_000, 240_000, 280_000]);
}

#[test]
fn a_download_goes_on_in_the_next_run_even_where_ranges_are_ignored() {
    let lab = published();
    let server = served(&lab, |path, earlier| match (path.starts_with("blobs"), earlier) {
        (true, 0) => Reply::Cut(50_000),
        (true, 1) => Reply::Status(404),
        _ => Reply::IgnoreRange,
    });
    lab.untouched(&mut lab.mlpkg(INSTALL), 1).says("404");
    lab.ok(INSTALL);
    assert_eq!(server.requests("blobs"), [0, 50_000, 50_000]);
}

#[test]
fn endless_answers_are_cut_off() {
    for endless in ["blobs", "targets/", "timestamp", "snapshot", "bin-"] {
        let lab = published();
        let is_added = Arc::new(AtomicBool::new(false));
        let is_hostile = is_added.clone();
        let _server = served(&lab, move |path, _| match path.contains(endless) && is_hostile.load(Ordering::Relaxed) {
            true => Reply::Endless,
            false => Reply::Normal,
        });
        lab.publish(&Wheel::new("demo", "2").save(&lab, "."));
        is_added.store(true, Ordering::Relaxed);
        lab.untouched(&mut lab.capped(INSTALL), 4);
    }
}

#[test]
fn ctrl_c_ends_a_stalled_download() {
    let lab = published();
    let server = served(&lab, |path, _| if path.starts_with("blobs") { Reply::Stall } else { Reply::Normal });
    let before = lab.snapshot();
    assert_eq!(lab.signal_when(&mut lab.mlpkg(INSTALL), "INT", || !server.requests("blobs").is_empty()), Some(130));
    assert_eq!(lab.snapshot(), before);
}

#[test]
fn offline_uses_what_was_seen_and_asks_for_nothing() {
    let lab = published();
    let server = served(&lab, |_, _| Reply::Normal);
    lab.ok("resolve demo");
    lab.mlpkg(&format!("{INSTALL} --offline")).exits(1).says("not in the cache");
    lab.ok(INSTALL);
    let requests = server.requests("").len();
    lab.untouched(&mut lab.mlpkg(INSTALL), 0).says("already installed");
    lab.ok("uninstall demo --python env");
    lab.ok(&format!("{INSTALL} --offline")).says("Installed demo");
    assert_eq!(server.requests("").len(), requests);
    lab.publish(&Wheel::new("demo", "1.1").save(&lab, "."));
    lab.ok("search demo");
    lab.mlpkg("resolve demo --offline").exits(1).says("not in the cache");
}

#[test]
fn a_password_in_a_location_is_never_printed() {
    let lab = published();
    let server =
        Server::start(
            lab.path("reg"),
            |path, _| if path.starts_with("blobs") { Reply::Status(401) } else { Reply::Normal },
        );
    let add = format!("registry add lab {} --root reg/root.json", server.url.replace("//", "//me:secret@"));
    for ran in [lab.ok(&add), lab.ok("registry list --json"), lab.mlpkg(INSTALL).exits(1)] {
        assert!(!(ran.says("127.0.0.1").stdout.clone() + &ran.stderr).contains("secret"));
    }
}

#[test]
fn silent_and_trickling_answers_end_in_an_error() {
    for (start, how) in [("metadata/timestamp", Reply::Trickle), ("blobs", Reply::Trickle), ("targets", Reply::Stall)] {
        let lab = published();
        let _server = served(&lab, move |path, earlier| {
            // The first timestamp is for `registry add`.
            if path.starts_with(start) && (earlier > 0 || !path.contains("timestamp")) { how } else { Reply::Normal }
        });
        lab.untouched(lab.mlpkg(INSTALL).env("MLPKG_HTTP_TIMEOUT", "1"), 1).says("the server is too slow");
    }
}

#[test]
fn a_frozen_server_is_refused_once_what_it_serves_expires() {
    let lab = published();
    lab.ok("registry refresh reg --keys keys --expires 1s");
    lab.command("cp").args(["-r", "reg", "frozen"]).exits(0);
    lab.ok("registry refresh reg --keys keys");
    let server = Server::start(lab.path("frozen"), |_, _| Reply::Normal);
    lab.write(
        "home/config/settings.toml",
        format!("format = 1\n[[registry]]\nname = 'lab'\nlocation = '{}'", server.url),
    );
    std::thread::sleep(std::time::Duration::from_millis(1100));
    lab.untouched(&mut lab.mlpkg(INSTALL), 4).says("expired");
}

#[test]
fn a_mix_of_old_and_new_metadata_is_refused() {
    for role in ["snapshot", "bin-"] {
        let lab = published();
        lab.publish(&Wheel::new("demo", "1.1").save(&lab, "."));
        let _server = served(&lab, |_, _| Reply::Normal);
        fs::remove_dir_all(lab.path("home/config/registries/lab/seen")).unwrap();
        let is_newest = |path: &&std::path::PathBuf| path.to_string_lossy().contains(&format!("/3.{role}"));
        for newest in lab.files("reg/metadata").iter().filter(is_newest) {
            fs::copy(newest.to_string_lossy().replace("/3.", "/2."), newest).unwrap();
        }
        lab.untouched(&mut lab.mlpkg(INSTALL), 4).says("changed or damaged");
    }
}

#[test]
fn a_token_goes_to_its_registry_and_not_across_a_redirect() {
    let lab = published();
    let elsewhere = Server::start(lab.path("reg"), |_, _| Reply::Normal);
    let port = elsewhere.url.rsplit(':').next().unwrap().parse().unwrap();
    let server =
        Server::start(
            lab.path("reg"),
            move |path, _| if path.starts_with("blobs") { Reply::Redirect(port) } else { Reply::Normal },
        );
    lab.write("token", "\u{feff}s3cret\r\n");
    let add = format!("registry add lab {} --root reg/root.json --token-file token", server.url);
    for line in [&add, "registry list --json", INSTALL] {
        let ran = lab.ok(line);
        assert!(!(ran.stdout + &ran.stderr + &lab.read("home/config/settings.toml")).contains("s3cret"));
    }
    assert!(server.heads.lock().unwrap().iter().all(|head| head.contains("authorization: Bearer s3cret")));
    let redirected = elsewhere.heads.lock().unwrap();
    assert!(redirected.len() == 1 && !redirected[0].contains("authorization"), "{redirected:?}");
}

#[test]
fn a_proxy_is_used_unless_no_proxy_names_the_host() {
    let lab = published();
    let direct = served(&lab, |_, _| Reply::Normal);
    let proxy = Server::start(lab.path("reg"), |_, _| Reply::Normal);
    let with_proxy = |line: &str, exceptions: &str| {
        let names = ["HTTP_PROXY", "http_proxy"].map(|name| (name, proxy.url.as_str()));
        lab.mlpkg(line).envs(names).envs(["NO_PROXY", "no_proxy"].map(|name| (name, exceptions))).exits(0)
    };
    with_proxy("resolve demo", "127.0.0.1");
    assert!(proxy.requests("").is_empty());
    with_proxy(INSTALL, "");
    assert_eq!((proxy.requests("blobs").len(), direct.requests("blobs").len()), (1, 0));
}

#[test]
fn a_buckets_own_endpoint_and_the_wish_for_no_signature_count() {
    let lab = Lab::new();
    let [named, other] = [(); 2].map(|()| Server::start(lab.path("pypi"), |_, _| Reply::Normal));
    for (skips, is_signed) in [("false", true), ("true", false)] {
        let mut check = lab.mlpkg(&format!("registry check s3://bucket/reg?endpoint={}", named.url));
        check.envs([
            ("AWS_ACCESS_KEY_ID", "tester"),
            ("AWS_SECRET_ACCESS_KEY", "s3cret"),
            ("AWS_SKIP_SIGNATURE", skips),
        ]);
        check.env("AWS_ENDPOINT_URL_S3", &other.url).exits(1);
        let heads = std::mem::take(&mut *named.heads.lock().unwrap());
        assert_eq!(heads[0].contains("authorization"), is_signed);
    }
    assert!(other.heads.lock().unwrap().is_empty());
}

#[test]
fn a_busy_server_is_left_alone_for_as_long_as_it_asks() {
    let lab = published();
    let first = std::sync::OnceLock::new();
    // It holds an early request against the client.
    let _server = served(&lab, move |path, earlier| match (path.starts_with("blobs"), earlier) {
        (false, _) => Reply::Normal,
        (true, _) if first.get_or_init(std::time::Instant::now).elapsed().as_secs() >= 2 => Reply::Normal,
        (true, 0) => Reply::Busy("2"),
        (true, _) => Reply::Status(403),
    });
    lab.ok(INSTALL);
    let later = Reply::Busy("Fri, 31 Dec 2100 23:59:59 GMT");
    let server = served(&lab, move |path, _| if path.starts_with("blobs") { later } else { Reply::Normal });
    lab.mlpkg(&format!("{INSTALL} --no-cache --reinstall")).exits(1).says("the server is busy, and asks to wait");
    assert_eq!(server.requests("blobs").len(), 1);
}
