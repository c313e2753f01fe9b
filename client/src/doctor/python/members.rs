//! An environment's distributions with their libraries, and which of them go together in a process.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::LazyLock,
};

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{
    Name, Result,
    cuda::{CudaVersion, is_library_wheel},
    deciding,
};
use mlpkg_inspect::is_library;
use mlpkg_system::{files::file_name, interrupt};
use regex::Regex;

use super::imports;
use crate::doctor::group::ByHand;

/// NVIDIA's own way to find its wheels.
const PATHFINDER: &str = "cuda-pathfinder";

static STATED_CUDA: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)^cuda\b[^=\n]*= *['"](\d+\.\d+)"#).expect("the pattern is valid"));

pub(super) struct Member<'a> {
    pub(super) distribution: &'a Distribution,
    pub(super) files: Vec<PathBuf>,
    pub(super) libraries: Vec<PathBuf>,
}

pub(super) struct Members<'a> {
    pub(super) all: Vec<Member<'a>>,
    by_name: BTreeMap<&'a Name, usize>,
    by_package: BTreeMap<String, usize>,
}

pub(super) fn libraries_among(files: &[PathBuf]) -> Vec<PathBuf> {
    files.iter().filter(|path| is_library(file_name(path)) && path.is_file()).cloned().collect()
}

impl<'a> Members<'a> {
    pub(super) fn read(site: &'a Site<'_>) -> Result<Self> {
        let mut members = Self { all: Vec::new(), by_name: BTreeMap::new(), by_package: BTreeMap::new() };
        for (position, distribution) in site.distributions.iter().enumerate() {
            interrupt::check()?;
            let files = distribution.files()?;
            for name in distribution.resolved().map(|own| &own.name).into_iter().chain([&distribution.name]) {
                members.by_name.entry(name).or_insert(position);
            }
            let folders = files.iter().filter(|path| path.ends_with("__init__.py")).filter_map(|path| path.parent());
            for folder in folders.filter(|folder| folder.parent() == Some(distribution.site())) {
                members.by_package.insert(file_name(folder).to_owned(), position);
            }
            members.all.push(Member { distribution, libraries: libraries_among(&files), files });
        }
        Ok(members)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        name.parse::<Name>().is_ok_and(|name| self.by_name.contains_key(&name))
    }

    fn required_by(&self, position: usize) -> Vec<usize> {
        let distribution = self.all[position].distribution;
        let declared = distribution.requires.iter().map(|needed| Name::from(&needed.name));
        let brought = distribution.resolved().into_iter().flat_map(|own| &own.closure).map(|part| part.name.clone());
        declared.chain(brought).filter_map(|name| self.by_name.get(&name).copied()).collect()
    }

    /// Directly or through others, and under any extra.
    fn with_requirements(&self, mut users: Vec<usize>) -> BTreeSet<usize> {
        let mut reached = BTreeSet::new();
        while let Some(user) = users.pop() {
            if reached.insert(user) {
                users.extend(self.required_by(user));
            }
        }
        reached
    }

    /// A binding may load its own libraries by hand, and those of what it uses, declared or not.
    pub(super) fn by_hand(&self, position: usize) -> ByHand {
        let member = &self.all[position];
        let imports = imports::of(member.distribution.site(), &member.files, &member.libraries);
        let imported = imports.packages.iter().filter_map(|name| self.by_package.get(name).copied());
        let imported = self.with_requirements(imported.filter(|other| *other != position).collect());
        let required = self.with_requirements(vec![position]);
        let mut frameworks = self.required_by(position);
        frameworks.retain(|other| !is_library_wheel(&self.all[*other].distribution.name));
        frameworks.extend(&imported);
        let of_others = self.with_requirements(frameworks);
        let libraries_of = |others: Vec<&usize>| {
            let others = others.into_iter().filter(|other| **other != position);
            let all = std::iter::once(member).chain(others.map(|other| &self.all[*other]));
            Vec::from_iter(all.flat_map(|one| one.libraries.clone()))
        };
        let finds_wheels = imports.names_nvidia
            || member.distribution.resolved().is_some()
            || is_library_wheel(&member.distribution.name)
            || required.iter().any(|other| self.all[*other].distribution.name.as_str() == PATHFINDER);
        // Nothing loads NVIDIA's wheels unasked, but a framework that requires them does.
        let is_loaded = |other: &&usize| {
            let is_its_own =
                |other: &usize| is_library_wheel(&self.all[*other].distribution.name) && !of_others.contains(other);
            finds_wheels || !is_its_own(other)
        };
        let linked = libraries_of(required.union(&imported).filter(is_loaded).collect());
        let opened = if finds_wheels { linked.clone() } else { libraries_of(imported.iter().collect()) };
        ByHand { linked, opened }
    }

    /// Whether it is named after another release of an installed distribution, as `addon_frame24.so` beside frame 2.10.
    pub(super) fn is_for_another_release(&self, file_name: &str) -> bool {
        let is_other = |word: &str| {
            let name = word.trim_end_matches(|c: char| c.is_ascii_digit()).parse::<Name>().ok()?;
            let installed = self.all[*self.by_name.get(&name)?].distribution;
            Some(deciding::release_in_name(word, &name)? != String::from_iter(installed.version.split('.').take(2)))
        };
        file_name.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| is_other(word) == Some(true))
    }

    /// The framework that it requires, and the CUDA that this was built with.
    pub(super) fn framework_of(&self, position: usize) -> Option<(&'a Distribution, CudaVersion)> {
        self.required_by(position).into_iter().find_map(|other| {
            let Member { distribution, files, .. } = &self.all[other];
            let is_it =
                |path: &&PathBuf| path.ends_with("version.py") && path.ancestors().nth(2) == Some(distribution.site());
            let source = fs_err::read_to_string(files.iter().find(is_it)?).ok()?;
            Some((*distribution, STATED_CUDA.captures(&source)?[1].parse().ok()?))
        })
    }
}
