//! Every build that fits the target, of each package with a record that the requests may lead to.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use mlpkg_environment::ResolvedPackage;
use mlpkg_index::{
    Ecosystem, Error, Host, Name, Package, Release, Request, Result, Toolchain, Variant, VariantRequest, catalog,
    requirement::{self, accepts},
    resolve::{self, Action, BuildPolicy, Choice, Environment, Needs, Resolution, Situation},
};
use mlpkg_sources::indexes::Found;
use mlpkg_system::clients;
use pep508_rs::Requirement;

use super::{
    brought::{self, Standing},
    installed::keepable,
    offer::{self, Offer, Supply, Tier},
    problem::{Problem, Scope},
    records::Records,
    roots::Roots,
    vendor::{self, Vendors},
};

/// One package's builds.
pub(super) struct Candidates {
    pub(super) request: Request,
    pub(super) found: Rc<Found>,
    /// The best first.
    pub(super) offers: Vec<Offer>,
    /// The other names by which pip knows it.
    pub(super) aliases: BTreeSet<Name>,
    /// The build in the environment, if that answers the request.
    pub(super) installed: Option<ResolvedPackage>,
    /// What its builds were judged beside. For an add-on, that is its framework's best.
    pub(super) environment: Rc<Environment>,
    pub(super) judge: Judge,
}

/// What the resolver needs to know for one package, besides the environment.
pub(super) struct Judge {
    host: Host,
    missing_clients: BTreeSet<Ecosystem>,
    build: BuildPolicy,
    toolchain: Toolchain,
    needs: Needs,
}

impl Judge {
    pub(super) fn new(problem: &Problem<'_>, found: &Found, build: BuildPolicy) -> Result<Self> {
        let name = &found.package.name;
        let build = match problem.records.get(name) {
            Some(own) if own.package.sources.is_empty() => BuildPolicy::Never,
            Some(_) => BuildPolicy::Always,
            None if problem.keeps_sources && found.package.has_default_routes() => BuildPolicy::Auto,
            None => build,
        };
        let r = problem.r.zip(found.package.r.as_ref());
        let r_sources = r.and_then(|(runtime, r)| runtime.known_source_versions(&r.package));
        Ok(Self {
            host: problem.host.clone(),
            missing_clients: clients::missing(),
            build,
            toolchain: Toolchain { r_sources, ..(problem.toolchain)(&found.package)? },
            needs: problem.needs.get(name).copied().unwrap_or_default(),
        })
    }

    pub(super) fn situation<'a>(&'a self, environment: Option<&'a Environment>) -> Situation<'a> {
        let Self { host, missing_clients, build, toolchain, needs } = self;
        Situation { host, environment, missing_clients, build: *build, toolchain, needs: *needs }
    }

    pub(super) fn resolve(
        &self,
        request: &Request,
        found: &Found,
        environment: Option<&Environment>,
    ) -> Result<Resolution> {
        let mut resolution = resolve::resolve(request, &found.package, self.situation(environment))?;
        if resolution.selected.is_none() {
            resolution.hints.extend(found.hiding.clone());
        }
        Ok(resolution)
    }
}

impl Candidates {
    /// How the builds that `request` allows fare.
    pub(super) fn resolve(&self, request: &Request) -> Result<Resolution> {
        self.judge.resolve(request, &self.found, Some(&self.environment))
    }

    /// Those up to `tier`, or else those of its own best tier.
    pub(super) fn up_to(&self, tier: Tier) -> impl Iterator<Item = (usize, &Offer)> {
        let limit = self.offers.iter().map(|offer| offer.tier).min().map_or(tier, |best| best.max(tier));
        self.offers.iter().enumerate().filter(move |(_, offer)| offer.tier <= limit)
    }
}

/// Reads records from the requests down, and judges their builds from the dependencies up.
pub(super) struct Survey<'a, 'r> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) roots: &'a Roots,
    pub(super) records: &'a mut Records<'r>,
    pub(super) vendors: &'a Vendors<'r>,
    /// With the installed packages that no choice may break.
    pub(super) environment: &'a Environment,
    /// The packages of which `--no-binary` asks for a build.
    pub(super) from_source: &'a BTreeSet<Name>,
    /// The packages whose record may lack the release that is needed.
    pub(super) open_ended: &'a BTreeSet<Name>,
    pub(super) begun: BTreeSet<Name>,
    pub(super) done: BTreeMap<Name, Candidates>,
}

