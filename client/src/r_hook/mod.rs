//! `mlpkg hook r`: a block in `.Rprofile` that hands mlpkg's packages from `install.packages()` to mlpkg.

use std::path::{Path, PathBuf};

use mlpkg_environment::r::runtime;
use mlpkg_index::{Context, Error, Name, RName, Result};
use mlpkg_sources::{Sources, indexes};
use mlpkg_system::{
    files::{env_path, real},
    owned,
    user_file::Edits,
};
use serde::Serialize;

use crate::marked_block::MarkedBlock;

/// The hidden command by which the block asks which of some R packages are mlpkg's.
pub const PACKAGES_COMMAND: &str = "__r-packages";

const COMMAND: &str = "hook r";
const READ_USERS_PROFILE: &str = r#"  if (file.exists("~/.Rprofile")) source("~/.Rprofile")"#;

#[derive(Debug, Serialize)]
pub struct Hooked {
    pub file: PathBuf,
    pub changed: bool,
    pub warnings: Vec<String>,
}

/// What a new session of R says of itself.
struct Start {
    /// Where it finds `install.packages()`.
    installer: String,
    /// `~/.Rprofile`.
    users_profile: PathBuf,
    /// The file in `R_PROFILE_USER`, which `.Renviron` may set too.
    named_profile: Option<PathBuf>,
}

impl Start {
    fn ask(rscript: Option<&Path>, folder: &Path, flags: &[&str]) -> Result<Self> {
        let mut command = runtime::start(rscript)?;
        command.args(flags).current_dir(folder);
        command.env("MLPKG_PROFILE_USER", std::env::var_os("R_PROFILE_USER").unwrap_or_default());
        let answer = runtime::ask(&mut command, include_str!("hooked.R"))?;
        let fact = |key: &str| answer.iter().find(|(name, _)| name == key).map_or("", |(_, value)| value);
        let named = Some(fact("profile")).filter(|file| !file.is_empty());
        Ok(Self {
            installer: fact("installer").to_owned(),
            users_profile: Path::new(fact("home")).join(".Rprofile"),
            named_profile: named.map(|file| std::path::absolute(folder.join(file))).transpose()?,
        })
    }

    /// A profile may work only with the hook, or not at all.
    fn without_profile(rscript: Option<&Path>) -> Result<Self> {
        Self::ask(rscript, ".".as_ref(), &["--no-init-file"])
    }
}

/// The R packages among `names` that an index has, each with mlpkg's name for it.
pub fn packages(sources: &Sources<'_>, names: &[RName]) -> Result<Vec<(RName, Name)>> {
    let mut known = Vec::new();
    for name in names {
        let Ok(own) = name.as_str().parse::<Name>() else { continue };
        let r = indexes::find(sources, &own)?.and_then(|found| found.package.r);
        known.extend(r.filter(|r| r.package == *name).map(|r| (r.package, own)));
    }
    Ok(known)
}

/// Puts the block into the profile of `project`, or else the user's; or takes it out.
pub fn set(project: Option<&Path>, rscript: Option<&Path>, remove: bool) -> Result<Hooked> {
    if let Some(project) = project.filter(|project| !project.is_dir()) {
        return Err(Error::usage(format!("there is no folder {}", project.display())));
    }
    let of_project = project.map(|project| std::path::absolute(project.join(".Rprofile"))).transpose()?;
    let mut edits = Edits::default();
    if remove {
        let files = of_project.map_or_else(|| users_profiles(rscript), |file| Ok(vec![file]))?;
        let hooked =
            files.iter().find(|file| MarkedBlock::read(file, COMMAND).is_ok_and(|profile| profile.has_block()));
        let file = hooked.unwrap_or(&files[0]).clone();
        for file in &files {
            rewrite(file, None, &mut edits)?;
        }
        return Ok(Hooked { file, changed: edits.keep(), warnings: Vec::new() });
    }
    let Start { users_profile: users, named_profile, .. } = Start::without_profile(rscript)?;
    let file = of_project.or(named_profile.clone()).unwrap_or(users.clone());
    rewrite(&file, Some(project.is_some() && real(&file) != real(&users)), &mut edits)?;

    // R reads the profile of the directory that it starts in, where there is one, in place of the user's.
    let is_hidden = project.is_none()
        && named_profile.is_none()
        && Path::new(".Rprofile").exists()
        && real(".Rprofile".as_ref()) != real(&file);
    let elsewhere = owned::temporary_dir()?;
    require_in_force(rscript, project.unwrap_or(if is_hidden { elsewhere.path() } else { ".".as_ref() }), &file)?;
    let note = "R started in this folder reads its .Rprofile and not yours; `mlpkg hook r --project .` hooks that";
    Ok(Hooked { file, changed: edits.keep(), warnings: Vec::from_iter(is_hidden.then(|| note.to_owned())) })
}

