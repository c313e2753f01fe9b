//! The options that a hint keeps where it offers the user's command with another request.

use std::path::PathBuf;

use mlpkg_index::{
    hint::{self, Argument},
    text,
};

use super::{Build, Command, EnvironmentArgs, HostArgs};

fn options(environment: &EnvironmentArgs, host: &HostArgs, build: Build, specs: &[PathBuf]) -> Vec<Argument> {
    let EnvironmentArgs { python, r_lib, r, rscript, prefix } = environment;
    let paths = [("python", python), ("r-lib", r_lib), ("rscript", rscript), ("prefix", prefix), ("host", &host.host)];
    let mut options = Vec::new();
    for (name, path) in paths {
        options.extend(path.iter().map(|path| hint::option(name, path.display())));
    }
    if *r {
        options.push(hint::switch("r"));
    }
    if !host.gpu.is_empty() {
        let names = host.gpu.iter().map(|gpu| gpu.0.as_ref().map_or_else(|| "none".to_owned(), ToString::to_string));
        options.push(hint::option("gpu", text::join(names, ",")));
    }
    options.extend(host.driver.iter().map(|driver| hint::option("driver", driver)));
    options.extend(specs.iter().map(|spec| hint::option("spec", spec.display())));
    match build {
        Build::Auto => {}
        Build::Never => options.push(hint::option("build", "never")),
        Build::Always => options.push(hint::option("build", "always")),
    }
    options
}

impl Command {
    pub(crate) fn tell_hints(&self) {
        match self {
            Self::Install(args) => {
                let mut kept = options(&args.environment, &args.host, args.build, &args.building.spec);
                if args.create {
                    kept.push(hint::switch("create"));
                }
                if args.dry_run {
                    kept.push(hint::switch("dry-run"));
                }
                hint::set_running("install", kept);
            }
            Self::Resolve(args) => {
                // A host file describes a machine that this one may not be able to install for.
                let name = if args.host.host.is_some() { "resolve" } else { "install" };
                hint::set_running(name, options(&args.environment, &args.host, args.build, &args.spec));
            }
            Self::Add(_) | Self::Lock(_) => hint::set_running("add", Vec::new()),
            _ => {}
        }
    }
}
