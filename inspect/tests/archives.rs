use std::io::{Cursor, Write};

use mlpkg_inspect::archive::{Entry, walk};
use tar::EntryType::{self, Char, Link, Regular, Symlink};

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

#[test]
fn unsafe_entries_are_refused() {
    let rows = [
        (vec![(Regular, "../a", "", 0)], "does not stay inside"),
        (vec![(Regular, "/a", "", 0)], "does not stay inside"),
        (vec![(Symlink, "a/b", "../../c", 0)], "leads outside"),
        (vec![(Symlink, "a", "/etc", 0)], "leads outside"),
        (vec![(Char, "a", "", 0)], "special file"),
        (vec![(Regular, "a", "", 0), (Regular, "./a", "", 0)], "twice"),
        (vec![(Regular, "a", "", 5)], "not the declared one"),
        (vec![(Regular, "a", "", 1 << 32)], "times its size"),
    ];
    for (entries, cause) in rows {
        let error = listing("a.tar.gz", tarball(&entries)).unwrap_err();
        assert!(error.contains(cause), "{entries:?}: {error}");
    }
}

#[test]
fn a_wheel_cannot_climb_out_either() {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("demo/../../a.py", zip::write::SimpleFileOptions::default()).unwrap();
    assert!(listing("a.whl", zip.finish().unwrap().into_inner()).unwrap_err().contains("does not stay inside"));
}
