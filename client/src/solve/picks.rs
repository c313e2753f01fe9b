//! One round's answer: for each name, what it came to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mlpkg_index::{Name, Result, requirement::accepts};
use mlpkg_sources::{MetadataWheel, uv::Listed};
use pep440_rs::Version;
use pep508_rs::Requirement;

use super::{
    offer,
    query::{self, Round},
};

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "most picks are of the large kind")]
pub(super) enum Pick {
    /// By its place among the package's offers.
    Offer(usize),
    /// An ordinary package that stays.
    Installed(String),
    /// A library of a build's closure.
    Library(Version),
    /// Its record is still to be read.
    Unread,
    /// A release of a Python index, or a direct requirement.
    Listed(Listed),
}

pub(super) type Picks = BTreeMap<Name, Pick>;

impl Round<'_> {
    /// The first choice of each package, if those suit each other. uv would come to the same, so it is not needed.
    pub(super) fn first_choices(&self) -> Result<Option<Picks>> {
        let has_ordinary = !self.roots.ordinary.is_empty() || !self.roots.direct.is_empty();
        let lessons = self.lessons;
        let has_judged =
            lessons.misfits_in_force().next().is_some() || !lessons.variants.is_empty() || !lessons.again.is_empty();
        if (has_ordinary && !self.problem.strategy.no_deps) || !lessons.open_ended.is_empty() || has_judged {
            return Ok(None);
        }
        let installed = self.installed();
        let mut queue = VecDeque::from(self.package_roots()?);
        let mut seen: Vec<Requirement> = self.constraints();
        // Those on a package with a record have narrowed its builds already.
        seen.retain(|constraint| self.package_of(&Name::from(&constraint.name)).is_none());
        let mut chosen = BTreeMap::<Name, MetadataWheel>::new();
        let mut followed = BTreeSet::new();
        let mut picks = Picks::new();
        while let Some(requirement) = queue.pop_front() {
            let name = Name::from(&requirement.name);
            seen.push(requirement.clone());
            let suits = |wheel: &MetadataWheel| {
                let mut own = seen.iter().chain(&queue).filter(|one| one.name == requirement.name);
                own.all(|one| accepts(one, &wheel.version.to_string()))
            };
            if !chosen.contains_key(&name) {
                let offer = self.offers(&name).find(|(_, offer)| suits(&offer.wheel));
                let present = installed.iter().find(|wheel| wheel.name == name);
                let (wheel, pick) = match (offer, present, offer::shared_library_wheel(&requirement)) {
                    (Some((position, offer)), ..) => (offer.wheel.clone(), Some(Pick::Offer(position))),
                    (_, Some(wheel), _) => (wheel.clone(), Some(Pick::Installed(public(&wheel.version)))),
                    (.., Some(wheel)) => (wheel, None),
                    _ => return Ok(None),
                };
                picks.extend(pick.map(|pick| (name.clone(), pick)));
                chosen.insert(name.clone(), wheel);
            }
            if !suits(&chosen[&name]) {
                return Ok(None);
            }
            if followed.insert((name.clone(), requirement.extras.clone())) {
                queue.extend(self.environment.active_with_extras(&chosen[&name].requires, &requirement.extras));
            }
        }
        Ok(Some(picks))
    }

    /// Takes uv's answer back to what was offered.
    pub(super) fn read_answer(&self, answer: Vec<Listed>) -> Picks {
        let installed = self.installed();
        let mut picks = Picks::new();
        for listed in answer {
            let name = listed.name.clone();
            let version = listed.version.parse::<Version>().ok();
            let label = listed.version.split_once('+').map(|(_, label)| label);
            let is_own = |wheel: &MetadataWheel| wheel.name == name && Some(&wheel.version) == version.as_ref();
            let exact = self.offers(&name).find(|(_, offer)| is_own(&offer.wheel));
            let offer = exact.or_else(|| self.offers(&name).find(|(_, offer)| Some(offer.public_version()) == version));
            let package = self.package_of(&name).filter(|package| **package != name);
            let is_offered_alias = package.is_some_and(|package| {
                label == Some(query::ALIAS)
                    || self.offers(package).any(|(_, offer)| Some(offer.public_version()) == version)
            });
            let pick = match (offer, version.clone()) {
                _ if listed.direct.is_some() => Pick::Listed(listed),
                _ if is_offered_alias || offer::is_shared_library(&name) => continue,
                _ if listed.version == query::UNREAD => Pick::Unread,
                (Some((position, _)), _) => Pick::Offer(position),
                (_, Some(version)) if installed.iter().any(is_own) => Pick::Installed(public(&version)),
                _ if let Some(own) = self.vendor_wheels.listed(&listed) => Pick::Listed(own),
                (_, Some(version)) if label == Some(query::LIBRARY) => Pick::Library(version.without_local()),
                _ => match self.lessons.hashed_sources.get(&name) {
                    Some((version, source)) if label == Some(query::HASHED_SOURCE) => Pick::Listed(Listed {
                        version: version.to_string(),
                        wheels: Vec::new(),
                        source: Some(source.clone()),
                        ..listed
                    }),
                    _ => Pick::Listed(listed),
                },
            };
            picks.insert(name, pick);
        }
        picks
    }

    /// The version that `name` comes to, under any of its package's names. `None` where that is not known.
    pub(super) fn version_in(&self, picks: &Picks, name: &Name) -> Option<String> {
        let name = self.package_of(name).unwrap_or(name);
        match picks.get(name)? {
            Pick::Offer(position) => Some(self.candidates[name].offers[*position].wheel.version.to_string()),
            Pick::Installed(version) => Some(version.clone()),
            Pick::Library(version) => Some(version.to_string()),
            Pick::Listed(listed) => Some(listed.version.clone()).filter(|version| !version.is_empty()),
            Pick::Unread => None,
        }
    }

    /// The builds among `picks`.
    pub(super) fn chosen<'p>(&'p self, picks: &'p Picks) -> impl Iterator<Item = &'p offer::Offer> {
        picks.iter().filter_map(|(name, pick)| match pick {
            Pick::Offer(position) => Some(&self.candidates[name].offers[*position]),
            _ => None,
        })
    }
}

/// An installed package's version, without the label that it was given.
fn public(version: &Version) -> String {
    version.to_string().trim_end_matches(&format!("+{}", offer::INSTALLED)).to_owned()
}
