//! Where an operation says what it is doing.

use mlpkg_index::Result;

/// Receives progress and warnings, from any thread.
pub trait Reporter: Sync {
    fn status(&self, message: &str);
    fn warn(&self, message: &str);
    /// Starts a bar of `total` bytes. Call the result with each new position, and drop it when done.
    fn progress(&self, label: &str, total: u64) -> Box<dyn Fn(u64) + '_>;
    /// As `progress`, for work that is measured in percent.
    fn task(&self, label: &str) -> Box<dyn Fn(u64) + '_>;
    /// True where there is no terminal to ask on.
    fn confirm(&self, question: &str) -> Result<bool>;
}
