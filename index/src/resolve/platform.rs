//! Rules on the OS, the CPU, the C and C++ runtimes, and the interpreter.

use std::{borrow::Cow, collections::BTreeSet};

use pep440_rs::VersionSpecifiers;

use super::{Reason, Verdict};
use crate::{Arch, Binding, Dotted, Facts, Host, Os, Platform, Release, WheelName, text};

pub(super) fn check_machine(os: Option<Os>, arch: Option<&Arch>, host: &Host) -> Verdict {
    if let Some(os) = os.filter(|os| *os != host.os) {
        return Reason::Os.because(format!("it is for {os}, and the host runs {}", host.os));
    }
    match arch.filter(|arch| **arch != host.arch) {
        Some(arch) => Reason::Arch.because(format!("it is for {arch}, and the host is {}", host.arch)),
        None => Ok(()),
    }
}

pub(super) fn check_release<'a>(
    release: &Release,
    facts: impl Iterator<Item = &'a Facts> + Clone,
    host: &Host,
) -> Verdict {
    let platform = &release.platform;
    check_libc(platform, facts, host)?;
    check_cpu(&platform.cpu_features, host)?;
    if let Some(binding) = &release.python {
        check_python(binding.requires_python.as_ref(), host)?;
        if let Some(python) = &host.python
            && !binding.has_tag_for(host)
        {
            return Reason::Python
                .because(format!("it is built for {}, and the host has Python {python}", text::list(&binding.tags)));
        }
    }
    check_interpreter(Reason::R, "R", release.requires_r.as_ref(), host.r.as_ref())
}

pub(super) fn check_cpu(features: &BTreeSet<String>, host: &Host) -> Verdict {
    let lacking = text::list(features.iter().filter(|feature| host.lacks_cpu_feature(feature)));
    if lacking.is_empty() { Ok(()) } else { Reason::CpuFeature.because(format!("it needs a CPU with {lacking}")) }
}

pub(super) fn check_libc<'a>(
    platform: &Platform,
    facts: impl Iterator<Item = &'a Facts> + Clone,
    host: &Host,
) -> Verdict {
    let glibc = facts.clone().filter_map(|facts| facts.glibc.as_ref()).chain(&platform.glibc).max();
    if glibc.is_some() && host.musl.is_some() {
        return Reason::Libc.because("it needs glibc, and the host has musl");
    }
    if platform.musl.is_some() && host.glibc.is_some() {
        return Reason::Libc.because("it needs musl, and the host has glibc");
    }
    if host.refuses_executable_stack()
        && let Some(file) = facts.clone().find_map(|facts| facts.executable_stack.as_ref())
    {
        return Reason::Libc.because(format!("its {file} asks for an executable stack, which glibc refuses from 2.41"));
    }
    let floors = [
        (Reason::Os, "macOS ", platform.macos.as_ref(), &host.macos),
        (Reason::Libc, "glibc ", glibc, &host.glibc),
        (Reason::Libc, "musl ", platform.musl.as_ref(), &host.musl),
        (
            Reason::Libc,
            "a libstdc++ with GLIBCXX_",
            facts.filter_map(|facts| facts.glibcxx.as_ref()).max(),
            &host.glibcxx,
        ),
    ];
    for (reason, what, floor, found) in floors {
        if let Some((floor, found)) = floor.zip(found.as_ref()).filter(|(floor, found)| floor > found) {
            return reason.because(format!("it needs {what}{floor} or newer, and the host has {found}"));
        }
    }
    Ok(())
}

/// Of one wheel's siblings, the one for the host's Python. Where there is none, one that names all their tags.
pub(super) fn for_python<'a>(alike: &'a [Release], host: &Host) -> Cow<'a, Release> {
    let suits = |release: &&Release| release.python.as_ref().is_none_or(|binding| binding.has_tag_for(host));
    // With no Python any will do, and a mirror may carry only one.
    match alike.iter().filter(suits).min_by_key(|release| release.artifacts.is_empty()) {
        Some(release) => Cow::Borrowed(release),
        None => {
            let mut tags =
                Vec::from_iter(alike.iter().flat_map(|one| &one.python).flat_map(|binding| binding.tags.clone()));
            tags.sort_by_key(|tag| (tag.len(), tag.clone()));
            Cow::Owned(alike[0].sibling(tags, alike[0].artifacts.clone()))
        }
    }
}

pub(super) fn check_python(required: Option<&VersionSpecifiers>, host: &Host) -> Verdict {
    check_interpreter(Reason::Python, "Python", required, host.python.as_ref())
}

fn check_interpreter(
    reason: Reason,
    name: &str,
    required: Option<&VersionSpecifiers>,
    found: Option<&Dotted>,
) -> Verdict {
    match required.zip(found) {
        Some((required, found)) if !found.satisfies(required) => {
            reason.because(format!("it needs {name} {required}, and the host has {found}"))
        }
        _ => Ok(()),
    }
}

fn any_tag_fits(tags: &[String], host: &Host) -> bool {
    host.python.as_ref().is_none_or(|python| tags.iter().any(|tag| tag_fits(tag, python, host.python_abi.as_deref())))
}

impl Binding {
    pub fn has_tag_for(&self, host: &Host) -> bool {
        any_tag_fits(&self.tags, host)
    }
}

fn is_machine(platform: &Platform, host: &Host) -> bool {
    check_machine(platform.os, platform.arch.as_ref(), host).is_ok()
}

fn has_system_for(platform: &Platform, host: &Host) -> bool {
    let floors = [(&platform.glibc, &host.glibc), (&platform.musl, &host.musl), (&platform.macos, &host.macos)];
    let is_same_libc = if host.musl.is_some() { platform.glibc.is_none() } else { platform.musl.is_none() };
    is_same_libc && floors.iter().all(|(floor, found)| found.is_none() || floor <= found)
}

impl WheelName {
    /// By the C library, or the macOS, that one of its tags asks for.
    pub fn suits_system(&self, host: &Host) -> bool {
        self.platforms().any(|platform| has_system_for(&platform, host))
    }

    /// Of its platforms that `host` is one of, the newest.
    pub fn platform_on(&self, host: &Host) -> Option<Platform> {
        let fitting = self.platforms().filter(|platform| is_machine(platform, host) && has_system_for(platform, host));
        fitting.max_by_key(|platform| (platform.glibc.clone(), platform.macos.clone()))
    }

    /// By OS, CPU and interpreter.
    pub fn may_suit(&self, host: &Host) -> bool {
        self.platforms().any(|platform| is_machine(&platform, host)) && any_tag_fits(&self.python_tags, host)
    }
}

/// Whether an interpreter accepts a tag such as `py3-none`, `cp38-abi3` or `cp311-cp311`.
fn tag_fits(tag: &str, python: &Dotted, unusual_abi: Option<&str>) -> bool {
    let Some((interpreter, abi)) = tag.split_once('-') else { return false };
    let Some((kind, digits)) = interpreter.split_at_checked(2) else { return false };
    let (major, minor) = digits.split_at_checked(1).unwrap_or_default();
    let minor = minor.parse::<u32>().ok();
    let this_or_older = minor.is_none_or(|minor| minor <= python.part(1));
    let same_minor = minor == Some(python.part(1));
    major.parse() == Ok(python.part(0))
        && match (kind, abi, unusual_abi) {
            ("py", "none", _) | ("cp", "abi3", None) => this_or_older,
            ("cp", "none", _) => same_minor,
            (_, _, Some(unusual)) => abi == unusual,
            ("cp", _, None) => same_minor && !abi.ends_with('t'),
            _ => false,
        }
}
