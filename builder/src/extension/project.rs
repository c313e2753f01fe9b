//! What a Python project's own files say of its build. Nothing of the project is run.

use std::{collections::BTreeSet, sync::LazyLock};

use mlpkg_index::{Name, Version, requirement};
use mlpkg_inspect::Metadata;
use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use regex::Regex;
use serde::Deserialize;

/// Sources under these are seldom compiled.
const OTHERS_FOLDERS: [&str; 7] = ["third_party", "3rdparty", "cutlass", "examples", "test", "tests", "build"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// An import that is indented may be one that it can do without.
static NEEDS_TORCH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^(from|import( +[\w.]+ *,)*) +torch\b|\bCUDAExtension\b|\bCppExtension\b"));
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:getenv\(|environ\.get\(|environ\[)\s*["']([A-Za-z_][A-Za-z0-9_]*)["']"#));
static SETUP_CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bsetup\("));

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Pyproject {
    build_system: BuildSystem,
    project: Stated,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct BuildSystem {
    requires: Vec<String>,
    pub(crate) build_backend: Option<String>,
    pub(crate) backend_path: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stated {
    name: Option<String>,
    version: Option<String>,
    dependencies: Vec<String>,
}

/// One that is compiled against torch.
#[derive(Debug)]
pub struct Project {
    pub name: Option<Name>,
    pub version: Option<Version>,
    pub has_cuda: bool,
    pub(super) summary: String,
    /// As far as they are stated. The built wheel tells the rest.
    pub(super) requires: Vec<Requirement>,
    pub(super) requires_python: Option<VersionSpecifiers>,
    pub(super) tools: Vec<Requirement>,
    pub(crate) build_system: BuildSystem,
    /// The variables that its `setup.py` reads.
    pub(super) variables: BTreeSet<String>,
    pub(super) source_files: u32,
}

fn requirements(lines: &[String]) -> Vec<Requirement> {
    lines.iter().filter_map(|line| requirement::parse(line).ok()).collect()
}

/// The text that `setup(…)` is given for `key`, in its own place or through a constant.
fn setup_argument(script: &str, key: &str) -> Option<String> {
    let call = &script[SETUP_CALL.find_iter(script).last()?.start()..];
    // A deeper call, such as an extension's, has a `name` too.
    let mut depth = 0;
    let own = String::from_iter(call.chars().filter(|c| {
        depth += i32::from("([{".contains(*c)) - i32::from(")]}".contains(*c));
        depth == 1
    }));
    let found = pattern(&format!(r#"\b{key}\s*=\s*(?:["']([^"']+)["']|(\w+))\s*(,|$)"#)).captures(&own)?;
    if let Some(text) = found.get(1) {
        return Some(text.as_str().to_owned());
    }
    Some(pattern(&format!(r#"(?m)^{}\s*=\s*["']([^"']+)["']\s*$"#, &found[2])).captures(script)?[1].to_owned())
}

impl Project {
    /// `paths` count from its top. `None` for a project that builds without torch.
    pub fn read(paths: impl Iterator<Item = String>, read: impl Fn(&str) -> Option<Vec<u8>>) -> Option<Self> {
        let text = |name: &str| String::from_utf8_lossy(&read(name).unwrap_or_default()).replace('\u{feff}', "");
        let script = text("setup.py");
        let Pyproject { build_system, project } = toml::from_str(&text("pyproject.toml")).ok()?;
        let tools = requirements(&build_system.requires);
        if !NEEDS_TORCH.is_match(&script) && tools.iter().all(|tool| tool.name.as_ref() != "torch") {
            return None;
        }
        let is_own = |path: &String| !path.split('/').any(|part| OTHERS_FOLDERS.contains(&part));
        let compiled =
            Vec::from_iter(paths.filter(is_own).filter(|path| path.ends_with(".cu") || path.ends_with(".cpp")));
        let metadata = read("PKG-INFO").and_then(|bytes| Metadata::parse(&bytes).ok());
        let name = project.name.or_else(|| setup_argument(&script, "name")).and_then(|name| name.parse().ok());
        let version = project.version.or_else(|| setup_argument(&script, "version"));
        let version = version.or_else(|| Some(metadata.as_ref()?.version.clone()));
        let mut requires = Vec::from_iter(metadata.iter().flat_map(Metadata::requires).flatten());
        if requires.is_empty() {
            requires = requirements(&project.dependencies);
        }
        Some(Self {
            name: name.or_else(|| Some(metadata.as_ref()?.name.clone())),
            version: version.and_then(|version| version.parse().ok()),
            has_cuda: compiled.iter().any(|path| path.ends_with(".cu")),
            summary: metadata.as_ref().map(|metadata| metadata.summary.clone()).unwrap_or_default(),
            requires,
            requires_python: metadata.and_then(|metadata| metadata.requires_python().ok()?),
            tools,
            build_system,
            variables: VARIABLE.captures_iter(&script).map(|found| found[1].to_owned()).collect(),
            source_files: u32::try_from(compiled.len()).unwrap_or(u32::MAX),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_script(script: &str) -> Option<Project> {
        let paths = ["csrc/a.cpp", "third_party/b.cu"].map(String::from).into_iter();
        Project::read(paths, |name| (name == "setup.py").then(|| script.into()))
    }

    #[test]
    fn only_a_project_that_must_have_torch_is_an_extension() {
        assert!(of_script("try:\n    import torch\nexcept ImportError: pass").is_none());
        assert!(of_script("import os, os.path, torch").is_some());
        assert!(of_script("import torchgen").is_none());
        assert!(!of_script("\u{feff}import torch\r\n").unwrap().has_cuda);
        assert!(of_script("def extensions():\n    return [cpp_extension.CppExtension()]").is_some());
    }

    #[test]
    fn the_name_is_that_of_the_setup_call() {
        let rows = [
            ("setup(name='a', version='1')", Some("a")),
            ("setup(ext_modules=[CppExtension(name='c', sources=[])],\r\n name = \"a\")", Some("a")),
            ("NAME = 'a'\r\nsetuptools.setup(name=NAME, version=find())", Some("a")),
            ("setup(name='a' + suffix)", None),
            ("setup(name=find())", None),
        ];
        for (script, name) in rows {
            let project = of_script(&format!("import torch\n{script}")).unwrap();
            assert_eq!(project.name.as_ref().map(Name::as_str), name, "{script}");
        }
    }
}
