//! A prefix as Windows has it: DLLs in `bin/`, where programs find them, and import libraries in `lib/`.

use std::io::Cursor;

use ar_archive_writer::{COFFShortExport, MachineTypes, write_import_library};
use mlpkg_index::{Error, RelativePath, Result};
use mlpkg_inspect::{Binary, Depth};
use mlpkg_sources::{Cache, cache::Tree};
use mlpkg_system::loader::read_binary;

use super::Interface;

/// Changes nothing where the core is no DLL. Few wheels carry an import library, so one is made from the DLL's exports.
pub(super) fn rearrange(cache: &Cache, tree: &mut Tree, interface: &mut Interface) -> Result<()> {
    let is_dll =
        |path: &RelativePath| path.as_str().starts_with("lib/") && path.as_str().to_lowercase().ends_with(".dll");
    let in_bin = |path: &RelativePath| format!("bin/{}", path.file_name()).parse::<RelativePath>();
    for (path, file) in Vec::from_iter(tree.files.extract_if(.., |path, _| is_dll(path))) {
        tree.files.insert(in_bin(&path)?, file);
    }
    for library in &mut interface.libraries {
        let Some(stem) = library.file_name().strip_suffix(".dll") else { continue };
        let import: RelativePath = format!("lib/{stem}.lib").parse()?;
        if is_dll(library) {
            *library = in_bin(library)?;
        }
        if let Some(dll) = tree.file(library).filter(|_| !tree.files.contains_key(&import)) {
            let binary = read_binary(&cache.path_of(dll), Depth::Symbols)?;
            let binary = binary.ok_or_else(|| Error::failed(format!("{library} is no DLL")))?;
            tree.files.insert(import.clone(), cache.store_text(import_library(library.file_name(), &binary)?)?);
        }
        interface.import_libraries.push(import);
    }
    Ok(())
}

fn import_library(name: &str, dll: &Binary) -> Result<Vec<u8>> {
    let machine = match dll.arches().first().map(|arch| arch.as_str()) {
        Some("x86_64") => MachineTypes::AMD64,
        Some("aarch64") => MachineTypes::ARM64,
        _ => return Err(Error::failed(format!("{name} is not a 64-bit DLL, so mlpkg makes no import library for it"))),
    };
    let mut names = Vec::from_iter(dll.symbols().into_iter().flat_map(|symbols| &symbols.exports));
    names.sort();
    // Data too is reached through the `__imp_` name that each export gets.
    let export = |name: &String| COFFShortExport {
        name: name.clone(),
        ext_name: None,
        symbol_name: None,
        import_name: None,
        export_as: None,
        ordinal: 0,
        noname: false,
        data: false,
        private: false,
        constant: false,
    };
    let exports = Vec::from_iter(names.into_iter().map(export));
    let mut archive = Cursor::new(Vec::new());
    write_import_library(&mut archive, name, &exports, machine, false, false, &[])?;
    Ok(archive.into_inner())
}
