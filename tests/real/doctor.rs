//! `doctor` and `inspect` on what pip, conda and Maven install.

use std::fs;

use serde_json::Value;

use crate::{
    driver_stub, lab,
    mxnet::{ON_CUDA_BUILD, PRODUCT},
    python_with_stub,
    support::{Exits, Lab},
    tool,
};

fn values(report: &Value, key: &str) -> Vec<String> {
    report["faults"].as_array().unwrap().iter().filter_map(|fault| Some(fault[key].as_str()?.to_owned())).collect()
}

fn download(lab: &Lab, platform: &str, requirements: &str) {
    let line = format!("download --no-deps --only-binary=:all: --platform {platform} -d {platform} {requirements}");
    lab.command(tool("venv/bin/pip")).args(line.split(' ')).exits(0);
}

#[test]
#[ignore = "downloads real packages"]
fn a_renamed_dll_is_named_from_linux_and_no_system_dll_is() {
    let lab = lab();
    download(&lab, "win_amd64", "mxnet==1.7.0.post2 lightgbm==4.6.0");
    for wheel in lab.files("win_amd64") {
        lab.command("python3").args(["-m", "zipfile", "-e"]).arg(wheel).arg("site").exits(0);
    }
    let ours = lab.ok("inspect site/mxnet/libmxnet.dll --json").json();
    let theirs = lab.command("objdump").args(["-p", "site/mxnet/libmxnet.dll"]).exits(0).stdout;
    assert_eq!(
        ours["needs"],
        Value::from_iter(theirs.lines().filter_map(|line| line.trim().strip_prefix("DLL Name: ")))
    );
    assert!(ours["exports"].as_array().unwrap().contains(&"MXGetVersion".into()));

    lab.ok("doctor site");
    fs::rename(lab.path("site/mxnet/libopenblas.dll"), lab.path("site/mxnet/libopenblas_nolapack.dll")).unwrap();
    assert_eq!(values(&lab.mlpkg("doctor site --json").exits(1).json(), "library"), ["libopenblas.dll"]);
    lab.mlpkg("doctor site").exits(1).says("libmxnet.dll needs it").says("mxnet/libopenblas_nolapack.dll");

    download(&lab, "macosx_12_0_arm64", "lightgbm==4.6.0");
    let library = &lab.mlpkg("inspect --json").args(lab.files("macosx_12_0_arm64")).exits(0).json()["files"][0];
    assert_eq!(
        [&library["arches"][0], &library["needs"][0], &library["macos"]],
        ["aarch64", "@rpath/libomp.dylib", "12.0"]
    );
}

#[test]
#[ignore = "downloads real packages"]
fn healthy_environments_have_no_faults() {
    let lab = lab();
    lab.venv(true);
    lab.pip("install --no-compile numpy scipy lightgbm xgboost");
    for target in [lab.path("env"), tool("r4.5"), tool("python3.8")] {
        assert!(lab.mlpkg("doctor --json").arg(target).exits(0).json()["binaries"].as_u64() > Some(20));
    }
}

#[test]
#[ignore = "downloads 2 GB"]
fn long_pips_cuda_mxnet_is_diagnosed_and_repaired() {
    let lab = lab();
    lab.venv(true);
    lab.pip("install --no-compile mxnet-cu115");
    let report = lab.mlpkg("doctor env --json").exits(1).json();
    let mut named = values(&report, "library");
    let mut really = crate::unresolved(&lab, lab.site().join("mxnet/libmxnet.so"));
    for list in [&mut named, &mut really] {
        list.sort();
    }
    assert_eq!(named, really);
    assert!(values(&report, "kind").contains(&"past-cap".to_owned()));
    lab.mlpkg("doctor env --fix").env("LD_LIBRARY_PATH", driver_stub(&lab)).exits(0).says("No faults");
    assert_eq!(python_with_stub(&lab, PRODUCT), ON_CUDA_BUILD);
    lab.mlpkg("doctor env --gpu sm90").exits(1).says("libmxnet.so has no kernels for sm_90");
}

#[test]
#[ignore = "downloads 1 GB"]
fn long_conda_forges_caffe_lacks_its_opencv() {
    let lab = lab();
    let plain = tempfile::tempdir().unwrap();
    let prefix = plain.path().join("env");
    lab.command("micromamba")
        .args("create --yes --override-channels -c conda-forge caffe --prefix".split(' '))
        .arg(&prefix)
        .exits(0);
    lab.mlpkg("doctor").arg(prefix).exits(1).says("libopencv_core.so.4.2 is missing, and libcaffe");
}

#[test]
#[ignore = "needs Maven"]
fn every_module_of_a_maven_project_is_examined() {
    let lab = lab();
    let pom = |name: &str, rest: &str| {
        format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>t</groupId><artifactId>{name}</artifactId><version>1</version>{rest}</project>"
        )
    };
    let dependency = "<dependencies><dependency><groupId>org.bytedeco</groupId><artifactId>javacpp</artifactId>\
                      <version>1.5.7</version><classifier>windows-x86_64</classifier></dependency></dependencies>";
    lab.write(
        "pom.xml",
        pom("all", "<packaging>pom</packaging><modules><module>a</module><module>b</module></modules>"),
    );
    lab.write("a/pom.xml", pom("a", dependency));
    lab.write("b/pom.xml", pom("b", ""));
    assert!(lab.ok("doctor pom.xml --json").json()["binaries"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs Maven"]
fn long_nd4js_windows_jars_are_sound_until_another_javacpp_joins() {
    let lab = lab();
    let pom = |javacpp: &str| {
        let parts = [
            ("org.nd4j", "nd4j-native", "1.0.0-M2.1"),
            ("org.bytedeco", "openblas", "0.3.19-1.5.7"),
            ("org.bytedeco", "javacpp", javacpp),
        ];
        let dependency = |(group, name, version), classifier| {
            format!(
                "<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>{classifier}</dependency>"
            )
        };
        let list = parts.map(|part| dependency(part, "<classifier>windows-x86_64</classifier>")).concat()
            + &dependency(parts[0], "");
        let head =
            "<modelVersion>4.0.0</modelVersion><groupId>t</groupId><artifactId>t</artifactId><version>1</version>";
        lab.write("pom.xml", format!("<project>{head}<dependencies>{list}</dependencies></project>"));
    };
    pom("1.5.7");
    assert_eq!(lab.ok("doctor pom.xml --json").json()["warnings"], Value::Array(Vec::new()));
    pom("1.5.8");
    let files = values(&lab.mlpkg("doctor pom.xml --json").exits(1).json(), "file");
    assert!(!files.is_empty() && files.iter().all(|file| file.contains("/javacpp-1.5.8")), "{files:?}");
}
