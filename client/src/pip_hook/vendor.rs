//! The builds of a vendor's index that pip is to take. Only those very files come from there.

use mlpkg_index::{Artifact, Host, Name, Origin, Request, Result, Vendor, WheelName, catalog};
use mlpkg_sources::{Sources, vendor};
use mlpkg_system::{python::Interpreter, secret};

use super::rule::Rule;
use crate::solve::{Dependency, Problem, Scope, Solved, Wanted, solve};

/// The vendor's files among what `requests` come to. `None` where they come to nothing.
fn files(
    sources: &Sources<'_>,
    python: &Interpreter,
    host: &Host,
    requests: &[String],
    scope: Scope,
) -> Result<Option<Vec<Artifact>>> {
    let wanted = Wanted::parse(requests, ".".as_ref())?;
    let Solved::Found(solution) = solve(sources, &Problem::new(&wanted, host.clone(), scope, Some(python)))? else {
        return Ok(None);
    };
    let of_packages = solution.packages.iter().filter_map(|package| package.resolved.release.vendor_file());
    let all = of_packages.chain(solution.dependencies.iter().filter_map(Dependency::artifact));
    Ok(Some(all.filter(|file| matches!(file.origin, Origin::Vendor(_))).cloned().collect()))
}

/// Where the best build of a framework is its vendor's, these take the place of the rules for its names.
pub(super) fn replace_rules(
    sources: &Sources<'_>,
    python: &Interpreter,
    host: &Host,
    requests: &[Request],
    rules: &mut Vec<Rule>,
) -> Result<()> {
    for vendor in catalog::vendors() {
        for rule in rules_of(vendor, sources, python, host, requests)? {
            rules.retain(|earlier| earlier.distribution != rule.distribution);
            rules.push(rule);
        }
    }
    Ok(())
}

fn rules_of(
    vendor: &Vendor,
    sources: &Sources<'_>,
    python: &Interpreter,
    host: &Host,
    requests: &[Request],
) -> Result<Vec<Rule>> {
    let named = |name: &Name| requests.iter().find(|request| request.name == *name).map(ToString::to_string);
    let request = |name: &Name| named(name).unwrap_or_else(|| name.to_string());
    let mut together = vec![request(&vendor.framework)];
    together.extend(vendor.companions.iter().filter_map(named));
    if matches!(vendor::setting(sources, vendor)?, vendor::Setting::Off(_))
        || files(sources, python, host, &together[..1], Scope::Records)?.is_none_or(|files| files.is_empty())
    {
        return Ok(Vec::new());
    }
    let mut all = files(sources, python, host, &together, Scope::Known)?.unwrap_or_default();
    let names = all.iter().filter_map(|file| file.file.as_str().parse::<WheelName>().ok());
    let Some(framework) = Vec::from_iter(names).into_iter().find(|name| name.distribution == vendor.framework) else {
        return Ok(Vec::new());
    };
    let mut rules = Vec::new();
    for companion in &vendor.companions {
        let pair = [format!("{}=={}", vendor.framework, framework.version), request(companion)];
        match files(sources, python, host, &pair, Scope::Known)? {
            Some(files) => all.extend(files),
            None => rules.push(Rule::refusing(companion)),
        }
    }
    for file in all {
        let mut url = vendor::url_of(sources, &file)?;
        if !secret::in_urls(url.as_str()).is_empty() {
            let name = &vendor.name;
            sources
                .reporter
                .warn(&format!("the hook leaves out the {name} index, as others could read the secret in its URL"));
            return Ok(Vec::new());
        }
        if !vendor::lacks_hash(&file) {
            url.set_fragment(Some(&format!("sha256={}", file.sha256)));
        }
        rules.push(Rule::for_file(&file.file.as_str().parse()?, url.into())?);
    }
    Ok(rules)
}
