//! The arguments of `registry` and `mirror`.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use clap::{Args, Subcommand, ValueEnum, builder::PossibleValuesParser};
use jiff::{Span, Timestamp, ZonedDateTime, tz::TimeZone};
use mlpkg_environment::Kind;
use mlpkg_index::{Dotted, Name, Variant};
use mlpkg_registry::{Keys, roots::ROLES};
use mlpkg_sources::Named;

use super::{GpuArg, RequirementArgs, driver, parsed};

/// A root has room for about a thousand keys.
const MAX_KEYS: i64 = 32;

#[derive(Subcommand)]
pub(crate) enum RegistryCommand {
    /// Make an empty registry, and its signing keys
    Init(SigningArgs),
    /// Add wheels, sdists, builds, specs or R packages to a registry, and sign it once
    Publish {
        #[command(flatten)]
        signing: SigningArgs,
        /// A wheel, an sdist, a file from `mlpkg build`, a spec's folder, or an R package's .tar.gz
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The wheels' variant [default: from the local version, the name, or the binaries]
        #[arg(long, value_parser = parsed::<Variant>)]
        variant: Option<Variant>,
        /// A spec that gives the wheels caps, edits or a smoke test
        #[arg(long, value_name = "DIR")]
        spec: Option<PathBuf>,
    },
    /// Serve a registry's folder, with indexes for pip and R, and pages for people
    Serve {
        registry: PathBuf,
        /// The address and port; 0.0.0.0:8080 opens it to other machines
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
        listen: SocketAddr,
        /// A file with the token that every request must carry
        #[arg(long, value_name = "FILE")]
        token_file: Option<PathBuf>,
        /// What the commands on its pages call it [default: its folder's name]
        #[arg(long, value_parser = parsed::<Name>)]
        name: Option<Name>,
        /// Its URL in those commands, where a proxy changes the path [default: the one that each request came to]
        #[arg(long)]
        url: Option<String>,
    },
    /// Trust a registry, pinning its root
    Add {
        #[arg(value_parser = parsed::<Name>)]
        name: Name,
        /// A folder, or an http://, https:// or s3:// URL
        location: String,
        /// The registry's root.json, from its operator
        #[arg(long, value_name = "FILE")]
        root: PathBuf,
        /// Let its packages add to those of later registries and the catalog, not hide them
        #[arg(long)]
        extends_catalog: bool,
        /// A file with the registry's token, which is read at each use
        #[arg(long, value_name = "FILE")]
        token_file: Option<PathBuf>,
        /// For every user of this machine
        #[arg(long)]
        site: bool,
    },
    /// List the trusted registries in the order that they are asked, or what one registry holds
    List {
        /// An added registry's name, a folder or a URL
        registry: Option<String>,
        #[command(flatten)]
        access: AccessArgs,
    },
    /// Stop trusting a registry; or with a request, take builds out of one
    Remove {
        /// An added registry's name; with a request, a folder or an s3:// URL
        registry: String,
        /// NAME[@VERSION][+VARIANT]
        #[arg(requires = "keys")]
        request: Option<String>,
        /// The folder of its signing keys
        #[arg(long, value_name = "DIR", requires = "request")]
        keys: Option<PathBuf>,
        #[command(flatten)]
        more: MoreKeysArgs,
        /// How long clients accept this signing, as in 12h, 30d or 1y [default: 90d, or longer if it was before]
        #[arg(long, value_name = "SPAN", value_parser = from_now, requires = "request")]
        expires: Option<Timestamp>,
        /// For every user of this machine
        #[arg(long, conflicts_with = "request")]
        site: bool,
    },
    /// Withdraw binaries: they stay listed with a reason, and are no longer chosen
    Yank {
        #[command(flatten)]
        signing: SigningArgs,
        /// NAME[@VERSION][+VARIANT]
        request: String,
        /// What users are told
        #[arg(long, value_name = "TEXT", default_value = "withdrawn by its publisher")]
        reason: String,
        /// Offer them again
        #[arg(long, conflicts_with = "reason")]
        undo: bool,
    },
    /// Sign a registry again, before it expires
    Refresh(SigningArgs),
    /// Verify every signature and hash of a registry, and warn before it expires
    Check {
        /// An added registry's name, a folder or a URL
        registry: String,
        #[command(flatten)]
        access: AccessArgs,
        /// Warn if it expires this soon
        #[arg(long, value_name = "SPAN", default_value = "30d", value_parser = from_now)]
        warn_within: Timestamp,
    },
    /// Delete the files that nothing lists any more
    Gc {
        /// A folder or an s3:// URL
        registry: String,
        /// Spare what a publisher or a reader may have been using within this span
        #[arg(long, value_name = "SPAN", default_value = "24h", value_parser = ago)]
        older_than: Timestamp,
        /// Show what it would free, and delete nothing
        #[arg(long)]
        dry_run: bool,
        /// Accepted as in the commands that sign; gc needs no key
        #[arg(long, hide = true)]
        keys: Option<PathBuf>,
    },
    /// Give roles new keys or thresholds; with no --role, renew the root
    Rotate {
        #[command(flatten)]
        signing: SigningArgs,
        /// The role to change; repeatable
        #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(ROLES), ignore_case = true)]
        role: Vec<String>,
        /// How many new keys each gets [default: as many as its threshold needs]
        #[arg(long, value_name = "N", requires = "role", value_parser = clap::value_parser!(u8).range(..=MAX_KEYS))]
        count: Option<u8>,
        /// How many of its keys must sign
        #[arg(long, value_name = "N", requires = "role", value_parser = clap::value_parser!(u8).range(1..=MAX_KEYS))]
        threshold: Option<u8>,
        /// Keep its old keys valid
        #[arg(long, requires = "role")]
        add: bool,
        /// Put the waiting root in force, once `registry sign` has signed it; or follow a rotation of these keys on another registry
        #[arg(long, conflicts_with = "role")]
        finish: bool,
    },
    /// Make keys count no longer; a role that is left short gets new ones
    Revoke {
        #[command(flatten)]
        signing: SigningArgs,
        /// The start of a key's id, as `registry check` prints it
        #[arg(required = true, value_name = "KEY")]
        ids: Vec<String>,
    },
    /// Sign a waiting root, on the machine that has the root key
    Sign {
        /// The next-root.json that `rotate` or `revoke` wrote
        file: PathBuf,
        /// The folder with the root key
        #[arg(long, value_name = "DIR")]
        keys: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct SigningArgs {
    /// A folder or an s3:// URL
    pub(crate) registry: String,
    /// The folder of its signing keys, outside the registry
    #[arg(long, value_name = "DIR")]
    pub(crate) keys: PathBuf,
    #[command(flatten)]
    pub(crate) more: MoreKeysArgs,
    /// How long clients accept this signing, as in 12h, 30d or 1y [default: 90d, or longer if it was before]
    #[arg(long, value_name = "SPAN", value_parser = from_now)]
    pub(crate) expires: Option<Timestamp>,
}

#[derive(Args)]
pub(crate) struct MoreKeysArgs {
    /// A further folder of keys, such as a disk with the root key; new root keys go to the first; repeatable
    #[arg(long, value_name = "DIR", requires = "keys")]
    more_keys: Vec<PathBuf>,
}

impl MoreKeysArgs {
    pub(crate) fn beside(self, folder: PathBuf) -> Keys {
        Keys { folder, apart: self.more_keys }
    }
}

#[derive(Args)]
pub(crate) struct AccessArgs {
    /// The root.json to verify the registry against
    #[arg(long, value_name = "FILE", requires = "registry")]
    root: Option<PathBuf>,
    /// A file with the registry's token
    #[arg(long, value_name = "FILE", requires = "registry")]
    token_file: Option<PathBuf>,
}

impl AccessArgs {
    pub(crate) fn to(self, registry: String) -> Named {
        Named { registry, root: self.root, token_file: self.token_file }
    }
}

#[derive(Args)]
pub(crate) struct MirrorArgs {
    /// The mirror: a folder or an s3:// URL. It is made, or added to
    pub(crate) destination: String,
    /// NAME[@VERSION][+VARIANT], or anything that pip takes; with --registry, the builds to keep [default: all]
    #[arg(value_name = "REQUEST", required_unless_present_any = ["registry", "locked", "carry", "archive", "requirement", "editable"])]
    pub(crate) requests: Vec<String>,
    /// The folder of the keys that sign the mirror; a new one is filled
    #[arg(long, value_name = "DIR")]
    pub(crate) keys: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) more: MoreKeysArgs,
    /// How long clients accept the mirror, as in 30d or 2y [default: 1y, or longer if it was before]
    #[arg(long, value_name = "SPAN", requires = "keys", value_parser = from_now)]
    pub(crate) expires: Option<Timestamp>,
    /// Show what it would hold and how much it would transfer, and write nothing to it
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Also pack the mirror into one tar file
    #[arg(long, value_name = "FILE")]
    pub(crate) archive: Option<PathBuf>,
    /// Pack only what is new since this earlier archive; the far side's copy of the mirror will do too
    #[arg(long, value_name = "FILE", requires = "archive")]
    pub(crate) since: Option<PathBuf>,
    /// Files of mlpkg itself, for a site that has none yet; they go into installers/
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub(crate) carry: Vec<PathBuf>,
    /// Copy this registry, by its added name or its location; without --keys it keeps its signatures
    #[arg(long, value_name = "NAME", conflicts_with = "GatherArgs")]
    pub(crate) registry: Option<String>,
    #[command(flatten)]
    pub(crate) access: AccessArgs,
    #[command(flatten)]
    pub(crate) gather: GatherArgs,
    #[command(flatten)]
    pub(crate) requirements: RequirementArgs,
}

#[derive(Args)]
#[command(next_help_heading = "A mirror of requests")]
pub(crate) struct GatherArgs {
    /// A host file, as `mlpkg host --json` writes it; repeatable [default: MLPKG_HOST, or this machine]
    #[arg(long, value_name = "FILE")]
    pub(crate) host: Vec<PathBuf>,
    /// The hosts' GPUs, as in sm61, or `none`; repeatable
    #[arg(long, value_name = "SM", value_delimiter = ',', value_parser = parsed::<GpuArg>)]
    pub(crate) gpu: Vec<GpuArg>,
    /// The hosts' NVIDIA driver, as in 535.183
    #[arg(long, value_name = "VERSION", value_parser = driver)]
    pub(crate) driver: Option<Dotted>,
    /// The kinds of environment to gather for [default: each that a build fits]
    #[arg(long = "for", value_name = "KIND", value_enum, value_delimiter = ',', ignore_case = true)]
    pub(crate) targets: Vec<Target>,
    /// The Rscript, or the folder, of the R that fetches R packages [default: the one on PATH]
    #[arg(long, value_name = "PATH")]
    pub(crate) rscript: Option<PathBuf>,
    /// Also the very files of this mlpkg.lock, for all its hosts
    #[arg(long, value_name = "FILE")]
    pub(crate) locked: Option<PathBuf>,
    /// Also the sources to build from
    #[arg(long)]
    pub(crate) sources: bool,
    /// Also the sources, and the tools and libraries that build them
    #[arg(long)]
    pub(crate) toolchains: bool,
    /// Choose again the dependencies that the mirror already has
    #[arg(long, short = 'U')]
    pub(crate) upgrade: bool,
    /// Drop the other versions and builds of these packages, and what only those need
    #[arg(long)]
    pub(crate) prune: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Target {
    Python,
    R,
    Prefix,
}

impl From<Target> for Kind {
    fn from(target: Target) -> Self {
        match target {
            Target::Python => Self::Python,
            Target::R => Self::R,
            Target::Prefix => Self::Prefix,
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    first.ok_or("give an address and a port, as in 127.0.0.1:8080")
}

const SPANS: &str = "give a span such as 12h, 30d or 1y";

fn shifted(span: Span) -> Result<Timestamp, String> {
    let now = ZonedDateTime::new(Timestamp::now(), TimeZone::UTC);
    Ok(now.checked_add(span).map_err(|error| error.to_string())?.timestamp())
}

fn from_now(text: &str) -> Result<Timestamp, String> {
    if text.ends_with(['m', 'M']) {
        return Err("write mo for months, or min for minutes".to_owned());
    }
    shifted(text.parse::<Span>().ok().filter(|span| span.is_positive()).ok_or(SPANS)?)
}

pub(super) fn ago(text: &str) -> Result<Timestamp, String> {
    shifted(text.parse::<Span>().ok().filter(|span| !span.is_negative()).ok_or(SPANS)?.negate())
}
