//! The place that holds a registry's files. Nothing read here is trusted yet.

mod folder;
mod s3;

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use jiff::Timestamp;
use mlpkg_index::{Context, Error, ErrorKind, Result};
use mlpkg_system::Secret;
use url::Url;

use crate::http::{self, Address};

#[derive(Debug, Clone)]
pub enum Location {
    Folder(PathBuf),
    Http(Address),
    S3(s3::Bucket),
}

pub(crate) struct Listed {
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) modified: Timestamp,
}

/// What a file was when it was read, for replacing it only if nobody else has.
pub(crate) type Revision = Option<String>;

/// A folder or a bucket.
pub(crate) trait Store: Sync {
    /// Keeps other writers out until it is dropped. A bucket has no lock, and relies on `replace`.
    fn lock(&self) -> Result<Option<std::fs::File>>;
    fn size(&self, path: &str) -> Result<Option<u64>>;
    fn list(&self, folder: &str) -> Result<Vec<Listed>>;
    /// The names of the files and folders at its top.
    fn top_names(&self) -> Result<Vec<String>>;
    fn put(&self, path: &str, bytes: &[u8]) -> Result<()>;
    fn put_file(&self, path: &str, file: &Path) -> Result<()>;
    /// False if there is such a file already.
    fn create(&self, path: &str, bytes: &[u8]) -> Result<bool>;
    fn revision(&self, path: &str) -> Result<Revision>;
    /// False if the file is no longer that `revision`.
    fn replace(&self, path: &str, bytes: &[u8], revision: &Revision) -> Result<bool>;
    /// Only for a file that `Location::is_own` knows.
    fn delete(&self, path: &str) -> Result<()>;
    /// Makes an old file count as new, where the store can, so that `gc` leaves it.
    fn touch(&self, path: &str);
}

impl Location {
    pub fn put_installer(&self, file: &Path) -> Result<()> {
        self.store()?.put_file(&format!("{}/{}", crate::layout::INSTALLERS, mlpkg_system::files::file_name(file)), file)
    }

    /// Whether a web server has something at `path`.
    pub fn serves(&self, path: &str) -> Result<bool> {
        let Self::Http(base) = self else { return Ok(false) };
        Ok(http::get(&base.join(path)?, 0)?.is_some())
    }

    pub fn needs_network(&self) -> bool {
        !matches!(self, Self::Folder(_))
    }

    /// Its URL with the password, if it has one. `Display` leaves that out.
    pub fn with_credentials(&self) -> Option<&Secret> {
        match self {
            Self::Http(address) => address.login.as_ref(),
            Self::Folder(_) | Self::S3(_) => None,
        }
    }

    /// A mistyped URL is never taken for a directory, whose name would hold the password.
    pub fn looks_like_url(text: &str) -> bool {
        let start = text.trim().split(['/', '\\']).next().unwrap_or_default().to_lowercase();
        let has_login = start.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
        let has_scheme = ["http", "https", "s3"].iter().any(|scheme| {
            start.starts_with(&format!("{scheme}:")) || text.trim().to_lowercase().starts_with(&format!("{scheme}//"))
        });
        text.contains("://") || has_login || has_scheme
    }

    pub fn with_token(self, token: Option<Secret>) -> Result<Self> {
        match (self, token) {
            (Self::Http(mut address), token) => {
                address.token = token;
                Ok(Self::Http(address))
            }
            (other, None) => Ok(other),
            (_, Some(_)) => Err(Error::usage("only an http:// or https:// registry takes a token")),
        }
    }

    pub(crate) fn store(&self) -> Result<&dyn Store> {
        match self {
            Self::Folder(folder) => Ok(folder),
            Self::S3(bucket) => Ok(bucket),
            Self::Http(_) => Err(Error::usage(format!("{self} can only be read"))
                .hint("name the folder or the s3:// bucket that it is served from")),
        }
    }

    /// A small file, or `None` if there is none.
    pub(crate) fn read(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let bytes = match self {
            Self::Folder(root) => folder::read(&root.join(path), limit)?,
            Self::Http(base) => http::get(&base.join(path)?, limit)?,
            Self::S3(bucket) => bucket.read(path, limit)?,
        };
        if bytes.as_ref().is_some_and(|bytes| bytes.len() as u64 > limit) {
            return Err(Error::untrusted(format!("{path} is longer than the {limit} bytes allowed for it")));
        }
        Ok(bytes)
    }

    /// Copies a large file to `to`, stopping once past `limit`. Over a network it goes on from what `to` holds.
    pub(crate) fn download(&self, path: &str, to: &Path, limit: u64, on_position: &dyn Fn(u64)) -> Result<()> {
        match self {
            Self::Folder(root) => folder::download(&root.join(path), to, limit, on_position),
            Self::Http(base) => http::download_from(&base.join(path)?, to, limit, on_position),
            Self::S3(bucket) => bucket.download(path, to, limit, on_position),
        }
    }
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if !Self::looks_like_url(text) {
            return Ok(Self::Folder(std::path::absolute(text)?));
        }
        if !text.contains("://") {
            return Err(Error::usage("the registry's URL is not valid")
                .hint("begin it with http://, https:// or s3://, or a directory's name with ./"));
        }
        let url = Url::parse(text.trim()).context(|| "the registry's URL is not valid");
        let mut url = url.map_err(|error| error.with_kind(ErrorKind::Usage))?;
        match (url.scheme(), url.to_file_path()) {
            ("http" | "https", _)
                if url.fragment().is_some()
                    || (url.path().contains('@') && url.username().is_empty() && url.port().is_some()) =>
            {
                Err(Error::usage("the registry's URL is not valid")
                    .hint("in a password, write / as %2F, # as %23 and @ as %40"))
            }
            ("http" | "https", _) if url.query().is_some() => {
                Err(Error::usage("a registry's URL has no `?` part").hint("give a token with --token-file"))
            }
            ("http" | "https", _) => {
                url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
                Ok(Self::Http(Address::new(url)))
            }
            ("s3", _) => s3::Bucket::new(url).map(Self::S3),
            ("file", Ok(path)) => Ok(Self::Folder(path)),
            (scheme, _) => Err(Error::usage(format!("mlpkg cannot read a registry at {scheme}://"))
                .hint("give a folder, or an http://, https:// or s3:// URL")),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Http(address) => address.fmt(f),
            Self::S3(bucket) => bucket.url.fmt(f),
        }
    }
}
