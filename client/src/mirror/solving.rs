//! The solves of a mirror: what `install` would come to on a host that is only described.

use std::collections::BTreeSet;

use mlpkg_builder::{Builder, probe};
use mlpkg_environment::{Kind, r::Runtime};
use mlpkg_index::{
    Error, Host, HostOverrides, Nvcc, Package, Result, Shelf, Toolchain,
    cuda::CudaVersion,
    hint,
    resolve::{Action, BuildPolicy, Needs},
    text,
};
use mlpkg_sources::Sources;
use mlpkg_system::python::Interpreter;

use crate::solve::{Problem, Scope, Selected, Solution, Solved, Wanted, solve};

pub(super) struct HostSolver<'a> {
    pub(super) sources: &'a Sources<'a>,
    pub(super) described: &'a HostOverrides,
    pub(super) host: Host,
    pub(super) python: Option<&'a Interpreter>,
    pub(super) r: Option<Runtime>,
    /// The ordinary packages that the mirror has. They stay, unless it is to be upgraded.
    pub(super) earlier: Option<&'a Shelf>,
    pub(super) with_sources: bool,
}

impl HostSolver<'_> {
    pub(super) fn attempt(&self, wanted: &Wanted, kind: Kind, scope: Scope, build: BuildPolicy) -> Result<Solved> {
        let builder = Builder::new(self.sources, self.described, None);
        // The tools of this machine say nothing of the host's, which gets an nvcc from the mirror.
        let toolchain = |package: &Package| {
            let nvcc = CudaVersion::on_conda_forge().map(|version| Nvcc { version, path: None }).collect();
            let mut own = probe::own_toolchain(&builder, package)?;
            if own.compilers.is_empty() && package.has_default_routes() {
                own.compilers = Toolchain::assumed().compilers;
            }
            let assumed =
                Toolchain { nvcc, only_cmake: None, free_bytes: None, missing_programs: BTreeSet::new(), ..own };
            Ok(self.described.apply_to_toolchain(assumed))
        };
        let mut host = self.host.clone();
        if kind != Kind::Python {
            host.python = None;
        }
        let mut problem = Problem {
            toolchain: &toolchain,
            earlier_files: self.earlier,
            keeps_sources: true,
            r: self.r.as_ref(),
            ..Problem::new(wanted, host, scope, self.python)
        };
        problem.strategy.build = build;
        let needs =
            Needs { python: kind == Kind::Python, r: (kind == Kind::R).then_some(build), prefix: kind == Kind::Prefix };
        problem.needs.extend(wanted.requests.iter().map(|(request, _)| (request.name.clone(), needs)));
        for file in self.earlier.iter().flat_map(|shelf| &shelf.files).filter(|file| file.made_from.is_none()) {
            if let (Ok(name), Ok(version)) = (file.name.parse(), file.version.parse::<pep440_rs::Version>()) {
                problem.earlier_versions.insert(name, version.to_string());
            }
        }
        solve(self.sources, &problem)
    }

    /// The inner error is a refusal.
    pub(super) fn solution(&self, wanted: &Wanted, kind: Kind, scope: Scope) -> Result<Result<Solution>> {
        let build = if self.with_sources { BuildPolicy::Auto } else { BuildPolicy::Never };
        Ok(match self.attempt(wanted, kind, scope, build)? {
            Solved::Found(solution) => Ok(solution),
            Solved::Refused(refusal) if self.with_sources || refusal.resolution.is_none() => Err(refusal.error),
            Solved::Refused(_) => match self.attempt(wanted, kind, scope, BuildPolicy::Auto)? {
                Solved::Found(built) => Err(no_binary(&built, &self.host)),
                Solved::Refused(refusal) => Err(refusal.error),
            },
        })
    }

    /// With `--sources`: the verified build of each package that `solution` has as a binary.
    pub(super) fn builds_of(&self, solution: &Solution, kind: Kind) -> Result<Vec<Solution>> {
        let scope = if kind == Kind::Python { Scope::Whole } else { Scope::Cores };
        let is_verified = |one: &Selected| matches!(&one.choice.action, Action::Build(plan) if plan.route.verified);
        let mut builds = Vec::new();
        for package in &solution.packages {
            if self.with_sources
                && matches!(package.choice.action, Action::Binary { .. })
                && let Solved::Found(built) =
                    self.attempt(&Wanted::of([package.request.clone()]), kind, scope, BuildPolicy::Always)?
                && built.packages.iter().any(is_verified)
            {
                builds.push(built);
            }
        }
        Ok(builds)
    }

    /// One set that suits all requests, so that they can share an environment; and if there is none, one for each.
    pub(super) fn python_solutions(&self, wanted: &Wanted) -> Result<Vec<Solution>> {
        let refusal = match wanted.require_one_environment() {
            Ok(()) => match self.solution(wanted, Kind::Python, Scope::Whole)? {
                Ok(solution) => return Ok(vec![solution]),
                Err(refusal) => refusal,
            },
            Err(error) => error,
        };
        if wanted.requests.len() < 2 || !wanted.requirements.is_empty() {
            return Err(refusal);
        }
        let alone = wanted.requests.iter().map(|request| Wanted { requests: vec![request.clone()], ..wanted.clone() });
        alone.map(|wanted| self.solution(&wanted, Kind::Python, Scope::Whole)?).collect()
    }
}

/// The refusal where only a build from source would do.
fn no_binary(solution: &Solution, host: &Host) -> Error {
    let built =
        solution.packages.iter().filter(|one| matches!(one.choice.action, Action::Build(_)) || one.choice.r.is_some());
    let requests = Vec::from_iter(built.map(|one| &one.request));
    Error::nothing_fits(format!("{} has no binary for this host ({host})", text::list(&requests)))
        .hint("--sources mirrors its source, and --toolchains its tools too")
        .hint(format!(
            "or build it once, and publish that file to the mirror: {}",
            text::join(requests.iter().map(|request| hint::Command::related("build", [request])), " && ")
        ))
}
