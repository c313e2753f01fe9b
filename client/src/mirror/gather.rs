//! All that some requests need on some hosts. Each is resolved as `install` would resolve it there.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
};

use mlpkg_environment::{
    Managed,
    python::{Interpreter, foreign},
};
use mlpkg_index::{
    Artifact, Context, Error, ErrorKind, Host, HostOverrides, Native, Origin, Package, RBinding, RPackage, Request,
    Result, Sha256, ShelfKind, Shelved, Source, Toolchain,
    resolve::{self, Action, BuildPlan, BuildPolicy, Choice, Needs, Situation},
    text,
};
use mlpkg_registry::{Contents, Keys};
use mlpkg_system::{clients, files::as_blob, network, owned};
use pep508_rs::Requirement;
use tempfile::TempDir;

use super::{
    Mirrored, Options,
    complete::Completion,
    load::{self, Load},
    wheels,
};
use crate::{
    Kind, Session,
    build::{archive, probe, source, tools},
    fetch::conda,
    host, indexes,
    r::{self, Needer, Runtime},
};

struct Gatherer<'a> {
    session: &'a Session<'a>,
    options: &'a Options,
    existing: Contents,
    load: Load,
    completions: Vec<Completion>,
    python: Option<Interpreter>,
    runtime: Option<Runtime>,
    /// Holds the files that are made or downloaded before the transfer.
    scratch: TempDir,
}

pub(super) fn gather(session: &Session<'_>, requests: &[Request], keys: &Keys, options: &Options) -> Result<Mirrored> {
    let runtime = match &options.rscript {
        Some(named) => Some(Runtime::find(Some(named), None)?),
        None => (options.targets.is_empty() || options.targets.contains(&Kind::R))
            .then(|| Runtime::find(None, None).ok())
            .flatten(),
    };
    let mut gatherer = Gatherer {
        session,
        options,
        existing: load::existing(&options.to, keys)?,
        load: Load::default(),
        completions: Vec::new(),
        python: Interpreter::for_reading(None)?,
        runtime,
        scratch: session.cache()?.scratch()?,
    };
    options
        .hosts
        .iter()
        .filter(|_| !requests.is_empty())
        .try_for_each(|described| gatherer.for_host(described, requests))?;
    options
        .lock
        .iter()
        .try_for_each(|file| super::locked::add(session, &mut gatherer.load, &gatherer.existing, file))?;
    for wheel in options.carry.iter().filter(|path| path.extension().is_some_and(|kind| kind == "whl")) {
        let file = wheels::describe(wheel)?;
        gatherer.load.shelve(
            ShelfKind::Python,
            format!("carried {}", file.artifact.file),
            vec![(file, Some(wheel.clone()))],
        );
    }
    let mut sizes = gatherer.load.transfer(session, options)?;
    for completion in std::mem::take(&mut gatherer.completions) {
        if options.dry_run {
            gatherer.load.report.files += 1;
            gatherer.load.report.bytes += completion.estimate();
        } else {
            let (file, path) = completion.make(session, &gatherer.new_folder()?)?;
            gatherer.load.shelve(completion.shelf(), completion.question()?, vec![(file, Some(path))]);
        }
    }
    sizes.extend(gatherer.load.transfer(session, options)?);
    gatherer.load.sign(options, keys, &sizes, false)
}

