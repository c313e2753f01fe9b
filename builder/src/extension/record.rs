//! Makes a record from the default recipe, a project's own files and its spec. It holds nothing of this machine.

use std::collections::BTreeMap;

use mlpkg_index::{
    Arch, Binding, KnownDistribution, Name, Os, Package, Recipe, RelativePath, Result, Source, SourceRoute, Step,
    Variant, Version, catalog,
};
use serde::Deserialize;

use super::{
    files::ProjectFiles,
    project::{Project, Survey},
};
use crate::spec::applies;

/// The builder sets these itself.
const OWN_VARIABLES: [&str; 9] =
    ["PATH", "HOME", "CC", "CXX", "CPATH", "LDFLAGS", "CUDACXX", "CUDA_PATH", "PYTHONPATH"];

#[derive(Deserialize)]
struct DefaultRecipe {
    build: Vec<Recipe>,
    /// For the projects of each kind.
    torch: Vec<Recipe>,
    standalone: Vec<Recipe>,
    cmake: Vec<Recipe>,
}

/// One release of a project that the default recipe builds.
pub struct Extension<'a> {
    pub name: &'a Name,
    pub version: Version,
    pub project: &'a Project,
    pub files: &'a ProjectFiles<'a>,
    /// With none, it is built from a checkout.
    pub source: Option<Source>,
    /// Where it lies within `source`.
    pub subdirectory: Option<RelativePath>,
    pub spec: Option<&'a KnownDistribution>,
    /// The request names CUDA, which its files need not show.
    pub is_for_cuda: bool,
}

impl Extension<'_> {
    /// What its own files add to the default recipe.
    fn own_part(&self, survey: &Survey) -> Result<Recipe> {
        let mut part = Recipe {
            sources: self.source.iter().cloned().collect(),
            // A file that includes torch's headers takes one core about a minute, and others a quarter of that.
            minutes: Some(1 + survey.source_files / if self.project.needs_torch { 2 } else { 8 }),
            python_tools: self.project.tools.clone(),
            steps: vec![Step::Python { folder: self.subdirectory.clone(), settings: BTreeMap::new() }],
            ..Recipe::default()
        };
        // A second torch among the tools would hide the environment's.
        let is_of_framework =
            |name: &Name| catalog::vendors().iter().any(|vendor| vendor.names().any(|own| own == name));
        part.python_tools.retain(|tool| !is_of_framework(&Name::from(&tool.name)));
        if !self.project.needs_torch {
            part.nvidia_libraries.extend(survey.nvidia_libraries.iter().cloned());
        }
        for name in &self.project.variables {
            // By this convention, a project that has one downloads a wheel unless it is set.
            if name.ends_with("_FORCE_BUILD") {
                part.env.insert(name.clone(), "TRUE".parse()?);
            } else if !OWN_VARIABLES.contains(&name.as_str()) {
                part.passed_variables.push(name.clone());
            }
        }
        Ok(part)
    }

    /// Each later one corrects those before it.
    fn parts(&self, survey: &Survey, arch: &Arch) -> Result<Vec<Recipe>> {
        let default: DefaultRecipe = toml::from_str(include_str!("recipe.toml"))?;
        let mut parts = vec![self.own_part(survey)?];
        parts.extend(default.build);
        parts.extend(if self.project.needs_torch { default.torch } else { default.standalone });
        if self.project.uses_cmake {
            parts.extend(default.cmake);
        }
        if let Some(spec) = self.spec {
            parts.extend(spec.builds.iter().cloned());
            if arch.as_str() == "x86_64" {
                parts.push(Recipe { cpu_features: spec.cpu_features.clone(), ..Recipe::default() });
            }
        }
        Ok(parts)
    }

    fn binding(&self) -> Binding {
        let mut binding = Binding::new(self.name.clone(), vec!["py3-none".into()], Vec::new());
        (binding.requires, binding.optional) =
            self.project.requires.iter().cloned().partition(|needed| needed.marker.evaluate_extras(&[]));
        binding.narrow_python(self.project.requires_python.as_ref());
        if let Some(own) = self.spec.and_then(|spec| spec.python.as_ref()) {
            binding.adopt(own, &self.version);
        }
        binding
    }

    pub fn record(&self, arch: &Arch) -> Result<Package> {
        let survey = self.project.survey(self.files);
        let parts = self.parts(&survey, arch)?;
        let spec_has_cuda =
            self.spec.is_some_and(|spec| spec.builds.iter().any(|part| part.when.as_deref() == Some("cuda")));
        let mut variants = vec![Variant::default()];
        if survey.has_cuda || spec_has_cuda || self.is_for_cuda {
            variants.push(Variant { cuda: true, ..Variant::default() });
        }
        let mut package = Package::new(self.name.clone(), self.project.summary.clone());
        for variant in variants {
            let mut recipe =
                Recipe::merge(parts.iter().filter(|part| applies(part, &self.version, &variant, Os::Linux)))?;
            // Projects with the same tools share their environment.
            recipe.python_tools.sort_by_cached_key(ToString::to_string);
            recipe.python_tools.dedup();
            let mut files = self.spec.map(|spec| spec.files.clone()).unwrap_or_default();
            if variant.cuda && self.project.needs_torch {
                files.insert("sitecustomize.py".parse()?, include_str!("scripts/pretend_gpu.py").to_owned());
            }
            package.sources.push(SourceRoute {
                version: self.version.clone(),
                variant,
                os: Os::Linux,
                verified: true,
                by_default_recipe: true,
                licence: self.spec.map(|spec| spec.licence.clone()),
                python: Some(self.binding()),
                recipe,
                files,
            });
        }
        Ok(package)
    }
}
