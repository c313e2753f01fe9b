//! `registry …`.

use mlpkg_client::{Home, Reporter, Session, publish, settings};
use mlpkg_index::{Context, Result};
use mlpkg_registry::{Location, Publisher};
use serde_json::json;

use crate::{
    args::{RegistryCommand, SigningArgs},
    terminal::{Terminal, table},
};

fn expiry(signing: &SigningArgs) -> String {
    format!("Signed until {}; `mlpkg registry refresh` extends that.", signing.expires.strftime("%Y-%m-%d %H:%M UTC"))
}

pub(super) fn run(command: RegistryCommand, terminal: &Terminal) -> Result<()> {
    match command {
        RegistryCommand::Init(signing) => {
            let root = mlpkg_registry::init(&signing.registry, &signing.keys, signing.expires)
                .context(|| "cannot make the registry")?;
            terminal.result(&json!({"root": root.to_string_lossy(), "expires": signing.expires}), || {
                vec![
                    format!("Made the registry {}. Give its users {}.", signing.registry.display(), root.display()),
                    format!("Keep {} private, and back it up.", signing.keys.display()),
                    expiry(&signing),
                ]
            })
        }
        RegistryCommand::Publish { signing, paths, variant, spec } => {
            let options = publish::Options { keys: signing.keys.clone(), variant, spec, expires: signing.expires };
            let published = publish::publish(&Session::new(terminal)?, &signing.registry, &paths, &options)?;
            terminal.result(&json!({"published": published, "expires": signing.expires}), || {
                let lines = published.iter().map(|release| {
                    let verb = if release.new { "Published" } else { "Already published:" };
                    let what = if release.action == "build" { "the recipe of " } else { "" };
                    let publish::Published { name, version, variant, platform, .. } = release;
                    format!("{verb} {what}{name} {version}+{variant} for {platform}")
                });
                lines.chain([expiry(&signing)]).collect()
            })
        }
        RegistryCommand::Refresh(signing) => {
            Publisher::open(&signing.registry, &signing.keys)?.commit(signing.expires)?;
            terminal.result(&json!({"expires": signing.expires}), || vec![expiry(&signing)])
        }
        RegistryCommand::Add { name, location, root, extends_catalog } => {
            let location: Location = location.parse()?;
            settings::add_registry(&Session::new(terminal)?, &name, &location, &root, extends_catalog)?;
            let report = json!({"name": name, "location": location.to_string(), "extends_catalog": extends_catalog});
            terminal.result(&report, || vec![format!("Added the registry {name} at {location}")])
        }
        RegistryCommand::List => list(terminal),
        RegistryCommand::Remove { name } => {
            settings::remove_registry(&Home::locate()?, &name)?;
            terminal.result(&json!({"removed": name}), || vec![format!("Removed the registry {name}")])
        }
    }
}

fn list(terminal: &Terminal) -> Result<()> {
    let (mut report, mut rows) = (Vec::new(), Vec::new());
    for trusted in settings::registries(&Home::locate()?)? {
        let location = trusted.location()?.to_string();
        report.push(json!({"name": trusted.name, "location": location, "extends_catalog": trusted.extends_catalog}));
        rows.push([
            trusted.name.to_string(),
            location,
            if trusted.extends_catalog { "extends the catalog" } else { "" }.to_owned(),
        ]);
    }
    if rows.is_empty() {
        terminal.status("No registry is added; the built-in catalog is in use.");
    }
    terminal.result(&json!({"registries": report}), || table(rows))
}
