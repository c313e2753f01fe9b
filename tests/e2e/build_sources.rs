//! Where a build's source comes from: a URL, pip, git, or the user's own folder.

use std::fs;

use crate::support::{Exits, project::Project};

#[test]
fn a_source_that_is_gone_gives_way_to_the_next() {
    let project = Project::new();
    let gone = project.source().replace("demo-1.0", "gone");
    project.spec_with_sources(&gone, "");
    project.install("demo").exits(1).says("gone.tar.gz").says("--from takes your own copy");
    project.spec_with_sources(&format!("{gone}, {}", project.source()), "");
    project.install("demo").exits(0);
    assert_eq!(project.answer(), "42");
}

#[test]
fn a_source_with_a_wrong_hash_runs_nothing() {
    let project = Project::new();
    let backend_ran = project.lab.path("backend ran");
    project.lab.write("demo-1.0/setup.py", format!("open({:?}, 'w')", backend_ran.to_str().unwrap()));
    project.pack();
    let from_pip =
        format!(r#"{{ source = "pkg:pypi/demo@1.0", file = "demo-1.0.tar.gz", sha256 = "{}" }}"#, project.hash());
    for source in [project.source(), from_pip.clone()] {
        project.spec_with_sources(&source.replace(&project.hash(), &"0".repeat(64)), "");
        project.install("demo").exits(4).says("sha256");
        assert_eq!(project.runs(), 0);
    }
    project.spec_with_sources(&from_pip, "");
    project.install("demo").exits(0);
    assert_eq!(project.answer(), "42");
    assert!(!backend_ran.exists(), "pip only downloads");
}

#[test]
fn a_git_source_is_its_commit_and_not_the_branch() {
    let project = Project::new();
    let git = |line: &str| {
        let mut command = project.lab.command("git");
        command.args(["-C", "demo-1.0", "-c", "user.name=test", "-c", "user.email=test@localhost"]);
        command.args(["-c", "commit.gpgsign=false"]).args(line.split(' ')).exits(0).stdout.trim().to_owned()
    };
    let commit = ["init", "add .", "commit -m first", "rev-parse HEAD"].map(git)[3].clone();
    project.lab.write("demo-1.0/helper.c", "int helper(void) { return 0; }");
    git("commit -am second");
    let source = |commit: &str| format!(r#"{{ git = "file://LAB/demo-1.0", commit = "{commit}" }}"#);
    project.spec_with_sources(&source(&"1".repeat(40)), "");
    project.install("demo").exits(1).says("cannot fetch commit");
    project.spec_with_sources(&source(&commit), "");
    project.install("demo").exits(0);
    assert_eq!(project.answer(), "42");
}

#[test]
fn a_checkout_is_built_in_a_copy_and_again_when_it_changes() {
    let project = Project::new();
    project.lab.write("demo-1.0/VERSION", "1.1\r\n");
    for (value, answer, runs) in [(1, "3", 1), (1, "3", 1), (2, "4", 2)] {
        project.lab.write("demo-1.0/helper.c", format!("int helper(void) {{ return {value}; }}"));
        let before = project.lab.files("demo-1.0");
        project.install("demo --from demo-1.0").exits(0).says("demo 1.1+cpu");
        assert_eq!((project.answer().as_str(), project.runs()), (answer, runs));
        assert_eq!(project.lab.files("demo-1.0"), before);
    }
    assert!(project.server.requests("").is_empty());
    project.install("demo@1.0 --from demo-1.0").exits(2).says("it is version 1.1");
    project.install("demo --from pypi").exits(2).says("it has no VERSION");
    project.install("demo --from absent").exits(1).says("absent");
}

#[test]
fn a_built_tree_is_laid_out_and_can_then_be_deleted() {
    let project = Project::new();
    let script = project.read("demo-1.0/compile.sh").replace("$PWD/out", r#""$PWD/out""#);
    project.lab.command("sh").args(["-c", &script]).current_dir(project.lab.path("demo-1.0")).env("CC", "cc").exits(0);
    project.install("demo --from demo-1.0").env("CXX", "absent").exits(0).says("Installed demo 1.0+cpu");
    project.install("demo+cuda-sm61 --from demo-1.0").exits(3);
    fs::remove_dir_all(project.lab.path("demo-1.0")).unwrap();
    project.forget();
    assert_eq!((project.answer().as_str(), project.runs()), ("42", 0));
}

#[test]
fn a_built_tree_with_a_short_search_path_is_freed_of_it_too() {
    let project = Project::new();
    // `$ORIGIN/../demo.libs` needs more room than this leaves.
    let script = project.read("demo-1.0/compile.sh").replace("$PWD/out", "'$ORIGIN/out'");
    project.lab.command("sh").args(["-c", &script]).current_dir(project.lab.path("demo-1.0")).env("CC", "cc").exits(0);
    project.install("demo --from demo-1.0").exits(0);
    project.lab.write("demo-1.0/helper.c", "int helper(void) { return 1; }");
    fs::rename(project.lab.path("demo-1.0"), project.lab.path("moved")).unwrap();
    assert_eq!(project.answer(), "42");
    project.install("demo --from moved --build always").exits(0);
    assert_eq!(project.answer(), "3");
}

#[test]
fn a_mended_checkout_goes_on_from_what_is_compiled() {
    let project = Project::new();
    let lab = &project.lab;
    lab.write(
        "hook",
        "test -e object || { touch object; echo PATH=compiled >> \"${0%hook}compiled\"; }; test ! -e bad",
    );
    lab.write("demo-1.0/bad", "");
    project.install("demo --from demo-1.0").exits(1);
    fs::remove_file(lab.path("demo-1.0/bad")).unwrap();
    lab.write("demo-1.0/helper.c", "int helper(void) { return 1; }");
    project.install("demo --from demo-1.0").exits(0).says("Resuming");
    assert_eq!((project.answer().as_str(), project.read("compiled").lines().count()), ("3", 1));
}

#[test]
fn empty_folders_stay_and_generated_files_are_not_stale() {
    let project = Project::new();
    let lab = &project.lab;
    fs::create_dir(lab.path("demo-1.0/objects")).unwrap();
    lab.write("demo-1.0/z.y", "");
    lab.write("demo-1.0/a.c", "");
    lab.write("hook", "test -d objects && test ! z.y -nt a.c");
    project.pack();
    project.spec("");
    project.install("demo").exits(0);
    project.install("demo --from demo-1.0").exits(0);
    assert_eq!(project.runs(), 2);
}

#[test]
fn a_source_may_come_in_any_common_compression() {
    for (ending, flag) in [("tar", "-cf"), ("tar.xz", "-cJf"), ("tar.bz2", "-cjf")] {
        let project = Project::new();
        let file = format!("demo-1.0.{ending}");
        project.lab.command("tar").args([flag, &format!("pypi/{file}"), "demo-1.0"]).exits(0);
        let (hash, _) = mlpkg_system::files::hash(&project.lab.path("pypi").join(&file)).unwrap();
        project.spec_with_sources(&format!("{{ url = '{}/{file}', sha256 = '{hash}' }}", project.server.url), "");
        project.install("demo").exits(0);
        assert_eq!(project.answer(), "42");
    }
}
