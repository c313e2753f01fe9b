//! Ordinary dependencies for a host that may not be this machine.
//!
//! pip applies this machine's markers whatever platform it is told, so for another host uv chooses, and pip only
//! downloads.

use std::{
    collections::BTreeSet,
    io::BufReader,
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_index::{Context, Dotted, Error, Host, Name, Os, Result, Shelved, text};
use mlpkg_inspect::Wheel;
use mlpkg_registry::files::as_blob;
use pep508_rs::{MarkerEnvironment, MarkerEnvironmentBuilder, MarkerTree, Requirement};

use crate::{
    Session, host, process,
    python::{Interpreter, Pip, Site},
};

/// The glibc versions that uv has a platform for, by their minor.
const UV_GLIBCS: [u32; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];
/// For a host that does not say.
const USUAL_GLIBC: u32 = 28;

fn python_of(host: &Host) -> Result<&Dotted> {
    host.python.as_ref().ok_or_else(|| {
        Error::usage("the host's Python is not known").hint("give its version as `python` in the host file")
    })
}

fn series(python: &Dotted) -> String {
    format!("{}.{}", python.part(0), python.part(1))
}

fn markers(host: &Host) -> Result<MarkerEnvironment> {
    let (python, arch) = (python_of(host)?, host.arch.as_str());
    let (os_name, sys_platform, platform_system, platform_machine) = match host.os {
        Os::Linux => ("posix", "linux", "Linux", arch),
        Os::MacOs => ("posix", "darwin", "Darwin", if arch == "aarch64" { "arm64" } else { arch }),
        Os::Windows => ("nt", "win32", "Windows", if arch == "aarch64" { "ARM64" } else { "AMD64" }),
    };
    let full = &format!("{}.{}", series(python), python.part(2));
    Ok(MarkerEnvironment::try_from(MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: full,
        os_name,
        platform_machine,
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system,
        platform_version: "",
        python_full_version: full,
        python_version: &series(python),
        sys_platform,
    })?)
}

/// The requirements that apply on `host`, with their markers dropped.
pub(super) fn active(host: &Host, requirements: &[Requirement]) -> Result<Vec<Requirement>> {
    if requirements.is_empty() {
        return Ok(Vec::new());
    }
    let markers = markers(host)?;
    let applying = requirements.iter().filter(|requirement| requirement.evaluate_markers(&markers, &[]));
    Ok(applying.map(|requirement| Requirement { marker: MarkerTree::TRUE, ..requirement.clone() }).collect())
}

/// uv's name for the host, and the wheel tags that it takes.
fn platforms(host: &Host) -> (String, Vec<String>) {
    let arch = host.arch.as_str();
    match (host.os, &host.musl) {
        (Os::Windows, _) => (
            format!("{arch}-pc-windows-msvc"),
            vec![if arch == "aarch64" { "win_arm64" } else { "win_amd64" }.to_owned()],
        ),
        (Os::MacOs, _) => {
            let version = host.macos.as_ref().map_or(13, |version| version.part(0));
            (format!("{arch}-apple-darwin"), vec![format!("macosx_{version}_0_{}", arch.replace("aarch64", "arm64"))])
        }
        (Os::Linux, Some(musl)) => (
            format!("{arch}-unknown-linux-musl"),
            (0..=musl.part(1).min(9)).rev().map(|minor| format!("musllinux_1_{minor}_{arch}")).collect(),
        ),
        (Os::Linux, None) => {
            let glibc = host.glibc.as_ref().map_or(USUAL_GLIBC, |version| version.part(1).min(99));
            let known = UV_GLIBCS.into_iter().rfind(|known| *known <= glibc).unwrap_or(UV_GLIBCS[0]);
            let tags = (5..=glibc)
                .rev()
                .map(|minor| format!("manylinux_2_{minor}"))
                .chain(["manylinux2014", "linux"].map(String::from));
            (format!("{arch}-manylinux_2_{known}"), tags.map(|tag| format!("{tag}_{arch}")).collect())
        }
    }
}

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
        fs::write(&wanted, pin_with_uv(session, &pip, python, host, &wanted)?)?;
        command.arg("--no-deps");
    }
    command
        .arg(format!("--python-version={}", python_of(host)?))
        .args(host.python_abi.iter().map(|abi| format!("--abi={abi}")));
    command.args(platforms(host).1.iter().map(|tag| format!("--platform={tag}")));
    let finished = process::run(command.env("TMPDIR", folder), None, || {})?;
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
    let metadata = Wheel::metadata(BufReader::new(fs::File::open(path)?))?;
    let mut file = Shelved::new(&metadata.name, &metadata.version, as_blob(path)?);
    // Extras and markers are left for pip to judge.
    file.needs = metadata.requires().flatten().map(|needed| Name::from(&needed.name).to_string()).collect();
    file.fields.extend(
        metadata.requires_python().ok().flatten().map(|range| ("Requires-Python".to_owned(), range.to_string())),
    );
    Ok(file)
}

fn pin_with_uv(
    session: &Session<'_>,
    pip: &Pip<'_>,
    python: &Interpreter,
    host: &Host,
    wanted: &Path,
) -> Result<String> {
    let mut command = Command::new(which::which("uv").or_else(|_| fetch_uv(session, pip))?);
    command
        .args(["pip", "compile", "--quiet", "--no-header", "--no-annotate", "--only-binary=:all:", "--python"])
        .arg(&python.executable);
    command
        .arg(format!("--python-version={}", python_of(host)?))
        .arg(format!("--python-platform={}", platforms(host).0))
        .arg(wanted);
    // uv reads none of pip's settings, and must choose from the index that pip then downloads from.
    let listing = process::output(pip.command()?.args(["config", "list"])).unwrap_or_default();
    let names = [("index-url", "UV_INDEX_URL"), ("extra-index-url", "UV_EXTRA_INDEX_URL"), ("cert", "SSL_CERT_FILE")];
    for (setting, variable) in names.into_iter().filter(|(_, variable)| std::env::var_os(variable).is_none()) {
        let values = listing
            .lines()
            .filter_map(|line| line.split_once('=').filter(|(key, _)| key.rsplit('.').next() == Some(setting)));
        // pip lists the environment's settings first, and they outrank its files'.
        command.envs(values.map(|(_, value)| (variable, value.trim_matches('\'').replace("\\n", " "))).next());
    }
    let finished = process::run(&mut command, None, || {})?;
    let is_conflict = finished.stderr.contains("No solution found");
    finished.success().context(|| "uv could not choose them").map_err(|error| as_conflict(error, is_conflict))
}

fn fetch_uv(session: &Session<'_>, pip: &Pip<'_>) -> Result<PathBuf> {
    let cache = session.cache()?;
    let (_lock, folder) = (cache.lock("uv", || {})?, cache.folder("uv")?);
    let program = folder.join("bin").join(format!("uv{}", std::env::consts::EXE_SUFFIX));
    if !program.is_file() {
        session.reporter.status("Fetching uv from PyPI, to choose dependencies for another host");
        let mut command = pip.command()?;
        command
            .args(["install", "--quiet", "--no-user", "--upgrade", "--only-binary=:all:", "uv", "--target"])
            .arg(&folder);
        process::output(&mut command).context(|| "cannot fetch uv").hint("put uv on PATH")?;
    }
    Ok(program)
}
