//! Host detection, against a stand-in for the driver.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Exits, Lab};

fn detect(lab: &Lab, line: &str) -> Command {
    let mut command = lab.mlpkg(line);
    command.env_remove("MLPKG_HOST").env("MLPKG_SYSROOT", lab.path("root")).env("LD_LIBRARY_PATH", lab.path("driver"));
    command
}

fn sms(host: &Value) -> String {
    host["gpus"].as_array().unwrap().iter().map(|gpu| gpu["sm"].as_str().unwrap()).collect::<Vec<_>>().join(",")
}

fn lab_with_driver() -> Lab {
    let lab = Lab::new();
    lab.fake_driver("driver", &["libnvidia-ml.so.1", "libcuda.so.1"]);
    lab
}

#[test]
fn the_report_is_a_host_file() {
    let lab = lab_with_driver();
    lab.write("root/proc/cpuinfo", "processor\t: 0\nflags\t\t: sse2 avx\n");
    let ran = detect(&lab, "host --json").env("FAKE_SMS", "61").exits(0);
    let host = ran.json();
    assert_eq!(host["gpus"], json!([{"name": "Card 0", "sm": "61", "uuid": "GPU-aa00-bbbb"}]));
    assert_eq!([&host["os"], &host["driver"], &host["cuda"]], ["linux", "535.183.01", "12.2"]);
    assert_eq!(host["cpu_features"], json!(["avx", "sse2"]));
    let expected = lab
        .command("python3")
        .args(["-c", "import platform as p; print(p.python_version(), p.libc_ver()[1])"])
        .exits(0);
    assert_eq!(format!("{} {}\n", host["python"], host["glibc"]).replace('"', ""), expected.stdout);

    lab.write("node.json", &ran.stdout);
    assert_eq!(lab.ok("host --json --host node.json").json(), host);
    let flagged = lab.ok("host --json --host node.json --gpu sm86,sm_90 --driver 470.82").json();
    assert_eq!(
        (sms(&flagged), &flagged["driver"], &flagged["cuda"]),
        ("86,90".to_owned(), &json!("470.82"), &Value::Null)
    );
}

#[test]
fn cuda_visible_devices_is_read_as_cuda_reads_it() {
    let lab = lab_with_driver();
    let rows = [
        ("PCI_BUS_ID", "", ""),
        ("PCI_BUS_ID", "2,0", "75,61"),
        ("PCI_BUS_ID", "0,2,-1,1", "61,75"),
        ("PCI_BUS_ID", "0,7,1", "61"),
        ("PCI_BUS_ID", "NoDevFiles", ""),
        ("FASTEST_FIRST", "0", "90"),
        ("FASTEST_FIRST", "GPU-aa2,GPU-aa00-bbbb", "75,61"),
        ("FASTEST_FIRST", "GPU-aa", ""),
        ("FASTEST_FIRST", "MIG-GPU-aa10-bbbb/1/0", "90"),
        ("FASTEST_FIRST", "MIG-1234", "90"),
    ];
    for (order, visible, expected) in rows {
        let variables = [("FAKE_SMS", "61,90,75"), ("CUDA_DEVICE_ORDER", order), ("CUDA_VISIBLE_DEVICES", visible)];
        assert_eq!(sms(&detect(&lab, "host --json").envs(variables).exits(0).json()), expected, "{order} {visible}");
    }
}

#[test]
fn cudas_own_order_settles_what_an_index_means() {
    let lab = lab_with_driver();
    let variables = [("FAKE_SMS", "80,86"), ("CUDA_VISIBLE_DEVICES", "0")];
    assert_eq!(sms(&detect(&lab, "host --json").envs(variables).exits(0).says("had to guess").json()), "86");
    let asked = detect(&lab, "host --json").envs(variables).env("FAKE_ORDER", "0").exits(0);
    assert_eq!((sms(&asked.json()).as_str(), asked.stderr.as_str()), ("80", ""));
}

