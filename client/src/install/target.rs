//! The GPUs that an install is for. An environment remembers them, so a login node does not turn it into one for the CPU.

use std::{collections::BTreeSet, path::Path};

use mlpkg_environment::{
    GpuTarget, ResolvedPackage, Transaction,
    python::{Distribution, Site},
};
use mlpkg_index::{Accelerator, GpuArch, Host, Request, Result, VariantRequest, text};
use mlpkg_system::{Reporter, host::Machine};

use crate::solve::{Solution, Wanted};

/// `machine`, as it counts for the environment at `root`. GPUs that the user states outrank the remembered ones.
pub(crate) fn machine_for<'a>(machine: &Machine<'a>, root: &Path, reporter: &dyn Reporter) -> Result<Machine<'a>> {
    let remembered = if machine.overrides.states_gpus() { None } else { GpuTarget::read(root)? };
    if let Some(remembered) = remembered {
        let here = machine.local(None)?.gpu_arches();
        if here.is_empty() || (remembered.stated && here != remembered.gpus) {
            let gpus = Vec::from_iter(remembered.gpus);
            let driver = remembered.driver.iter().map(|driver| format!(" with driver {driver}")).collect::<String>();
            reporter.status(&format!(
                "{} was made for {}{driver}; --gpu names another target",
                root.display(),
                text::list(&gpus)
            ));
            let mut assumed = machine.clone();
            assumed.overrides.assume_gpus(&gpus, remembered.driver);
            return Ok(assumed);
        }
    }
    Ok(machine.clone())
}

/// As `machine_for`, for a command that describes this machine: its own GPUs, or its broken driver, come first.
pub(crate) fn machine_unless_seen<'a>(
    machine: &Machine<'a>,
    root: &Path,
    reporter: &dyn Reporter,
) -> Result<Machine<'a>> {
    if !machine.overrides.states_gpus() && GpuTarget::read(root)?.is_some() {
        let here = machine.local(None)?;
        if !here.has_gpu() && here.driver_fault.is_none() {
            return machine_for(machine, root, reporter);
        }
    }
    Ok(machine.clone())
}

/// What the environment at `root` is to remember. `None` leaves it as it is.
pub(super) fn to_remember(
    machine: &Machine<'_>,
    host: &Host,
    solution: &Solution,
    root: &Path,
) -> Result<Option<GpuTarget>> {
    let mut named = BTreeSet::new();
    for asked in solution.packages.iter().map(|one| &one.request.variant.named) {
        named.extend(asked.sms.iter().copied().map(GpuArch::Nvidia));
        named.extend(asked.gfx.iter().cloned().map(GpuArch::Amd));
    }
    let target = match named.is_empty() || named == host.gpu_arches() {
        true => {
            GpuTarget::new(host.gpu_arches(), host.driver.clone(), machine.overrides.states_gpus() || !named.is_empty())
        }
        false => GpuTarget::new(named, None, true),
    };
    let is_same = |earlier: &GpuTarget| earlier.gpus == target.gpus && earlier.driver == target.driver;
    let is_news = match GpuTarget::read(root)? {
        Some(earlier) => !is_same(&earlier) && (target.stated || !target.gpus.is_empty()),
        None => !target.gpus.is_empty(),
    };
    Ok(is_news.then_some(target))
}

/// An environment that remembers nothing may still hold a GPU build, which an upgrade must not take away unasked.
pub(super) fn keep_accelerators(wanted: &mut Wanted, machine: &Machine<'_>, host: &Host, site: &Site<'_>) {
    if host.has_gpu() || machine.overrides.states_gpus() {
        return;
    }
    let mut requests = Vec::from_iter(wanted.requirements.named.iter().map(Request::of_requirement));
    requests.extend(wanted.requests.iter().map(|(request, _)| request.clone()));
    let is_for_gpus = |own: &&ResolvedPackage| [Accelerator::Cuda, Accelerator::Rocm].contains(&own.accelerator);
    for resolved in site.own().filter_map(Distribution::resolved).filter(is_for_gpus) {
        let own = Vec::from_iter(requests.iter().filter(|request| request.name == resolved.name));
        if !own.is_empty() && own.iter().all(|request| request.variant == VariantRequest::default()) {
            let mut request = Request::bare(resolved.name.clone());
            request.variant.named.cuda = resolved.accelerator == Accelerator::Cuda;
            request.variant.named.rocm = resolved.accelerator == Accelerator::Rocm;
            request.variant.named.cuda_major = resolved.release.variant.cuda_major;
            wanted.requests.push((request, None));
        }
    }
}

/// Makes the target a part of each of these changes.
pub(super) fn remember(
    machine: &Machine<'_>,
    host: &Host,
    solution: &Solution,
    transactions: &mut [&mut Transaction],
) -> Result<()> {
    for transaction in transactions {
        if let Some(target) = to_remember(machine, host, solution, transaction.root())? {
            target.stage(transaction)?;
        }
    }
    Ok(())
}
