//! A registry in an S3 bucket. Conditional writes take the place of a lock.

use std::{
    env,
    io::Read,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use fs_err as fs;
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use mlpkg_index::{Context, Error, Result};
use object_store::{
    ClientOptions, Error as Refusal, GetOptions, GetRange, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    UpdateVersion, WriteMultipart,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey},
    path::Path as Key,
};
use url::Url;

use super::{Listed, Revision, Store};
use crate::http::{self, Failure, Pace};

/// S3 takes 10,000 parts, which makes 160 GB.
const PART_SIZE: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 2;
/// Any of these says where credentials come from. With none, asking a cloud's metadata service would only stall.
const CREDENTIAL_VARIABLES: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
];
const HINT: &str = "check the bucket's name and endpoint, and AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

/// `s3://BUCKET/PREFIX?endpoint=URL&region=NAME`
#[derive(Debug, Clone)]
pub struct Bucket {
    pub(super) url: Url,
    client: Arc<OnceLock<Result<AmazonS3>>>,
}

impl Bucket {
    pub(super) fn new(url: Url) -> Result<Self> {
        let has_password = |url: &Url| !url.username().is_empty() || url.password().is_some();
        let is_secret = |(key, value): (_, std::borrow::Cow<'_, str>)| {
            !["endpoint", "region"].map(std::borrow::Cow::from).contains(&key)
                || Url::parse(&value).is_ok_and(|url| has_password(&url))
        };
        if url.host_str().is_none() || has_password(&url) || url.query_pairs().any(is_secret) {
            return Err(Error::usage(
                "a bucket is named as s3://BUCKET/PREFIX, with at most ?endpoint=URL&region=NAME",
            )
            .hint("credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
        }
        Ok(Self { url, client: Arc::default() })
    }

    fn client(&self) -> Result<&AmazonS3> {
        let connect = || {
            // mlpkg watches the pace of a transfer itself; a limit on its whole time would cut large files off.
            let mut options = ClientOptions::new()
                .with_timeout_disabled()
                .with_read_timeout(http::patience() * 4)
                .with_allow_http(true);
            for authority in crate::tls::named_authorities()? {
                options = options.with_root_certificate(object_store::Certificate::from_der(&authority)?);
            }
            let retry =
                RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
            let mut builder = AmazonS3Builder::from_env()
                .with_client_options(options)
                .with_retry(retry)
                .with_bucket_name(self.url.host_str().unwrap_or_default());
            if CREDENTIAL_VARIABLES.iter().all(|name| env::var_os(name).is_none()) {
                builder = builder.with_skip_signature(true);
            }
            for (key, value) in self.url.query_pairs() {
                // This key outranks `AWS_ENDPOINT_URL`, and takes the place of `AWS_ENDPOINT_URL_S3`.
                let key = if key == "endpoint" { AmazonS3ConfigKey::S3Endpoint } else { AmazonS3ConfigKey::Region };
                builder = builder.with_config(key, value);
            }
            crate::tls::install();
            Ok(builder.build()?)
        };
        self.client.get_or_init(connect).as_ref().map_err(Clone::clone)
    }

    fn key(&self, path: &str) -> Result<Key> {
        Ok(Key::from_url_path(format!("{}/{path}", self.url.path().trim_matches('/')))?)
    }

    fn run<T>(&self, path: &str, work: impl AsyncFnOnce(&AmazonS3, Key) -> Result<T>) -> Result<T> {
        let done = self.client().and_then(|client| http::block_on(work(client, self.key(path)?)));
        done.context(|| format!("cannot reach {path} in {}", self.url)).hint(HINT)
    }

    pub(super) fn read(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        self.run(path, async |client, key| {
            http::retrying(async || {
                let mut pace = Pace::start();
                let found = match pace.wait(client.get(&key)).await? {
                    // Without the right to list, a missing key is refused.
                    Err(Refusal::NotFound { .. }) => return Ok(None),
                    Err(Refusal::PermissionDenied { .. }) if path.ends_with(".root.json") => return Ok(None),
                    other => other.map_err(|error| Failure::Final(error.into()))?,
                };
                http::collect(found.into_stream().map_err(|error| Failure::Transient(error.into())), limit, pace)
                    .await
                    .map(Some)
            })
            .await
        })
    }

    pub(super) fn download(&self, path: &str, to: &Path, limit: u64, on_position: &dyn Fn(u64)) -> Result<()> {
        self.run(path, async |client, key| {
            let size = client.head(&key).await?.size;
            http::retrying(async || {
                let mut file = fs::OpenOptions::new().create(true).append(true).open(to)?;
                let mut pace = Pace::start();
                let position = file.metadata()?.len();
                if position >= size {
                    return Ok(());
                }
                let options =
                    GetOptions { range: (position > 0).then_some(GetRange::Offset(position)), ..GetOptions::default() };
                let found =
                    pace.wait(client.get_opts(&key, options)).await?.map_err(|error| Failure::Final(error.into()))?;
                let pieces = found.into_stream().map_err(|error| Failure::Transient(error.into()));
                http::append(pieces, &mut file, (position, limit), pace, on_position).await
            })
            .await
        })
    }

    /// False where the condition does not hold.
    fn put_if(&self, path: &str, bytes: &[u8], mode: PutMode) -> Result<bool> {
        self.run(path, async |client, key| match client.put_opts(&key, bytes.to_vec().into(), mode.into()).await {
            Err(Refusal::AlreadyExists { .. } | Refusal::Precondition { .. }) => Ok(false),
            other => Ok(other.map(|_| true)?),
        })
    }

    fn head(&self, path: &str) -> Result<Option<object_store::ObjectMeta>> {
        self.run(path, async |client, key| match client.head(&key).await {
            Err(Refusal::NotFound { .. }) => Ok(None),
            other => Ok(Some(other?)),
        })
    }
}

impl Store for Bucket {
    fn lock(&self) -> Result<Option<std::fs::File>> {
        Ok(None)
    }

    fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(self.head(path)?.map(|found| found.size))
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let top = self.key("")?;
        self.run(folder, async |client, key| {
            let mut objects = client.list(Some(&key));
            let mut listed = Vec::new();
            while let Some(object) = objects.next().await.transpose()? {
                let path = object
                    .location
                    .as_ref()
                    .strip_prefix(top.as_ref())
                    .unwrap_or_default()
                    .trim_start_matches('/')
                    .to_owned();
                listed.push(Listed {
                    path,
                    size: object.size,
                    modified: Timestamp::from_second(object.last_modified.timestamp())?,
                });
            }
            Ok(listed)
        })
    }

    fn top_names(&self) -> Result<Vec<String>> {
        self.run("", async |client, key| {
            let found = client.list_with_delimiter(Some(&key)).await?;
            let paths = found.objects.iter().map(|object| &object.location).chain(&found.common_prefixes);
            // A console marks a folder with an empty object of its name.
            Ok(paths.filter(|path| **path != key).filter_map(Key::filename).map(str::to_owned).collect())
        })
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.put_if(path, bytes, PutMode::Overwrite).map(drop)
    }

    fn put_file(&self, path: &str, file: &Path) -> Result<()> {
        if fs::metadata(file)?.len() <= PART_SIZE as u64 {
            return self.put(path, &fs::read(file)?);
        }
        self.run(path, async |client, key| {
            let mut upload = WriteMultipart::new_with_chunk_size(client.put_multipart(&key).await?, PART_SIZE);
            let mut file = fs::File::open(file)?;
            let mut piece = vec![0; 1 << 20];
            while let count @ 1.. = file.read(&mut piece)? {
                upload.wait_for_capacity(PARTS_AT_ONCE).await?;
                upload.write(&piece[..count]);
            }
            Ok(upload.finish().await.map(drop)?)
        })
    }

    fn create(&self, path: &str, bytes: &[u8]) -> Result<bool> {
        self.put_if(path, bytes, PutMode::Create)
    }

    fn revision(&self, path: &str) -> Result<Revision> {
        Ok(self.head(path)?.and_then(|found| found.e_tag))
    }

    fn replace(&self, path: &str, bytes: &[u8], revision: &Revision) -> Result<bool> {
        let update = |_| PutMode::Update(UpdateVersion { e_tag: revision.clone(), version: None });
        self.put_if(path, bytes, revision.as_ref().map_or(PutMode::Create, update))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.run(path, async |client, key| Ok(client.delete(&key).await?))
    }

    fn touch(&self, _path: &str) {}
}
