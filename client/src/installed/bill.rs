//! `list --format cyclonedx`: a bill of materials in CycloneDX 1.6. The same environment gives the same bytes.

use std::collections::BTreeMap;

use mlpkg_environment::Kind;
use mlpkg_index::{Artifact, Component, Name, Origin, Sha256, WheelName};
use serde_json::{Value, json};

use super::Listed;

/// What a bill says of one distribution, beyond what `list` does.
#[derive(Debug, Default)]
pub(crate) struct Materials {
    pub(super) licence: Option<String>,
    pub(super) origin: Option<Origin>,
    pub(super) requires: Vec<Name>,
    pub(super) closure: Vec<Component>,
    /// Its shared libraries, by their path in the environment.
    pub(super) native_files: Vec<(String, Sha256)>,
}

fn hashes(hash: Sha256) -> Value {
    json!([{"alg": "SHA-256", "content": hash}])
}

/// A mirror's file no longer tells where it came from, but a wheel's name does.
fn component(
    name: &str,
    version: &str,
    file: &str,
    hash: Sha256,
    origin: Option<&Origin>,
    licence: Option<&String>,
) -> Value {
    let mut own = json!({
        "type": "library", "bom-ref": format!("{name}@{version}"), "name": name, "version": version, "hashes": hashes(hash),
        "properties": [{"name": "mlpkg:file", "value": file}],
    });
    match (origin, file.parse::<WheelName>()) {
        (Some(Origin::Upstream(purl)), _) => own["purl"] = purl.to_string().into(),
        (_, Ok(wheel)) => {
            own["purl"] = format!("pkg:pypi/{}@{}", wheel.distribution, wheel.version).replace('+', "%2B").into()
        }
        _ => {}
    }
    if let Some(licence) = licence {
        own["licenses"] = json!([{"license": {"name": licence}}]);
    }
    own
}

pub fn bill_of_materials(listed: &[Listed]) -> Value {
    let version_of =
        |one: &Listed| one.variant.as_ref().map_or(one.version.clone(), |variant| format!("{}+{variant}", one.version));
    let reference = |one: &Listed| format!("{}@{}", one.name, version_of(one));
    let installed =
        |name: &Name| listed.iter().find(|other| other.name == *name || other.distribution == name.as_str());
    let mut components = BTreeMap::new();
    let mut graph = BTreeMap::new();
    for one @ Listed { materials, .. } in listed {
        let users = listed.iter().flat_map(|user| &user.materials.closure);
        let licence = materials
            .licence
            .as_ref()
            .or_else(|| users.filter(|part| part.name == one.name).find_map(|part| part.licence.as_ref()));
        let mut own =
            component(one.name.as_str(), &version_of(one), &one.file, one.sha256, materials.origin.as_ref(), licence);
        let files = materials
            .native_files
            .iter()
            .map(|(path, hash)| json!({"type": "file", "name": path, "hashes": hashes(*hash)}));
        own["components"] = files.collect();
        components.insert(reference(one), own);

        let needs: &mut std::collections::BTreeSet<String> = graph.entry(reference(one)).or_default();
        needs.extend(materials.requires.iter().filter_map(installed).map(reference));
        for part in &materials.closure {
            let Some(Artifact { file, sha256, origin, .. }) = part.artifacts.first() else { continue };
            match installed(&part.name).filter(|found| part.is_distribution && found.target == one.target) {
                Some(found) => needs.insert(reference(found)),
                None if part.is_distribution && one.target == Kind::Python => continue,
                None => {
                    let own = component(
                        part.name.as_str(),
                        &part.version.to_string(),
                        file.as_str(),
                        *sha256,
                        Some(origin),
                        part.licence.as_ref(),
                    );
                    components.entry(format!("{}@{}", part.name, part.version)).or_insert(own);
                    needs.insert(format!("{}@{}", part.name, part.version))
                }
            };
        }
    }
    json!({
        "bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1,
        "metadata": {"tools": {"components": [{"type": "application", "name": "mlpkg", "version": env!("CARGO_PKG_VERSION")}]}},
        "components": Vec::from_iter(components.into_values()),
        "dependencies": Vec::from_iter(graph.into_iter().map(|(own, needs)| json!({"ref": own, "dependsOn": needs}))),
    })
}

impl Materials {
    pub(super) fn of(resolved: Option<&mlpkg_environment::ResolvedPackage>) -> Self {
        Self {
            licence: resolved.and_then(|own| own.release.licence.clone()),
            origin: resolved.and_then(|own| Some(own.release.artifacts.first()?.origin.clone())),
            closure: resolved.map(|own| own.closure.clone()).unwrap_or_default(),
            ..Self::default()
        }
    }
}
