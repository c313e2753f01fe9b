//! The C and C++ side of one build: its libraries and headers, apart from the Python binding that may carry them.

mod interface;
mod windows;

use std::{
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Headers, Native, RelativePath, Result, Sha256, cuda, text};
use mlpkg_inspect::{Depth, Elf, is_library};
use mlpkg_sources::{
    Cache, Sources,
    cache::{Area, CachedFile, Tree, folder_of},
    fetch,
};
use mlpkg_system::loader::{read_elf, write_search_path};

use crate::ResolvedPackage;

pub use interface::Interface;

pub struct Sdk {
    /// Laid out as a prefix.
    pub tree: Tree,
    pub native: Native,
    core: RelativePath,
    has_soname: bool,
    needs_driver: bool,
}

/// The core library among a build's `paths`.
pub fn find_core<'a>(
    resolved: &ResolvedPackage,
    paths: impl Iterator<Item = &'a RelativePath> + Clone,
) -> Result<RelativePath> {
    let names = Native::merge(&resolved.native, &resolved.release.version, |_| false)?.library;
    let files = names.iter().flat_map(|name| {
        [format!("lib{name}.so"), format!("lib{name}.dylib"), format!("lib{name}.dll"), format!("{name}.dll")]
    });
    let mut found = files.filter_map(|file| paths.clone().find(|path| path.file_name() == file));
    found.next().cloned().ok_or_else(|| match &names[..] {
        [] => Error::nothing_fits(format!("{} names no C or C++ library", resolved.title()))
            .hint("its spec needs a [[native]] table"),
        names => Error::failed(format!("{} has no library named {}", resolved.title(), text::join(names, " or "))),
    })
}

/// The parts of the record that apply to the core at `path`, and the core's own facts where it is ELF.
pub fn measure(resolved: &ResolvedPackage, path: &Path) -> Result<(Native, Option<Elf>)> {
    let elf = read_elf(path, Depth::Linking)?;
    let mut names = Vec::new();
    if let Some((offset, size)) = elf.as_ref().and_then(|elf| elf.symbol_names) {
        let mut file = fs::File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        file.take(size).read_to_end(&mut names)?;
    }
    let names = String::from_utf8_lossy(&names);
    let mut parts = resolved.native.clone();
    // Another format's symbols are not read, so nothing can be said of them.
    parts.retain(|part| part.symbol.is_none() || elf.is_some());
    Ok((Native::merge(&parts, &resolved.release.version, |symbol| names.contains(symbol))?, elf))
}

/// The libraries of a wheel that belong to its core: those beside it, and those that were bundled for it.
fn companions<'a>(
    resolved: &'a ResolvedPackage,
    tree: &'a Tree,
    core: &'a RelativePath,
) -> impl Iterator<Item = (&'a RelativePath, &'a CachedFile)> {
    let own_folder = resolved.release.python.as_ref().and_then(|binding| binding.library_dir.as_ref());
    tree.files.iter().filter(move |(path, _)| {
        let folder = folder_of(path);
        let name = path.file_name();
        let is_near = folder == folder_of(core)
            || own_folder.is_some_and(|own| own.as_str() == folder)
            || [".libs", ".dylibs"].iter().any(|ending| folder.ends_with(ending));
        let is_python_module = [".cpython-", ".abi3.", ".pyd"].iter().any(|mark| name.contains(mark));
        is_near && is_library(name) && !is_python_module && !cuda::is_driver_library(name)
    })
}

