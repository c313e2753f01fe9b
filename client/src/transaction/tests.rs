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
    ["s/a/two", "s/file", "s/folder/x"].into_iter().for_each(|path| transaction.remove(path.into()));
    NEW[..4].iter().for_each(|(path, text)| fs::write(transaction.add(path.as_ref()).unwrap(), text).unwrap());
    transaction
}

#[test]
fn a_commit_gives_exactly_what_the_preview_showed() {
    let (root, expected) = (tree_of(&OLD), tree_of(&NEW));
    let mut transaction = staged_change(root.path());
    assert_eq!(snapshot(&transaction.preview("s".as_ref()).unwrap()), snapshot(&expected.path().join("s")));
    transaction.commit(&["s".as_ref()]).unwrap();
    drop(transaction);
    assert_eq!(snapshot(root.path()), snapshot(expected.path()));
}

#[test]
fn a_commit_that_dies_at_any_step_is_undone_by_the_next_command() {
    for steps in 0..=8 {
        let root = tree_of(&OLD);
        let transaction = staged_change(root.path());
        let (journal, mut left) = (transaction.write_journal().unwrap(), 0..steps);
        let mut dies_later = || left.next().map(drop).ok_or_else(|| Error::failed("killed"));
        transaction.apply(&journal, &["s".as_ref()], &mut dies_later).unwrap_err();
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
    transaction.commit(&[]).unwrap_err();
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
        let (root, shared) = (tree_of(&[]), tree_of(&[("inner/one", "shared")]));
        std::os::unix::fs::symlink(shared.path(), root.path().join("a")).unwrap();
        let mut transaction = Transaction::begin(root.path(), &Silent).unwrap();
        transaction.remove("a".into());
        fs::write(transaction.add("a/inner/one".as_ref()).unwrap(), "own").unwrap();
        if let Some(steps) = dies_after {
            let (journal, mut left) = (transaction.write_journal().unwrap(), 0..steps);
            transaction
                .apply(&journal, &[], &mut || left.next().map(drop).ok_or_else(|| Error::failed("killed")))
                .unwrap_err();
        } else {
            transaction.commit(&[]).unwrap();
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
    transaction.commit(&[]).unwrap();
    drop(transaction);
    assert_eq!(snapshot(root.path()), snapshot(tree_of(&NEW).path()));

    let root = tree_of(&OLD);
    let transaction = staged_change(root.path());
    transaction.apply(&transaction.write_journal().unwrap(), &[], &mut || Ok(())).unwrap();
    drop(transaction);
    let theirs = ("s/b/another program's", "");
    fs::write(root.path().join(theirs.0), theirs.1).unwrap();
    Transaction::settle(root.path(), &Silent).unwrap();
    assert_eq!(snapshot(root.path()), snapshot(tree_of(&[&OLD[..], &[theirs]].concat()).path()));
}
