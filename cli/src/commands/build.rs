//! `build`.

use indicatif::HumanBytes;
use mlpkg_client::{build, matrix};
use mlpkg_index::{Error, Request, Result};
use mlpkg_system::Reporter;
use serde_json::json;

use super::{machine_for, sources_with};
use crate::{
    args::BuildArgs,
    terminal::{Terminal, table},
};

pub(super) fn build(args: BuildArgs, terminal: &Terminal) -> Result<()> {
    let requests = args.requests.iter().map(|text| text.parse()).collect::<Result<Vec<Request>>>()?;
    let mut sources = sources_with(&args.building.spec, args.network.offline, terminal)?;
    sources.no_cache = args.no_cache;
    let machine = machine_for(&args.host, terminal)?;
    if args.matrix {
        let lacking =
            matrix::matrix(&sources, &machine, &requests, args.registry.as_deref(), args.base_python.as_deref())?;
        return show_matrix(&lacking, terminal);
    }
    let [request] = &requests[..] else {
        return Err(Error::usage("`build` takes one request").hint("an add-on's framework follows --against"));
    };
    let options = build::Options {
        out: args.out,
        from: args.building.from,
        against: args.against.map(|text| text.parse()).transpose()?,
        base_python: args.base_python,
        yes: args.building.yes,
        jobs: args.building.jobs,
    };
    let written = build::build(&sources, &machine, request, &options)?;
    terminal.result(&written, || vec![format!("Wrote {} ({})", written.file.display(), HumanBytes(written.size))])?;
    for warning in &written.warnings {
        terminal.warn(warning);
    }
    Ok(())
}

fn show_matrix(lacking: &[matrix::Lacking], terminal: &Terminal) -> Result<()> {
    if lacking.is_empty() {
        terminal.status("Every variant that has a recipe has a binary.");
    }
    terminal.result(&json!({"include": lacking}), || {
        table(lacking.iter().map(|entry| {
            let minutes = entry.minutes.map(|minutes| format!("{minutes} min")).unwrap_or_default();
            [entry.request.clone(), minutes, if entry.verified { "" } else { "unverified" }.to_owned()]
        }))
    })
}
