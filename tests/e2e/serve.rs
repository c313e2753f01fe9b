//! `registry serve`. The tests on real packages give it pip, uv, R and a browser.

use std::{
    fs,
    io::{self, Read},
    net::TcpStream,
    thread,
};

use serde_json::Value;

use crate::{
    registry::{INSTALL, published},
    support::{
        Exits, Lab,
        daemon::wait_until,
        wheel::{Wheel, noise},
    },
};

fn first_blob(lab: &Lab) -> (String, Vec<u8>) {
    let file = lab.files("reg/blobs").remove(0);
    (format!("GET /{}", file.strip_prefix(lab.path("reg")).unwrap().display()), fs::read(file).unwrap())
}

#[test]
fn files_come_with_ranges_tags_and_cache_headers() {
    let lab = published();
    let (server, (blob, bytes)) = (lab.serve("reg"), first_blob(&lab));
    let whole = server.ask(&blob, &[]);
    assert!(whole.body == bytes && whole.header("cache-control").contains("immutable"));
    let part = server.ask(&blob, &["Range: bytes=10-19"]);
    assert_eq!((part.status, &part.body[..]), (206, &bytes[10..20]));
    assert_eq!(server.ask(&blob, &["Range: bytes=9000000-"]).status, 416);
    assert_eq!(server.ask(&blob, &[&format!("If-None-Match: {}", whole.header("etag"))]).status, 304);
    let head = server.ask(&blob.replace("GET", "HEAD"), &[]);
    assert_eq!((head.header("content-length"), head.body.len()), (bytes.len().to_string().as_str(), 0));
    assert_eq!(server.ask(&blob.replace("GET", "DELETE"), &[]).status, 405);

    let timestamp = server.ask("GET /metadata/timestamp.json", &[]);
    assert_eq!(timestamp.header("cache-control"), "no-cache");
    let known = format!("If-None-Match: {}", timestamp.header("etag"));
    assert_eq!(server.ask("GET /metadata/timestamp.json", &[&known]).status, 304);
    lab.publish(&Wheel::new("later", "1").save(&lab, "."));
    assert_eq!(server.ask("GET /metadata/timestamp.json", &[&known]).status, 200);
    assert!(server.page("/").contains("The later library") && server.page("/health").contains("\"ok\""));
    assert!(lab.read("serve.log").contains(&format!("\"{blob} HTTP/1.1\" 206 10")));
}

#[test]
fn nothing_outside_the_registry_can_be_read() {
    let lab = published();
    lab.write("secret.json", "hidden");
    lab.write("reg/metadata/stray.key", "hidden");
    std::os::unix::fs::symlink(lab.path("secret.json"), lab.path("reg/metadata/link.json")).unwrap();
    std::os::unix::fs::symlink(lab.path(""), lab.path("reg/targets/up")).unwrap();
    let server = lab.serve("reg");
    for path in [
        "/../secret.json",
        "/metadata/../../secret.json",
        "/metadata/%2e%2e/%2e%2e/secret.json",
        "/metadata/..%2f..%2fsecret.json",
        "/metadata/..\\..\\secret.json",
        "/files/../../secret.json",
        "//secret.json",
        "/metadata/link.json",
        "/targets/up/secret.json",
        "/metadata/stray.key",
        "/metadata/",
        "/.lock",
    ] {
        let answer = server.ask(&format!("GET {path}"), &[]);
        assert!([400, 404].contains(&answer.status) && answer.body != b"hidden", "{path}: {}", answer.status);
    }
}

#[test]
fn markup_stays_text() {
    let lab = Lab::new();
    let markup = "\"><script>alert(1)</script>";
    lab.publish(&Wheel::new("demo", "1").summary(markup).save(&lab, "."));
    lab.ok(&format!("registry yank reg demo --keys keys --reason {markup}"));
    let server = lab.serve("reg");
    for path in ["/", "/packages/demo", "/simple/demo/", "/?q=%3Cscript%3E", "/packages/demo?driver=%3Cscript%3E"] {
        let page = String::from_utf8(server.ask(&format!("GET {path}"), &[]).body).unwrap();
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script>"), "{path}: {page}");
    }
}

#[test]
fn pips_index_is_html_or_json() {
    let lab = published();
    let server = lab.serve("reg");
    assert_eq!(server.ask("GET /simple/Demo/", &[]).header("location"), "../demo/");
    assert_eq!(server.ask("GET /simple/absent/", &[]).status, 404);
    let answer = server.ask("GET /simple/demo/", &["Accept: application/vnd.pypi.simple.v1+json, text/html; q=0.1"]);
    let file = serde_json::from_slice::<Value>(&answer.body).unwrap()["files"][0].clone();
    let wheel = server.ask(&format!("GET {}", &file["url"].as_str().unwrap()["../..".len()..]), &[]).body;
    assert!(wheel == fs::read(lab.path("demo-1.0-py3-none-any.whl")).unwrap());
    assert!(server.page("/simple/demo/").contains(&format!("#sha256={}", mlpkg_index::Sha256::of(wheel))));
}

