//! `info` on a package that has a spec and no record.

use std::collections::BTreeSet;

use indicatif::HumanBytes;
use mlpkg_index::{
    Dotted, KnownDistribution, KnownWheel, Name, Os, Request, Result, Version, cuda::Target, deciding, text,
};
use mlpkg_sources::indexes::CATALOG;
use serde::Serialize;
use serde_json::json;

use crate::terminal::{Terminal, facts, table};

const UNVERIFIED: &str = "never run on a GPU";

#[derive(Serialize)]
struct Wheel<'a> {
    distribution: &'a Name,
    version: &'a Version,
    platform: &'static str,
    sass: BTreeSet<Target>,
    ptx: BTreeSet<Target>,
    /// Of its oldest alternative, where it has several.
    oldest_driver: Option<Dotted>,
    size: u64,
    unverified: &'static str,
}

impl<'a> Wheel<'a> {
    fn of(distribution: &'a Name, wheel: &'a KnownWheel) -> Self {
        let code = &wheel.facts.code;
        let main = Vec::from_iter(code.parts().filter_map(|part| deciding::heaviest(&part.facts.kernels)));
        let toolkit = code.core.toolkit.or(code.parts().filter_map(|part| part.toolkit).min());
        Self {
            distribution,
            version: &wheel.version,
            platform: "linux-x86_64",
            sass: main.iter().flat_map(|file| file.fatbins.sass().common).collect(),
            ptx: main.iter().flat_map(|file| file.fatbins.ptx().common).collect(),
            oldest_driver: toolkit.and_then(|toolkit| toolkit.oldest_driver(Os::Linux)),
            size: wheel.size,
            unverified: UNVERIFIED,
        }
    }

    fn row(&self) -> [String; 5] {
        let ptx = self.ptx.iter().map(|target| format!("ptx{target}"));
        [
            self.distribution.to_string(),
            self.version.to_string(),
            text::join(self.sass.iter().map(ToString::to_string).chain(ptx), " "),
            self.oldest_driver.as_ref().map(ToString::to_string).unwrap_or_default(),
            HumanBytes(self.size).to_string(),
        ]
    }
}

/// `distributions` are those of one spec.
pub(super) fn info(request: &Request, distributions: &[&KnownDistribution], terminal: &Terminal) -> Result<()> {
    let KnownDistribution { package, summary, licence, unverified, .. } = distributions[0];
    let mut wheels = Vec::new();
    for known in distributions {
        let asked = known.wheels.iter().rev().filter(|wheel| request.allows(&wheel.version));
        wheels.extend(asked.map(|wheel| Wheel::of(&known.name, wheel)));
    }
    let report = json!({
        "name": package, "summary": summary, "indexes": [CATALOG], "features": [], "framework": null, "releases": [],
        "recipes": [], "r_bindings": [], "targets": ["python"], "wheels": wheels, "unverified": unverified,
    });
    terminal.result(&report, || {
        let mut lines = vec![format!("{package}: {summary}")];
        lines.extend(facts([
            ("from", Some("your Python index, in any release".to_owned())),
            ("licence", Some(licence.clone())),
            ("unverified", Some(text::join(unverified.iter().map(String::as_str).chain([UNVERIFIED]), "; "))),
        ]));
        if wheels.is_empty() {
            return lines;
        }
        let header = ["NAME", "VERSION", "GPU CODE", "DRIVER", "DOWNLOAD"];
        lines.push("\nKnown without a download, for x86-64 Linux".to_owned());
        lines.extend(table([header.map(String::from)].into_iter().chain(wheels.iter().map(Wheel::row))));
        lines
    })
}
