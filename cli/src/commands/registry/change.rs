//! The commands that change a registry.

use std::path::PathBuf;

use indicatif::HumanBytes;
use jiff::Timestamp;
use mlpkg_client::publish::{self, Published};
use mlpkg_index::{Context, Error, Request, Result, Variant, hint, text};
use mlpkg_registry::{
    Keys, Location, Publisher, gc,
    roots::{self, Rotation},
};
use mlpkg_sources::{Named, Sources};
use mlpkg_system::Reporter;
use serde_json::{Value, json};

use super::{moment, read::describe_root};
use crate::{args::registry::SigningArgs, terminal::Terminal};

pub(crate) const DEFAULT_DAYS: i64 = 90;

pub(super) struct Signing<'a> {
    location: Location,
    keys: Keys,
    expires: Timestamp,
    terminal: &'a Terminal,
}

impl<'a> Signing<'a> {
    pub(super) fn new(args: SigningArgs, terminal: &'a Terminal) -> Result<Self> {
        let location = args.registry.parse::<Location>()?;
        let keys = args.more.beside(args.keys);
        let expires = args.expires.unwrap_or_else(|| keys.default_expiry(&location, DEFAULT_DAYS));
        Ok(Self { location, keys, expires, terminal })
    }

    fn report(&self, mut data: Value, lines: impl IntoIterator<Item = String>) -> Result<()> {
        data["expires"] = json!(self.expires);
        if roots::is_waiting(&self.keys) {
            self.terminal.warn(&format!("a new root is still waiting for `{}`", hint::Command::finish_rotation()));
        }
        let expiry = format!(
            "Signed until {}; `{}` extends that.",
            moment(self.expires),
            hint::Command::signing("registry refresh", &[], [])
        );
        self.terminal.result(&data, || lines.into_iter().chain([expiry]).collect())
    }

    fn publisher(&self) -> Result<Publisher> {
        Publisher::open(&self.location, &self.keys)
    }

    pub(super) fn init(&self) -> Result<()> {
        if self.keys.root().is_ok() {
            self.terminal.status(&format!(
                "{} has keys already; the new registry shares them, and their root.",
                self.keys.folder.display()
            ));
        }
        let root = roots::init(&self.location, &self.keys, self.expires).context(|| "cannot make the registry")?;
        let folders = text::join(self.keys.folders().map(|folder| folder.display()), " and ");
        let lines = [
            format!("Made the registry {}. Give its users {root}.", self.location),
            format!("Keep {folders} private, with a backup."),
        ];
        self.report(json!({"root": root}), lines)
    }

    pub(super) fn publish(&self, paths: &[PathBuf], variant: Option<Variant>, spec: Option<PathBuf>) -> Result<()> {
        let options = publish::Options { keys: self.keys.clone(), variant, spec, expires: self.expires };
        let published = publish::publish(&Sources::new(self.terminal, false)?, &self.location, paths, &options)?;
        let lines = published.iter().map(|Published { name, version, variant, platform, action, new }| {
            let verb = if *new { "Published" } else { "Already published:" };
            let what = if *action == "build" && variant.is_some() { "the recipe of " } else { "" };
            let variant = variant.as_ref().map(|variant| format!("+{variant}")).unwrap_or_default();
            format!("{verb} {what}{name} {version}{variant} for {platform}")
        });
        self.report(json!({"published": published}), lines)
    }

    pub(super) fn refresh(&self) -> Result<()> {
        self.publisher()?.commit(self.expires, |_| Ok(()))?;
        self.report(json!({}), [])
    }

    pub(super) fn yank(&self, request: &Request, reason: Option<&str>) -> Result<()> {
        let releases = self.publisher()?.commit(self.expires, |draft| draft.yank(request, reason))?;
        let name = &request.name;
        let verb = if reason.is_some() { "Yanked" } else { "Restored" };
        let entries = releases.iter().map(|release| {
            json!({"name": name, "version": release.version, "variant": release.variant, "platform": release.platform.to_string(), "yanked": reason})
        });
        let lines =
            releases.iter().map(|release| format!("{verb} {name} {} for {}", release.build(), release.platform));
        self.report(json!({"releases": entries.collect::<Vec<_>>()}), lines)
    }

    pub(super) fn remove(&self, request: &Request) -> Result<()> {
        let removed = self.publisher()?.commit(self.expires, |draft| draft.remove(request))?;
        let lines = removed.iter().map(|what| format!("Removed {what}"));
        self.report(
            json!({"removed": removed}),
            lines.chain([format!("The files stay until `{}`.", hint::Command::new("registry gc", [&self.location]))]),
        )
    }

    /// With no `rotation`, it finishes the one that waits.
    pub(super) fn rotate(&self, rotation: Option<Rotation>) -> Result<()> {
        let before = self.keys.files();
        let rotated = match rotation {
            Some(rotation) => roots::rotate(&self.location, &self.keys, &rotation, self.expires),
            None => roots::finish(&self.location, &self.keys, self.expires),
        }?;
        let made: Vec<_> =
            self.keys.files().difference(&before).map(|file| format!("New key: {}", file.display())).collect();
        let lines = describe_root(&rotated.root).into_iter().chain(made);
        let Some(file) = &rotated.waiting else {
            return self.report(
                json!(rotated),
                lines.chain(["It is in force, and clients will follow by themselves.".to_owned()]),
            );
        };
        self.terminal.result(&rotated, || lines.collect())?;
        Err(Error::failed(format!(
            "the new root is not in force yet: {} lacks signatures of root keys",
            file.display()
        ))
        .hint(format!("run `{}` with --more-keys for their folder", hint::Command::finish_rotation()))
        .hint(format!(
            "or take the file to them to sign, as `{}` tells, and put it back",
            hint::Command::help("registry sign")
        )))
    }
}

pub(super) fn gc(registry: String, cutoff: Timestamp, dry_run: bool, terminal: &Terminal) -> Result<()> {
    let mut registry = Named { registry, root: None, token_file: None }
        .open(&Sources::new(terminal, false)?, Timestamp::UNIX_EPOCH)?;
    let collected = gc::collect(&mut registry, cutoff, dry_run)?;
    terminal.result(&json!({"files": collected.files, "bytes": collected.bytes, "dry_run": dry_run}), || {
        let verb = if dry_run { "Would delete" } else { "Deleted" };
        let files = text::count(collected.files, "file");
        vec![format!("{verb} {files} ({}), out of use since before {}", HumanBytes(collected.bytes), moment(cutoff))]
    })
}