#[test]
fn a_sick_driver_is_not_taken_for_no_gpu() {
    let lab = lab_with_driver();
    for (how, wait, words) in [
        ("18", "60", "version mismatch"),
        ("9", "60", "not loaded"),
        ("crash", "60", "crashed"),
        ("hang", "0.5", "hangs"),
    ] {
        let variables = [("FAKE_INIT", how), ("MLPKG_PROBE_TIMEOUT", wait)];
        let host = detect(&lab, "host --json").envs(variables).exits(0).json();
        assert!(host["driver_fault"].as_str().unwrap().contains(words), "{host}");
        detect(&lab, "resolve mxnet").envs(variables).exits(3).says(words).says("mxnet+cpu");
    }
}

#[test]
fn one_lost_gpu_leaves_the_others_working() {
    let lab = lab_with_driver();
    let host = |sms| detect(&lab, "host --json").envs([("FAKE_SMS", sms), ("FAKE_LOST", "0")]).exits(0);
    let found = host("61,90").says("GPU 0 is left out").json();
    assert_eq!((sms(&found).as_str(), &found["driver_fault"]), ("90", &Value::Null));
    assert!(host("61").json()["driver_fault"].is_string());
}

#[test]
fn a_libcuda_of_another_release_is_tried() {
    let lab = lab_with_driver();
    lab.fake_driver("compat", &["libcuda.so.465.19.01"]);
    std::os::unix::fs::symlink("libcuda.so.465.19.01", lab.path("compat/libcuda.so.1")).unwrap();
    crate::support::fatbin::compile(
        &lab.path("app"),
        "libapp.so",
        "",
        &[],
        &["-Wl,--no-as-needed,-L../driver,-l:libcuda.so.1"],
    );
    let run = |line: &str, variable: (&str, &str)| {
        let mut command = detect(&lab, line);
        command.envs([("LD_LIBRARY_PATH", "compat:driver"), ("FAKE_SMS", "75"), variable]);
        command
    };
    let failing = ("FAKE_CU_INIT", "804");
    run("host", failing).exits(0).says("error 804").says("compat off the loader's path");
    run("resolve xgboost", failing).exits(3).says("error 804");
    assert!(run("doctor app --json", failing).exits(1).stdout.contains("broken-driver"));
    let working = run("host --json", ("FAKE_ORDER", "0")).exits(0).json();
    assert_eq!((&working["driver_fault"], &working["cuda"]), (&Value::Null, &json!("11.4")));
}

#[test]
fn wsl_keeps_the_driver_off_the_loaders_path() {
    let lab = Lab::new();
    lab.fake_driver("root/usr/lib/wsl/lib", &["libnvidia-ml.so.1"]);
    // A real NVML on this machine would be found first; an empty file of that name fails to load in its place.
    lab.write("driver/libnvidia-ml.so.1", "");
    assert_eq!(sms(&detect(&lab, "host --json").env("FAKE_SMS", "89").exits(0).json()), "89");
}

#[test]
fn without_nvml_the_other_signs_of_a_gpu_count() {
    let lab = Lab::new();
    lab.fake_driver("driver", &["libcuda.so.1"]);
    lab.write("driver/libnvidia-ml.so.1", "");
    let host = |variables: &[(&str, &str)]| detect(&lab, "host --json").envs(variables.iter().copied()).exits(0).json();
    let stub_only = host(&[]);
    assert_eq!((sms(&stub_only).as_str(), &stub_only["driver_fault"]), ("", &Value::Null));

    lab.write(
        "root/proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.14  Thu Feb 22\n",
    );
    let container = host(&[]);
    assert_eq!(container["driver"], "550.54.14");
    assert!(container["driver_fault"].as_str().unwrap().contains("libraries are missing"));

    lab.write("root/etc/nv_tegra_release", "# R35 (release), REVISION: 4.1\n");
    lab.write("root/sys/firmware/devicetree/base/compatible", "nvidia,p3737-0000\0nvidia,tegra234\0");
    lab.write("root/sys/firmware/devicetree/base/model", "Jetson AGX Orin\0");
    assert_eq!(host(&[])["gpus"], json!([{"name": "Jetson AGX Orin", "sm": "87"}]));
    let asked = host(&[("FAKE_SMS", "72"), ("FAKE_ORDER", "0")]);
    assert_eq!((sms(&asked).as_str(), &asked["cuda"], &asked["driver"]), ("72", &json!("11.4"), &Value::Null));
}
