//! An ordinary package as a lock stores it. A path counts from the lock's directory, so that the project can move.

use std::path::Path;

use mlpkg_index::{Artifact, Error, Name, Origin, Purl, RelativePath, Result, Sha256, Variant, VendorPlace, text};
use mlpkg_sources::{is_commit, requirements::DirectSource};
use mlpkg_system::files;
use serde::{Deserialize, Serialize};

use crate::solve::{Dependency, DependencyFile};

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    name: Name,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    version: String,
    /// A wheel or a source archive of an index. With the two keys after it, this is all that format 1 has.
    file: Option<RelativePath>,
    size: Option<u64>,
    sha256: Option<Sha256>,
    /// Set for one that came from a registry, and so is never asked of a Python index.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    registry: bool,
    /// The name of its index in uv's settings.
    index: Option<String>,
    /// The vendor's index that has it.
    vendor: Option<VendorPlace>,
    /// The key of its facts among the lock's records.
    pub(super) facts: Option<String>,
    /// Set where the default recipe builds it.
    build: Option<Variant>,
    /// A directory, or with `sha256` a file.
    path: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    editable: bool,
    url: Option<String>,
    git: Option<String>,
    commit: Option<String>,
    subdirectory: Option<String>,
}

impl Row {
    pub(super) fn new(dependency: &Dependency, folder: &Path) -> Self {
        let file = dependency.artifact();
        let mut row = Self {
            name: dependency.name.clone(),
            version: dependency.version.clone(),
            file: file.map(|file| file.file.clone()),
            size: file.map(|file| file.size),
            sha256: file.map(|file| file.sha256),
            registry: file.is_some_and(|file| file.origin == Origin::Blob),
            index: dependency.index.clone(),
            vendor: file
                .and_then(|file| if let Origin::Vendor(place) = &file.origin { Some(place.clone()) } else { None }),
            facts: None,
            build: dependency.build.clone(),
            path: None,
            editable: false,
            url: None,
            git: None,
            commit: None,
            subdirectory: None,
        };
        let DependencyFile::Direct(source) = dependency.file.clone() else { return row };
        let relative = |path: &Path| {
            let relative = pathdiff::diff_paths(path, files::real(folder)).unwrap_or_else(|| path.to_owned());
            let text = text::join(relative.iter().map(|part| part.display()), "/");
            Some(if text.is_empty() { ".".to_owned() } else { text })
        };
        row.sha256 = source.sha256();
        row.subdirectory = match source {
            DirectSource::Directory { path, editable } => {
                row.path = relative(&path);
                row.editable = editable;
                None
            }
            DirectSource::File { path, subdirectory, .. } => {
                row.path = relative(&path);
                subdirectory
            }
            DirectSource::Url { url, subdirectory, .. } => {
                row.url = Some(url);
                subdirectory
            }
            DirectSource::Git { url, commit, subdirectory } => {
                row.git = Some(url);
                row.commit = Some(commit);
                subdirectory
            }
        };
        row
    }

    pub(super) fn fits_format_1(&self) -> bool {
        self.index.is_none()
            && self.vendor.is_none()
            && self.file.as_ref().is_some_and(|file| file.as_str().ends_with(".whl"))
    }

    pub(super) fn dependency(self, folder: &Path) -> Result<Dependency> {
        let Self { name, version, editable, subdirectory, index, build, .. } = self;
        let path = self.path.map(|path| files::real(&folder.join(path)));
        let file = match (self.file, path, self.url, self.git.zip(self.commit), self.sha256) {
            (Some(file), None, None, None, Some(sha256)) => {
                let origin = match self.vendor {
                    _ if self.registry => Origin::Blob,
                    Some(place) => Origin::Vendor(place),
                    None => Origin::Upstream(Purl::pypi(&name, &version)?),
                };
                let is_wheel = file.as_str().ends_with(".whl");
                let artifact = Artifact { file, size: self.size.unwrap_or(Artifact::UNKNOWN_SIZE), sha256, origin };
                if is_wheel { DependencyFile::Wheel(artifact) } else { DependencyFile::Sdist(artifact) }
            }
            (None, Some(path), None, None, None) => DependencyFile::Direct(DirectSource::Directory { path, editable }),
            (None, Some(path), None, None, Some(sha256)) => {
                DependencyFile::Direct(DirectSource::File { path, sha256, subdirectory })
            }
            (None, None, Some(url), None, Some(sha256)) => {
                DependencyFile::Direct(DirectSource::Url { url, sha256, subdirectory })
            }
            (None, None, None, Some((url, commit)), None) if is_commit(&commit) => {
                DependencyFile::Direct(DirectSource::Git { url, commit, subdirectory })
            }
            _ => {
                return Err(Error::failed(format!(
                    "the line of {name} must have one file with its sha256, path, URL or git commit"
                )));
            }
        };
        Ok(Dependency { index, build, ..Dependency::new(name, version, file) })
    }
}
