//! Reads over a network, with retries, resume, limits on size and slowness, and prompt Ctrl-C.

use std::{fmt, future::Future, io::Write, path::Path, pin::pin, sync::LazyLock, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use fs_err as fs;
use futures_util::{Stream, StreamExt, TryStreamExt};
use mlpkg_index::{Context, Error, Result};
use mlpkg_system::{Secret, interrupt, network, secret};
use percent_encoding::percent_decode_str;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode, header, redirect};
use tokio::{runtime::Runtime, time::Instant};
use url::Url;

use crate::tls;

const RETRIES: usize = 4;
const MAX_REDIRECTS: usize = 10;
/// The longest that a server may ask mlpkg to wait.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);
const DEFAULT_PATIENCE: u64 = 15;
/// A transfer must bring this much within each span of `patience`: about 1 kB a second.
const LEAST_PROGRESS: u64 = 16 << 10;

static RUNTIME: LazyLock<Result<Runtime>> =
    LazyLock::new(|| Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?));

static CLIENT: LazyLock<Result<Client>> =
    LazyLock::new(|| Ok(builder().tls_backend_preconfigured(tls::config()?).build()?));
/// Loading the system's certificates takes longer than a whole exchange with a nearby server.
static CLIENT_WITHOUT_TLS: LazyLock<Result<Client>> = LazyLock::new(|| Ok(builder().tls_certs_only([]).build()?));

fn builder() -> ClientBuilder {
    tls::install();
    // Redirects are followed by hand, so that no credential goes along.
    Client::builder().user_agent(concat!("mlpkg/", env!("CARGO_PKG_VERSION"))).redirect(redirect::Policy::none())
}

fn request_for(url: &Url) -> Result<RequestBuilder, Failure> {
    let proxies = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
    let is_plain = url.scheme() == "http" && proxies.iter().all(|name| std::env::var_os(name).is_none());
    let client = if is_plain { &CLIENT_WITHOUT_TLS } else { &CLIENT };
    Ok(client.as_ref().map_err(|error| Failure::Final(error.clone()))?.get(url.clone()))
}

pub(crate) fn patience() -> Duration {
    let seconds = std::env::var("MLPKG_HTTP_TIMEOUT").ok().and_then(|text| text.trim().parse::<u16>().ok());
    Duration::from_secs(seconds.filter(|seconds| *seconds > 0).map_or(DEFAULT_PATIENCE, u64::from))
}

/// A URL with the credentials that are for it alone. Neither `Display` nor `Debug` shows them.
#[derive(Clone)]
pub struct Address {
    /// Without user and password. Its query may still be a signature.
    url: Url,
    /// The whole URL, where it has a user or a password.
    pub(crate) login: Option<Secret>,
    pub(crate) token: Option<Secret>,
}

impl Address {
    pub(crate) fn new(mut url: Url) -> Self {
        let whole = Secret::around(url.as_str());
        let has_login = !url.username().is_empty() || url.password().is_some();
        let _ = (url.set_username(""), url.set_password(None));
        Self { url, login: has_login.then_some(whole), token: None }
    }

    pub(crate) fn join(&self, path: &str) -> Result<Self> {
        Ok(Self { url: self.url.join(path)?, ..self.clone() })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.url.as_str().split_once('?') {
            Some((start, _)) => write!(f, "{start}?{}", secret::MASK),
            None => self.url.fmt(f),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) enum Failure {
    Transient(Error),
    /// The connection broke after it had brought new bytes, which earns a fresh round of retries.
    Cut(Error),
    /// It is tried only once more, as each try costs the whole wait.
    Slow,
    /// The server has said how long to wait.
    Busy(Duration),
    Final(Error),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if let Some(refusal) = tls::refusal(&error) {
            return Self::Final(refusal);
        }
        let status = error.status();
        let error = Error::from(error.without_url());
        match status {
            Some(StatusCode::UNAUTHORIZED) => {
                Self::Final(error.hint("add the registry again, with --token-file and a file that holds its token"))
            }
            Some(StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) => Self::Transient(error),
            Some(status) if !status.is_server_error() => Self::Final(error),
            _ => Self::Transient(error),
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Final(error.into())
    }
}

/// Ends a transfer that has stopped, or only trickles.
pub(crate) struct Pace {
    deadline: Instant,
    owed: u64,
}

impl Pace {
    pub(crate) fn start() -> Self {
        Self { deadline: Instant::now() + patience(), owed: LEAST_PROGRESS }
    }

    pub(crate) async fn wait<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::time::timeout_at(self.deadline, work).await.map_err(|_| Failure::Slow)
    }

    fn note(&mut self, count: usize) {
        self.owed = self.owed.saturating_sub(count as u64);
        if self.owed == 0 {
            *self = Self::start();
        }
    }
}

/// Runs `work` until it ends, or Ctrl-C does. Every request of mlpkg's own passes the network gate here.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    network::require_registry()?;
    let watch = async {
        loop {
            interrupt::check()?;
            tokio::time::sleep(interrupt::POLL).await;
        }
    };
    RUNTIME.as_ref().map_err(Clone::clone)?.block_on(async {
        tokio::select! { result = work => result, stopped = watch => stopped }
    })
}

