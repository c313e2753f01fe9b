//! Many publishers and one reader at once.

use std::thread;

use super::{Exits, Lab, wheel::Wheel};

const PUBLISHERS: usize = 8;

/// `registry` is trusted as `lab`, and has `demo` 1.0. Each publisher adds a release of it, and a package of its own.
pub(crate) fn publish_at_once(lab: &Lab, registry: &str, variables: &[(&str, &str)]) {
    let run = |line: &str| lab.mlpkg(line).envs(variables.iter().copied()).exits(0);
    let releases = || run("info demo --json").json()["releases"].as_array().unwrap().len();
    thread::scope(|scope| {
        let publish = |number: usize| {
            let wheels = [Wheel::new("demo", &format!("2.{number}")), Wheel::new(&format!("own{number}"), "1")];
            let wheels = wheels.map(|wheel| wheel.save(lab, ".")).join(" ");
            scope.spawn(move || run(&format!("registry publish {registry} {wheels} --keys keys")))
        };
        let publishers = (0..PUBLISHERS).map(publish).collect::<Vec<_>>();
        let mut seen = 1;
        while publishers.iter().any(|publisher| !publisher.is_finished()) {
            let now = releases();
            assert!(now >= seen);
            seen = now;
        }
    });
    assert_eq!(releases(), 1 + PUBLISHERS);
    assert_eq!(run("registry check lab --json").json()["packages"], 1 + PUBLISHERS);
}
