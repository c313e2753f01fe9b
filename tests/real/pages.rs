//! The pages of `registry serve`, in Chromium. Its screenshots stay in `target/tmp/pages/` for a person to look at.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use crate::support::{
    Exits, Lab,
    fatbin::{PTX, SASS, compile, container},
    wheel::Wheel,
};

const QUIET: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1280,900 --dump-dom";

/// The page as the browser has it after running any script in it.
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

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_what_fits_and_runs_no_markup() {
    let lab = Lab::new();
    let library = compile(&lab.path("c"), "libdemo.so", "", &container(&[(SASS, 60, 0), (PTX, 80, 0)]), &[]);
    let markup = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>";
    let wheels =
        [Wheel::new("demo", "1+cu115").file("demo/libdemo.so", library).summary(markup), Wheel::new("other", "2")];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    let server = lab.serve("reg");
    let page = |path: &str, picture| shown(&lab, &format!("{}/{path}", server.url()), picture);

    let found = page("?q=DEMO", "search");
    assert!(found.contains("packages/demo") && !found.contains("packages/other"), "{found}");
    assert!(found.contains("<title>mlpkg registry</title>") && found.contains("&lt;script&gt;"), "{found}");

    let fits = page("packages/demo?gpu=sm_61&driver=535.183", "fits");
    assert!(fits.contains(">mlpkg install demo@1+cu115-sm61<") && fits.contains("450.80.02"), "{fits}");
    let cells: Vec<_> = fits.split("<td class=\"gpu ").skip(1).filter_map(|cell| cell.split('"').next()).collect();
    assert_eq!(cells[..5], ["no", "yes", "no", "no", "ptx"], "Maxwell to Ampere");
    lab.ok("resolve demo@1+cu115-sm61");
    let refused = page("packages/demo?gpu=sm_61&driver=418.39", "old-driver");
    assert!(refused.contains("[driver]") && !refused.contains("id=\"command\""), "{refused}");
    assert!(!lab.read("serve.log").contains("/x "));
}