/// A wheel whose core finds its companions beside itself, as it must outside site-packages.
///
/// Most cores look there already. Another is changed once, in the cache, so that all environments still share one file.
pub fn self_contained(cache: &Cache, resolved: &ResolvedPackage, wheel: &Tree) -> Result<Tree> {
    let core = find_core(resolved, wheel.files.keys())?;
    let mut changed = wheel.clone();
    let original = wheel.files[&core];
    let Some(elf) = read_elf(&cache.path_of(&original), Depth::Linking)? else { return Ok(changed) };
    let looks_beside =
        elf.rpath.iter().chain(&elf.runpath).any(|folder| folder.trim_end_matches(['/', '.']) == "$ORIGIN");
    if looks_beside
        || !companions(resolved, wheel, &core).any(|(path, _)| elf.needs.iter().any(|need| need == path.file_name()))
    {
        return Ok(changed);
    }
    for (path, file) in companions(resolved, wheel, &core) {
        changed.files.insert(format!("./{}/{}", folder_of(&core), path.file_name()).parse()?, *file);
    }
    changed.files.insert(core, repointed(cache, original.sha256, &cache.path_of(&original), &elf)?);
    Ok(changed)
}

fn repointed(cache: &Cache, key: Sha256, original: &Path, elf: &Elf) -> Result<CachedFile> {
    if let Some(file) = cache.recall::<CachedFile>(Area::Repointed, key).filter(|file| cache.is_sound(file)) {
        return Ok(file);
    }
    let scratch = cache.scratch()?;
    let copy = scratch.path().join("core");
    std::io::copy(&mut std::fs::File::open(original)?, &mut std::fs::File::create(&copy)?)?;
    write_search_path(&copy, elf, "$ORIGIN")?;
    let file = cache.store(&mut fs::File::open(&copy)?, true)?;
    cache.remember(Area::Repointed, key, &file)?;
    Ok(file)
}

impl Sdk {
    /// `trees` are the build's own archive, then those of its closure. `own_folder` is the tree given to `--from`.
    pub fn assemble(
        sources: &Sources<'_>,
        resolved: &ResolvedPackage,
        trees: &[&Tree],
        own_folder: Option<&Path>,
    ) -> Result<Self> {
        let (cache, (archive, brought)) =
            (sources.cache()?, trees.split_first().ok_or_else(|| Error::failed("it has no archive"))?);
        let licences = format!("share/mlpkg/{}/licenses", resolved.name);
        let mut tree = match resolved.release.python {
            Some(_) => libraries_of_wheel(resolved, &self_contained(cache, resolved, archive)?, &licences)?,
            None => (*archive).clone(),
        };
        for (component, files) in resolved.closure.iter().zip(brought) {
            tree.add_component(component, files, "lib", &licences)?;
        }
        tree.files.retain(|path, _| !cuda::is_driver_library(path.file_name()));
        let core = find_core(resolved, tree.paths())?;
        let file = tree.file(&core).ok_or_else(|| Error::failed(format!("{core} is a link that leads nowhere")))?;
        let (native, elf) = measure(resolved, &cache.path_of(file))?;
        if resolved.release.python.is_some() {
            let headers = headers(sources, &native, archive, own_folder);
            tree.graft("include", &headers.context(|| format!("cannot get the headers of {}", resolved.title()))?)?;
        }
        let needs_driver = resolved.needs_driver();
        Ok(Self { tree, native, core, has_soname: elf.is_some_and(|elf| elf.soname.is_some()), needs_driver })
    }

    /// The files of a prefix, and how to use them.
    pub fn for_prefix(&self, cache: &Cache) -> Result<(Tree, Interface)> {
        let mut tree = self.tree.clone();
        let mut interface = self.interface()?;
        windows::rearrange(cache, &mut tree, &mut interface).map(|()| (tree, interface))
    }

    fn interface(&self) -> Result<Interface> {
        let mut interface = Interface::new(&self.native, &self.core, self.tree.paths(), &["include".parse()?])?;
        (interface.has_soname, interface.needs_driver) = (self.has_soname, self.needs_driver);
        Ok(interface)
    }

