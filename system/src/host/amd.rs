//! Finds AMD's GPUs from what their kernel driver lists, with no ROCm installed.

use std::env;

use fs_err as fs;
use mlpkg_index::{AmdGpu, rocm::Gfx};

use crate::files::{file_name, system_path};

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";
/// The bit of a node's `capability` for error correction in its SRAM.
const SRAMECC: u64 = 0x0400_0000;

/// `None` for a CPU. Each comes with the UUID by which ROCm knows it.
fn gpu_of(properties: &str) -> Option<(Gfx, String)> {
    let property = |key: &str| {
        properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse::<u64>().ok())
    };
    property("simd_count").filter(|count| *count > 0)?;
    let version = u32::try_from(property("gfx_target_version")?).ok().filter(|version| *version > 0)?;
    let mut gfx = overridden().unwrap_or_else(|| Gfx::of_version(version / 10000, version / 100 % 100, version % 100));
    if gfx.has_sramecc_mode() {
        gfx.sramecc = property("capability").map(|bits| bits & SRAMECC != 0);
        // Unset, it is the kernel's choice.
        gfx.xnack = env::var("HSA_XNACK").ok().map(|value| value.trim() == "1");
    }
    Some((gfx, format!("GPU-{:016x}", property("unique_id").unwrap_or_default())))
}

/// ROCm then takes every GPU for that one.
fn overridden() -> Option<Gfx> {
    let version = env::var("HSA_OVERRIDE_GFX_VERSION").ok()?;
    let parts = version.trim().split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()?;
    let [major, minor, stepping] = parts[..] else { return None };
    Some(Gfx::of_version(major, minor, stepping))
}

/// A list of indices or UUIDs, up to the first that is invalid.
fn select(all: Vec<(Gfx, String)>, filter: Option<String>) -> Vec<(Gfx, String)> {
    let Some(filter) = filter else { return all };
    let find = |entry: &str| match entry.trim().parse::<usize>() {
        Ok(index) => all.get(index),
        Err(_) => all.iter().find(|(_, uuid)| uuid.eq_ignore_ascii_case(entry.trim())),
    };
    filter.split(',').map_while(find).cloned().collect()
}

pub(super) fn detect() -> Vec<AmdGpu> {
    let nodes = fs::read_dir(system_path(NODES)).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by_key(|node| file_name(node).parse::<u32>().ok());
    // A GPU that a scheduler has given to another job cannot be read.
    let all = nodes.iter().filter_map(|node| gpu_of(&fs::read_to_string(node.join("properties")).ok()?));
    let of_runtime = select(all.collect(), env::var("ROCR_VISIBLE_DEVICES").ok());
    let of_hip = env::var("HIP_VISIBLE_DEVICES").or_else(|_| env::var("CUDA_VISIBLE_DEVICES"));
    let mut visible = select(of_runtime, of_hip.ok());
    // Beside a card, the GPU in the CPU only drives a screen.
    if visible.iter().any(|(gfx, _)| !gfx.is_integrated()) {
        visible.retain(|(gfx, _)| !gfx.is_integrated());
    }
    visible.into_iter().map(|(gfx, _)| gfx.into()).collect()
}