#[test]
fn a_token_guards_all_but_the_health_route() {
    let lab = published();
    lab.write("token", "s3cret\n");
    let server = lab.serve("reg --token-file token");
    for path in ["/", "/simple/", "/root.json", "/absent"] {
        assert_eq!(server.ask(&format!("GET {path}"), &["Authorization: Bearer s3cre"]).status, 401);
    }
    server.page("/health");
    let add = format!("registry add lab {} --root reg/root.json", server.url());
    lab.ok(&add);
    lab.untouched(&mut lab.mlpkg(INSTALL), 1).says("--token-file");
    lab.ok(&format!("{add} --token-file token"));
    lab.ok(INSTALL);
    lab.ok(&add.replace("//", "//anyone:s3cret@"));
    lab.ok("registry check lab");
    assert!(!lab.read("serve.log").contains("s3cret"));
}

#[test]
fn two_hundred_downloads_fit_in_100_mb_and_outlive_a_shutdown() {
    let lab = Lab::new();
    lab.publish(&Wheel::new("demo", "1").file("demo/data", noise(8 << 20)).save(&lab, "."));
    let (server, (blob, bytes)) = (lab.serve("reg"), first_blob(&lab));
    // Each has begun before any is read on, so that all are held at once.
    let mut streams: Vec<_> = (0..200).map(|_| server.send(&blob, &[])).collect();
    for stream in &mut streams {
        stream.read_exact(&mut [0; 100_000]).unwrap();
    }
    let finish =
        |mut stream: TcpStream| assert!(io::copy(&mut stream, &mut io::sink()).unwrap() + 100_000 > bytes.len() as u64);
    thread::scope(|scope| streams.drain(1..).for_each(|stream| _ = scope.spawn(|| finish(stream))));
    assert!(server.peak_memory() < 100_000_000, "{}", server.peak_memory());

    server.terminate();
    wait_until(|| TcpStream::connect(&server.address).is_err());
    finish(streams.remove(0));
    assert_eq!(server.exit_code(), Some(0));
    lab.mlpkg("registry serve pypi").exits(1).says("not a registry");
}

#[test]
fn a_thousand_stalled_downloads_keep_nobody_out() {
    mlpkg_system::files::allow_open(4096);
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1").file("demo/data", noise(8 << 20)).save(&lab, "."));
    let blob = first_blob(&lab).0;
    // With few files allowed, it must drop some of them.
    for open_files in [4096, 1024] {
        let server = lab.serve_within(open_files, "reg");
        let stalled = Vec::from_iter((0..1000).map(|_| server.send(&blob, &[])));
        server.page("/health");
        lab.ok(&format!("registry add lab {} --root reg/root.json", server.url()));
        lab.ok(&format!("{INSTALL} --no-cache --reinstall"));
        assert!(server.peak_memory() < 300_000_000, "{}", server.peak_memory());
        drop(stalled);
    }
}

#[test]
fn cran_offers_each_platform_its_own_builds() {
    let lab = Lab::new();
    let builds = [("plain", ""), ("native", "x86_64-conda-linux-gnu"), ("native", "aarch64-apple-darwin20")];
    for (number, (name, platform)) in builds.into_iter().enumerate() {
        let description = format!("Package: {name}\nVersion: 1.{number}\nBuilt: R 4.5.0; {platform}; 2026; unix\n");
        lab.write(format!("{name}/DESCRIPTION"), description);
        lab.command("tar").args(["-czf", "package.tar.gz", name]).exits(0);
        lab.publish("package.tar.gz");
    }
    let server = lab.serve("reg");
    let versions = |folder: &str| {
        let index = server.page(&format!("/cran/{folder}/PACKAGES"));
        Vec::from_iter(index.lines().filter_map(|line| line.strip_prefix("Version: "))).join(" ")
    };
    assert_eq!(versions("x86_64-pc-linux-gnu/src/contrib"), "1.0 1.1");
    assert_eq!(versions("aarch64-apple-darwin23/src/contrib"), "1.0 1.2");
    assert_eq!(versions("x86_64-w64-mingw32/src/contrib"), "1.0");
    assert_eq!(versions("src/contrib"), "1.0");
    assert_eq!(server.ask("GET /cran/x86_64-w64-mingw32/bin/windows/contrib/4.5/PACKAGES", &[]).status, 200);
}
