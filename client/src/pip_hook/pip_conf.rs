//! Takes a hook of format 1 out of an environment's own `pip.conf`.

use std::path::Path;

use mlpkg_index::{Context, Result};
use mlpkg_system::user_file::{self, Edits};
use regex::bytes::Regex;

use super::{COMMAND, CONSTRAINTS};
use crate::marked_block::MarkedBlock;

/// Stands before the lines of the user's own setting, as a section may have a key only once.
const SET_ASIDE: &[u8] = b"#mlpkg# ";

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

pub(super) fn unhook(prefix: &Path, edits: &mut Edits) -> Result<()> {
    let file = prefix.join(if cfg!(windows) { "pip.ini" } else { "pip.conf" });
    let ours = Regex::new(&format!(r"[ \t]*file:\S*/{}", regex::escape(CONSTRAINTS)))?;
    let bytes = user_file::read_if_present(&file)?.unwrap_or_default();
    if !ours.is_match(&bytes) {
        return Ok(());
    }
    let mut unhook = || {
        let mut conf = MarkedBlock::read(&file, COMMAND)?;
        let is_users = |line: &&[u8]| !ours.is_match(line) && line.trim_ascii() != b"[install]";
        let at = conf.replace_block(|block| block.iter().copied().filter(is_users).collect::<Vec<_>>().concat())?;
        // Keys that were added in or below the block need the header that it had.
        let starts = lines(&conf.bytes[conf.start()..]).filter_map(|line| line.trim_ascii().first().copied());
        let lacks_header = starts.into_iter().find(|first| !b"#;".contains(first)).is_some_and(|first| first != b'[');
        if let Some(at) = at
            && lacks_header
        {
            conf.bytes.splice(at..at, *b"[install]\n");
        }
        // `pip config set` writes the file anew, with the setting and without the comments around it.
        conf.bytes = ours.replace_all(&conf.bytes, b"").into_owned();
        conf.bytes =
            lines(&conf.bytes).flat_map(|line| line.strip_prefix(SET_ASIDE).unwrap_or(line)).copied().collect();
        conf.save(edits)
    };
    unhook().context(|| format!("cannot change {}", file.display()))
}
