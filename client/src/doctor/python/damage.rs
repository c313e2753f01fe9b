//! A library that is gone or damaged is cured by the package that had it, and not by the one that misses it.

use mlpkg_system::files::file_name;

use super::{listed, members::Member};
use crate::doctor::{Fault, FaultKind};

/// For the `ordinary` distributions, which have no record. What came from a path or a URL is on no index.
pub(super) fn offer_repairs(faults: &mut [Fault], ordinary: &[&Member<'_>]) {
    let is_of_index = |member: &&&Member<'_>| !member.distribution.path.join("direct_url.json").exists();
    for fault in faults {
        let had_it = |member: &&&Member<'_>| match (fault.kind, &fault.library) {
            (FaultKind::DamagedFile, _) => member.files.contains(&fault.file),
            (FaultKind::MissingLibrary, Some(library)) => {
                listed(member).any(|path| file_name(path) == library && !path.exists())
            }
            _ => false,
        };
        if let Some(owner) = ordinary.iter().filter(is_of_index).find(had_it).map(|member| member.distribution) {
            fault.repair = Some(format!("{}=={}", owner.name, owner.version));
            fault.fix = format!("install {} {} again, which had it", owner.name, owner.version);
        }
    }
}
