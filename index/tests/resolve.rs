mod case;
mod common;

use case::{Case, artifact, binding, cuda, gpu, holding, kernels, merged, release};
use mlpkg_index::{Ecosystem, Sha256, resolve::Reason};
use proptest::prelude::*;
use serde_json::{Value, json};

#[test]
fn machine_code_ptx_and_driver_rules() {
    let rows = [
        ("cu115", json!({"sass": ["50", "60", "70"]}), 61, "535.183", "1+cu115 sm_60"),
        ("cu115", json!({"sass": ["60", "61"]}), 61, "535.183", "1+cu115 sm_61"),
        ("cu115", json!({"sass": ["61"]}), 60, "535.183", "gpu-arch"),
        ("cu115", json!({"sass": ["86"]}), 90, "535.183", "gpu-arch"),
        ("cu115", json!({"sass": ["80"]}), 87, "535.183", "gpu-arch"),
        ("cu118", json!({"sass": ["87"]}), 89, "535.183", "gpu-arch"),
        ("cu118", json!({"sass": ["87"]}), 87, "535.183", "1+cu118 sm_87"),
        ("cu129", json!({"sass": ["100a"]}), 103, "580.65.06", "gpu-arch"),
        ("cu129", json!({"sass": ["100f"]}), 103, "580.65.06", "1+cu129 sm_100f"),
        ("cu129", json!({"ptx": ["100f"]}), 120, "580.65.06", "gpu-arch"),
        ("cu126", json!({"ptx": ["90a"]}), 100, "580.65.06", "gpu-arch"),
        ("cu115", json!({"ptx": ["70"], "ptx_isa": "7.5"}), 90, "535.183", "1+cu115 compute_70"),
        ("cu115", json!({"ptx": ["70"], "ptx_isa": "7.5"}), 61, "535.183", "gpu-arch"),
        // Minor-version compatibility covers machine code, and neither newer PTX nor zstd.
        ("cu115", json!({"sass": ["60"]}), 61, "450.80.02", "1+cu115 sm_60"),
        ("cu115", json!({"sass": ["60"]}), 61, "450.51.05", "driver"),
        ("cu110", json!({"sass": ["60"]}), 61, "450.51.05", "1+cu110 sm_60"),
        ("cu102", json!({"sass": ["60"]}), 61, "418.87", "driver"),
        ("cu126", json!({"sass": ["60"]}), 61, "520.61.05", "driver"),
        ("cu120", json!({"sass": ["60"]}), 61, "525", "1+cu120 sm_60"),
        ("cu115", json!({"ptx": ["70"], "ptx_isa": "7.5"}), 75, "470.82", "driver"),
        ("cu126", json!({"ptx": ["70"], "ptx_isa": "8.5"}), 75, "555.42.02", "1+cu126 compute_70"),
        ("cu128", json!({"sass": ["80"], "sass_zstd": true}), 80, "535.183", "driver"),
        ("cu128", json!({"sass": ["80"], "sass_zstd": true}), 80, "550.54.14", "1+cu128 sm_80"),
        ("cu128", json!({"sass": ["80"], "ptx": ["80"], "ptx_zstd": true}), 80, "535.183", "1+cu128 sm_80"),
        // Past the tables.
        ("cu132", json!({"ptx": ["120"], "ptx_isa": "9.2"}), 150, "700.10", "1+cu132 compute_120"),
        ("cu150", json!({"sass": ["150"]}), 152, "700.10", "1+cu150 sm_150"),
        ("cu135", json!({"sass": ["90"]}), 90, "580.65.06", "1+cu135 sm_90"),
        ("cu140", json!({"sass": ["90"]}), 90, "580.65.06", "driver"),
    ];
    for (variant, group, sm, driver, expected) in rows {
        let outcome = Case::of([cuda("1", variant, group.clone())]).outcome("demo", gpu(sm, driver));
        assert_eq!(outcome, expected, "{variant} {group} on sm_{sm} with {driver}");
    }
}

