//! Has uv install what it alone can: a directory, a checkout, an sdist, a URL, and the tools of a build.

use std::{collections::BTreeSet, path::Path};

use mlpkg_index::{Error, Name, Result, Sha256, text};
use mlpkg_inspect::Wheel;
use mlpkg_system::{files, owned};
use pep508_rs::Requirement;

use super::{
    compile::Answer,
    runner::{IF_UNREACHED, Uv, complaint},
};
use crate::{cache::Tree, requirements::DirectSource, transfer};

/// What uv adds to a `.dist-info` for itself.
const UVS_OWN: [&str; 2] = ["uv_build.json", "uv_cache.json"];

impl Uv<'_> {
    /// The files of `source`, laid out as in a wheel. `constraints` bind the environment that it is built in.
    pub fn build_direct(&self, name: &Name, source: &DirectSource, constraints: &[String]) -> Result<Answer<Tree>> {
        let url = self.with_credentials(&source.url()?)?;
        let line = match (source, source.sha256()) {
            (DirectSource::Directory { editable: true, .. }, _) => format!("-e {name} @ {url}"),
            (_, Some(hash)) => format!("{name} @ {url} --hash=sha256:{hash}"),
            (_, None) => format!("{name} @ {url}"),
        };
        // uv would take an earlier build of a directory unless its `pyproject.toml` has changed.
        let anew = matches!(source, DirectSource::Directory { .. }).then(|| format!("--reinstall-package={name}"));
        self.build(name, line, source.sha256(), anew, constraints)
    }

    /// The same for an index's source archive.
    pub fn build_sdist(
        &self,
        name: &Name,
        version: &str,
        hash: Sha256,
        constraints: &[String],
    ) -> Result<Answer<Tree>> {
        let line = format!("{name}=={version} --hash=sha256:{hash}");
        self.build(name, line, Some(hash), Some(format!("--no-binary={name}")), constraints)
    }

    fn build(
        &self,
        name: &Name,
        line: String,
        hash: Option<Sha256>,
        flag: Option<String>,
        constraints: &[String],
    ) -> Result<Answer<Tree>> {
        let mut settings = self.settings().for_uv(None, &BTreeSet::new());
        settings.insert("extra-build-variables".to_owned(), cache_key(name, constraints).into());
        let mut run = self.start_install(&settings, None)?;
        run.pass("--requirements", &[line])?;
        run.pass("--build-constraints", constraints)?;
        run.command.args(["--no-deps", "--prefix=built", "--link-mode=copy"]).args(flag);
        let finished = run.command.run(|| {})?;
        if !finished.status.is_some_and(|status| status.success()) {
            return match hash.filter(|hash| finished.stderr.contains(&format!("sha256:{hash}"))) {
                Some(expected) => Err(transfer::hash_mismatch(expected)),
                None => Ok(Answer::Refused(complaint(&finished))),
            };
        }
        let built = run.folder.path().join("built");
        // It has the URL with its query, which may be a secret. Staging writes one without.
        for entry in walkdir::WalkDir::new(&built) {
            let path = entry?.into_path();
            if path.ends_with("direct_url.json") && files::parent(&path).extension() == Some("dist-info".as_ref()) {
                owned::remove(&path)?;
            }
        }
        let mut tree = as_wheel(&self.sources.cache()?.store_folder(&built)?)?;
        let contents = text::list(tree.files.values().map(|file| file.sha256));
        tree.archive = hash.unwrap_or_else(|| Sha256::of(contents));
        Ok(Answer::Found(tree))
    }

    /// Installs the tools of a build into this interpreter's environment, or else into `folder`.
    pub fn install_tools(&self, wanted: &[Requirement], folder: Option<&Path>) -> Result<()> {
        let mut run = self.start_install(&self.settings().for_uv(None, &BTreeSet::new()), None)?;
        run.pass("--requirements", &Vec::from_iter(wanted.iter().map(ToString::to_string)))?;
        run.command.arg("--link-mode=copy");
        if let Some(folder) = folder {
            run.command.args(["--no-deps", "--only-binary=:all:", "--target"]).arg(folder);
        }
        let finished = run.command.run(|| {})?;
        if finished.status.is_some_and(|status| status.success()) {
            return Ok(());
        }
        Err(Error::failed(complaint(&finished)).hint(IF_UNREACHED))
    }
}

/// uv keeps a built wheel by its source and its build variables, and not by its constraints. Without this variable,
/// an extension that was compiled against one torch would be handed out for another.
fn cache_key(name: &Name, constraints: &[String]) -> toml::Table {
    // A registry's wheel lies in another temporary directory on each run.
    let lasting = text::list(constraints.iter().filter_map(|line| line.rsplit('/').next()));
    let variables = toml::Table::from_iter([("MLPKG_BUILT_WITH".to_owned(), Sha256::of(lasting).to_string().into())]);
    toml::Table::from_iter([(name.to_string(), variables.into())])
}

/// Takes the files of a prefix back to their places in a wheel.
fn as_wheel(prefix: &Tree) -> Result<Tree> {
    let found = prefix.files.keys().find_map(|path| {
        let (start, inside) = path.as_str().split_once("-packages/")?;
        Some((format!("{start}-packages/"), Wheel::dist_info_of(inside)?))
    });
    let (site, info) = found.ok_or_else(|| Error::failed("uv installed no .dist-info"))?;
    let data = info.replace(".dist-info", ".data");
    let mut tree = Tree::empty();
    for (path, file) in &prefix.files {
        let is_uvs = path.as_str() == ".lock" || (path.as_str().contains(info) && UVS_OWN.contains(&path.file_name()));
        let in_wheel = match path.as_str().strip_prefix(&site) {
            _ if is_uvs => continue,
            Some(inside) => inside.to_owned(),
            None => format!("{data}/data/{path}"),
        };
        tree.files.insert(in_wheel.parse()?, *file);
    }
    Ok(tree)
}
