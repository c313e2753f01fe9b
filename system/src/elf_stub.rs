//! Writes a 64-bit ELF library with no code of its own, and with no compiler.

use std::collections::BTreeSet;

use mlpkg_index::Arch;

const PAGE: u64 = 0x10000;
const HEADERS_SIZE: u64 = 64 + 4 * 56;
const SYMBOL_SIZE: u64 = 24;

/// It needs the libraries `needs`, in that order. Every symbol is one function, which returns CUDA's error 34, "this
/// is a stub". `None` for an architecture that it is not written for.
pub fn library(arch: &Arch, soname: &str, needs: &[String], symbols: &BTreeSet<String>) -> Option<Vec<u8>> {
    let (machine, code): (u64, [u8; 8]) = match arch.as_str() {
        // mov eax, 34; ret
        "x86_64" => (62, [0xb8, 34, 0, 0, 0, 0xc3, 0, 0]),
        // mov w0, #34; ret
        "aarch64" => (183, [0x40, 0x04, 0x80, 0x52, 0xc0, 0x03, 0x5f, 0xd6]),
        _ => return None,
    };
    let count = symbols.len() as u64 + 1;
    let code_at = HEADERS_SIZE;
    let symbols_at = code_at + code.len() as u64;
    let hash_at = symbols_at + count * SYMBOL_SIZE;
    let strings_at = hash_at + (3 + count) * 4;
    let mut strings = format!("\0{soname}\0");

    let mut body = Image(code.to_vec());
    body.0.extend([0; SYMBOL_SIZE as usize]);
    for symbol in symbols {
        // name; global function; default visibility; any defined section; address; size
        body.put(&[(strings.len() as u64, 4), (0x12, 1), (0, 1), (1, 2), (code_at, 8), (code.len() as u64, 8)]);
        strings += &format!("{symbol}\0");
    }
    let mut dynamic = Vec::new();
    for name in needs {
        // NEEDED
        dynamic.push((1, strings.len() as u64));
        strings += &format!("{name}\0");
    }
    // A hash table of one bucket, whose chain runs from the last symbol down to the first.
    body.put(&[(1, 4), (count, 4), (count - 1, 4)]);
    for index in 0..count {
        body.put(&[(index.saturating_sub(1), 4)]);
    }
    body.0.extend(strings.bytes());
    body.0.resize(body.0.len().next_multiple_of(8), 0);

    let dynamic_at = HEADERS_SIZE + body.0.len() as u64;
    // HASH, STRTAB, SYMTAB, STRSZ, SYMENT, SONAME, NULL
    dynamic.extend([
        (4, hash_at),
        (5, strings_at),
        (6, symbols_at),
        (10, strings.len() as u64),
        (11, SYMBOL_SIZE),
        (14, 1),
        (0, 0),
    ]);
    for (tag, value) in &dynamic {
        body.put(&[(*tag, 8), (*value, 8)]);
    }
    let dynamic_size = dynamic.len() as u64 * 16;
    let dynamic_address = dynamic_at + dynamic_at.next_multiple_of(PAGE);

    let mut file = Image(b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec());
    // shared object; machine; version; entry; program headers; section headers; flags; sizes and counts; the sections' names
    file.put(&[
        (3, 2),
        (machine, 2),
        (1, 4),
        (0, 8),
        (64, 8),
        (dynamic_at + dynamic_size, 8),
        (0, 4),
        (64, 2),
        (56, 2),
        (4, 2),
        (64, 2),
        (3, 2),
        (1, 2),
    ]);
    let segments = [
        // LOAD r-x; LOAD rw-, as older loaders write to the dynamic section; DYNAMIC; GNU_STACK rw-
        (1, 5, 0, 0, dynamic_at, PAGE),
        (1, 6, dynamic_at, dynamic_address, dynamic_size, PAGE),
        (2, 6, dynamic_at, dynamic_address, dynamic_size, 8),
        (0x6474_e551, 6, 0, 0, 0, 16),
    ];
    for (kind, flags, offset, address, size, align) in segments {
        file.put(&[(kind, 4), (flags, 4), (offset, 8), (address, 8), (address, 8), (size, 8), (size, 8), (align, 8)]);
    }
    file.0.append(&mut body.0);
    // The loader needs none, but the doctor and other tools read by sections. NULL; STRTAB; DYNAMIC
    let sections = [
        (0, 0, 0, 0, 0),
        (3, strings_at, strings_at, strings.len() as u64, 0),
        (6, dynamic_address, dynamic_at, dynamic_size, 1),
    ];
    for (kind, address, offset, size, link) in sections {
        file.put(&[(0, 4), (kind, 4), (0, 8), (address, 8), (offset, 8), (size, 8), (link, 4), (0, 4), (0, 8), (0, 8)]);
    }
    Some(file.0)
}

struct Image(Vec<u8>);

impl Image {
    /// Appends little-endian fields, each given as its value and width.
    fn put(&mut self, fields: &[(u64, usize)]) {
        for (value, width) in fields {
            self.0.extend(&value.to_le_bytes()[..*width]);
        }
    }
}
