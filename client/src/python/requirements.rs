//! Reads a `requirements.txt` as pip does, apart from the lines that name a folder or a URL.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mlpkg_index::{Context, Error, ErrorKind, Name, Result, Sha256, text};
use mlpkg_system::{Secret, secret, user_file};
use pep508_rs::{Requirement, VersionOrUrl};

/// How many files one may include in all, itself and loops among them.
const MAX_FILES: usize = 100;
const WITH_VALUE: [&str; 7] =
    ["-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--trusted-host", "--only-binary"];
const SWITCHES: [&str; 3] = ["--no-index", "--pre", "--prefer-binary"];

#[derive(Debug, Clone, Default)]
pub struct Requirements {
    pub(crate) wanted: Vec<Requirement>,
    pub(crate) constraints: Vec<Requirement>,
    /// Where pip is to look.
    pub(crate) pip_arguments: Vec<Secret>,
    hashes: BTreeMap<Name, Vec<Sha256>>,
    requires_hashes: bool,
    files_read: usize,
}

impl Requirements {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let mut all = Self::default();
        files
            .iter()
            .try_for_each(|file| all.read_file(file, false))
            .map_err(|error| error.with_kind(ErrorKind::Usage))?;
        // A hash is of a file as published, and a source archive would run before anything could check it.
        all.pip_arguments.extend(all.hashes.keys().map(|name| Secret::around(format!("--only-binary={name}"))));
        all.pip_arguments.extend(all.requires_hashes.then(|| Secret::around("--only-binary=:all:")));
        Ok(all)
    }

    pub(crate) fn of(wanted: Vec<Requirement>) -> Self {
        Self { wanted, ..Self::default() }
    }

    /// Fails if lines give hashes under any of a package's `names`, and none of its files has one of them.
    pub(crate) fn check_hash(&self, names: &[&Name], mut files: impl Iterator<Item = Sha256>) -> Result<()> {
        let listed = Vec::from_iter(names.iter().filter_map(|name| self.hashes.get(*name)).flatten());
        let name = text::list(names.first());
        let why = match listed.is_empty() {
            true if self.requires_hashes => format!("{name} is needed, and has no hash under --require-hashes"),
            false if !files.any(|hash| listed.contains(&&hash)) => {
                format!("the file of {name} has none of the hashes that its requirement lists")
            }
            _ => return Ok(()),
        };
        Err(Error::untrusted(why)
            .hint("if another build suits this host than the one that was hashed, `mlpkg lock` pins one for each host"))
    }

    /// Whether the lines under any of a package's `names` allow a file with this hash.
    pub(crate) fn allows(&self, names: &[&Name], hash: Sha256) -> bool {
        self.check_hash(names, std::iter::once(hash)).is_ok()
    }

    fn read_file(&mut self, file: &Path, as_constraints: bool) -> Result<()> {
        self.files_read += 1;
        if file.to_string_lossy().contains("://") {
            return Err(
                Error::usage("-r names a URL, and mlpkg reads only files").hint("download it, and name its path")
            );
        }
        let text = text::decode(&user_file::read(file)?).context(|| format!("cannot read {}", file.display()))?;
        let (comment, variable) = (regex::Regex::new(r"(^|\s)#.*")?, regex::Regex::new(r"\$\{([A-Z0-9_]+)\}")?);
        let mut whole = String::new();
        // The last, empty line ends one that a backslash left open.
        for (number, line) in text.replace("\r\n", "\n").split(['\n', '\r']).chain([""]).enumerate() {
            let line = comment.replace(line, "");
            let continued = line.trim_end().strip_suffix('\\');
            whole += continued.unwrap_or(&line);
            if continued.is_none() {
                let filled = variable.replace_all(&whole, |found: &regex::Captures<'_>| {
                    let Ok(value) = std::env::var(&found[1]) else { return found[0].to_owned() };
                    // It may stand anywhere in a URL, its path too.
                    if secret::is_secret_name(&found[1]) {
                        Secret::new(value.trim());
                    }
                    value
                });
                let read = self.read_line(filled.trim(), file, as_constraints);
                // A loop would give a hundred of these.
                read.map_err(|error| match self.files_read >= MAX_FILES {
                    true => error,
                    false => error.within(format!("there is a mistake in {} at line {}", file.display(), number + 1)),
                })?;
                whole.clear();
            }
        }
        Ok(())
    }

    fn read_line(&mut self, line: &str, file: &Path, as_constraint: bool) -> Result<()> {
        if line.is_empty() {
            return Ok(());
        }
        if line.starts_with('-') {
            let mut rest = line;
            while !rest.is_empty() {
                let (option, after) = rest.split_at(options_start(rest));
                self.read_option(option.trim_end(), file, as_constraint)?;
                rest = after.trim_start();
            }
            return Ok(());
        }
        let (text, options) = line.split_at(options_start(line));
        let requirement = match mlpkg_index::requirement::parse(text) {
            Ok(Requirement { version_or_url: Some(VersionOrUrl::Url(_)), .. }) => return Err(not_by_name()),
            Err(_) if text.contains(['/', '\\']) || text.starts_with('.') || text.ends_with(".whl") => {
                return Err(not_by_name());
            }
            parsed => parsed.hint("a line reads as for pip, such as torch>=2.4")?,
        };
        for word in options.split([' ', '\t', '=']).filter(|word| !["", "--hash"].contains(word)) {
            let hash = word
                .strip_prefix("sha256:")
                .ok_or_else(|| Error::usage("only --hash=sha256:… may follow a requirement"))?;
            self.hashes.entry(Name::from(&requirement.name)).or_default().push(hash.parse()?);
        }
        if as_constraint { &mut self.constraints } else { &mut self.wanted }.push(requirement);
        Ok(())
    }

    fn read_option(&mut self, line: &str, file: &Path, as_constraint: bool) -> Result<()> {
        let end = if line.starts_with("--") {
            line.find([' ', '\t', '='])
        } else {
            line.char_indices().nth(2).map(|(at, _)| at)
        };
        let (option, value) = line.split_at(end.unwrap_or(line.len()));
        let value = value.trim_start_matches([' ', '\t', '=']).trim_matches(['"', '\'']);
        let beside = file.with_file_name("").join(value);
        match option {
            "-r" | "--requirement" | "-c" | "--constraint" if self.files_read >= MAX_FILES => {
                return Err(Error::usage(format!("{} is among more than {MAX_FILES} included files", file.display()))
                    .hint("does it include itself?"));
            }
            "-r" | "--requirement" | "-c" | "--constraint" if value.contains("://") => {
                return Err(Error::usage(format!("{option} names a URL, and mlpkg includes only files"))
                    .hint("download that file, and name its path"));
            }
            "-r" | "--requirement" => return self.read_file(&beside, as_constraint),
            "-c" | "--constraint" => return self.read_file(&beside, true),
            "-e" | "--editable" => return Err(not_by_name()),
            "--require-hashes" => self.requires_hashes = true,
            "--no-binary" => {
                return Err(Error::usage("mlpkg does not take --no-binary")
                    .hint("`--build always` builds its own packages from source; leave the others to pip"));
            }
            "-f" | "--find-links" if beside.exists() => self
                .pip_arguments
                .push(Secret::around(format!("--find-links={}", std::path::absolute(beside)?.display()))),
            _ if WITH_VALUE.contains(&option) => self.pip_arguments.extend([option, value].map(Secret::around)),
            _ if SWITCHES.contains(&option) => self.pip_arguments.push(Secret::around(option)),
            _ => return Err(Error::usage(format!("mlpkg does not know the option {option}"))),
        }
        Ok(())
    }
}

/// Where a requirement's own options begin.
fn options_start(line: &str) -> usize {
    [" --", "\t--", " -i ", " -f "].iter().filter_map(|mark| line.find(mark)).min().unwrap_or(line.len())
}

fn not_by_name() -> Error {
    Error::usage("it names a file, a folder or a URL, and mlpkg takes only names")
        .hint("install that one with pip afterwards; under `mlpkg hook pip`, pip takes the whole file")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_line_panics(line in "(-|--|-i|a|_|,|é|=|>|\\[|\\]|;| |--hash|sha256:|@|'|1|\\+|实){0,9}") {
            let mut all = Requirements::default();
            let is_read = all.read_line(line.trim(), Path::new("requirements.txt"), false).is_ok();
            prop_assert!(all.wanted.len() <= usize::from(is_read));
        }
    }
}
