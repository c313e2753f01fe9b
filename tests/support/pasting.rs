//! Runs the commands that mlpkg offers, as a user who pastes them would.

use std::process::Command;

use regex::Regex;

use super::{Exits, Lab, Ran};

impl Ran {
    /// The first that starts so. It stands between backticks, or from a colon to the end of the line.
    #[track_caller]
    pub(crate) fn offers(&self, start: &str) -> String {
        let command = Regex::new(r"(?m)`(mlpkg [^`]+)`|: (mlpkg [a-z].*)$").unwrap();
        let said = format!("{}{}", self.stdout, self.stderr);
        let mut offered = command.captures_iter(&said).map(|found| found.extract::<1>().1[0]);
        let found = offered.find(|command| command.starts_with(start));
        found.unwrap_or_else(|| panic!("no `{start}` in:\n{said}")).to_owned()
    }
}

impl Lab {
    pub(crate) fn shell(&self, line: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", &format!("mlpkg() {{ \"$0\" \"$@\"; }}; {line}"), env!("CARGO_BIN_EXE_mlpkg")]);
        command
    }

    /// It must succeed.
    #[track_caller]
    pub(crate) fn paste(&self, ran: &Ran, start: &str) -> Ran {
        self.shell(&ran.offers(start)).exits(0)
    }
}
