//! `hook`.

use std::path::Path;

use mlpkg_client::{pip_hook, r_hook};
use mlpkg_index::{Request, Result, text};
use mlpkg_sources::Sources;
use mlpkg_system::Reporter;

use super::machine_for;
use crate::{
    args::project::{HookCommand, PipHookArgs},
    terminal::Terminal,
};

pub(super) fn run(command: HookCommand, terminal: &Terminal) -> Result<()> {
    match command {
        HookCommand::Pip(args) => pip(&args, terminal),
        HookCommand::R { remove, project, rscript } => r(project.as_deref(), rscript.as_deref(), remove, terminal),
    }
}

fn pip(args: &PipHookArgs, terminal: &Terminal) -> Result<()> {
    let requests = args.requests.iter().map(|text| text.parse()).collect::<Result<Vec<Request>>>()?;
    let sources = Sources::new(terminal, args.network.offline)?;
    let machine = machine_for(&args.host, terminal)?;
    let python = args.python.as_deref();
    let (hooked, installer) = match &args.project {
        Some(folder) => (pip_hook::hook_project(&sources, &machine, folder, python, &requests, args.remove)?, "uv"),
        None => (pip_hook::hook_environment(&sources, &machine, python, &requests, args.remove)?, "pip"),
    };
    let files = text::join(hooked.files.iter().map(|file| file.display()), " and ");
    terminal.result(&hooked, || {
        let title = match (args.remove, hooked.changed) {
            (false, true) => format!("Hooked {files}"),
            (false, false) => format!("{files} is already hooked"),
            (true, true) => format!("Took the hook out of {files}"),
            (true, false) => format!("{files} has no hook"),
        };
        let lists = [
            (format!("{installer} will take"), text::list(&hooked.chooses)),
            (
                format!("{installer} will refuse these, which need more than a version and so `install`:"),
                text::list(&hooked.needs_mlpkg),
            ),
            (
                format!("{installer} will refuse these, of which no release fits this host:"),
                text::list(&hooked.nothing_fits),
            ),
        ];
        let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
        std::iter::once(title).chain(lists.map(|(start, list)| format!("  {start} {list}"))).collect()
    })?;
    for warning in &hooked.warnings {
        terminal.warn(warning);
    }
    Ok(())
}

fn r(project: Option<&Path>, rscript: Option<&Path>, remove: bool, terminal: &Terminal) -> Result<()> {
    let hooked = r_hook::set(project, rscript, remove)?;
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
    for warning in &hooked.warnings {
        terminal.warn(warning);
    }
    Ok(())
}

pub(super) fn r_packages(names: &[String], terminal: &Terminal) -> Result<()> {
    let names: Vec<_> = names.iter().filter_map(|name| name.parse().ok()).collect();
    let known = r_hook::packages(&Sources::new(terminal, false)?, &names)?;
    terminal.result(&known, || known.iter().map(|(in_r, own)| format!("{in_r} {own}")).collect())
}