pub(crate) async fn retrying<T>(mut attempt: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T> {
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(RETRIES);
    let mut delays = backoff.build();
    let mut was_slow = false;
    loop {
        let mut least = Duration::ZERO;
        let error = match attempt().await {
            Ok(value) => return Ok(value),
            Err(Failure::Final(error)) => return Err(error),
            Err(Failure::Transient(error)) => error,
            Err(Failure::Cut(error)) => {
                (delays, was_slow) = (backoff.build(), false);
                error
            }
            Err(Failure::Slow) if std::mem::replace(&mut was_slow, true) => return Err(too_slow()),
            Err(Failure::Slow) => continue,
            Err(Failure::Busy(wait)) if wait > MAX_RETRY_AFTER => return Err(busy(wait)),
            Err(Failure::Busy(wait)) => {
                least = wait;
                busy(wait)
            }
        };
        let give_up = || error.hint("check the network and any proxy settings, then run the command again");
        tokio::time::sleep(delays.next().ok_or_else(give_up)?.max(least)).await;
    }
}

fn busy(wait: Duration) -> Error {
    Error::failed(format!("the server is busy, and asks to wait {} s", wait.as_secs()))
        .hint("run the command again after that")
}

/// The header has seconds, or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    if ![StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&response.status()) {
        return None;
    }
    let value = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let moment = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
    moment.duration_since(jiff::Timestamp::now()).try_into().ok()
}

fn too_slow() -> Error {
    Error::failed(format!(
        "the server is too slow: it sent under {} kB in {} s",
        LEAST_PROGRESS >> 10,
        patience().as_secs()
    ))
    .hint("run the command again; on a link that is this slow, set MLPKG_HTTP_TIMEOUT to more seconds")
}

/// All of a small answer. Past `limit` it is cut.
pub(crate) async fn collect(
    pieces: impl Stream<Item = Result<impl AsRef<[u8]>, Failure>>,
    limit: u64,
    pace: Pace,
) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    match append(pieces, &mut bytes, (0, limit), pace, &|_| {}).await {
        // The next try starts from nothing, so what came earns none.
        Err(Failure::Cut(error)) => Err(Failure::Transient(error)),
        other => other.map(|()| bytes),
    }
}

/// Writes an answer to `to`, which holds `start` bytes, until it ends or is past `limit`.
pub(crate) async fn append(
    pieces: impl Stream<Item = Result<impl AsRef<[u8]>, Failure>>,
    to: &mut impl Write,
    (start, limit): (u64, u64),
    mut pace: Pace,
    on_position: &dyn Fn(u64),
) -> Result<(), Failure> {
    let mut pieces = pin!(pieces);
    let mut position = start;
    while position <= limit {
        let has_advanced = position - start >= LEAST_PROGRESS;
        let piece = match pace.wait(pieces.next()).await.and_then(Option::transpose) {
            Ok(Some(piece)) => piece,
            Ok(None) => break,
            Err(Failure::Transient(error)) if has_advanced => return Err(Failure::Cut(error)),
            Err(Failure::Slow) if has_advanced => return Err(Failure::Cut(too_slow())),
            Err(failure) => return Err(failure),
        };
        to.write_all(piece.as_ref())?;
        position += piece.as_ref().len() as u64;
        pace.note(piece.as_ref().len());
        on_position(position);
    }
    Ok(())
}

