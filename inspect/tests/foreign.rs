//! PE and Mach-O. The tests on real packages compare real ones with objdump.

#[allow(dead_code, reason = "only its containers are needed")]
#[path = "../../tests/support/fatbin.rs"]
mod fatbin;
#[path = "../../tests/support/foreign.rs"]
mod foreign;

use std::io::Cursor;

use fatbin::{PTX, SASS, container};
use mlpkg_index::Result;
use mlpkg_inspect::{Binary, Depth};
use proptest::{prelude::*, test_runner::RngSeed};

fn read(bytes: &[u8]) -> Result<Option<Binary>> {
    Binary::read(Cursor::new(bytes), Depth::Symbols)
}

fn gpu_code() -> Vec<u8> {
    [container(&[(SASS, 61, 0), (PTX, 70, 0)]), container(&[(SASS, 61, 0)])].concat()
}

fn dll(fatbin: &[u8]) -> Vec<u8> {
    foreign::dll(&[("KERNEL32.dll", "Sleep"), ("blas.dll", "sgemm")], "nvcuda.dll", "answer", fatbin)
}

fn dylib() -> Vec<u8> {
    foreign::dylib(&["@rpath/libomp.dylib"], "@loader_path")
}

#[test]
fn a_dll_gives_its_imports_exports_and_kernels() {
    let Ok(Some(Binary::Pe(pe))) = read(&dll(&gpu_code())) else { panic!("not read as PE") };
    assert_eq!(
        (pe.needs, pe.delayed),
        (vec!["KERNEL32.dll".to_owned(), "blas.dll".to_owned()], vec!["nvcuda.dll".to_owned()])
    );
    assert_eq!(pe.symbols.imports[1], ("sgemm".to_owned(), Some("blas.dll".to_owned())));
    assert_eq!(Vec::from_iter(pe.symbols.exports), ["answer"]);
    assert_eq!((pe.kernels.count(), pe.kernels.sass().common[0].to_string()), (2, "61".to_owned()));
}

#[test]
fn a_dylib_reads_the_same_inside_a_universal_file() {
    let header = [0xcafe_babe_u32, 1, 0x0100_000c, 0, 28, dylib().len() as u32, 0].map(u32::to_be_bytes).concat();
    for bytes in [dylib(), [header, dylib()].concat()] {
        let Ok(Some(Binary::MachO(macho))) = read(&bytes) else { panic!("not read as Mach-O") };
        assert_eq!(
            [&macho.needs[0], &macho.rpath[0], macho.arches[0].as_str()],
            ["@rpath/libomp.dylib", "@loader_path", "aarch64"]
        );
        assert_eq!(macho.macos.unwrap().to_string(), "12.0");
    }
}

#[test]
fn a_java_class_and_text_are_no_binaries() {
    for bytes in [&b"\xca\xfe\xba\xbe\0\0\0\x34 and more"[..], b"MZ is where this text starts", b""] {
        assert!(matches!(read(bytes), Ok(None)));
    }
}

#[test]
fn every_truncation_is_an_error() {
    for bytes in [dll(&gpu_code()), dylib()] {
        assert!((8..bytes.len()).all(|length| read(&bytes[..length]).is_err()));
    }
}

/// Bytes that make sizes and offsets zero, huge, or nearly right.
fn changes() -> impl Strategy<Value = Vec<(prop::sample::Index, u8)>> {
    prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![Just(0), Just(255), any::<u8>()]), 1..24)
}

fn changed(mut bytes: Vec<u8>, changes: &[(prop::sample::Index, u8)]) -> Vec<u8> {
    for (position, value) in changes {
        *position.get_mut(&mut bytes) = *value;
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(61), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_corrupt_file_never_panics_or_grows(changes in changes()) {
        for bytes in [dll(&gpu_code()), dylib()].map(|bytes| changed(bytes, &changes)) {
            prop_assert!(read(&bytes).ok().flatten().is_none_or(|binary| binary.needs().len() < bytes.len()));
        }
    }

    #[test]
    fn corrupt_gpu_code_is_an_error_or_no_more_than_there_was(changes in changes()) {
        match read(&dll(&changed(gpu_code(), &changes))) {
            Ok(binary) => prop_assert!(binary.unwrap().kernels().is_none_or(|kernels| kernels.count() <= 2)),
            Err(error) => prop_assert!(error.message.contains("GPU code"), "{error}"),
        }
    }
}
