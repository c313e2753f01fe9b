//! `--from DIR`: the user's own checkout in place of the pinned source, or a tree that is already built.

use std::{collections::BTreeSet, path::Path};

use fs_err as fs;
use mlpkg_index::{
    Context, Error, Host, Os, Package, Placeholder, Release, Request, Result, Sha256, SourceRoute, Variant, Version,
    text,
};
use mlpkg_sources::{Sources, cache::builds::short};
use mlpkg_system::user_file;

use crate::{
    checkout::Checkout,
    layout,
    product::{self, Built, Manifest},
    relocate::{self, Outside},
    source,
    values::Values,
};

pub enum OwnTree {
    /// With the routes that can build it.
    Checkout(Box<Checkout>, Package),
    Built(Built),
}

pub fn open(
    sources: &Sources<'_>,
    folder: &Path,
    request: &Request,
    package: &Package,
    host: &Host,
    rebuild: bool,
) -> Result<OwnTree> {
    let open = || {
        let folder = std::path::absolute(folder)?;
        fs::read_dir(&folder)?;
        let routes = routes_for(&folder, request, package, host)?;
        let is_built =
            |route: &&SourceRoute| !rebuild && route.recipe.built.iter().any(|path| folder.join(path).exists());
        if let Some(route) = routes.iter().filter(is_built).min_by_key(|route| route.variant.to_string().len()) {
            return adopt(sources, &folder, route, request, package, host).map(OwnTree::Built);
        }
        let mut package = package.clone();
        (package.releases, package.sources) = (Vec::new(), routes);
        Ok(OwnTree::Checkout(Checkout::read(&folder)?.into(), package))
    };
    open().context(|| format!("cannot take {} from {}", request.name, folder.display()))
}

/// The routes of the version that is closest to the tree's, under the tree's own version.
fn routes_for(folder: &Path, request: &Request, package: &Package, host: &Host) -> Result<Vec<SourceRoute>> {
    let mut routes: Vec<_> = package.sources.iter().filter(|route| route.os == host.os).cloned().collect();
    routes.sort_by_cached_key(|route| std::cmp::Reverse(package.version_rank(&route.version)));
    let Some(default) = routes.iter().find(|route| request.allows(&route.version)).or(routes.first()) else {
        return Err(Error::nothing_fits(format!("its spec has no build for {}", host.os)));
    };
    let version = stated_version(folder, default)?.unwrap_or_else(|| default.version.clone());
    if !request.allows(&version) {
        return Err(Error::usage(format!("it is version {version}, which is not {request}")));
    }
    let not_newer = routes.iter().find(|route| package.version_rank(&route.version) <= package.version_rank(&version));
    let closest = not_newer.or(routes.last()).map(|route| route.version.clone());
    routes.retain(|route| Some(&route.version) == closest.as_ref());
    Ok(routes.into_iter().map(|route| SourceRoute { version: version.clone(), ..route }).collect())
}

fn stated_version(folder: &Path, route: &SourceRoute) -> Result<Option<Version>> {
    let Some(place) = &route.recipe.version_from else { return Ok(None) };
    let file = place.files.iter().find(|file| folder.join(file).is_file()).ok_or_else(|| {
        Error::usage(format!("it has no {}", text::join(&place.files, " or "))).hint("name the source's top folder")
    })?;
    let text = text::decode(&user_file::read(&folder.join(file))?)?;
    let found = regex::Regex::new(&place.find)?.captures(&text).and_then(|groups| groups.get(1));
    found.ok_or_else(|| Error::failed(format!("{file} states no version")))?.as_str().parse().map(Some)
}

/// Lays a built tree out as a build of mlpkg's own would be. Its variant is read from its binaries.
fn adopt(
    sources: &Sources<'_>,
    folder: &Path,
    route: &SourceRoute,
    request: &Request,
    package: &Package,
    host: &Host,
) -> Result<Built> {
    sources.reporter.status(&format!("Packing the finished build in {}; nothing is compiled", folder.display()));
    let cache = sources.cache()?;
    let mut values = Values::default();
    values.set(Placeholder::Source, folder);
    values.set(Placeholder::Build, &folder.join("build"));
    values.set(Placeholder::Prefix, &folder.join("build/install"));
    let scratch = cache.scratch()?;
    let mut gathered = layout::gather(route, &values, &scratch.path().join("wheels"), &scratch.path().join("stage"))?;
    let relocated = relocate::relocate(&mut gathered, &package.name, route, &Outside::default(), sources.reporter)?;
    if host.os == Os::Linux
        && relocated.own.is_empty()
        && gathered.origins.keys().any(|path| path.extension() == Some("dll".as_ref()))
    {
        return Err(Error::nothing_fits("it was built for Windows, and this is Linux")
            .hint("install it on Windows; with --build always, its source is compiled here"));
    }
    if !gathered.is_wheel {
        source::write_files(&route.files, &scratch.path().join("spec"))?;
        product::smoke_test(route, &gathered, &relocated, host)?;
    }
    let asked = &request.variant.named;
    let mut variant =
        Variant { debug: asked.debug, features: asked.features.clone(), ..mlpkg_inspect::variant_of(&relocated.own) };
    // The binaries may tell only the major.
    if variant.cuda_minor.is_none() && variant.cuda_major == asked.cuda_major {
        variant.cuda_minor = asked.cuda_minor;
    }
    let key = Sha256::of(serde_json::to_vec(&(Checkout::read(&gathered.root)?.hash, route, &variant))?);
    let mut release = relocated.describe(Release { build_id: Some(short(key)), ..route.promise(&variant) }, host);
    release.platform.cpu_features.clear();
    let mut record = Package::new(package.name.clone(), package.summary.clone());
    release.closures = borrowed_closures(&relocated.missing, &variant, package, host);
    record.components.clone_from(&package.components);
    record.components.retain(|hash, _| release.uses_component(hash));
    match Built::recall(cache, key)? {
        Some(built) => Ok(built),
        None => product::pack(cache, key, Manifest::new(record, release), &gathered, relocated.python_tag(None)?),
    }
}

/// A tree built elsewhere may lack its NVIDIA libraries here. A binary release for the same CUDA knows them.
fn borrowed_closures(
    missing: &BTreeSet<String>,
    variant: &Variant,
    package: &Package,
    host: &Host,
) -> Vec<Vec<Sha256>> {
    let is_alike = |release: &&Release| {
        release.platform.arch.as_ref() == Some(&host.arch)
            && release.variant.toolkit().is_some_and(|toolkit| variant.cuda && variant.allows_toolkit(toolkit))
    };
    let supplies = |closure: &&Vec<Sha256>| {
        let components = || closure.iter().filter_map(|hash| package.components.get(hash));
        !missing.is_empty()
            && missing.iter().all(|library| components().any(|part| part.library_names().any(|name| name == library)))
    };
    let mut alike: Vec<&Release> = package.releases.iter().filter(is_alike).collect();
    // Newer libraries of one major run what older ones linked.
    alike.sort_by_key(|release| std::cmp::Reverse(release.variant.toolkit()));
    alike.iter().flat_map(|release| &release.closures).filter(supplies).take(2).cloned().collect()
}
