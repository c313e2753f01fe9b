//! The hook's three files in an environment. None is a file of the user's, so all of pip's settings stay as they are.

use std::path::{Path, PathBuf};

use mlpkg_index::{Context, Error, Result, text};
use mlpkg_system::{
    owned,
    python::Interpreter,
    user_file::{self, Edits},
};
use serde::{Deserialize, Serialize};

use super::{CONSTRAINTS, pip_conf, rule::Rule};

const HEADER: &str = "# Written by `mlpkg hook pip`.";
const FORMAT: u32 = 2;

/// What the constraints are written from again when mlpkg changes the environment.
#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub(super) format: u32,
    pub(super) rules: Vec<Rule>,
}

pub(super) struct Files<'a> {
    python: &'a Interpreter,
    state: PathBuf,
    constraints: PathBuf,
}

fn has_header(path: &Path) -> Result<bool> {
    Ok(user_file::read(path)?.starts_with(HEADER.as_bytes()))
}

fn read_state(path: &Path) -> Result<Option<State>> {
    let Some(bytes) = user_file::read_if_present(path)? else { return Ok(None) };
    text::from_versioned_json_unless_damaged(&bytes, FORMAT).context(|| format!("cannot read {}", path.display()))
}

impl<'a> Files<'a> {
    pub(super) fn of(python: &'a Interpreter) -> Self {
        Self { python, state: python.prefix.join("mlpkg-hook.json"), constraints: python.prefix.join(CONSTRAINTS) }
    }

    /// The file that Python runs as it starts.
    pub(super) fn starter(&self) -> Result<PathBuf> {
        Ok(self.python.prefix.join(self.python.folders()?[0]).join("mlpkg-hook.pth"))
    }

    pub(super) fn state(&self) -> Result<Option<State>> {
        read_state(&self.state)
    }

    pub(super) fn set_constraints(&self, lines: &[String], edits: &mut Edits) -> Result<()> {
        owned::require_replaceable(&self.constraints, has_header)?;
        let text = format!("{HEADER} Do not edit it. `resolve` of a package tells why.\n{}\n", lines.join("\n"));
        edits.set_own(&self.constraints, text.as_bytes())
    }

    /// The constraints must be there already.
    pub(super) fn install(&self, rules: Vec<Rule>, edits: &mut Edits) -> Result<()> {
        let starter = self.starter()?;
        owned::require_replaceable(&starter, has_header)?;
        owned::require_replaceable(&self.state, |path| Ok(read_state(path)?.is_some()))?;
        let relative = pathdiff::diff_paths(&self.constraints, &self.python.own_prefix);
        let relative = relative.ok_or_else(|| Error::failed("its packages lie on another drive than it does"))?;
        // A string of JSON is one of Python too.
        let code = include_str!("constrain.py").replace("\"@CONSTRAINTS@\"", &serde_json::to_string(&relative)?);
        let line = format!("import sys; exec({}, {{\"__name__\": \"mlpkg_hook\"}})", serde_json::to_string(&code)?);
        edits.set_own(&starter, format!("{HEADER} `--remove` takes it out.\n{line}\n").as_bytes())?;
        pip_conf::unhook(&self.python.prefix, edits)?;
        edits.set_own(&self.state, &serde_json::to_vec(&State { format: FORMAT, rules })?)
    }

    pub(super) fn remove(&self, edits: &mut Edits) -> Result<()> {
        pip_conf::unhook(&self.python.prefix, edits)?;
        if self.state()?.is_some() {
            edits.set(&self.state, None)?;
        }
        for file in [&self.starter()?, &self.constraints] {
            if file.is_file() && has_header(file)? {
                edits.set(file, None)?;
            }
        }
        Ok(())
    }
}
