//! AMD's GPU code in real libraries.

use std::{collections::BTreeSet, fs, path::Path};

use crate::{
    lab,
    support::{Exits, Lab},
    tool,
};

/// The bundler takes one bundle at a time.
fn by_the_bundler(lab: &Lab, library: &Path) -> BTreeSet<String> {
    lab.command("objcopy").args(["-O", "binary", "--only-section=.hip_fatbin"]).arg(library).arg("section").exits(0);
    let section = fs::read(lab.path("section")).unwrap();
    let is_start = |at: &usize| section[*at..].starts_with(b"CCOB") || section[*at..].starts_with(b"__CLANG_OFFLOAD");
    let starts = Vec::from_iter((0..section.len()).step_by(4096).filter(is_start).chain([section.len()]));
    let mut targets = BTreeSet::new();
    for bounds in starts.windows(2) {
        let mut bundle = &section[bounds[0]..bounds[1]];
        // It takes the padding after a compressed one for data.
        if bundle.starts_with(b"CCOB") {
            bundle = &bundle[..u32::from_le_bytes(bundle[8..12].try_into().unwrap()) as usize];
        }
        lab.write("bundle", bundle);
        let mut bundler = lab.command(tool("clang/bin/clang-offload-bundler"));
        let ids = bundler.args(["--list", "--type=o", "--input=bundle"]).exits(0).stdout;
        targets.extend(ids.lines().filter_map(|id| Some(id.split_once("amdhsa--")?.1.to_owned())));
    }
    targets
}

#[test]
#[ignore = "downloads 200 MB"]
fn long_inspect_lists_the_targets_that_clangs_bundler_does() {
    let lab = lab();
    let mut pip = lab.command(tool("venv/bin/pip"));
    pip.args("install --no-deps --no-compile --target wheels bitsandbytes==0.51.0 cupy-rocm-7-0".split(' ')).exits(0);
    for folder in [lab.path("wheels/bitsandbytes"), lab.path("wheels/cupy"), tool("rocrand/usr/lib")] {
        let found = lab.command("grep").args(["-rlF", ".hip_fatbin"]).arg(folder).exits(0).stdout;
        for library in found.lines() {
            let expected = by_the_bundler(&lab, library.as_ref());
            let listed = lab.mlpkg("inspect --json").arg(library).exits(0).json()["gfx"].clone();
            assert_eq!(serde_json::from_value::<BTreeSet<String>>(listed).unwrap(), expected, "{library}");
            assert!(!expected.is_empty(), "{library}");
            println!("{library}: {expected:?}");
        }
    }
}
