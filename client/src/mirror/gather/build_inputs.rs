//! What it takes to build a package, or its R binding, where there is no network.

use std::collections::BTreeMap;

use mlpkg_builder::{archive, tools};
use mlpkg_environment::r::{self, Needer};
use mlpkg_index::{
    Artifact, Context, Error, Host, Origin, RBinding, RPackage, Result, Sha256, ShelfKind, Source, resolve::BuildPlan,
    text,
};
use mlpkg_sources::{download::conda, fetch};
use mlpkg_system::{clients, files::as_blob, owned};

use super::Gatherer;
use crate::mirror::solving::HostSolver;

impl Gatherer<'_> {
    pub(super) fn add_build(&mut self, solver: &HostSolver<'_>, plan: &BuildPlan) -> Result<()> {
        let host = &solver.host;
        self.add_source(&plan.route.recipe.sources)?;
        if !self.options.toolchains {
            // An ordinary source gets its back end too.
            let tools = if plan.route.by_default_recipe { plan.route.recipe.python_tools.clone() } else { Vec::new() };
            return self.add_tools(solver, tools);
        }
        for requirements in tools::pypi_requirements(plan)? {
            self.add_tools(solver, requirements)?;
        }
        for pins in tools::conda_pins(plan).into_iter().filter(|pins| !pins.is_empty()) {
            self.answer(ShelfKind::Conda, conda::question(host, &pins), |own| {
                own.sources.reporter.status(&format!("Choosing and fetching {}", text::list(&pins)));
                conda::solve(own.sources.cache()?, host, &pins, !own.options.dry_run)
            })?;
        }
        Ok(())
    }

    /// The first of the alternatives whose client is here.
    pub(super) fn add_source(&mut self, sources: &[Source]) -> Result<()> {
        let needs_apt = |source: &&Source| matches!(source, Source::Archive(Artifact { origin: Origin::Upstream(purl), .. }) if purl.ecosystem == mlpkg_index::Ecosystem::Debian);
        let usable = sources.iter().find(|source| !needs_apt(source) || which::which("apt-get").is_ok());
        let (commit, git) =
            match usable.or(sources.first()).ok_or_else(|| Error::failed("its source is not mirrored"))? {
                Source::Archive(file) => {
                    self.load.add(file, None, false);
                    return Ok(());
                }
                git @ Source::Git { commit, .. } => (commit, git),
            };
        let name = format!("{commit}.tar.zst");
        let earlier: BTreeMap<_, _> =
            self.existing.blobs().into_values().map(|file| (file.file.as_str(), file)).collect();
        let (file, local) = match self.load.commits.get(commit).or(earlier.get(name.as_str()).copied()) {
            Some(file) => (file.clone(), None),
            None if self.options.dry_run => (Artifact::pinned(name.parse()?, Sha256::of(commit), Origin::Blob), None),
            None => {
                let tree = self.new_folder()?;
                let path = self.new_folder()?.join(name);
                fetch::source_tree(self.sources, std::slice::from_ref(git), None, &tree.join("source"))?;
                owned::remove(&tree.join("source/.git"))?;
                archive::write_tar(&tree, fs_err::File::create(&path)?)?;
                (as_blob(&path)?, Some(path))
            }
        };
        self.load.add(&file, local, false);
        self.load.commits.insert(commit.clone(), file);
        Ok(())
    }

    pub(super) fn add_binding(&mut self, r: &RPackage, binding: &RBinding, host: &Host) -> Result<()> {
        let version = match binding {
            RBinding::Binary(binary) => {
                if let Some(file) = clients::pick(&binary.artifacts) {
                    self.load.add(file, None, false);
                }
                &binary.version
            }
            RBinding::Source(source) if source.repositories.is_some() => &source.version,
            RBinding::Source(source) => self.add_source(&source.sources).map(|()| &source.version)?,
        };
        let question = format!(
            "{} {version} {} for R {:?} {:?}",
            r.package,
            binding.action(),
            host.r.as_ref().map(ToString::to_string),
            host.r_platform
        );
        let asked = self.answer(ShelfKind::R, question, |own| {
            let runtime = own.runtime.as_ref().ok_or_else(|| {
                Error::failed("they are fetched by R, and there is none on PATH")
                    .hint("install R, or leave R out with --for python")
            })?;
            let sources = own.sources;
            let folder = own.new_folder()?;
            let mut archives = Vec::new();
            let (description, tools) = match binding {
                RBinding::Binary(binary) => (
                    sources.cache()?.path_of(&r::prebuilt(sources, &r.package, binary)?.files[&"DESCRIPTION".parse()?]),
                    None,
                ),
                RBinding::Source(source) => {
                    if source.repositories.is_some() {
                        let archive = runtime.source_package(sources, &r.package, version, &own.new_folder()?)?;
                        let tree = r::source_package::unpack(sources, &archive)?;
                        sources.cache()?.place_tree(&tree, |path| Ok(folder.join(path)))?;
                        archives.push(archive);
                    } else {
                        fetch::source_tree(sources, &source.sources, own.python, &folder)?;
                    }
                    (folder.join(&source.folder).join("DESCRIPTION"), Some(&source.tools[..]))
                }
            };
            let needer = Needer { description: &description, tools };
            archives.extend(runtime.gather(sources, needer, host, &own.new_folder()?)?);
            archives.into_iter().map(|path| Ok((r::archive::describe(&path, as_blob(&path)?)?, Some(path)))).collect()
        });
        asked.context(|| "cannot gather the R packages that it needs")
    }
}
