//! A Python environment: each distribution's libraries, and what the indexes know of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use mlpkg_environment::python::{Distribution, Site, check};
use mlpkg_index::{Name, Native, Package, Release, Result, cuda, requirement::accepts};
use mlpkg_inspect::is_library;
use mlpkg_sources::{Sources, indexes};
use mlpkg_system::{files::file_name, loader::Loader, python::Interpreter};

use super::{
    Fault, FaultKind,
    examiner::{Examiner, Group, files_under, is_meant_to_load},
};

/// Distributions often share a namespace's `__init__.py`, or a stray `README`.
const HARMLESS_OVERLAP: usize = 10;
/// NVIDIA's plugins, each opened only on a cluster that has what it needs.
const FOR_CLUSTERS: [&str; 3] = ["libcufile_rdma.", "nvshmem_bootstrap_", "nvshmem_transport_"];
/// What installing a known build again cures.
const REPAIRABLE: [FaultKind; 4] =
    [FaultKind::DamagedFile, FaultKind::MissingLibrary, FaultKind::PastCap, FaultKind::MissingHeaders];

pub(super) fn examine(sources: &Sources<'_>, interpreter: &Interpreter, examiner: &mut Examiner) -> Result<()> {
    let site = Site::read(interpreter)?;
    let loader = Loader::for_program(Some(&interpreter.executable)).thorough(&examiner.library_path, Vec::new());
    let owned = site.distributions.iter().map(|found| Ok((found, found.files()?))).collect::<Result<Vec<_>>>()?;
    let libraries_of = |files: &[PathBuf]| {
        files.iter().filter(|path| is_library(file_name(path)) && path.is_file()).cloned().collect::<Vec<_>>()
    };
    let all = interpreter.sites.iter().map(|folder| files_under(folder, usize::MAX)).collect::<Result<Vec<_>>>()?;
    examiner.around = libraries_of(&all.concat());
    let is_complete =
        &|_: &Path, binary: &mlpkg_inspect::Binary| binary.as_elf().is_some_and(|elf| elf.is_python_module);

    let packages: BTreeMap<&str, &Distribution> = owned
        .iter()
        .flat_map(|(owner, files)| {
            let folders = files.iter().filter(|path| path.ends_with("__init__.py")).filter_map(|path| path.parent());
            folders.filter(|folder| folder.parent() == Some(owner.site())).map(|folder| (file_name(folder), *owner))
        })
        .collect();

    let mut requests = BTreeMap::new();
    for (distribution, files) in &owned {
        let listed = || files.iter().filter(|path| is_meant_to_load(path) && !cuda::is_driver_library(file_name(path)));
        let known = listed().next().is_some().then(|| known_release(sources, distribution, examiner)).flatten();
        let binding = known.as_ref().and_then(|(_, release)| release.python.as_ref());
        let first = examiner.report.faults.len();
        let libraries = libraries_of(files);
        let mut libraries = binding.map_or(libraries.clone(), |binding| check::always_opened(binding, &libraries));
        libraries.retain(|path| !FOR_CLUSTERS.iter().any(|start| file_name(path).starts_with(start)));
        // A binding may load its own libraries by hand, and those of what it uses. torchaudio does not declare torch.
        let imports = if libraries.is_empty() { BTreeSet::new() } else { imports_in(files) };
        let imported = imports.iter().filter_map(|name| packages.get(name.as_str()).copied());
        let mut required = with_requirements(&site, imported.chain([*distribution]).collect());
        required.remove(&distribution.name);
        let required =
            owned.iter().filter(|(other, _)| required.contains(&other.name)).flat_map(|(_, files)| libraries_of(files));
        let by_hand: Vec<_> = libraries.iter().cloned().chain(required).collect();
        examiner.examine(&Group { loader: &loader, files: &libraries, by_hand: &by_hand, is_complete })?;
        // Whether a driver is needed is for the framework to say, which may leave these libraries unopened.
        if distribution.name.as_str().starts_with("nvidia-") {
            let lacks_driver = |fault: &mut Fault| fault.kind == FaultKind::MissingDriver;
            examiner.report.faults.extract_if(first.., lacks_driver).for_each(drop);
        }
        for path in listed().filter(|path| !path.exists()) {
            if examiner.report.faults[first..].iter().all(|fault| fault.library.as_deref() != Some(file_name(path))) {
                examiner.add(Fault::damaged(path, format!("{} lists it, and it is gone", distribution.name)));
            }
        }
        let Some((package, release)) = known else { continue };
        for fault in known_faults(&site, distribution, &package, &release)? {
            examiner.add(fault);
        }
        let brings = |library: &str| {
            let closure = release.closures.iter().flatten().filter_map(|hash| package.components.get(hash));
            closure
                .flat_map(|part| part.library_names())
                .chain(files.iter().map(|path| file_name(path)))
                .any(|name| name == library)
        };
        for fault in examiner.report.faults[first..].iter_mut().filter(|fault| REPAIRABLE.contains(&fault.kind)) {
            fault.repair =
                fault.library.as_deref().is_none_or(brings).then(|| format!("{}@{}", package.name, release.build()));
            if fault
                .library
                .as_deref()
                .is_some_and(|library| listed().any(|path| file_name(path) == library && !path.exists()))
            {
                fault.fix = format!("install {} again, which had it", distribution.name);
            }
        }
        requests.insert(&distribution.name, format!("{}@{}", package.name, release.version));
    }
    for (position, (one, ours)) in owned.iter().enumerate() {
        for (other, theirs) in &owned[..position] {
            let Some(fault) = shared_folder((one, ours), (other, theirs)) else { continue };
            // Of two variants, the resolver picks the one that fits the host, for all of that package's repairs.
            let are_variants = one.name.as_str().split('-').next() == other.name.as_str().split('-').next();
            let repair = requests.get(&one.name).or(requests.get(&other.name)).filter(|_| are_variants).cloned();
            let earlier =
                examiner.report.faults.iter_mut().filter_map(|fault| fault.repair.as_mut().zip(repair.as_ref()));
            for (own, new) in earlier.filter(|(own, new)| own.split('@').next() == new.split('@').next()) {
                own.clone_from(new);
            }
            examiner.add(Fault { repair, ..fault });
        }
    }

    // conda's packages often list no files.
    let listed: BTreeSet<&PathBuf> = owned.iter().flat_map(|(_, files)| files).collect();
    let around = examiner.around.clone();
    let mut unowned = examiner.around.clone();
    unowned.retain(|path| !listed.contains(path));
    examiner.examine(&Group { loader: &loader, files: &unowned, by_hand: &around, is_complete })
}