impl Survey<'_, '_> {
    /// `reached` are the requests that ordinary packages have turned out to make.
    pub(super) fn run(mut self, reached: &[Request]) -> Result<BTreeMap<Name, Candidates>> {
        let mut requests = Vec::from_iter(self.roots.packages.values().map(|root| &root.request));
        // A dependency follows the variant of its first user, so those that name one go first.
        requests.sort_by_key(|request| request.variant == VariantRequest::default());
        for request in requests.into_iter().chain(reached) {
            self.open(request.clone())?;
        }
        Ok(self.done)
    }

    fn open(&mut self, request: Request) -> Result<()> {
        let name = request.name.clone();
        let Some(found) = self.records.get(&name)? else { return Ok(()) };
        if !self.begun.insert(name.clone()) {
            return Ok(());
        }
        let root = self.roots.packages.get(&name);
        let is_named = root.is_some_and(|root| root.is_named);
        let mut request = self.roots.limited(root.map_or(&request, |root| &root.request));
        request.check_features(&found.package)?;
        let local = root.and_then(|root| root.local.as_deref());
        let found = self.with_local_version(self.vendors.extend(found, &request, local)?, local);

        let mut environment = self.environment.clone();
        environment.unmeetable = self.open_dependencies(&request, &found.package)?;
        let frameworks = self.open_framework(&mut request, &found.package)?;
        let build = match self.problem.strategy.build {
            _ if self.from_source.contains(&name) => BuildPolicy::Always,
            BuildPolicy::Always if !is_named => BuildPolicy::Auto,
            build => build,
        };
        let distributions = found.package.releases.iter().flat_map(|release| &release.python);
        let mut candidates = Candidates {
            aliases: distributions.map(|binding| binding.distribution.clone()).filter(|own| *own != name).collect(),
            judge: Judge::new(self.problem, &found, build)?,
            request,
            found,
            offers: Vec::new(),
            installed: None,
            environment: Rc::new(environment.clone()),
        };
        self.offer_kept(&mut candidates, is_named, &frameworks)?;
        if frameworks.is_empty() {
            offer_builds(&mut candidates, &Rc::new(environment.clone()), None)?;
        }
        for (position, framework) in frameworks.iter().enumerate() {
            let mut beside = environment.clone();
            beside.installed.retain(|other| other.name != framework.wheel.name);
            beside.installed.push(framework.as_installed());
            let beside = Rc::new(beside);
            // An add-on is compiled only against a build that mlpkg knows.
            if framework.as_installed().build.is_some() {
                offer_builds(&mut candidates, &beside, Some(framework))?;
            }
            if position == 0 {
                candidates.environment = beside;
            }
        }
        self.finish(&mut candidates)?;
        self.done.insert(name, candidates);
        Ok(())
    }

    /// `+rocm6.3` names one very wheel. `+cpu` names a variant, unless a wheel has that very version.
    fn with_local_version(&self, found: Rc<Found>, local: Option<&str>) -> Rc<Found> {
        let Some(local) = local else { return found };
        let has_it = |release: &Release| release.local_version().as_deref() == Some(local);
        let is_variant = local.parse::<VariantRequest>().is_ok_and(|variant| variant.named.features.is_empty());
        if is_variant && !found.package.releases.iter().any(has_it) {
            return found;
        }
        let mut narrowed = (*found).clone();
        narrowed.package.releases.retain(has_it);
        narrowed.package.sources.clear();
        Rc::new(narrowed)
    }

