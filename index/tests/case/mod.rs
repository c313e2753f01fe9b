//! Records and hosts for the resolver's tests, written as JSON.
#![allow(dead_code, reason = "each test program uses a part")]

use std::collections::BTreeSet;

use mlpkg_index::{
    Ecosystem, Host, HostOverrides, Os, Package, Sha256, Toolchain,
    resolve::{BuildPolicy, Environment, Installed, Needs, Resolution, Situation, resolve},
};
use serde_json::{Value, json};

pub(crate) fn merged(mut base: Value, changes: Value) -> Value {
    for (key, value) in changes.as_object().unwrap() {
        base[key] = value.clone();
    }
    base
}

pub(crate) fn artifact(origin: Value) -> Value {
    json!([{"file": "a.whl", "size": 1, "sha256": Sha256::of(""), "origin": origin}])
}

pub(crate) fn release(version: &str, variant: &str, changes: Value) -> Value {
    let platform = json!({"os": "linux", "arch": "x86_64"});
    merged(
        json!({"version": version, "variant": variant, "platform": platform, "facts": {}, "artifacts": artifact(json!("blob"))}),
        changes,
    )
}

pub(crate) fn kernels(fatbins: Value) -> Value {
    json!({"needs": ["libcuda.so.1"], "kernels": [{"file": "lib.so", "fatbins": fatbins}]})
}

pub(crate) fn cuda(version: &str, variant: &str, group: Value) -> Value {
    release(version, variant, json!({"facts": kernels(json!([merged(json!({"count": 10}), group)]))}))
}

pub(crate) fn binding(changes: Value) -> Value {
    json!({"python": merged(json!({"distribution": "demo", "tags": ["py3-none"], "imports": []}), changes)})
}

#[derive(Default)]
pub(crate) struct Case {
    pub(crate) record: Value,
    pub(crate) environment: Option<Environment>,
    pub(crate) missing_clients: BTreeSet<Ecosystem>,
    pub(crate) build: BuildPolicy,
    pub(crate) toolchain: Toolchain,
    pub(crate) needs: Needs,
}

impl Case {
    pub(crate) fn of(releases: impl IntoIterator<Item = Value>) -> Self {
        Self {
            record: json!({"format": 1, "name": "demo", "summary": "", "releases": Vec::from_iter(releases)}),
            ..Self::default()
        }
    }

    pub(crate) fn resolve(&self, request: &str, host: Value) -> Resolution {
        let host = merged(json!({"glibc": "2.31", "python": "3.11.7"}), host).to_string();
        let host =
            HostOverrides::parse(host.as_bytes()).unwrap().apply(Host::bare(Os::Linux, "x86_64".parse().unwrap()));
        let Self { environment, missing_clients, build, toolchain, needs, .. } = self;
        let situation = Situation {
            host: &host,
            environment: environment.as_ref(),
            missing_clients,
            build: *build,
            toolchain,
            needs: *needs,
        };
        resolve(&request.parse().unwrap(), &Package::from_json(self.record.to_string().as_bytes()).unwrap(), situation)
            .unwrap()
    }

    /// The build and the code that each GPU runs, or the reasons.
    pub(crate) fn outcome(&self, request: &str, host: Value) -> String {
        let resolution = self.resolve(request, host);
        let words: Vec<String> = match &resolution.selected {
            Some(choice) => [choice.build()]
                .into_iter()
                .chain(choice.gpus.iter().filter_map(|gpu| Some(gpu.runs?.to_string())))
                .collect(),
            None => resolution.rejected.iter().map(|rejected| rejected.reason.to_string()).collect(),
        };
        words.join(" ")
    }
}

pub(crate) fn gpu(sm: u32, driver: &str) -> Value {
    json!({"gpus": [sm], "driver": driver})
}

pub(crate) fn holding(change: impl FnOnce(&mut Installed)) -> Option<Environment> {
    let mut other = Installed {
        name: "other".parse().unwrap(),
        version: "3.0".to_owned(),
        build: None,
        variant: None,
        requires: Vec::new(),
        cuda_major: None,
        libraries: BTreeSet::new(),
        built_against: Default::default(),
    };
    change(&mut other);
    let markers = json!({
        "implementation_name": "cpython", "implementation_version": "3.11.7", "os_name": "posix", "platform_machine": "x86_64",
        "platform_python_implementation": "CPython", "platform_release": "", "platform_system": "Linux", "platform_version": "",
        "python_full_version": "3.11.7", "python_version": "3.11", "sys_platform": "linux",
    });
    Some(Environment::new(serde_json::from_str(&markers.to_string()).unwrap(), vec![other]))
}
