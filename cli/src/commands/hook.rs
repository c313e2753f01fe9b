//! `hook`.

use mlpkg_client::{Reporter, Session, r::hook};
use mlpkg_index::Result;

use crate::{args::HookCommand, terminal::Terminal};

pub(super) fn run(HookCommand::R { remove, project, rscript }: HookCommand, terminal: &Terminal) -> Result<()> {
    let hooked = hook::set(project.as_deref(), rscript.as_deref(), remove)?;
    let file = hooked.file.display();
    terminal.result(&hooked, || {
        vec![match (remove, hooked.changed) {
            (false, true) => {
                format!("Hooked {file}: in new R sessions, install.packages() gets mlpkg's packages from mlpkg")
            }
            (false, false) => format!("{file} is already hooked"),
            (true, true) => format!("Took the hook out of {file}"),
            (true, false) => format!("{file} has no hook"),
        }]
    })?;
    hooked.warnings.iter().for_each(|warning| terminal.warn(warning));
    Ok(())
}

pub(super) fn r_packages(names: &[String], terminal: &Terminal) -> Result<()> {
    let names: Vec<_> = names.iter().filter_map(|name| name.parse().ok()).collect();
    let known = hook::packages(&Session::new(terminal)?, &names)?;
    terminal.result(&known, || known.iter().map(|(in_r, own)| format!("{in_r} {own}")).collect())
}
