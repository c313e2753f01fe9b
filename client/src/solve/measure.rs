//! Measures a release that its package's record lacks. The download is the one that gets installed.

use std::io::BufReader;

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Package, RelativePath, Release, Result};
use mlpkg_inspect::Wheel;
use mlpkg_registry::describe_wheel;
use mlpkg_sources::{fetch, uv::Uv};
use mlpkg_system::files::matches_any;

pub(super) fn release(uv: &Uv<'_>, package: &Package, wheel: &Artifact) -> Result<Release> {
    let sources = uv.sources;
    sources.reporter.status(&format!("The catalog does not have {}, so it is fetched and measured", wheel.file));
    let cache = sources.cache()?;
    let tree = &fetch::trees_with(uv, &[wheel])?[&wheel.sha256];
    let contents = Wheel::from_members(tree.files.keys().map(RelativePath::as_str), |name, read| {
        read(&mut BufReader::new(fs::File::open(cache.path_of(&tree.files[&name.parse()?]))?))
    });
    let mut contents = contents.context(|| format!("cannot measure {}", wheel.file))?;
    let rules = package.upstream.clone().unwrap_or_default();
    let left_out = rules.python.as_ref().map(|binding| binding.opened_on_use.clone()).unwrap_or_default();
    contents.binaries.retain(|(path, _)| !matches_any(&left_out, path));

    let mut release = describe_wheel(wheel.file.as_str().parse()?, contents, None)?.release;
    release.facts.needs.retain(|library| !matches_any(&left_out, library));
    release.facts.kernels.retain(|file| rules.deciding.is_empty() || matches_any(&rules.deciding, &file.file));
    if let Some((binding, of_spec)) = release.python.as_mut().zip(rules.python.as_ref()) {
        binding.adopt(of_spec, &release.version);
    }
    release.artifacts = vec![wheel.clone()];
    Ok(release)
}
