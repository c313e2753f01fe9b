//! A Python environment: each distribution's libraries, and what the indexes know of it.

mod absent;
mod damage;
mod imports;
mod known;
mod members;
mod overlap;
mod whole;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use members::{Member, Members, libraries_among};
use mlpkg_environment::python::{Distribution, Site, check};
use mlpkg_index::{
    Name, Package, Release, Result, catalog,
    cuda::{self, NvidiaLibrary},
    deciding, is_a_frameworks, text,
};
use mlpkg_inspect::{Binary, Depth};
use mlpkg_sources::Sources;
use mlpkg_system::{
    files::file_name,
    interrupt,
    loader::{Loader, read_binary},
    python::Interpreter,
};
use pep508_rs::Requirement;

use super::{
    Fault, FaultKind,
    examiner::Examiner,
    files::{files_under, is_meant_to_load},
    group::{ByHand, Group},
};

/// What installing a known build again cures.
const REPAIRABLE: [FaultKind; 4] =
    [FaultKind::DamagedFile, FaultKind::MissingLibrary, FaultKind::PastCap, FaultKind::MissingHeaders];
/// What another release may cure.
const MISFITS: [FaultKind; 4] =
    [FaultKind::NoKernels, FaultKind::OldDriver, FaultKind::ExecutableStack, FaultKind::CpuFeature];

fn is_complete(_: &Path, binary: &Binary) -> bool {
    binary.as_elf().is_some_and(|elf| elf.is_python_module)
}

pub(super) fn examine(sources: &Sources<'_>, interpreter: &Interpreter, examiner: &mut Examiner) -> Result<()> {
    let site = Site::read(interpreter)?;
    let loader = Loader::for_python(interpreter).thorough(&examiner.library_path, Vec::new());
    let members = Members::read(&site)?;
    let all = interpreter.sites.iter().map(|folder| files_under(folder, usize::MAX)).collect::<Result<Vec<_>>>()?;
    examiner.around = libraries_among(&all.concat());

    let mut requests = BTreeMap::new();
    let mut ordinary = Vec::new();
    for (position, member) in members.all.iter().enumerate() {
        interrupt::check()?;
        let distribution = member.distribution;
        let known = listed(member).next().and_then(|_| known::release(sources, distribution, examiner));
        let first = examiner.report.faults.len();
        let files = always_loaded(&members, position, known.as_ref().map(|(_, release)| release), examiner);
        let by_hand = OnceCell::new();
        let by_hand = &|| by_hand.get_or_init(|| members.by_hand(position));
        examiner.examine(&Group {
            loader: &loader,
            files: &files,
            by_hand,
            is_package: true,
            is_complete: &is_complete,
        })?;
        // Whether a driver is needed is for the framework to say, which may leave these libraries unopened.
        if cuda::is_from_nvidia(&distribution.name) {
            let mut own = examiner.report.faults.split_off(first);
            own.retain(|fault| fault.kind != FaultKind::MissingDriver);
            examiner.report.faults.append(&mut own);
        }
        if !member.libraries.is_empty() {
            whole::check(&members, position, &files, &loader, examiner)?;
        }
        for path in listed(member).filter(|path| !path.exists()) {
            if examiner.report.faults[first..].iter().all(|fault| fault.library.as_deref() != Some(file_name(path))) {
                examiner.add(Fault::damaged(path, format!("{} lists it, and it is gone", distribution.name)));
            }
        }
        let package = known.as_ref().map(|(package, _)| package);
        offer_other_release(&mut examiner.report.faults[first..], member, package, !examiner.host.gpus.is_empty());
        if let Some(fault) = known::broken_tie(sources, &site, distribution, &examiner.host)? {
            examiner.add(fault);
        }
        for fault in known::past_caps(&site, distribution, catalog::caps(&distribution.name)?) {
            examiner.add(Fault { repair: Some(distribution.name.to_string()), ..fault });
        }
        let Some((package, release)) = known else {
            ordinary.push(member);
            continue;
        };
        for fault in known::faults(&site, distribution, &package, &release)? {
            examiner.add(fault);
        }
        offer_repair(&mut examiner.report.faults[first..], member, &package, &release);
        requests.insert(&distribution.name, format!("{}@{}", package.name, release.version));
    }
    let replaced = report_overlaps(&members, &requests, examiner)?;
    ordinary.retain(|member| !replaced.contains(&member.distribution.name));
    damage::offer_repairs(&mut examiner.report.faults, &ordinary);
    absent::explain(&site, &mut examiner.report)?;

    // conda's packages often list no files.
    let listed = BTreeSet::from_iter(members.all.iter().flat_map(|member| &member.libraries));
    let by_hand = ByHand::all(&examiner.around);
    let files = Vec::from_iter(by_hand.linked.iter().filter(|path| !listed.contains(path)).cloned());
    examiner.examine(&Group {
        loader: &loader,
        files: &files,
        by_hand: &|| &by_hand,
        is_package: false,
        is_complete: &is_complete,
    })
}

/// The libraries that it says it has, whether or not they are there.
fn listed<'a>(member: &'a Member<'_>) -> impl Iterator<Item = &'a PathBuf> {
    member.files.iter().filter(|path| is_meant_to_load(path) && !cuda::is_driver_library(file_name(path)))
}

fn has_lost(member: &Member<'_>, library: &str) -> bool {
    listed(member).any(|path| file_name(path) == library && !path.exists())
}

