//! A spec's `[[route]]` and `[[build]]` tables, flattened into one recipe for each version, variant and OS.

use std::collections::BTreeMap;

use diffy::patch_set::{ParseOptions, PatchSet};
use mlpkg_index::{
    Binding, Context, Error, Os, Placeholder, Recipe, RelativePath, Result, SourceRoute, Step, Template, Variant,
    Version, cuda::NvidiaLibrary, text,
};
use serde::Deserialize;
use toml::Spanned;

use super::Spec;

const COMMON_TOKENS: [&str; 7] = ["linux", "macos", "windows", "cpu", "cuda", "opencl", "debug"];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RouteSpec {
    versions: Vec<Version>,
    variants: Vec<Variant>,
    os: Option<Os>,
    #[serde(default)]
    verified: bool,
}

/// Each token of `when`, and whether it must hold; `!cuda` must not.
fn conditions(part: &Recipe) -> impl Iterator<Item = (String, bool)> {
    let words = part.when.iter().flat_map(|when| when.split([' ', ',', '-'])).filter(|word| !word.is_empty());
    words.map(|word| (word.trim_start_matches('!').to_lowercase(), !word.starts_with('!')))
}

pub(crate) fn applies(part: &Recipe, version: &Version, variant: &Variant, os: Os) -> bool {
    let tokens = format!("{os}-{variant}");
    version.is_in(part.versions.as_ref())
        && conditions(part).all(|(token, wanted)| tokens.split('-').any(|has| has == token) == wanted)
}

impl Spec {
    /// Its `[[build]]` tables, and the text of the files that they name.
    pub(super) fn parts(&self) -> Result<(Vec<Recipe>, BTreeMap<RelativePath, String>)> {
        let mut files = BTreeMap::new();
        for part in &self.builds {
            self.check_part(part, &mut files)?;
        }
        Ok((self.builds.iter().map(|part| part.get_ref().clone()).collect(), files))
    }

    pub(super) fn routes(&self) -> Result<Vec<SourceRoute>> {
        // A mistake in [python] has its own line, and is no fault of a route.
        self.binding()?;
        let (_, files) = self.parts()?;
        let mut routes: Vec<SourceRoute> = Vec::new();
        for table in &self.routes {
            let RouteSpec { versions, variants, os, verified } = table.get_ref();
            let os = os.unwrap_or(Os::Linux);
            for (version, variant) in
                versions.iter().flat_map(|version| variants.iter().map(move |variant| (version, variant)))
            {
                let route = self.route(version, variant, os, &files).and_then(|route| {
                    let is_twice = routes.iter().any(|other| other.fills_slot_of(&route));
                    if is_twice { Err(Error::usage("it is listed twice")) } else { Ok(route) }
                });
                let route = route.context(|| format!("the route {version}+{variant} for {os} is not usable"));
                routes.push(SourceRoute { verified: *verified, ..self.at(table.span().start, route)? });
            }
        }
        Ok(routes)
    }

    /// Checks one `[[build]]` table, and reads the files that it names.
    fn check_part(&self, table: &Spanned<Recipe>, files: &mut BTreeMap<RelativePath, String>) -> Result<()> {
        let part = table.get_ref();
        let near = |word: &str| self.offset_of(word, table.span().start);
        let variants = self.routes.iter().flat_map(|route| &route.get_ref().variants);
        let features = variants.flat_map(|variant| &variant.features).map(String::as_str);
        let known: std::collections::BTreeSet<&str> = features.chain(COMMON_TOKENS).collect();
        if let Some((unknown, _)) = conditions(part).find(|(token, _)| !known.contains(token.as_str())) {
            let message = format!("`{unknown}` in `when` is not one of {}", text::list(known));
            return self.at(near("when"), Err(Error::usage(message)));
        }
        for name in part.patches.iter().chain(&part.files) {
            let text = self.at(near(name.file_name()), self.read_beside(name))?;
            if part.patches.contains(name) {
                let parsed = PatchSet::parse(&text, ParseOptions::unidiff()).try_for_each(|file| file.map(drop));
                self.at(near(name.file_name()), parsed.context(|| format!("{name} is not a unified diff")))?;
            }
            files.insert(name.clone(), text);
        }
        if let Some(stem) = part.nvidia_libraries.iter().find(|stem| NvidiaLibrary::of(&format!("lib{stem}")).is_none())
        {
            let message = format!("`{stem}` is not a library of NVIDIA's wheels, such as cublas");
            return self.at(near("nvidia-libraries"), Err(Error::usage(message)));
        }
        let mut in_smoke_test = part.smoke_commands.iter().flatten().flat_map(Template::placeholders);
        if in_smoke_test.any(|used| ![Placeholder::Prefix, Placeholder::Spec].contains(&used)) {
            let message = "a smoke test runs away from the build, so it has only {prefix} and {spec}";
            return self.at(near("smoke-commands"), Err(Error::usage(message)));
        }
        if let Some(place) = &part.version_from {
            self.at(near("version-from"), regex::Regex::new(&place.find).map_err(Error::from))?;
        }
        for pattern in part.layout.iter().flat_map(|placement| &placement.from).map(ToString::to_string) {
            self.at(near(&pattern), glob::Pattern::new(&pattern).context(|| format!("`{pattern}` is not a pattern")))?;
        }
        Ok(())
    }

    fn route(
        &self,
        version: &Version,
        variant: &Variant,
        os: Os,
        files: &BTreeMap<RelativePath, String>,
    ) -> Result<SourceRoute> {
        let parts = self.builds.iter().map(Spanned::get_ref).filter(|part| applies(part, version, variant, os));
        let recipe = Recipe::merge(parts)?;
        let has_backend = recipe.has_backend();
        let is_empty_command = |step: &Step| matches!(step, Step::Run { command } if command.is_empty());
        let faults = [
            (
                variant.cuda_major.is_some() || !variant.sms.is_empty(),
                "write `cuda`: the request chooses toolkit and GPUs",
            ),
            (recipe.sources.is_empty(), "no [[build]] gives it `sources`"),
            (recipe.steps.is_empty(), "no [[build]] gives it `steps`"),
            (recipe.layout.is_empty() && !has_backend, "no [[build]] gives it a `layout`"),
            (has_backend && recipe.python_tools.is_empty(), "`python-tools` must name its backend, such as setuptools"),
            (recipe.steps.iter().any(is_empty_command), "a step's `command` is empty"),
            (self.python.is_none() && (has_backend || recipe.framework.is_some()), "the spec needs a [python] table"),
            (self.python.is_some() && version.pep440().is_none(), "a wheel's version must follow PEP 440"),
        ];
        if let Some((_, fault)) = faults.iter().find(|(is_so, _)| *is_so) {
            return Err(Error::usage(fault));
        }
        let mut python =
            self.python.as_ref().map(|_| Binding::new(self.name.clone(), vec!["py3-none".into()], Vec::new()));
        if let Some(binding) = &mut python {
            binding.requires.clone_from(&recipe.requires);
            binding.narrow_python(recipe.requires_python.as_ref());
            if let Some(own) = &self.binding()? {
                binding.adopt(own, version);
            }
        }
        let mut files = files.clone();
        files.retain(|name, _| recipe.patches.contains(name) || recipe.files.contains(name));
        let version = version.clone();
        let variant = variant.clone();
        let licence = Some(self.licence.clone());
        Ok(SourceRoute {
            version,
            variant,
            os,
            verified: false,
            by_default_recipe: false,
            licence,
            python,
            recipe,
            files,
        })
    }
}
