//! What a Python project's own files say of its build. Nothing of the project is run.

use std::{collections::BTreeSet, sync::LazyLock};

use mlpkg_index::{KnownDistribution, Name, Version, requirement, text};
use mlpkg_inspect::Metadata;
use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use regex::Regex;
use serde::Deserialize;

use super::files::ProjectFiles;

/// Sources under these are seldom compiled.
const OTHERS_FOLDERS: [&str; 7] = ["third_party", "3rdparty", "cutlass", "examples", "test", "tests", "build"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// An import that is indented may be one that it can do without.
static NEEDS_TORCH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^(from|import( +[\w.]+ *,)*) +torch\b|\bCUDAExtension\b|\bCppExtension\b"));
/// One that enables the language later may do so only where there is an nvcc.
static NEEDS_CUDA: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^(?i:project) *\(\s*\S+\s[^)\x22]*\bCUDA\b"));
static NVIDIA_LIBRARY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:\b|-l)(cublas|cufft|curand|cusolver|cusparse|nvrtc)\b"));
static INSTALL_REQUIRES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\binstall_requires\s*=\s*\[((?:\s|,|#.*|"[^"\n]*"|'[^'\n]*')*)\]\s*[,)\n]"#));
static STRING_OR_COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"#.*|"([^"\n]*)"|'([^'\n]*)'"#));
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

#[derive(Debug)]
pub struct Project {
    pub name: Option<Name>,
    pub version: Option<Version>,
    pub needs_torch: bool,
    /// Its CMake project does not configure without an nvcc.
    needs_cuda: bool,
    pub(super) uses_cmake: bool,
    pub(super) summary: String,
    /// As far as they are stated. The built wheel tells the rest.
    pub(super) requires: Vec<Requirement>,
    pub(super) requires_python: Option<VersionSpecifiers>,
    pub(super) tools: Vec<Requirement>,
    pub(crate) build_system: BuildSystem,
    /// The variables that its `setup.py` reads.
    pub(super) variables: BTreeSet<String>,
}

/// What takes a look at all of a project's files.
pub(super) struct Survey {
    pub(super) has_cuda: bool,
    pub(super) source_files: u32,
    pub(super) nvidia_libraries: BTreeSet<String>,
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

/// Those that it lists in so many words.
fn install_requires(script: &str) -> Vec<String> {
    let list = INSTALL_REQUIRES.captures(script).map(|found| found[1].to_owned()).unwrap_or_default();
    let strings = STRING_OR_COMMENT.captures_iter(&list).filter_map(|found| found.get(1).or(found.get(2)));
    strings.map(|string| string.as_str().to_owned()).collect()
}

/// Empty for a file that is not there, or is no text.
fn text_of(files: &ProjectFiles<'_>, path: &str) -> String {
    files.read(path).and_then(|bytes| text::decode(&bytes).ok()).unwrap_or_default()
}

impl Project {
    /// `None` where its `pyproject.toml` is not valid, which its back end is the one to explain.
    pub fn read(files: &ProjectFiles<'_>) -> Option<Self> {
        let script = text_of(files, "setup.py");
        let cmake = text_of(files, "CMakeLists.txt");
        let Pyproject { build_system, project } = toml::from_str(&text_of(files, "pyproject.toml")).ok()?;
        let tools = requirements(&build_system.requires);
        let metadata = files.read("PKG-INFO").and_then(|bytes| Metadata::parse(&bytes).ok());
        let name = project.name.or_else(|| setup_argument(&script, "name")).and_then(|name| name.parse().ok());
        let version = project.version.or_else(|| setup_argument(&script, "version"));
        let version = version.or_else(|| Some(metadata.as_ref()?.version.clone()));
        let mut requires = Vec::from_iter(metadata.iter().flat_map(Metadata::requires).flatten());
        if requires.is_empty() {
            requires = requirements(&[project.dependencies, install_requires(&script)].concat());
        }
        Some(Self {
            name: name.or_else(|| Some(metadata.as_ref()?.name.clone())),
            version: version.and_then(|version| version.parse().ok()),
            needs_torch: NEEDS_TORCH.is_match(&script) || tools.iter().any(|tool| tool.name.as_ref() == "torch"),
            needs_cuda: NEEDS_CUDA.is_match(&cmake),
            uses_cmake: !cmake.is_empty(),
            summary: metadata.as_ref().map(|metadata| metadata.summary.clone()).unwrap_or_default(),
            requires,
            requires_python: metadata.and_then(|metadata| metadata.requires_python().ok()?),
            tools,
            build_system,
            variables: VARIABLE.captures_iter(&script).map(|found| found[1].to_owned()).collect(),
        })
    }

    /// Whether a plain build would fail, or would be for the CPU in silence.
    pub fn needs_default_recipe(&self, spec: Option<&KnownDistribution>) -> bool {
        self.needs_torch || self.needs_cuda || spec.is_some_and(|spec| !spec.builds.is_empty())
    }

    pub(super) fn survey(&self, files: &ProjectFiles<'_>) -> Survey {
        let mut survey = Survey { has_cuda: self.needs_cuda, source_files: 0, nvidia_libraries: BTreeSet::new() };
        for path in files.paths() {
            if path.split('/').any(|part| OTHERS_FOLDERS.contains(&part)) {
                continue;
            }
            if path.ends_with(".cu") || path.ends_with(".cpp") {
                survey.has_cuda |= path.ends_with(".cu");
                survey.source_files += 1;
            } else if path.ends_with("CMakeLists.txt") || path == "setup.py" {
                let text = text_of(files, &path);
                survey.nvidia_libraries.extend(NVIDIA_LIBRARY.captures_iter(&text).map(|found| found[1].to_owned()));
            }
        }
        survey
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_file(name: &str, text: &str) -> (Project, Survey) {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in [(name, text), ("csrc/a.cpp", ""), ("third_party/b.cu", "")] {
            mlpkg_system::files::write_atomically(&folder.path().join(path), text.as_bytes()).unwrap();
        }
        let files = ProjectFiles::Folder(folder.path());
        let project = Project::read(&files).unwrap();
        let survey = project.survey(&files);
        (project, survey)
    }

    #[test]
    fn only_a_project_that_must_have_torch_or_nvcc_needs_the_recipe() {
        let rows = [
            ("setup.py", "try:\n    import torch\nexcept ImportError: pass", false),
            ("setup.py", "import os, os.path, torch", true),
            ("setup.py", "import torchgen", false),
            ("setup.py", "\u{feff}import torch\r\n", true),
            ("setup.py", "def extensions():\n    return [cpp_extension.CppExtension()]", true),
            ("CMakeLists.txt", "PROJECT(a\r\n  LANGUAGES CXX CUDA)", true),
            ("CMakeLists.txt", "project(a DESCRIPTION \"no CUDA\")\nif(GPU)\n  project(a CUDA)\nendif()", false),
        ];
        for (name, text, needs_it) in rows {
            assert_eq!(with_file(name, text).0.needs_default_recipe(None), needs_it, "{text}");
        }
    }

    #[test]
    fn only_its_own_files_are_surveyed() {
        let (_, survey) = with_file("src/CMakeLists.txt", "link(CUDA::cublas -lcufft) # CUDA_curand_FOUND");
        assert!(!survey.has_cuda);
        assert_eq!(text::list(survey.nvidia_libraries), "cublas, cufft");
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
            assert_eq!(with_file("setup.py", script).0.name.as_ref().map(Name::as_str), name, "{script}");
        }
    }

    #[test]
    fn requirements_count_where_they_are_written_out() {
        let rows = [
            ("setup(install_requires=['a[b]>=1', # 'old',\r\n \"c\"],\n)", "a[b]>=1, c"),
            ("setup(install_requires=['a'] if gpu else [])", ""),
            ("setup(install_requires=['a>=' + least])", ""),
        ];
        for (script, requires) in rows {
            assert_eq!(text::list(with_file("setup.py", script).0.requires), requires, "{script}");
        }
    }
}
