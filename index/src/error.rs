//! The error that reaches the user: what failed, why, and what to do next.

use std::{
    fmt::{self, Display},
    io,
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Decides the exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    Failed,
    Usage,
    NothingFits,
    Untrusted,
    Interrupted,
}

/// Deliberately not a `std::error::Error`, so that every such error converts into it with `?`.
#[derive(Debug, Clone)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub causes: Vec<String>,
    pub hints: Vec<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), causes: Vec::new(), hints: Vec::new() }
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn nothing_fits(message: impl Display) -> Self {
        Self::new(ErrorKind::NothingFits, message)
    }

    pub fn untrusted(message: impl Display) -> Self {
        Self::new(ErrorKind::Untrusted, message)
    }

    pub fn because(mut self, cause: impl Display) -> Self {
        self.causes.push(cause.to_string());
        self
    }

    pub fn because_of(self, causes: impl IntoIterator<Item = impl Display>) -> Self {
        causes.into_iter().fold(self, Self::because)
    }

    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hints.push(hint.to_string());
        self
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Makes this error the cause of a wider failure.
    pub fn within(mut self, failure: impl Display) -> Self {
        if self.kind != ErrorKind::Interrupted {
            let cause = std::mem::replace(&mut self.message, failure.to_string());
            self.causes.insert(0, cause);
        }
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.causes.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let mut converted = Self::failed(&error);
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            // Many errors repeat their source in their own text.
            if !converted.to_string().contains(&cause) {
                converted.causes.push(cause);
            }
        }
        let mut chain = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        converted.hints.extend(chain.find_map(|cause| cure(cause.downcast_ref()?)).map(str::to_owned));
        converted
    }
}

/// For the faults of a disk that can strike any write.
fn cure(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            Some("make room on that disk, then run the command again; `mlpkg cache clean` empties mlpkg's cache")
        }
        io::ErrorKind::ReadOnlyFilesystem => Some("name a folder that you can write to, or mount that one writable"),
        _ => None,
    }
}

pub trait Context<T> {
    /// Says what was being done when the error happened.
    fn context<D: Display>(self, failure: impl FnOnce() -> D) -> Result<T>;
    fn hint(self, hint: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<D: Display>(self, failure: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| error.into().within(failure()))
    }

    fn hint(self, hint: impl Display) -> Result<T> {
        self.map_err(|error| error.into().hint(hint))
    }
}
