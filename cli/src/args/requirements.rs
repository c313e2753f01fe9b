//! The options that pip has too.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "As in pip")]
pub(crate) struct RequirementArgs {
    /// A requirements file; repeatable
    #[arg(long, short, value_name = "FILE")]
    pub(crate) requirement: Vec<PathBuf>,
    /// A file of constraints; repeatable
    #[arg(long, short, value_name = "FILE")]
    pub(crate) constraint: Vec<PathBuf>,
    /// A project to install so that changes to its source take effect; repeatable
    #[arg(long, short, value_name = "DIR")]
    pub(crate) editable: Vec<String>,
    /// The Python index, in place of the one in the settings of pip or uv
    #[arg(long, short, value_name = "URL")]
    pub(crate) index_url: Option<String>,
    /// A further Python index; repeatable
    #[arg(long, value_name = "URL")]
    pub(crate) extra_index_url: Vec<String>,
    /// A directory or a page of wheels and source archives; repeatable
    #[arg(long, short, value_name = "PLACE")]
    pub(crate) find_links: Vec<String>,
    /// Ask no Python index
    #[arg(long)]
    pub(crate) no_index: bool,
    /// Take pre-releases too
    #[arg(long)]
    pub(crate) pre: bool,
    /// Build these packages from source: names, or :all:
    #[arg(long, value_name = "NAMES")]
    pub(crate) no_binary: Vec<String>,
    /// Never build these packages: names, or :all:
    #[arg(long, value_name = "NAMES")]
    pub(crate) only_binary: Vec<String>,
    /// Refuse a package whose requirement gives no --hash
    #[arg(long)]
    pub(crate) require_hashes: bool,
}
