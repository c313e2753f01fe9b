//! Commits one environment or several as one change, and settles a commit that was cut short.
//!
//! Each has a journal of its own, and whoever finds one undoes its steps. For one environment, deleting the journal is
//! the commit. For several, it is the rename by which the first one's journal becomes the decision for all.

use fs_err as fs;
use mlpkg_index::{Context, Error, Result, text};
use mlpkg_system::{Reporter, files, parallel};

use super::{
    Transaction,
    journal::{DECISION, Group, Journal, Moves},
    tree::Tree,
};

/// A commit that can still be taken back.
pub struct Committed(pub(super) Vec<Journal>);

pub(super) fn run(transactions: &[&mut Transaction], before_step: &mut dyn FnMut() -> Result<()>) -> Result<Committed> {
    let roots = Vec::from_iter(transactions.iter().map(|transaction| transaction.tree.root.clone()));
    let group =
        if roots.len() > 1 { Some(Group { id: getrandom::u64().map_err(Error::failed)?, roots }) } else { None };
    let mut journals = Vec::new();
    for transaction in transactions {
        let (journal, flushed) = parallel::both(|| transaction.journal(), || transaction.flush());
        let mut journal = flushed.and(journal).context(|| failure(&transaction.tree))?;
        journal.group.clone_from(&group);
        journals.push(journal);
    }
    let mut apply_all = || {
        // All journals come first, so that a command on any one environment finds out about the others.
        let mut moves = Vec::new();
        for (transaction, journal) in transactions.iter().zip(&journals) {
            let tree = &transaction.tree;
            let (written, planned) = parallel::both(|| journal.write(tree), || journal.moves(tree));
            written.context(|| failure(tree))?;
            moves.push(planned);
        }
        for ((transaction, journal), moves) in transactions.iter().zip(&journals).zip(&moves) {
            apply(transaction, journal, moves, before_step).context(|| failure(&transaction.tree))?;
        }
        match (transactions.first(), &group) {
            (Some(first), Some(group)) => fs::rename(first.tree.journal(), group.decision())?,
            (Some(only), None) => fs::remove_file(only.tree.journal())?,
            (None, _) => {}
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = apply_all() {
        return Err(match undo_all(transactions, &journals) {
            Ok(()) => error,
            Err(second) => error
                .because(format!("undoing it failed too: {second}"))
                .hint("the next mlpkg command here will try again"),
        });
    }
    // The change stands from here on, and what fails now is left to the next command. No backup may go before the
    // journal's end is on the disk.
    for transaction in transactions {
        let _ = std::fs::remove_file(transaction.tree.journal());
        let _ = files::flush(&transaction.tree.work);
    }
    if let Some(group) = group {
        group.close();
    }
    Ok(Committed(journals))
}

/// Every journal stays unless all are undone, so that a command on any one environment tries again.
fn undo_all(transactions: &[&mut Transaction], journals: &[Journal]) -> Result<()> {
    let trees = transactions.iter().map(|transaction| &transaction.tree);
    let begun = Vec::from_iter(trees.zip(journals).filter(|(tree, _)| tree.journal().exists()));
    let outcomes = Vec::from_iter(begun.iter().map(|(tree, journal)| journal.undo_steps(tree)));
    for outcome in outcomes {
        outcome?;
    }
    for (tree, _) in begun {
        fs::remove_file(tree.journal())?;
    }
    Ok(())
}

fn failure(tree: &Tree) -> String {
    format!("cannot change {}", tree.root.display())
}

fn apply(
    transaction: &Transaction,
    journal: &Journal,
    moves: &Moves<'_>,
    before_step: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    let tree = &transaction.tree;
    journal.apply(tree, moves, &transaction.kept, before_step)?;
    let changed = moves.changed_folders.iter().map(|folder| tree.root.join(folder));
    files::flush_all(&tree.work, &Vec::from_iter(changed.filter(|folder| folder.is_dir())))
}

/// Makes the tree whole, and with it the other environments of the command that was cut short.
pub(super) fn recover(tree: &Tree, reporter: &dyn Reporter) -> Result<()> {
    let mut groups = Vec::from_iter(recover_alone(tree, reporter)?);
    for entry in fs::read_dir(&tree.work)? {
        let path = entry?.path();
        if files::file_name(&path).starts_with(DECISION) {
            groups.extend(Journal::read(&path).ok().flatten().and_then(|journal| journal.group));
        }
    }
    for group in groups {
        // The first comes last, as it holds the decision.
        for root in group.roots.iter().rev() {
            let has_work =
                group.is_awaited_by(root) || (group.decision().starts_with(root) && group.decision().exists());
            // One that is busy is being settled by the run that holds it.
            let other = if has_work && *root != tree.root { Tree::try_lock(root) } else { None };
            if let Some(Err(error)) = other.as_ref().map(|other| recover_alone(other, reporter)) {
                reporter.warn(&error.to_string());
            }
            group.close();
        }
    }
    Ok(())
}

/// Returns the group that the tree's journal was part of.
fn recover_alone(tree: &Tree, reporter: &dyn Reporter) -> Result<Option<Group>> {
    let root = tree.root.display();
    let recover = || {
        let Some(journal) = Journal::read(&tree.journal())? else { return Ok(None) };
        if journal.group.as_ref().map(|group| group.decision().try_exists()).transpose()? == Some(true) {
            fs::remove_file(tree.journal())?;
            return Ok(journal.group);
        }
        reporter.warn(&format!("a change to {root} was cut short; restoring what was there before"));
        let left = journal.undo(tree)?;
        if let Some(first) = left.first() {
            let count = text::count(left.len(), "file");
            reporter.warn(&format!("left {count} in place that changed since, such as {}", first.display()));
        }
        Ok::<_, Error>(journal.group.clone())
    };
    recover().context(|| format!("cannot restore {root}"))
}
