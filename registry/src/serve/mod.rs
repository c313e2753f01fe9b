//! `registry serve`: a read-only web server for one registry folder.
//!
//! | module | job |
//! |---|---|
//! | `connections` | Accepts clients, and drops those that stall |
//! | `routes` | Who may ask, and what each path means |
//! | `static_files` | The registry's own files, with ranges and cache headers |
//! | `listing`, `projects` | What the registry holds, read again after each commit; the part of that which is for pip |
//! | `simple`, `cran`, `pages` | The index for pip and uv, the one for R, and the pages for people |

mod connections;
mod cran;
mod listing;
mod pages;
mod projects;
mod routes;
mod simple;
mod static_files;

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    Request, StatusCode,
    body::{Bytes, Incoming},
    header::{self, HeaderName, HeaderValue},
};
use hyper_util::server::graceful::GracefulShutdown;
use mlpkg_index::{Context, Error, Name, Result, Sha256};
use mlpkg_system::{Secret, interrupt};

pub use cran::packages_file;
pub use simple::file_path;

/// How long running downloads get to finish at shutdown. A client resumes one that is cut.
const GRACE: Duration = Duration::from_secs(10);
const FILE_THREADS: usize = 8;

type Response = hyper::Response<UnsyncBoxBody<Bytes, std::io::Error>>;

/// What the commands on its pages call it.
#[derive(Debug, Default)]
pub struct Identity {
    /// By default, the name of its folder.
    pub name: Option<Name>,
    /// By default, the one that the request came to.
    pub url: Option<String>,
}

pub struct Server {
    folder: PathBuf,
    identity: Identity,
    /// Its hash, so that comparing tells nothing of the token.
    token: Option<Sha256>,
    listing: listing::Latest,
    open_connections: AtomicUsize,
    log: Box<dyn Fn(&str) + Send + Sync>,
}

impl Server {
    /// `log` gets one line for each request.
    pub fn new(
        folder: &Path,
        identity: Identity,
        token: Option<&Secret>,
        log: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self> {
        if let Some(url) = &identity.url
            && !(pages::is_plain(url) && ["http://", "https://"].iter().any(|scheme| url.starts_with(scheme)))
        {
            return Err(Error::usage("--url takes an http:// or https:// URL with no password, query or spaces"));
        }
        let folder = mlpkg_system::files::Canonical::canonical(folder)?;
        Ok(Self {
            listing: listing::Latest::open(&folder)?,
            folder,
            identity,
            token: token.map(|token| Sha256::of(token.expose())),
            open_connections: AtomicUsize::new(0),
            log: Box::new(log),
        })
    }

    /// Serves until Ctrl-C or SIGTERM.
    pub fn run(self, address: SocketAddr, on_listening: impl FnOnce(SocketAddr) -> Result<()>) -> Result<()> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().max_blocking_threads(FILE_THREADS).enable_all().build()?;
        runtime.block_on(async {
            let listener = connections::listen(address)
                .context(|| format!("cannot listen on {address}"))
                .hint("name another port with --listen")?;
            on_listening(listener.local_addr()?)?;
            let shutdown = GracefulShutdown::new();
            let stopped = async {
                while interrupt::check().is_ok() {
                    tokio::time::sleep(interrupt::POLL).await;
                }
            };
            tokio::select! { () = connections::accept(Arc::new(self), listener, &shutdown) => {}, () = stopped => {} }
            let _ = tokio::time::timeout(GRACE, shutdown.shutdown()).await;
            Ok(())
        })
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, peer: SocketAddr) -> Result<Response, Infallible> {
        // The query is left out: it is the one part that a user might put a secret in.
        let asked = format!("{} {}", request.method(), request.uri().path());
        let request = request.map(|_| ());
        let mut response = routes::answer(&self, &request).await.unwrap_or_else(|error| {
            (self.log)(&format!("error: {error}"));
            plain(StatusCode::INTERNAL_SERVER_ERROR, "The registry cannot be read; its operator's log says why.")
        });
        set(&mut response, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        let size = response.headers().get(header::CONTENT_LENGTH).and_then(|size| size.to_str().ok()).unwrap_or("0");
        let time = jiff::Timestamp::now().strftime("%d/%b/%Y:%H:%M:%S +0000");
        (self.log)(&format!(
            "{} - - [{time}] \"{} {:?}\" {} {size}",
            peer.ip(),
            asked.escape_debug(),
            request.version(),
            response.status().as_u16()
        ));
        Ok(response)
    }
}

fn set(response: &mut Response, name: HeaderName, value: &str) {
    response.headers_mut().extend(HeaderValue::from_str(value).map(|value| (name, value)));
}

fn whole(status: StatusCode, kind: &str, body: impl Into<Bytes>) -> Response {
    let body = body.into();
    let length = body.len().to_string();
    let mut response = Response::new(Full::new(body).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    set(&mut response, header::CONTENT_TYPE, kind);
    set(&mut response, header::CONTENT_LENGTH, &length);
    set(&mut response, header::CACHE_CONTROL, "no-cache");
    response
}

fn plain(status: StatusCode, message: &str) -> Response {
    whole(status, "text/plain; charset=utf-8", format!("{message}\n"))
}

fn not_found() -> Response {
    plain(StatusCode::NOT_FOUND, "Not found.")
}

/// Tags `response`, or answers 304 in its place where the client has that `tag` already.
fn tagged(request: &Request<()>, tag: &str, mut response: Response) -> Response {
    let tag = format!("\"{tag}\"");
    let known = request.headers().get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok()).unwrap_or_default();
    if response.status().is_success()
        && known.split(',').any(|known| [tag.as_str(), "*"].contains(&known.trim().trim_start_matches("W/")))
    {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = UnsyncBoxBody::default();
        for name in [header::CONTENT_LENGTH, header::CONTENT_RANGE] {
            response.headers_mut().remove(name);
        }
    }
    set(&mut response, header::ETAG, &tag);
    response
}

/// A document that may differ at the next request.
fn changing(request: &Request<()>, kind: &str, body: impl Into<Bytes>) -> Response {
    let body = body.into();
    tagged(request, &Sha256::of(&body).to_string(), whole(StatusCode::OK, kind, body))
}
