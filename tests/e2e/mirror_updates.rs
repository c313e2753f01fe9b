//! What a mirror serves to other tools, and what keeping it up to date costs.

use serde_json::Value;

use crate::support::{
    Exits, Lab,
    server::{Reply, Server},
    source::Source,
    wheel::{Wheel, noise},
};

const AS_JSON: [&str; 1] = ["Accept: application/vnd.pypi.simple.v1+json"];

#[test]
fn simple_has_all_of_a_lock_with_metadata_and_times() {
    let lab = Lab::new();
    lab.publish(&Wheel::new("own", "1").requires("pandas").save(&lab, "."));
    Wheel::new("pandas", "2").save(&lab, "pypi");
    Source::new("built", "1").save_sdist(&lab, "pypi");
    lab.write("mlpkg.toml", "packages = ['own', 'built']");
    lab.ok("lock");
    lab.ok("mirror usb --locked mlpkg.lock --keys site");
    let server = lab.serve("usb");
    let file_of = |name: &str| {
        let page: Value = serde_json::from_slice(&server.ask(&format!("GET /simple/{name}/"), &AS_JSON).body).unwrap();
        page["files"][0].clone()
    };
    let own = file_of("own");
    assert!(
        server
            .page(&format!("{}.metadata", &own["url"].as_str().unwrap()["../..".len()..]))
            .contains("Requires-Dist: pandas")
    );
    assert_eq!([&own["core-metadata"], &file_of("built")["core-metadata"]], [true, false]);
    lab.command("find").args(["usb/blobs", "-type", "f", "-exec", "touch", "-d", "2001-01-01", "{}", "+"]).exits(0);
    lab.ok("mirror usb --locked mlpkg.lock --keys site");
    assert_eq!(file_of("own")["upload-time"], own["upload-time"]);

    lab.write("wanted.txt", "own");
    let uv = |date: &str, code| {
        let line =
            format!("pip compile wanted.txt --no-cache --exclude-newer {date} --index-url {}/simple/", server.url());
        lab.command("uv").args(line.split(' ')).exits(code)
    };
    uv("2999-01-01", 0).says("pandas==2");
    assert!(!lab.read("serve.log").contains(".whl HTTP"));
    uv("2002-01-01", 1);
    lab.venv(true);
    let mut pip = lab.command("env/bin/python");
    pip.args(["-m", "pip", "install", "own", "built", "--no-cache-dir", "-i", &format!("{}/simple/", server.url())]);
    pip.env_remove("PIP_NO_INDEX").env_remove("PIP_FIND_LINKS").exits(0);

    lab.ok("registry add usb usb --root usb/root.json");
    lab.ok("search PANDAS").says("The pandas library");
    lab.ok("search own_cu120").says("The own library");
    assert!(
        server.page("/?q=pandas").contains("packages/pandas") && server.page("/packages/pandas").contains("pandas-2-")
    );
}

#[test]
fn a_mirror_keeps_the_upload_time_of_its_index() {
    let lab = Lab::new();
    let wheel = Wheel::new("dated", "1").save(&lab, "www/dated");
    let hash = mlpkg_system::files::hash(&lab.path(&wheel)).unwrap().0;
    let link = format!(
        "<a href='dated-1-py3-none-any.whl#sha256={hash}' data-upload-time='2020-02-03T04:05:06Z'>dated-1-py3-none-any.whl</a>"
    );
    lab.write("www/dated/index.html", link);
    let index = Server::start(lab.path("www"), |_, _| Reply::Normal);
    lab.mlpkg(&format!("mirror usb dated -i {}/ --keys site", index.url)).env_remove("PIP_NO_INDEX").exits(0);
    assert!(lab.serve("usb").page("/simple/dated/").contains("data-upload-time=\"2020-02-03T04:05:06Z\""));
}

