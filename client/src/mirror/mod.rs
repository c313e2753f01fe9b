//! `mlpkg mirror`: fills a registry for machines that reach nothing else.
//!
//! | module | job |
//! |---|---|
//! | `copy` | A registry, whole or filtered |
//! | `solving`, `gather` | What some requests come to on some hosts; all the files of that |
//! | `wheels` | What the mirror's list says of a Python package |
//! | `locked` | The very files of a lock |
//! | `complete` | Packages that plain pip and R can install whole |
//! | `load`, `prune` | The files and records to carry, and their way into the mirror; what they supersede |
//! | `archive` | The mirror, or what is new in it, as one tar file |

mod archive;
mod complete;
mod copy;
mod gather;
mod load;
mod locked;
mod prune;
mod solving;
mod wheels;

use std::path::PathBuf;

use jiff::Timestamp;
use mlpkg_environment::Kind;
use mlpkg_index::{Context, Error, HostOverrides, Result};
use mlpkg_registry::{Keys, Location, is_installer_name};
use mlpkg_sources::{Named, Sources};
use mlpkg_system::files;
use serde::Serialize;

use crate::solve::Wanted;

#[derive(Debug)]
pub struct Options {
    pub to: Location,
    /// To copy; with none, the requests are gathered from all indexes.
    pub registry: Option<Named>,
    pub keys: Option<Keys>,
    pub expires: Timestamp,
    pub hosts: Vec<HostOverrides>,
    /// With none, each that a host and a package both have.
    pub targets: Vec<Kind>,
    pub rscript: Option<PathBuf>,
    pub sources: bool,
    pub toolchains: bool,
    /// Ask the installers again for dependencies that were gathered before.
    pub upgrade: bool,
    /// Drop the files that these supersede.
    pub prune: bool,
    pub dry_run: bool,
    pub archive: Option<PathBuf>,
    /// An earlier archive, whose files the new one leaves out.
    pub since: Option<PathBuf>,
    pub lock: Option<PathBuf>,
    /// Release files of mlpkg itself.
    pub carry: Vec<PathBuf>,
}

#[derive(Debug, Default, Serialize)]
pub struct Mirrored {
    pub location: String,
    pub dry_run: bool,
    /// What was chosen, in words.
    pub contents: Vec<String>,
    /// Those that the mirror lacked.
    pub files: usize,
    pub bytes: u64,
    /// How many of them a dry run could not size.
    pub unsized_files: usize,
    pub present_files: usize,
    pub expires: Option<Timestamp>,
    /// Whether it has the operator's signatures, and not the original ones.
    pub signed_anew: bool,
    pub archive: Option<PathBuf>,
    pub archive_bytes: Option<u64>,
    /// The superseded files that were taken off the index.
    pub dropped: Vec<String>,
    pub warnings: Vec<String>,
}

pub fn mirror(sources: &Sources<'_>, wanted: &Wanted, options: &Options) -> Result<Mirrored> {
    let folder = match (&options.to, &options.archive) {
        (_, None) => None,
        (Location::Folder(folder), Some(file)) if !files::real(file).starts_with(files::real(folder)) => Some(folder),
        _ => return Err(Error::usage("--archive packs a mirror that is a folder, into a file outside it")),
    };
    if let Some(odd) = options.carry.iter().find(|path| !path.is_file() || !is_installer_name(files::file_name(path))) {
        return Err(Error::usage(format!("{} is not a file with a plain name", odd.display()))
            .hint("give --carry files that `packaging/release` wrote"));
    }
    let carried_before = options.since.as_deref().map(|file| archive::Contents::read(file, options)).transpose()?;
    let is_only_packed = wanted.is_empty() && options.lock.is_none() && options.carry.is_empty();
    let mut mirrored = match (&options.registry, &options.keys) {
        (None, _) if is_only_packed && folder.is_some() => Mirrored::default(),
        (Some(source), _) => {
            if !wanted.requirements.is_empty() {
                return Err(Error::usage("a copy of a registry takes only NAME[@VERSION][+VARIANT]"));
            }
            copy::copy(
                sources,
                source,
                &Vec::from_iter(wanted.requests.iter().map(|(request, _)| request.clone())),
                options,
            )?
        }
        (None, Some(keys)) => gather::gather(sources, wanted, keys, options)?,
        (None, None) => {
            return Err(Error::usage("a mirror of requests is signed with your own keys")
                .hint("name a folder for them with --keys; a new one is filled"));
        }
    };
    for path in &options.carry {
        if !options.dry_run {
            options.to.put_installer(path)?;
        }
        mirrored.contents.push(format!("installers/{}, sha256 {}", files::file_name(path), files::hash(path)?.0));
    }
    if let Some((folder, file)) = folder.zip(options.archive.as_ref())
        && !options.dry_run
    {
        sources.reporter.status(&format!("Packing {}", file.display()));
        let packed = archive::pack(options, folder, &std::path::absolute(file)?, carried_before.as_ref());
        mirrored.archive_bytes = Some(packed.context(|| format!("cannot write {}", file.display()))?);
        mirrored.archive = Some(file.clone());
    }
    // Several hosts often earn the same one.
    let mut seen = std::collections::BTreeSet::new();
    mirrored.warnings.retain(|warning| seen.insert(warning.clone()));
    Ok(Mirrored { location: options.to.to_string(), dry_run: options.dry_run, ..mirrored })
}
