//! Measures the prebuilt R bindings that a spec pins.

use mlpkg_builder::spec::Spec;
use mlpkg_environment::r;
use mlpkg_index::{Artifact, Context, Package, RBinary, Result};
use mlpkg_sources::{Sources, fetch};

pub(crate) fn measure_binaries(sources: &Sources<'_>, spec: &Spec, record: &mut Package) -> Result<()> {
    let Some(bindings) = &mut record.r else { return Ok(()) };
    for pinned in spec.r_binaries()? {
        let archive = &fetch::trees(sources, None, &[&pinned.artifact])?[&pinned.artifact.sha256];
        let measured = r::package_in(archive, &bindings.package)
            .and_then(|package| r::measure(sources.cache()?, &package, pinned.version));
        let measured = measured.context(|| format!("cannot measure {}", pinned.artifact.file))?;
        let artifacts = vec![Artifact { size: archive.archive_size, ..pinned.artifact }];
        bindings.binaries.push(RBinary { on_load: pinned.on_load, artifacts, ..measured });
    }
    Ok(())
}
