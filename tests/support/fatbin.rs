//! Fatbins and offload bundles with real headers and empty payloads, and libraries that carry them.

use std::{fs, path::Path, process::Command};

pub(crate) const PTX: u16 = 1;
pub(crate) const SASS: u16 = 2;

/// One container. Each entry is its kind, its architecture and its flags. PTX gets the ISA 7.5.
pub(crate) fn container(entries: &[(u16, u32, u64)]) -> Vec<u8> {
    let mut bytes = [0xBA55_ED50_u32.to_le_bytes(), [1, 0, 16, 0]].concat();
    bytes.extend((entries.len() as u64 * 88).to_le_bytes());
    for (kind, arch, flags) in entries {
        let mut entry = [0; 88];
        entry[..2].copy_from_slice(&kind.to_le_bytes());
        (entry[4], entry[8], entry[24], entry[26]) = (72, 16, 5, 7);
        entry[28..32].copy_from_slice(&arch.to_le_bytes());
        entry[40..48].copy_from_slice(&flags.to_le_bytes());
        bytes.extend(entry);
    }
    bytes
}

/// One plain bundle, with an entry for the host and one for each of `targets`.
pub(crate) fn bundle(targets: &[&str]) -> Vec<u8> {
    let devices = targets.iter().map(|target| format!("hipv4-amdgcn-amd-amdhsa--{target}"));
    let mut bytes = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &(targets.len() as u64 + 1).to_le_bytes()].concat();
    for id in std::iter::once("host-x86_64-unknown-linux--".to_owned()).chain(devices) {
        bytes.extend([0, 0, id.len() as u64].map(u64::to_le_bytes).concat());
        bytes.extend(id.bytes());
    }
    bytes
}

/// Compiles C to the shared library `folder/name`, with `fatbin` as its GPU code.
pub(crate) fn compile(folder: &Path, name: &str, source: &str, fatbin: &[u8], flags: &[&str]) -> Vec<u8> {
    let bytes: Vec<String> = fatbin.iter().map(u8::to_string).collect();
    let place = if fatbin.starts_with(b"__CLANG") { ".hip_fatbin" } else { ".nv_fatbin" };
    let section = format!(
        "__attribute__((section(\"{place}\"), aligned(8))) const unsigned char gpu[] = {{{}}};",
        bytes.join(",")
    );
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("source.c"), [source, if fatbin.is_empty() { "" } else { &section }].join("\n")).unwrap();
    let mut command = Command::new("cc");
    command.args(["-shared", "-fPIC", "source.c", "-L.", "-o", name]).arg(format!("-Wl,-soname,{name}")).args(flags);
    assert!(command.current_dir(folder).status().expect("the tests need a C compiler").success());
    fs::read(folder.join(name)).unwrap()
}
