//! Checks what a build made, and packs it: a wheel, or a `.tar.zst` of a prefix, with a manifest inside.

use std::{
    collections::BTreeSet,
    io::{BufReader, BufWriter, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use fs_err as fs;
use mlpkg_index::{
    Artifact, Binding, Context, Error, Host, Origin, Os, Package, Placeholder, Release, Result, Sha256, SourceRoute,
    Tie, Variant, cuda::Quorum, text,
};
use mlpkg_inspect::{
    Binary, Metadata,
    archive::{self, Entry},
};
use mlpkg_sources::{Cache, cache::Area};
use mlpkg_system::{driver_stub, files, interrupt, loader::Loader, owned, process};
use serde::{Deserialize, Serialize};

use crate::{
    archive::{write_tar, write_wheel},
    layout::{Gathered, INFO},
    relocate::Relocated,
    values::Values,
};

const MANIFEST: &str = "mlpkg-build.json";
const MAX_MANIFEST_SIZE: u64 = 16 << 20;
const SMOKE_TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

/// What `registry publish` cannot read from the binaries: a record whose one release is the archive around it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub record: Package,
}

impl Manifest {
    const FORMAT: u32 = 1;

    pub(crate) fn new(mut record: Package, release: Release) -> Self {
        record.releases = vec![release];
        Self { format: Self::FORMAT, record }
    }

    /// `None` for an archive that mlpkg did not build.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let mut found = None;
        archive::walk(files::file_name(path), BufReader::new(fs::File::open(path)?), |path, entry| {
            if let (MANIFEST, Entry::File { contents, .. }) = (path.file_name(), entry) {
                let mut bytes = Vec::new();
                contents.take(MAX_MANIFEST_SIZE).read_to_end(&mut bytes)?;
                found = Some(text::from_versioned_json(&bytes, Self::FORMAT)?);
            }
            interrupt::check()
        })?;
        Ok(found)
    }
}

/// A finished build in the cache.
#[derive(Debug, Clone)]
pub struct Built {
    /// Its one release has the archive as its artifact.
    pub record: Package,
    pub archive: PathBuf,
}

impl Built {
    /// Quick, as it does not look at the files.
    pub(crate) fn is_listed(cache: &Cache, key: Sha256) -> bool {
        cache.recall::<Package>(Area::Built, key).is_some()
    }

    pub(crate) fn recall(cache: &Cache, key: Sha256) -> Result<Option<Self>> {
        let Some(record) = cache.recall::<Package>(Area::Built, key) else { return Ok(None) };
        let Some(artifact) = record.releases.iter().flat_map(|release| &release.artifacts).next() else {
            return Ok(None);
        };
        let archive = cache.folder(Area::Built)?.join(key.to_string()).join(artifact.file.file_name());
        if !files::hash(&archive).is_ok_and(|(hash, _)| hash == artifact.sha256) {
            return interrupt::check().map(|()| None);
        }
        if cache.tree(artifact.sha256).is_none() {
            cache.unpack(&archive, artifact.file.file_name(), artifact.sha256)?;
        }
        Ok(Some(Self { record, archive }))
    }
}

/// Many projects fall back to the CPU, or to their own list of GPUs, and say so only in passing.
pub(crate) fn check_kernels(variant: &Variant, own: &[(String, Binary)]) -> Result<()> {
    let with_kernels: Vec<_> = own.iter().filter_map(|(name, binary)| Some((name, binary.kernels()?))).collect();
    let hint = "the project's build ignored the request; look in the log for what it made of CUDA";
    // Only ELF is measured so far.
    if variant.cuda && with_kernels.is_empty() && cfg!(target_os = "linux") {
        let error = Error::failed("it was to be a CUDA build, and it has no GPU code");
        return Err(error.hint(hint).hint("to take it for the CPU, add +cpu to its name"));
    }
    for (name, kernels) in with_kernels {
        // Its own kernels are for one generation, and a library that is linked in may have general ones.
        let is_served = |sm| {
            let serving = kernels.0.iter().filter(|group| group.sass.iter().any(|own| own.machine_code_runs_on(sm)));
            serving.map(|group| u64::from(group.count)).sum::<u64>() * 2 > kernels.count()
        };
        if let Some(sm) = variant.sms.iter().find(|sm| !is_served(**sm)) {
            let found = kernels.describe(Quorum::General);
            return Err(Error::failed(format!("{name} has no kernels for {sm}: it has {found}")).hint(hint));
        }
    }
    Ok(())
}