    /// The same files with all libraries in one folder, `folder/library_dir`, and without the tools.
    pub fn flattened(&self, folder: &str, library_dir: &str) -> Result<(Tree, Interface)> {
        let mut tree = Tree::empty();
        let in_library_dir = |path: &RelativePath| format!("{folder}/{library_dir}/{}", path.file_name()).parse();
        for path in self.tree.paths().filter(|path| path.as_str().starts_with("lib/") && is_library(path.file_name())) {
            match self.tree.links.get(path) {
                Some(target) => tree.links.extend([(in_library_dir(path)?, in_library_dir(target)?)]),
                None => tree.files.extend([(in_library_dir(path)?, self.tree.files[path])]),
            }
        }
        for part in ["include", "share"] {
            tree.graft(&format!("{folder}/{part}"), &self.tree.within(part))?;
        }
        let mut interface = self.interface()?.under(folder)?;
        interface.libraries = interface.libraries.iter().map(in_library_dir).collect::<Result<_>>()?;
        Ok((tree, interface))
    }
}

fn libraries_of_wheel(resolved: &ResolvedPackage, wheel: &Tree, licences: &str) -> Result<Tree> {
    let core = find_core(resolved, wheel.files.keys())?;
    let mut tree = Tree::empty();
    for (path, file) in companions(resolved, wheel, &core) {
        tree.files.insert(format!("lib/{}", path.file_name()).parse()?, *file);
    }
    for (path, file) in &wheel.files {
        let in_info = path.as_str().split_once(".dist-info/").map(|(_, rest)| rest);
        if let Some(rest) = in_info
            .filter(|rest| ["licen", "notice", "copying"].iter().any(|word| rest.to_lowercase().starts_with(word)))
        {
            tree.files.insert(format!("{licences}/{}", rest.trim_start_matches("licenses/")).parse()?, *file);
        }
    }
    Ok(tree)
}

/// Each folder comes from the wheel, or from the source of the same version.
fn headers(sources: &Sources<'_>, native: &Native, wheel: &Tree, own_folder: Option<&Path>) -> Result<Tree> {
    let cache = sources.cache()?;
    let mut all = Tree::empty();
    let scratch = cache.scratch()?;
    if own_folder.is_none() && native.headers.iter().any(|headers| !headers.in_wheel) {
        fetch::source_tree(sources, &native.sources, None, scratch.path())?;
    }
    for Headers { from, into, in_wheel, optional } in &native.headers {
        let found = if *in_wheel {
            from.iter().map(|folder| wheel.within(folder.as_str())).find(|tree| !tree.files.is_empty())
        } else {
            let mut folders = from.iter().map(|folder| own_folder.unwrap_or(scratch.path()).join(folder));
            folders.find(|folder| folder.is_dir()).map(|folder| cache.store_folder(&folder)).transpose()?
        };
        if found.is_none() && *optional {
            continue;
        }
        let found = found.ok_or_else(|| Error::failed(format!("it has no {}", text::join(from, " or "))))?;
        all.graft(into.as_ref().map_or("", RelativePath::as_str), &found)?;
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_windows_core_keeps_the_libraries_that_it_loads_for_each_gpu() {
        let release = serde_json::json!({
            "version": "1.9.1", "variant": "cu115", "platform": {}, "facts": {}, "artifacts": [],
            "python": {"distribution": "mxnet", "tags": [], "imports": []},
        });
        let resolved = serde_json::json!({
            "name": "mxnet", "indexes": [], "accelerator": "cuda", "offers_gpu": true, "load_checked": true,
            "release": release, "closure": [], "native": [{"library": ["mxnet"]}],
        });
        let resolved: ResolvedPackage = serde_json::from_str(&resolved.to_string()).unwrap();
        let file = CachedFile { sha256: Sha256::of(""), size: 0, executable: false };
        let paths =
            ["mxnet/libmxnet.dll", "mxnet/mxnet_61.dll", "mxnet/nvcuda.dll", "mxnet/base.py", "mxnet/_cy3/ndarray.pyd"];
        let wheel = Tree { files: paths.iter().map(|path| (path.parse().unwrap(), file)).collect(), ..Tree::empty() };
        let tree = libraries_of_wheel(&resolved, &wheel, "licenses").unwrap();
        assert_eq!(text::list(tree.paths()), "lib/libmxnet.dll, lib/mxnet_61.dll");
    }
}
