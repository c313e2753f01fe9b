//! What the placeholders of a recipe stand for.

use std::{path::Path, process::Command};

use mlpkg_index::{Error, Placeholder, Result, Template};

/// What each placeholder stands for. One that does not apply to this build is empty.
#[derive(Default)]
pub(crate) struct Values(pub(crate) Vec<(Placeholder, String)>);

impl Values {
    pub(crate) fn set(&mut self, placeholder: Placeholder, path: &Path) {
        // CMake reads a backslash as an escape, and Windows takes either.
        let text = path.to_string_lossy();
        self.0.push((placeholder, if cfg!(windows) { text.replace('\\', "/") } else { text.into_owned() }));
    }

    pub(crate) fn get(&self, placeholder: Placeholder) -> &str {
        self.0.iter().find(|(known, _)| *known == placeholder).map_or("", |(_, value)| value)
    }

    pub(crate) fn fill(&self, template: &Template) -> String {
        template.fill(|placeholder| self.get(placeholder).to_owned())
    }

    pub(crate) fn command(&self, words: &[Template]) -> Result<Command> {
        let (program, arguments) =
            words.split_first().ok_or_else(|| Error::failed("a command in its spec is empty"))?;
        let mut command = Command::new(self.fill(program));
        command.args(arguments.iter().map(|argument| self.fill(argument)));
        Ok(command)
    }
}
