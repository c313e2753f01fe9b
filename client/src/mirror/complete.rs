//! Packages that plain pip and R install whole: with the libraries, caps and edits that mlpkg would have added.

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_builder::archive;
use mlpkg_environment::{Kind, ResolvedPackage, python::layout, r, sdk::Sdk};
use mlpkg_index::{
    Artifact, Binding, Context, Dotted, Error, Host, Package, RBinary, RBinding, RPackage, Result, Sha256, ShelfKind,
    Shelved, WheelName, cuda, resolve::Choice,
};
use mlpkg_inspect::Wheel;
use mlpkg_sources::{Sources, cache::Tree, fetch};
use mlpkg_system::{clients, files::as_blob};

use super::wheels;

/// NVIDIA's libraries are gigabytes, and gain little from more effort.
const DEFLATE_LEVEL: i64 = 2;

pub(super) struct Completion {
    resolved: ResolvedPackage,
    side: Side,
}

enum Side {
    /// With the Python whose edits it has, if any are for some Pythons only.
    Python(Option<Dotted>),
    R(Box<(RPackage, RBinary)>),
}

impl Completion {
    /// `None` where the upstream file does as it is, or where R would have to compile.
    pub(super) fn of(
        kind: Kind,
        resolved: ResolvedPackage,
        package: &Package,
        choice: &Choice,
        host: &Host,
    ) -> Option<Self> {
        let side = match (kind, &choice.r) {
            (Kind::R, Some(RBinding::Binary(binary))) => Side::R(Box::new((package.r.clone()?, (**binary).clone()))),
            (Kind::Python, _) => {
                let Binding { distribution, caps, edits, .. } = resolved.release.python.as_ref()?;
                if *distribution == resolved.name
                    && caps.is_empty()
                    && edits.is_empty()
                    && resolved.in_own_folder().len() == 1
                {
                    return None;
                }
                let is_edited = |python: &&Dotted| {
                    edits.iter().filter_map(|edit| edit.python.as_ref()).any(|range| python.satisfies(range))
                };
                Side::Python(
                    host.python.as_ref().filter(is_edited).map(|python| Dotted::new(&[python.part(0), python.part(1)])),
                )
            }
            _ => return None,
        };
        Some(Self { resolved, side })
    }

    pub(super) fn shelf(&self) -> ShelfKind {
        if matches!(self.side, Side::Python(_)) { ShelfKind::Python } else { ShelfKind::R }
    }

    fn files(&self) -> Vec<&Artifact> {
        match self.side {
            Side::Python(_) => self.resolved.in_own_folder().into_iter().map(|(_, file)| file).collect(),
            Side::R(_) => self.resolved.artifacts(),
        }
    }

    pub(super) fn parts(&self) -> Vec<&Artifact> {
        let binding = if let Side::R(r) = &self.side { clients::pick(&r.1.artifacts) } else { None };
        self.files().into_iter().chain(binding).collect()
    }

    pub(super) fn estimate(&self) -> u64 {
        self.parts().iter().fold(0, |sum, file| sum.saturating_add(file.size))
    }

    /// Tells it from every other, so that it is made only once.
    pub(super) fn question(&self) -> Result<String> {
        let python =
            if let Side::Python(python) = &self.side { Some((python, &self.resolved.release.python)) } else { None };
        let parts: Vec<_> = self.parts().iter().map(|file| file.sha256).collect();
        // An R package that was completed with a global core is made again.
        let core = if matches!(self.side, Side::R(_)) { " with a private core" } else { "" };
        Ok(format!("completed {}{core} {}", self.resolved.title(), Sha256::of(serde_json::to_vec(&(parts, python))?)))
    }

    /// Writes it into `folder`.
    pub(super) fn make(&self, sources: &Sources<'_>, folder: &Path) -> Result<(Shelved, PathBuf)> {
        let resolved = &self.resolved;
        let installer = if self.shelf() == ShelfKind::R { "R" } else { "pip" };
        sources.reporter.status(&format!("Packing {} for plain {installer}", resolved.title()));
        let make = || {
            let artifacts = self.files();
            let trees = fetch::trees(sources, None, &artifacts)?;
            let trees: Vec<&Tree> = artifacts.iter().map(|file| &trees[&file.sha256]).collect();
            match &self.side {
                Side::Python(python) => wheel(sources, resolved, &trees, python.as_ref(), folder)
                    .and_then(|path| Ok((wheels::describe(&path)?, path))),
                Side::R(r) => {
                    let package = r::completed(sources, &r.0, &r.1, &Sdk::assemble(sources, resolved, &trees, None)?)?;
                    let path = r::archive::pack(sources.cache()?, &package, folder)?;
                    Ok((r::archive::describe(&path, as_blob(&path)?)?, path))
                }
            }
        };
        let (mut file, path) = make().context(|| format!("cannot pack {} for {installer}", resolved.title()))?;
        let range = resolved
            .release
            .python
            .as_ref()
            .and_then(|binding| binding.requires_python.as_ref())
            .filter(|_| installer == "pip");
        file.fields.extend(range.map(|range| ("Requires-Python".to_owned(), range.to_string())));
        Ok((Shelved { made_from: Some((resolved.name.clone(), resolved.release.build())), ..file }, path))
    }
}

