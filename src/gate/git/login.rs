//! What a login to a git server was approved for, and the questions that approve it.

use std::sync::atomic::{AtomicBool, Ordering};

use std::time::Instant;

use super::command::Access;
use super::remote::Remote;
use super::server::Server;
use crate::approval::{Request, Scope};
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::gate::known_hosts::{self, Standing};
use crate::gate::push::{Commands, with_claim};
use crate::keys::attachments::{self, Attachment};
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
    let fingerprint = server.fingerprint();
    let mut detail = Vec::new();
    if let Standing::Unknown { known_as } = &server.standing {
        detail.push(format!("Unknown host key {fingerprint}. Allowing pins it for this box."));
        detail.extend(known_as.iter().map(|name| format!("You know this host key as {name}.")));
    }
    // Only a forge takes `/a.git` and `a` for one repository.
    if !known_hosts::is_forge(&remote.known_as) {
        detail.push(format!("Repository {}.", remote.exact()));
    }
    let action = format!("{verb} {remote} with key {key}");
    let id = format!("{}@{} {fingerprint} {}", remote.user, remote.server(), remote.path.as_str());
    let always = (access == Access::Fetch).then(|| "Always for this repository".to_owned());
    let scope = Scope { always, ..Scope::new(id, &action) };
    Request { detail, key: Some(key.clone()), ..Request::new(&context.name, kind, action, Some(scope)) }
}

/// The attached keys that may be used here, the likeliest first.
fn candidates(context: &Context, remote: &Remote) -> Result<Vec<Attachment>> {
    let mut keys = attachments::of(&context.paths, &context.name)?;
    keys.retain(|key| key.allows_host(&known_hosts::name_of(&remote.host, remote.port)));
    if keys.is_empty() {
        let hint = format!("on the host, run `litterbox keys attach KEY {} --host {}`", context.name, remote.server());
        return Err(Error::new(format!("no attached key may be used for {}", remote.server())).hint(hint));
    }
    let preference = |key: &Attachment| remote.preferred_keys.iter().position(|name| name == key.key.as_str());
    keys.sort_by_key(|key| (preference(key).unwrap_or(usize::MAX), key.hosts.is_empty()));
    Ok(keys)
}

impl Login {
    pub async fn open(
        context: &Context,
        peer: Peer<'_>,
        remote: Remote,
        access: Access,
        claim: Option<Commands>,
    ) -> Result<Self> {
        let keys = candidates(context, &remote)?;
        let mut server = Server::connect(context, &remote).await?;
        for key in &keys {
            let about = |access| question(context, &remote, &server, &key.key, access);
            let mut request = about(access);
            if access != Access::Fetch {
                request = with_claim(request, claim.as_ref());
            }
            let is_granted = |request: Request| context.keeper.is_granted(request);
            let mut waits_for_refs = false;
            if server.standing != Standing::Known {
                // A grant must not pin a host key unseen, as after `unpin`.
                if is_granted(request.clone()).await? {
                    request.scope = None;
                }
            } else if access == Access::Push
                && !is_granted(request.clone()).await?
                && is_granted(about(Access::Fetch)).await?
            {
                // The box may see the server's refs anyway, so the question can wait until its own are known.
                request = about(Access::Fetch);
                request.action = format!("list the refs of {remote} with key {}", key.key);
                waits_for_refs = true;
            }
            if let Some(once) = server.log_in(context, peer, &remote, key, request).await? {
                let (key, answered) = (key.key.clone(), once && !waits_for_refs);
                let (opened, lfs_answered) = (Instant::now(), false.into());
                return Ok(Self { server, remote, access, key, opened, answered, lfs_answered, claim });
            }
        }
        let tried: Vec<&str> = keys.iter().map(|key| key.key.as_str()).collect();
        let cause =
            format!("{}@{} accepts none of the attached keys ({})", remote.user, remote.server(), tried.join(", "));
        Err(Error::new(cause).hint("give the server the public key that `litterbox keys print KEY` shows"))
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
