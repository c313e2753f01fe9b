//! `host`.

use mlpkg_client::host;
use mlpkg_environment::Destinations;
use mlpkg_index::{Host, HostOverrides, Result, text};
use mlpkg_system::{Reporter, host::Machine};

use crate::terminal::{Terminal, facts};

/// The features that ML builds are told apart by; `--json` has them all.
const NOTABLE_FEATURES: [&str; 8] = ["sse4_2", "avx", "avx2", "fma", "f16c", "avx512f", "asimd", "sve"];

#[derive(serde::Serialize)]
struct HostFile<'a> {
    format: u32,
    #[serde(flatten)]
    host: &'a Host,
}

pub(super) fn show(machine: &Machine<'_>, destinations: &Destinations, terminal: &Terminal) -> Result<()> {
    let host = host::describe(machine, destinations, terminal)?;
    terminal.result(&HostFile { format: HostOverrides::FORMAT, host: &host }, || describe(&host))?;
    if let Some(fault) = &host.driver_fault {
        terminal.warn(&format!("the NVIDIA driver is not working: {fault}"));
    }
    Ok(())
}

fn describe(host: &Host) -> Vec<String> {
    let shown = |value: &Option<mlpkg_index::Dotted>| value.as_ref().map(ToString::to_string);
    let features =
        host.cpu_features.as_ref().map(|all| text::list(NOTABLE_FEATURES.iter().filter(|name| all.contains(**name))));
    let driver = match (&host.driver_fault, host.cuda_driver()) {
        (Some(_), _) => "present, but not working".to_owned(),
        (None, Some(driver)) => driver.to_string().trim_start_matches("driver ").to_owned(),
        (None, None) => "none".to_owned(),
    };
    let no_gpu = if host.driver_fault.is_some() { "unknown" } else { "none" };
    let mut rows = vec![
        ("OS", Some(format!("{} {}", host.os, host.arch))),
        ("macOS", shown(&host.macos)),
        ("glibc", shown(&host.glibc)),
        ("musl", shown(&host.musl)),
        ("libstdc++", host.glibcxx.as_ref().map(|version| format!("GLIBCXX_{version}"))),
        ("CPU features", features),
        ("Python", shown(&host.python)),
        ("R", shown(&host.r)),
        ("R platform", host.r_platform.clone()),
        ("R's libstdc++", host.r_glibcxx.as_ref().map(|version| format!("GLIBCXX_{version}"))),
        ("OpenCL driver", host.opencl.map(|found| if found { "yes" } else { "none" }.to_owned())),
        ("NVIDIA driver", Some(driver)),
        ("GPU", (!host.has_gpu()).then(|| no_gpu.to_owned())),
    ];
    rows.extend(host.gpus.iter().map(|gpu| ("GPU", Some(gpu.to_string()))));
    rows.extend(host.amd_gpus.iter().map(|gpu| ("GPU", Some(gpu.to_string()))));
    facts(rows)
}
