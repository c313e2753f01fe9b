//! Says why nothing fits, and why a package is not at its newest.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{
    Artifact, Error, Name, Request, Result, catalog,
    hint::Command,
    requirement::accepts,
    resolve::{Choice, Reason, Resolution},
    text,
};
use mlpkg_sources::{
    MetadataWheel,
    uv::{Answer, Query, Traced},
};
use pep440_rs::Version;

use super::{
    candidates::Candidates,
    lessons::{Lessons, Misfit},
    offer::{self, Offer, Tier},
    picks::{Pick, Picks},
    query::{self, Round, Tiers},
    roots::Roots,
    solution::Solved,
    solver::Solver,
};

/// Each takes two more questions to uv.
const MAX_EXPLAINED: usize = 5;
/// In characters.
const LONGEST_REASON: usize = 400;
pub(super) const NO_MATCH: &str = "it does not go with the other packages";
const SHOWN_REQUESTS: usize = 6;

/// uv's words, without the labels that only mlpkg's offers have.
fn plain(why: &str) -> String {
    let labels = [offer::INSTALLED, query::ALIAS, query::LIBRARY, query::HASHED_SOURCE];
    let text = labels.iter().fold(why.to_owned(), |text, label| text.replace(&format!("+{label}"), ""));
    // The first line only says that it failed.
    text.split_once("cause: ").filter(|(first, _)| first.lines().count() <= 2).map_or(text.clone(), |(first, cause)| {
        if cause.starts_with("Because") {
            text::join(cause.lines().map(str::trim), "\n")
        } else {
            format!("{}: {cause}", first.trim())
        }
    })
}

pub(super) fn requests_of(roots: &Roots) -> String {
    let all = roots.described();
    let more = all.len().saturating_sub(SHOWN_REQUESTS);
    text::list(all.into_values().take(SHOWN_REQUESTS).chain((more > 0).then(|| format!("and {more} more"))))
}

pub(super) fn unreadable(why: &str) -> Error {
    Error::failed("cannot read the package at a path or a URL").because(why).hint("`pip install` of it must work first")
}

pub(super) fn gave_up(roots: &Roots, lessons: &Lessons, rounds: usize) -> Error {
    Error::nothing_fits(format!("no set of packages was found for {} in {rounds} steps", requests_of(roots)))
        .because(format!("these were ruled out on the way: {}", text::list(&lessons.exclusions)))
        .hint("give the versions that you want")
}

/// The refusal where each release that the requests allow was passed over.
pub(super) fn misfits(round: &Round<'_>, misfits: &[&Misfit]) -> Error {
    let names = text::list(BTreeSet::from_iter(misfits.iter().map(|misfit| &misfit.name)));
    let host = &round.problem.host;
    let error =
        Error::nothing_fits(format!("no set of packages for {} runs on this host ({host})", requests_of(round.roots)))
            .because_of(misfits.iter().map(|misfit| format!("{} {}: {}", misfit.name, misfit.version, misfit.why)))
            .hint(format!("allow or name another version of {names}"));
    if !host.has_gpu() { error } else { error.hint("to compute on the CPU alone, add --gpu none") }
}

pub(super) fn measured_enough(round: &Round<'_>, name: &Name, measured: &[Artifact]) -> Result<Error> {
    let own = &round.candidates[name];
    let files = text::list(measured.iter().map(|wheel| &wheel.file));
    Ok(Error::nothing_fits(format!("no {name} that was measured fits {}", requests_of(round.roots)))
        .because(format!("these were tried: {files}"))
        .because_of(own.resolve(&own.request)?.refusal().causes)
        .hint(format!("name a version of {name} to try that one")))
}

/// The refusal for a named package, or an add-on's framework, of which no build fits.
pub(super) fn unfit_root(round: &Round<'_>) -> Result<Option<Solved>> {
    for (name, root) in &round.roots.packages {
        let framework = round.candidates[name].found.package.framework();
        for own in framework.into_iter().chain([name]).map(|name| &round.candidates[name]) {
            if !own.offers.is_empty() || round.lessons.open_ended.contains(&own.request.name) {
                continue;
            }
            if let Some(local) = &root.local
                && own.found.package.offers().next().is_none()
            {
                let error = Error::nothing_fits(format!("no build of {name} has the local version +{local}"));
                return Ok(Some(Solved::refused(
                    error.hint(format!("`{}` lists its builds", Command::related("info", [name]))),
                    false,
                )));
            }
            return Ok(Some(Solved::unfit(own.resolve(&own.request)?)));
        }
    }
    Ok(None)
}

