//! The libraries that code opens by name. Only its strings tell of them.

use std::{collections::BTreeSet, io::Read, sync::LazyLock};

use mlpkg_index::{Result, cuda::NvidiaLibrary};
use regex::bytes::Regex;

use crate::binary::text;

const PIECE: u64 = 1 << 20;
/// Longer than any match, so that none is lost between two pieces.
const OVERLAP: usize = 64;
/// cuDNN's front library names six.
const MAX_NAMES: usize = 100;

/// A name without a version is one that is only tried.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)(libcu\w{1,32}\.so\.\d[\d.]{0,8})\x00").expect("the pattern is valid"));

pub(crate) fn nvidia_libraries_in(mut data: impl Read) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    let mut buffer = Vec::new();
    while names.len() < MAX_NAMES && data.by_ref().take(PIECE).read_to_end(&mut buffer)? > 0 {
        let found = NAME.captures_iter(&buffer).map(|found| text(&found[1]));
        names.extend(found.filter(|name| NvidiaLibrary::of(name).is_some()));
        buffer.drain(..buffer.len().saturating_sub(OVERLAP));
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_wherever_a_piece_ends() {
        let strings = b"libcublas.so.12\0libcublas.so\0libcurl.so.4\0libcudnn.so.9 is missing\0";
        for before in PIECE as usize - 20..=PIECE as usize {
            let data = [&vec![0; before], &strings[..]].concat();
            assert_eq!(Vec::from_iter(nvidia_libraries_in(&data[..]).unwrap()), ["libcublas.so.12"], "{before}");
        }
    }
}
