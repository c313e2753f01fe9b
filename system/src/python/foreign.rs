//! A host that is only described, as Python's tools see it.

use mlpkg_index::{Dotted, Error, Host, Os, Result};
use pep508_rs::{MarkerEnvironment, MarkerEnvironmentBuilder, MarkerTree, Requirement};

/// The glibc versions that uv has a platform for, by their minor.
const UV_GLIBCS: [u32; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];
/// For a host that does not say.
pub const USUAL_GLIBC: u32 = 28;
const USUAL_MACOS: &str = "13.0";

pub fn python_of(host: &Host) -> Result<&Dotted> {
    host.python.as_ref().ok_or_else(|| {
        Error::usage("the host's Python is not known").hint("give its version as `python` in the host file")
    })
}

pub fn series(python: &Dotted) -> String {
    format!("{}.{}", python.part(0), python.part(1))
}

pub fn markers(host: &Host) -> Result<MarkerEnvironment> {
    let python = python_of(host)?;
    let arch = host.arch.as_str();
    let (os_name, sys_platform, platform_system, platform_machine) = match host.os {
        Os::Linux => ("posix", "linux", "Linux", arch),
        Os::MacOs => ("posix", "darwin", "Darwin", if arch == "aarch64" { "arm64" } else { arch }),
        Os::Windows => ("nt", "win32", "Windows", if arch == "aarch64" { "ARM64" } else { "AMD64" }),
    };
    let full = &format!("{}.{}", series(python), python.part(2));
    Ok(MarkerEnvironment::try_from(MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: full,
        os_name,
        platform_machine,
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system,
        platform_version: "",
        python_full_version: full,
        python_version: &series(python),
        sys_platform,
    })?)
}

/// The requirements that apply on `host`, with their markers dropped.
pub fn active(host: &Host, requirements: &[Requirement]) -> Result<Vec<Requirement>> {
    if requirements.is_empty() {
        return Ok(Vec::new());
    }
    let markers = markers(host)?;
    let applying = requirements.iter().filter(|requirement| requirement.evaluate_markers(&markers, &[]));
    Ok(applying.map(|requirement| Requirement { marker: MarkerTree::TRUE, ..requirement.clone() }).collect())
}

/// uv's name for the host.
pub fn platform(host: &Host) -> String {
    let arch = host.arch.as_str();
    match (host.os, &host.musl) {
        (Os::Windows, _) => format!("{arch}-pc-windows-msvc"),
        (Os::MacOs, _) => format!("{arch}-apple-darwin"),
        (Os::Linux, Some(_)) => format!("{arch}-unknown-linux-musl"),
        (Os::Linux, None) => {
            let glibc = host.glibc.as_ref().map_or(USUAL_GLIBC, |version| version.part(1));
            let known = UV_GLIBCS.into_iter().rfind(|known| *known <= glibc).unwrap_or(UV_GLIBCS[0]);
            format!("{arch}-manylinux_2_{known}")
        }
    }
}

pub fn macos_of(host: &Host) -> String {
    host.macos.as_ref().map_or_else(|| USUAL_MACOS.to_owned(), series)
}
