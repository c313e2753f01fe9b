//! What an add-on needs of the framework that it was compiled against.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Dotted, Facts, Variant, Version};

/// The version of libstdc++'s symbols that brought the C++11 ABI. A framework that uses that ABI needs at least this.
const FIRST_CXX11_GLIBCXX: [u32; 3] = [3, 4, 21];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CxxAbi {
    PreCxx11,
    Cxx11,
}

/// What the builds of a framework share that can stand in for each other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub release: Version,
    /// `None` for a build without CUDA.
    pub cuda_major: Option<u32>,
    /// `None` where it has not been measured.
    pub cxx_abi: Option<CxxAbi>,
}

/// One build of a framework, as its add-ons see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FrameworkBuild {
    pub identity: String,
    /// `None` for a build that is one of its kind, as one from a site's own source is.
    pub interface: Option<Interface>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Tie {
    /// The `identity` of one build.
    Build(String),
    Interface(Interface),
}

impl Interface {
    /// `local` is the local part of its wheel's version. One that is no plain variant may mean any change.
    pub fn of(release: &Version, local: Option<&str>, variant: &Variant, facts: &Facts) -> Option<Self> {
        let is_plain = |local: &str| local.parse::<Variant>().is_ok_and(|own| own.features.is_empty() && !own.debug);
        if !local.is_none_or(is_plain) {
            return None;
        }
        let first = Dotted::new(&FIRST_CXX11_GLIBCXX);
        let cxx_abi = facts.glibcxx.as_ref().map(|own| if *own < first { CxxAbi::PreCxx11 } else { CxxAbi::Cxx11 });
        Some(Self { release: release.clone(), cuda_major: variant.cuda_major, cxx_abi })
    }

    /// For a wheel's build tag, which must start with a digit and hold no hyphen.
    pub fn tag(&self) -> String {
        let cuda = self.cuda_major.map_or("cpu".to_owned(), |major| format!("cu{major}"));
        let abi = if self.cxx_abi == Some(CxxAbi::PreCxx11) { "_precxx11" } else { "" };
        format!("{}_{cuda}{abi}", self.release.to_string().replace('-', "_"))
    }
}

impl Tie {
    pub fn admits(&self, framework: &FrameworkBuild) -> bool {
        match (self, &framework.interface) {
            (Self::Build(identity), _) => *identity == framework.identity,
            (Self::Interface(own), Some(theirs)) => {
                own.release == theirs.release
                    && own.cuda_major == theirs.cuda_major
                    && own.cxx_abi.zip(theirs.cxx_abi).is_none_or(|(own, theirs)| own == theirs)
            }
            (Self::Interface(_), None) => false,
        }
    }
}

impl fmt::Display for Tie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let interface = match self {
            Self::Build(identity) => return f.write_str(identity),
            Self::Interface(interface) => interface,
        };
        match interface.cuda_major {
            Some(major) => write!(f, "{} for CUDA {major}", interface.release)?,
            None => write!(f, "{} without CUDA", interface.release)?,
        }
        match interface.cxx_abi {
            Some(CxxAbi::Cxx11) => f.write_str(" (C++11 ABI)"),
            Some(CxxAbi::PreCxx11) => f.write_str(" (pre-C++11 ABI)"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(release: &str, local: &str, glibcxx: Option<&str>) -> FrameworkBuild {
        let facts = Facts { glibcxx: glibcxx.map(|text| text.parse().unwrap()), ..Facts::default() };
        let variant = local.split('.').next().unwrap().parse().unwrap();
        let interface = Interface::of(&release.parse().unwrap(), Some(local), &variant, &facts);
        FrameworkBuild { identity: format!("{release}+{local}"), interface }
    }

    #[test]
    fn an_interface_is_release_cuda_major_and_abi() {
        let tie = Tie::Interface(build("2.6.0", "cu126", Some("3.4.23")).interface.unwrap());
        let rows = [
            ("2.6.0", "cu128", Some("3.4.30"), true),
            ("2.6.0", "cu124", None, true),
            ("2.6.0", "cu124", Some("3.4.19"), false),
            ("2.6.1", "cu126", Some("3.4.23"), false),
            ("2.6.0", "cu130", Some("3.4.23"), false),
            ("2.6.0", "cpu", Some("3.4.23"), false),
            ("2.6.0", "cu126.site", Some("3.4.23"), false),
        ];
        for (release, local, glibcxx, is_admitted) in rows {
            assert_eq!(tie.admits(&build(release, local, glibcxx)), is_admitted, "{release}+{local} {glibcxx:?}");
        }
    }
}
