//! The commands and options that a hint offers, spelled as the caller would type them.

use std::{fmt, sync::OnceLock};

use crate::text;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    Shell,
    /// The functions of the R package.
    R,
}

static LANGUAGE: OnceLock<Language> = OnceLock::new();
static RUNNING: OnceLock<Running> = OnceLock::new();

/// The options that say where a command works. Any hint's command keeps those that it takes.
const PLACES: [&str; 12] = [
    "python",
    "create",
    "r-lib",
    "r",
    "rscript",
    "prefix",
    "project",
    "keys",
    "more-keys",
    "offline",
    "spec",
    "library-path",
];
const TARGET: [&str; 3] = ["host", "gpu", "driver"];

/// With the options that each takes. Any other command goes through `mlpkg::run`.
const R_FUNCTIONS: [(&str, &[&str]); 2] = [
    (
        "install",
        &[
            "r-lib",
            "python",
            "prefix",
            "build",
            "from",
            "create",
            "upgrade",
            "dry-run",
            "reinstall",
            "no-deps",
            "host",
            "gpu",
            "driver",
        ],
    ),
    ("resolve", &["build", "host", "gpu", "driver"]),
];

/// The user's own command.
pub struct Running {
    /// As in `registry publish`.
    pub name: String,
    pub options: Vec<Argument>,
    /// The registry or mirror that it changes.
    pub registry: Option<String>,
    /// Whether a command has an option, both by name.
    pub takes: fn(&str, &str) -> bool,
}

/// Call it once, before any hint is made.
pub fn set_language(language: Language) {
    let _ = LANGUAGE.set(language);
}

pub fn set_running(running: Running) {
    let _ = RUNNING.set(running);
}

/// `Command::related`, for one that needs no request.
pub fn command(name: &str) -> Command {
    Command::related(name, [""; 0])
}

pub fn language() -> Language {
    LANGUAGE.get().copied().unwrap_or_default()
}

/// As one word to this system's shell.
pub fn shell_word(word: &str) -> String {
    if cfg!(windows) {
        // cmd knows no other quotes than these, and no path holds one.
        let is_plain = word.chars().all(|c| c.is_alphanumeric() || r":\/._-@+".contains(c));
        return if is_plain { word.to_owned() } else { format!("\"{word}\"") };
    }
    shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into)
}

#[derive(Debug, Clone)]
pub struct Argument {
    name: String,
    value: Option<String>,
}

pub fn option(name: &str, value: impl fmt::Display) -> Argument {
    Argument { name: name.to_owned(), value: Some(value.to_string()) }
}

pub fn switch(name: &str) -> Argument {
    Argument { name: name.to_owned(), value: None }
}

/// An option whose value only the user knows.
pub fn name_of(option: &str) -> String {
    match language() {
        Language::Shell => format!("--{option}"),
        Language::R => format!("`{}`", option.replace('-', "_")),
    }
}

fn has(options: &[Argument], name: &str) -> bool {
    options.iter().any(|option| option.name == name)
}

impl Argument {
    fn spelled(&self, language: Language) -> String {
        let in_r = if self.name == "r-lib" { "lib".to_owned() } else { self.name.replace('-', "_") };
        match (language, &self.value) {
            (Language::Shell, Some(value)) => format!("--{} {}", self.name, shell_word(value)),
            (Language::Shell, None) => format!("--{}", self.name),
            (Language::R, Some(value)) => format!("{in_r} = {value:?}"),
            (Language::R, None) => format!("{in_r} = TRUE"),
        }
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(language()))
    }
}

#[derive(Debug, Clone)]
pub struct Command {
    name: String,
    words: Vec<String>,
    options: Vec<Argument>,
}

impl Command {
    pub fn new(name: &str, words: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        let words = words.into_iter().map(|word| word.to_string()).collect();
        Self { name: name.to_owned(), words, options: Vec::new() }
    }

    /// Another command, on the environment, the project and the target of the user's own.
    pub fn related(name: &str, words: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        // A lock is for the project's hosts, whichever of them the user's command was for.
        let has_target = name != "lock";
        let is_kept = |option: &str| PLACES.contains(&option) || (has_target && TARGET.contains(&option));
        let mut command = Self::new(name, words).keeping(is_kept);
        // The environment that the user's command was to create is not there.
        if RUNNING.get().is_some_and(|running| has(&running.options, "create")) && !has(&command.options, "create") {
            command.options.retain(|option| option.name != "python");
        }
        command
    }

    /// `sync`, with each of the user's options that it takes, making the environment if need be.
    pub fn sync_creating() -> Self {
        Self::new("sync", [""; 0]).keeping(|_| true).with([switch("create")])
    }

    /// For a command whose arguments only the user knows.
    pub fn help(name: &str) -> Self {
        Self::new(name, [""; 0]).with([switch("help")])
    }

    /// As `related`, on the registry that the user's own command changes. Without its keys, there is only the help to offer.
    pub fn signing(name: &str, words: &[&str], options: impl IntoIterator<Item = Argument>) -> Self {
        let has_keys = |running: &&Running| has(&running.options, "keys");
        match RUNNING.get().filter(has_keys).and_then(|running| running.registry.as_deref()) {
            Some(registry) => Self::related(name, [&[registry], words].concat()).with(options),
            None => Self::help(name),
        }
    }

    /// Puts the root that is waiting in force.
    pub fn finish_rotation() -> Self {
        Self::signing("registry rotate", &[], [switch("finish")])
    }

