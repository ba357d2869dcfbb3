//! Asks before a secret is used for a git push or an LFS upload over HTTPS.
//!
//! Reads hostile input. Whatever a server might take for a push is treated as one.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::Method;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::io::AsyncReadExt;

use super::body::Peek;
use super::record::Destination;
use crate::approval::{Request, Scope};
use crate::error::{Context as _, Error, Result};
use crate::gate::git::push::{Commands, LFS_FIRST};
use crate::gate::{Context, git, lock};

const MAX_BATCH_BYTES: u64 = 1 << 20;
const MAX_PATH_BYTES: usize = 400;
const MAX_UPLOADS: usize = 16;
const MAX_UPLOAD_TIME: Duration = Duration::from_secs(10 * 60);

/// The scopes of pushes that began with an allowed LFS upload, and have not sent their refs yet.
#[derive(Default)]
pub struct Uploads(Mutex<Vec<(String, Instant)>>);

impl Uploads {
    fn covers(&self, id: &str) -> bool {
        lock(&self.0).iter().any(|(open, when)| open == id && when.elapsed() < MAX_UPLOAD_TIME)
    }

    fn begin(&self, id: String) {
        let mut open = lock(&self.0);
        open.insert(0, (id, Instant::now()));
        open.truncate(MAX_UPLOADS);
    }

    fn end(&self, id: &str) {
        lock(&self.0).retain(|(open, _)| open != id);
    }
}

/// Strict, since servers differ on repeated and respelled keys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch {
    operation: String,
    #[serde(rename = "objects")]
    _objects: Option<IgnoredAny>,
    #[serde(rename = "transfers")]
    _transfers: Option<IgnoredAny>,
    #[serde(rename = "ref")]
    _ref: Option<IgnoredAny>,
    #[serde(rename = "hash_algo")]
    _hash: Option<IgnoredAny>,
}

async fn is_download(body: &mut Peek) -> Result<bool> {
    let mut json = Vec::new();
    body.take(MAX_BATCH_BYTES).read_to_end(&mut json).await.context("cannot read the LFS request")?;
    Ok(serde_json::from_slice(&json).is_ok_and(|batch: Batch| batch.operation == "download"))
}

/// What is read before the prompt is held in memory, so few requests may be at it, and not for long.
async fn read_start<T>(reading: impl Future<Output = Result<T>>) -> Result<T> {
    const MAX_READING_TIME: std::time::Duration = std::time::Duration::from_secs(60);
    static READERS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(8);
    let _place = READERS.acquire().await;
    tokio::time::timeout(MAX_READING_TIME, reading).await.context("the push stalled")?
}

/// Returns once the request is no push, or an approved one.
pub async fn approve(context: &Context, to: &Destination, used: &str, head: &Parts, body: &mut Peek) -> Result<()> {
    if matches!(head.method, Method::GET | Method::HEAD) {
        return Ok(());
    }
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let lower = path.to_ascii_lowercase();
    let has_type = |wanted| {
        let mut types = head.headers.get_all(CONTENT_TYPE).iter();
        types.any(|it| String::from_utf8_lossy(it.as_bytes()).to_ascii_lowercase().contains(wanted))
    };
    let sends_refs = lower.contains("/git-receive-pack") || has_type("git-receive-pack");
    let lfs_at = ["/info/lfs/", "/gitlab-lfs/"].iter().find_map(|mark| lower.find(mark));
    let is_lfs = lfs_at.is_some() || has_type("git-lfs");
    if !sends_refs && !is_lfs {
        return Ok(());
    }
    let is_odd = |segment| matches!(segment, "." | "..");
    if path.len() > MAX_PATH_BYTES || path.split(['/', '\\']).any(is_odd) || head.headers.contains_key(CONTENT_ENCODING)
    {
        return Err(Error::new("the push has a path or an encoding that git does not use"));
    }
    let end = if sends_refs { lower.rfind("/git-receive-pack") } else { lfs_at };
    let repository = &path[..end.unwrap_or(path.len())];
    let repository = repository.strip_suffix(".git").unwrap_or(repository);
    let remote = format!("{to}{repository}");
    let action = format!("push to {remote} with secret {used}");
    let id = format!("https://{remote} {used}");
    let mut request = Request {
        name: context.name.clone(),
        kind: "push".to_owned(),
        scope: Some(Scope { id: id.clone(), description: action.clone(), always: None, allow_entry: None }),
        action,
        detail: Vec::new(),
        key: None,
    };
    let uploads = &context.secrets.uploads;
    if !sends_refs {
        let only_reads = head.method == Method::POST
            && (lower.ends_with("/locks/verify")
                || (lower.ends_with("/objects/batch") && read_start(is_download(body)).await?));
        if !only_reads && !uploads.covers(&id) {
            request.detail.push(LFS_FIRST.to_owned());
            if git::ask(context, None, request, None).await?.once {
                uploads.begin(id);
            }
        }
        return Ok(());
    }
    let commands = read_start(Commands::read(body)).await?;
    // Before a large push, git probes with an empty one.
    if commands.is_empty() {
        return Ok(());
    }
    let mut once = uploads.covers(&id) && !commands.deletes();
    uploads.end(&id);
    if !once {
        request.action = format!("{}: {}", request.action, commands.summary());
        request.detail = commands.lines();
        once = git::ask(context, None, request, None).await?.once;
    }
    commands.log(&context.log, &remote, once)
}