#[test]
fn the_drivers_own_cuda_version_outranks_the_table() {
    let case = Case::of([cuda("1", "cu126", json!({"ptx": ["80"], "ptx_isa": "8.5"}))]);
    assert_eq!(case.outcome("demo", gpu(87, "540.4.0")), "driver");
    assert_eq!(case.outcome("demo", merged(gpu(87, "540.4.0"), json!({"cuda": "12.6"}))), "1+cu126 compute_80");
}

#[test]
fn windows_has_its_own_driver_floors() {
    let windows = merged(cuda("1", "cu115", json!({"sass": ["60"]})), json!({"platform": {"os": "windows"}}));
    let on = |driver| Case::of([windows.clone()]).outcome("demo", merged(gpu(61, driver), json!({"os": "windows"})));
    assert_eq!([on("451.48"), on("452.39")], ["driver", "1+cu115 sm_60"]);
}

#[test]
fn a_target_that_few_fatbins_carry_is_not_support() {
    let fatbins = json!([{"count": 95, "sass": ["70", "80"]}, {"count": 5, "sass": ["61", "90a"]}]);
    let case = Case::of([release("1", "cu126", json!({"facts": kernels(fatbins)}))]);
    assert_eq!([61, 80, 90].map(|sm| case.outcome("demo", gpu(sm, "580"))), ["gpu-arch", "1+cu126 sm_80", "gpu-arch"]);
}

/// The outcome for sm_61, 75, 86, 90, 100 and 120, where each file has these fatbins.
fn served_by(files: &[(&str, Value)]) -> String {
    let files = Vec::from_iter(files.iter().map(|(name, fatbins)| json!({"file": name, "fatbins": fatbins})));
    let case = Case::of([release("1", "cu126", json!({"facts": {"kernels": files}}))]);
    let served =
        [61, 75, 86, 90, 100, 120].into_iter().filter(|sm| case.outcome("demo", gpu(*sm, "580")) != "gpu-arch");
    mlpkg_index::text::join(served, " ")
}

fn fatbins(groups: &[(u32, &str)]) -> Value {
    groups.iter().map(|(count, sass)| json!({"count": count, "sass": Vec::from_iter(sass.split(' '))})).collect()
}

/// Those of onnxruntime-gpu 1.32.0.
fn with_many_extras() -> Value {
    fatbins(&[(227, "75 80 86 89 90a 120a"), (45, "80 86 89 90a 120a"), (48, "80 90a 120a"), (292, "90a"), (9, "120a")])
}

#[test]
fn general_kernels_decide() {
    let rows = [
        (with_many_extras(), "75 86 90 120"),
        (fatbins(&[(10, "75 80"), (500, "90a")]), "75 86"),
        (fatbins(&[(10, "60 70 80 90"), (40, "100a 120a")]), "61 75 86 90"),
        (fatbins(&[(3, "75"), (3, "80"), (4, "90")]), "75 86 90"),
        (fatbins(&[(1, "75"), (40, "90")]), "90"),
    ];
    for (fatbins, expected) in rows {
        assert_eq!(served_by(&[("core.so", fatbins.clone())]), expected, "{fatbins}");
    }
}

#[test]
fn a_gpu_that_only_most_general_kernels_serve_gets_a_note() {
    let case = Case::of([release("1", "cu126", json!({"facts": kernels(with_many_extras())}))]);
    let notes = |sm| case.resolve("demo", gpu(sm, "580")).warnings;
    assert_eq!(notes(75), ["93 of its 320 general fatbins do not run on sm_75, so some features may fail"]);
    assert!(notes(86).is_empty());
}

