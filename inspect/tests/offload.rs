//! The reader of AMD's offload bundles.

use std::{collections::BTreeSet, io::Cursor};

use mlpkg_index::Result;
use mlpkg_inspect::offload::scan;
use proptest::{prelude::*, test_runner::RngSeed};

const TARGETS: [&str; 6] =
    ["gfx906", "gfx90a:xnack+", "gfx90a:sramecc-:xnack-", "gfx1100", "gfx10-3-generic", "amdgcnspirv"];

fn plain(targets: &[&str], payload: usize) -> Vec<u8> {
    let devices = targets.iter().map(|target| format!("hipv4-amdgcn-amd-amdhsa--{target}"));
    let ids = Vec::from_iter(std::iter::once("host-x86_64-unknown-linux--".to_owned()).chain(devices));
    let mut bytes = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &(ids.len() as u64).to_le_bytes()].concat();
    let start = bytes.len() + ids.iter().map(|id| 24 + id.len()).sum::<usize>();
    for id in ids {
        bytes.extend([start, payload, id.len()].map(|number| (number as u64).to_le_bytes()).concat());
        bytes.extend(id.bytes());
    }
    // A payload may hold what looks like the start of a bundle.
    bytes.extend(b"CCOB".iter().cycle().take(payload));
    bytes
}

/// Version 0 leaves it plain.
fn packed(version: u16, raw: Vec<u8>) -> Vec<u8> {
    let body = zstd::encode_all(&raw[..], 1).unwrap();
    let sizes = match version {
        0 => return raw,
        1 => (raw.len() as u32).to_le_bytes().to_vec(),
        2 => [24 + body.len(), raw.len()].map(|size| (size as u32).to_le_bytes()).concat(),
        _ => [32 + body.len(), raw.len()].map(|size| (size as u64).to_le_bytes()).concat(),
    };
    [&b"CCOB"[..], &version.to_le_bytes(), &[1, 0], &sizes, &[0; 8], &body].concat()
}

fn section(bundles: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for bundle in bundles {
        bytes.resize(bytes.len().next_multiple_of(4096), 0);
        bytes.extend(bundle);
        bytes.push(0);
    }
    bytes
}

/// The targets, and how many bundles have any.
fn read(bytes: &[u8]) -> Result<(BTreeSet<String>, u32)> {
    let bundles = scan(&mut Cursor::new(bytes), bytes.len() as u64)?;
    Ok((bundles.targets().iter().map(ToString::to_string).collect(), bundles.0.iter().map(|group| group.count).sum()))
}

fn bundles() -> impl Strategy<Value = Vec<(u16, Vec<&'static str>, usize)>> {
    prop::collection::vec((0..=3_u16, prop::sample::subsequence(&TARGETS[..], 1..=6), 0..9000_usize), 1..5)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_target_of_every_bundle_is_listed(all in bundles()) {
        let bytes = section(all.iter().map(|(version, targets, payload)| packed(*version, plain(targets, *payload))));
        let expected = all.iter().flat_map(|(_, targets, _)| targets).map(|target| (*target).to_owned()).collect();
        prop_assert_eq!(read(&bytes).unwrap(), (expected, all.len() as u32));
    }

    #[test]
    fn damage_never_adds_a_bundle(all in bundles(), at in 0..120_usize, byte: u8, kept in 0..20_000_usize) {
        let mut bytes = section(all.iter().map(|(version, targets, payload)| packed(*version, plain(targets, *payload))));
        let at = at % bytes.len();
        bytes[at] = byte;
        bytes.truncate(kept);
        prop_assert!(read(&bytes).map_or(0, |(_, count)| count) <= all.len() as u32);
    }
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let refusal = |bytes: &[u8]| read(bytes).unwrap_err().to_string();
    assert!(refusal(&plain(&["gfx906"; 256], 0)).contains("more than 256 entries"));
    assert!(refusal(&plain(&[&"x".repeat(256)], 0)).contains("longer than 256 bytes"));
    assert!(refusal(&section(vec![plain(&["gfx906"], 0); 20_001])).contains("more than 20000 bundles"));
    assert!(refusal(&packed(4, plain(&["gfx906"], 0))).contains("version 4"));
    assert!(refusal(&plain(&["gfx906"], 100)[..200]).contains("runs past the end"));
}
