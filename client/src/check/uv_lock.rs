//! What `uv sync` would install from a `uv.lock`.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{Error, Host, Name, Result, requirement};
use mlpkg_system::python::foreign;
use pep508_rs::{ExtraName, MarkerEnvironment};
use serde_json::Value as Json;

use super::pins::{Pins, name_of};
use crate::project::{
    Part, Project, Selection,
    document::{at, list_at, table_at, text_at, texts_at},
};

struct Walk<'a> {
    by_name: BTreeMap<Name, Vec<&'a Json>>,
    markers: MarkerEnvironment,
    /// uv writes a part that conflicts with another into markers, as an extra.
    active: Vec<ExtraName>,
    /// Each package that is reached, alone or for one of its extras.
    seen: BTreeSet<(Name, Option<Name>)>,
    /// Lists of dependencies, each with whether it is the project's own.
    queue: Vec<(&'a [Json], bool)>,
    pins: Pins,
}

fn is_own(package: &Json) -> bool {
    ["editable", "virtual"].iter().any(|kind| !at(package, &format!("source.{kind}")).is_null())
}

fn parts_of(package: &Json) -> Result<BTreeMap<Part, &[Json]>> {
    let mut parts = BTreeMap::new();
    let kinds = [
        ("optional-dependencies", Part::Extra as fn(Name) -> Part),
        ("dev-dependencies", Part::Group),
        ("dependency-groups", Part::Group),
    ];
    for (key, kind) in kinds {
        for (name, list) in table_at(package, key)? {
            parts.insert(kind(name.parse()?), list.as_array().map_or(&[][..], Vec::as_slice));
        }
    }
    Ok(parts)
}

impl<'a> Walk<'a> {
    /// Where the lock has several of its name, it gives the version and the source too.
    fn package(&self, needed: &Json) -> Result<&'a Json> {
        let name = name_of(needed)?;
        let is_it = |package: &&&Json| {
            ["version", "source"].iter().all(|key| at(needed, key).is_null() || at(needed, key) == at(package, key))
        };
        let found = self.by_name.get(&name).into_iter().flatten().find(is_it);
        found
            .copied()
            .ok_or_else(|| Error::usage(format!("it needs {name}, and has no such package")).hint("run `uv lock`"))
    }

    fn follow(&mut self, needed: &Json, is_root: bool, host: &Host) -> Result<()> {
        if let Some(marker) = text_at(needed, "marker")?
            && !requirement::parse(&format!("any; {marker}"))?.evaluate_markers(&self.markers, &self.active)
        {
            return Ok(());
        }
        let name = name_of(needed)?;
        let package = self.package(needed)?;
        if is_root && !is_own(package) {
            self.pins.roots.insert(name.clone());
        }
        if self.seen.insert((name.clone(), None)) {
            self.queue.push((list_at(package, "dependencies")?, is_own(package)));
            if !at(package, "source.registry").is_null() {
                self.pins.add_locked(package, host)?;
            } else if !is_own(package) {
                self.pins.sources.insert(name.clone());
            }
        }
        for extra in texts_at(needed, "extra")? {
            let extra: Name = extra.parse()?;
            if self.seen.insert((name.clone(), Some(extra.clone()))) {
                self.queue.extend(parts_of(package)?.remove(&Part::Extra(extra)).map(|list| (list, is_own(package))));
            }
        }
        Ok(())
    }
}

pub(super) fn pins(lock: &Json, host: &Host, project: Option<&Project>, selection: &Selection) -> Result<Pins> {
    let packages = list_at(lock, "package")?;
    let mut walk = Walk {
        by_name: BTreeMap::new(),
        markers: foreign::markers(host)?,
        active: Vec::new(),
        seen: BTreeSet::new(),
        queue: Vec::new(),
        pins: Pins::default(),
    };
    walk.pins.check_python(lock, host)?;
    let members = texts_at(lock, "manifest.members")?.iter().map(|name| name.parse()).collect::<Result<Vec<Name>>>()?;
    // A workspace with no project of its own has its groups in the manifest.
    let mut tops = vec![(None, at(lock, "manifest"))];
    for package in packages {
        let name = name_of(package)?;
        let is_at_top = ["source.editable", "source.virtual"].iter().any(|key| at(package, key) == ".");
        if is_at_top || members.contains(&name) {
            tops.push((Some(name.clone()), package));
        }
        walk.by_name.entry(name).or_default().push(package);
    }
    let mut known = BTreeSet::new();
    for (_, top) in &tops {
        known.extend(parts_of(top)?.into_keys());
    }
    let defaults = match project.filter(|project| project.is_pyproject) {
        Some(project) => project.declared.default_parts.clone(),
        None => [Part::Group(Part::DEV.parse()?)].into(),
    };
    let taken = selection.among(&known, &defaults)?;
    for (name, top) in tops {
        walk.queue.push((list_at(top, "dependencies")?, true));
        for (part, list) in parts_of(top)?.into_iter().filter(|(part, _)| taken.contains(part)) {
            walk.queue.push((list, true));
            if let Some(name) = &name {
                let length = name.as_str().len();
                walk.active.push(part.to_string().replace(' ', &format!("-{length}-{name}-")).parse()?);
            }
        }
    }
    if walk.queue.iter().all(|(list, _)| list.is_empty())
        && packages.iter().all(|package| !is_own(package))
        && !packages.is_empty()
    {
        return Err(Error::usage("it has no project that needs its packages").hint("run `uv lock`"));
    }
    while let Some((list, is_root)) = walk.queue.pop() {
        for needed in list {
            walk.follow(needed, is_root, host)?;
        }
    }
    Ok(walk.pins)
}