#[test]
fn the_main_gpu_library_decides() {
    let of = |count, sass| fatbins(&[(count, sass)]);
    let rows = [
        (vec![("p/_C.so", of(50, "75 80 90")), ("p/_hopper.so", of(300, "90a"))], "75 86 90"),
        (vec![("p/_C.so", of(50, "75 80 90")), ("p/_C_attention.so", of(300, "80 90"))], "75 86 90"),
        (vec![("p/core.so", of(50, "80 90")), ("p/helper.so", of(1, "60 70 80 90"))], "86 90"),
        (vec![("p/k_cuda118.so", of(9, "60 70")), ("p/k_cuda130.so", of(9, "90 120"))], "61 75 90 120"),
        (vec![("p/_C.so", of(6, "80 86")), ("p/_C_90a.so", of(8, "90a"))], "86 90"),
        (vec![("p/ampere.so", of(9, "80")), ("p/hopper.so", of(20, "90a"))], "86 90"),
        (vec![("p/_C.so", of(5, "60 70 80")), ("p.libs/libcurand-1a.so.10", of(9, "75 80"))], "75 86"),
        (vec![("p/_C.so", of(5, "60 70 80")), ("p.libs/libcusparseLt.so.0", of(99, "80 90"))], "61 75 86"),
    ];
    for (files, expected) in rows {
        assert_eq!(served_by(&files), expected, "{files:?}");
    }
}

#[test]
fn the_size_of_its_gpu_code_tells_the_main_library_and_the_others_give_a_note() {
    let outcome = |sizes: [u64; 2]| {
        let files = json!([
            {"file": "p/helper.so", "fatbins": fatbins(&[(10, "80 90 120")]), "size": sizes[0]},
            {"file": "p/core.so", "fatbins": fatbins(&[(1, "80 90")]), "size": sizes[1]},
        ]);
        Case::of([release("1", "cu126", json!({"facts": {"kernels": files}}))]).resolve("demo", gpu(120, "580"))
    };
    assert_eq!(outcome([1_000, 9_000]).rejected[0].reason, Reason::GpuArch);
    assert_eq!(
        outcome([9_000, 1_000]).warnings,
        ["the GPU code of core.so does not run on sm_120, so some features may fail"]
    );
}

#[test]
fn an_executable_stack_rules_a_release_out_from_glibc_2_41() {
    let asking = release("2", "cpu", json!({"facts": {"executable_stack": "libcore.so"}}));
    let case = Case::of([release("1", "cpu", json!({})), asking]);
    assert_eq!(["2.40", "2.41"].map(|glibc| case.outcome("demo", json!({"glibc": glibc}))), ["2+cpu", "1+cpu"]);
}

fn with_cudnn(closures: &[(&str, Value, Value)]) -> Case {
    let ids: Vec<_> = closures.iter().map(|(version, ..)| [Sha256::of(version)]).collect();
    let mut case = Case::of([merged(cuda("1", "cu115", json!({"sass": ["60", "75"]})), json!({"closures": ids}))]);
    for (version, sass, changes) in closures {
        let fatbins = json!([{"count": 93, "sass": sass}, {"count": 1346, "sass": ["80"]}]);
        let component = json!({
            "name": "cudnn", "version": version, "libraries": [{"path": "l", "name": "libcudnn.so.8"}],
            "facts": {"kernels": [{"file": "l", "quorum": "any", "fatbins": fatbins}]}, "artifacts": artifact(json!("blob")),
        });
        case.record["components"][Sha256::of(version).to_string()] = merged(component, changes.clone());
    }
    case
}

#[test]
fn the_whole_closure_must_fit() {
    assert_eq!(with_cudnn(&[("8.5", json!(["61"]), json!({}))]).outcome("demo", gpu(61, "535")), "1+cu115 sm_60");
    let refused = with_cudnn(&[("9.11", json!(["75"]), json!({}))]).resolve("demo", gpu(61, "535"));
    assert_eq!(refused.rejected[0].reason, Reason::GpuArch);
    assert!(refused.rejected[0].detail.contains("cudnn 9.11"), "{}", refused.rejected[0].detail);
    assert_eq!(
        with_cudnn(&[("8.5", json!(["61"]), json!({"facts": {"glibc": "2.34"}}))]).outcome("demo", gpu(61, "535")),
        "libc"
    );
}

