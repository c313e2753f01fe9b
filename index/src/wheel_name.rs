//! What a wheel's file name says: distribution, version, interpreter and platform.

use std::str::FromStr;

use crate::{Dotted, Error, Name, Os, Platform, Result};

#[derive(Debug, Clone)]
pub struct WheelName {
    pub distribution: Name,
    pub version: pep440_rs::Version,
    /// 0 where it has none.
    pub build: u32,
    /// Interpreter and ABI pairs, such as `py3-none` and `cp311-cp311`.
    pub python_tags: Vec<String>,
    pub platform_tags: Vec<String>,
}

impl WheelName {
    /// Those of its tags that name Linux, macOS or Windows, or any.
    pub fn platforms(&self) -> impl Iterator<Item = Platform> {
        self.platform_tags.iter().filter_map(|tag| platform_of(tag))
    }

    /// The one platform that a record gives it: the least demanding of its tags, without what they differ in.
    pub fn platform(&self) -> Result<Platform> {
        let floors = |platform: &Platform| (platform.musl.clone(), platform.glibc.clone(), platform.macos.clone());
        let mut least = self.platforms().min_by_key(floors).ok_or_else(|| {
            Error::failed(format!("the platform tag `{}` is not Linux, macOS or Windows", self.platform_tags.join(".")))
        })?;
        if least.os == Some(Os::MacOs) && self.platforms().any(|other| other.arch != least.arch) {
            least.arch = None;
        }
        // A static program is tagged for both C libraries.
        if self.platforms().any(|other| other.musl.is_some()) && least.musl.is_none() {
            least.glibc = None;
        }
        Ok(least)
    }
}

/// The distribution and the version in the name of a Python source archive.
pub fn sdist_name(file: &str) -> Option<(Name, pep440_rs::Version)> {
    let stem = [".tar.gz", ".zip", ".tar.bz2"].into_iter().find_map(|ending| file.strip_suffix(ending))?;
    let (name, version) = stem.rsplit_once('-')?;
    name.parse().ok().zip(version.parse().ok())
}

fn platform_of(tag: &str) -> Option<Platform> {
    let versioned = |rest: &'_ str| {
        let (major, rest) = rest.split_once('_')?;
        let (minor, arch) = rest.split_once('_')?;
        Some((Some(Dotted::new(&[major.parse().ok()?, minor.parse().ok()?])), arch.to_owned()))
    };
    let mut platform = Platform::default();
    if tag == "any" {
        return Some(platform);
    }
    let (family, rest) = if tag == "win32" { ("win", "x86") } else { tag.split_once('_')? };
    let mut arch = rest.to_owned();
    match family {
        "linux" | "win" => {}
        "manylinux1" => platform.glibc = Some(Dotted::new(&[2, 5])),
        "manylinux2010" => platform.glibc = Some(Dotted::new(&[2, 12])),
        "manylinux2014" => platform.glibc = Some(Dotted::new(&[2, 17])),
        "manylinux" => (platform.glibc, arch) = versioned(rest)?,
        "musllinux" => (platform.musl, arch) = versioned(rest)?,
        "macosx" => (platform.macos, arch) = versioned(rest)?,
        _ => return None,
    }
    platform.os = Some(match family {
        "win" => Os::Windows,
        "macosx" => Os::MacOs,
        _ => Os::Linux,
    });
    if arch != "universal2" {
        platform.arch = Some(arch.parse().ok()?);
    }
    Some(platform)
}

impl FromStr for WheelName {
    type Err = Error;

    fn from_str(file: &str) -> Result<Self> {
        let bad = || Error::usage(format!("`{file}` is not named like a wheel, NAME-VERSION-PYTHON-ABI-PLATFORM.whl"));
        let parts: Vec<&str> = file.strip_suffix(".whl").ok_or_else(bad)?.split('-').collect();
        let ([name, version, python, abi, platform] | [name, version, _, python, abi, platform]) = parts[..] else {
            return Err(bad());
        };
        let pairs = python.split('.').flat_map(|python| abi.split('.').map(move |abi| format!("{python}-{abi}")));
        Ok(Self {
            distribution: name.parse().map_err(|_| bad())?,
            version: version.parse().map_err(|_| bad())?,
            build: if parts.len() == 6 {
                parts[2].split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default().parse().unwrap_or(0)
            } else {
                0
            },
            python_tags: pairs.collect(),
            platform_tags: platform.split('.').map(str::to_owned).collect(),
        })
    }
}
