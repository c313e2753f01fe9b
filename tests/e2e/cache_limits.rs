//! `cache prune`, and a site's shared cache.

use std::{fs, os::unix::fs::MetadataExt};

use crate::support::{
    Exits, Lab,
    wheel::{Wheel, noise},
};

/// `old` and `new` share one file. `old` was last used long ago.
fn lab() -> Lab {
    let lab = Lab::new();
    let wheel = |name: &str, size| {
        let own = Wheel::new(name, "1").file(&format!("{name}/common"), "both");
        own.file(&format!("{name}/libdata.so"), noise(size)).save(&lab, ".")
    };
    lab.publish(&[wheel("old", 3 << 20), wheel("new", 2 << 20)].join(" "));
    lab.venv(false);
    lab.ok("install old new --python env --no-deps");
    lab.command("find")
        .args(["home/cache", "-regex", r".*\.json\|.*/trees/.*", "-exec", "touch", "-d", "40 days ago", "{}", "+"])
        .exits(0);
    lab.ok("install new --python env --no-deps --reinstall");
    lab
}

fn is_cached(lab: &Lab, name: &str) -> bool {
    lab.ok(&format!("uninstall {name} --python env"));
    !lab.ok(&format!("install {name} --python env --no-deps")).stderr.contains("Fetching")
}

#[test]
fn what_was_used_longest_ago_goes_first() {
    for limit in ["--older-than 30d", "--max-size 2.5M", "--max-files 10"] {
        let lab = lab();
        lab.write("home/cache/v1/files/notes.txt", "mine");
        let before = lab.ok("cache info --json").json();
        let planned = lab.ok(&format!("cache prune {limit} --dry-run --json")).json();
        assert_eq!(lab.ok("cache info --json").json(), before);
        let pruned = lab.ok(&format!("cache prune {limit} --json")).json();
        assert_eq!(pruned["removed"], planned["removed"]);
        assert_eq!(pruned["kept"]["bytes"], lab.ok("cache info --json").json()["bytes"]);
        lab.ok("verify --python env");
        assert!(is_cached(&lab, "new") && !is_cached(&lab, "old"), "{limit}");
        assert_eq!(lab.read("home/cache/v1/files/notes.txt"), "mine");
    }
    let lab = lab();
    lab.ok("cache prune");
    assert!(is_cached(&lab, "old"));
    lab.mlpkg("cache prune --max-size lots").exits(2);
}

#[test]
fn a_shared_cache_is_only_read_and_is_checked() {
    let lab = lab();
    let mut share = lab.command("sh");
    share.args(["-c", "umask 077 && exec \"$0\" cache share site/cache", env!("CARGO_BIN_EXE_mlpkg")]).exits(0);
    let shared = lab.files("site/cache");
    let large = shared.iter().find(|file| file.metadata().unwrap().len() == 3 << 20).unwrap();
    assert!(large.ancestors().take(6).all(|path| path.metadata().unwrap().mode() & 0o026 == 0o004));
    // The key of a tag would let its reader forge that file.
    assert!(!lab.files("home/cache/v1/tags").is_empty() && !lab.path("site/cache/shared-v1/tags").exists());
    lab.ok("cache clean");
    lab.write(
        "home/config/settings.toml",
        format!("shared-cache = '../../site/cache'\n{}", lab.read("home/config/settings.toml")),
    );
    assert!(is_cached(&lab, "old"));
    assert!(lab.ok("cache info --json").json()["bytes"].as_u64() < Some(100_000));
    assert_eq!((lab.files("site/cache"), large.metadata().unwrap().nlink()), (shared.clone(), 1));

    fs::remove_file(large).unwrap();
    lab.write(large, vec![0; 3 << 20]);
    assert!(!is_cached(&lab, "old"));
    lab.ok("verify --python env");
    lab.command("chmod").args(["g+w", "site/cache"]).exits(0);
    lab.ok("install new --python env --no-deps --reinstall")
        .says("others than its owner can write to it")
        .says("Fetching");
    assert!(lab.ok("cache prune --shared site/cache --max-size 0 --json").json()["kept"]["files"] == 0);
    lab.mlpkg("cache prune --shared pypi").exits(2);
}