/// Where a hook of the user's may be. Taking it out must work with no R, and with a profile that stops R.
fn users_profiles(rscript: Option<&Path>) -> Result<Vec<PathBuf>> {
    let named =
        env_path("R_PROFILE_USER").filter(|file| !file.starts_with("~")).map(std::path::absolute).transpose()?;
    let mut files = match (Start::without_profile(rscript), named) {
        (Ok(start), named) => start.named_profile.into_iter().chain([named.unwrap_or(start.users_profile)]).collect(),
        (Err(_), Some(named)) => vec![named],
        (Err(error), None) => vec![dirs::home_dir().ok_or(error)?.join(".Rprofile")],
    };
    files.dedup();
    Ok(files)
}

fn require_in_force(rscript: Option<&Path>, folder: &Path, file: &Path) -> Result<()> {
    let start = Start::ask(rscript, folder, &[])
        .context(|| format!("R fails as it starts, so {} has not changed", file.display()))?;
    if start.installer == "mlpkg:hook" {
        return Ok(());
    }
    let error = Error::failed(format!("R does not obey a hook in {}, so nothing has changed", file.display()));
    Err(match start.named_profile.filter(|named| real(named) != real(file)) {
        Some(named) => error
            .because(format!("R_PROFILE_USER has it read {} instead", named.display()))
            .hint("`mlpkg hook r`, without --project, hooks that file"),
        None => error
            .because(format!("install.packages() comes from {}", start.installer))
            .hint("take that definition out of the profile, or use mlpkg::install()"),
    })
}

/// `None` takes the block out. `Some(true)` is for a project, whose profile R reads in place of the user's.
fn rewrite(file: &Path, hides_users: Option<bool>, edits: &mut Edits) -> Result<()> {
    let mut rewrite = || {
        let mut profile = MarkedBlock::read(file, COMMAND)?;
        // At the top: a profile may stop early, or end without a line break.
        let at = profile.replace_block(users_lines)?.unwrap_or(profile.start());
        if let Some(hides_users) = hides_users {
            if profile.start() > 0 {
                return Err(Error::failed("it starts with a byte order mark, on which R stops")
                    .hint("save it as UTF-8 without one"));
            }
            let mut block = include_str!("hook.R").replace("@MLPKG@", &literal(&std::env::current_exe()?));
            if hides_users && profile.is_made_by_mlpkg() {
                block = block.replacen('\n', &format!("\n{READ_USERS_PROFILE}\n"), 1);
            }
            profile.insert(at, &block);
        }
        profile.save(edits)
    };
    rewrite().context(|| format!("cannot change {}", file.display()))
}

/// The hook is one call of `local`, and what stands around that in the block is the user's.
fn users_lines(lines: &[&[u8]]) -> Vec<u8> {
    let start = lines.iter().position(|line| line.trim_ascii_end() == b"local({").unwrap_or(0);
    let end = lines.iter().skip(start).position(|line| line.trim_ascii_end() == b"})");
    [&lines[..start], &lines[end.map_or(lines.len(), |end| start + end + 1)..]].concat().concat()
}

/// An R string of the path's own bytes, which reads the same in every locale.
fn literal(path: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\x{byte:02x}"),
        _ => char::from(*byte).to_string(),
    };
    format!("\"{}\"", path.as_os_str().as_encoded_bytes().iter().map(escape).collect::<String>())
}
