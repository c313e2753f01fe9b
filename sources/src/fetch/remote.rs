//! A git repository elsewhere.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use mlpkg_index::Result;
use mlpkg_system::{
    Secret,
    clients::{Client, Tool},
    network, secret,
};
use tempfile::TempDir;

use crate::{git, sources::Sources};

pub(super) struct Remote {
    url: String,
    settings: Vec<(String, OsString)>,
    /// Holds the credentials.
    scratch: TempDir,
}

impl Remote {
    pub(super) fn open(sources: &Sources<'_>, url: &str) -> Result<Self> {
        secret::in_urls(url);
        if !url.starts_with("file://") {
            network::require_upstream()?;
        }
        let scratch = sources.cache()?.scratch()?;
        let settings = git::private_settings(scratch.path(), &[Secret::around(url)], None)?;
        Ok(Self { url: git::without_credentials(url)?, settings, scratch })
    }

    fn git(&self, folder: &Path, arguments: &[&str]) -> Result<String> {
        let mut command = Client::new(Tool::Git, "git")?;
        command.envs(self.settings.clone());
        command.args(["-c", "core.autocrlf=false"]).args(arguments).current_dir(folder);
        // A hook that runs mlpkg has these set to its own repository.
        command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        command.env("GIT_TERMINAL_PROMPT", "0");
        command.stdout()
    }

    /// `reference` is a branch, a tag, or a commit's id, whole or cut short.
    pub(super) fn commit_of(&self, reference: &str) -> Result<String> {
        if git::is_commit(reference) {
            return Ok(reference.to_ascii_lowercase());
        }
        let folder = self.scratch.path();
        let peeled = format!("{reference}^{{}}");
        let listing = self.git(folder, &["ls-remote", "--", &self.url, reference, &peeled])?;
        let rows = listing.lines().filter_map(|line| line.split_once('\t'));
        let commits = BTreeMap::from_iter(rows.map(|(commit, name)| (name, commit)));
        let names = [
            reference.to_owned(),
            format!("refs/heads/{reference}"),
            format!("refs/tags/{peeled}"),
            format!("refs/tags/{reference}"),
        ];
        if let Some(commit) = names.iter().find_map(|name| commits.get(name.as_str())) {
            return Ok((*commit).to_owned());
        }
        self.git(folder, &["clone", "--quiet", "--bare", "--filter=tree:0", "--", &self.url, "history"])?;
        let commit = format!("{reference}^{{commit}}");
        let found = self.git(folder, &["--git-dir=history", "rev-parse", "--verify", "--end-of-options", &commit])?;
        Ok(found.trim().to_owned())
    }

    pub(super) fn check_out(&self, commit: &str, to: &Path) -> Result<()> {
        self.git(to, &["init", "--quiet", if commit.len() == 64 { "--object-format=sha256" } else { "." }])?;
        self.git(to, &["remote", "add", "origin", &self.url])?;
        self.git(to, &["fetch", "--quiet", "--depth=1", "origin", commit])?;
        // By its id and not as FETCH_HEAD: git then takes nothing but the commit with that hash.
        self.git(to, &["checkout", "--quiet", "--detach", commit]).map(drop)
    }

    pub(super) fn add_submodules(&self, checkout: &Path) -> Result<()> {
        self.git(checkout, &["submodule", "update", "--quiet", "--init", "--recursive", "--depth=1"]).map(drop)
    }
}
