//! The smallest DLLs and dylibs that hold their tables, and no code.

const DATA_AT: usize = 0x200;
const ADDRESS: usize = 0x1000;

fn words(values: &[usize]) -> Vec<u8> {
    values.iter().flat_map(|value| (*value as u32).to_le_bytes()).collect()
}

/// An x86-64 DLL. Each import is a library and one of its functions.
pub(crate) fn dll(imports: &[(&str, &str)], delayed: &str, export: &str, fatbin: &[u8]) -> Vec<u8> {
    let mut data = Vec::new();
    let mut put = |bytes: &[u8]| {
        let at = ADDRESS + data.len();
        data.extend(bytes);
        data.resize(data.len().next_multiple_of(8) + 8, 0);
        at
    };
    let mut descriptors = Vec::new();
    for (library, function) in imports {
        let named = put(&[&[0, 0], function.as_bytes()].concat());
        let thunks = put(&words(&[named, 0]));
        descriptors.extend(words(&[thunks, 0, 0, put(library.as_bytes()), thunks]));
    }
    let import_table = put(&[descriptors, vec![0; 20]].concat());
    let delayed = put(delayed.as_bytes());
    let delay_table = put(&words(&[1, delayed, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]));
    let exports = put(&[]) + 8;
    let directory = words(&[0, 0, 0, 0, 1, 1, 1, exports + 40, exports + 44, exports + 48, 1, exports + 52, 0]);
    put(&[&directory, export.as_bytes()].concat());

    let mut file = vec![0; DATA_AT];
    let mut set = |at: usize, bytes: &[u8]| file[at..at + bytes.len()].copy_from_slice(bytes);
    set(0, b"MZ");
    set(60, &[64]);
    // The signature; the machine and two sections; the size of the optional header; its magic.
    set(64, b"PE\0\0\x64\x86\x02\0");
    set(84, b"\xf0\0\x22\x20\x0b\x02");
    set(196, &words(&[16, exports, directory.len() + export.len() + 1, import_table, 20]));
    set(200 + 13 * 8, &words(&[delay_table, 64]));
    set(328, &[&b".rdata\0\0"[..], &words(&[data.len(), ADDRESS, data.len(), DATA_AT])].concat());
    set(368, &[&b".nv_fatb"[..], &words(&[fatbin.len(), 16 * ADDRESS, fatbin.len(), DATA_AT + data.len()])].concat());
    [file, data, fatbin.to_vec()].concat()
}

/// An arm64 library for macOS 12.
pub(crate) fn dylib(needs: &[&str], rpath: &str) -> Vec<u8> {
    let command = |kind: usize, header: usize, text: &str| {
        let size = (header + text.len() + 1).next_multiple_of(8);
        let mut bytes = words(&[kind, size, header]);
        bytes.resize(header, 0);
        bytes.extend(text.bytes());
        bytes.resize(size, 0);
        bytes
    };
    let mut commands: Vec<_> = needs.iter().map(|library| command(0xc, 24, library)).collect();
    commands.extend([command(0x8000_001c, 12, rpath), words(&[0x32, 24, 1, 12 << 16, 0, 0])]);
    [words(&[0xfeed_facf, 0x0100_000c, 0, 6, commands.len(), commands.concat().len(), 0, 0]), commands.concat()]
        .concat()
}
