//! `mlpkg hook r`: a block in `.Rprofile` that hands mlpkg's packages from `install.packages()` to mlpkg.

use std::path::{Path, PathBuf};

use mlpkg_index::{Context, Error, Name, RName, Result};
use mlpkg_registry::files::real;
use serde::Serialize;

use super::Runtime;
use crate::{Session, indexes, marked::Marked, session::env_path};

/// The hidden command by which the block asks which of some R packages are mlpkg's.
pub const PACKAGES_COMMAND: &str = "__r-packages";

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
    let changed = rewrite(&file, remove).context(|| format!("cannot change {}", file.display()))?;
    Ok(Hooked { file: std::path::absolute(file)?, changed, warnings })
}

fn rewrite(file: &Path, remove: bool) -> Result<bool> {
    let mut profile = Marked::read(file, "hook r")?;
    // At the top: a profile may stop early, or end without a line break.
    let at = profile.take_out()?.unwrap_or(profile.start());
    if !remove {
        profile.insert(at, &include_str!("scripts/hook.R").replace("@MLPKG@", &literal(&std::env::current_exe()?)));
    }
    profile.save()
}

/// An R string of the path's own bytes, which reads the same in every locale.
fn literal(path: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\x{byte:02x}"),
        _ => char::from(*byte).to_string(),
    };
    format!("\"{}\"", path.as_os_str().as_encoded_bytes().iter().map(escape).collect::<String>())
}
