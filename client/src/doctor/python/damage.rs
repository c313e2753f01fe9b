//! A library that is gone or damaged is cured by the package that had it, and not by the one that misses it.

use super::{has_lost, members::Member};
use crate::doctor::{Fault, FaultKind};

fn had_it(member: &Member<'_>, fault: &Fault) -> bool {
    match (fault.kind, &fault.library) {
        (FaultKind::DamagedFile, _) => member.files.contains(&fault.file),
        (FaultKind::MissingLibrary, Some(library)) => has_lost(member, library),
        _ => false,
    }
}

/// For the `ordinary` distributions, which have no record.
pub(super) fn offer_repairs(faults: &mut [Fault], ordinary: &[&Member<'_>]) {
    for fault in faults {
        if let Some(member) = ordinary.iter().find(|member| had_it(member, fault) && !member.distribution.is_direct()) {
            let owner = member.distribution;
            fault.repair = Some(format!("{}=={}", owner.name, owner.version));
            fault.fix = format!("install {} {} again, which had it", owner.name, owner.version);
        }
    }
}
