//! Reads pip's settings in pip's own order. `pip config list` does not tell which value is in force.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use mlpkg_index::{Context, Error, Result, text};
use mlpkg_system::{
    Secret,
    files::{env_path, system_path},
    user_file,
};

/// What pip takes for a file with nothing in it.
pub(crate) const NULL_FILE: &str = if cfg!(windows) { "nul" } else { "/dev/null" };
const FILE: &str = if cfg!(windows) { "pip.ini" } else { "pip.conf" };

/// By section and key.
type Values = BTreeMap<(String, String), String>;

/// The weakest first. `prefix` is the environment's.
fn locations(prefix: &Path) -> Vec<PathBuf> {
    let named = env_path("PIP_CONFIG_FILE");
    if named.as_deref() == Some(NULL_FILE.as_ref()) {
        return Vec::new();
    }
    let home = dirs::home_dir().unwrap_or_default();
    let xdg = env_path("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("pip");
    let mut folders = Vec::new();
    let users = if cfg!(windows) {
        folders.extend(env_path("ProgramData").map(|folder| folder.join("pip")));
        [home.join("pip"), env_path("APPDATA").unwrap_or_default().join("pip")]
    } else if cfg!(target_os = "macos") {
        folders.push("/Library/Application Support/pip".into());
        let own = home.join("Library/Application Support/pip");
        [home.join(".pip"), if own.is_dir() { own } else { xdg }]
    } else {
        let shared = env_path("XDG_CONFIG_DIRS").unwrap_or_else(|| system_path("etc/xdg"));
        folders.extend(env::split_paths(&shared).map(|folder| folder.join("pip")));
        folders.push(system_path("etc"));
        [home.join(".pip"), xdg]
    };
    if !named.as_ref().is_some_and(|file| file.exists()) {
        folders.extend(users);
    }
    folders.push(prefix.to_owned());
    folders.into_iter().map(|folder| folder.join(FILE)).chain(named).collect()
}

fn normalise(key: &str) -> String {
    key.trim().to_lowercase().replace('_', "-").trim_start_matches("--").to_owned()
}

/// As Python's `configparser` reads it: a line that is indented further goes on with the value.
fn parse(text: &str) -> Result<Values> {
    let mut values = Values::new();
    let mut section = String::new();
    let mut open: Option<(String, usize)> = None;
    for (number, line) in text.lines().enumerate() {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((key, _)) = open.as_ref().filter(|(_, depth)| indent > *depth) {
            *values.entry((section.clone(), key.clone())).or_default() += &format!("\n{line}");
        } else if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            section = name.to_owned();
            open = None;
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            values.insert((section.clone(), normalise(key)), value.to_owned());
            open = Some((normalise(key), indent));
        } else {
            return Err(Error::usage(format!("line {} is neither [SECTION] nor KEY = VALUE", number + 1)));
        }
    }
    Ok(values)
}

/// The values that hold for `pip install`.
pub(super) fn read(prefix: &Path) -> Result<BTreeMap<String, Secret>> {
    let mut values = Values::new();
    for path in locations(prefix) {
        // pip passes over a file that it cannot open, and takes any encoding that the locale does.
        let Ok(bytes) = user_file::read(&path) else { continue };
        let text = text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned());
        values.extend(parse(&text).context(|| format!("cannot read pip's settings in {}", path.display()))?);
    }
    for (name, value) in env::vars_os() {
        if let Some(key) = name.to_string_lossy().strip_prefix("PIP_") {
            values.insert((":env:".to_owned(), normalise(key)), value.to_string_lossy().into_owned());
        }
    }
    let mut in_force = BTreeMap::new();
    for wanted in ["global", "install", ":env:"] {
        for ((section, key), value) in &values {
            if section == wanted && !value.trim().is_empty() {
                in_force.insert(key.clone(), Secret::around(value.trim()));
            }
        }
    }
    if let Some(bundle) = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].into_iter().find_map(env_path) {
        in_force.entry("cert".to_owned()).or_insert_with(|| Secret::around(bundle.to_string_lossy()));
    }
    Ok(in_force)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_value_goes_on_in_indented_lines() {
        let values = parse("# note\r\n[global]\r\nFind_Links =\r\n  a\r\n\r\n  ; no\r\n  b\r\ncert: c=d\r\n").unwrap();
        let value = |key: &str| values[&("global".to_owned(), key.to_owned())].trim().to_owned();
        assert_eq!([value("find-links"), value("cert")], ["a\nb", "c=d"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_line_gives_two_values(text in "(\\[|\\]|a|=|:| |\n|#|é|\u{a0}){0,16}") {
            prop_assert!(parse(&text).unwrap_or_default().len() <= text.lines().count());
        }
    }
}
