//! Wheels from a Python index come through uv, and all else as a plain download.

use std::collections::BTreeMap;

use mlpkg_index::{Artifact, Ecosystem, Origin, Result, Sha256};
use mlpkg_system::{parallel, python::Interpreter};

use crate::{
    Requirements,
    cache::Tree,
    download::Downloader,
    indexes,
    sources::Sources,
    uv::{self, Uv},
};

/// Fetches for no environment in particular. `python` is for uv and pip to run with; with none, one is found if need be.
pub fn trees(
    sources: &Sources<'_>,
    python: Option<&Interpreter>,
    artifacts: &[&Artifact],
) -> Result<BTreeMap<Sha256, Tree>> {
    let cache = sources.cache()?;
    let needs_python = |artifact: &&Artifact| {
        let origin = indexes::or_its_copy(sources, artifact).origin;
        matches!(origin, Origin::Upstream(purl) if purl.ecosystem == Ecosystem::Pypi)
            && cache.tree(artifact.sha256).is_none()
    };
    let mut own = None;
    if python.is_none() && artifacts.iter().any(needs_python) {
        own = Some(Interpreter::on_path().next().map_or_else(|| uv::python::own(sources), Ok)?);
    }
    match python.or(own.as_ref()) {
        Some(python) => trees_with(&Uv::new(sources, python, &Requirements::default())?, artifacts),
        None => Downloader { sources, cache, pip: None }.fetch_all(artifacts),
    }
}

/// By the hash of each archive.
pub fn trees_with(uv: &Uv<'_>, artifacts: &[&Artifact]) -> Result<BTreeMap<Sha256, Tree>> {
    let sources = uv.sources;
    let is_for_uv = |artifact: &&Artifact| uv.can_unpack(&indexes::or_its_copy(sources, artifact));
    let (wheels, others): (Vec<&Artifact>, Vec<&Artifact>) = artifacts.iter().copied().partition(is_for_uv);
    let downloader = Downloader { sources, cache: sources.cache()?, pip: Some(&uv.pip) };
    let (unpacked, downloaded) = parallel::both(|| uv.unpack(&wheels), || downloader.fetch_all(&others));
    let mut trees = downloaded?;
    trees.extend(unpacked?);
    Ok(trees)
}
