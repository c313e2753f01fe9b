//! Which R binding goes with a core, and what rules one out.

mod case;
mod common;

use case::{Case, artifact, cuda, gpu, merged, release};
use mlpkg_index::{
    Ecosystem, Word,
    resolve::{BuildPolicy, Needs},
};
use proptest::prelude::*;
use serde_json::{Value, json};

fn binary(version: &str, r: &str, facts: Value) -> Value {
    let origin = json!({"upstream": "pkg:conda/r-demo@1"});
    json!({
        "version": version, "platform": {"os": "linux", "arch": "x86_64"}, "requires_r": format!("=={r}.*"),
        "facts": facts, "artifacts": artifact(origin),
    })
}

fn source(version: &str, verified: bool) -> Value {
    let sources = json!([{"git": "file:///demo", "commit": "0".repeat(40)}]);
    json!({"version": version, "verified": verified, "sources": sources, "folder": "R", "requires-r": "<4.5"})
}

/// Version 4 has no binding, 3 a binary for R 4.5, 2 a source, and 1 a binary for R 4.2.
fn for_r(build: BuildPolicy) -> Case {
    let cores = ["1", "2", "3", "4"].map(|version| release(version, "cpu", json!({})));
    let mut case = Case::of(cores.into_iter().chain([cuda("3", "cu126", json!({"sass": ["80"]}))]));
    let new = json!({"glibc": "2.17", "glibcxx": "3.4.33", "needs": ["libR.so"]});
    case.record["r"] = json!({
        "package": "demo", "library_dir": "libs",
        "binaries": [binary("3", "4.5", new), binary("1", "4.2", json!({}))], "sources": [source("2", true)],
    });
    Case { build, needs: Needs { r: Some(build), ..Needs::default() }, ..case }
}

fn outcome(case: &Case, request: &str, host: Value) -> String {
    let resolution = case.resolve(request, host);
    match &resolution.selected {
        Some(choice) => format!("{} {}", choice.build(), choice.r.as_ref().map_or("none", |binding| binding.action())),
        None => resolution.refusal().to_string(),
    }
}

#[test]
fn a_core_is_chosen_only_with_a_binding_of_its_version() {
    use BuildPolicy::{Always, Auto, Never};
    let rows = [
        (Auto, "demo", json!({"r": "4.5.1"}), "3+cpu binary"),
        (Auto, "demo", merged(gpu(86, "560"), json!({"r": "4.5.1"})), "3+cu126 binary"),
        (Auto, "demo", json!({"r": "4.2.2"}), "1+cpu binary"),
        (Auto, "demo", json!({"r": "4.3.0"}), "2+cpu build"),
        (Always, "demo", json!({"r": "4.2.2"}), "2+cpu build"),
        (Never, "demo@2", json!({"r": "4.2.2"}), "--build never"),
        (Auto, "demo@2", json!({"r": "4.5.0"}), "source needs R <4.5"),
        (Auto, "demo@4", json!({"r": "4.5.1"}), "[r]: this version has no R binding"),
        (Auto, "demo", merged(gpu(86, "560"), json!({"r": "4.2.2"})), "is for R 4.5, and this is R 4.2.2"),
        (Auto, "demo@3", json!({"r": "4.5.1", "r_glibcxx": "3.4.30"}), "GLIBCXX_3.4.33"),
        (Auto, "demo@3", json!({"r": "4.5.1", "r_shared": false}), "libR.so"),
        (Auto, "demo@3", json!({"r": "4.5.1", "r_platform": "aarch64-unknown-linux-gnu"}), "is for linux-x86_64"),
        (Auto, "demo@3", json!({"r": "4.5.1", "glibc": "2.12"}), "needs glibc 2.17"),
    ];
    for (build, request, host, expected) in rows {
        let found = outcome(&for_r(build), request, host);
        assert!(found.contains(expected), "{request}: {found}");
    }
}

#[test]
fn what_else_stands_in_the_way_is_named() {
    let r = || json!({"r": "4.2.2"});
    let mut case = for_r(BuildPolicy::Auto);
    case.missing_clients.insert(Ecosystem::Conda);
    assert!(outcome(&case, "demo@1", r()).contains("micromamba"));
    case.record["r"]["sources"] = json!([source("2", false)]);
    assert!(case.resolve("demo@2", r()).hints[0].contains("--build always"));
    case.record["releases"][0]["facts"]["glibcxx"] = json!("3.4.32");
    assert!(outcome(&case, "demo@1", json!({"r_glibcxx": "3.4.30"})).contains("the one that this R loads"));
    case.needs = Needs { prefix: true, ..Needs::default() };
    assert!(outcome(&case, "demo", r()).contains("no C or C++ library"));
    case.needs = Needs::default();
    assert_eq!(outcome(&case, "demo", r()), "4+cpu none");
}

#[test]
fn the_repositories_decide_among_the_versions_that_their_steps_serve() {
    let mut case = for_r(BuildPolicy::Auto);
    let from_repositories =
        json!({"version": "2", "repositories": ">=2", "verified": true, "minutes": 2, "folder": "demo"});
    case.record["r"]["sources"] = json!([from_repositories]);
    let rows = [
        (None, "4+cpu build"),
        (Some(&["3.1", "30.1", "5"][..]), "3+cpu build"),
        (Some(&["2-1", "3.1"]), "2+cpu build"),
        (Some(&["1.1"]), "R's repositories have no source package"),
    ];
    for (offered, expected) in rows {
        case.toolchain.r_sources = offered.map(|versions| versions.iter().map(ToString::to_string).collect());
        let found = outcome(&case, "demo", json!({"r": "4.3.0"}));
        assert!(found.contains(expected), "{offered:?}: {found}");
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn a_word_holds_nothing_that_a_build_tool_reads(text in r#"[a-z:=_.$;"'\\ #{}()-]{0,8}"#) {
        if text.parse::<Word>().is_ok() {
            let is_plain = !text.is_empty() && !text.starts_with('-') && !text.contains(|c| "$;\"'\\ #{}()".contains(c));
            prop_assert!(is_plain);
        }
    }
}
