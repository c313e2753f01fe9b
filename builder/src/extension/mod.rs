//! The default recipe, for a project that is compiled against torch and has no route of its own.
//!
//! | module | job |
//! |---|---|
//! | `project` | Reads what its files say of its build |
//! | `toolkit` | Lays out the CUDA toolkit that its build sees |
//! | `editable` | Builds one in its own directory |

mod editable;
pub(crate) mod project;
pub(crate) mod toolkit;

use std::{collections::BTreeMap, env};

use mlpkg_index::{Binding, Name, Os, Package, Recipe, Result, Source, SourceRoute, Variant, Version, catalog};
use mlpkg_system::secret;
use serde::Deserialize;

pub use project::Project;

use crate::spec::applies;

/// The builder sets these itself.
const OWN_VARIABLES: [&str; 8] = ["PATH", "CC", "CXX", "CPATH", "LDFLAGS", "CUDACXX", "CUDA_PATH", "PYTHONPATH"];

#[derive(Deserialize)]
struct Parts {
    build: Vec<Recipe>,
}

impl Project {
    /// What its own files add to the default recipe.
    fn part(&self, source: Option<&Source>) -> Result<Recipe> {
        let mut part = Recipe {
            sources: source.into_iter().cloned().collect(),
            // A file that includes torch's headers takes one core about a minute.
            minutes: Some(1 + self.source_files / 2),
            python_tools: self.tools.clone(),
            ..Recipe::default()
        };
        // A second torch among the tools would hide the environment's.
        let is_of_framework =
            |name: &Name| catalog::vendors().iter().any(|vendor| vendor.names().any(|own| own == name));
        part.python_tools.retain(|tool| !is_of_framework(&Name::from(&tool.name)));
        let secrets = secret::variables();
        for name in self.variables.iter().filter(|name| !OWN_VARIABLES.contains(&name.as_str())) {
            let is_secret = secret::is_secret_name(name) || secrets.iter().any(|secret| secret == name.as_str());
            // By this convention, a project that has one downloads a wheel unless it is set.
            let value = if name.ends_with("_FORCE_BUILD") { Ok("TRUE".to_owned()) } else { env::var(name) };
            if let (Ok(value), false) = (value, is_secret) {
                part.env.insert(name.clone(), value.replace('{', "{{").parse()?);
            }
        }
        Ok(part)
    }

    /// With no `source`, it is built from a checkout.
    pub fn record(&self, name: &Name, version: &Version, source: Option<&Source>) -> Result<Package> {
        let known = catalog::distribution(name)?;
        let own = self.part(source)?;
        let defaults = toml::from_str::<Parts>(include_str!("recipe.toml"))?.build;
        let corrections = known.map_or(&[][..], |known| &known.builds);
        let mut binding = Binding::new(name.clone(), vec!["py3-none".into()], Vec::new());
        (binding.requires, binding.optional) =
            self.requires.iter().cloned().partition(|needed| needed.marker.evaluate_extras(&[]));
        binding.narrow_python(self.requires_python.as_ref());
        if let Some(spec) = known.and_then(|known| known.python.as_ref()) {
            binding.adopt(spec, version);
        }
        let mut package = Package::new(name.clone(), self.summary.clone());
        for cuda in [false].into_iter().chain(self.has_cuda.then_some(true)) {
            let variant = Variant { cuda, ..Variant::default() };
            let parts = [&own].into_iter().chain(&defaults).chain(corrections);
            let mut recipe = Recipe::merge(parts.filter(|part| applies(part, version, &variant, Os::Linux)))?;
            // Projects with the same tools share their environment.
            recipe.python_tools.sort_by_cached_key(ToString::to_string);
            recipe.python_tools.dedup();
            let mut files = known.map_or_else(BTreeMap::new, |known| known.files.clone());
            if cuda {
                files.insert("sitecustomize.py".parse()?, include_str!("scripts/pretend_gpu.py").to_owned());
            }
            package.sources.push(SourceRoute {
                version: version.clone(),
                variant,
                os: Os::Linux,
                verified: true,
                licence: known.map(|known| known.licence.clone()),
                python: Some(binding.clone()),
                recipe,
                files,
            });
        }
        Ok(package)
    }
}
