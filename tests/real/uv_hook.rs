//! `hook pip --project`, with real uv.

use std::{fs, os::unix::fs::MetadataExt};

use crate::{
    support::{Exits, Lab, Ran},
    with_uv,
};

const PROJECT: &str = "[project]\nname = 'a'\nversion = '1'\n";

#[track_caller]
fn hook(lab: &Lab, arguments: &str, code: i32) -> Ran {
    lab.write("host.json", r#"{"gpus": [61], "driver": "570.86", "glibc": "2.31"}"#);
    with_uv(lab, &format!("hook pip --project {arguments}")).exits(code)
}

#[test]
#[ignore = "needs uv"]
fn a_project_keeps_its_settings_for_uv() {
    let lab = Lab::new();
    let rows = [
        ("pyproject.toml", PROJECT.trim_end()),
        ("pyproject.toml", "\u{feff}[tool.uv] # mine\r\npackage = false\r\n"),
        ("pyproject.toml", "[tool.uv]\nconstraint-dependencies = ['plain<3']\n"),
        ("pyproject.toml", "[tool.uv.sources]\n"),
        ("uv.toml", "[pip]\nstrict = true\noutput-file = 'pins.txt'\n"),
    ];
    for (position, (file, text)) in rows.into_iter().enumerate() {
        let file = format!("{position}/{file}");
        lab.write(format!("{position}/pyproject.toml"), PROJECT);
        lab.write(&file, text);
        let before = lab.files(&position.to_string());
        fs::hard_link(lab.path(&file), lab.path(format!("link{position}"))).unwrap();
        hook(&lab, &position.to_string(), 0);
        assert!(lab.read(&file).contains("torch<=2.7.1") && !lab.read(&file).contains("trial"));
        hook(&lab, &position.to_string(), 0).says("already hooked");
        hook(&lab, &format!("{position} --remove"), 0);
        assert_eq!((lab.read(&file).as_str(), lab.files(&position.to_string())), (text, before));
        assert_eq!(lab.path(&file).metadata().unwrap().nlink(), 2);
    }
    lab.write("inline/pyproject.toml", "tool = { uv = { package = false } }\n");
    hook(&lab, "inline", 1).says("[tool.uv]");
}

#[test]
#[ignore = "needs uv"]
fn lines_that_were_added_to_the_block_outlive_it() {
    let lab = Lab::new();
    let rows = [
        ("\n]", "\n    'plain<3',\n]", "[tool.uv]\nconstraint-dependencies = [\n    'plain<3',\n]\n"),
        ("\n]", "\n]\npackage = false", "[tool.uv]\npackage = false\n"),
        ("# <<< mlpkg hook pip\n", "# <<< mlpkg hook pip\nmanaged = true\n", "[tool.uv]\nmanaged = true\n"),
    ];
    for (from, to, left) in rows {
        lab.write("app/pyproject.toml", PROJECT);
        hook(&lab, "app", 0);
        lab.write("app/pyproject.toml", lab.read("app/pyproject.toml").replace(from, to));
        hook(&lab, "app", 0);
        hook(&lab, "app --remove", 0);
        assert_eq!(lab.read("app/pyproject.toml"), format!("{PROJECT}{left}"));
    }
}

#[test]
#[ignore = "needs uv"]
fn a_hook_that_would_hide_settings_or_do_nothing_is_refused() {
    let lab = Lab::new();
    lab.write("team/uv.toml", "index-url = 'http://127.0.0.1:1/private'\n");
    lab.write("team/app/pyproject.toml", PROJECT);
    hook(&lab, "team/app", 1).says("would hide uv's settings in").says("team/uv.toml");
    assert_eq!(lab.read("team/app/pyproject.toml"), PROJECT);

    lab.write("space/pyproject.toml", "[tool.uv.workspace]\nmembers = ['app']\n");
    for member in [PROJECT.to_owned(), format!("{PROJECT}[tool.uv]\npackage = false\n")] {
        lab.write("space/app/pyproject.toml", &member);
        hook(&lab, "space/app", 1).says("workspace");
        assert_eq!(lab.read("space/app/pyproject.toml"), member);
    }
    hook(&lab, "space", 0);
}

#[test]
#[ignore = "needs uv"]
fn where_uv_cannot_answer_the_hook_says_so() {
    let lab = Lab::new();
    lab.write("app/pyproject.toml", format!("{PROJECT}[tool.uv.pip]\nall-extras = true\n"));
    hook(&lab, "app", 0).says("warning: uv could not be asked");
    assert!(lab.read("app/pyproject.toml").contains("torch<=2.7.1"));
}
