#[allow(dead_code, reason = "bundles have a test of their own")]
#[path = "../../tests/support/fatbin.rs"]
mod fatbin;

use std::{
    io::{Cursor, Write},
    sync::LazyLock,
};

use fatbin::{PTX, SASS, compile, container};
use mlpkg_inspect::{Depth, Elf, Wheel, summarize, variant_of};
use proptest::{prelude::*, test_runner::RngSeed};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

fn library(padding: usize) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    compile(folder.path(), "libcuda.so.1", "int cuInit(int flags) { return flags; }", &[], &[]);
    let common = container(&[(SASS, 60, 0), (SASS, 100, 0x20_0000), (PTX, 70, 0x8000)]);
    let gpu =
        [common.clone(), vec![0; 8], common, container(&[(SASS, 90, 0x10_0000)]), container(&[(8, 80, 0)])].concat();
    let source = format!(
        "int cuInit(int); int puts(const char *); char padding[{padding}] = {{1}}; int f(void) {{ return cuInit(puts(padding)); }}"
    );
    compile(
        folder.path(),
        "libdemo.so.2",
        &source,
        &gpu,
        &["-l:libcuda.so.1", "-Wl,--enable-new-dtags,-rpath,$ORIGIN:/opt/x"],
    )
}

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| library(8));

fn names(targets: Vec<mlpkg_index::cuda::Target>) -> String {
    mlpkg_index::text::list(targets)
}

#[test]
fn reads_linking_facts_and_kernels() {
    let elf = Elf::read(Cursor::new(&*LIBRARY), Depth::Kernels).unwrap().unwrap();
    assert_eq!(elf.soname.as_deref(), Some("libdemo.so.2"));
    assert_eq!(elf.needs[..2], ["libcuda.so.1", "libc.so.6"]);
    assert_eq!((elf.rpath, elf.runpath), (vec![], vec!["$ORIGIN".to_owned(), "/opt/x".to_owned()]));
    assert_eq!(elf.glibc.unwrap().part(0), 2);
    assert_eq!(Vec::from_iter(elf.driver_symbols), ["cuInit"]);
    assert_eq!(elf.kernels.count(), 3, "the container of LTO IR is no kernel");
    let sass = elf.kernels.sass();
    let ptx = elf.kernels.ptx();
    assert_eq!([sass.common, sass.minority, ptx.common].map(names), ["60, 100f", "90a", "70"]);
    assert!(elf.kernels.0.iter().any(|group| group.ptx_zstd && !group.sass_zstd));
}

#[test]
fn a_wheel_is_read_in_place_however_it_is_compressed() {
    // Larger than the window that the reader keeps, so that it has to rewind.
    let library = library(5 << 20);
    for method in [CompressionMethod::Deflated, CompressionMethod::Stored] {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let metadata = b"Name: demo\nVersion: 1\nLicense: MIT\n  and the whole text\n";
        for (name, bytes) in
            [("demo/__init__.py", &b""[..]), ("demo/core", &library), ("demo-1.dist-info/METADATA", metadata)]
        {
            zip.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
            zip.write_all(bytes).unwrap();
        }
        let wheel = Wheel::read(zip.finish().unwrap()).unwrap();
        assert_eq!(wheel.metadata.licence.as_deref(), Some("MIT"));
        assert_eq!(Vec::from_iter(wheel.top_level), ["demo"]);
        let facts = summarize(&wheel.binaries);
        assert!(facts.needs_driver());
        assert_eq!(
            facts.kernels[0].fatbins,
            Elf::read(Cursor::new(&library), Depth::Kernels).unwrap().unwrap().kernels
        );
        assert_eq!(variant_of(&wheel.binaries).to_string(), "cu115");
    }
}

#[test]
fn a_damaged_fatbin_is_an_error_and_not_a_shorter_list() {
    let start = LIBRARY.windows(4).position(|bytes| bytes == 0xBA55_ED50_u32.to_le_bytes()).unwrap();
    // The magic, the container's size, an entry's header size, and its payload size.
    for (offset, value) in [(0, 1), (15, 0xff), (20, 0), (31, 0xff)] {
        let mut bytes = LIBRARY.clone();
        bytes[start + offset] = value;
        assert!(Elf::read(Cursor::new(bytes), Depth::Kernels).unwrap_err().to_string().contains("damaged"), "{offset}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(61), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_truncated_file_is_an_error(length in 5..LIBRARY.len()) {
        prop_assert!(Elf::read(Cursor::new(&LIBRARY[..length]), Depth::Kernels).is_err());
    }

    #[test]
    fn a_corrupt_file_never_panics_or_passes_for_another_format(changes in prop::collection::vec((4..LIBRARY.len(), any::<u8>()), 1..60)) {
        let mut bytes = LIBRARY.clone();
        for (position, value) in changes {
bytes[position] = value;
}
        prop_assert!(!matches!(Elf::read(Cursor::new(bytes), Depth::Kernels), Ok(None)));
    }
}
