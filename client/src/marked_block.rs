//! A block of mlpkg's between two comments in a file of the user's. It works on bytes, so that all around the block
//! stays exactly as it is.

use std::path::{Path, PathBuf};

use mlpkg_index::{Error, Result};
use mlpkg_system::user_file::{self, Edits};

/// On the first line where there was no such file, so that none is left.
const MADE: &str = " (mlpkg made this file)";
const BOM: &[u8] = b"\xef\xbb\xbf";

pub(crate) struct MarkedBlock {
    file: PathBuf,
    /// The command that puts the block in.
    command: &'static str,
    is_ours: bool,
    pub(crate) bytes: Vec<u8>,
}

fn position(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}

impl MarkedBlock {
    pub(crate) fn read(file: &Path, command: &'static str) -> Result<Self> {
        let old = user_file::read_if_present(file)?;
        let is_ours = old.as_ref().is_none_or(|old| position(old, MADE).is_some());
        let bytes = old.unwrap_or_default();
        if bytes.contains(&0) {
            return Err(Error::failed("it is UTF-16, which its own program does not read").hint("save it as UTF-8"));
        }
        Ok(Self { file: file.to_owned(), command, is_ours, bytes })
    }

    pub(crate) fn has_block(&self) -> bool {
        position(&self.bytes, &format!("# >>> mlpkg {}", self.command)).is_some()
    }

    /// Where the text begins.
    pub(crate) fn start(&self) -> usize {
        if self.bytes.starts_with(BOM) { BOM.len() } else { 0 }
    }

    /// Takes the block out, leaving in its place what `keep` makes of its lines. Returns where it was.
    pub(crate) fn replace_block(&mut self, keep: impl FnOnce(&[&[u8]]) -> Vec<u8>) -> Result<Option<usize>> {
        let [first, last] = [">>>", "<<<"].map(|mark| format!("# {mark} mlpkg {}", self.command));
        match (position(&self.bytes, &first), position(&self.bytes, &last)) {
            (Some(start), Some(end)) if start < end => {
                let end = position(&self.bytes[end..], "\n").map_or(self.bytes.len(), |rest| end + rest + 1);
                let lines = Vec::from_iter(self.bytes[start..end].split_inclusive(|byte| *byte == b'\n'));
                let kept = keep(lines.get(1..lines.len() - 1).unwrap_or_default());
                self.bytes.splice(start..end, kept);
                Ok(Some(start))
            }
            (None, None) => Ok(None),
            _ => Err(Error::failed(format!("its lines `{first}` and `{last}` do not pair up"))
                .hint("delete what is left of mlpkg's block by hand")),
        }
    }

    /// `body` is whole lines.
    pub(crate) fn insert(&mut self, at: usize, body: &str) {
        let command = self.command;
        let made = if self.is_ours { MADE } else { "" };
        let block = format!(
            "# >>> mlpkg {command}: `mlpkg {command} --remove` takes this block out{made}\n{body}# <<< mlpkg {command}\n"
        );
        self.bytes.splice(at..at, block.bytes());
    }

    /// Whether there was no such file before the block.
    pub(crate) fn is_made_by_mlpkg(&self) -> bool {
        self.is_ours
    }

    pub(crate) fn save(&self, edits: &mut Edits) -> Result<()> {
        edits.set(&self.file, (!self.bytes.is_empty() || !self.is_ours).then_some(&self.bytes))
    }
}
