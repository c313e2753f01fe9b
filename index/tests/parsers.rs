mod common;

use mlpkg_index::{
    ErrorKind, Host, HostOverrides, Os, Purl, RelativePath, Request, Variant, VersionRequest, WheelName,
};
use proptest::prelude::*;

#[test]
fn requests_have_one_spelling() {
    let rows = [
        ("mxnet", "mxnet"),
        ("MXNet@1.9", "mxnet@1.9"),
        ("mxnet@1.9+cu115-sm61", "mxnet@1.9+cu115-sm61"),
        ("mxnet@1.9+SM_61.CU115", "mxnet@1.9+cu115-sm61"),
        ("mxnet+sm86-sm61-sm61", "mxnet+cuda-sm61-sm86"),
        ("mxnet+cu11", "mxnet+cu11"),
        ("mxnet==1.9.1+cu92", "mxnet@==1.9.1+cu92"),
        ("torch@>=2.4, <2.8+cuda", "torch@>=2.4,<2.8+cuda"),
        ("caffe+debug-cpu", "caffe+cpu-debug"),
        ("nd4j@1.0.0-M2.1+cpu-onednn-avx512", "nd4j@1.0.0-M2.1+cpu-avx512-onednn"),
    ];
    for (typed, expected) in rows {
        assert_eq!(typed.parse::<Request>().unwrap().to_string(), expected);
    }
}

#[test]
fn bad_requests_name_the_cause() {
    let rows = [
        ("", "not a valid name"),
        ("../x", "not a valid name"),
        ("mxnet@", "not a version"),
        ("mxnet@latest", "not a version"),
        ("mxnet@>=x", "not a range"),
        ("mxnet+", "not a variant token"),
        ("mxnet+cu11.5", "`5` in `cu11.5`"),
        ("mxnet+cpu-sm61", "both a CPU build and a GPU build"),
        ("mxnet+cu115-cu117", "only one CUDA version"),
        ("mxnet+sm6", "not a compute capability"),
        ("mxnet+cu99999999999", "not a CUDA version"),
    ];
    for (typed, cause) in rows {
        let error = typed.parse::<Request>().unwrap_err();
        assert_eq!(error.kind, ErrorKind::Usage, "{typed}");
        assert!(error.to_string().contains(cause), "{typed}: {error}");
    }
}

#[test]
fn two_digits_are_a_major_or_an_old_toolkit() {
    for (token, major, minor) in
        [("cu11", 11, None), ("cu92", 9, Some(2)), ("cu115", 11, Some(5)), ("cu1210", 12, Some(10))]
    {
        let variant: Variant = token.parse().unwrap();
        assert_eq!((variant.cuda_major, variant.cuda_minor), (Some(major), minor));
    }
}

#[test]
fn a_version_prefix_matches_by_components() {
    let rows = [
        ("1.9", "1.9.0", true),
        ("1.9", "1.9.0.post0", true),
        ("1.9", "1.12", false),
        ("1.9", "1.90", false),
        ("1.9.0", "1.9", true),
        ("1.9.1", "1.9", false),
        ("1.7", "1.7-4", true),
        ("1.0.0-m2", "1.0.0-M2.1", true),
        (">=2.4,<2.8", "2.7.1", true),
        (">=2.4,<2.8", "2.10.0", false),
    ];
    for (request, version, expected) in rows {
        assert_eq!(
            request.parse::<VersionRequest>().unwrap().matches(&version.parse().unwrap()),
            expected,
            "{request} {version}"
        );
    }
}

#[test]
fn wheel_names_give_the_platform() {
    let rows = [
        ("a-1-py3-none-any.whl", "any", None),
        ("a-1-3-cp311-cp311-manylinux_2_28_x86_64.manylinux2014_x86_64.whl", "linux-x86_64", Some("2.17")),
        ("a-1-py3-none-macosx_12_0_arm64.whl", "macos-aarch64", None),
        ("a-1-py3-none-macosx_10_9_universal2.whl", "macos", None),
        ("a-1-py3-none-win_amd64.whl", "windows-x86_64", None),
    ];
    for (file, expected, glibc) in rows {
        let platform = file.parse::<WheelName>().unwrap().platform().unwrap();
        assert_eq!(platform.to_string(), expected);
        assert_eq!(platform.glibc.map(|floor| floor.to_string()).as_deref(), glibc);
    }
}

fn local() -> Host {
    let mut host = Host::bare(Os::Linux, "x86_64".parse().unwrap());
    (host.glibc, host.driver) = (Some("2.36".parse().unwrap()), Some("580.65".parse().unwrap()));
    host.cuda = Some("13.0".parse().unwrap());
    host.gpus = vec!["90".parse::<mlpkg_index::cuda::Sm>().unwrap().into()];
    host
}

fn read(bytes: impl AsRef<[u8]>) -> Host {
    HostOverrides::parse(bytes.as_ref()).unwrap().apply(local())
}