/// The same question, with the builds that do not fit on offer too. uv takes one only where it must.
fn with_unfit_builds(solver: &Solver<'_>, round: &Round<'_>) -> Result<Option<Query>> {
    let tiers = Tiers { usual: Tier::Source, of: BTreeMap::new() };
    let mut query = solver.query(&Round { tiers: &tiers, ..*round })?;
    let mut has_any = false;
    for (name, own) in round.candidates {
        let mut seen = BTreeSet::from_iter(own.offers.iter().map(Offer::public_version));
        for rejected in own.resolve(&own.request)?.rejected.iter().filter(|rejected| rejected.reason > Reason::Arch) {
            let release = own.found.package.releases.iter().find(|release| release.version == rejected.version);
            let Some((release, version)) = release.zip(rejected.version.pep440()) else { continue };
            if seen.insert(version.clone()) {
                let mut wheel = offer::release_wheel(name, release, &[], false)?;
                wheel.requires.retain(|one| round.candidates.contains_key(&Name::from(&one.name)));
                wheel.version = format!("{version}+unfit").parse()?;
                query.known.push(MetadataWheel { version, ..wheel.clone() });
                query.offered.push(wheel);
                has_any = true;
            }
        }
        query
            .constraints
            .retain(|line| !line.strip_prefix(name.as_str()).is_some_and(|rest| rest.starts_with(['>', '='])));
        query.constraints.push(query::within(name, &seen, &own.found.package));
        query.preferences.extend(own.offers.first().map(|best| (name.clone(), best.wheel.version.to_string())));
    }
    Ok(has_any.then_some(query))
}

/// A build in `traced` that does not fit, with the packages that lead to it from a request.
fn blame(round: &Round<'_>, traced: &BTreeMap<Name, Traced>) -> Result<Option<(Vec<Name>, Resolution)>> {
    let requested = round.roots.described();
    let mut found = Vec::new();
    for (name, own) in round.candidates {
        let Some(version) = traced.get(name).and_then(|one| one.version.parse::<Version>().ok()) else { continue };
        let version = version.without_local();
        if own.offers.iter().any(|offer| offer.public_version() == version) {
            continue;
        }
        let mut chain = vec![name.clone()];
        while let Some(users) = traced.get(&chain[0]).map(|one| &one.needed_by) {
            let users = users.iter().filter(|user| !chain.contains(user));
            let Some(user) = users.min_by_key(|user| !requested.contains_key(user)) else { break };
            chain.insert(0, user.clone());
            if requested.contains_key(user) {
                break;
            }
        }
        let pinned = Request { version: Some(format!("=={version}").parse()?), ..own.request.clone() };
        found.push((chain, own.resolve(&pinned)?));
    }
    // One that is ruled out only by what it needs says less than that one does.
    let is_secondary =
        |resolution: &Resolution| resolution.rejected.iter().any(|lost| lost.reason == Reason::Dependency);
    Ok(found.into_iter().min_by_key(|(_, resolution)| is_secondary(resolution)))
}

fn title(name: &Name, traced: &BTreeMap<Name, Traced>) -> String {
    let version = traced.get(name).and_then(|one| one.version.split('+').next());
    version.map_or_else(|| name.to_string(), |version| format!("{name} {version}"))
}

/// Which versions of it fit.
fn tried(own: &Candidates) -> String {
    let versions = BTreeSet::from_iter(own.offers.iter().map(Offer::public_version));
    match versions.is_empty() {
        true => format!("no build of {} fits", own.request),
        false => format!("{} fits this host as {}", own.request, text::list(versions.iter().rev())),
    }
}

