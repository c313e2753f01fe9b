//! One build, with everything that decides its result.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use mlpkg_index::{
    Error, Host, Name, Recipe, Release, Result, Sha256, Source, SourceRoute, Tie, Variant, requirement,
    resolve::BuildPlan,
};
use mlpkg_sources::cache::builds::short;
use mlpkg_system::{files::Canonical, host, parallel, python::Interpreter, secret};

use crate::{
    builder::Builder,
    checkout::{Checkout, Editable},
};

/// Part of every key. Raise it when the same recipe would give another result.
const BUILDER_VERSION: u32 = 1;

/// One build, with everything that decides its result.
#[derive(Debug, Clone)]
pub struct Job {
    pub name: Name,
    pub summary: String,
    pub variant: Variant,
    pub plan: BuildPlan,
    pub host: Host,
    pub python: Option<Interpreter>,
    /// For an add-on.
    pub framework: Option<(Name, Tie)>,
    pub checkout: Option<Checkout>,
    /// It was asked for by a path or a URL, so its back end tells its version.
    pub is_direct: bool,
}

/// What a build links to and will find beside it: an add-on's framework, and NVIDIA's wheels.
#[derive(Default)]
pub struct FrameworkFiles {
    /// Where the build can import the framework.
    pub site: Option<PathBuf>,
    /// These two are by their places under site-packages.
    pub files: BTreeMap<String, PathBuf>,
    pub nvidia_libraries: BTreeMap<String, PathBuf>,
}

impl Job {
    pub(crate) fn recipe(&self) -> &Recipe {
        &self.plan.route.recipe
    }

    /// With the project's directory.
    pub(crate) fn editable(&self) -> Option<(&Editable, &Path)> {
        let checkout = self.checkout.as_ref()?;
        Some((checkout.editable.as_ref()?, &checkout.folder))
    }

    pub fn title(&self) -> String {
        format!("{} {}+{}", self.name, self.plan.route.version, self.variant)
    }

    /// Whether Python runs in the build, which ties the result to its version.
    pub(crate) fn runs_python(&self) -> bool {
        let recipe = self.recipe();
        recipe.has_backend() || recipe.names_python() || recipe.framework.is_some() || !recipe.python_tools.is_empty()
    }

    /// The user's variables that the recipe asks for and does not set itself, unless they hold a secret.
    pub(crate) fn passed_variables(&self) -> BTreeMap<String, String> {
        let secrets = secret::variables();
        let is_kept_back = |name: &String| {
            self.recipe().env.contains_key(name)
                || secret::is_secret_name(name)
                || secrets.iter().any(|secret| secret == name.as_str())
        };
        let names = self.recipe().passed_variables.iter().filter(|name| !is_kept_back(name));
        names.filter_map(|name| Some((name.clone(), env::var(name).ok()?))).collect()
    }

    /// Covers what is compiled, so that a mended layout, smoke test or checkout goes on from the compiled tree.
    pub(crate) fn work_key(&self) -> Result<Sha256> {
        let BuildPlan { route, compiler, nvcc } = &self.plan;
        let compiled = Recipe {
            minutes: None,
            disk_gb: None,
            memory_per_job_gb: None,
            layout: Vec::new(),
            third_party_headers: None,
            requires: Vec::new(),
            smoke_commands: Vec::new(),
            // Where an archive comes from does not change it.
            sources: Vec::new(),
            ..route.recipe.clone()
        };
        let sources = Vec::from_iter(route.recipe.sources.iter().map(|source| match source {
            Source::Archive(archive) => archive.sha256.to_string(),
            Source::Git { commit, .. } => commit.clone(),
        }));
        let python = if self.runs_python() { self.python.as_ref() } else { None };
        let programs = route.recipe.programs.iter().map(|name| which::which(name.as_str()).ok()?.canonical().ok());
        let inputs = serde_json::json!([
            BUILDER_VERSION,
            [self.title(), compiler.to_string(), format!("{:?}", compiler.path)],
            (compiled, sources, &route.files, self.checkout.as_ref().map(|checkout| checkout.folder.to_string_lossy())),
            nvcc.as_ref().map(|nvcc| format!("{nvcc:?}")),
            (self.host.os, &self.host.arch, &self.host.glibc),
            python.map(|python| (python.version.part(0), python.version.part(1), &python.unusual_abi)),
            (&self.framework, self.passed_variables(), format!("{:?}", programs.collect::<Vec<_>>())),
        ]);
        Ok(Sha256::of(inputs.to_string()))
    }

    pub(crate) fn key(&self) -> Result<Sha256> {
        let SourceRoute { licence, python, recipe, .. } = &self.plan.route;
        let packed = (licence, python, &recipe.layout, &recipe.requires, &recipe.smoke_commands);
        let key = Sha256::of(serde_json::to_vec(&(self.work_key()?, packed))?);
        let key = recipe.third_party_headers.iter().fold(key, |key, folder| Sha256::of(format!("{key}{folder}")));
        Ok(self.checkout.iter().fold(key, |key, checkout| Sha256::of(format!("{key}{}", checkout.hash))))
    }

    /// What is known of the result before it is built.
    pub fn promise(&self) -> Result<Release> {
        let mut release = self.plan.route.promise(&self.variant);
        release.build_id = Some(short(self.key()?));
        release.built_against = self.framework.iter().cloned().collect();
        // This much of the tie pip and uv can keep too.
        if let (Some(binding), Some((name, Tie::Interface(interface)))) = (&mut release.python, &self.framework) {
            binding.requires.push(requirement::parse(&format!("{name}=={}", interface.release))?);
        }
        Ok(release)
    }

    /// As many as there are cores, while each has its memory.
    pub(crate) fn jobs(&self, builder: &Builder<'_>) -> u32 {
        builder.jobs.unwrap_or_else(|| {
            let each = u64::from(self.recipe().memory_per_job_gb.unwrap_or(1).max(1)) << 30;
            u32::try_from(host::memory() / each).unwrap_or(u32::MAX).clamp(1, parallel::cores())
        })
    }

    /// The Python that the result is for, or else any.
    pub(crate) fn some_python(&self) -> Result<Interpreter> {
        let found = self.python.clone().or_else(|| Interpreter::on_path().next());
        found.ok_or_else(|| Error::failed("this needs Python, and none was found").hint("put python3 on PATH"))
    }
}