/// Runs the recipe's commands on the result, moved to a folder that the build has never seen.
pub(crate) fn smoke_test(route: &SourceRoute, gathered: &Gathered, relocated: &Relocated, host: &Host) -> Result<()> {
    if !relocated.missing.is_empty() {
        return Err(Error::failed(format!("it needs {}, which cannot be found", text::list(&relocated.missing))));
    }
    let scratch = tempfile::tempdir_in(gathered.root.parent().unwrap_or(&gathered.root))?;
    let home = gathered.root.clone();
    let moved = scratch.path().join("moved");
    let own: BTreeSet<PathBuf> = gathered.entries()?.into_iter().map(walkdir::DirEntry::into_path).collect();
    fs::rename(&home, &moved)?;
    let binaries = relocated.own.iter().map(|(name, _)| moved.join(name));
    let closure = Loader::for_program(None).closure(&binaries.collect::<Vec<_>>());
    let driver = driver_stub::provide(&closure, &host.arch, scratch.path())?;
    let mut values = Values::default();
    values.set(Placeholder::Prefix, &moved);
    values.set(Placeholder::Spec, &home.with_file_name("spec"));
    for words in &route.recipe.smoke_commands {
        let mut command = values.command(words)?;
        command.current_dir(scratch.path()).envs(driver.iter().map(|folders| ("LD_LIBRARY_PATH", folders)));
        let finished = process::run(&mut command, Some(SMOKE_TIME_LIMIT), || {}).and_then(process::Finished::success);
        finished.context(|| format!("it fails its smoke test, `{}`", text::join(words, " ")))?;
    }
    fs::rename(moved, home)?;
    let left_by_test = gathered.entries()?.into_iter().filter(|entry| !own.contains(entry.path()));
    for entry in left_by_test {
        owned::remove(entry.path())?;
    }
    Ok(())
}

/// Packs the result into the cache under `key`. `python_tag` is for a wheel that no backend made.
pub(crate) fn pack(
    cache: &Cache,
    key: Sha256,
    mut manifest: Manifest,
    gathered: &Gathered,
    python_tag: String,
) -> Result<Built> {
    let Package { name, summary, releases, .. } = &mut manifest.record;
    let release = &mut releases[0];
    let folder = gathered.metadata_folder(name);
    fs::create_dir_all(&folder)?;
    let version = format!("{}+{}", release.version, release.variant.to_string().replace(['-', '_'], "."));
    let platform = platform_tag(release);
    let (stem, file) = match &mut release.python {
        Some(binding) => {
            let made = gathered.backend.as_ref().map(|wheel| wheel.version.clone().without_local());
            if let Some(made) = made.filter(|made| Some(made) != release.version.pep440().as_ref()) {
                return Err(Error::failed(format!("its backend made version {made}, and not {}", release.version))
                    .hint("mend the route's `versions`; for --from, give the spec a `version-from`"));
            }
            let of_backend = gathered.backend.as_ref().and_then(|wheel| wheel.python_tags.last().cloned());
            binding.tags = vec![of_backend.unwrap_or(python_tag)];
            let tag = complete_wheel(binding, gathered, &version, summary, &platform)?;
            let stem = format!("{}-{version}", binding.distribution.as_str().replace('-', "_"));
            // Builds for two frameworks may lie side by side.
            let build_tag = match release.built_against.values().next() {
                Some(Tie::Interface(interface)) => format!("-{}", interface.tag()),
                Some(Tie::Build(_)) | None => String::new(),
            };
            (Some(stem.clone()), format!("{stem}{build_tag}-{tag}.whl"))
        }
        None => (None, format!("{name}-{version}-{platform}.tar.zst")),
    };
    fs::write(folder.join(MANIFEST), serde_json::to_vec(&manifest)?)?;

    let folder = cache.folder(Area::Built)?.join(key.to_string());
    let mut archive = files::temporary_in(&folder)?;
    match stem {
        Some(stem) => write_wheel(&gathered.root, &stem, None, BufWriter::new(archive.as_file_mut()))?,
        None => write_tar(&gathered.root, archive.as_file_mut())?,
    }
    let (sha256, size) = files::hash(archive.path())?;
    archive.persist(folder.join(&file))?;
    let mut record = manifest.record;
    record.sources.clear();
    record.releases[0].artifacts = vec![Artifact { file: file.parse()?, size, sha256, origin: Origin::Blob }];
    cache.unpack(&folder.join(&file), &file, sha256)?;
    cache.remember(Area::Built, key, &record)?;
    Ok(Built { record, archive: folder.join(file) })
}