    /// Returns the requirements on them that no build meets, each with the reason.
    fn open_dependencies(&mut self, request: &Request, package: &Package) -> Result<Vec<(Requirement, String)>> {
        let mut unmeetable = Vec::new();
        if self.problem.strategy.no_deps {
            return Ok(unmeetable);
        }
        let releases =
            package.releases.iter().filter(|release| !release.inherits_facts && request.allows(&release.version));
        let bindings = releases.map(|release| &release.python).chain(package.sources.iter().map(|route| &route.python));
        let mut declared = self.environment.active(bindings.flatten().flat_map(|binding| &binding.requires));
        declared.sort_by_cached_key(ToString::to_string);
        declared.dedup();
        for requirement in declared {
            let bare = Requirement { version_or_url: None, ..requirement.clone() };
            let Some((mut needed, found)) = self.records.request_for(&bare)? else { continue };
            // It is for the same accelerator as its user, where it has a choice.
            if needed.variant == VariantRequest::default() && found.package.offers().any(|(_, variant)| variant.cuda) {
                let Variant { cuda, cuda_major, sms, rocm, rocm_version, gfx, .. } = request.variant.named.clone();
                let named = Variant { cuda, cuda_major, sms, rocm, rocm_version, gfx, ..Variant::default() };
                needed.variant = VariantRequest { named, ..request.variant.clone() };
            }
            let name = needed.name.clone();
            self.open(needed)?;
            let Some(theirs) = self.done.get(&name) else { continue };
            let is_met = theirs.offers.iter().any(|offer| accepts(&requirement, &offer.wheel.version.to_string()));
            if is_met || self.open_ended.contains(&name) {
                continue;
            }
            let resolution = theirs.resolve(&theirs.request.narrowed(&Request::of_requirement(&requirement)))?;
            let why = match &resolution.selected {
                Some(_) => format!("no wheel has the version of {requirement}"),
                None if resolution.rejected.is_empty() && theirs.request.version.is_some() => {
                    format!("{} was asked for", theirs.request)
                }
                None => resolution.closest_objection().to_owned(),
            };
            unmeetable.push((requirement, why));
        }
        Ok(unmeetable)
    }

    /// For an add-on: the offers of its framework. Each of the two follows the GPUs that the other's request names.
    fn open_framework(&mut self, request: &mut Request, package: &Package) -> Result<Vec<Offer>> {
        let Some(name) = package.framework() else { return Ok(Vec::new()) };
        let named = Variant { debug: false, features: BTreeSet::new(), ..request.variant.named.clone() };
        self.open(Request {
            name: name.clone(),
            version: None,
            variant: VariantRequest { named, ..request.variant.clone() },
        })?;
        let Some(framework) = self.done.get(name) else {
            return Err(Error::nothing_fits(format!("{request} is compiled against {name}, which no index has")));
        };
        if !request.variant.names_accelerator() {
            request.variant.named.sms.clone_from(&framework.request.variant.named.sms);
            request.variant.named.cuda = !request.variant.named.sms.is_empty();
        }
        Ok(framework.offers.clone())
    }

    fn offer_kept(&self, candidates: &mut Candidates, is_named: bool, frameworks: &[Offer]) -> Result<()> {
        let Problem { site, host, wanted, strategy, earlier_builds, .. } = self.problem;
        let request = &candidates.request;
        let name = &request.name;
        let mut kept = earlier_builds.iter().find_map(|earlier| Some((earlier, earlier.recheck(request, host, None)?)));
        let mut present = None;
        if let Some(site) = site {
            present = [name].into_iter().chain(&candidates.aliases).find_map(|name| site.find(name));
            if is_named && !strategy.reinstall {
                kept = keepable(self.records.sources, site, request, host, &wanted.requirements, strategy.no_deps)?;
                candidates.installed = kept.as_ref().map(|(resolved, _)| (*resolved).clone());
            }
        }
        let (mut wheel, supply) = match (kept, present) {
            _ if is_named && self.problem.chooses_anew(name) => return Ok(()),
            (Some((resolved, resolution)), _) => {
                let wheel = offer::release_wheel(name, &resolved.release, &resolved.closure, site.is_some())?;
                (wheel, Supply::Kept(Box::new((resolved.clone(), resolution))))
            }
            (None, Some(found))
                if (!is_named || found.receipt.is_none()) && !self.problem.records.contains_key(name) =>
            {
                let installed = match found.receipt {
                    Some(_) => Box::new(found.to_installed()?),
                    None => match brought::standing(
                        self.records.sources.cache()?,
                        found,
                        &candidates.found.package,
                        request,
                        host,
                    )? {
                        Standing::Runs(installed) => installed,
                        Standing::Lesser(installed) if !is_named => installed,
                        Standing::Lesser(_) | Standing::Unfit => return Ok(()),
                    },
                };
                let Some(mut wheel) = offer::installed_wheel(name, found) else { return Ok(()) };
                let public = wheel.version.clone().without_local().to_string();
                if !public.parse().is_ok_and(|version| request.allows(&version)) {
                    return Ok(());
                }
                if let Some(own) = found.resolved() {
                    wheel.requires.extend(offer::shared_libraries(&own.release, &own.closure)?);
                }
                (wheel, Supply::Installed(installed))
            }
            (None, _) => return Ok(()),
        };
        let mut offer = Offer { wheel: wheel.clone(), tier: Tier::Kept, supply };
        for (framework, tie) in offer.as_installed().built_against {
            let is_admitted = |other: &&Offer| other.as_installed().build.is_some_and(|build| tie.admits(&build));
            let Some(tied) = frameworks.iter().find(is_admitted) else { return Ok(()) };
            wheel.requires.push(requirement::parse(&format!("{framework}=={}", tied.wheel.version))?);
        }
        offer.wheel = wheel;
        candidates.offers.push(offer);
        Ok(())
    }