/// Its libraries without the optional plugins. Of alternatives for several CUDA versions, its framework's is loaded.
fn always_loaded(
    members: &Members<'_>,
    position: usize,
    release: Option<&Release>,
    examiner: &mut Examiner,
) -> Vec<PathBuf> {
    let Member { distribution, libraries, .. } = &members.all[position];
    let mut loaded = match release.and_then(|release| release.python.as_ref()) {
        Some(binding) => check::always_opened(binding, libraries),
        None => libraries.clone(),
    };
    let place_of = |path: &PathBuf| distribution.place_of(path).unwrap_or_else(|| file_name(path).to_owned());
    loaded.retain(|path| !deciding::is_optional_plugin(distribution.name.as_str(), &place_of(path)));
    loaded.retain(|path| !members.is_for_another_release(file_name(path)));
    let toolkit_of = |path: &PathBuf| deciding::toolkit_of_alternative(&place_of(path));
    let offered = BTreeSet::from_iter(loaded.iter().filter_map(toolkit_of));
    if offered.len() < 2 {
        return loaded;
    }
    let mut chosen = None;
    if let Some((framework, wanted)) = members.framework_of(position) {
        chosen = deciding::nearest_alternative(offered.iter().copied(), wanted);
        let detail = format!(
            "{} {} has no library for the CUDA {wanted} (cuda{}{}) of {} {}, but only for {}",
            distribution.name,
            distribution.version,
            wanted.major,
            wanted.minor,
            framework.name,
            framework.version,
            text::list(&offered)
        );
        if chosen.is_none() && !examiner.host.gpus.is_empty() {
            let fix = format!("install a release of {} that has one", distribution.name);
            examiner.add(Fault::new(FaultKind::MissingLibrary, &distribution.path, detail, fix));
        } else if chosen != Some(wanted) && offered.iter().any(|own| own.minor > 0) {
            // Some releases then take the nearest, and others fail.
            examiner.report.warnings.insert(detail);
        }
    }
    loaded.retain(|path| toolkit_of(path).is_none_or(|own| Some(own) == chosen));
    loaded
}

/// The solve finds the release that runs. What came from a path or a URL is on no index, and NVIDIA's follow their users.
fn offer_other_release(faults: &mut [Fault], member: &Member<'_>, package: Option<&Package>, has_gpus: bool) {
    let own = member.distribution;
    if own.is_direct() || cuda::is_from_nvidia(&own.name) {
        return;
    }
    // An install brings those for a GPU.
    let lacks_nvidias = |fault: &Fault| {
        fault.kind == FaultKind::MissingLibrary && fault.library.as_deref().and_then(NvidiaLibrary::of).is_some()
    };
    // Only a framework's symbols are judged in a solve.
    let is_add_on = |file: &Path| {
        let binary = read_binary(file, Depth::Linking).ok().flatten();
        binary.is_some_and(|binary| binary.needs().iter().any(|library| is_a_frameworks(library)))
    };
    let is_misfit = |fault: &Fault| match fault.kind {
        FaultKind::AbiMismatch | FaultKind::MissingSymbol => is_add_on(&fault.file),
        kind => MISFITS.contains(&kind),
    };
    for fault in faults.iter_mut().filter(|fault| is_misfit(fault) || (has_gpus && lacks_nvidias(fault))) {
        fault.repair = Some(package.map_or(&own.name, |package| &package.name).to_string());
        let is_on_framework = |needed: &&Requirement| {
            needed.version_or_url.is_some()
                && catalog::vendors().iter().any(|vendor| vendor.framework == Name::from(&needed.name))
        };
        if fault.kind == FaultKind::MissingSymbol
            && let Some(needed) = own.requires.iter().filter(|one| one.marker.is_true()).find(is_on_framework)
        {
            let Distribution { name, version, .. } = own;
            fault.detail = format!("{name} {version} was built for another {}: {}", needed.name, fault.detail);
            fault.fix = format!("install the {name} for the {} that is here, or else {needed}", needed.name);
        }
    }
}

fn offer_repair(faults: &mut [Fault], member: &Member<'_>, package: &Package, release: &Release) {
    let brings = |library: &str| {
        let closure = release.closures.iter().flatten().filter_map(|hash| package.components.get(hash));
        let own = member.files.iter().map(|path| file_name(path));
        closure.flat_map(|part| part.library_names()).chain(own).any(|name| name == library)
    };
    for fault in faults.iter_mut().filter(|fault| REPAIRABLE.contains(&fault.kind)) {
        let library = fault.library.as_deref();
        if library.is_none_or(brings) {
            fault.repair = Some(format!("{}@{}", package.name, release.build()));
        }
        if library.is_some_and(|library| has_lost(member, library)) {
            fault.fix = format!("install {} again, which had it", member.distribution.name);
        }
    }
}

/// `requests` has, for each known distribution, the request for its release in any variant. Returns the variants that
/// a repair replaces.
fn report_overlaps(
    members: &Members<'_>,
    requests: &BTreeMap<&Name, String>,
    examiner: &mut Examiner,
) -> Result<Vec<Name>> {
    let mut replaced = Vec::new();
    for ([first, second], fault) in overlap::faults(&members.all)? {
        let are_variants = mlpkg_index::overlap::may_be_variants(&first.name, &second.name);
        let repair =
            if are_variants { requests.get(&second.name).or(requests.get(&first.name)).cloned() } else { None };
        // Of two variants, the resolver picks the one that fits the host, for all of that package's repairs.
        let earlier = examiner.report.faults.iter_mut().filter_map(|fault| fault.repair.as_mut().zip(repair.as_ref()));
        for (own, new) in earlier.filter(|(own, new)| own.split('@').next() == new.split('@').next()) {
            own.clone_from(new);
        }
        if repair.is_some() {
            replaced.extend([first.name.clone(), second.name.clone()]);
        }
        examiner.add(Fault { repair, ..fault });
    }
    Ok(replaced)
}
