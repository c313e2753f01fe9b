//! A Python of mlpkg's own, for a machine that has none. uv and pip need one in order to fetch from PyPI.

use std::path::Path;

use mlpkg_index::{Context, Error, Result};
use mlpkg_system::{
    clients::{Client, Tool},
    network,
    python::Interpreter,
};

use super::{program, runner::complaint};
use crate::{cache::Area, sources::Sources};

const VERSION: &str = "3.12";

fn found_in(folder: &Path) -> Option<Interpreter> {
    let installs = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    let mut installs = installs.filter(|path| mlpkg_system::files::file_name(path).starts_with("cpython-"));
    installs.find_map(|prefix| Interpreter::require(Some(&prefix)).ok())
}

/// It is fetched once, into the cache.
pub(crate) fn own(sources: &Sources<'_>) -> Result<Interpreter> {
    let cache = sources.cache()?;
    let folder = cache.folder(Area::Uv)?.join("python");
    if let Some(python) = found_in(&folder) {
        return Ok(python);
    }
    let fetch = || {
        network::require_upstream()?;
        let mut command = Client::new(Tool::Uv, program::find(sources, None)?)?;
        sources.reporter.status(&format!("Having uv fetch Python {VERSION}, into mlpkg's cache"));
        command.args(["python", "install", VERSION, "--quiet", "--color=never", "--no-bin", "--no-registry"]);
        command.arg("--install-dir").arg(&folder).arg("--cache-dir").arg(cache.folder(Area::UvCache)?);
        // No project's settings count there.
        command.current_dir(cache.folder(Area::Uv)?);
        let finished = command.run(|| {})?;
        found_in(&folder).ok_or_else(|| Error::failed(complaint(&finished)))
    };
    fetch()
        .context(|| "a download from PyPI takes a Python, and there is none on PATH")
        .hint("install Python 3, or set UV_PYTHON_INSTALL_MIRROR to a mirror of uv's Pythons")
}
