//! Reads a `requirements.txt` as pip does.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use mlpkg_index::{Context, Error, ErrorKind, Name, Result, requirement, text};
use mlpkg_system::{Secret, network, owned, secret, user_file};
use regex::{Captures, Regex};
use url::Url;

use super::{direct::DirectRequirement, set::Requirements};

/// How many files one may include in all, itself and loops among them.
const MAX_FILES: usize = 100;
const MAX_DOWNLOAD_SIZE: u64 = 16 << 20;
const WITH_VALUE: [&str; 5] = ["--index-url", "--extra-index-url", "--trusted-host", "--only-binary", "--no-binary"];
const SWITCHES: [&str; 2] = ["--no-index", "--pre"];
/// mlpkg prefers wheels anyway, and has no features to turn on.
const WITHOUT_EFFECT: [&str; 2] = ["--prefer-binary", "--use-feature"];

static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(^|\s)#.*").expect("the pattern is valid"));
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([A-Z0-9_]+)\}").expect("the pattern is valid"));

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Requirements,
    Constraints,
}

struct Reader<'a> {
    all: &'a mut Requirements,
    files_read: usize,
}

impl Requirements {
    /// `file` is a path or a URL.
    pub fn add_file(&mut self, file: &Path) -> Result<()> {
        Reader { all: self, files_read: 0 }.read_file(file, Role::Requirements)
    }

    pub fn add_constraints(&mut self, file: &Path) -> Result<()> {
        Reader { all: self, files_read: 0 }.read_file(file, Role::Constraints)
    }

    /// Puts in the value of each `${NAME}` that is set.
    pub fn fill_variables(text: &str) -> String {
        let fill = |found: &Captures<'_>| {
            let Ok(value) = std::env::var(&found[1]) else { return found[0].to_owned() };
            // It may stand anywhere in a URL, its path too.
            if secret::is_secret_name(&found[1]) {
                Secret::new(value.trim());
            }
            value
        };
        VARIABLE.replace_all(text, fill).into_owned()
    }
}

fn as_url(file: &Path) -> Option<Url> {
    Url::parse(file.to_str()?).ok().filter(|url| ["http", "https", "file"].contains(&url.scheme()))
}

fn contents(file: &Path) -> Result<Vec<u8>> {
    let Some(url) = as_url(file) else {
        return user_file::read(file).map_err(|error| error.with_kind(ErrorKind::Usage));
    };
    if let ("file", Ok(path)) = (url.scheme(), url.to_file_path()) {
        return user_file::read(&path);
    }
    secret::in_urls(url.as_str());
    network::require_upstream()?;
    let folder = owned::temporary_dir()?;
    let copy = folder.path().join("requirements.txt");
    mlpkg_registry::download(url.as_str(), &copy, MAX_DOWNLOAD_SIZE, &|_| {})?;
    user_file::read(&copy)
}

/// What `name` means in `file`.
fn beside(file: &Path, name: &str) -> PathBuf {
    match as_url(file).and_then(|url| url.join(name).ok()) {
        Some(url) => url.as_str().into(),
        None if name.contains("://") => name.into(),
        None => file.with_file_name("").join(name),
    }
}