#[test]
fn host_files_read_the_same_however_they_were_saved() {
    let clean = r#"{"os": "linux", "arch": "x86_64", "glibc": "2.30", "python": "3.10", "cpu_features": ["avx2"], "gpus": [{"sm": "61"}]}"#;
    let typed = "\u{feff}\r\n{\"OS\": \"Linux\", \"Arch\": \"AMD64\",\r\n\r\n\"glibc\": 2.30, \"python\": 3.10, \"cpu-features\": [\"AVX2\"], \"GPUs\": [{\"SM\": 6.1}]}\r\n";
    let utf16: Vec<u8> = typed.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(typed), read(clean));
    assert_eq!(read(utf16), read(clean));
    assert_eq!(read(typed).python.unwrap().to_string(), "3.10");
}

#[test]
fn keys_left_out_come_from_the_local_machine() {
    assert_eq!(read("{}"), local());
    assert!(read(r#"{"gpus": []}"#).gpus.is_empty());
    assert_eq!(read(r#"{"driver": "470.82"}"#).cuda, None, "the local driver's CUDA version is not this driver's");
    assert_eq!(read(r#"{"os": "windows"}"#).glibc, None);
}

#[test]
fn a_written_host_reads_back_on_any_machine() {
    let mac = Host::bare(Os::MacOs, "arm64".parse().unwrap());
    assert_eq!(read(serde_json::to_vec(&mac).unwrap()), mac);
}

#[test]
fn bad_host_files_name_the_cause() {
    let rows = [
        (r#"{"gpu": []}"#, "`gpu`"),
        (r#"{"gpus": [{"uuid": "GPU-1"}]}"#, "`sm`"),
        (r#"{"gpus": "61"}"#, "must be a list"),
        (r#"{"driver": "new"}"#, "`driver`"),
        (r#"{"os": "linux", "OS": "windows"}"#, "given twice"),
        (r#"{"format": 2}"#, "format 2"),
        ("{\n\"os\": \"linux\",\n}", "line 3"),
    ];
    for (text, cause) in rows {
        let error = HostOverrides::parse(text.as_bytes()).unwrap_err();
        assert!(error.kind == ErrorKind::Usage && error.to_string().contains(cause), "{text}: {error}");
    }
}

#[test]
fn paths_and_package_urls_cannot_carry_tricks() {
    for path in ["../x", "a/../../x", "/etc/passwd", "C:/x", "a\\..\\b", "", "."] {
        assert!(path.parse::<RelativePath>().is_err(), "{path}");
    }
    for purl in ["pkg:pypi/--index-url=x@1", "pkg:pypi/a@1\n-e x", "pkg:conda/a@1?channel=http://x", "pkg:npm/a@1"] {
        assert!(purl.parse::<Purl>().is_err(), "{purl}");
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn any_text_parses_or_fails_cleanly(text in r"[a-z]{0,3}[@+=]?(cu|sm|sm_|[0-9]|[-.+@<>=,*]|\PC){0,12}") {
        if let Ok(request) = text.parse::<Request>() {
            prop_assert_eq!(request.to_string().parse::<Request>().unwrap(), request);
        }
        let host = format!(r#"{{"gpus": [{{"sm": {0}}}], "driver": {0}}}"#, serde_json::json!(text));
        prop_assert!(HostOverrides::parse(host.as_bytes()).is_err() || text.contains(|c: char| c.is_ascii_digit()));
    }

    #[test]
    fn token_order_case_and_separator_do_not_matter(
        tokens in prop::sample::subsequence(vec!["cu115", "sm61", "sm_86", "debug", "opencl", "mpi"], 1..6).prop_shuffle(),
    ) {
        let mut sorted = tokens.clone();
        sorted.sort_unstable();
        prop_assert_eq!(tokens.join(".").to_uppercase().parse::<Variant>().unwrap(), sorted.join("-").parse().unwrap());
    }
}

#[test]
fn the_name_of_a_library_tells_its_toolkit_and_its_wheel() {
    use mlpkg_index::cuda::{NvidiaLibrary, toolkit_of_library};
    let rows = [
        ("cudart64_92.dll", Some("9.2"), 9, None),
        ("cublas64_100.dll", Some("10.0"), 10, None),
        ("cublasLt64_12.dll", Some("12.0"), 12, Some("nvidia-cublas-cu12")),
        ("libcudart-1a2b.so.11.0", Some("11.0"), 11, Some("nvidia-cuda-runtime-cu11")),
        ("libcusparse.so.12", None, 13, Some("nvidia-cusparse")),
        ("libcusparseLt.so.0", None, 13, Some("nvidia-cusparselt-cu13")),
        ("libcurl.so.4", None, 12, None),
    ];
    for (name, toolkit, major, wheel) in rows {
        assert_eq!(toolkit_of_library(name).map(|found| found.to_string()).as_deref(), toolkit, "{name}");
        assert_eq!(NvidiaLibrary::of(name).and_then(|library| library.wheel(major)).as_deref(), wheel, "{name}");
    }
}

#[test]
fn sm_107_needs_nvcc_13_4() {
    let compiles =
        |toolkit: &str| toolkit.parse::<mlpkg_index::cuda::CudaVersion>().unwrap().compiles_for("107".parse().unwrap());
    assert_eq!(["12.9", "13.3", "13.4", "13.5"].map(compiles), [false, false, true, true]);
}
