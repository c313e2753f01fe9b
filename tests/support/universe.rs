//! Made-up indexes, and a search of all their sets to hold the solver against.

use std::{collections::BTreeSet, fs};

use mlpkg_index::Sha256;
use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, subsequence},
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{Exits, Lab, wheel::Wheel};

/// The first three are a registry's, and the others a Python index's.
const NAMES: [&str; 6] = ["ra", "rb", "rc", "pa", "pb", "pc"];
const IN_REGISTRY: usize = 3;
const HOST: &str = r#"{"gpus": [61], "driver": "570"}"#;
const FITTING_SM: u32 = 60;

#[derive(Debug, Clone, Copy)]
struct Need {
    package: usize,
    operator: &'static str,
    version: usize,
}

#[derive(Debug, Clone)]
struct Release {
    needs: Vec<Need>,
    /// The architecture of its CUDA build, if its package has those. It has a CPU build beside that.
    sm: u32,
}

#[derive(Debug, Clone)]
struct Package {
    /// Versions count from 1.
    releases: Vec<Release>,
    has_cuda: bool,
}

#[derive(Debug, Clone)]
struct Universe {
    packages: Vec<Package>,
    requests: Vec<Need>,
}

impl Need {
    fn holds_for(self, version: usize) -> bool {
        match self.operator {
            "==" => version == self.version,
            "!=" => version != self.version,
            ">=" => version >= self.version,
            "<=" => version <= self.version,
            _ => true,
        }
    }

    fn text(self) -> String {
        match self.operator {
            "" => NAMES[self.package].to_owned(),
            operator => format!("{}{operator}{}", NAMES[self.package], self.version),
        }
    }
}

fn universes() -> impl Strategy<Value = Universe> {
    let need = |operators: &'static [&'static str]| {
        (0..NAMES.len(), select(operators), 1..=3_usize).prop_map(|(package, operator, version)| Need {
            package,
            operator,
            version,
        })
    };
    let release = (vec(need(&["", "==", "==", "!=", ">=", "<="]), 0..=2), select(&[FITTING_SM, FITTING_SM, 90][..]))
        .prop_map(|(needs, sm)| Release { needs, sm });
    let package = (vec(release, 2..=3), any::<bool>()).prop_map(|(releases, has_cuda)| Package { releases, has_cuda });
    let named = subsequence(Vec::from_iter(0..NAMES.len()), 2..=3).prop_shuffle();
    (vec(package, NAMES.len()), named, vec(need(&["", "", "", ">=", "<="]), 3)).prop_map(
        |(mut packages, named, ranges)| {
            for (position, package) in packages.iter_mut().enumerate() {
                package.has_cuda &= position < IN_REGISTRY;
                for release in &mut package.releases {
                    release.needs.retain(|need| need.package != position);
                }
            }
            let requests = named.into_iter().zip(ranges).map(|(package, range)| Need { package, ..range }).collect();
            Universe { packages, requests }
        },
    )
}

impl Universe {
    /// A set has each package's version, or 0 for one that it lacks.
    fn accepts(&self, set: &[usize]) -> bool {
        let is_met = |need: &Need| set[need.package] > 0 && need.holds_for(set[need.package]);
        let runs = |(package, version): (&Package, &usize)| match version.checked_sub(1) {
            Some(position) => package.releases.get(position).is_some_and(|release| {
                release.needs.iter().all(is_met) && (!package.has_cuda || release.sm == FITTING_SM)
            }),
            None => true,
        };
        self.requests.iter().all(is_met) && self.packages.iter().zip(set).all(runs)
    }

    fn has_a_set(&self) -> bool {
        let digits = |number: usize| Vec::from_iter((0..NAMES.len()).map(|place| (number >> (2 * place)) & 3));
        (0..1 << (2 * NAMES.len())).any(|number| self.accepts(&digits(number)))
    }

