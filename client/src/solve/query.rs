//! One question to uv: the requests, with the builds that fit and all that earlier rounds have learned.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_environment::python::Site;
use mlpkg_index::{Name, Package, Result, requirement, resolve::Environment, text};
use mlpkg_sources::{MetadataWheel, uv::Query};
use pep440_rs::Version;
use pep508_rs::Requirement;

use super::{
    candidates::Candidates,
    lessons::Lessons,
    offer::{self, Offer, Tier},
    problem::Problem,
    roots::Roots,
    vendor::VendorWheels,
};

/// The version of a package whose record has not been read. Where uv takes it, the record is read.
pub(super) const UNREAD: &str = "0+unread";
pub(super) const ALIAS: &str = "alias";
pub(super) const LIBRARY: &str = "library";
pub(super) const HASHED_SOURCE: &str = "source";

/// The last tier that is offered of each package.
#[derive(Clone)]
pub(super) struct Tiers {
    pub(super) usual: Tier,
    pub(super) of: BTreeMap<Name, Tier>,
}

pub(super) struct Round<'a> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) roots: &'a Roots,
    pub(super) candidates: &'a BTreeMap<Name, Candidates>,
    pub(super) vendor_wheels: &'a VendorWheels,
    /// With the bystanders.
    pub(super) environment: &'a Environment,
    pub(super) lessons: &'a Lessons,
    pub(super) tiers: &'a Tiers,
}

impl<'a> Round<'a> {
    pub(super) fn offers(&self, name: &Name) -> impl Iterator<Item = (usize, &'a Offer)> + use<'a> {
        let tier = self.tiers.of.get(name).copied().unwrap_or(self.tiers.usual);
        self.candidates.get(name).into_iter().flat_map(move |candidates| candidates.up_to(tier))
    }

    /// The package that has a record under `name`, or under another name of that one.
    pub(super) fn package_of(&self, name: &Name) -> Option<&'a Name> {
        let is_it = |(own, candidates): &(&Name, &Candidates)| *own == name || candidates.aliases.contains(name);
        self.candidates.iter().find(is_it).map(|(own, _)| own)
    }

    /// The named packages with a record. uv decides the earlier ones first, so each comes before what it needs, and
    /// an add-on after its framework.
    pub(super) fn package_roots(&self) -> Result<Vec<Requirement>> {
        let needs = |user: &Name, name: &Name| {
            let mut requires = self.offers(user).flat_map(|(_, offer)| &offer.wheel.requires);
            requires.any(|one| Name::from(&one.name) == *name)
        };
        let mut names = Vec::new();
        for name in self.roots.packages.keys() {
            let framework = self.candidates[name].found.package.framework();
            names.extend(framework.into_iter().chain([name]));
        }
        names.sort_by_cached_key(|name| {
            let is_add_on = self.candidates[*name].found.package.framework().is_some();
            (is_add_on, self.candidates.keys().filter(|user| needs(user, name)).count(), *name)
        });
        names.dedup();
        let root = |name: &Name| {
            let extras = self.roots.packages.get(name).iter().flat_map(|root| root.extras.clone()).collect();
            Ok(Requirement { extras, ..requirement::parse(name.as_str())? })
        };
        names.into_iter().map(root).collect()
    }

    /// The installed packages with no record that may stay.
    pub(super) fn installed(&self) -> Vec<MetadataWheel> {
        let mut wheels = BTreeMap::new();
        for found in self.problem.site.iter().flat_map(|site| &site.distributions) {
            let is_named = self.roots.names_ordinary(&found.name);
            let must_go = self.roots.is_direct(&found.name)
                || self.lessons.again.contains(&found.name)
                || (is_named && self.problem.strategy.reinstall);
            if !must_go && self.package_of(&found.name).is_none() && !wheels.contains_key(&found.name) {
                wheels.extend(offer::installed_wheel(&found.name, found).map(|wheel| (found.name.clone(), wheel)));
            }
        }
        wheels.into_values().collect()
    }

    /// The user's constraints, and the requirements of the bystanders that hold today.
    pub(super) fn constraints(&self) -> Vec<Requirement> {
        let declared =
            self.environment.installed.iter().flat_map(|bystander| self.environment.active(&bystander.requires));
        let upheld = declared.filter(|one| is_upheld(self.problem.site, one));
        let all = upheld.chain(self.roots.constraints.iter().cloned());
        all.map(|one| Requirement { extras: Vec::new(), ..one }).collect()
    }

