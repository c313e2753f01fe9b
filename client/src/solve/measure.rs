//! Measures a release that its package's record lacks. The download is the one that gets installed.

use std::io::BufReader;

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Os, Package, RelativePath, Release, Result, Sha256, Upstream, catalog};
use mlpkg_inspect::Wheel;
use mlpkg_registry::describe_wheel;
use mlpkg_sources::{
    Cache,
    cache::{Area, Tree},
    fetch,
    uv::Uv,
};
use mlpkg_system::files::matches_any;

use crate::measured::METHOD;

fn left_out(package: &Package) -> &[String] {
    package.upstream.as_ref().and_then(|rules| rules.python.as_ref()).map_or(&[], |binding| &binding.opened_on_use)
}

/// The platform is read from the file's name.
fn key(package: &Package, file: &RelativePath, wheel: Sha256) -> Sha256 {
    Sha256::of(format!("release {METHOD} {file} {wheel} {:?}", left_out(package)))
}

/// Where it has been measured before.
pub(super) fn recall(cache: &Cache, package: &Package, wheel: &Artifact) -> Option<Release> {
    Some(completed(cache.recall(Area::Measured, key(package, &wheel.file, wheel.sha256))?, package, wheel))
}

pub(crate) fn release(uv: &Uv<'_>, package: &Package, wheel: &Artifact) -> Result<Release> {
    let cache = uv.sources.cache()?;
    if let Some(release) = recall(cache, package, wheel) {
        return Ok(release);
    }
    uv.sources.reporter.status(&format!("The catalog does not have {}, so it is fetched and measured", wheel.file));
    let tree = &fetch::trees_with(uv, &[wheel])?[&wheel.sha256];
    Ok(completed(of_tree(cache, package, &wheel.file, tree)?, package, wheel))
}

/// It is remembered.
pub(super) fn of_tree(cache: &Cache, package: &Package, file: &RelativePath, tree: &Tree) -> Result<Release> {
    let failure = || format!("cannot measure {file}");
    let contents = Wheel::from_members(tree.files.keys().map(RelativePath::as_str), |name, read| {
        read(&mut BufReader::new(fs::File::open(cache.path_of(&tree.files[&name.parse()?]))?))
    });
    let mut contents = contents.context(failure)?;
    contents.binaries.retain(|(path, _)| !matches_any(left_out(package), path));
    let release = describe_wheel(file.as_str().parse()?, contents, None).context(failure)?.release;
    cache.remember(Area::Measured, key(package, file, tree.archive), &release)?;
    Ok(release)
}

/// With what its spec says.
fn completed(mut release: Release, package: &Package, wheel: &Artifact) -> Release {
    let Upstream { mut deciding, python, .. } = package.upstream.clone().unwrap_or_default();
    let vendor = catalog::vendor_of(&package.name);
    let facts = &mut release.facts;
    facts.needs.retain(|library| !matches_any(left_out(package), library));
    if !deciding.is_empty() {
        deciding.extend(vendor.iter().flat_map(|vendor| vendor.deciding.clone()));
        facts.kernels.retain(|file| matches_any(&deciding, &file.file));
        facts.amd_kernels.retain(|file| matches_any(&deciding, &file.file));
    }
    // Elsewhere the kernels may be there, in a form that cannot be read.
    let lacks_kernels = release.variant.cuda && facts.kernels.is_empty() && release.platform.os == Some(Os::Linux);
    if lacks_kernels && vendor.is_some_and(|vendor| vendor.framework == package.name) {
        release.variant = mlpkg_index::Variant::default();
    }
    if let Some((binding, of_spec)) = release.python.as_mut().zip(python.as_ref()) {
        binding.adopt(of_spec, &release.version);
    }
    release.artifacts = vec![wheel.clone()];
    release
}
