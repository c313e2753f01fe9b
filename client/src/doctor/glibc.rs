//! What the host's glibc refuses to load. It may be another machine's, and so goes by its version alone.

use mlpkg_index::Host;
use mlpkg_system::{files::file_name, loader::Node};

use super::{Fault, FaultKind};

pub(super) fn too_old(host: &Host, node: &Node) -> Option<Fault> {
    let floor = node.binary.as_elf()?.glibc.as_ref()?;
    let found = host.glibc.as_ref()?;
    // A library of this machine's own system is not the one that the host has.
    if floor <= found || (node.importer.is_some() && mlpkg_system::loader::is_the_systems(&node.path)) {
        return None;
    }
    let name = file_name(&node.path);
    let detail = format!("{name} needs glibc {floor} or newer, and the host has {found}");
    let fix = format!("use a build of {name} for an older glibc, or a newer system");
    Some(Fault::new(FaultKind::MissingSymbolVersion, &node.path, detail, fix))
}

pub(super) fn refused_stack(host: &Host, node: &Node) -> Option<Fault> {
    if !node.binary.as_elf()?.has_executable_stack || !host.refuses_executable_stack() {
        return None;
    }
    let detail = format!("{} asks for an executable stack, which glibc refuses from 2.41", file_name(&node.path));
    let fix = "install another release of its package, or clear the request with `patchelf --clear-execstack`";
    Some(Fault::new(FaultKind::ExecutableStack, &node.path, detail, fix))
}
