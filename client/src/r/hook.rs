//! `mlpkg hook r`: a block in `.Rprofile` that hands mlpkg's packages from `install.packages()` to mlpkg.

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Context, Error, Name, RName, Result};
use mlpkg_registry::files::{self, real};
use serde::Serialize;

use super::Runtime;
use crate::{Session, indexes, read_user_file, session::env_path};

/// The hidden command by which the block asks which of some R packages are mlpkg's.
pub const PACKAGES_COMMAND: &str = "__r-packages";
const START: &str = "# >>> mlpkg hook r";
const END: &str = "# <<< mlpkg hook r";
/// On the first line where there was no such file, so that none is left.
const MADE: &str = " (mlpkg made this file)";
const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, Serialize)]
pub struct Hooked {
    pub file: PathBuf,
    pub changed: bool,
    pub warnings: Vec<String>,
}

/// The R packages among `names` that an index has, each with mlpkg's name for it.
pub fn packages(session: &Session<'_>, names: &[RName]) -> Result<Vec<(RName, Name)>> {
    let mut known = Vec::new();
    for name in names {
        let Ok(own) = name.as_str().parse::<Name>() else { continue };
        let r = indexes::find(session, &own)?.and_then(|found| found.package.r);
        known.extend(r.filter(|r| r.package == *name).map(|r| (r.package, own)));
    }
    Ok(known)
}

/// Puts the block into the profile of `project`, or else the user's; or takes it out.
pub fn set(project: Option<&Path>, rscript: Option<&Path>, remove: bool) -> Result<Hooked> {
    let mut warnings = Vec::new();
    let file = match (project, env_path("R_PROFILE_USER")) {
        (Some(project), _) if !project.is_dir() => {
            return Err(Error::usage(format!("there is no folder {}", project.display())));
        }
        (Some(project), named) => {
            let file = project.join(".Rprofile");
            if !remove && named.is_some() {
                warnings.push("R reads no project's .Rprofile while R_PROFILE_USER is set".to_owned());
            } else if !remove && !file.exists() && dirs::home_dir().is_some_and(|home| home.join(".Rprofile").exists())
            {
                warnings.push("R started there now reads this file in place of your own; to keep yours, add source(\"~/.Rprofile\") to it".to_owned());
            }
            file
        }
        (None, Some(file)) if !file.starts_with("~") => file,
        (None, named) => {
            let home = Runtime::find(rscript, None)?.user_home;
            let file = home
                .join(named.as_deref().and_then(|file| file.strip_prefix("~").ok()).unwrap_or(".Rprofile".as_ref()));
            if named.is_none()
                && !remove
                && Path::new(".Rprofile").exists()
                && real(".Rprofile".as_ref()) != real(&file)
            {
                warnings.push(
                    "R started in this folder reads its .Rprofile and not yours; `mlpkg hook r --project .` hooks that"
                        .to_owned(),
                );
            }
            file
        }
    };
    let changed = rewrite(&real(&file), remove).context(|| format!("cannot change {}", file.display()))?;
    Ok(Hooked { file: std::path::absolute(file)?, changed, warnings })
}

/// Works on bytes, so that all around the block stays exactly as it is.
fn rewrite(file: &Path, remove: bool) -> Result<bool> {
    let old = file.exists().then(|| read_user_file(file)).transpose()?;
    let bytes = old.as_deref().unwrap_or_default();
    if bytes.contains(&0) {
        return Err(Error::failed("it is UTF-16, which R does not read").hint("save it as UTF-8"));
    }
    let (bom, body) = bytes.split_at(if bytes.starts_with(BOM) { BOM.len() } else { 0 });
    let lines: Vec<&[u8]> = body.split_inclusive(|byte| *byte == b'\n').collect();
    let line_of = |mark: &str| lines.iter().position(|line| line.trim_ascii_start().starts_with(mark.as_bytes()));
    let (block, was_made) = match (line_of(START), line_of(END)) {
        (Some(start), Some(end)) if start < end => {
            (start..end + 1, lines[start].trim_ascii_end().ends_with(MADE.as_bytes()))
        }
        // At the top: a profile may stop early, or end without a line break.
        (None, None) => (0..0, old.is_none()),
        _ => {
            return Err(Error::failed(format!("its lines `{START}` and `{END}` do not pair up"))
                .hint("delete what is left of mlpkg's block by hand"));
        }
    };
    let code = include_str!("scripts/hook.R").replace("@MLPKG@", &literal(&std::env::current_exe()?));
    let made = if was_made { MADE } else { "" };
    let text = if remove {
        String::new()
    } else {
        format!("{START}: `mlpkg hook r --remove` takes this block out{made}\n{code}{END}\n")
    };
    let new = [bom, &lines[..block.start].concat(), text.as_bytes(), &lines[block.end..].concat()].concat();
    if new == bytes {
        return Ok(false);
    }
    if new.is_empty() && was_made {
        fs::remove_file(file)?;
    } else {
        let permissions = file.metadata().map(|found| found.permissions());
        files::write_atomically(file, &new)?;
        permissions.into_iter().try_for_each(|permissions| fs::set_permissions(file, permissions))?;
    }
    Ok(true)
}

/// An R string of the path's own bytes, which reads the same in every locale.
fn literal(path: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\x{byte:02x}"),
        _ => char::from(*byte).to_string(),
    };
    format!("\"{}\"", path.as_os_str().as_encoded_bytes().iter().map(escape).collect::<String>())
}
