//! `catalog`.

use std::collections::BTreeSet;

use mlpkg_client::catalog::{self, Generated};
use mlpkg_index::{Error, Name, Request, Result, Version, VersionRequest, text};
use mlpkg_registry::Location;
use mlpkg_sources::Sources;
use serde_json::json;

use super::registry::DEFAULT_DAYS;
use crate::{args::catalog::CatalogCommand, terminal::Terminal};

pub(super) fn run(command: CatalogCommand, terminal: &Terminal) -> Result<()> {
    let sources = &Sources::new(terminal, false)?;
    match command {
        CatalogCommand::Generate { names, folders, check, recipes_only, remeasure } => {
            let options = catalog::Options { only: names, check, recipes_only, remeasure };
            report(&catalog::generate(sources, &folders.specs, &folders.out, &options)?, check, terminal)
        }
        CatalogCommand::Add { release, registry: Some(registry), keys: Some(keys), more, .. } => {
            let ((name, version), registry, keys) =
                (one_release(&release)?, registry.parse::<Location>()?, more.beside(keys));
            let expires = keys.default_expiry(&registry, DEFAULT_DAYS);
            let added = catalog::add_to_registry(sources, &registry, &keys, expires, &name, &version)?;
            let builds =
                BTreeSet::from_iter(added.iter().map(|one| (one.variant.to_string(), one.platform.to_string())));
            let listed = builds.iter().map(|(variant, platform)| json!({"name": name, "version": version, "variant": variant, "platform": platform}));
            terminal.result(&json!({"added": Vec::from_iter(listed)}), || match builds.is_empty() {
                true => vec![format!("{registry} has {name} {version} already")],
                false => builds
                    .iter()
                    .map(|(variant, platform)| format!("Added {name} {version}+{variant} for {platform}"))
                    .collect(),
            })
        }
        CatalogCommand::Add { release, folders, .. } => {
            let (name, version) = one_release(&release)?;
            if !folders.specs.is_dir() {
                return Err(Error::usage(format!("there is no folder {}", folders.specs.display()))
                    .hint("run it in a clone of mlpkg, or name a registry of your own with --registry and --keys"));
            }
            report(&catalog::add(sources, &folders.specs, &folders.out, &name, &version)?, false, terminal)
        }
    }
}

fn one_release(text: &str) -> Result<(Name, Version)> {
    match text.replace("==", "@").parse()? {
        Request { name, version: Some(VersionRequest::Prefix(version)), variant } if variant == Default::default() => {
            Ok((name, version))
        }
        _ => Err(Error::usage(format!("`{text}` is not one release"))
            .hint("give NAME@VERSION; all its variants are measured")),
    }
}

fn report(generated: &[Generated], check: bool, terminal: &Terminal) -> Result<()> {
    terminal.result(&generated, || {
        let describe = |Generated { file, releases, recipes, changed }: &Generated| {
            let state = match (changed, check) {
                (false, _) => "unchanged",
                (true, true) => "out of date",
                (true, false) => "written",
            };
            format!("{}: {releases} releases, {recipes} recipes, {state}", file.display())
        };
        generated.iter().map(describe).collect()
    })?;
    let stale =
        Vec::from_iter(generated.iter().filter(|record| check && record.changed).map(|record| record.file.display()));
    if stale.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!("the specs no longer give {}", text::list(stale)))
        .hint("run `mlpkg catalog generate --remeasure`"))
}
