//! Input past a stated limit is refused with its cause, within 300 MB of memory.

use std::{
    fs::File,
    io::{BufWriter, Write},
};

use crate::support::{Exits, Lab, wheel::Wheel};

fn header(kind: tar::EntryType, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_path("a").unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_size(size);
    header.set_cksum();
    header
}

fn tarball_of(names: impl Iterator<Item = String>) -> Vec<u8> {
    let mut tar = tar::Builder::new(zstd::Encoder::new(Vec::new(), 1).unwrap());
    for name in names {
        tar.append_data(&mut header(tar::EntryType::Regular, 0), name, &[][..]).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

#[test]
fn tarballs() {
    let zeros = zstd::encode_all(&vec![0; 16 << 20][..], 1).unwrap().repeat(128);
    let before_zeros =
        |kind| [zstd::encode_all(&header(kind, 2 << 30).as_bytes()[..], 1).unwrap(), zeros.clone()].concat();
    let mut wide = zstd::Encoder::new(Vec::new(), 1).unwrap();
    wide.window_log(28).and_then(|()| wide.write_all(&[0; 1024])).and_then(|()| wide.flush()).unwrap();
    let folder = zstd::encode_all(&header(tar::EntryType::Directory, 0).as_bytes().repeat(1000)[..], 1).unwrap();
    let rows = [
        (before_zeros(tar::EntryType::Regular), "more than 200 times its size"),
        (before_zeros(tar::EntryType::GNULongName), "a header is larger than 1 MB"),
        (before_zeros(tar::EntryType::XHeader), "a header is larger than 1 MB"),
        (before_zeros(tar::EntryType::Directory), "a header is larger than 1 MB"),
        (wide.finish().unwrap(), "too much memory"),
        (folder.repeat(201), "more than 200000 entries"),
        (tarball_of(["a".repeat(4097)].into_iter()), "longer than 4096 bytes"),
        (tarball_of(["a/".repeat(65) + "a"].into_iter()), "more than 64 folders deep"),
        (tarball_of((0..7000).map(|number| format!("{number:04000}"))), "its names come to more than 24 MB"),
    ];
    let lab = Lab::new();
    for (bytes, cause) in rows {
        lab.write("a.tar.zst", bytes);
        lab.capped("inspect a.tar.zst").exits(1).says(cause);
    }
}

/// A zip of one empty file, which its list names `count` times, each under a name of its own.
fn zip_listing(lab: &Lab, count: u64) {
    let mut zip = BufWriter::new(File::create(lab.path("a.jar")).unwrap());
    let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| zip.write_all(part).unwrap());
    // The reader takes a list for damaged that has more entries than there are bytes before it.
    let start = count + 30;
    let size = count * 54;
    put(&[b"PK\x03\x04", &vec![0; start as usize - 4]]);
    for number in 0..count {
        put(&[b"PK\x01\x02", &[0; 24], &[8, 0], &[0; 16], format!("{number:08}").as_bytes()]);
    }
    put(&[b"PK\x06\x06", &44u64.to_le_bytes(), &[45, 0, 45, 0], &[0; 8]]);
    for number in [count, count, size, start] {
        put(&[&number.to_le_bytes()]);
    }
    put(&[b"PK\x06\x07", &[0; 4], &(start + size).to_le_bytes(), &1u32.to_le_bytes()]);
    put(&[b"PK\x05\x06", &[0; 4], &[0xff; 12], &[0; 2]]);
}

#[test]
fn zips() {
    let lab = Lab::new();
    for (count, cause) in [(200_001, "more than 200000 entries"), (2_000_000, "more than 200000 entries")] {
        zip_listing(&lab, count);
        lab.capped("inspect a.jar").exits(1).says(cause);
    }
}

#[test]
fn a_wheels_metadata() {
    let lab = Lab::new();
    lab.ok("registry init reg --keys keys");
    let pairs = Vec::from_iter((0..40).map(|number| format!("extra == 'a{number}' and extra == 'b{number}'")));
    let rows = [
        ("a".repeat(17 << 20), 1, "larger than 16 MB"),
        (format!("a; {}", "(".repeat(10_000)), 2, "nested more than 32 deep"),
        (format!("a; {}", pairs.join(" or ")), 2, "mixes more than 24 tests"),
    ];
    for (requirement, code, cause) in rows {
        let wheel = Wheel::new("demo", "1").requires(&requirement).save(&lab, ".");
        lab.capped(&format!("registry publish reg {wheel} --keys keys")).exits(code).says(cause);
    }
}

#[test]
fn files_that_users_write() {
    let lab = Lab::new();
    lab.venv(false);
    let large = " ".repeat((1 << 20) + 1);
    let deep = "[".repeat(500_000);
    let rows = [
        (
            "node.json",
            "resolve mxnet --host node.json",
            format!("{{\"gpus\": {deep}{}}}", "]".repeat(500_000)),
            "must be a single value",
        ),
        ("spec.toml", "resolve mxnet --spec spec.toml", format!("format = {deep}"), "recurs"),
        ("mlpkg.toml", "lock", format!("packages = {deep}"), "recurs"),
        ("list.txt", "install -r list.txt --python env", format!("a; {}", "(".repeat(500_000)), "nested more than"),
    ];
    for (file, line, nested, cause) in rows {
        for (text, cause) in [(&large, "larger than the limit"), (&nested, cause)] {
            lab.write(file, text);
            let output = lab.capped(line).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(matches!(output.status.code(), Some(1 | 2)) && said.contains(cause), "{file}: {said:.500}");
            assert!(said.len() < 5000, "{file}: {said:.500}");
        }
    }
    lab.write("list.txt", "-r list.txt");
    lab.capped("install -r list.txt --python env").exits(2).says("100");
    lab.capped("resolve mxnet --host /dev/zero").exits(2).says("larger than the limit");
}

#[test]
fn archives_with_large_windows_are_unpacked_in_turn() {
    let lab = Lab::new();
    lab.venv(false);
    let wheels = ["a", "b", "c"].map(|name| Wheel::new(name, "1").file(&format!("{name}/data"), vec![0; 70 << 20]));
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab.capped("install a b c --python env").exits(0);
    lab.ok("verify --python env").says("No faults in 3 packages");
}