impl Reader<'_> {
    fn read_file(&mut self, file: &Path, role: Role) -> Result<()> {
        self.files_read += 1;
        let text = text::decode(&contents(file).context(|| format!("cannot read {}", file.display()))?);
        let text =
            text.map_err(|error| error.with_kind(ErrorKind::Usage).within(format!("cannot read {}", file.display())))?;
        let mut whole = String::new();
        // The last, empty line ends one that a backslash left open.
        for (number, line) in text.replace("\r\n", "\n").split(['\n', '\r']).chain([""]).enumerate() {
            let line = COMMENT.replace(line, "");
            let continued = line.trim_end().strip_suffix('\\');
            whole += continued.unwrap_or(&line);
            if continued.is_some() {
                continue;
            }
            if let Err(error) = self.read_line(Requirements::fill_variables(&whole).trim(), file, role) {
                // A loop would give a hundred of these.
                if self.files_read >= MAX_FILES {
                    return Err(error);
                }
                let place = format!("there is a mistake in {} at line {}", file.display(), number + 1);
                return Err(error.with_kind(ErrorKind::Usage).within(place));
            }
            whole.clear();
        }
        Ok(())
    }

    fn read_line(&mut self, line: &str, file: &Path, role: Role) -> Result<()> {
        if line.is_empty() {
            return Ok(());
        }
        if line.starts_with('-') {
            let mut rest = line;
            while !rest.is_empty() {
                let (option, after) = rest.split_at(options_start(rest));
                self.read_option(option.trim_end(), file, role)?;
                rest = after.trim_start();
            }
            return Ok(());
        }
        let (text, options) = line.split_at(options_start(line));
        let mut hashes = Vec::new();
        for word in options.split([' ', '\t', '=']).filter(|word| !["", "--hash"].contains(word)) {
            let hash = word
                .strip_prefix("sha256:")
                .ok_or_else(|| Error::usage("only --hash=sha256:… may follow a requirement"))?;
            hashes.push(hash.parse()?);
        }
        // As in pip, a requirement's path counts from where the user stands.
        if role == Role::Requirements
            && let Some(direct) = DirectRequirement::parse(text, ".".as_ref())?
        {
            self.all.direct.push(DirectRequirement { hashes, ..direct });
            return Ok(());
        }
        let requirement = requirement::parse(text).hint("a line reads as for pip, such as numpy>=2")?;
        if !hashes.is_empty() {
            self.all.hashes.entry(Name::from(&requirement.name)).or_default().extend(hashes);
        }
        match role {
            Role::Requirements => self.all.named.push(requirement),
            Role::Constraints => self.all.constraints.push(requirement),
        }
        Ok(())
    }

    fn read_option(&mut self, line: &str, file: &Path, role: Role) -> Result<()> {
        let end = if line.starts_with("--") {
            line.find([' ', '\t', '='])
        } else {
            line.char_indices().nth(2).map(|(at, _)| at)
        };
        let (option, value) = line.split_at(end.unwrap_or(line.len()));
        let value = value.trim_start_matches([' ', '\t', '=']).trim_matches(['"', '\'']);
        let beside = beside(file, value);
        let mut set = |key: &str, value: &str| {
            self.all.options.push((key.trim_start_matches('-').to_owned(), Secret::around(value)));
        };
        match option {
            "-i" => set("index-url", value),
            "-f" | "--find-links" if beside.exists() => set("find-links", &beside.to_string_lossy()),
            "-f" | "--find-links" => set("find-links", value),
            _ if WITH_VALUE.contains(&option) => set(option, value),
            _ if SWITCHES.contains(&option) => set(option, "true"),
            _ if WITHOUT_EFFECT.contains(&option) => {}
            "-r" | "--requirement" | "-c" | "--constraint" if self.files_read >= MAX_FILES => {
                return Err(Error::usage(format!("{} is among more than {MAX_FILES} included files", file.display()))
                    .hint("does it include itself?"));
            }
            "-r" | "--requirement" => self.read_file(&beside, role)?,
            "-c" | "--constraint" => self.read_file(&beside, Role::Constraints)?,
            "-e" | "--editable" if role == Role::Constraints => {
                return Err(Error::usage("a constraint cannot be editable"));
            }
            "-e" | "--editable" => self.all.add_editable(value, ".".as_ref())?,
            "--require-hashes" => self.all.requires_hashes = true,
            _ => return Err(Error::usage(format!("mlpkg does not know the option {option}"))),
        }
        Ok(())
    }
}

/// Where a requirement's own options begin.
fn options_start(line: &str) -> usize {
    [" --", "\t--", " -i ", " -f "].iter().filter_map(|mark| line.find(mark)).min().unwrap_or(line.len())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_line_panics(line in "(-|--|-i|a|_|,|é|=|>|\\[|\\]|;| |--hash|sha256:|@|'|1|\\+|实|-e|\\.|/|://|git\\+){0,9}") {
            let mut all = Requirements::default();
            let is_read = Reader { all: &mut all, files_read: 0 }.read_line(line.trim(), Path::new("r.txt"), Role::Requirements).is_ok();
            prop_assert!(all.named.len() + all.direct.len() <= usize::from(is_read));
        }
    }
}