impl Gatherer<'_> {
    fn new_folder(&self) -> Result<PathBuf> {
        Ok(TempDir::new_in(self.scratch.path())?.keep())
    }

    fn for_host(&mut self, described: &HostOverrides, requests: &[Request]) -> Result<()> {
        let host = host::described_by(described, self.session, self.python.as_ref(), self.runtime.as_ref())?;
        self.load.report.contents.push(format!("For {host}:"));
        let (mut queue, mut chosen, mut dependencies) = (VecDeque::from(requests.to_vec()), Vec::new(), Vec::new());
        let mut named = requests.len();
        while let Some(request) = queue.pop_front() {
            let is_met = chosen.iter().any(|(name, version)| *name == request.name && request.allows(version));
            if is_met && named == 0 {
                continue;
            }
            named = named.saturating_sub(1);
            let indexes::Found { package, hiding, .. } = indexes::require(self.session, &request.name)?;
            let choices = self.choose(&request, &package, &host, described).map_err(|error| match hiding {
                Some(_) => error.hint("an added registry hides the catalog's builds of it; if that is this mirror, `mlpkg registry remove` it first"),
                None => error,
            })?;
            let mut ordinary = Vec::new();
            for (kind, choice) in &choices {
                let requirements =
                    self.add(*kind, choice, &package, &host).context(|| format!("cannot gather {request}"))?;
                for requirement in foreign::active(&host, &requirements)? {
                    // A dependency that an index lists is gathered as a package.
                    let needed = Request::of_requirement(&requirement);
                    match indexes::find(self.session, &needed.name)? {
                        Some(_) => queue.push_back(needed),
                        None => ordinary.push(requirement),
                    }
                }
                chosen.push((choice.name.clone(), choice.version.clone()));
            }
            queue.extend(package.framework().cloned().map(Request::bare));
            dependencies.extend((!ordinary.is_empty()).then_some(ordinary));
            self.load.packages.insert(request.name, package);
        }
        // One set that suits them all, so that they can share an environment; and if there is none, one for each.
        match self.add_wheels(&host, &dependencies.concat()) {
            Err(error) if error.kind == ErrorKind::NothingFits && dependencies.len() > 1 => {
                self.load.report.warnings.push(
                    "no one set of dependencies suits all of these, so some need environments of their own".to_owned(),
                );
                dependencies.iter().try_for_each(|requirements| self.add_wheels(&host, requirements))
            }
            other => other,
        }
    }

    /// The choice for each kind of environment. One that was not named is passed over where nothing fits it.
    fn choose(
        &mut self,
        request: &Request,
        package: &Package,
        host: &Host,
        described: &HostOverrides,
    ) -> Result<Vec<(Kind, Choice)>> {
        let offered = [
            (Kind::Python, package.has_python()),
            (Kind::R, package.r.is_some() && host.r.is_some()),
            (Kind::Prefix, package.suits_prefix()),
        ];
        let named = &self.options.targets;
        let mut kinds: Vec<Kind> = offered
            .into_iter()
            .filter(|(kind, is_offered)| *is_offered && (named.is_empty() || named.contains(kind)))
            .map(|(kind, _)| kind)
            .collect();
        if kinds.is_empty() {
            if named.contains(&Kind::R) && host.r.is_none() {
                return Err(Error::usage("the host's R is not known")
                    .hint("give its version as `r` in the host file, or name an R with --rscript"));
            }
            kinds.clone_from(named);
        }
        // The tools of this machine say nothing of the host's, which gets an nvcc from the mirror.
        let own = probe::own_toolchain(self.session, package)?;
        let nvcc = mlpkg_index::cuda::CudaVersion::on_conda_forge()
            .map(|version| mlpkg_index::Nvcc { version, path: None })
            .collect();
        let toolchain = &described.apply_to_toolchain(Toolchain {
            nvcc,
            only_cmake: None,
            free_bytes: None,
            missing_programs: Default::default(),
            ..own
        });
        let missing_clients = &clients::missing();
        let with_sources = self.options.sources || self.options.toolchains;
        let (mut choices, mut refusals) = (Vec::new(), Vec::new());
        for kind in kinds {
            let host = &Host { python: host.python.clone().filter(|_| kind == Kind::Python), ..host.clone() };
            let attempt = |build| {
                let needs = Needs {
                    python: kind == Kind::Python,
                    r: (kind == Kind::R).then_some(build),
                    prefix: kind == Kind::Prefix,
                };
                resolve::resolve(
                    request,
                    package,
                    Situation { host, environment: None, missing_clients, build, toolchain, needs },
                )
            };
            let resolution = attempt(if with_sources { BuildPolicy::Auto } else { BuildPolicy::Never })?;
            let Some(choice) = resolution.selected.clone() else {
                refusals.push((
                    kind,
                    match attempt(BuildPolicy::Auto)?.selected {
                        Some(_) => Error::nothing_fits(format!("{request} has no binary for this host ({host})"))
                            .hint("--sources mirrors its source, and --toolchains its tools too")
                            .hint(format!(
                                "or build it once: mlpkg build {}, then `mlpkg registry publish` it to the mirror",
                                request.quoted()
                            )),
                        None => attempt(BuildPolicy::Auto)?.refusal(),
                    },
                ));
                continue;
            };
            self.load.report.warnings.extend(resolution.warnings.into_iter().filter(|_| choices.is_empty()));
            let is_verified = |choice: &Choice| matches!(&choice.action, Action::Build(plan) if plan.route.verified);
            let from_source =
                if with_sources { attempt(BuildPolicy::Always)?.selected.filter(is_verified) } else { None };
            let from_source = from_source.filter(|_| matches!(choice.action, Action::Binary { .. }));
            choices.extend([choice].into_iter().chain(from_source).map(|choice| (kind, choice)));
        }
        for (kind, refusal) in refusals {
            if choices.is_empty() || !named.is_empty() {
                return Err(refusal);
            }
            let target = kind.name();
            self.load.report.contents.push(format!(
                "  {request}: nothing fits {target}; `--for {}` says why",
                target.to_lowercase().replace("a ", "")
            ));
        }
        Ok(choices)
    }

    /// Returns what it requires of pip.
    fn add(&mut self, kind: Kind, choice: &Choice, package: &Package, host: &Host) -> Result<Vec<Requirement>> {
        let how = if matches!(choice.action, Action::Build(_)) { ", as source" } else { "" };
        self.load.report.contents.push(format!("  {} {} for {}{how}", choice.name, choice.build(), kind.name()));
        let (binding, managed) = match &choice.action {
            Action::Binary { release, closure } => {
                let managed = Managed {
                    name: choice.name.clone(),
                    indexes: Vec::new(),
                    accelerator: choice.accelerator,
                    offers_gpu: package.offers_gpu(),
                    load_checked: false,
                    release: (**release).clone(),
                    closure: closure.clone(),
                    native: package.native.clone(),
                };
                managed.artifacts().into_iter().for_each(|file| self.load.add(file, None, false));
                // A registry keeps the wheel itself beside its own packing of it.
                release
                    .artifacts
                    .iter()
                    .filter(|file| file.origin == Origin::Blob)
                    .for_each(|file| self.load.add(file, None, false));
                (&release.python, Some(managed))
            }
            Action::Build(plan) => self.add_build(plan, host).map(|()| (&plan.route.python, None))?,
        };
        let native = Native::merge(&package.native, &choice.version, |_| false)?;
        if kind != Kind::Python && binding.is_some() && native.headers.iter().any(|headers| !headers.in_wheel) {
            self.add_source(&native.sources)?;
        }
        if let Some((r, binding)) = package.r.as_ref().zip(choice.r.as_ref()) {
            self.add_binding(r, binding, host)?;
        }
        let completion = managed.and_then(|managed| Completion::of(kind, managed, package, choice, host));
        if let Some(completion) = completion
            .filter(|new| self.completions.iter().all(|earlier| earlier.question().ok() != new.question().ok()))
            && !self.has_answer(completion.shelf(), &completion.question()?)
        {
            completion.parts().into_iter().for_each(|file| self.load.add(file, None, true));
            self.completions.push(completion);
        }
        let binding = binding.iter().filter(|_| kind == Kind::Python);
        Ok(binding.flat_map(|binding| binding.requires.iter().chain(&binding.caps)).cloned().collect())
    }

    /// Whether this run or an earlier one has gathered the files for `question`, and the mirror still has them.
    fn has_answer(&mut self, kind: ShelfKind, question: &str) -> bool {
        let is_stored = |file: &&Shelved| {
            self.options.to.blob_size(file.artifact.sha256).is_ok_and(|size| size == Some(file.artifact.size))
        };
        let earlier = self
            .existing
            .shelves
            .get(&kind)
            .and_then(|shelf| shelf.set(question))
            .filter(|files| files.iter().all(is_stored));
        earlier.iter().flatten().for_each(|file| self.load.add(&file.artifact, None, false));
        earlier.is_some() || self.load.shelves.get(&kind).is_some_and(|shelf| shelf.sets.contains_key(question))
    }

    fn answer(
        &mut self,
        kind: ShelfKind,
        question: String,
        ask: impl FnOnce(&Self) -> Result<Vec<(Shelved, Option<PathBuf>)>>,
    ) -> Result<()> {
        let is_asked = self.load.shelves.get(&kind).is_some_and(|shelf| shelf.sets.contains_key(&question));
        if is_asked || (!self.options.upgrade && self.has_answer(kind, &question)) {
            return Ok(());
        }
        // A mirror of a mirror takes the answer that that one got.
        let shelf = indexes::shelf(self.session, kind)?;
        let files = match shelf.set(&question).filter(|_| !self.options.upgrade) {
            Some(files) => files.into_iter().map(|file| (file.clone(), None)).collect(),
            None => network::require_upstream().and_then(|()| ask(self))?,
        };
        self.load.shelve(kind, question, files);
        Ok(())
    }

    fn add_wheels(&mut self, host: &Host, requirements: &[Requirement]) -> Result<()> {
        if requirements.is_empty() {
            return Ok(());
        }
        let asked = self.answer(ShelfKind::Python, wheels::question(host, requirements), |own| {
            own.session.reporter.status(&format!("Choosing and fetching {}", text::list(requirements)));
            wheels::download(own.session, own.python.as_ref(), host, requirements, &own.new_folder()?)
        });
        asked.context(|| format!("cannot gather {} for {host}", text::list(requirements)))
    }

    fn add_build(&mut self, plan: &BuildPlan, host: &Host) -> Result<()> {
        self.add_source(&plan.route.recipe.sources)?;
        if !self.options.toolchains {
            return Ok(());
        }
        for requirements in tools::pypi_requirements(&plan.route.recipe)? {
            self.add_wheels(host, &foreign::active(host, &requirements)?)?;
        }
        for pins in tools::conda_pins(plan).into_iter().filter(|pins| !pins.is_empty()) {
            self.answer(ShelfKind::Conda, conda::question(host, &pins), |own| {
                own.session.reporter.status(&format!("Choosing and fetching {}", text::list(&pins)));
                conda::solve(own.session.cache()?, host, &pins, !own.options.dry_run)
            })?;
        }
        Ok(())
    }

    /// The first of the alternatives whose client is here.
    fn add_source(&mut self, sources: &[Source]) -> Result<()> {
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
                let (tree, path) = (self.new_folder()?, self.new_folder()?.join(name));
                source::fetch_any(self.session, std::slice::from_ref(git), None, &tree.join("source"))?;
                owned::remove(&tree.join("source/.git"))?;
                archive::write_tar(&tree, fs_err::File::create(&path)?)?;
                (as_blob(&path)?, Some(path))
            }
        };
        self.load.add(&file, local, false);
        self.load.commits.insert(commit.clone(), file);
        Ok(())
    }

    fn add_binding(&mut self, r: &RPackage, binding: &RBinding, host: &Host) -> Result<()> {
        let version = match binding {
            RBinding::Binary(binary) => {
                if let Some(file) = clients::pick(&binary.artifacts) {
                    self.load.add(file, None, false);
                }
                &binary.version
            }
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
            let (session, folder) = (own.session, own.new_folder()?);
            let (description, tools) = match binding {
                RBinding::Binary(binary) => (
                    session.cache()?.path_of(&r::prebuilt(session, &r.package, binary)?.files[&"DESCRIPTION".parse()?]),
                    None,
                ),
                RBinding::Source(source) => {
                    source::fetch_any(session, &source.sources, own.python.as_ref(), &folder)?;
                    (folder.join(&source.folder).join("DESCRIPTION"), Some(&source.tools[..]))
                }
            };
            let archives =
                runtime.gather(session, Needer { description: &description, tools }, host, &own.new_folder()?)?;
            archives.into_iter().map(|path| Ok((r::archive::describe(&path, as_blob(&path)?)?, Some(path)))).collect()
        });
        asked.context(|| "cannot gather the R packages that it needs")
    }
}