fn shared_folder(
    (one, ours): (&Distribution, &[PathBuf]),
    (other, theirs): (&Distribution, &[PathBuf]),
) -> Option<Fault> {
    let top = |path: &PathBuf| Some(path.strip_prefix(one.site()).ok()?.iter().next()?.to_owned());
    let tops: BTreeSet<_> = ours.iter().filter_map(top).collect();
    let theirs: BTreeSet<_> = theirs.iter().filter(|path| top(path).is_some_and(|top| tops.contains(&top))).collect();
    let mut shared = BTreeMap::<_, Vec<_>>::new();
    for (top, path) in ours.iter().filter(|path| theirs.contains(path)).filter_map(|path| Some((top(path)?, path))) {
        shared.entry(top).or_default().push(path);
    }
    let (folder, files) = shared
        .into_iter()
        .find(|(_, files)| files.len() > HARMLESS_OVERLAP || files.iter().any(|path| is_library(file_name(path))))?;
    let [first, second] = [other, one].map(|owner| format!("{} {}", owner.name, owner.version));
    let detail = format!(
        "{first} and {second} both own {} files in {}, which now holds a mix of the two",
        files.len(),
        folder.display()
    );
    let fix = format!("pip uninstall {} {}, then install one of them", other.name, one.name);
    Some(Fault::new(FaultKind::SharedFolder, &one.site().join(folder), detail, fix))
}

