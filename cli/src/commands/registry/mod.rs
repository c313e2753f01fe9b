//! `registry …` and `mirror`.

mod change;
pub(super) mod mirror;
mod read;
mod trust;

use self::change::Signing;
use jiff::Timestamp;
use mlpkg_index::{Result, hint};
use mlpkg_registry::{
    roots::{self, Rotation},
    serve::Identity,
};
use mlpkg_sources::registries::Addition;

use crate::{
    args::registry::{RegistryCommand, SigningArgs},
    terminal::Terminal,
};

pub(super) use self::change::DEFAULT_DAYS;

fn moment(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

pub(super) fn run(command: RegistryCommand, terminal: &Terminal) -> Result<()> {
    let signing = |args| Signing::new(args, terminal);
    match command {
        RegistryCommand::Init(args) => signing(args)?.init(),
        RegistryCommand::Publish { signing: args, paths, variant, spec } => {
            signing(args)?.publish(&paths, variant, spec)
        }
        RegistryCommand::Refresh(args) => signing(args)?.refresh(),
        RegistryCommand::Yank { signing: args, request, reason, undo } => {
            signing(args)?.yank(&request.parse()?, Some(reason.as_str()).filter(|_| !undo))
        }
        RegistryCommand::Remove { registry, request: Some(request), keys: Some(keys), more, expires, .. } => {
            signing(SigningArgs { registry, keys, more, expires })?.remove(&request.parse()?)
        }
        RegistryCommand::Rotate { signing: args, finish: true, .. } => signing(args)?.rotate(None),
        RegistryCommand::Rotate { signing: args, role, count, threshold, add, .. } => {
            let count = count.map(usize::from);
            let threshold = threshold.map(usize::from);
            let roles = role.iter().map(|role| role.to_lowercase()).collect();
            signing(args)?.rotate(Some(Rotation { roles, count, threshold, add, revoke: Vec::new() }))
        }
        RegistryCommand::Revoke { signing: args, ids } => {
            signing(args)?.rotate(Some(Rotation { revoke: ids, ..Rotation::default() }))
        }
        RegistryCommand::Sign { file, keys } => {
            let root = roots::sign(&file, &keys)?;
            terminal.result(&serde_json::json!({"root": root}), || {
                let next = format!(
                    "Signed. Put {} back, and finish the rotation as `{}` tells.",
                    file.display(),
                    hint::Command::finish_rotation()
                );
                read::describe_root(&root).into_iter().chain([next]).collect()
            })
        }
        RegistryCommand::Serve { registry, listen, token_file, name, url } => {
            read::serve(&registry, listen, Identity { name, url }, token_file, terminal)
        }
        RegistryCommand::Check { registry, access, warn_within } => {
            read::check(&access.to(registry), warn_within, terminal)
        }
        RegistryCommand::Gc { registry, older_than, dry_run, keys: _ } => {
            change::gc(registry, older_than, dry_run, terminal)
        }
        RegistryCommand::List { registry: Some(registry), access } => read::list(&access.to(registry), terminal),
        RegistryCommand::List { registry: None, .. } => trust::list(terminal),
        RegistryCommand::Add { name, location, root, extends_catalog, token_file, site } => {
            let location = location.parse()?;
            trust::add(&Addition { name, location, root, token_file, extends_catalog, for_site: site }, terminal)
        }
        RegistryCommand::Remove { registry, site, .. } => trust::remove(&registry, site, terminal),
    }
}
