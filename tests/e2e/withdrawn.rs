//! Who hears of a yank.

use crate::{
    registry::served,
    support::{Exits, Lab, server::Reply, wheel::Wheel},
};

/// `demo` 2 is locked, installed by mlpkg and by another tool, and then yanked.
fn lab() -> Lab {
    let lab = Lab::new();
    lab.publish(&["1", "2"].map(|version| Wheel::new("demo", version).save(&lab, ".")).join(" "));
    lab.write("work/mlpkg.toml", "packages = ['demo']");
    lab.ok("lock --project work");
    lab.ok("sync --project work --python work/env --create");
    lab.venv(false);
    lab.unpack(Wheel::new("demo", "2"));
    lab.ok("audit .").says("were read: 3");
    lab.ok("registry yank reg demo@2 --keys keys --reason wrong-sums");
    lab
}

#[test]
fn a_yank_is_heard_of_with_its_reason() {
    let lab = lab();
    for line in [
        "lock --project work",
        "lock --project work --check",
        "sync --project work --python work/env",
        "mirror usb --locked work/mlpkg.lock --keys site",
        "mirror usb demo --keys site",
        "mirror copy --registry lab",
        "verify --python work/env",
        "doctor --python work/env",
        "list --python work/env",
    ] {
        let said = lab.ok(line).stderr;
        assert_eq!(
            said.lines().filter(|line| line.contains("yanked") && line.contains("wrong-sums")).count(),
            1,
            "{line}: {said}"
        );
    }
    assert_eq!(lab.ok("list --python work/env --json").json()["packages"][0]["withdrawn"]["reason"], "wrong-sums");
    assert!(
        !lab.paste(&lab.ok("lock --project work"), "mlpkg lock --project work --upgrade-package demo")
            .says("demo 1+cpu")
            .stderr
            .contains("yanked")
    );
    lab.paste(&lab.ok("list --python work/env"), "mlpkg install demo --upgrade --python").says("Installed demo 1");
}

#[test]
fn audit_finds_environments_and_locks() {
    let lab = lab();
    let found = |state: &str| {
        let audited = lab.mlpkg("audit . --json").exits(1).json();
        let findings = audited["findings"].as_array().unwrap().iter();
        assert!(findings.clone().all(|finding| finding["state"] == state), "{audited}");
        Vec::from_iter(findings.map(|one| one["path"].as_str().unwrap().replace(lab.path("").to_str().unwrap(), "")))
    };
    assert_eq!(found("yanked"), ["env", "work/env", "work/mlpkg.lock"]);
    lab.ok("registry remove reg demo@2 --keys keys");
    assert_eq!(found("removed"), ["work/env", "work/mlpkg.lock"]);
    lab.ok("audit pypi");
    lab.mlpkg("audit absent").exits(2);
}

#[test]
fn a_registry_that_stalls_holds_up_no_list() {
    let lab = lab();
    let _server = served(
        &lab,
        |path, earlier| if path.contains("timestamp") && earlier > 0 { Reply::Stall } else { Reply::Normal },
    );
    lab.ok("list --python work/env").says("demo").says("cannot tell whether lab has yanked");
    assert_eq!(lab.ok("list --python work/env --offline").stdout.lines().count(), 1);
}
