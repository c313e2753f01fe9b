use std::io::{Cursor, Write};

use mlpkg_inspect::archive::{Entry, walk};
use tar::EntryType::{self, Char, Directory, Fifo, Link, Regular, Symlink};

/// Writes names into the header directly, as the `tar` crate refuses to make bad ones.
fn tarball(entries: &[(EntryType, &str, &str, u64)]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    for (kind, path, target, size) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(*size);
        header.set_cksum();
        gzip.write_all(header.as_bytes()).unwrap();
    }
    gzip.finish().unwrap()
}

fn listing(name: &str, bytes: Vec<u8>) -> Result<Vec<String>, String> {
    let mut lines = Vec::new();
    let walked = walk(name, Cursor::new(bytes), |path, entry| {
        lines.push(match entry {
            Entry::File { contents, .. } => format!("{path} {}", std::io::copy(contents, &mut std::io::sink())?),
            Entry::Folder => format!("{path}/"),
            Entry::Link(target) => format!("{path} -> {target}"),
        });
        Ok(())
    });
    walked.map(|()| lines).map_err(|error| error.to_string())
}

#[test]
fn links_are_resolved_from_the_top() {
    let entries =
        [(Regular, "./lib/a.so.1", "", 0), (Symlink, "bin/a", "../lib/a.so.1", 0), (Link, "lib/b", "lib/a.so.1", 0)];
    assert_eq!(
        listing("a.tar.gz", tarball(&entries)).unwrap(),
        ["lib/a.so.1 0", "bin/a -> lib/a.so.1", "lib/b -> lib/a.so.1"]
    );
}

/// For a link, the contents are its target. `size` is what the zip declares of each file.
fn zip(entries: &[(EntryType, &str, &str, u64)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (_, path, contents, _) in entries {
        zip.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(contents.as_bytes()).unwrap();
    }
    let mut bytes = zip.finish().unwrap().into_inner();
    let starts = Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at..].starts_with(b"PK\x01\x02")));
    for (start, (kind, _, _, size)) in starts.into_iter().zip(entries) {
        let mode: u16 = match kind {
            Symlink => 0o120_777,
            Char => 0o020_644,
            Fifo => 0o010_644,
            _ => 0o100_644,
        };
        bytes[start + 5] = 3;
        bytes[start + 40..][..2].copy_from_slice(&mode.to_le_bytes());
        if *kind == Regular {
            bytes[start + 24..][..4].copy_from_slice(&u32::try_from(*size).unwrap().to_le_bytes());
        }
    }
    bytes
}

#[test]
fn unsafe_entries_are_refused_in_every_format() {
    let rows = [
        (vec![(Regular, "../a", "", 0)], "does not stay inside"),
        (vec![(Regular, "demo/../../a", "", 0)], "does not stay inside"),
        (vec![(Regular, "demo\\..\\..\\a", "", 0)], "does not stay inside"),
        (vec![(Regular, "/a", "", 0)], "does not stay inside"),
        (vec![(Regular, "C:/a", "", 0)], "does not stay inside"),
        (vec![(Directory, "../a/", "", 0)], "does not stay inside"),
        (vec![(Symlink, "a/b", "../../c", 0)], "leads outside"),
        (vec![(Symlink, "./a", "../c", 0)], "leads outside"),
        (vec![(Symlink, "a/b", "c//../../../d", 0)], "leads outside"),
        (vec![(Symlink, "a", "/etc", 0)], "leads outside"),
        (vec![(Symlink, "a", "b", 0), (Regular, "a/c", "", 0)], "a is a file or a link"),
        (vec![(Regular, "a/c", "", 0), (Symlink, "A", "b", 0)], "as a folder and as a file"),
        (vec![(Char, "a", "", 0)], "special file"),
        (vec![(Fifo, "a", "", 0)], "special file"),
        (vec![(Regular, "a", "", 0), (Regular, "./a", "", 0)], "twice"),
        (vec![(Regular, "lib/É.py", "", 0), (Regular, "Lib/é.py", "", 0)], "differ only by case"),
        (vec![(Regular, "a", "", 5)], "size"),
        (vec![(Regular, "a", "", 1 << 31)], "times its size"),
    ];
    for (entries, cause) in rows {
        for (name, bytes) in [("a.tar.gz", tarball(&entries)), ("a.whl", zip(&entries)), ("a.jar", zip(&entries))] {
            let error = listing(name, bytes).unwrap_err();
            assert!(error.contains(cause), "{name} of {entries:?}: {error}");
        }
    }
}

#[test]
fn a_zip_that_holds_more_than_it_declares_is_cut_off() {
    let error = listing("a.whl", zip(&[(Regular, "a", &"0".repeat(1 << 20), 5)])).unwrap_err();
    assert!(error.contains("size"), "{error}");
}

#[test]
fn folders_may_come_twice_and_in_another_case() {
    let entries =
        [(Directory, "./", "", 0), (Regular, "a/b", "", 0), (Directory, "A/", "", 0), (Regular, "A/c", "", 0)];
    for (name, bytes) in [("a.tar.gz", tarball(&entries)), ("a.whl", zip(&entries))] {
        assert_eq!(listing(name, bytes).unwrap(), ["a/b 0", "A/", "A/c 0"]);
    }
}