fn platform_tag(release: &Release) -> String {
    let arch = release.platform.arch.as_ref().map_or("", |arch| arch.as_str());
    match (release.platform.os, arch) {
        (Some(Os::Windows), "x86_64") => "win_amd64".to_owned(),
        (Some(Os::Windows), _) => "win_arm64".to_owned(),
        (Some(Os::MacOs), _) => format!("macosx_11_0_{}", arch.replace("aarch64", "arm64")),
        _ => format!("linux_{arch}"),
    }
}

/// Writes `METADATA` and `WHEEL`, and completes `binding` from what the backend declared. Returns the wheel's tag.
fn complete_wheel(
    binding: &mut Binding,
    gathered: &Gathered,
    version: &str,
    summary: &str,
    platform: &str,
) -> Result<String> {
    let info = gathered.root.join(INFO);
    let mut headers = vec!["Metadata-Version: 2.1".to_owned(), format!("Name: {}", binding.distribution)];
    headers.push(format!("Summary: {}", summary.replace(char::is_control, " ")));
    headers.extend(binding.requires_python.iter().map(|range| format!("Requires-Python: {range}")));
    let own = files::if_present(fs::read_to_string(info.join("METADATA")))?;
    let own = own.unwrap_or_else(|| format!("{}\nVersion: 0\n", headers.join("\n")));
    let declared = Metadata::parse(own.as_bytes())?;
    let (head, rest) = own.split_once("\nVersion:").ok_or_else(|| Error::failed("its metadata has no Version"))?;
    let stated = declared.requires().collect::<Result<Vec<_>>>()?;
    binding.requires.retain(|needed| !stated.contains(needed));
    let added: String = binding.requires.iter().map(|needed| format!("Requires-Dist: {needed}\n")).collect();
    let rest = rest.split_once('\n').map_or("", |(_, rest)| rest);
    fs::write(info.join("METADATA"), format!("{head}\nVersion: {version}\n{added}{rest}"))?;

    let (required, optional) = stated.into_iter().partition::<Vec<_>, _>(|needed| needed.marker.evaluate_extras(&[]));
    binding.requires.extend(required);
    binding.optional = optional;
    binding.narrow_python(declared.requires_python()?.as_ref());
    binding.distribution = declared.name;
    let tag = format!("{}-{platform}", binding.tags.concat());
    fs::write(
        info.join("WHEEL"),
        format!("Wheel-Version: 1.0\nGenerator: mlpkg\nRoot-Is-Purelib: false\nTag: {tag}\n"),
    )?;
    owned::remove(&info.join("RECORD"))?;
    Ok(tag)
}
