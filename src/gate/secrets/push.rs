//! Asks before a secret is used for a git push or an LFS upload over HTTPS.
//!
//! Reads hostile input. Whatever a server might take for a push is treated as one.

use std::io::Read;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::Method;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::record::Destination;
use crate::approval::{Point, Request, Scope};
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::gate::http::body::{Peek, read_start};
use crate::gate::http::{self, method};
use crate::gate::push::{Commands, with_claim};
use crate::protocol::{PushClaim, RefChange};
use crate::sync::lock;

const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_PATH_BYTES: usize = 400;
const MAX_UPLOADS: usize = 16;
const MAX_UPLOAD_TIME: Duration = Duration::from_secs(10 * 60);

/// The pushes that began with an allowed LFS upload and have not sent their refs yet, each with its scope and claim.
#[derive(Default)]
pub struct Uploads(Mutex<Vec<(String, Instant, Option<Commands>)>>);

impl Uploads {
    fn covers(&self, id: &str) -> bool {
        lock(&self.0).iter().any(|(open, when, _)| open == id && when.elapsed() < MAX_UPLOAD_TIME)
    }

    fn begin(&self, id: String, claim: Option<Commands>) {
        let mut open = lock(&self.0);
        open.insert(0, (id, Instant::now(), claim));
        open.truncate(MAX_UPLOADS);
    }

    /// The claim that the user allowed, which serves once.
    fn end(&self, id: &str) -> Option<Commands> {
        let ended: Vec<_> = lock(&self.0).extract_if(.., |(open, ..)| open == id).collect();
        ended.into_iter().find(|(_, when, _)| when.elapsed() < MAX_UPLOAD_TIME)?.2
    }
}

#[derive(Deserialize)]
struct Ref {
    name: Option<String>,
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
    pushed_to: Option<Ref>,
    #[serde(rename = "hash_algo")]
    _hash: Option<IgnoredAny>,
}

impl Batch {
    /// `None` if it is not what git-lfs would send.
    async fn read(body: &mut Peek) -> Result<Option<Self>> {
        Ok(serde_json::from_slice(body.start(MAX_BATCH_BYTES).await?).ok())
    }

    /// git-lfs says for which ref it uploads.
    fn claim(self) -> Option<Commands> {
        let refs = vec![(RefChange::CreateOrUpdate, self.pushed_to?.name?)];
        Commands::claimed(&PushClaim { refs, options: Vec::new() })
    }
}

/// The whole body of a request for locks.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LockQuery {
    #[serde(rename = "ref")]
    _ref: Option<Ref>,
    #[serde(rename = "cursor")]
    _cursor: Option<IgnoredAny>,
    #[serde(rename = "limit")]
    _limit: Option<IgnoredAny>,
}

/// Whether the body starts as git's protocol does, which no JSON and no honest form does.
fn is_in_packets(head: &Parts, start: &[u8]) -> bool {
    let mut first = [0; 8];
    let read = match &*http::values(&head.headers, CONTENT_ENCODING) {
        "" => Read::read_exact(&mut &start[..], &mut first),
        _ => flate2::read::GzDecoder::new(start).read_exact(&mut first),
    };
    start == b"0000" || (read.is_ok() && first.iter().take(4).all(u8::is_ascii_hexdigit) && !first.starts_with(b"0000"))
}

/// Whether it is just what git or git-lfs would send, so that [`approve`] is all the check that it needs.
pub async fn is_gits(head: &Parts, body: &mut Peek) -> Result<bool> {
    let (path, kind) = (head.uri.path(), http::values(&head.headers, CONTENT_TYPE));
    let is_odd =
        percent_decode_str(path).any(|byte| b";\\?#%".contains(&byte)) || path.to_ascii_lowercase().contains("%2f");
    if is_odd || head.uri.query().is_some() || !method::overrides(head).is_empty() {
        return Ok(false);
    }
    let is_service = |name| path.ends_with(&format!("/{name}")) && kind == format!("application/x-{name}-request");
    let in_lfs =
        [".git/info/lfs/", ".git/gitlab-lfs/"].iter().find_map(|mark| path.split_once(mark)).map(|(_, rest)| rest);
    let is_lfs_json = kind.starts_with("application/vnd.git-lfs+json");
    Ok(match (&head.method, in_lfs) {
        (&Method::POST, None) if is_service("git-upload-pack") || is_service("git-receive-pack") => {
            is_in_packets(head, body.start(4096).await?)
        }
        (&Method::POST, Some("objects/batch")) if is_lfs_json => Batch::read(body).await?.is_some(),
        (&Method::POST, Some("locks/verify")) if is_lfs_json => {
            serde_json::from_slice::<LockQuery>(body.start(MAX_BATCH_BYTES).await?).is_ok()
        }
        (&Method::PUT, Some(rest)) => {
            rest.strip_prefix("objects/").is_some_and(|id| id.bytes().all(|it| it.is_ascii_hexdigit() || it == b'/'))
        }
        _ => false,
    })
}

/// Returns once the request is no push, or an approved one.
pub async fn approve(
    context: &Context,
    to: &Destination,
    used: &str,
    may_push: Result<()>,
    head: &Parts,
    body: &mut Peek,
) -> Result<()> {
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let lower = path.to_ascii_lowercase();
    let has_type = |wanted| http::values(&head.headers, CONTENT_TYPE).contains(wanted);
    let sends_refs = lower.contains("/git-receive-pack") || has_type("git-receive-pack");
    let lfs_at = ["/info/lfs/", "/gitlab-lfs/"].iter().find_map(|mark| lower.find(mark));
    let is_lfs = lfs_at.is_some() || has_type("git-lfs");
    // Some servers take the method from a header, and would read refs from the body of a GET.
    let has_body = [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| head.headers.contains_key(name));
    let only_gets = matches!(head.method, Method::GET | Method::HEAD) && !(sends_refs && has_body);
    if only_gets || (!sends_refs && !is_lfs) {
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
    let scope = Scope::new(id.clone(), &action);
    let request = Request::new(&context.name, "push", action, Some(scope))
        .briefly("push", vec![Point::says(format!("Repository {remote}, secret {used}"))]);
    let uploads = &context.secrets.uploads;
    if !sends_refs {
        let is_post_to = |end| head.method == Method::POST && lower.ends_with(end);
        let batch = if is_post_to("/objects/batch") { Batch::read(body).await? } else { None };
        let only_reads = is_post_to("/locks/verify") || batch.as_ref().is_some_and(|it| it.operation == "download");
        if only_reads {
            return Ok(());
        }
        may_push?;
        if !uploads.covers(&id) {
            let claim = batch.and_then(Batch::claim);
            if context.require(None, with_claim(request, claim.as_ref()), None).await?.once {
                uploads.begin(id, claim);
            }
        }
        return Ok(());
    }
    may_push?;
    let commands = read_start(Commands::read(body)).await?;
    // Before a large push, git probes with an empty one.
    if commands.is_empty() {
        return Ok(());
    }
    commands.approve(context, None, uploads.end(&id).as_ref(), request, &remote).await
}