/// The refusal where a request needs a package of which only a build that does not fit would do.
pub(super) fn unfit_dependency(solver: &Solver<'_>, round: &Round<'_>) -> Result<Option<Solved>> {
    let Some(query) = with_unfit_builds(solver, round)? else { return Ok(None) };
    let Answer::Found(traced) = solver.trace(&query)? else { return Ok(None) };
    let Some((chain, resolution)) = blame(round, &traced)? else { return Ok(None) };
    let (Some(first), Some(last)) = (chain.first(), chain.last()) else { return Ok(None) };
    let request = round.roots.described().remove(first).unwrap_or_else(|| requests_of(round.roots));
    let own = resolution.refusal();
    let mut error = Error::nothing_fits(format!("no release of {request} fits this host ({})", round.problem.host))
        .because(text::join(chain.iter().map(|name| title(name, &traced)), " needs "))
        .because_of(own.causes.iter().map(|cause| format!("{last} {cause}")))
        .because(tried(&round.candidates[last]));
    let has = |reason| resolution.rejected.iter().any(|rejected| rejected.reason == reason);
    if request != first.as_str() && chain.len() > 1 {
        error = error.hint(format!("allow an older {first}, and mlpkg steps back to one that fits"));
    }
    error.hints.extend(own.hints.into_iter().filter(|hint| !Command::is_repeated_in(hint)));
    Ok(Some(Solved::refused(
        error.hint(format!("`{}` shows how each build fares", Command::related("resolve", [last]))),
        has(Reason::Python),
    )))
}

pub(super) fn words_in(why: &str) -> impl Iterator<Item = &str> {
    why.split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
}

/// uv sees what the bystanders need as bare constraints, and cannot say whose they are.
fn needs_of_bystanders(round: &Round<'_>, words: &BTreeSet<&str>) -> Vec<String> {
    let mut lines = Vec::new();
    for bystander in &round.environment.installed {
        for needed in round.environment.active(&bystander.requires) {
            if words.contains(needed.name.as_ref()) && needed.version_or_url.is_some() {
                lines.push(format!("{} {} in the environment needs {needed}", bystander.name, bystander.version));
            }
        }
    }
    lines
}

pub(super) fn conflict(round: &Round<'_>, why: &str) -> Result<Error> {
    let words = BTreeSet::from_iter(words_in(why));
    let mut error = Error::nothing_fits(format!("no set of packages meets {}", requests_of(round.roots)))
        .because(plain(why))
        .because_of(needs_of_bystanders(round, &words));
    for (name, own) in round.candidates.iter().filter(|(name, _)| words.contains(name.as_str())) {
        if !own.resolve(&own.request)?.objections(|reason| reason > Reason::Variant).is_empty() {
            error = error.because(tried(own));
        }
        if round.lessons.open_ended.contains(name) {
            let objections = own.resolve(&own.request)?.objections(|reason| reason > Reason::Variant);
            error = error.because_of(objections.iter().map(|line| format!("{name} {line}")));
            let versions = text::list(own.found.package.versions());
            if !versions.is_empty() {
                error = error.hint(format!("the catalog has {name} {versions}"));
            }
        }
    }
    if round.environment.installed.is_empty() {
        return Ok(error.hint("check the names and loosen a version; `mlpkg search` lists the packages with a record"));
    }
    Ok(error.hint("name those installed packages too, so that they may move, or use a separate environment: --python new-env --create"))
}

/// Why the set has another build than `better`, which fits the host as well.
pub(super) fn outranked(round: &Round<'_>, picks: &Picks, better: &Choice) -> Option<String> {
    let release = better.release();
    let own = round
        .environment
        .active(release.python.iter().flat_map(|binding| binding.requires.iter().chain(&binding.caps)));
    for needed in own {
        if let Some(version) =
            round.version_in(picks, &Name::from(&needed.name)).filter(|version| !accepts(&needed, version))
        {
            return Some(format!("it needs {needed}, and the other packages come to {}", plain(&version)));
        }
    }
    for user in round.chosen(picks) {
        let requires = round.environment.active(&user.wheel.requires);
        if let Some(needed) =
            requires.iter().find(|one| Name::from(&one.name) == better.name && !accepts(one, &better.build()))
        {
            return Some(format!("{} {} needs {}", user.wheel.name, user.public_version(), plain(&needed.to_string())));
        }
    }
    None
}

/// The same, for a package that an ordinary one holds back. It takes a question to uv.
pub(super) fn held_by(solver: &Solver<'_>, round: &Round<'_>, name: &Name) -> Result<Option<String>> {
    let Answer::Found(traced) = solver.trace(&solver.query(round)?)? else { return Ok(None) };
    let users = traced
        .get(name)
        .map(|one| Vec::from_iter(one.needed_by.iter().map(|user| title(user, &traced))))
        .unwrap_or_default();
    Ok((!users.is_empty()).then(|| format!("it does not go with {}", text::list(users))))
}

