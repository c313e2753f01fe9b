//! When a source route is chosen, with which compilers, and what refuses it.

mod case;
mod common;

use case::{Case, cuda, gpu, holding, merged};
use mlpkg_index::{
    Compiler, CompilerFamily, Ecosystem, Nvcc, Recipe, Template, Toolchain,
    resolve::{Action, BuildPolicy},
};
use proptest::prelude::*;
use serde_json::{Value, json};

fn gcc(version: &str) -> Compiler {
    Compiler { family: CompilerFamily::Gcc, version: version.parse().unwrap(), path: Some("g++".into()) }
}

/// A version that starts with `/` is the machine's own; the others would be fetched.
fn nvcc(versions: &[&str]) -> Vec<Nvcc> {
    let one = |text: &&str| Nvcc {
        version: text.trim_start_matches('/').parse().unwrap(),
        path: text.starts_with('/').then(|| text.into()),
    };
    versions.iter().map(one).collect()
}

/// Version 1 is a binary for sm_80, and version 2 a CUDA route with `changes`.
fn buildable(changes: Value, versions: &[&str]) -> Case {
    let mut case = Case::of([cuda("1", "cu126", json!({"sass": ["80"]}))]);
    let route = json!({"version": "2", "variant": "cuda", "os": "linux", "verified": true});
    case.record["sources"] = json!([merged(route, changes)]);
    case.toolchain = Toolchain { compilers: vec![gcc("12.2")], nvcc: nvcc(versions), ..Toolchain::default() };
    case
}

#[track_caller]
fn assert_refused(case: &Case, request: &str, host: Value, causes: &[&str]) {
    let resolution = case.resolve(request, host);
    assert!(resolution.selected.is_none());
    let refusal = resolution.refusal().to_string();
    for cause in causes {
        assert!(refusal.contains(cause), "no {cause:?} in {refusal}");
    }
}

#[test]
fn a_source_route_serves_where_no_binary_fits() {
    let case = buildable(json!({}), &["13.2", "12.6"]);
    assert_eq!(case.outcome("demo", gpu(80, "580")), "1+cu126 sm_80");
    assert_eq!(case.outcome("demo", gpu(61, "580")), "2+cu126-sm61 sm_61");
    assert_eq!(case.outcome("demo", json!({"gpus": [61, 75], "driver": "580"})), "2+cu126-sm61-sm75 sm_61 sm_75");
    assert_eq!(Case { build: BuildPolicy::Never, ..case }.outcome("demo+sm61", json!({})), "gpu-arch toolchain");
}

#[test]
fn the_nvcc_suits_the_gpu_the_driver_and_the_machine() {
    let rows = [
        (&["13.2", "12.9", "12.2"][..], "demo+sm61", json!({}), "2+cu129-sm61 sm_61"),
        (&["13.2", "12.9", "12.2"], "demo+cu122-sm61", json!({}), "2+cu122-sm61 sm_61"),
        (&["13.2", "12.9", "12.2"], "demo", gpu(61, "535.183"), "2+cu122-sm61 sm_61"),
        (&["13.2", "12.6"], "demo+sm120", json!({}), "2+cu132-sm120 sm_120"),
        (&["/12.4", "12.9"], "demo+sm61", json!({}), "2+cu124-sm61 sm_61"),
        (&["/13.0", "12.9"], "demo+sm61", json!({}), "2+cu129-sm61 sm_61"),
        // A login node's driver says nothing of the target's.
        (&["12.9"], "demo+sm61", gpu(35, "470"), "2+cu129-sm61 sm_61"),
    ];
    for (versions, request, host, expected) in rows {
        assert_eq!(buildable(json!({}), versions).outcome(request, host), expected, "{request} with {versions:?}");
    }
}

#[test]
fn an_older_gcc_is_taken_where_nvcc_refuses_the_default() {
    let mut case = buildable(json!({}), &["/11.8"]);
    assert_refused(&case, "demo+sm61", json!({}), &["nvcc 11.8 accepts gcc up to 11", "install g++-11"]);
    case.toolchain.compilers.push(gcc("11.3"));
    let Action::Build(plan) = case.resolve("demo+sm61", json!({})).selected.unwrap().action else { panic!() };
    assert_eq!(plan.compiler, gcc("11.3"));
}