/// It has the package's own name, and the variant as its local version, so `pip install NAME` prefers it.
fn wheel(
    sources: &Sources<'_>,
    resolved: &ResolvedPackage,
    trees: &[&Tree],
    python: Option<&Dotted>,
    folder: &Path,
) -> Result<PathBuf> {
    let cache = sources.cache()?;
    let release = &resolved.release;
    let mut tree = trees[0].clone();
    let binding = release.python.as_ref().ok_or_else(|| Error::failed("it is not a wheel"))?;
    let info = trees[0]
        .files
        .keys()
        .find_map(|path| Wheel::dist_info_of(path.as_str()))
        .ok_or_else(|| Error::failed("it has no .dist-info/METADATA"))?;
    let mut applying = binding.clone();
    applying.edits.retain(|edit| python.is_some() || edit.python.is_none());
    for (path, text) in layout::edits(cache, Some(&applying), &tree, python.unwrap_or(&Dotted::new(&[3])))? {
        tree.files.insert(path, cache.store_text(text)?);
    }
    for (component, files) in resolved.closure.iter().filter(|part| !part.is_distribution).zip(&trees[1..]) {
        let library_dir = binding
            .library_dir
            .as_ref()
            .ok_or_else(|| Error::failed("its record names no folder for its libraries"))?;
        tree.add_component(component, files, library_dir.as_str(), &format!("{info}/licenses"))?;
    }
    let is_stale = |name: &str| name.starts_with("RECORD") || name == "mlpkg-build.json";
    tree.files.retain(|path, _| {
        !(cuda::is_driver_library(path.file_name()) || (path.as_str().starts_with(info) && is_stale(path.file_name())))
    });

    let version = format!("{}+{}", release.version, release.variant.to_string().replace(['-', '_'], "."));
    let original = resolved.artifacts()[0].file.file_name().replace(".tar.zst", ".whl");
    let platforms = original.parse::<WheelName>()?.platform_tags;
    let tags = match python {
        Some(python) if binding.tags.iter().all(|tag| tag.starts_with("py")) => {
            format!("py{}{}-none", python.part(0), python.part(1))
        }
        _ => binding.tags.last().cloned().unwrap_or_default(),
    };
    let metadata = format!("{info}/METADATA").parse()?;
    for library in resolved.closure.iter().filter(|part| part.is_distribution) {
        applying.caps.push(library.name.as_str().parse()?);
    }
    let old = String::from_utf8(layout::with_caps(cache.read(&tree.files[&metadata])?, &applying))?;
    let renamed =
        regex::Regex::new(r"(?m)^Name:[^\r\n]*")?.replace(&old, format!("Name: {}", resolved.name)).into_owned();
    tree.files.insert(
        metadata,
        cache.store_text(
            &*regex::Regex::new(r"(?m)^Version:[^\r\n]*")?.replace(&renamed, format!("Version: {version}")),
        )?,
    );
    let listed: String = platforms.iter().map(|platform| format!("Tag: {tags}-{platform}\n")).collect();
    let about = format!("Wheel-Version: 1.0\nGenerator: mlpkg\nRoot-Is-Purelib: false\nBuild: 1\n{listed}");
    tree.files.insert(format!("{info}/WHEEL").parse()?, cache.store_text(about)?);

    let stem = format!("{}-{version}", resolved.name.as_str().replace('-', "_"));
    let laid_out = cache.scratch()?;
    cache.place_tree(&tree, |path| Ok(laid_out.path().join(path)))?;
    // The build number sets it above a wheel of mlpkg's own making with the same version.
    let path = folder.join(format!("{stem}-1-{tags}-{}.whl", platforms.join(".")));
    archive::write_wheel(
        laid_out.path(),
        &stem,
        Some(DEFLATE_LEVEL),
        std::io::BufWriter::new(fs::File::create(&path)?),
    )?;
    Ok(path)
}