#[test]
fn the_closure_is_chosen_by_driver_and_by_the_clients_at_hand() {
    let from_conda =
        json!({"cuda": "11.5", "emits_ptx": true, "artifacts": artifact(json!({"upstream": "pkg:conda/a@1"}))});
    let mut case = with_cudnn(&[
        ("1", json!(["61"]), json!({"cuda": "11.7", "emits_ptx": true})),
        ("2", json!(["61"]), from_conda),
    ]);
    let chosen = |case: &Case, driver| {
        let resolution = case.resolve("demo", gpu(61, driver));
        (resolution.selected.unwrap().closure()[0].version.to_string(), resolution.warnings.len())
    };
    assert_eq!(chosen(&case, "535.183"), ("1".to_owned(), 0));
    assert_eq!(chosen(&case, "495.44"), ("2".to_owned(), 0));
    case.missing_clients.insert(Ecosystem::Conda);
    assert_eq!(chosen(&case, "495.44"), ("1".to_owned(), 1));
}

#[test]
fn each_platform_fact_has_its_reason() {
    let rows = [
        (json!({}), json!({"os": "macos"}), "os"),
        (json!({"platform": {"macos": "12.0"}}), json!({"os": "macos", "macos": "11.7"}), "os"),
        (json!({}), json!({"arch": "aarch64"}), "arch"),
        (json!({"platform": {"glibc": "2.34"}}), json!({}), "libc"),
        (json!({"facts": {"glibc": "2.4"}}), json!({}), "1+cpu"),
        (json!({"facts": {"glibc": "2.17"}}), json!({"glibc": null, "musl": "1.2"}), "libc"),
        (json!({"facts": {"glibcxx": "3.4.30"}}), json!({"glibcxx": "3.4.19"}), "libc"),
        (json!({"platform": {"cpu_features": ["avx2"]}}), json!({"cpu_features": ["avx"]}), "cpu-feature"),
        (binding(json!({"requires_python": "<3.11"})), json!({}), "python"),
        (binding(json!({"tags": ["cp310-cp310"]})), json!({}), "python"),
        (binding(json!({"tags": ["cp38-abi3"]})), json!({}), "1+cpu"),
        (binding(json!({"tags": ["cp311-cp311"]})), json!({"python_abi": "cp311t"}), "python"),
        (json!({"requires_r": ">=4.5"}), json!({"r": "4.2.2"}), "r"),
        (json!({"yanked": "wrong sums"}), json!({}), "yanked"),
        (json!({"artifacts": []}), json!({}), "not-mirrored"),
        (json!({"closures": [[Sha256::of("absent")]]}), json!({}), "not-mirrored"),
    ];
    for (changes, host, expected) in rows {
        assert_eq!(Case::of([release("1", "cpu", changes.clone())]).outcome("demo", host), expected, "{changes}");
    }
}

#[test]
fn a_build_is_not_blamed_for_its_wheels_of_other_pythons() {
    let other = || release("1", "cpu", binding(json!({"tags": ["cp310-cp310"]})));
    let own = release("1", "cpu", merged(binding(json!({"tags": ["cp311-cp311"]})), json!({"artifacts": []})));
    assert_eq!(Case::of([other(), own]).outcome("demo", json!({})), "not-mirrored");
    assert_eq!(Case::of([other()]).outcome("demo", json!({})), "python");
}

fn framework() -> Case {
    Case::of([
        release("1.9", "cpu", json!({})),
        release("1.9", "opencl", json!({})),
        release("1.9", "cpu-debug", json!({})),
        release("1.9", "cpu-mkl", json!({})),
        release("2.0rc1", "cpu", json!({})),
        cuda("1.9", "cu102", json!({"sass": ["35", "60"]})),
        cuda("1.9", "cu115", json!({"sass": ["60", "70"]})),
        cuda("1.12", "cu112", json!({"sass": ["70"], "ptx": ["60"], "ptx_isa": "7.2"})),
    ])
}

