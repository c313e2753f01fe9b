//! Prebuilt bindings: measuring those that a spec pins, and joining one to its core.

use std::env::consts::ARCH;

use mlpkg_index::{Context, Error, RBinary, RName, RPackage, Result, Version, is_binding_of, platform_of_r};
use mlpkg_inspect::{Depth, is_library};
use mlpkg_sources::{Cache, Sources, cache::Tree, fetch};
use mlpkg_system::{clients, loader::read_binary};

use super::{
    archive::{built_for, field},
    core_loading::load_core_first,
};
use crate::sdk::Sdk;

/// The installed R package in an archive of conda's, or of `R CMD INSTALL --build`.
pub fn package_in(archive: &Tree, package: &RName) -> Result<Tree> {
    let description = "DESCRIPTION".parse()?;
    let folders = [format!("lib/R/library/{package}"), package.to_string()];
    let found = folders.iter().map(|folder| archive.within(folder)).find(|tree| tree.files.contains_key(&description));
    found.ok_or_else(|| Error::failed(format!("the archive holds no R package {package}")))
}

/// The files of a prebuilt binding.
pub fn prebuilt(sources: &Sources<'_>, package: &RName, binary: &RBinary) -> Result<Tree> {
    let artifact =
        clients::pick(&binary.artifacts).ok_or_else(|| Error::failed("its R binding cannot be fetched here"))?;
    package_in(&fetch::trees(sources, None, &[artifact])?[&artifact.sha256], package)
}

/// A prebuilt binding with its core inside, as one installed package that needs no mlpkg.
pub fn completed(sources: &Sources<'_>, r: &RPackage, binary: &RBinary, sdk: &Sdk) -> Result<Tree> {
    let name = r.package.as_str();
    let mut package = prebuilt(sources, &r.package, binary)?;
    let (core_files, interface) = sdk.flattened(name, r.library_dir.as_str())?;
    let arch = binary.platform.arch.clone().map_or_else(|| ARCH.parse(), Ok)?;
    load_core_first(sources.cache()?, &mut package, name, &arch, &interface, binary.on_load.as_deref())?;
    package.graft("", &core_files.within(name))?;
    Ok(package)
}

pub fn measure(cache: &Cache, package: &Tree, version: Version) -> Result<RBinary> {
    let description = cache.read(&package.files[&"DESCRIPTION".parse()?])?;
    let field = |name| field(&description, name).ok_or_else(|| Error::failed(format!("its DESCRIPTION has no {name}")));
    let own = field("Version")?;
    if !is_binding_of(&own, &version) {
        return Err(Error::usage(format!("it is version {own}, and a binding must match its core, {version}")));
    }
    let built = field("Built").hint("pin an installed package, as `R CMD INSTALL --build` makes")?;
    let (r, triple) = built_for(&built)?;
    let mut binaries = Vec::new();
    for (path, file) in package.files.iter().filter(|(path, _)| is_library(path.file_name())) {
        binaries.extend(read_binary(&cache.path_of(file), Depth::Linking)?.map(|binary| (path.to_string(), binary)));
    }
    Ok(RBinary {
        version,
        platform: platform_of_r(triple),
        requires_r: format!("=={}.{}.*", r.part(0), r.part(1)).parse()?,
        facts: mlpkg_inspect::summarize(&binaries),
        on_load: None,
        artifacts: Vec::new(),
    })
}
