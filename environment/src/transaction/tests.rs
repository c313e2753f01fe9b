use std::collections::BTreeMap;

use super::*;

struct Silent;

impl Reporter for Silent {
    fn confirm(&self, _: &str) -> Result<bool> {
        Ok(true)
    }
    fn task(&self, _: &str) -> Box<dyn Fn(u64) + '_> {
        Box::new(|_| {})
    }
    fn status(&self, _: &str) {}
    fn warn(&self, _: &str) {}
    fn progress(&self, _: &str, _: u64) -> Box<dyn Fn(u64) + '_> {
        Box::new(|_| {})
    }
}

const OLD: [(&str, &str); 5] =
    [("s/a/one", "1"), ("s/a/two", "2"), ("s/file", "3"), ("s/folder/x", "4"), ("s/stays", "5")];
/// It replaces a file, swaps a file for a folder and a folder for a file, and makes new folders.
const NEW: [(&str, &str); 5] =
    [("s/a/one", "6"), ("s/b/c/d", "7"), ("s/file/y", "8"), ("s/folder", "9"), ("s/stays", "5")];

fn tree_of(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

fn snapshot(root: &Path) -> BTreeMap<PathBuf, Option<String>> {
    let paths = walkdir::WalkDir::new(root).follow_links(true).into_iter().map(|entry| entry.unwrap().into_path());
    paths.map(|path| (path.strip_prefix(root).unwrap().to_owned(), fs::read_to_string(&path).ok())).collect()
}

fn staged_change(root: &Path) -> Transaction {
    let mut transaction = Transaction::begin(root, &Silent).unwrap();
    for path in ["s/a/one", "s/a/two", "s/file", "s/folder/x"] {
        transaction.remove(path.into());
    }
    for (path, text) in &NEW[..4] {
        fs::write(transaction.add(path.as_ref()).unwrap(), text).unwrap();
    }
    transaction
}

/// Takes that many steps of a commit, and leaves its journal.
fn die_after(transaction: &Transaction, steps: usize) -> Result<()> {
    let journal = transaction.journal()?;
    journal.write(&transaction.tree)?;
    let mut left = 0..steps;
    journal.apply(&transaction.tree, &journal.moves(&transaction.tree), &transaction.kept, &mut || {
        left.next().map(drop).ok_or_else(|| Error::failed("killed"))
    })
}

#[test]
fn a_commit_gives_exactly_what_the_preview_showed() {
    let root = tree_of(&OLD);
    let expected = tree_of(&NEW);
    let mut transaction = staged_change(root.path());
    assert_eq!(snapshot(&transaction.preview("s".as_ref()).unwrap()), snapshot(&expected.path().join("s")));
    Transaction::commit(&mut [&mut transaction]).unwrap();
    drop(transaction);
    assert_eq!(snapshot(root.path()), snapshot(expected.path()));
}

#[test]
fn a_commit_that_dies_at_any_step_is_undone_by_the_next_command() {
    for steps in 0..=8 {
        let root = tree_of(&OLD);
        let transaction = staged_change(root.path());
        die_after(&transaction, steps).unwrap_err();
        drop(transaction);
        Transaction::settle(root.path(), &Silent).unwrap();
        assert_eq!(snapshot(root.path()), snapshot(tree_of(&OLD).path()), "after {steps} steps");
    }
}

#[test]
fn a_commit_that_fails_undoes_itself() {
    let root = tree_of(&OLD);
    let mut transaction = staged_change(root.path());
    fs::write(transaction.add("s/stays/under-a-file".as_ref()).unwrap(), "").unwrap();
    assert!(Transaction::commit(&mut [&mut transaction]).is_err());
    drop(transaction);
    assert_eq!(snapshot(root.path()), snapshot(tree_of(&OLD).path()));
}

#[test]
fn a_journal_of_format_1_is_undone() {
    let journal = include_str!("../../../tests/formats/journal-1.json");
    let root = tree_of(&[
        (".mlpkg-work/journal.json", journal),
        (".mlpkg-work/backup/0", "old"),
        (".mlpkg-work/stage/s/new/b", ""),
        ("s/a", "new"),
    ]);
    Transaction::settle(root.path(), &Silent).unwrap();
    assert_eq!(snapshot(root.path()), snapshot(tree_of(&[("s/a", "old")]).path()));
}

#[cfg(unix)]
#[test]
fn a_link_to_a_folder_is_replaced_without_touching_what_it_leads_to() {
    for dies_after in [Some(0), Some(1), Some(2), None] {
        let root = tree_of(&[]);
        let shared = tree_of(&[("inner/one", "shared")]);
        std::os::unix::fs::symlink(shared.path(), root.path().join("a")).unwrap();
        let mut transaction = Transaction::begin(root.path(), &Silent).unwrap();
        transaction.remove("a".into());
        fs::write(transaction.add("a/inner/one".as_ref()).unwrap(), "own").unwrap();
        if let Some(steps) = dies_after {
            die_after(&transaction, steps).unwrap_err();
        } else {
            Transaction::commit(&mut [&mut transaction]).unwrap();
        }
        drop(transaction);
        Transaction::settle(root.path(), &Silent).unwrap();
        assert_eq!(root.path().join("a").is_symlink(), dies_after.is_some());
        let expected = if dies_after.is_some() { "shared" } else { "own" };
        assert_eq!(fs::read_to_string(root.path().join("a/inner/one")).unwrap(), expected);
        assert_eq!(fs::read_to_string(shared.path().join("inner/one")).unwrap(), "shared");
    }
}

#[test]
fn a_new_folder_brings_no_stray_file_and_its_undoing_takes_none_away() {
    let root = tree_of(&OLD);
    let mut transaction = staged_change(root.path());
    fs::write(transaction.staged("s/b/c/left by a load check".as_ref()), "").unwrap();
    Transaction::commit(&mut [&mut transaction]).unwrap();
    drop(transaction);
    assert_eq!(snapshot(root.path()), snapshot(tree_of(&NEW).path()));

    let root = tree_of(&OLD);
    let transaction = staged_change(root.path());
    die_after(&transaction, usize::MAX).unwrap();
    drop(transaction);
    let theirs = ("s/b/another program's", "");
    fs::write(root.path().join(theirs.0), theirs.1).unwrap();
    Transaction::settle(root.path(), &Silent).unwrap();
    assert_eq!(snapshot(root.path()), snapshot(tree_of(&[&OLD[..], &[theirs]].concat()).path()));
}

#[test]
fn a_journal_of_format_2_is_undone_but_for_a_file_that_changed_since() {
    let journal = include_str!("../../../tests/formats/journal-2.json");
    let root = tree_of(&[
        (".mlpkg-work/journal.json", journal),
        (".mlpkg-work/backup/0", "old"),
        ("s/a", "new"),
        ("s/new/b", "mine"),
    ]);
    let staged_at = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_600_000_000);
    std::fs::File::options().write(true).open(root.path().join("s/a")).unwrap().set_modified(staged_at).unwrap();
    Transaction::settle(root.path(), &Silent).unwrap();
    assert_eq!(snapshot(root.path()), snapshot(tree_of(&[("s/a", "old"), ("s/new/b", "mine")]).path()));
}

