//! The hook's line in an environment's own `pip.conf`.

use std::path::Path;

use mlpkg_index::{Error, Result};

use super::{COMMAND, CONSTRAINTS};
use crate::{
    Session,
    marked::Marked,
    python::{Pip, Site},
};

/// Goes before the lines of the user's own setting, as a section may have a key only once.
const SET_ASIDE: &[u8] = b"#mlpkg# ";

/// pip splits this setting at spaces.
pub(super) fn as_setting(file: &Path) -> Result<String> {
    let url = url::Url::from_file_path(file)
        .map_err(|()| Error::failed("the environment's path cannot be written as a URL"))?;
    Ok(url.to_string())
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

fn without_hook(file: &Path) -> Result<Marked> {
    let mut conf = Marked::read(file, COMMAND)?;
    let at = conf.take_out()?;
    // Keys that were added below the block need the header that it had.
    let first = lines(&conf.bytes[conf.start()..])
        .filter_map(|line| line.trim_ascii().first().copied())
        .find(|first| !b"#;".contains(first));
    if let Some(at) = at.filter(|_| first.is_some_and(|first| first != b'[')) {
        conf.bytes.splice(at..at, *b"[install]\n");
    }
    // `pip config set` writes the file anew, with the setting and without the comments around it.
    let ours = regex::bytes::Regex::new(&format!(r"[ \t]*file:\S*/{}", regex::escape(CONSTRAINTS)))?;
    conf.bytes = ours.replace_all(&conf.bytes, b"").into_owned();
    conf.bytes = lines(&conf.bytes).flat_map(|line| line.strip_prefix(SET_ASIDE).unwrap_or(line)).copied().collect();
    Ok(conf)
}

pub(super) fn unhook(file: &Path) -> Result<bool> {
    without_hook(file)?.save()
}

/// Returns whether the file changed, and the user's own constraints, from whichever of pip's files had them.
pub(super) fn hook(
    session: &Session<'_>,
    site: &Site<'_>,
    file: &Path,
    constraints: &Path,
) -> Result<(bool, Option<String>)> {
    let (before, mut conf) = (Marked::read(file, COMMAND)?.bytes, without_hook(file)?);
    conf.save()?;
    let own = Pip::new(site, session.cache()?)
        .settings()?
        .in_files("install", "constraint")
        .filter(|own| !own.trim().is_empty());
    let setting = format!(
        "constraint = {}{}\n",
        own.as_ref().map(|own| format!("{} ", own.trim())).unwrap_or_default(),
        as_setting(constraints)?
    );

    let indent = |line: &[u8]| line.len() - line.trim_ascii_start().len();
    let (mut kept, mut in_section, mut at, mut aside_from, mut first_indent) = (Vec::new(), false, None, None, None);
    for line in lines(&conf.bytes) {
        let text = line.trim_ascii().to_ascii_lowercase();
        if !text.is_empty() && !text.starts_with(b"#") && !text.starts_with(b";") {
            // A line that is indented further goes on with the value before it.
            aside_from = aside_from.filter(|depth| indent(line) > *depth);
            let is_ours = text
                .strip_prefix(b"constraint")
                .is_some_and(|rest| matches!(rest.trim_ascii().first(), Some(b'=' | b':')));
            if at.is_some() && first_indent.is_none() {
                first_indent = Some(indent(line));
            }
            if aside_from.is_none() && text.starts_with(b"[") {
                in_section = line.trim_ascii().starts_with(b"[install]");
                at = at.or(in_section.then_some(kept.len() + line.len()));
            } else if in_section && is_ours {
                aside_from = aside_from.or(Some(indent(line)));
            }
            kept.extend(SET_ASIDE.iter().filter(|_| aside_from.is_some()));
        }
        kept.extend(line);
    }
    let first_indent = if at.is_some() {
        first_indent
    } else {
        lines(&kept).find(|line| line.trim_ascii_start().starts_with(b"[")).map(indent)
    };
    conf.bytes = kept;
    // As deep as the next line, or that would count as part of the value.
    let setting = " ".repeat(first_indent.unwrap_or(0)) + &setting;
    conf.insert(at.unwrap_or(0), &if at.is_some() { setting } else { format!("[install]\n{setting}") });
    conf.save().map(|_| (conf.bytes != before, own))
}