#[test]
fn ranking_and_variant_tokens() {
    let rows = [
        ("demo", json!({}), "1.9+cpu"),
        ("demo@2", json!({}), "2.0rc1+cpu"),
        ("demo+debug", json!({}), "1.9+cpu-debug"),
        ("demo+mkl", json!({}), "1.9+cpu-mkl"),
        ("demo+cpu", gpu(61, "535"), "1.9+cpu"),
        // Machine code, then the newest version, then the newest CUDA.
        ("demo", gpu(61, "535"), "1.9+cu115 sm_60"),
        ("demo", gpu(70, "535"), "1.12+cu112 sm_70"),
        ("demo", gpu(90, "535"), "1.12+cu112 compute_60"),
        ("demo", gpu(61, "440.33"), "1.9+cu102 sm_60"),
        ("demo+cu10", gpu(61, "535"), "1.9+cu102 sm_60"),
        ("demo", json!({"gpus": [35, 61], "driver": "470"}), "1.9+cu102 sm_35 sm_60"),
        ("demo@1.9", gpu(90, "535"), "1.9+opencl"),
        ("demo+gpu", json!({}), "1.9+opencl"),
        ("demo+sm61", json!({}), "1.9+cu115 sm_60"),
    ];
    for (request, host, expected) in rows {
        assert_eq!(framework().outcome(request, host.clone()), expected, "{request} on {host}");
    }
}

#[test]
fn risks_are_warned_of() {
    let rows = [
        ("demo", gpu(90, "535"), "first start"),
        ("demo@1.9", gpu(90, "535"), "through OpenCL"),
        ("demo+opencl", json!({"opencl": false}), "no OpenCL device"),
        ("demo+cu115", gpu(61, "470.82"), "minor-version compatibility"),
        ("demo+cu115", json!({}), "no GPU is visible"),
        ("demo+cu115-sm61", gpu(90, "535"), "will not run on this host's GPUs"),
        ("demo+cu115-sm61", gpu(61, "418"), "needs driver 450.80.02"),
        ("demo+cpu", json!({"driver_fault": "it hangs"}), "it hangs"),
    ];
    for (request, host, expected) in rows {
        let resolution = framework().resolve(request, host);
        assert!(
            resolution.selected.is_some() && resolution.warnings.concat().contains(expected),
            "{request}: {:?}",
            resolution.warnings
        );
    }
    assert_eq!(framework().resolve("demo", gpu(61, "535")).warnings, [""; 0]);
}

#[test]
fn a_gpu_host_never_gets_a_cpu_build_unasked() {
    let cpu = release("1", "cpu", json!({}));
    let case = Case::of([cpu.clone(), cuda("1", "cu115", json!({"sass": ["60"]}))]);
    assert_eq!(case.outcome("demo", gpu(90, "535")), "variant gpu-arch");
    assert_eq!(case.outcome("demo", json!({"driver_fault": "it hangs"})), "variant driver");
    assert!(case.resolve("demo", gpu(90, "535")).hints.concat().contains("mlpkg install demo+cpu"));
    assert_eq!(Case::of([cpu]).outcome("demo", gpu(90, "535")), "1+cpu");
}

#[test]
fn cpu_takes_a_gpu_build_only_if_it_loads_without_a_driver() {
    let static_cuda = release("2", "cu126", json!({}));
    assert_eq!(Case::of([release("1", "cpu", json!({})), static_cuda]).outcome("demo+cpu", json!({})), "2+cu126");
    assert_eq!(Case::of([cuda("2", "cu126", json!({}))]).outcome("demo+cpu", json!({})), "variant");
}

#[test]
fn a_record_can_give_the_order_of_its_versions() {
    let mut case = Case::of([release("1.0.0-M2.1", "cpu", json!({})), release("1.0.0-M1", "cpu", json!({}))]);
    case.record["version_order"] = json!(["1.0.0-M1", "1.0.0-M2.1"]);
    assert_eq!(case.outcome("demo", json!({})), "1.0.0-M2.1+cpu");
    case.record["version_order"] = json!(["1.0.0-M2.1", "1.0.0-M1"]);
    assert_eq!(case.outcome("demo", json!({})), "1.0.0-M1+cpu");
}

