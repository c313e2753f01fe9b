//! Brings the project behind a git URL, or an archive's path or URL, into the cache. Nothing of it is run.

use std::collections::BTreeMap;

use mlpkg_index::{Artifact, Origin, Result, Sha256, Source};
use mlpkg_system::{files, owned};
use url::Url;

use super::remote::Remote;
use crate::{
    cache::Tree,
    download::MAX_UNKNOWN_SIZE,
    requirements::{DirectRequirement, DirectSource, public_url},
    sources::Sources,
    transfer::hash_mismatch,
};

pub struct DirectTree {
    /// As a receipt and a lock have it.
    pub place: DirectSource,
    /// For a build to fetch. Its URL may hold credentials.
    pub source: Source,
    /// Without submodules.
    pub tree: Tree,
    pub subdirectory: Option<String>,
}

pub fn direct_tree(sources: &Sources<'_>, direct: &DirectRequirement) -> Result<DirectTree> {
    let mut url = Url::parse(direct.url.expose().trim_start_matches("git+"))?;
    let fragment = url.fragment().unwrap_or_default().to_owned();
    let mut keys = BTreeMap::from_iter(url::form_urlencoded::parse(fragment.as_bytes()).into_owned());
    url.set_fragment(None);
    let subdirectory = keys.remove("subdirectory");
    if direct.is_git() {
        return of_repository(sources, url, subdirectory);
    }
    let mut hashes = direct.hashes.clone();
    hashes.extend(keys.get("sha256").map(|hash| hash.parse::<Sha256>()).transpose()?);
    let name = files::name_in_url(url.as_str());
    let tree = of_archive(sources, direct, &url, &name, &hashes)?;
    let sha256 = tree.archive;
    let place = match direct.path() {
        Some(path) => DirectSource::File { path, sha256, subdirectory: subdirectory.clone() },
        None => DirectSource::Url { url: public_url(url.as_str())?, sha256, subdirectory: subdirectory.clone() },
    };
    let source = Source::Archive(Artifact::pinned(name.parse()?, sha256, Origin::Url(url.into())));
    Ok(DirectTree { place, source, tree: tree.without_top_folder(), subdirectory })
}

fn of_repository(sources: &Sources<'_>, mut url: Url, subdirectory: Option<String>) -> Result<DirectTree> {
    let path = url.path().to_owned();
    let (repository, reference) = path.rsplit_once('@').unwrap_or((&path, "HEAD"));
    url.set_path(repository);
    let remote = Remote::open(sources, url.as_str())?;
    let commit = remote.commit_of(reference)?;
    let cache = sources.cache()?;
    let key = Sha256::of(format!("commit {commit}"));
    let tree = match cache.tree(key) {
        Some(tree) => tree,
        None => {
            let scratch = cache.scratch()?;
            remote.check_out(&commit, scratch.path())?;
            owned::remove(&scratch.path().join(".git"))?;
            cache.adopt(scratch.path(), key, Artifact::UNKNOWN_SIZE)?
        }
    };
    let public = public_url(url.as_str())?;
    let place = DirectSource::Git { url: public, commit: commit.clone(), subdirectory: subdirectory.clone() };
    Ok(DirectTree { place, source: Source::Git { url: url.into(), commit }, tree, subdirectory })
}

/// With no `hashes`, any contents will do.
fn of_archive(
    sources: &Sources<'_>,
    direct: &DirectRequirement,
    url: &Url,
    name: &str,
    hashes: &[Sha256],
) -> Result<Tree> {
    let cache = sources.cache()?;
    let scratch = cache.scratch()?;
    let path = match direct.path() {
        Some(path) => path,
        None => {
            if let Some(tree) = hashes.iter().find_map(|hash| cache.tree(*hash)) {
                return Ok(tree);
            }
            let path = scratch.path().join("archive");
            let progress = sources.reporter.progress(name, Artifact::UNKNOWN_SIZE);
            mlpkg_registry::download(url.as_str(), &path, MAX_UNKNOWN_SIZE, &progress)?;
            path
        }
    };
    let (hash, _) = files::hash(&path)?;
    if let Some(expected) = hashes.first()
        && !hashes.contains(&hash)
    {
        return Err(hash_mismatch(*expected).because(format!("{direct} has sha256 {hash}")));
    }
    cache.tree(hash).map_or_else(|| cache.unpack(&path, name, hash), Ok)
}
