//! The pages of `registry serve`, in Chromium. Its screenshots stay in `target/tmp/pages/` for a person to look at.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use crate::support::{
    Exits, Lab,
    fatbin::{PTX, SASS, compile, container},
    page::text_of,
    wheel::Wheel,
};

const QUIET: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1280,900 --dump-dom";

/// The page as the browser has it after running its script.
fn shown(lab: &Lab, url: &str, picture: &str) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pages");
    let profile = tempfile::tempdir().unwrap();
    fs::create_dir_all(&folder).unwrap();
    let is_root = profile.path().metadata().unwrap().uid() == 0;
    let mut browser = lab.command("chromium");
    browser.args(QUIET.split_whitespace()).args(is_root.then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", profile.path().display()));
    browser.arg(format!("--screenshot={}/{picture}.png", folder.display())).arg(url).exits(0).stdout
}

fn published(summary: &str) -> Lab {
    let lab = Lab::new();
    let library = compile(&lab.path("c"), "libdemo.so", "", &container(&[(SASS, 60, 0), (PTX, 80, 0)]), &[]);
    let wheels =
        [Wheel::new("demo", "1+cu115").file("demo/libdemo.so", library).summary(summary), Wheel::new("other", "2")];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_what_fits_and_runs_no_markup() {
    let lab = published("<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>");
    let server = lab.serve("reg");
    let page = |path: &str, picture| shown(&lab, &format!("{}/{path}", server.url()), picture);

    let found = page("?q=DEMO", "search");
    assert!(found.contains("packages/demo") && !found.contains("packages/other"), "{found}");
    assert!(found.contains("<title>mlpkg registry</title>") && found.contains("&lt;script&gt;"), "{found}");

    let fits = page("packages/demo?gpu=GTX+1080&driver=535.183", "fits");
    assert!(text_of(&fits, "build").unwrap() == "1+cu115" && fits.contains("450.80.02"), "{fits}");
    assert_eq!(fits.matches("<pre").count(), fits.matches(">Copy</button>").count());
    let cells: Vec<_> = fits.split("<td class=\"gpu ").skip(1).filter_map(|cell| cell.split('"').next()).collect();
    assert_eq!(cells[..5], ["no", "yes", "no", "no", "ptx"], "Maxwell to Ampere");
    let refused = page("packages/demo?gpu=GTX+1080&driver=418.39", "old-driver");
    assert!(refused.contains("[driver]") && text_of(&refused, "command").is_none(), "{refused}");
    assert!(!lab.read("serve.log").contains("/x "));
}

#[test]
#[ignore = "needs Chromium"]
fn the_commands_of_a_page_install_in_a_fresh_home() {
    let site = published("");
    site.write("token", "s3cret\n");
    for (flags, login) in [("", ""), ("--token-file token", "me:s3cret@")] {
        let server = site.serve(&format!("reg {flags}"));
        let page = shown(
            &site,
            &format!("http://{login}{}/packages/demo?gpu=GTX+1080&driver=535", server.address),
            "commands",
        );
        let commands =
            Vec::from_iter(["token", "get", "trust", "command"].into_iter().filter_map(|id| text_of(&page, id)));
        assert!(!page.contains("s3cret") && commands.len() == 3 + usize::from(!login.is_empty()), "{page}");

        let user = Lab::new();
        user.write("pasted.sh", commands.join("\n"));
        let mut shell = user.command("sh");
        shell.args(["-c", "! command -v mlpkg && echo s3cret | sh -e pasted.sh"]).env("HOME", user.path(""));
        shell.env_remove("MLPKG_HOME").env_remove("XDG_CONFIG_HOME").env_remove("XDG_CACHE_HOME");
        shell.env("no_proxy", "127.0.0.1").exits(0).says("Installed demo 1+cu115");
        user.command("demo-env/bin/python").args(["-c", "import demo"]).exits(0);
    }
}