    /// Gives each offer a label of its own, and only the requirements that count.
    fn finish(&self, candidates: &mut Candidates) -> Result<()> {
        let framework = candidates.found.package.framework();
        let counts = |requirement: &Requirement| {
            let name = Name::from(&requirement.name);
            let has_record =
                self.begun.contains(&name) || self.done.values().any(|other| other.aliases.contains(&name));
            match self.problem.scope {
                _ if self.problem.strategy.no_deps => Some(&name) == framework,
                Scope::Records => has_record || offer::is_shared_library(&name),
                Scope::Cores | Scope::Known | Scope::Whole => true,
            }
        };
        let vendor = catalog::vendor_of(&candidates.request.name).filter(|vendor| self.vendors.is_open(vendor));
        let mut offers = Vec::from_iter(candidates.offers.iter_mut().enumerate());
        // Others pin a wheel by its own local version.
        offers.sort_by_cached_key(|(_, offer)| offer.tier != Tier::Kept && offer.local_version().is_none());
        let mut labels = BTreeSet::new();
        for (position, offer) in offers {
            offer.wheel.requires.retain(counts);
            if let Some(vendor) = vendor {
                let variant = offer.vendor_variant(vendor);
                if variant.is_some() || offer.local_version().is_none() {
                    offer.wheel.requires.push(vendor::same_variant(vendor, variant)?);
                }
            }
            if !labels.insert(offer.wheel.version.clone())
                && let Ok(numbered) = format!("{}.{position}", offer.wheel.version).parse()
            {
                offer.wheel.version = numbered;
            }
        }
        Ok(())
    }
}

fn offer_builds(candidates: &mut Candidates, environment: &Rc<Environment>, framework: Option<&Offer>) -> Result<()> {
    let situation = candidates.judge.situation(Some(environment));
    let fitting: Vec<Choice> = resolve::fitting(&candidates.request, &candidates.found.package, situation);
    for (position, choice) in fitting.iter().enumerate() {
        let is_first_of_version = fitting[..position].iter().all(|better| better.version != choice.version);
        let tier = match choice.action {
            _ if is_first_of_version && choice.is_of_rank_of(&fitting[0]) => Tier::Best,
            Action::Binary { .. } => Tier::Binary,
            Action::Build(_) => Tier::Source,
        };
        let mut wheel = offer::release_wheel(&choice.name, &choice.release(), choice.closure(), false)?;
        if let Some(Offer { wheel: tied, .. }) = framework {
            wheel.requires.push(requirement::parse(&format!("{}=={}", tied.name, tied.version))?);
        }
        let supply = Supply::Build { choice: Box::new(choice.clone()), position, environment: environment.clone() };
        candidates.offers.push(Offer { wheel, tier, supply });
    }
    Ok(())
}
