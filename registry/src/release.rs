//! Turns a wheel into the release that an index lists for it.

use std::{
    collections::BTreeMap,
    io::{BufReader, Write},
    path::Path,
};

use fs_err as fs;
use mlpkg_index::{Binding, Component, Error, Name, Os, Release, Result, Sha256, Variant, VariantRequest, WheelName};
use mlpkg_inspect::{
    Wheel,
    archive::{self, Entry},
};
use mlpkg_system::{files::file_name, interrupt};

/// Long-range matching finds the kernels that repeat from one GPU target to the next.
const ZSTD_LEVEL: i32 = 9;
const ZSTD_WINDOW_LOGS: (u32, u32) = (17, 27);

#[derive(Debug, Clone)]
pub struct Described {
    pub name: Name,
    pub summary: String,
    /// It has no artifacts yet.
    pub release: Release,
    /// The components that its closures name.
    pub components: BTreeMap<Sha256, Component>,
}

/// The variant is `stated`, else in the local version or the name, else read from the binaries.
pub fn describe_wheel(file: WheelName, mut wheel: Wheel, stated: Option<&Variant>) -> Result<Described> {
    if wheel.metadata.name != file.distribution || wheel.metadata.version.parse().ok().as_ref() != Some(&file.version) {
        let name = &wheel.metadata.name;
        let version = &wheel.metadata.version;
        return Err(Error::failed(format!("its metadata says {name} {version}, and its file name says otherwise")));
    }
    let mut platform = file.platform()?;
    // A wheel tagged `any` that holds ELF files runs only where they do, unless it has a library for each system.
    if platform.os.is_none()
        && wheel.binaries.iter().all(|(_, binary)| binary.os() == Os::Linux)
        && let Some((_, binary)) = wheel.binaries.first()
    {
        (platform.os, platform.arch) = (Some(Os::Linux), binary.arches().first().cloned());
    }
    wheel.binaries.retain(|(_, binary)| Some(binary.os()) == platform.os);
    let (name, in_name) = split_name(&file.distribution, &wheel)?;
    let local = Variant::words(&mlpkg_index::text::join(file.version.local(), "."));
    let labelled = stated.cloned().or(variant_in(local.clone())).or(in_name);
    let mut variant = labelled.unwrap_or_else(|| mlpkg_inspect::variant_of(&wheel.binaries));
    if stated.is_none() {
        variant.features.extend(feature_in(&local));
    }

    let own_module = [&name, &file.distribution].map(|name| name.as_str().replace('-', "_"));
    let imports = match wheel.top_level.iter().find(|module| own_module.contains(&module.to_lowercase())) {
        Some(module) => vec![module.clone()],
        None => wheel.top_level.iter().cloned().collect(),
    };
    let declared = wheel.metadata.requires().collect::<Result<Vec<_>>>()?;
    let (requires, optional) = declared.into_iter().partition(|requirement| requirement.marker.evaluate_extras(&[]));
    let binding = Binding {
        requires_python: wheel.metadata.requires_python()?,
        requires,
        optional,
        ..Binding::new(file.distribution, file.python_tags, imports)
    };
    let version = file.version.without_local().to_string().parse()?;
    let facts = mlpkg_inspect::summarize(&wheel.binaries);
    let release = Release {
        licence: wheel.metadata.licence,
        python: Some(binding),
        ..Release::new(version, variant, platform, facts)
    };
    Ok(Described { name, summary: wheel.metadata.summary, release, components: BTreeMap::new() })
}

/// `demo-cu115` is the package `demo`, unless it is a plugin: one that needs `demo`, or has a module `demo_cu115`.
fn split_name(distribution: &Name, wheel: &Wheel) -> Result<(Name, Option<Variant>)> {
    let whole = (distribution.clone(), None);
    let Some((name, last)) = distribution.as_str().rsplit_once('-') else { return Ok(whole) };
    let Some(variant) = variant_in([last.to_owned()]) else { return Ok(whole) };
    let name: Name = name.parse()?;
    let is_plugin = wheel.metadata.requires().flatten().any(|needed| Name::from(&needed.name) == name)
        || wheel.top_level.iter().any(|module| module.parse().is_ok_and(|module: Name| module == *distribution));
    Ok(if is_plugin { whole } else { (name, Some(variant)) })
}

fn is_token(word: &str) -> bool {
    word.parse::<VariantRequest>().is_ok_and(|token| token.named.features.is_empty())
}

/// The rest of a local version, as one feature, so that `+pt25` and `+pt26` stay two builds.
fn feature_in(local: &[String]) -> Option<String> {
    let feature = mlpkg_index::text::join(local.iter().filter(|word| !is_token(word)), "_");
    let start = feature.chars().next()?;
    Some(if start.is_ascii_digit() { format!("local{feature}") } else { feature })
}

/// The variant that the well-known tokens among `words` spell.
fn variant_in(words: impl IntoIterator<Item = String>) -> Option<Variant> {
    mlpkg_index::text::join(words.into_iter().filter(|word| is_token(word)), "-").parse().ok()
}

/// Writes the wheel's files as tar + zstd. The same wheel always gives the same bytes.
pub(crate) fn repack(wheel: &Path, to: impl Write) -> Result<()> {
    let (mut file, (least, most)) = (BufReader::new(fs::File::open(wheel)?), ZSTD_WINDOW_LOGS);
    // The window costs memory at both ends, so it is no larger than the files.
    let window_log = (archive::declared_size(&mut file)?.max(1).ilog2() + 1).clamp(least, most);
    let mut encoder = zstd::Encoder::new(to, ZSTD_LEVEL)?;
    encoder.long_distance_matching(true)?;
    encoder.window_log(window_log)?;
    // Fewer and longer matches unpack about 15% faster, for 1.5% more bytes.
    encoder.set_parameter(zstd::stream::raw::CParameter::MinMatch(7))?;
    let mut tar = tar::Builder::new(encoder);
    archive::walk(file_name(wheel), file, |path, entry| {
        interrupt::check()?;
        if let Entry::File { size, executable, contents } = entry {
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            header.set_mode(if executable { 0o755 } else { 0o644 });
            tar.append_data(&mut header, path, contents)?;
        }
        Ok(())
    })?;
    tar.into_inner()?.finish()?;
    Ok(())
}