/// Asks for `address` from the byte `position` on. Only the first request carries its credentials.
async fn send(address: &Address, position: u64) -> Result<Response, Failure> {
    let mut url = address.url.clone();
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = address.login.as_ref().and_then(|whole| Url::parse(whole.expose()).ok());
    let mut request = match (&address.token, login) {
        (Some(token), _) => request_for(&url)?.bearer_auth(token.expose()),
        (None, Some(login)) => request_for(&url)?.basic_auth(decoded(login.username()), login.password().map(decoded)),
        (None, None) => request_for(&url)?,
    };
    for _ in 0..=MAX_REDIRECTS {
        if position > 0 {
            request = request.header(header::RANGE, format!("bytes={position}-"));
        }
        let response = request.send().await?;
        if let Some(wait) = retry_after(&response) {
            return Err(Failure::Busy(wait));
        }
        let target = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
        let Some(target) = target.and_then(|target| url.join(target.to_str().ok()?).ok()) else { return Ok(response) };
        (request, url) = (request_for(&target)?, target);
    }
    Err(Failure::Final(Error::failed(format!("it redirects more than {MAX_REDIRECTS} times"))))
}

fn body(response: Response) -> impl Stream<Item = Result<impl AsRef<[u8]>, Failure>> {
    response.bytes_stream().map_err(Failure::from)
}

async fn get_once(address: &Address, limit: u64, mut pace: Pace) -> Result<Option<Vec<u8>>, Failure> {
    let response = pace.wait(send(address, 0)).await??;
    // Buckets answer 403 for a missing key.
    if [StatusCode::NOT_FOUND, StatusCode::FORBIDDEN].contains(&response.status()) {
        return Ok(None);
    }
    collect(body(response.error_for_status()?), limit, pace).await.map(Some)
}

/// A small file, or `None` if the server has none. Past `limit` it is cut.
pub(crate) fn get(address: &Address, limit: u64) -> Result<Option<Vec<u8>>> {
    let work = retrying(async || get_once(address, limit, Pace::start()).await);
    block_on(work).context(|| format!("cannot fetch {address}"))
}

/// As `get`, for a server that the command can do without. It gets a few seconds, and one more try after an error.
pub fn get_promptly(url: &Url, limit: u64) -> Result<Option<Vec<u8>>> {
    network::require_upstream()?;
    let address = Address::new(url.clone());
    let attempt =
        async || get_once(&address, limit, Pace { deadline: Instant::now() + patience() / 3, ..Pace::start() }).await;
    let work = async {
        let answer = match attempt().await {
            Err(Failure::Transient(_)) => attempt().await,
            Err(Failure::Busy(wait)) if wait <= patience() / 3 => {
                tokio::time::sleep(wait).await;
                attempt().await
            }
            answer => answer,
        };
        answer.map_err(|failure| match failure {
            Failure::Slow => Error::failed(format!("it gave no answer in {:.1?}", patience() / 3)),
            Failure::Busy(wait) => busy(wait),
            Failure::Transient(error) | Failure::Cut(error) | Failure::Final(error) => error,
        })
    };
    block_on(work).context(|| format!("cannot fetch {address}"))
}

/// Continues the partial file at `path`. It stops once past `limit`; the caller checks size and hash.
pub fn download(url: &str, path: &Path, limit: u64, on_position: &dyn Fn(u64)) -> Result<()> {
    let url = Url::parse(url).context(|| "an artifact's URL is not valid")?;
    network::require_upstream()?;
    download_from(&Address::new(url), path, limit, on_position)
}

pub(crate) fn download_from(address: &Address, path: &Path, limit: u64, on_position: &dyn Fn(u64)) -> Result<()> {
    let mut file = fs::OpenOptions::new().create(true).append(true).open(path)?;
    let mut furthest = 0;
    let work = retrying(async || {
        let mut position = file.metadata()?.len();
        let mut pace = Pace::start();
        furthest = furthest.max(position);
        let response = pace.wait(send(address, position)).await??;
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE && position > 0 {
            return Ok(());
        }
        let response = response.error_for_status()?;
        if !resumes_at(&response, position) {
            file.set_len(0)?;
            position = 0;
        }
        match append(body(response), &mut file, (position, limit), pace, on_position).await {
            // A server that ignores ranges may break at the same byte for ever.
            Err(Failure::Cut(error)) if file.metadata()?.len() < furthest + LEAST_PROGRESS => {
                Err(Failure::Transient(error))
            }
            other => other,
        }
    });
    block_on(work).context(|| format!("cannot fetch {address}"))
}

fn resumes_at(response: &Response, position: u64) -> bool {
    let range = response.headers().get(header::CONTENT_RANGE).and_then(|range| range.to_str().ok());
    response.status() == StatusCode::PARTIAL_CONTENT
        && range.is_some_and(|range| range.starts_with(&format!("bytes {position}-")))
}
