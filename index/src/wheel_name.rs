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
    /// The least demanding platform that the tags promise.
    pub fn platform(&self) -> Result<Platform> {
        let platforms = self.platform_tags.iter().map(|tag| {
            platform_of(tag)
                .ok_or_else(|| Error::failed(format!("the platform tag `{tag}` is not Linux, macOS or Windows")))
        });
        let platforms = platforms.collect::<Result<Vec<_>>>()?;
        Ok(platforms
            .into_iter()
            .min_by_key(|platform| (platform.glibc.clone(), platform.macos.clone()))
            .unwrap_or_default())
    }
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
                parts[2].trim_end_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0)
            } else {
                0
            },
            python_tags: pairs.collect(),
            platform_tags: platform.split('.').map(str::to_owned).collect(),
        })
    }
}