#[test]
fn undoing_spares_whatever_was_saved_after_the_kill() {
    let saved = [("s/a/one", "mine"), ("s/a/two", "mine"), ("s/b/c/d", "mine")];
    for steps in 0..=8 {
        let root = tree_of(&OLD);
        die_after(&staged_change(root.path()), steps).unwrap_err();
        for (path, text) in saved {
            files::write_atomically(&root.path().join(path), text.as_bytes()).unwrap();
        }
        Transaction::settle(root.path(), &Silent).unwrap();
        assert_eq!(
            snapshot(root.path()),
            snapshot(tree_of(&[&OLD[..], &saved].concat()).path()),
            "after {steps} steps"
        );
    }
}

#[test]
fn a_file_that_is_not_removed_is_not_overwritten() {
    for (path, text, is_allowed) in [("s/stays", "other", false), ("s/folder", "", false), ("s/stays", "5", true)] {
        let root = tree_of(&OLD);
        let mut transaction = Transaction::begin(root.path(), &Silent).unwrap();
        fs::write(transaction.add(path.as_ref()).unwrap(), text).unwrap();
        assert_eq!(Transaction::commit(&mut [&mut transaction]).is_ok(), is_allowed, "{path}");
        drop(transaction);
        assert_eq!(snapshot(root.path()), snapshot(tree_of(&OLD).path()));
    }
}

#[cfg(unix)]
#[test]
fn no_journal_and_no_commit_reaches_outside_the_tree() {
    let top = tree_of(&[("outside/file", "mine"), ("env/own", "")]);
    let root = top.path().join("env");
    std::os::unix::fs::symlink("../outside", root.join("link")).unwrap();
    let mut transaction = Transaction::begin(&root, &Silent).unwrap();
    transaction.remove("link/file".into());
    assert!(transaction.check_room().unwrap_err().message.contains("leads out"));
    drop(transaction);

    let absolute = top.path().join("outside/file");
    for path in ["../outside/file", absolute.to_str().unwrap(), "link/file", "link/new"] {
        for (remove, add) in [(vec![path], vec![]), (vec![], vec![path])] {
            let journal = serde_json::json!({"format": 1, "remove": remove, "add": add, "new_folders": []});
            files::write_atomically(&root.join(".mlpkg-work/journal.json"), journal.to_string().as_bytes()).unwrap();
            files::write_atomically(&root.join(".mlpkg-work/backup/0"), b"replaced").unwrap();
            let _ = Transaction::settle(&root, &Silent);
            assert_eq!(snapshot(&top.path().join("outside")), snapshot(tree_of(&[("file", "mine")]).path()), "{path}");
        }
    }
}

#[test]
fn a_failure_in_one_tree_undoes_the_others() {
    let roots = [tree_of(&OLD), tree_of(&OLD)];
    let [mut first, mut second] = [0, 1].map(|position| staged_change(roots[position].path()));
    fs::write(second.add("s/stays/under-a-file".as_ref()).unwrap(), "").unwrap();
    assert!(Transaction::commit(&mut [&mut first, &mut second]).is_err());
    drop((first, second));
    for root in roots {
        assert_eq!(snapshot(root.path()), snapshot(tree_of(&OLD).path()));
    }
}
