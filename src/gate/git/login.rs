//! What a login to a git server was approved for, and the questions that approve it.

use std::sync::atomic::{AtomicBool, Ordering};

use std::time::Instant;

use futures_util::FutureExt;

use super::command::Access;
use super::remote::Remote;
use super::server::{Entry, Server, Turned, candidates};
use crate::approval::{Point, Request, Scope};
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::gate::known_hosts::{self, Standing, pins};
use crate::gate::push::{Commands, with_claim};
use crate::name::KeyName;
use crate::protocol::channel::Peer;

pub struct Login {
    pub server: Server,
    pub remote: Remote,
    pub access: Access,
    key: KeyName,
    /// A person has said yes to this operation. Otherwise a grant opened it, and each write needs one or a yes.
    pub answered: bool,
    lfs_answered: AtomicBool,
    /// The refs that the box has announced. A yes to this login or to its LFS upload was a yes to those.
    claim: Option<Commands>,
    pub opened: Instant,
}

fn question(context: &Context, remote: &Remote, server: &Server, key: &KeyName, access: Access) -> Request {
    let (kind, verb) = if access == Access::Fetch { ("fetch", "fetch from") } else { ("push", "push to") };
    let detail =
        Vec::from_iter((!known_hosts::is_forge(&remote.known_as)).then(|| format!("Repository {}.", remote.exact())));
    let action = format!("{verb} {remote} with key {key}");
    let id = format!("{}@{} {} {}", remote.user, remote.server(), server.fingerprint(), remote.path.as_str());
    let always = (access == Access::Fetch).then(|| "Always for this repository".to_owned());
    let scope = Scope { always, ..Scope::new(id, &action) };
    let points = vec![Point::says(format!("Repository {}, key “{key}”", remote.in_words()))];
    let request = Request { detail, ..Request::new(&context.name, kind, action, Some(scope)) };
    server.with_key_and_warnings(request.briefly(format!("{verb} {}", remote.host), points), key)
}

impl Login {
    /// `None` if only OpenSSH has an algorithm in common with the server.
    pub async fn open(
        context: &Context,
        peer: Peer<'_>,
        remote: Remote,
        access: Access,
        claim: Option<Commands>,
    ) -> Result<Option<Self>> {
        let ask = |server: &Server, key: &KeyName| {
            let [mut request, mut fetch] =
                [access, Access::Fetch].map(|it| question(context, &remote, server, key, it));
            if access != Access::Fetch {
                request = with_claim(request, claim.as_ref());
            }
            fetch.action = format!("list the refs of {remote} with key {key}");
            let may_wait = access == Access::Push && server.standing == Standing::Known;
            let is_granted = |request: &Request| context.keeper.is_granted(request.clone());
            async move {
                // The box may see the server's refs anyway, so the question can wait until its own are known.
                let waits_for_refs = may_wait && !is_granted(&request).await? && is_granted(&fetch).await?;
                Ok((if waits_for_refs { fetch } else { request }, waits_for_refs))
            }
            .boxed()
        };
        let Entry { server, key, once, note: waits_for_refs } =
            match Server::log_in(context, peer, &remote, &ask).await? {
                Ok(entry) => entry,
                Err(Turned::NoKey(why)) => return Err(why),
                Err(Turned::NoAlgorithm) => return Ok(None),
            };
        pins::note_git_server(&context.paths, &context.name, &server.fingerprint())?;
        let (answered, opened, lfs_answered) = (once && !waits_for_refs, Instant::now(), false.into());
        Ok(Some(Self { server, remote, access, key, opened, answered, lfs_answered, claim }))
    }

    pub fn ensure_attached(&self, context: &Context) -> Result<()> {
        let found = candidates(context, &self.remote).into_iter().flatten().find(|attached| attached.key == self.key);
        let gone = || Error::new(format!("key {} is no longer attached to {} for this host", self.key, context.name));
        found.map(drop).ok_or_else(gone)
    }

    /// git uploads LFS files before it sends its refs, so this is the push's one question if the box has announced them.
    pub async fn approve_lfs_upload(&self, context: &Context, peer: Peer<'_>) -> Result<()> {
        if !self.answered && !self.lfs_answered.load(Ordering::Relaxed) {
            let request = question(context, &self.remote, &self.server, &self.key, Access::Push);
            let request = with_claim(request, self.claim.as_ref());
            self.lfs_answered.store(context.require(peer, request, None).await?.once, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Succeeds only once the refs are approved and in the log.
    pub async fn approve_refs(&self, context: &Context, peer: Peer<'_>, commands: &Commands) -> Result<()> {
        self.ensure_attached(context)?;
        let allowed = self.claim.as_ref().filter(|_| self.answered || self.lfs_answered.load(Ordering::Relaxed));
        let request = question(context, &self.remote, &self.server, &self.key, Access::Push);
        commands.approve(context, peer, allowed, request, &self.remote).await
    }
}