    /// `names` are all that have a record.
    pub(super) fn query(&self, names: &BTreeMap<Name, bool>) -> Result<Query> {
        let Problem { host, site, strategy, earlier_versions, .. } = self.problem;
        let mut query = Query {
            preferences: earlier_versions.clone(),
            wheels_only: self.lessons.wheels_only.clone(),
            host: site.is_none().then(|| host.clone()),
            ..Query::default()
        };
        for direct in &self.roots.direct {
            query.requirements.push(direct.line()?);
        }
        // A vendor's companion follows its framework, and so is decided after it.
        let (last, first): (Vec<_>, Vec<_>) =
            self.roots.ordinary.iter().partition(|one| self.vendor_wheels.has(&Name::from(&one.name)));
        query.requirements.extend(first.into_iter().chain(&self.package_roots()?).chain(last).map(ToString::to_string));
        query.overrides.extend(self.problem.wanted.requirements.overrides.iter().map(ToString::to_string));
        query.constraints.extend(self.lessons.exclusions.iter().cloned());
        query.known.extend(self.lessons.ties.iter().cloned());
        query.requirements.extend(self.lessons.variants.iter().map(Name::to_string));
        for found in self.lessons.again.iter().filter_map(|name| site.as_ref()?.find(name)) {
            query.preferences.insert(found.name.clone(), found.version.clone());
        }
        for misfit in self.lessons.misfits_in_force() {
            query.constraints.push(misfit.constraint.clone());
            query.wheels_only.insert(misfit.name.to_string());
        }

        let is_unread = |name: &Name| {
            let is_ordinary = self.roots.is_direct(name)
                || self.roots.names_ordinary(name)
                || self.lessons.ordinary_names.contains(name);
            names.contains_key(name) && !self.candidates.contains_key(name) && !is_ordinary
        };
        for name in names.keys().filter(|name| is_unread(name)) {
            query.overrides.push(format!("{name}=={UNREAD}"));
            query.offered.push(MetadataWheel { name: name.clone(), version: UNREAD.parse()?, requires: Vec::new() });
        }
        for constraint in self.constraints() {
            let name = Name::from(&constraint.name);
            // Those on a package with a record have narrowed its builds already.
            let is_applied = self.package_of(&name).is_some() && !self.lessons.open_ended.contains(&name);
            query.constraints.extend((!is_applied && !is_unread(&name)).then(|| constraint.to_string()));
        }
        for (name, candidates) in self.candidates {
            self.offer_package(name, candidates, &mut query)?;
        }
        for (name, (version, _)) in &self.lessons.hashed_sources {
            query.offered.push(empty_wheel(name, version, HASHED_SOURCE)?);
        }
        let installed = self.installed();
        self.vendor_wheels.offer(&mut query, self.lessons, &installed);
        for wheel in installed.into_iter().filter(|wheel| !is_unread(&wheel.name)) {
            let moves = strategy.upgrade && self.roots.names_ordinary(&wheel.name);
            if !moves {
                query.preferences.insert(wheel.name.clone(), wheel.version.to_string());
            }
            query.known.push(wheel.clone());
            query.offered.push(wheel);
        }
        for (name, version) in &self.lessons.library_versions {
            query.preferences.insert(name.clone(), format!("{version}+{LIBRARY}"));
        }
        // An empty wheel must never be what a source is built with.
        let labelled = query.offered.iter().filter(|wheel| wheel.version.is_local());
        let never_real = labelled.filter(|wheel| !names.get(&wheel.name).copied().unwrap_or_default());
        query.build_constraints = never_real.map(|wheel| format!("{}!={}", wheel.name, wheel.version)).collect();
        Ok(query)
    }

