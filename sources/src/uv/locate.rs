//! Asks the Python indexes where files that are known by their hash lie.

use std::collections::BTreeMap;

use mlpkg_index::{Artifact, Host, Result, Sha256, WheelName, sdist_name};

use super::{
    Query, Uv,
    listing::{self, Link},
};

impl Uv<'_> {
    /// The `files` are for `host`. One that no index lists is left out.
    pub fn locate(&self, files: &[&Artifact], host: &Host) -> Result<BTreeMap<Sha256, Link>> {
        let release_of = |file: &&Artifact| {
            let wheel = file.file.file_name().parse::<WheelName>().ok();
            wheel.map(|wheel| (wheel.distribution, wheel.version)).or_else(|| sdist_name(file.file.file_name()))
        };
        let mut releases = Vec::from_iter(files.iter().filter_map(release_of));
        releases.sort();
        releases.dedup();
        let mut links = BTreeMap::new();
        // One question holds one version of each name.
        while !releases.is_empty() {
            let mut query = Query { no_deps: true, host: Some(host.clone()), ..Query::default() };
            releases.retain(|(name, version)| {
                let must_wait = query.unread.contains(name);
                if !must_wait {
                    query.requirements.push(format!("{name}=={version}"));
                    query.unread.push(name.clone());
                }
                must_wait
            });
            links.extend(self.ask(&query, "pylock.toml", "", &[], listing::links)?.or_error()?);
        }
        links.retain(|hash, _| files.iter().any(|file| file.sha256 == *hash));
        Ok(links)
    }
}