#[test]
fn cuda_11_and_a_gcc_are_fetched_only_where_nothing_else_will_do() {
    let mut case = buildable(json!({}), &["11.8", "12.9"]);
    case.toolchain.compilers.push(Compiler { path: None, ..gcc("11") });
    let plan = |case: &Case, driver: &str| {
        let Action::Build(plan) = case.resolve("demo", gpu(61, driver)).selected.unwrap().action else { panic!() };
        format!("{}, {}", plan.nvcc.unwrap().version, plan.compiler)
    };
    assert_eq!(plan(&case, "535"), "12.9, gcc 12.2");
    assert_eq!(plan(&case, "470.57"), "11.8, gcc 11 from conda-forge");
    case.missing_clients.insert(Ecosystem::Conda);
    assert_refused(&case, "demo", gpu(61, "470.57"), &["install g++-11"]);
}

#[test]
fn nothing_is_built_for_a_gpu_that_its_code_does_not_run_on() {
    let case = buildable(json!({"recipe": {"oldest-gpu": "sm75"}}), &["12.9"]);
    assert_eq!(case.outcome("demo", gpu(75, "580")), "2+cu129-sm75 sm_75");
    assert_refused(&case, "demo", gpu(70, "580"), &["need sm_75 or newer"]);
}

#[test]
fn every_fault_is_named_at_once() {
    let recipe =
        json!({"cmake": ">=3.28", "disk-gb": 30, "programs": ["mpicxx"], "libraries": ["glog"], "nvcc": "<13"});
    let mut case = buildable(json!({"recipe": recipe}), &["/13.0"]);
    case.missing_clients.insert(Ecosystem::Conda);
    case.toolchain = Toolchain {
        compilers: vec![gcc("16.1")],
        only_cmake: Some(vec!["3.25.1".parse().unwrap()]),
        missing_programs: ["mpicxx".to_owned()].into(),
        free_bytes: Some(1 << 30),
        ..case.toolchain
    };
    let causes = [
        "needs CMake >=3.28, and this machine has 3.25.1",
        "`mpicxx` on PATH",
        "libraries from conda-forge",
        "30 GB of disk",
        "needs CUDA <13",
        "nvcc 13.0 cannot compile for sm_61",
        "accepts gcc up to 15",
        "would not run",
    ];
    assert_refused(&case, "demo", gpu(61, "535.183"), &causes);
}

#[test]
fn what_is_lacking_is_named() {
    assert_refused(&buildable(json!({}), &[]), "demo+sm61", json!({}), &["it needs an nvcc"]);
    assert_refused(&buildable(json!({}), &["12.6"]), "demo@2+cuda", json!({}), &["as in +cuda-sm61"]);
    // Installing the toolkit that was asked for would not help.
    assert_refused(&buildable(json!({}), &[]), "demo+cu115-sm90", json!({}), &["11.5 cannot compile for sm_90"]);
    let mut case = buildable(json!({}), &["12.6"]);
    case.toolchain.compilers.clear();
    assert_refused(&case, "demo+sm61", json!({}), &["no C++ compiler"]);
}

#[test]
fn windows_has_its_own_traps() {
    let on = |visual_studio: &str, folder: &str| {
        let mut case = buildable(json!({"os": "windows", "recipe": {"longest-path": 200}}), &["/11.5"]);
        case.toolchain.compilers = vec![Compiler::msvc(&visual_studio.parse().unwrap(), "vs".into()).unwrap()];
        case.toolchain.folder = folder.into();
        case
    };
    let windows = || json!({"os": "windows"});
    assert_eq!(on("2019", &"b".repeat(40)).outcome("demo+sm61", windows()), "2+cu115-sm61 sm_61");
    let causes = ["does not accept Visual Studio 2022", "it takes Visual Studio 2019", "reach 260 characters"];
    assert_refused(&on("2022", &"b".repeat(41)), "demo+sm61", windows(), &causes);
}