#[test]
fn an_update_holds_only_what_is_new() {
    let lab = Lab::new();
    Wheel::new("large", "1").file("large/data", noise(3 << 20)).save(&lab, "pypi");
    Wheel::new("small", "1").file("small/data", noise(81_000)).save(&lab, "pypi");
    lab.write("far/.keep", "");
    let unpack = |file: &str| lab.command("tar").args(["-C", "far", "-xf", file]).exits(0);
    lab.ok("mirror usb large --keys site --archive one.tar").says("--since one.tar");
    unpack("one.tar");
    lab.mlpkg("mirror usb large small --keys site --archive one.tar --since one.tar").exits(2);
    lab.mlpkg("mirror usb large small --keys site --archive two.tar --since host.json").exits(2);
    let updated = lab.ok("mirror usb large small --keys site --archive two.tar --since one.tar --json").json();
    assert!(updated["files"] == 1 && updated["archive_bytes"].as_u64() < Some(200_000), "{updated}");
    unpack("two.tar");
    lab.ok("registry check far/usb").says("2 files");

    lab.ok("registry publish usb pypi/small-1-py3-none-any.whl --keys site");
    for since in ["two.tar", "far/usb"] {
        lab.ok(&format!("mirror usb --archive three.tar --since {since}"));
        assert!(lab.path("three.tar").metadata().unwrap().len() < 200_000);
    }
    unpack("three.tar");
    lab.ok("registry check far/usb").says("1 package");
}

#[test]
fn superseded_files_are_dropped_on_request() {
    let lab = Lab::new();
    lab.publish(&Wheel::new("own", "1").requires("tool").requires("gone").save(&lab, "."));
    Wheel::new("tool", "1").requires("helper").requires("common").save(&lab, "pypi");
    Wheel::new("apart", "1").requires("common").save(&lab, "pypi");
    for name in ["gone", "helper", "common"] {
        Wheel::new(name, "1").save(&lab, "pypi");
    }
    lab.ok("mirror usb own apart --keys site");
    lab.publish(&Wheel::new("own", "2").requires("tool>=2").save(&lab, "."));
    Wheel::new("tool", "2").save(&lab, "pypi");
    let dropped = ["gone-1", "helper-1", "own-1", "tool-1"].map(|stem| format!("{stem}-py3-none-any.whl"));
    for flags in ["--dry-run", ""] {
        let mut listed =
            lab.ok(&format!("mirror usb own --keys site --upgrade --prune --json {flags}")).json()["dropped"].clone();
        listed.as_array_mut().unwrap().retain(|file| file.as_str().unwrap().ends_with(".whl"));
        assert_eq!(listed, serde_json::json!(dropped));
    }
    lab.ok("registry gc usb --older-than 0s");
    lab.ok("registry check usb").says("5 files");
}

#[test]
fn an_sdist_serves_the_pythons_that_have_no_wheel() {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1").tag("cp27-cp27m-any").save(&lab, "dist"));
    Wheel::new("demo", "9").save(&lab, "pypi");
    lab.mlpkg("install demo --python env").exits(3).says("the registry lab lists demo, so no Python index is asked");

    Source::new("demo", "1").save(&lab, "demo-1");
    lab.write("demo-1/PKG-INFO", "Metadata-Version: 2.2\nName: demo\nVersion: 1\n");
    lab.command("tar").args(["-czf", "dist/demo-1.tar.gz", "demo-1"]).exits(0);
    lab.publish("dist/demo-1-cp27-cp27m-any.whl dist/demo-1.tar.gz").says("Published demo 1 for any Python");
    for name in ["setuptools", "wheel", "ninja"] {
        Wheel::new(name, "1").save(&lab, "pypi");
    }
    lab.ok("install demo --python env");
    assert_eq!(lab.python("import demo; print(demo.VERSION)"), "1");
    lab.write("mlpkg.toml", "packages = ['demo']");
    lab.ok("lock");
    lab.ok("cache clean");
    lab.ok("sync --python second --create").says("demo 1");
    assert!(lab.serve("reg").page("/simple/demo/").contains(">demo-1.tar.gz<"));
    lab.ok("registry yank reg demo --keys keys");
    lab.mlpkg("resolve demo").exits(3).says("from source [yanked]");
}