    /// Mends each package of the user's environment whose receipt is damaged.
    pub fn mend(place: impl IntoIterator<Item = Argument>) -> Self {
        command("install").with([switch("reinstall")]).with(place)
    }

    /// The user's own command, for another request.
    pub fn again(request: impl fmt::Display) -> Self {
        let name = Self::repeated_name();
        let is_own = RUNNING.get().is_some_and(|running| [name, "resolve"].contains(&running.name.as_str()));
        if !is_own {
            return Self::related(name, [request]);
        }
        // These belong to the user's own requests.
        let is_kept = |option: &str| !["requirement", "editable", "from", "require-hashes"].contains(&option);
        Self::new(name, [request]).keeping(is_kept)
    }

    fn repeated_name() -> &'static str {
        let Some(Running { name, options, .. }) = RUNNING.get() else { return "install" };
        match name.as_str() {
            "add" | "lock" => "add",
            // A host file describes a machine that this one may not be able to install for.
            "resolve" if has(options, "host") => "resolve",
            _ => "install",
        }
    }

    fn keeping(mut self, is_kept: impl Fn(&str) -> bool) -> Self {
        if let Some(Running { options, takes, .. }) = RUNNING.get() {
            let kept = options.iter().filter(|option| is_kept(&option.name) && takes(&self.name, &option.name));
            self.options = kept.cloned().collect();
        }
        self
    }

    /// Whether `hint` offers the user's own command.
    pub fn is_repeated_in(hint: &str) -> bool {
        let name = Self::repeated_name();
        hint.contains(&format!("mlpkg {name} ")) || hint.contains(&format!("mlpkg::{name}("))
    }

    /// In place of the environments that the user named.
    pub fn into_place(mut self, place: impl IntoIterator<Item = Argument>) -> Self {
        self.options
            .retain(|own| !["python", "create", "r-lib", "r", "rscript", "prefix"].contains(&own.name.as_str()));
        self.with(place)
    }

    /// Each takes the place of an earlier one of its name.
    pub fn with(mut self, options: impl IntoIterator<Item = Argument>) -> Self {
        for option in options {
            self.options.retain(|own| own.name != option.name);
            self.options.push(option);
        }
        self
    }

    fn spelled(&self, language: Language) -> String {
        let name = self.name.as_str();
        if language == Language::Shell {
            let words = self.words.iter().map(|word| format!(" {}", shell_word(word)));
            let options = self.options.iter().map(|option| format!(" {}", option.spelled(language)));
            return format!("mlpkg {name}{}", text::join(words.chain(options), ""));
        }
        // The functions always work on the running R, and never ask.
        let is_implied = |option: &&Argument| ["r", "rscript", "yes"].contains(&option.name.as_str());
        let options = Vec::from_iter(self.options.iter().filter(|option| !is_implied(option)));
        let function = R_FUNCTIONS.iter().find(|(own, _)| *own == name);
        if !function.is_some_and(|(_, takes)| options.iter().all(|option| takes.contains(&option.name.as_str()))) {
            let mut words = Vec::from_iter(name.split(' ').map(str::to_owned));
            words.extend(self.words.iter().cloned());
            for Argument { name, value } in &self.options {
                words.push(format!("--{name}"));
                words.extend(value.clone());
            }
            return format!("mlpkg::run({})", text::list(words.iter().map(|word| format!("{word:?}"))));
        }
        let words = text::list(self.words.iter().map(|word| format!("{word:?}")));
        let mut arguments = vec![if self.words.len() == 1 { words } else { format!("c({words})") }];
        arguments.extend(options.iter().map(|option| option.spelled(language)));
        format!("mlpkg::{name}({})", text::list(arguments))
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(language()))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_r_functions_take_the_options_that_hints_give_them() {
        let source = include_str!("../../hooks/r/R/commands.R");
        for (function, options) in R_FUNCTIONS {
            let (_, rest) = source.split_once(&format!("{function} <- function(")).unwrap();
            let (parameters, _) = rest.split_once(") {").unwrap();
            for option in options {
                let spelled = switch(option).spelled(Language::R);
                assert!(parameters.contains(&format!(" {}", spelled.trim_end_matches("TRUE"))), "{function}: {option}");
            }
        }
    }

    #[test]
    fn a_command_is_spelled_for_a_shell_and_for_r() {
        let options =
            [option("build", "never"), option("r-lib", "my \"lib\""), option("rscript", "R"), switch("no-deps")];
        let command = Command::new("install", ["a>=1+cpu"]).with(options).with([option("build", "always")]);
        assert_eq!(
            command.spelled(Language::Shell),
            r#"mlpkg install 'a>=1+cpu' --r-lib 'my "lib"' --rscript R --no-deps --build always"#
        );
        assert_eq!(
            command.spelled(Language::R),
            r#"mlpkg::install("a>=1+cpu", lib = "my \"lib\"", no_deps = TRUE, build = "always")"#
        );
        let resolve = Command::new("resolve", ["a"]).with([option("gpu", "sm61"), switch("yes")]);
        assert_eq!(resolve.spelled(Language::R), r#"mlpkg::resolve("a", gpu = "sm61")"#);
        let resolve = Command::new("resolve", ["a"]).with([option("prefix", "sdk")]);
        assert_eq!(resolve.spelled(Language::R), r#"mlpkg::run("resolve", "a", "--prefix", "sdk")"#);
        let list = Command::new("list", [""; 0]).with([option("prefix", "sdk")]);
        assert_eq!(list.spelled(Language::R), r#"mlpkg::run("list", "--prefix", "sdk")"#);
    }
}
