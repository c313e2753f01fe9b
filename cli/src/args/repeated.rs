//! Tells hints how mlpkg was called, so that the commands that they offer keep the user's options.

use std::sync::LazyLock;

use clap::{ArgMatches, CommandFactory, parser::ValueSource};
use mlpkg_index::{
    hint::{self, Argument, Running},
    text,
};

use super::Cli;

fn takes(command: &str, option: &str) -> bool {
    static TOP: LazyLock<clap::Command> = LazyLock::new(Cli::command);
    let found = command.split(' ').try_fold(&*TOP, |parent, name| parent.find_subcommand(name));
    found.is_some_and(|found| found.get_arguments().any(|argument| argument.get_long() == Some(option)))
}

fn values(matches: &ArgMatches, id: &str) -> Vec<String> {
    let raw = matches.try_get_raw(id).ok().flatten();
    raw.into_iter().flatten().map(|value| value.to_string_lossy().into_owned()).collect()
}

fn options(command: &clap::Command, matches: &ArgMatches) -> Vec<Argument> {
    let mut options = Vec::new();
    for argument in command.get_arguments().filter(|argument| !argument.is_global_set()) {
        let id = argument.get_id().as_str();
        let Some(name) = argument.get_long() else { continue };
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if !argument.get_action().takes_values() {
            options.push(hint::switch(name));
        } else if argument.get_value_delimiter().is_some() {
            options.push(hint::option(name, text::join(values(matches, id), ",")));
        } else {
            options.extend(values(matches, id).into_iter().map(|value| hint::option(name, value)));
        }
    }
    options
}

pub(crate) fn tell_hints(mut command: &clap::Command, mut matches: &ArgMatches) {
    let mut names = Vec::new();
    while let Some((name, inner)) = matches.subcommand()
        && let Some(own) = command.find_subcommand(name)
    {
        names.push(name);
        command = own;
        matches = inner;
    }
    let registry = ["destination", "registry"].iter().find_map(|id| values(matches, id).pop());
    hint::set_running(Running { name: names.join(" "), options: options(command, matches), registry, takes });
}