#[test]
fn what_is_installed_must_not_break() {
    let mut case = Case::of([release("1", "cpu", binding(json!({"caps": ["numpy<1.24"]})))]);
    let rows = [
        ("numpy>=2", "dependency"),
        ("numpy>=1.23", "1+cpu"),
        ("numpy>=2; python_version >= '3.14'", "1+cpu"),
        ("numpy>=2; extra == 'fast'", "1+cpu"),
        ("demo>=2", "dependency"),
    ];
    for (requirement, expected) in rows {
        case.environment = holding(|other| other.requires = vec![requirement.parse().unwrap()]);
        assert_eq!(case.outcome("demo", json!({})), expected, "{requirement}");
    }
    case.environment = holding(|other| {
        other.built_against = [("demo".parse().unwrap(), mlpkg_index::Tie::Build("1+cu115".to_owned()))].into()
    });
    assert_eq!(case.outcome("demo", json!({})), "dependency");
}

#[test]
fn an_add_on_needs_the_exact_build_of_its_framework() {
    let mut case = Case::of([release("1", "cpu", json!({"built_against": {"other": "3.0+cpu"}}))]);
    for (build, expected) in [("3.0+cpu", "1+cpu"), ("3.0+cu115", "dependency")] {
        case.environment = holding(|other| {
            other.build = Some(mlpkg_index::FrameworkBuild { identity: build.to_owned(), interface: None })
        });
        assert_eq!(case.outcome("demo", json!({})), expected);
    }
}

#[test]
fn one_library_name_has_one_cuda_major() {
    let mut case = with_cudnn(&[("8.5", json!(["61"]), json!({}))]);
    for (major, library, expected) in [
        (12, "libcudnn.so.8", "dependency"),
        (12, "libcudnn.so.9", "1+cu115 sm_60"),
        (11, "libcudnn.so.8", "1+cu115 sm_60"),
    ] {
        case.environment =
            holding(|other| (other.cuda_major, other.libraries) = (Some(major), [library.to_owned()].into()));
        assert_eq!(case.outcome("demo", gpu(61, "535")), expected);
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    /// The oracle restates the plain rule for desktop GPUs and a current driver.
    #[test]
    fn a_choice_exists_exactly_when_some_build_serves_every_gpu(
        builds in prop::collection::vec((prop::sample::subsequence(vec![50, 60, 61, 70, 75, 80, 86, 90], 1..4), any::<bool>()), 1..5),
        gpus in prop::sample::subsequence(vec![52, 60, 61, 70, 75, 86, 89, 90, 120], 1..3),
    ) {
        let releases: Vec<Value> = builds.iter().enumerate().map(|(index, (sass, has_ptx))| {
            let names: Vec<String> = sass.iter().map(u32::to_string).collect();
            cuda(&index.to_string(), "cu126", json!({"sass": names, "ptx": names.last().filter(|_| *has_ptx).into_iter().collect::<Vec<_>>()}))
        }).chain([release("9", "cpu", json!({}))]).collect();
        let serves = |(sass, has_ptx): &(Vec<u32>, bool)| {
            gpus.iter().all(|gpu| sass.iter().any(|sm| sm / 10 == gpu / 10 && sm <= gpu) || (*has_ptx && sass.last() <= Some(gpu)))
        };
        let host = json!({"gpus": gpus, "driver": "580.65.06"});
        let resolution = Case::of(releases.clone()).resolve("demo", host.clone());
        prop_assert_eq!(resolution.selected.is_some(), builds.iter().any(serves));
        prop_assert_eq!(resolution.selected.iter().len() + resolution.outranked.len() + resolution.rejected.len(), releases.len());
        if let Some(choice) = resolution.selected {
            prop_assert!(serves(&builds[choice.version.to_string().parse::<usize>().unwrap()]));
            let reversed = Case::of(releases.into_iter().rev()).resolve("demo", host);
            prop_assert_eq!(reversed.selected.unwrap().build(), choice.build());
        }
    }
}
