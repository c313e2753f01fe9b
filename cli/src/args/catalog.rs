//! The arguments of `catalog`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use mlpkg_index::Name;

use super::{parsed, registry::MoreKeysArgs};

#[derive(Subcommand)]
pub(crate) enum CatalogCommand {
    /// Write the specs' records, fetching and measuring the files that are new to them
    Generate {
        /// Packages to generate [default: all]
        #[arg(value_parser = parsed::<Name>)]
        names: Vec<Name>,
        #[command(flatten)]
        folders: FolderArgs,
        /// Measure every file again, write nothing, and fail if a record would change
        #[arg(long)]
        check: bool,
        /// Update only the recipes, which fetches nothing
        #[arg(long)]
        recipes_only: bool,
        /// Also measure the files that a record has already
        #[arg(long, conflicts_with = "recipes_only")]
        remeasure: bool,
    },
    /// Measure one more release of a package from PyPI
    Add {
        /// NAME@VERSION
        release: String,
        /// Sign it into this registry, a folder or an s3:// URL, and not into the catalog
        #[arg(long, value_name = "LOCATION", requires = "keys", conflicts_with = "FolderArgs")]
        registry: Option<String>,
        /// The folder of the registry's signing keys
        #[arg(long, value_name = "DIR", requires = "registry")]
        keys: Option<PathBuf>,
        #[command(flatten)]
        more: MoreKeysArgs,
        #[command(flatten)]
        folders: FolderArgs,
    },
}

#[derive(Args)]
pub(crate) struct FolderArgs {
    /// The folder of the specs
    #[arg(long, value_name = "DIR", default_value = "specs")]
    pub(crate) specs: PathBuf,
    /// The folder of the records
    #[arg(long, value_name = "DIR", default_value = "index/catalog")]
    pub(crate) out: PathBuf,
}
