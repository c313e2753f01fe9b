//! Applies `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER`, which NVML ignores, to NVML's list of GPUs.

use std::cmp::Reverse;

use mlpkg_index::Gpu;

pub(super) struct Visible {
    pub(super) gpus: Vec<Gpu>,
    /// Only CUDA itself can tell which kinds of GPU are meant.
    pub(super) is_guess: bool,
}

/// `all` is in PCI order.
pub(super) fn select(all: &[Gpu], filter: Option<&str>, by_bus: bool) -> Visible {
    let mixed = all.iter().any(|gpu| gpu.sm != all[0].sm);
    let mut ordered: Vec<&Gpu> = all.iter().collect();
    if !by_bus {
        // CUDA puts the fastest first by a rule of its own; the newest is the best guess.
        ordered.sort_by_key(|gpu| Reverse(gpu.sm));
    }
    let Some(filter) = filter else {
        return Visible { gpus: ordered.into_iter().cloned().collect(), is_guess: false };
    };
    let mut gpus = Vec::<&Gpu>::new();
    let mut is_guess = false;
    for entry in filter.split(',').map(str::trim) {
        let gpu = if let Ok(index) = entry.parse::<usize>() {
            is_guess |= mixed && !by_bus;
            ordered.get(index).copied()
        } else if let Some(instance) = entry.strip_prefix("MIG-") {
            // The newer form has the instance's own UUID, which does not name its GPU. Only Ampere and later have MIG.
            let parent = instance.split('/').next().filter(|uuid| uuid.starts_with("GPU-"));
            is_guess |= mixed && parent.is_none();
            parent.map_or_else(|| ordered.iter().copied().find(|gpu| gpu.sm.number() >= 80), |uuid| by_uuid(all, uuid))
        } else {
            by_uuid(all, entry)
        };
        // An invalid entry ends the list.
        let Some(gpu) = gpu else { break };
        if !gpus.iter().any(|listed| std::ptr::eq(*listed, gpu)) {
            gpus.push(gpu);
        }
    }
    Visible { is_guess: is_guess && gpus.len() < all.len(), gpus: gpus.into_iter().cloned().collect() }
}

/// A prefix must name exactly one GPU.
fn by_uuid<'a>(all: &'a [Gpu], prefix: &str) -> Option<&'a Gpu> {
    let mut matches = all
        .iter()
        .filter(|gpu| prefix.starts_with("GPU-") && gpu.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(prefix)));
    matches.next().filter(|_| matches.next().is_none())
}