/// The release that an index lists for this distribution, which may have a variant in its name.
fn known_release(
    sources: &Sources<'_>,
    distribution: &Distribution,
    examiner: &mut Examiner,
) -> Option<(Package, Release)> {
    let base = distribution.name.as_str().rsplit_once('-').and_then(|(base, _)| base.parse().ok());
    let version = distribution.version.split('+').next()?;
    let host = examiner.host.clone();
    [Some(distribution.name.clone()), base].into_iter().flatten().find_map(|name| {
        let found = indexes::find(sources, &name)
            .inspect_err(|error| _ = examiner.report.warnings.insert(format!("known caps were not checked: {error}")));
        let package = found.ok()??.package;
        let is_it = |release: &&Release| {
            let is_here = release.platform.os.is_none_or(|os| os == host.os)
                && release.platform.arch.as_ref().is_none_or(|arch| *arch == host.arch);
            let is_named = match (distribution.resolved(), distribution.version.split_once('+')) {
                (Some(resolved), _) => resolved.release.variant == release.variant,
                (None, Some((_, local))) => local.parse().is_ok_and(|variant| release.variant == variant),
                (None, None) => {
                    release.python.as_ref().is_some_and(|binding| binding.distribution == distribution.name)
                }
            };
            is_here && is_named && release.version.to_string() == version
        };
        let release = package.releases.iter().find(is_it)?.clone();
        Some((package, release))
    })
}

fn known_faults(
    site: &Site<'_>,
    distribution: &Distribution,
    package: &Package,
    release: &Release,
) -> Result<Vec<Fault>> {
    let title = format!("{} {}", distribution.name, distribution.version);
    let mut faults = Vec::new();
    for cap in site.environment()?.active(release.python.iter().flat_map(|binding| &binding.caps)) {
        let installed = site.find(&Name::from(&cap.name));
        if let Some(found) = installed.filter(|found| !accepts(&cap, &found.version)) {
            let detail = format!("{title} works only with {cap}, and {} {} is installed", found.name, found.version);
            faults.push(Fault::new(FaultKind::PastCap, &found.path, detail, format!("pip install \"{cap}\"")));
        }
    }
    for headers in
        Native::merge(&package.native, &release.version, |_| false)?.headers.iter().filter(|headers| headers.in_wheel)
    {
        let folders: Vec<_> = headers.from.iter().map(|folder| distribution.site().join(folder)).collect();
        if let Some(folder) = folders.first().filter(|_| !folders.iter().any(|folder| folder.exists())) {
            let detail = format!("{title} has no headers in {}, where its add-ons look for them", folder.display());
            faults.push(Fault::new(
                FaultKind::MissingHeaders,
                folder,
                detail,
                format!("if you built it yourself: mlpkg install {} --from DIR", package.name),
            ));
        }
    }
    Ok(faults)
}

/// The packages that the modules among `files` always import, which is to say without an indent.
fn imports_in(files: &[PathBuf]) -> BTreeSet<String> {
    let modules = files.iter().filter(|path| path.extension().is_some_and(|extension| extension == "py"));
    let mut names = BTreeSet::new();
    for source in modules.filter_map(|path| fs_err::read_to_string(path).ok()) {
        let statements = source.lines().filter_map(|line| line.strip_prefix("import ").or(line.strip_prefix("from ")));
        let first_words = statements.filter_map(|rest| rest.split(['.', ',', ' ']).next());
        names.extend(first_words.filter(|name| !name.is_empty()).map(str::to_owned));
    }
    names
}

/// Directly or through others, and under any extra.
fn with_requirements<'a>(site: &'a Site<'_>, mut users: Vec<&'a Distribution>) -> BTreeSet<Name> {
    let mut names = BTreeSet::new();
    while let Some(user) = users.pop() {
        if names.insert(user.name.clone()) {
            users.extend(user.requires.iter().filter_map(|needed| site.find(&Name::from(&needed.name))));
        }
    }
    names
}
