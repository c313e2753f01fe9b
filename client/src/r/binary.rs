//! Measures the prebuilt bindings that a spec pins, for its record.

use std::collections::BTreeMap;

use mlpkg_index::{Artifact, Context, Dotted, Error, Os, Package, Platform, RBinary, RName, Result, Version};
use mlpkg_inspect::Depth;

use crate::{
    Cache, Session,
    cache::{Tree, is_library},
    fetch,
    loader::read_elf,
    spec::Spec,
};

/// The installed R package in an archive of conda's, or of `R CMD INSTALL --build`.
pub(super) fn package_in(archive: &Tree, package: &RName) -> Result<Tree> {
    let (description, folders) = ("DESCRIPTION".parse()?, [format!("lib/R/library/{package}"), package.to_string()]);
    let found = folders.iter().map(|folder| archive.within(folder)).find(|tree| tree.files.contains_key(&description));
    found.ok_or_else(|| Error::failed(format!("the archive holds no R package {package}")))
}

/// A one-line field of a `DESCRIPTION`.
pub(super) fn field(description: &[u8], name: &str) -> Option<String> {
    String::from_utf8_lossy(description)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

pub(crate) fn measure_binaries(session: &Session<'_>, spec: &Spec, record: &mut Package) -> Result<()> {
    let Some(r) = &mut record.r else { return Ok(()) };
    for pinned in spec.r_binaries()? {
        let archive = &fetch::trees(session, None, &BTreeMap::new(), &[&pinned.artifact])?[&pinned.artifact.sha256];
        let measured =
            package_in(archive, &r.package).and_then(|package| measure(session.cache()?, &package, pinned.version));
        let measured = measured.context(|| format!("cannot measure {}", pinned.artifact.file))?;
        let artifacts = vec![Artifact { size: archive.archive_size, ..pinned.artifact }];
        r.binaries.push(RBinary { on_load: pinned.on_load, artifacts, ..measured });
    }
    Ok(())
}

fn measure(cache: &Cache, package: &Tree, version: Version) -> Result<RBinary> {
    let description = cache.read(&package.files[&"DESCRIPTION".parse()?])?;
    let field = |name| field(&description, name).ok_or_else(|| Error::failed(format!("its DESCRIPTION has no {name}")));
    // R's packagers add a number of their own, as in 2.0.3.1.
    let own = field("Version")?.replace('-', ".");
    if !format!("{own}.").starts_with(&format!("{version}.")) {
        return Err(Error::usage(format!("it is version {own}, and a binding must match its core, {version}")));
    }
    // As in `R 4.5.1; x86_64-conda-linux-gnu; 2025-09-11 10:00:00 UTC; unix`.
    let built = field("Built").hint("pin an installed package, as `R CMD INSTALL --build` makes")?;
    let mut parts = built.trim_start_matches('R').split(';').map(str::trim);
    let (r, triple): (Dotted, _) = (parts.next().unwrap_or_default().parse()?, parts.next().unwrap_or_default());
    let os = [("linux", Os::Linux), ("darwin", Os::MacOs), ("mingw", Os::Windows)]
        .into_iter()
        .find(|(word, _)| triple.contains(word));
    let mut binaries = Vec::new();
    for (path, file) in package.files.iter().filter(|(path, _)| is_library(path.file_name())) {
        binaries.extend(read_elf(&cache.path_of(file), Depth::Linking)?.map(|elf| (path.to_string(), elf)));
    }
    Ok(RBinary {
        version,
        platform: Platform {
            os: os.map(|(_, os)| os),
            arch: triple.split('-').next().and_then(|arch| arch.parse().ok()),
            ..Platform::default()
        },
        requires_r: format!("=={}.{}.*", r.part(0), r.part(1)).parse()?,
        facts: mlpkg_inspect::summarize(&binaries),
        on_load: None,
        artifacts: Vec::new(),
    })
}