fn one_line(why: &str) -> String {
    let line = text::join(plain(why).split_whitespace(), " ");
    let line = line.split(", we can conclude").next().unwrap_or_default().trim_start_matches("Because ");
    if line.chars().count() > LONGEST_REASON { format!("{line:.LONGEST_REASON$}…") } else { line.to_owned() }
}

/// A line for each package of which a wheel was passed over.
pub(super) fn passed_over(round: &Round<'_>, picks: &Picks) -> Vec<String> {
    let mut named = BTreeSet::new();
    let firsts = round.lessons.misfits_in_force().filter(|misfit| named.insert(&misfit.name));
    let describe = |Misfit { name, version, why, .. }: &Misfit| match round.version_in(picks, name) {
        Some(chosen) => format!("{name} {chosen}: {version} was passed over: {why}"),
        None => format!("{name} was left out: {why}"),
    };
    firsts.map(describe).collect()
}

/// A line for each named ordinary package that is older than its request allows.
pub(super) fn held_back(solver: &Solver<'_>, round: &Round<'_>, picks: &Picks) -> Result<Vec<String>> {
    let problem = round.problem;
    let is_free = |name: &Name| match picks.get(name) {
        _ if round.lessons.misfits_in_force().any(|misfit| misfit.name == *name) => false,
        Some(Pick::Listed(listed)) if solver.newest.borrow().get(name) == Some(&listed.version) => false,
        Some(Pick::Listed(listed)) => problem.earlier_versions.get(name) != Some(&listed.version),
        Some(Pick::Installed(_)) => problem.strategy.upgrade,
        _ => false,
    };
    let is_pinned = |text: &String| text.contains("==") && !text.contains('*');
    let free = round.roots.ordinary.iter().filter(|one| is_free(&Name::from(&one.name)));
    let mut query = solver.alone(free.map(ToString::to_string).filter(|text| !is_pinned(text)).collect());
    if query.requirements.is_empty() || problem.strategy.no_deps {
        return Ok(Vec::new());
    }
    query.constraints = round.roots.constraints.iter().map(ToString::to_string).collect();
    query.wheels_only.insert(":all:".to_owned());
    let mut lines = Vec::new();
    for (name, newest) in solver.trace(&query)?.found().unwrap_or_default() {
        let Some(version) = round.version_in(picks, &name) else { continue };
        if version.parse::<Version>()? >= newest.version.parse()? {
            continue;
        }
        let why = match tie_to_variant(round, picks, &name) {
            None if lines.len() < MAX_EXPLAINED => why_not(solver, round, &name, &newest.version)?,
            why => why,
        };
        let why = why.unwrap_or_else(|| NO_MATCH.to_owned());
        lines.push(format!("{name} {version}: {} is newer, and was passed over: {why}", newest.version));
    }
    Ok(lines)
}

/// For a companion that follows its framework to a vendor's index.
fn tie_to_variant(round: &Round<'_>, picks: &Picks, name: &Name) -> Option<String> {
    let vendor = catalog::vendors().iter().find(|vendor| vendor.companions.contains(name))?;
    let framework = round.chosen(picks).find(|offer| offer.wheel.name == vendor.framework)?;
    let build = format!("{} {}+{}", vendor.framework, framework.public_version(), framework.vendor_variant(vendor)?);
    round
        .lessons
        .from_vendor
        .contains(name)
        .then(|| format!("the {} index has no build of it for {build}", vendor.name))
}

fn why_not(solver: &Solver<'_>, round: &Round<'_>, name: &Name, version: &str) -> Result<Option<String>> {
    let pin = format!("{name}=={version}");
    if let Some(mut query) = with_unfit_builds(solver, round)? {
        query.requirements = vec![pin.clone()];
        if let Answer::Found(traced) = solver.trace(&query)?
            && let Some((chain, resolution)) = blame(round, &traced)?
        {
            let needed = text::join(
                chain.iter().skip_while(|one| *one == name).map(|one| title(one, &traced)),
                ", which needs ",
            );
            let objection = resolution.closest_objection().lines().next().unwrap_or_default();
            return Ok(Some(format!("it needs {needed}, which does not fit: {objection}")));
        }
    }
    let mut query = solver.query(round)?;
    query.requirements.push(pin);
    let Answer::Refused(why) = solver.trace(&query)? else { return Ok(None) };
    Ok(Some(match needs_of_bystanders(round, &words_in(&why).collect()).first() {
        Some(need) => format!("{}; {need}", one_line(&why)),
        None => one_line(&why),
    }))
}
