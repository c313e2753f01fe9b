//! Makes a CUDA toolkit of NVIDIA's usual layout from Debian's packages, which spread it over `/usr`.

use std::{path::Path, process::Command};

use fs_err as fs;
use mlpkg_index::{Artifact, Origin, Result, Sha256};
use mlpkg_sources::{Sources, download::Downloader};
use mlpkg_system::{copy, files::file_name, owned, parallel, process};
use serde::Deserialize;

pub(crate) const LICENCE: &str = "debian-copyright";
const MOVES: [(&str, &str); 5] = [
    ("usr/lib/nvidia-cuda-toolkit/bin", "bin"),
    ("usr/lib/nvidia-cuda-toolkit/libdevice", "nvvm/libdevice"),
    ("usr/include", "include"),
    ("usr/lib/x86_64-linux-gnu", "lib64"),
    ("usr/share/doc/nvidia-cuda-toolkit/copyright", LICENCE),
];
const PROGRAMS: [&str; 7] = ["bin2c", "cudafe++", "cuobjdump", "fatbinary", "nvlink", "nvprune", "ptxas"];
/// Debian's scripts that pick a compiler of the system's, and its link to `/etc`.
const DEBIANS_OWN: [&str; 3] = ["bin/gcc", "bin/g++", "bin/nvcc.profile"];
const PROFILE: &str = r#"TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"#;

#[derive(Deserialize)]
struct Pins {
    packages: Vec<Pin>,
}

#[derive(Deserialize)]
struct Pin {
    name: String,
    version: String,
    component: String,
    arch: String,
    size: u64,
    sha256: Sha256,
}

fn packages() -> Result<Vec<Artifact>> {
    let pins: Pins = toml::from_str(include_str!("debian_toolkit.toml"))?;
    let artifact = |Pin { name, version, component, arch, size, sha256 }| {
        let purl = format!("pkg:deb/debian/{name}@{version}?arch=amd64&component={component}&distro=bookworm");
        let file = format!("{name}_{version}_{arch}.deb").parse()?;
        Ok(Artifact { file, size, sha256, origin: Origin::Upstream(purl.parse()?) })
    };
    pins.packages.into_iter().map(artifact).collect()
}

pub(crate) fn unpack(sources: &Sources<'_>, root: &Path) -> Result<()> {
    let unpacked = root.join("unpacked");
    // Made now, so that two packages do not race for them.
    for folder in ["usr/include", "usr/lib/x86_64-linux-gnu", "usr/share/doc", "usr/share/lintian/overrides"] {
        fs::create_dir_all(unpacked.join(folder))?;
    }
    let downloader = Downloader { sources, cache: sources.cache()?, pip: None };
    parallel::map_on(2, &packages()?, |package| {
        let extract = |file: &Path| process::output(Command::new("dpkg-deb").arg("--extract").arg(file).arg(&unpacked));
        downloader.with_file(package, extract)
    })?;
    for (from, to) in MOVES {
        copy::make_parent(&root.join(to))?;
        fs::rename(unpacked.join(from), root.join(to))?;
    }
    for name in PROGRAMS {
        fs::rename(unpacked.join("usr/bin").join(name), root.join("bin").join(name))?;
    }
    owned::remove(&unpacked)?;
    for path in DEBIANS_OWN {
        owned::remove(&root.join(path))?;
    }
    for entry in fs::read_dir(root.join("lib64"))? {
        let path = entry?.path();
        let name = file_name(&path);
        // The static libraries are 2.5 GB, and some links lead into packages that were not fetched.
        if (name.contains("_static") && name != "libcudart_static.a") || !path.exists() {
            owned::remove(&path)?;
        }
    }
    Ok(fs::write(root.join("bin/nvcc.profile"), PROFILE)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_pin_is_a_package_url() {
        let packages = super::packages().unwrap();
        assert!(packages.iter().any(|package| package.file.as_str().starts_with("nvidia-cuda-toolkit_11.8.")));
    }
}
