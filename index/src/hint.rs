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
/// The command that is running, without its requests.
static RUNNING: OnceLock<Command> = OnceLock::new();

/// Call it once, before any hint is made.
pub fn set_language(language: Language) {
    let _ = LANGUAGE.set(language);
}

/// Has `Command::again` keep these options.
pub fn set_running(name: &'static str, options: Vec<Argument>) {
    let _ = RUNNING.set(Command { name, words: Vec::new(), options });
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
    name: &'static str,
    value: Option<String>,
}

pub fn option(name: &'static str, value: impl fmt::Display) -> Argument {
    Argument { name, value: Some(value.to_string()) }
}

pub fn switch(name: &'static str) -> Argument {
    Argument { name, value: None }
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
    name: &'static str,
    words: Vec<String>,
    options: Vec<Argument>,
}

impl Command {
    pub fn new(name: &'static str, words: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        Self { name, words: words.into_iter().map(|word| word.to_string()).collect(), options: Vec::new() }
    }

    /// The user's own command, for another request.
    pub fn again(request: impl fmt::Display) -> Self {
        match RUNNING.get() {
            Some(running) => Self { words: vec![request.to_string()], ..running.clone() },
            None => Self::new("install", [request]),
        }
    }

    /// Whether `hint` offers the user's own command.
    pub fn is_repeated_in(hint: &str) -> bool {
        let name = RUNNING.get().map_or("install", |running| running.name);
        hint.contains(&format!("mlpkg {name} ")) || hint.contains(&format!("mlpkg::{name}("))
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
        let name = self.name;
        if language == Language::Shell {
            let words = self.words.iter().map(|word| format!(" {}", shell_word(word)));
            let options = self.options.iter().map(|option| format!(" {}", option.spelled(language)));
            return format!("mlpkg {name}{}", text::join(words.chain(options), ""));
        }
        if !["install", "resolve"].contains(&name) {
            let mut words = vec![name.to_owned()];
            words.extend(self.words.iter().cloned());
            for Argument { name, value } in &self.options {
                words.push(format!("--{name}"));
                words.extend(value.clone());
            }
            return format!("mlpkg::run({})", text::list(words.iter().map(|word| format!("{word:?}"))));
        }
        let words = text::list(self.words.iter().map(|word| format!("{word:?}")));
        let mut arguments = vec![if self.words.len() == 1 { words } else { format!("c({words})") }];
        // The functions always work on the running R.
        let options = self.options.iter().filter(|option| !["r", "rscript"].contains(&option.name));
        arguments.extend(options.map(|option| option.spelled(language)));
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
        let list = Command::new("list", [""; 0]).with([option("prefix", "sdk")]);
        assert_eq!(list.spelled(Language::R), r#"mlpkg::run("list", "--prefix", "sdk")"#);
    }
}
