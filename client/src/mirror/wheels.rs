//! Ordinary dependencies for a host that may not be this machine.
//!
//! For another host uv chooses, and pip only downloads.

use std::{
    collections::BTreeSet,
    io::BufReader,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_environment::python::{
    Interpreter, Site,
    foreign::{platforms, python_of, series},
};
use mlpkg_index::{Artifact, Context, Error, Host, Name, Result, Shelved, text};
use mlpkg_inspect::Wheel;
use mlpkg_system::files::as_blob;
use pep508_rs::Requirement;

use crate::{
    Session, host,
    python::{Pip, uv::Uv},
};

pub(super) fn question(host: &Host, requirements: &[Requirement]) -> String {
    let wanted: BTreeSet<String> = requirements.iter().map(ToString::to_string).collect();
    format!(
        "{} {} {}",
        platforms(host).1.first().map_or("", String::as_str),
        host.python.as_ref().map(series).unwrap_or_default(),
        text::join(wanted, "; ")
    )
}

/// Downloads into `folder` the wheels that `requirements` come to on `host`. `python` lends its pip.
pub(super) fn download(
    session: &Session<'_>,
    python: Option<&Interpreter>,
    host: &Host,
    requirements: &[Requirement],
    folder: &Path,
) -> Result<Vec<(Shelved, Option<PathBuf>)>> {
    let python = python.ok_or_else(|| Error::failed("they are fetched with pip, and there is no Python on PATH"))?;
    let (site, wanted, wheels) = (Site::read(python)?, folder.join("wanted.txt"), folder.join("wheels"));
    let (pip, local) = (Pip::new(&site, session.cache()?), host::this_machine(session, Some(python))?);
    fs::write(&wanted, text::join(requirements, "\n"))?;
    let mut command = pip.command()?;
    command.args(["download", "--only-binary=:all:", "--dest"]).arg(&wheels).arg("--requirement").arg(&wanted);
    if (host.os, &host.arch, series(python_of(host)?)) != (local.os, &local.arch, series(&python.version)) {
        fs::write(&wanted, Uv::find(session, &pip)?.pin(host, &text::join(requirements, "\n"), "", "")?)?;
        command.arg("--no-deps");
    }
    command
        .arg(format!("--python-version={}", python_of(host)?))
        .args(host.python_abi.iter().map(|abi| format!("--abi={abi}")));
    command.args(platforms(host).1.iter().map(|tag| format!("--platform={tag}")));
    command.env("TMPDIR", folder);
    let finished = command.run(|| {})?;
    let is_conflict = finished.stderr.contains("ResolutionImpossible") && !finished.stderr.contains("Retrying");
    finished.success().context(|| "pip failed").map_err(|error| as_conflict(error, is_conflict))?;

    let mut files = Vec::new();
    for path in fs::read_dir(wheels)?.map(|entry| Ok(entry?.path())).collect::<Result<BTreeSet<_>>>()? {
        files.push((describe(&path).context(|| format!("cannot read {}", path.display()))?, Some(path)));
    }
    Ok(files)
}

fn as_conflict(error: Error, is_conflict: bool) -> Error {
    match is_conflict {
        true => error.with_kind(mlpkg_index::ErrorKind::NothingFits),
        false => {
            error.hint("check the network and pip's index settings; a dependency that has no wheel cannot be mirrored")
        }
    }
}

pub(super) fn describe(path: &Path) -> Result<Shelved> {
    described(as_blob(path)?, path)
}

pub(super) fn described(artifact: Artifact, path: &Path) -> Result<Shelved> {
    let metadata = Wheel::metadata(BufReader::new(fs::File::open(path)?))?;
    let mut file = Shelved::new(&metadata.name, &metadata.version, artifact);
    // Extras and markers are left for pip to judge.
    file.needs = metadata.requires().flatten().map(|needed| Name::from(&needed.name).to_string()).collect();
    file.fields.extend(
        metadata.requires_python().ok().flatten().map(|range| ("Requires-Python".to_owned(), range.to_string())),
    );
    Ok(file)
}
