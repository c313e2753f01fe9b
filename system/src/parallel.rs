//! A few jobs at once.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use mlpkg_index::Result;

const WORKERS: usize = 4;
/// A login node has hundreds of cores, which are not one user's.
const MAX_WORKERS: usize = 16;

/// The results, in the order of `items`. After a failure no new item is started.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    map_on(WORKERS, items, work)
}

/// As `map`, for work that keeps a core busy.
pub fn map_on_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    map_on((cores() as usize).clamp(WORKERS, MAX_WORKERS), items, work)
}

pub fn cores() -> u32 {
    thread::available_parallelism().map_or(1, |cores| u32::try_from(cores.get()).unwrap_or(u32::MAX))
}

/// As `map`, on that many threads.
pub fn map_on<T: Sync, R: Send>(workers: usize, items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let mut done = Vec::new();
        loop {
            let position = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(position) else { return done };
            done.push((position, work(item).inspect_err(|_| next.store(items.len(), Ordering::Relaxed))));
        }
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let others: Vec<_> = (1..workers.min(items.len())).map(|_| scope.spawn(take_turns)).collect();
        let mut results = take_turns();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `other` on a thread of its own.
pub fn both<A, B: Send>(own: impl FnOnce() -> A, other: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let other = scope.spawn(other);
        (own(), other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Frees something large while this thread goes on, or while the program ends.
pub fn discard(value: impl Send + 'static) {
    let _ = thread::Builder::new().spawn(|| drop(value));
}

/// Has this thread, and those that it starts, give way to other work. Only Linux has a priority for each thread.
pub fn give_way() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(19);
}