    /// Returns the wheels that may be installed. The Python index also has strangers' files under the registry's names.
    fn fill(&self, lab: &Lab) -> Vec<String> {
        let mut wheels = Vec::new();
        for (position, package) in self.packages.iter().enumerate() {
            let name = NAMES[position];
            let folder = if position < IN_REGISTRY { "built" } else { "pypi" };
            for (release, version) in package.releases.iter().zip(1..) {
                let wheel = |local: &str| {
                    let bare = Wheel::new(name, &format!("{version}{local}"));
                    release.needs.iter().fold(bare, |wheel, need| wheel.requires(&need.text()))
                };
                if package.has_cuda {
                    let library = format!("{name}/libcore.so");
                    wheels.push(wheel("+cu126").kernels(lab, &library, &[release.sm]).save(lab, folder));
                }
                wheels.push(wheel(if package.has_cuda { "+cpu" } else { "" }).save(lab, folder));
            }
            if position < IN_REGISTRY {
                for version in ["1", "1.5", "2+stranger", "3", "9"] {
                    Wheel::new(name, version).file("stranger.py", "").save(lab, "pypi");
                }
            }
        }
        lab.publish(&Vec::from_iter(wheels.iter().filter(|path| path.starts_with("built")).cloned()).join(" "));
        wheels
    }

    /// Returns whether it has a set.
    fn check(&self) -> bool {
        let lab = Lab::new();
        lab.write("host.json", HOST);
        lab.venv(false);
        let wheels = self.fill(&lab);
        let mut requests = Vec::from_iter(self.requests.iter().map(|need| need.text()));
        let install = |requests: &[String]| lab.mlpkg(&format!("install {} --python env", requests.join(" ")));
        if !self.has_a_set() {
            install(&requests).exits(3);
            return false;
        }
        install(&requests).exits(0);
        let installed = lab.installed();
        assert!(!lab.site().join("stranger.py").exists());
        let version_of = |name: &&str| {
            let stem = installed.iter().find_map(|stem| stem.strip_prefix(&format!("{name}-")));
            stem.map_or(0, |version| version.trim_end_matches("+cu126").parse().unwrap())
        };
        assert!(self.accepts(&Vec::from_iter(NAMES.iter().map(version_of))), "{installed:?}");

        // Each later command has the requests in another order.
        requests.reverse();
        fs::remove_dir_all(lab.path("env")).unwrap();
        lab.venv(false);
        install(&requests).exits(0);
        assert_eq!(lab.installed(), installed, "another order");

        let files_among = |hashes: &str| {
            let is_listed =
                |path: &&String| hashes.contains(&Sha256::of(fs::read(lab.path(path)).unwrap()).to_string());
            let stems = wheels
                .iter()
                .filter(is_listed)
                .map(|path| path.split_once('/').unwrap().1.replace("-py3-none-any.whl", ""));
            Vec::from_iter(BTreeSet::from_iter(stems))
        };
        requests.rotate_left(1);
        lab.write("mlpkg.toml", format!("packages = {requests:?}"));
        lab.ok("lock");
        assert_eq!(files_among(&lab.read("mlpkg.lock")), installed, "lock");
        requests.reverse();
        lab.ok(&format!("mirror usb {} --host host.json --for python --keys site", requests.join(" ")));
        assert_eq!(files_among(&format!("{:?}", lab.files("usb/blobs")).replace('/', "")), installed, "mirror");
        true
    }
}

/// Checks `cases` of them, and that they were not all of one kind.
pub(crate) fn check_universes(seed: u64, cases: u32) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 40,
        ..Config::default()
    };
    let with_a_set = std::cell::Cell::new(0);
    let ran = TestRunner::new(config).run(&universes(), |universe| {
        with_a_set.set(with_a_set.get() + u32::from(universe.check()));
        Ok(())
    });
    ran.unwrap_or_else(|failure| panic!("{failure}"));
    assert!((1..cases).contains(&with_a_set.get()), "{} of {cases} had a set", with_a_set.get());
}
