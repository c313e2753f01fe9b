//! Specs as people write them: with mistakes, and saved by any editor.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::support::{Exits, project::Project};

const RESOLVE: &str = "resolve demo --spec spec --json";

#[test]
fn a_mistake_is_reported_with_its_line() {
    let rows = [
        ("minutes = 1", "minuets = 1", "minuets"),
        ("minutes = 1", "minutes = -1", "-1"),
        ("minutes = 1", "when = 'cudaa'", "`cudaa` in `when`"),
        ("minutes = 1", "patches = ['absent.patch']", "absent.patch"),
        ("minutes = 1", "patches = ['../outside.patch']", "outside.patch"),
        ("minutes = 1", "env = { A = '{sorce}' }", "is not one of the placeholders"),
        ("minutes = 1", "libraries = ['--channel=x']", "is not a conda package"),
        ("minutes = 1", "cmake = '3.28'", "3.28"),
        ("minutes = 1", "smoke-commands = [['{python}']]", "only {prefix} and {spec}"),
        ("sha256 = ", "commit = ", "a source has"),
        (r"(\S+)", r"(\S+", "unclosed group"),
        (r#"["demo"] }"#, r#"["de[mo"] }"#, "is not a pattern"),
    ];
    let project = Project::new();
    for (right, wrong, cause) in rows {
        project.spec("");
        let line = project.read("spec/spec.toml").lines().position(|line| line.contains(right)).unwrap() + 1;
        project.edit_spec(right, wrong);
        project.mlpkg(RESOLVE).exits(2).says(cause).says(&format!("line {line}"));
    }
    project.spec("");
    project.edit_spec("layout = ", "# ");
    project.mlpkg(RESOLVE).exits(2).says("no [[build]] gives it a `layout`").says("line 9");
}

#[test]
fn a_spec_may_be_saved_by_any_editor() {
    let project = Project::new();
    let text = project.read("spec/spec.toml");
    let clean = project.ok(RESOLVE).json();
    let windows = format!("\u{feff}\n\n{text}").replace('\n', "\r\n");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.into_bytes(), utf16, text.replace(r#""cpu""#, r#""CPU""#).into_bytes()] {
        project.lab.write("spec/spec.toml", saved);
        assert_eq!(project.ok(RESOLVE).json(), clean);
    }
}

#[test]
fn a_damaged_spec_is_never_a_crash() {
    let project = Project::new();
    let text: Vec<char> = project.read("spec/spec.toml").chars().collect();
    let config = Config { cases: 64, rng_seed: RngSeed::Fixed(61), failure_persistence: None, ..Config::default() };
    let damage = (any::<prop::sample::Index>(), 0..12_usize, r#"[\[\]{}"'=,.!*\n0-9aé-]{0,3}"#);
    let outcome = TestRunner::new(config).run(&damage, |(index, cut, added)| {
        let (before, after) = text.split_at(index.index(text.len()));
        let damaged: String =
            before.iter().copied().chain(added.chars()).chain(after.iter().copied().skip(cut)).collect();
        project.lab.write("spec/spec.toml", damaged);
        let code = project.mlpkg(RESOLVE).output().unwrap().status.code();
        prop_assert!(matches!(code, Some(0 | 2 | 3)), "{code:?}");
        Ok(())
    });
    outcome.unwrap();
}
