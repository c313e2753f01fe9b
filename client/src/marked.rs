//! A block of mlpkg's between two comments in a file of the user's. It works on bytes, so that all around the block
//! stays exactly as it is.

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Error, Result};
use mlpkg_registry::files::{self, real};

use crate::read_user_file;

/// On the first line where there was no such file, so that none is left.
const MADE: &str = " (mlpkg made this file)";
const BOM: &[u8] = b"\xef\xbb\xbf";

pub(crate) struct Marked {
    file: PathBuf,
    /// The command that puts the block in.
    command: &'static str,
    saved: Vec<u8>,
    is_ours: bool,
    pub(crate) bytes: Vec<u8>,
}

fn position(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}

impl Marked {
    pub(crate) fn read(file: &Path, command: &'static str) -> Result<Self> {
        let file = real(file);
        let old = file.exists().then(|| read_user_file(&file)).transpose()?;
        let (is_ours, bytes) = (old.as_ref().is_none_or(|old| position(old, MADE).is_some()), old.unwrap_or_default());
        if bytes.contains(&0) {
            return Err(Error::failed("it is UTF-16, which its own program does not read").hint("save it as UTF-8"));
        }
        Ok(Self { file, command, saved: bytes.clone(), is_ours, bytes })
    }

    /// Where the text begins.
    pub(crate) fn start(&self) -> usize {
        if self.bytes.starts_with(BOM) { BOM.len() } else { 0 }
    }

    /// Returns where the block was.
    pub(crate) fn take_out(&mut self) -> Result<Option<usize>> {
        self.replace_block(|_| Vec::new())
    }

    /// The same, leaving in its place what `keep` makes of its lines.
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
        let (command, made) = (self.command, if self.is_ours { MADE } else { "" });
        let block = format!(
            "# >>> mlpkg {command}: `mlpkg {command} --remove` takes this block out{made}\n{body}# <<< mlpkg {command}\n"
        );
        self.bytes.splice(at..at, block.bytes());
    }

    /// Returns whether it has changed since it was read or saved.
    pub(crate) fn save(&mut self) -> Result<bool> {
        if self.bytes == self.saved {
            return Ok(false);
        }
        if self.bytes.is_empty() && self.is_ours {
            fs::remove_file(&self.file)?;
        } else {
            let permissions = self.file.metadata().map(|found| found.permissions());
            files::write_atomically(&self.file, &self.bytes)?;
            permissions.into_iter().try_for_each(|permissions| fs::set_permissions(&self.file, permissions))?;
        }
        self.saved.clone_from(&self.bytes);
        Ok(true)
    }
}
