//! Dependencies that are not installed. One that has a missing library is that fault's cure; any other gets a warning.

use std::collections::BTreeMap;

use mlpkg_environment::python::Site;
use mlpkg_index::{Name, Result};

use crate::doctor::{Fault, FaultKind, Report};

fn would_cure(wheel: &Name, fault: &Fault) -> bool {
    fault.kind == FaultKind::MissingLibrary && fault.wheel.as_deref() == Some(wheel.as_str())
}

pub(super) fn explain(site: &Site<'_>, report: &mut Report) -> Result<()> {
    let environment = site.environment()?;
    let mut absent = BTreeMap::new();
    for user in site.own() {
        for needed in environment.active(&user.requires) {
            // An extra's requirements are its user's too.
            let unmet = if needed.extras.is_empty() { vec![needed] } else { site.unmet(&environment, &[needed], &[]) };
            for needed in unmet {
                let name = Name::from(&needed.name);
                if site.find(&name).is_none() {
                    absent.entry(name).or_insert_with(Vec::new).push((user, needed));
                }
            }
        }
    }
    for (name, users) in absent {
        // The tightest requirement says most.
        let is_pin = |needed| mlpkg_index::requirement::pinned(needed).is_some();
        let (user, needed) = users.iter().find(|(_, needed)| is_pin(needed)).unwrap_or(&users[0]);
        let needed = pep508_rs::Requirement { marker: Default::default(), ..needed.clone() };
        let mut cured = Vec::from_iter(report.faults.iter_mut().filter(|fault| would_cure(&name, fault)));
        let repair = cured.iter().find_map(|fault| fault.repair.clone());
        for fault in &mut cured {
            fault.fix = format!("install {needed}, which has it, and which {} requires", user.name);
            fault.repair = fault.repair.take().or_else(|| repair.clone());
        }
        if cured.is_empty() {
            report.warnings.insert(format!("{} {} needs {needed}, which is not installed", user.name, user.version));
        }
    }
    Ok(())
}
