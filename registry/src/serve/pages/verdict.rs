//! What the machine that a visitor describes would get of a package, or why nothing.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{
    Dotted, Error, GpuArch, Host, HostOverrides, Name, Package, Release, Request, Result, Toolchain,
    cuda::Driver,
    hint::{self, Argument, Command},
    resolve::{self, Action, BuildPolicy, Environment, Needs, Reason, Resolution, Situation},
};
use mlpkg_system::python::foreign;
use serde_json::{Value, json};

use crate::serve::listing::Listing;

/// Markers need some Python.
const USUAL_PYTHON: [u32; 2] = [3, 12];

/// The form, as it was filled in.
pub(super) struct Machine {
    host: Host,
    /// The flags that describe it to `install`.
    flags: Vec<Argument>,
}

impl Machine {
    pub(super) fn read(form: &BTreeMap<String, String>, platform: &str) -> Result<Self> {
        let field = |key: &str| {
            let value = form.get(key)?;
            (!["", "any", "none"].contains(&value.to_lowercase().as_str())).then_some(value)
        };
        let (os, arch) = platform.split_once('-').ok_or_else(|| Error::usage("a platform reads as linux-x86_64"))?;
        let mut stated = HostOverrides::default();
        let gpu = field("gpu").map(|name| name.parse::<GpuArch>()).transpose()?;
        stated.set_gpus(gpu.as_slice());
        let mut flags = vec![hint::option("gpu", field("gpu").map_or("none", String::as_str))];
        if let Some(driver) = field("driver").map(|text| Driver::parse_version(text)).transpose()? {
            flags.push(hint::option("driver", &driver));
            stated.set_driver(driver);
        }
        let mut host = stated.apply(Host::bare(os.parse()?, arch.parse()?));
        host.python = field("python").map(|text| text.parse()).transpose()?;
        Ok(Self { host, flags })
    }
}

/// Into a new directory, so that it works anywhere.
pub(super) fn install_command(name: &Name, has_python: bool) -> Command {
    let command = Command::new("install", [name]);
    match has_python {
        true => command.with([hint::option("python", format!("{name}-env")), hint::switch("create")]),
        false => command.with([hint::option("prefix", format!("{name}-sdk"))]),
    }
}

struct Judge<'a> {
    listing: &'a Listing,
    host: &'a Host,
    /// Why no build meets a requirement. There is none for one that is met, or is still being judged.
    objections: BTreeMap<String, Option<String>>,
}

impl Judge<'_> {
    fn resolve(&mut self, request: &Request, package: &Package) -> Result<Resolution> {
        let python = self.host.python.clone().unwrap_or_else(|| Dotted::new(&USUAL_PYTHON));
        let markers = foreign::markers(&Host { python: Some(python), ..self.host.clone() })?;
        let mut environment = Environment::new(markers, Vec::new());
        let asked = package.releases.iter().filter(|release| request.allows(&release.version));
        for needed in
            environment.active(asked.flat_map(|release| &release.python).flat_map(|binding| &binding.requires))
        {
            if let Some(why) = self.objection(&needed)? {
                environment.unmeetable.push((needed, why));
            }
        }
        let situation = Situation {
            host: self.host,
            // An add-on's framework is another request's business.
            environment: package.framework().is_none().then_some(&environment),
            missing_clients: &BTreeSet::new(),
            build: BuildPolicy::Auto,
            toolchain: &Toolchain::assumed(),
            needs: Needs::default(),
        };
        resolve::resolve(request, package, situation)
    }

    fn objection(&mut self, needed: &pep508_rs::Requirement) -> Result<Option<String>> {
        let Some(package) = self.listing.package(&Name::from(&needed.name)) else { return Ok(None) };
        let key = needed.to_string();
        if !self.objections.contains_key(&key) {
            self.objections.insert(key.clone(), None);
            let resolution = self.resolve(&Request::of_requirement(needed), package)?;
            if resolution.selected.is_none() {
                self.objections.insert(key.clone(), Some(resolution.closest_objection().to_owned()));
            }
        }
        Ok(self.objections[&key].clone())
    }
}

/// A command is offered only once it has been seen to fit.
fn next_steps(judge: &Judge<'_>, package: &Package, refused: &Resolution, command: &Command) -> Result<Vec<Value>> {
    let mut steps = Vec::new();
    let met = |reason| refused.rejected.iter().any(|rejected| rejected.reason == reason);
    for (reason, text) in [(Reason::Driver, "Upgrade the NVIDIA driver."), (Reason::Python, "Choose another Python.")] {
        if met(reason) {
            steps.push(json!({"text": text}));
        }
    }
    let on_cpu = &judge.host.without_gpus();
    let mut on_cpu = Judge { listing: judge.listing, host: on_cpu, objections: BTreeMap::new() };
    if judge.host.has_gpu() && on_cpu.resolve(&Request::bare(package.name.clone()), package)?.selected.is_some() {
        let command = command.clone().with([hint::option("gpu", "none")]);
        steps.push(json!({"text": "To run it on the CPU instead:", "command": command.to_string()}));
    }
    if !judge.host.has_gpu() && package.offers_gpu() {
        steps.push(json!({"text": "It has builds for GPUs. Name yours above."}));
    }
    steps.push(json!({"text": "Ask the operator of this registry to publish a build for this machine."}));
    Ok(steps)
}

/// With the binary that it would get.
pub(super) fn verdict(listing: &Listing, package: &Package, machine: &Machine) -> Result<(Value, Option<Release>)> {
    let host = &machine.host;
    let mut command = install_command(&package.name, package.has_python());
    if package.has_python() {
        command = command.with(host.python.iter().map(|python| hint::option("base-python", python)));
    }
    let command = command.with(machine.flags.clone());
    let mut judge = Judge { listing, host, objections: BTreeMap::new() };
    let resolution = judge.resolve(&Request::bare(package.name.clone()), package)?;
    let Some(choice) = &resolution.selected else {
        let steps = next_steps(&judge, package, &resolution, &command)?;
        return Ok((json!({"host": host.to_string(), "reasons": resolution.refusal().causes, "steps": steps}), None));
    };
    let binary = match &choice.action {
        Action::Binary { release, .. } => Some((**release).clone()),
        Action::Build(_) => None,
    };
    let verdict = json!({
        "host": host.to_string(), "build": choice.build(), "accelerator": choice.accelerator.to_string(),
        "is_built": binary.is_none(), "is_in_doubt": choice.doubt.is_some(), "command": command.to_string(),
        "notes": Vec::from_iter(choice.passed_over.iter().chain(&resolution.warnings)),
    });
    Ok((verdict, binary))
}
