//! The place that holds a registry's files. Nothing read here is trusted yet.

use std::{
    fmt,
    io::Read,
    path::{Path, PathBuf},
    str::FromStr,
};

use fs_err as fs;
use mlpkg_index::{Context, Error, ErrorKind, Result};
use url::Url;

use crate::{files, http, interrupt};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    Http(Url),
}

impl Location {
    pub fn needs_network(&self) -> bool {
        matches!(self, Self::Http(_))
    }

    /// The text to store, credentials included. `Display` leaves them out.
    pub fn to_setting(&self) -> String {
        match self {
            Self::Folder(path) => path.display().to_string(),
            Self::Http(url) => url.to_string(),
        }
    }

    /// A small file, or `None` if there is none.
    pub(crate) fn read(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let bytes = match self {
            Self::Http(base) => http::get(&base.join(path)?, limit)?,
            Self::Folder(folder) => {
                let mut bytes = Vec::new();
                let read =
                    fs::File::open(folder.join(path)).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
                files::if_present(read)?.map(|_| bytes)
            }
        };
        if bytes.as_ref().is_some_and(|bytes| bytes.len() as u64 > limit) {
            return Err(Error::untrusted(format!("{path} is longer than the {limit} bytes allowed for it")));
        }
        Ok(bytes)
    }

    /// Copies a large file to `to`, stopping once past `limit`.
    pub(crate) fn download(&self, path: &str, to: &Path, limit: u64, on_position: &dyn Fn(u64)) -> Result<()> {
        match self {
            Self::Http(base) => http::download(base.join(path)?.as_str(), to, limit, on_position),
            Self::Folder(folder) => {
                let mut position = 0;
                let from = fs::File::open(folder.join(path))?.take(limit.saturating_add(1));
                interrupt::copy(from, fs::File::create(to)?, |count| {
                    position += count;
                    on_position(position);
                })
            }
        }
    }
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if !text.contains("://") {
            return Ok(Self::Folder(std::path::absolute(text)?));
        }
        let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).context(|| "the registry's URL is not valid");
        let url = url.map_err(|error| error.with_kind(ErrorKind::Usage))?;
        match (url.scheme(), url.to_file_path()) {
            ("http" | "https", _) => Ok(Self::Http(url)),
            ("file", Ok(path)) => Ok(Self::Folder(path)),
            (scheme, _) => Err(Error::usage(format!("mlpkg cannot read a registry at {scheme}://"))
                .hint("give a folder, or an http:// or https:// URL")),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Http(url) => http::redacted(url).fmt(f),
        }
    }
}
