//! The binaries inside a wheel, a jar, a conda package or a tarball.

use std::io::{self, BufReader, Read, Seek, Write};

use mlpkg_index::{Context, Result};

use crate::{
    Binary, Depth, Members,
    archive::{self, Entry},
};

/// The first two bytes of ELF, PE, Mach-O in 32 and 64 bits, and a universal file.
const STARTS: [&[u8]; 5] = [b"\x7fE", b"MZ", b"\xce\xfa", b"\xcf\xfa", b"\xca\xfe"];

/// `name` tells the format. A zip is read in place; from a tar, each binary passes through a temporary file.
pub fn binaries_in(name: &str, file: impl Read + Seek, depth: Depth) -> Result<Vec<(String, Binary)>> {
    let mut found = Vec::new();
    if [".whl", ".jar", ".zip"].iter().any(|ending| name.ends_with(ending)) {
        let mut zip = Members::of(file)?;
        for name in zip.names() {
            let binary =
                zip.open(&name, |member| Binary::read(member, depth)).context(|| format!("cannot read {name}"))?;
            found.extend(binary.map(|binary| (name, binary)));
        }
        return Ok(found);
    }
    archive::walk(name, file, |path, entry| {
        let (Entry::File { contents, .. }, mut start) = (entry, Vec::new()) else { return Ok(()) };
        contents.take(2).read_to_end(&mut start)?;
        if STARTS.contains(&&start[..]) {
            let mut copy = tempfile::tempfile().context(|| "cannot make a temporary file; check TMPDIR")?;
            copy.write_all(&start).and_then(|()| io::copy(contents, &mut copy)).and_then(|_| copy.rewind())?;
            found.extend(Binary::read(BufReader::new(copy), depth)?.map(|binary| (path.to_string(), binary)));
        }
        Ok(())
    })?;
    Ok(found)
}