    fn offer_package(&self, name: &Name, candidates: &Candidates, query: &mut Query) -> Result<()> {
        let offers = Vec::from_iter(self.offers(name).map(|(_, offer)| offer));
        let mut versions = BTreeSet::new();
        let mut others = BTreeMap::new();
        for offer in &offers {
            query.offered.push(offer.wheel.clone());
            query.known.push(offer.wheel.clone());
            // An index's own file of that version must not look better than the build that stands for it.
            if versions.insert(offer.public_version()) {
                query.known.push(MetadataWheel { version: offer.public_version(), ..offer.wheel.clone() });
            }
            let mut wheels = Vec::from_iter(offer.wheel.requires.iter().filter_map(offer::shared_library_wheel));
            for part in offer.libraries() {
                let Some(version) = part.version.pep440() else { continue };
                if !self.lessons.ordinary_libraries.contains(&(part.name.clone(), version.clone())) {
                    let wheel = empty_wheel(&part.name, &version, LIBRARY)?;
                    let preferred = query.preferences.entry(part.name.clone()).or_insert_with(|| version.to_string());
                    if *preferred == version.to_string() {
                        *preferred = wheel.version.to_string();
                    }
                    wheels.push(wheel);
                }
            }
            others.extend(wheels.into_iter().map(|wheel| ((wheel.name.clone(), wheel.version.clone()), wheel)));
        }
        query.offered.extend(others.into_values());
        // An add-on's offers differ only in their framework, and the first is for the best one.
        let is_add_on = candidates.found.package.framework().is_some();
        match offers.first().filter(|offer| offer.tier == Tier::Kept || is_add_on) {
            Some(kept) => drop(query.preferences.insert(name.clone(), kept.wheel.version.to_string())),
            None => drop(query.preferences.remove(name)),
        }
        for alias in &candidates.aliases {
            for version in &versions {
                let requires = vec![requirement::parse(&format!("{name}=={version}"))?];
                let wheel = MetadataWheel { requires, ..empty_wheel(alias, version, ALIAS)? };
                query.known.push(MetadataWheel { version: version.clone(), ..wheel.clone() });
                query.offered.push(wheel);
            }
            query.constraints.push(within(alias, &versions, &candidates.found.package));
            query.wheels_only.insert(alias.to_string());
        }
        query.wheels_only.insert(name.to_string());
        if !self.lessons.open_ended.contains(name) {
            query.constraints.push(within(name, &versions, &candidates.found.package));
            return Ok(());
        }
        let root = self.roots.packages.get(name);
        let written = root.iter().flat_map(|root| &root.written);
        query.constraints.extend(written.map(|one| Requirement { extras: Vec::new(), ..one.clone() }.to_string()));
        // `!=2.5.1` would rule out `2.5.1+cu121` too.
        if root.is_none_or(|root| root.local.is_none()) {
            query
                .constraints
                .extend(unfit(&versions, &candidates.found.package).map(|version| format!("{name}!={version}")));
        }
        Ok(())
    }
}

/// A requirement that is broken already is not this solve's to uphold.
pub(super) fn is_upheld(site: Option<&Site<'_>>, requirement: &Requirement) -> bool {
    let present = site.and_then(|site| site.find(&Name::from(&requirement.name)));
    matches!(requirement.version_or_url, Some(pep508_rs::VersionOrUrl::VersionSpecifier(_)))
        && present.is_none_or(|found| requirement::accepts(requirement, &found.version))
}

fn empty_wheel(name: &Name, version: &Version, label: &str) -> Result<MetadataWheel> {
    let version = format!("{}+{label}", version.clone().without_local()).parse()?;
    Ok(MetadataWheel { name: name.clone(), version, requires: Vec::new() })
}

/// The versions of `package` that are not offered.
fn unfit<'a>(offered: &'a BTreeSet<Version>, package: &'a Package) -> impl Iterator<Item = Version> + 'a {
    package.versions().into_iter().filter_map(|version| version.pep440()).filter(|version| !offered.contains(version))
}

/// As near to just the `offered` versions as a constraint can come. Another inside it is excluded once uv takes it.
pub(super) fn within(name: &Name, offered: &BTreeSet<Version>, package: &Package) -> String {
    let Some((oldest, newest)) = offered.first().zip(offered.last()) else { return format!("{name}=={UNREAD}") };
    let gaps = unfit(offered, package).filter(|version| oldest < version && version < newest);
    format!("{name}>={oldest},<={newest}{}", text::join(gaps.map(|version| format!(",!={version}")), ""))
}
