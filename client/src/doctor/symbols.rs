//! Symbols, and versions of them, that a loaded file needs and that nothing provides.

use mlpkg_index::{exports::qualified_name, text};
use mlpkg_inspect::Symbols;
use mlpkg_system::{
    files::file_name,
    loader::{Node, Walk},
};

use super::{Fault, FaultKind, group::Group};

/// An interpreter gives these to its modules.
const OF_AN_INTERPRETER: [&str; 2] = ["Py", "_Py"];
const NEW_ABI: [&str; 2] = ["__cxx11", "B5cxx11"];

/// With `is_complete`, an ELF symbol that no file has is a fault; otherwise some unknown program may have it.
pub(super) fn check(group: &Group<'_>, walk: &Walk, program: &Walk, position: usize, is_complete: bool) -> Vec<Fault> {
    let node = &walk.nodes[position];
    let Some(symbols) = node.binary.symbols() else { return Vec::new() };
    // The program's own copy of a library is loaded before any module's.
    let provider = |library: &str| program.loaded_as(library).or_else(|| walk.loaded_as(library));
    let mut faults: Vec<_> = node
        .binary
        .needs()
        .iter()
        .filter_map(|library| from_library(node, symbols, library, provider(library)?))
        .collect();
    if !faults.is_empty() || !walk.lacks.is_empty() || !group.loader.is_local() {
        return faults;
    }
    let scope = || program.nodes.iter().chain(&walk.nodes).filter_map(|other| Some((other, other.binary.symbols()?)));
    let mut missing: Vec<&str> =
        symbols.imports.iter().filter(|(_, library)| library.is_none()).map(|(name, _)| name.as_str()).collect();
    missing.retain(|name| {
        !OF_AN_INTERPRETER.iter().any(|start| name.starts_with(start))
            && scope().all(|(_, other)| !other.exports.contains(*name))
    });
    let twins = missing.iter().filter(|name| name.starts_with("_Z")).take(20).find_map(|name| {
        let own = qualified_name(name);
        let is_new = is_new_abi(name);
        let is_twin =
            |export: &String| !own.is_empty() && is_new_abi(export) != is_new && qualified_name(export) == own;
        scope()
            .find(|(other, symbols)| other.path != node.path && symbols.exports.iter().any(is_twin))
            .map(|(other, _)| (other, own.join("::"), is_new))
    });
    let user = file_name(&node.path);
    if let Some((other, function, is_new)) = twins {
        let [ours, theirs] = [is_new, !is_new].map(u8::from);
        let detail = format!(
            "{user} was compiled with _GLIBCXX_USE_CXX11_ABI={ours} and {} with {theirs}, so it does not find {function}",
            other.name
        );
        let fix =
            format!("compile {user} with -D_GLIBCXX_USE_CXX11_ABI={theirs}, or install builds that were made alike");
        faults.push(Fault {
            library: Some(other.name.clone()),
            ..Fault::new(FaultKind::AbiMismatch, &node.path, detail, fix)
        });
    } else if is_complete && !missing.is_empty() {
        for other in (group.by_hand)().linked.iter().filter_map(|path| group.loader.open(path)) {
            missing.retain(|name| other.symbols().is_none_or(|symbols| !symbols.exports.contains(*name)));
        }
        let fix = format!("install the versions of its libraries that {user} was built against, or build it again");
        let detail = format!("{user} needs {}, which none of its libraries has", some_of(&missing));
        faults.extend((!missing.is_empty()).then(|| Fault::new(FaultKind::MissingSymbol, &node.path, detail, fix)));
    }
    faults
}

/// What `node` asks by name of one library, which is `found`.
fn from_library(node: &Node, symbols: &Symbols, library: &str, found: &Node) -> Option<Fault> {
    let has = found.binary.symbols()?;
    let versions =
        symbols.needed_versions.iter().filter(|(from, _)| from == library && !has.defined_versions.is_empty());
    let versions: Vec<_> = versions
        .map(|(_, version)| version.as_str())
        .filter(|version| !has.defined_versions.contains(*version))
        .collect();
    let names =
        symbols.imports.iter().filter(|(name, from)| from.as_deref() == Some(library) && !has.exports.contains(name));
    let names: Vec<_> = names.map(|(name, _)| name.as_str()).collect();
    let (kind, missing) = if versions.is_empty() {
        (FaultKind::MissingSymbol, names)
    } else {
        (FaultKind::MissingSymbolVersion, versions)
    };
    let user = file_name(&node.path);
    let fix = match missing.first()?.starts_with("GLIBC_") {
        true => format!("use a build of {user} for an older glibc, or a newer system"),
        false => format!("have it load a newer {library}, or use a build of {user} that was made for this one"),
    };
    let detail = format!("{user} needs {} from {library}, and {} lacks that", some_of(&missing), found.path.display());
    Some(Fault { library: Some(library.to_owned()), ..Fault::new(kind, &node.path, detail, fix) })
}

/// A C++ symbol can fill several lines.
const LONGEST_NAME: usize = 60;

fn some_of(names: &[&str]) -> String {
    let more = names.len().checked_sub(4).map(|more| format!(" and {} more", more + 1)).unwrap_or_default();
    let cut =
        |name: &&str| if name.len() > LONGEST_NAME { format!("{name:.LONGEST_NAME$}…") } else { name.to_string() };
    text::list(names.iter().take(3).map(cut)) + &more
}

fn is_new_abi(symbol: &str) -> bool {
    NEW_ABI.iter().any(|mark| symbol.contains(mark))
}
