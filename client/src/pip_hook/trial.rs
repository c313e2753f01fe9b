//! Asks pip or uv whether it reads the hook's constraints: of two empty wheels, it must take the one that they allow.

use std::path::Path;

use fs_err as fs;
use mlpkg_index::{Context, Error, Result};
use mlpkg_sources::{MetadataWheel, Pip, Requirements, Sources, index_settings::IndexSettings, uv::Uv};
use mlpkg_system::{
    clients::{Client, Tool},
    python::Interpreter,
};
use tempfile::TempDir;

const NAME: &str = "mlpkg-hook-trial";
const ALLOWED: &str = "1.0";

/// `constraints`, with the line that the trial needs.
pub(super) fn with_its_line(constraints: &[String]) -> Vec<String> {
    [constraints, &[format!("{NAME}=={ALLOWED}")]].concat()
}

fn offer(sources: &Sources<'_>) -> Result<TempDir> {
    let folder = sources.cache()?.scratch()?;
    for version in [ALLOWED, "2.0"] {
        MetadataWheel { name: NAME.parse()?, version: version.parse()?, requires: Vec::new() }.write(folder.path())?;
    }
    Ok(folder)
}

pub(super) fn ask_pip(sources: &Sources<'_>, python: &Interpreter) -> Result<()> {
    let wheels = offer(sources)?;
    let report = wheels.path().join("report.json");
    let mut command = Pip::new(python, sources.cache()?, IndexSettings::default()).command()?;
    // The hook does not rest on pip's settings, which may name files that are far away.
    command.env_remove(Pip::BYPASS);
    command.args(["--isolated", "--disable-pip-version-check", "install", "--dry-run", "--no-index", NAME]);
    command.arg("--find-links").arg(wheels.path()).arg("--report").arg(&report);
    command.stdout().context(|| "cannot ask pip whether the hook is in force")?;
    let report: serde_json::Value = serde_json::from_slice(&fs::read(report)?)?;
    if report["install"][0]["metadata"]["version"] == ALLOWED {
        return Ok(());
    }
    Err(Error::failed("pip does not obey the hook, so nothing has changed")
        .hint("this Python may not run .pth files; `install -r` needs no hook"))
}

/// Returns a warning where the project's own settings, such as `all-extras`, leave uv no way to answer.
pub(super) fn ask_uv(sources: &Sources<'_>, python: &Interpreter, project: &Path) -> Result<Option<String>> {
    let wheels = offer(sources)?;
    let wanted = wheels.path().join("wanted.txt");
    let pins = wheels.path().join("pins.txt");
    fs::write(&wanted, NAME)?;
    let mut command = Client::new(Tool::Uv, Uv::new(sources, python, &Requirements::default())?.program()?)?;
    command.args(["pip", "compile", "--quiet", "--offline", "--no-cache", "--no-index", "--resolution=highest"]);
    command.arg(wanted).arg("--find-links").arg(wheels.path()).arg("--output-file").arg(&pins);
    command.arg("--python").arg(&python.executable).env_remove("UV_CONSTRAINT").current_dir(project);
    if let Err(error) = command.run(|| {})?.success() {
        return Ok(Some(format!("uv could not be asked whether it reads the hook; `uv lock` will show that: {error}")));
    }
    if fs::read_to_string(pins)?.contains(&format!("{NAME}=={ALLOWED}")) {
        return Ok(None);
    }
    Err(Error::failed(format!("uv does not read the settings in {}, so nothing has changed", project.display()))
        .hint("inside another project or a workspace, give --project that one's root")
        .hint("UV_CONFIG_FILE and UV_NO_CONFIG also keep uv from reading them"))
}
