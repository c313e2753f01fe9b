//! A copy of one registry, whole or only what some requests name.

use jiff::Timestamp;
use mlpkg_index::{Error, Origin, Package, Request, Result, hint};
use mlpkg_registry::{Contents, copy};
use mlpkg_sources::{Named, Sources, indexes};

use super::{
    Mirrored, Options,
    load::{self, Load},
};

/// What `requests` name of a package, with the libraries and bindings that go with that.
fn named_part(package: &Package, requests: &[&Request]) -> Package {
    let mut part = package.clone();
    part.releases.retain(|release| requests.iter().any(|request| request.names(&release.version, &release.variant)));
    part.sources.retain(|route| requests.iter().any(|request| request.names(&route.version, &route.variant)));
    let versions: Vec<_> = part.versions().into_iter().cloned().collect();
    part.drop_unused_components();
    let Package { native, r, .. } = &mut part;
    native.retain(|native| versions.iter().any(|version| version.is_in(native.versions.as_ref())));
    if let Some(r) = r {
        r.binaries.retain(|binary| versions.contains(&binary.version));
        r.sources.retain(|source| versions.iter().any(|version| source.serves(version)));
    }
    part
}

/// `requests`, and for each package that they need and that they do not name, every version that would do.
fn with_dependencies(requests: &[Request], packages: &[Package]) -> Vec<Request> {
    let mut all = requests.to_vec();
    let mut next = 0;
    while let Some(request) = all.get(next) {
        let mut needed = Vec::new();
        for part in packages
            .iter()
            .filter(|package| package.name == request.name)
            .map(|package| named_part(package, &[request]))
        {
            let bindings = part
                .releases
                .iter()
                .map(|release| &release.python)
                .chain(part.sources.iter().map(|route| &route.python));
            needed.extend(bindings.flatten().flat_map(|binding| &binding.requires).map(Request::of_requirement));
            needed.extend(part.framework().cloned().map(Request::bare));
        }
        for request in needed {
            let is_new = !all.contains(&request) && requests.iter().all(|named| named.name != request.name);
            all.extend(is_new.then_some(request));
        }
        next += 1;
    }
    all
}

pub(super) fn copy(sources: &Sources<'_>, source: &Named, requests: &[Request], options: &Options) -> Result<Mirrored> {
    if !source.is_pinned(sources)? {
        return Err(Error::usage("a registry is copied only against a root that you trust")
            .hint("name one that was added, or give its root.json with --root"));
    }
    let mut registry = source.open(sources, Timestamp::now())?;
    let mut contents = registry.held_contents()?;
    let mut load = Load::default();
    let left_out = registry.contents()?.blobs().len() - contents.blobs().len();
    load.report.warnings.extend(
        (left_out > 0).then(|| {
            format!("its source says that it is a filtered copy, without {left_out} of the files in its index")
        }),
    );
    let is_filtered = !requests.is_empty() || left_out > 0;
    let existing = match &options.keys {
        Some(keys) => load::existing(&options.to, keys)?.packages,
        None => copy::check_destination(&registry, &options.to, is_filtered).map(|()| Vec::new())?,
    };
    let unlisted = existing.iter().filter(|own| contents.packages.iter().all(|package| package.name != own.name));
    load.report.warnings.extend(unlisted.map(|own| {
        let remove = hint::Command::signing("registry remove", &[own.name.as_str()], []);
        format!("{} stays, though the source does not list it; `{remove}` takes it out", own.name)
    }));
    indexes::note_holder(sources, registry.location(), contents.blobs().into_values());
    let offers = |request: &Request, package: &Package| {
        package.name == request.name && package.offers().any(|(version, variant)| request.names(version, variant))
    };
    if let Some(request) =
        requests.iter().find(|request| !contents.packages.iter().any(|package| offers(request, package)))
    {
        return Err(Error::nothing_fits(format!("{} has no {request}", registry.location()))
            .hint(format!("`{}` shows what it has", hint::Command::new("registry list", [registry.location()]))));
    }

    let requests = &with_dependencies(requests, &contents.packages)[..];
    let mut builds = Vec::new();
    let mut upstream = 0;
    for package in contents.packages {
        let own: Vec<_> = requests.iter().filter(|request| request.name == package.name).collect();
        let part = match (requests, &own[..]) {
            ([], _) => package.clone(),
            (_, []) => continue,
            _ => named_part(&package, &own),
        };
        for file in part.artifacts().filter(|file| file.origin == Origin::Blob) {
            load.add(file, None, false);
        }
        upstream += part.artifacts().filter(|file| file.origin != Origin::Blob).count();
        builds.extend(
            part.releases
                .iter()
                .filter(|release| !release.artifacts.is_empty())
                .map(|release| (package.name.clone(), release.build())),
        );
        load.packages.insert(package.name.clone(), package);
    }
    for shelf in contents.shelves.values_mut() {
        shelf.files.retain(|file| file.made_from.as_ref().is_none_or(|owner| builds.contains(owner)));
        for file in &shelf.files {
            load.add(&file.artifact, None, false);
        }
    }
    builds.dedup();
    load.shelves = contents.shelves;
    load.report.contents = builds.iter().map(|(name, build)| format!("{name} {build}")).collect();
    load.report.warnings.extend((upstream > 0).then(|| {
        format!("its records also name {upstream} files from upstream, which a copy does not hold; a mirror of requests, without --registry, gathers those too")
    }));

    load.note_yanks(&Contents::default());
    let sizes = load.transfer(sources, options)?;
    if let Some(keys) = &options.keys {
        return load.sign(options, keys, &sizes, true);
    }
    if !options.dry_run {
        copy::commit(&mut registry, &options.to, is_filtered)?;
    }
    Ok(Mirrored { expires: Some(registry.expires()), ..load.report })
}
