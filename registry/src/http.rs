//! HTTP reads, with retries, resume, size limits and prompt Ctrl-C.

use std::{
    future::Future,
    io::{Seek, Write},
    path::Path,
    sync::LazyLock,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use fs_err as fs;
use mlpkg_index::{Context, Error, Result};
use reqwest::{Client, Response, StatusCode, header};
use tokio::runtime::Runtime;
use url::Url;

use crate::interrupt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const METADATA_TIMEOUT: Duration = Duration::from_secs(120);
const RETRIES: usize = 4;

static SESSION: LazyLock<Result<(Runtime, Client)>> = LazyLock::new(|| {
    // It fails only when already installed.
    #[allow(deprecated, reason = "the other provider needs CMake and NASM to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let client = Client::builder()
        .user_agent(concat!("mlpkg/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
        .build()?;
    Ok((runtime, client))
});

enum Failure {
    Transient(Error),
    /// The connection broke after it had brought new bytes, which earns a fresh round of retries.
    Cut(Error),
    Final(Error),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let retry = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
        let transient = error.status().is_none_or(|status| status.is_server_error() || retry.contains(&status));
        let kind = if transient && !error.is_redirect() { Self::Transient } else { Self::Final };
        kind(error.without_url().into())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Final(error.into())
    }
}

/// The URL without its credentials.
pub(crate) fn redacted(url: &Url) -> Url {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None));
    url
}

fn retrying<T>(url: &Url, mut attempt: impl AsyncFnMut(&Client) -> Result<T, Failure>) -> Result<T> {
    let (runtime, client) = SESSION.as_ref().map_err(Clone::clone)?;
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(RETRIES);
    let work = async {
        let mut delays = backoff.build();
        loop {
            let error = match attempt(client).await {
                Ok(value) => return Ok(value),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Transient(error)) => error,
                Err(Failure::Cut(error)) => {
                    delays = backoff.build();
                    error
                }
            };
            let give_up = || error.hint("check the network and any proxy settings, then run the command again");
            tokio::time::sleep(delays.next().ok_or_else(give_up)?).await;
        }
    };
    runtime.block_on(interruptible(work)).context(|| format!("cannot fetch {}", redacted(url)))
}

async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let watch = async {
        loop {
            interrupt::check()?;
            tokio::time::sleep(interrupt::POLL).await;
        }
    };
    tokio::select! { result = work => result, stopped = watch => stopped }
}

/// A small file, or `None` if the server has none. Past `limit` it is cut, one byte over.
pub(crate) fn get(url: &Url, limit: u64) -> Result<Option<Vec<u8>>> {
    retrying(url, async |client| {
        let response = client.get(url.clone()).timeout(METADATA_TIMEOUT).send().await?;
        // Buckets answer 403 for a missing key.
        if [StatusCode::NOT_FOUND, StatusCode::FORBIDDEN].contains(&response.status()) {
            return Ok(None);
        }
        let (mut response, mut bytes) = (response.error_for_status()?, Vec::new());
        while bytes.len() as u64 <= limit
            && let Some(chunk) = response.chunk().await?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(Some(bytes))
    })
}

/// Continues the partial file at `path`. It stops once past `limit`; the caller checks size and hash.
pub fn download(url: &str, path: &Path, limit: u64, on_position: &dyn Fn(u64)) -> Result<()> {
    let url = &Url::parse(url).context(|| "an artifact's URL is not valid")?;
    let mut file = fs::OpenOptions::new().create(true).append(true).open(path)?;
    let mut furthest = file.metadata()?.len();
    retrying(url, async |client| {
        let mut position = file.metadata()?.len();
        let mut request = client.get(url.clone());
        if position > 0 {
            request = request.header(header::RANGE, format!("bytes={position}-"));
        }
        let response = request.send().await?;
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE && position > 0 {
            return Ok(());
        }
        let mut response = response.error_for_status()?;
        if !resumes_at(&response, position) {
            file.set_len(0)?;
            file.rewind()?;
            position = 0;
        }
        while position <= limit {
            match response.chunk().await.map_err(Failure::from) {
                Ok(Some(chunk)) => {
                    file.write_all(&chunk)?;
                    position += chunk.len() as u64;
                    on_position(position);
                }
                Ok(None) => break,
                Err(Failure::Transient(error)) if position > furthest => {
                    furthest = position;
                    return Err(Failure::Cut(error));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    })
}

fn resumes_at(response: &Response, position: u64) -> bool {
    let range = response.headers().get(header::CONTENT_RANGE).and_then(|range| range.to_str().ok());
    response.status() == StatusCode::PARTIAL_CONTENT
        && range.is_some_and(|range| range.starts_with(&format!("bytes {position}-")))
}