#[test]
fn an_unverified_route_of_hours_runs_only_when_asked() {
    let short = buildable(json!({"verified": false, "recipe": {"minutes": 20}}), &["12.6"]);
    assert_eq!(short.outcome("demo+sm61", json!({})), "2+cu126-sm61 sm_61");
    let case = buildable(json!({"verified": false, "recipe": {"minutes": 120}}), &["12.6"]);
    assert_refused(&case, "demo+sm61", json!({}), &["unverified"]);
    assert!(case.resolve("demo+sm61", json!({})).hints[0].ends_with("mlpkg install demo+cuda-sm61 --build always"));
    assert_eq!(Case { build: BuildPolicy::Always, ..case }.outcome("demo+sm61", json!({})), "2+cu126-sm61 sm_61");
}

#[test]
fn an_add_on_takes_the_cuda_of_its_framework() {
    let beside = |variant: &str, versions| {
        let mut case = buildable(json!({"recipe": {"framework": "other"}}), versions);
        case.environment = holding(|other| {
            (other.build, other.variant) =
                (Some(mlpkg_index::FrameworkBuild { identity: "b".into(), interface: None }), variant.parse().ok())
        });
        case.toolchain.compilers = vec![gcc("11.3")];
        case
    };
    assert_eq!(beside("cu115", &["12.9", "/11.8"]).outcome("demo+sm61", json!({})), "2+cu118-sm61 sm_61");
    assert_refused(&beside("cu115", &["12.9"]), "demo+sm61", json!({}), &["nvcc for CUDA 11, to match other"]);
    assert_refused(&beside("cpu", &["12.9"]), "demo+sm61", json!({}), &["which has no CUDA"]);
}

#[test]
fn later_parts_of_a_recipe_add_to_lists_and_replace_values() {
    let part = |keys| serde_json::from_value::<Recipe>(keys).unwrap();
    let first = part(json!({"minutes": 4, "disk-gb": 1, "patches": ["a"], "env": {"A": 1, "B": true}}));
    let second = part(json!({"when": "cuda", "minutes": 9, "patches": ["b"], "env": {"B": false}}));
    let expected = json!({"minutes": 9, "disk-gb": 1, "patches": ["a", "b"], "env": {"A": "1", "B": "OFF"}});
    assert_eq!(Recipe::merge([&first, &second]).unwrap(), part(expected));
}

#[test]
fn a_value_in_a_template_is_never_read_again() {
    let template: Template = "{{x}-{SOURCE}/$(a)".parse().unwrap();
    assert_eq!(template.fill(|_| "{build}".to_owned()), "{x}-{build}/$(a)");
    for broken in ["{sorce}", "{source", "{"] {
        assert!(broken.parse::<Template>().unwrap_err().to_string().contains("source, build"), "{broken}");
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn a_template_survives_being_stored(text in r"(\{|\}|\{\{|\{source\}|\{jobs\}|source|é| ){0,8}") {
        if let Ok(template) = text.parse::<Template>() {
            prop_assert_eq!(template.to_string().parse::<Template>().unwrap(), template);
        }
    }

    /// The oracle restates NVIDIA's tables for these few versions.
    #[test]
    fn a_build_is_planned_exactly_when_some_nvcc_can_do_it(
        offered in prop::sample::subsequence(vec![("11.5", 35..=87, 10), ("12.2", 50..=90, 12), ("12.9", 50..=121, 14), ("13.0", 75..=121, 15)], 0..4),
        sm in prop::sample::select(vec![35, 61, 75, 90, 120]),
        gcc_major in 10..17_u32,
    ) {
        let mut case = buildable(json!({}), &offered.iter().map(|(version, ..)| *version).collect::<Vec<_>>());
        case.toolchain.compilers = vec![gcc(&gcc_major.to_string())];
        let able: Vec<_> = offered.iter().filter(|(_, sms, ceiling)| sms.contains(&sm) && gcc_major <= *ceiling).collect();
        match case.resolve(&format!("demo@2+sm{sm}"), json!({})).selected {
            Some(choice) => prop_assert!(able.iter().any(|(version, ..)| choice.variant.toolkit() == version.parse().ok())),
            None => prop_assert!(able.is_empty()),
        }
    }
}
