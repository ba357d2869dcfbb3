//! Waiting requests and grants: the policy, apart from any way of asking.

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;

use super::ids::Ids;
use super::protocol::{Selection, Status};
use super::{Answer, Grant, Pending, Request, RequestId, standing};
use crate::error::{Error, Result};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::name::{BoxName, KeyName};

/// Counted for each box apart, so that one box's flood leaves room for the others.
pub const MAX_WAITING_PER_BOX: usize = 32;
pub const MAX_GRANT: Duration = Duration::from_secs(12 * 60 * 60);

struct Waiting {
    request: Request,
    /// Dropping it denies.
    allow: oneshot::Sender<()>,
    /// Whether it may be part of one prompt for a burst of connections.
    joins_others: bool,
}

struct Granted {
    request: Request,
    until: Duration,
}

pub struct Queue {
    paths: Paths,
    ids: Ids,
    waiting: BTreeMap<RequestId, Waiting>,
    grants: BTreeMap<RequestId, Granted>,
}

/// Unlike `Instant`, this clock runs on while the machine sleeps, so no grant outlasts a night.
fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or(Duration::MAX)
}

fn covers(granted: &Request, asked: &Request) -> bool {
    let same_scope = granted.scope.as_ref().zip(asked.scope.as_ref()).is_some_and(|(a, b)| a.id == b.id);
    same_scope && granted.name == asked.name && granted.key == asked.key && granted.kind == asked.kind
}

fn coverage(request: &Request) -> Option<String> {
    request.scope.as_ref().map(|scope| scope.description.clone())
}

fn log_line(id: RequestId, request: &Request, how: &str) -> String {
    let detail: String = request.detail.iter().map(|line| format!("; {line}")).collect();
    format!("{} (request {id}, {how}){detail}", request.summary())
}

pub fn not_waiting(id: RequestId) -> Error {
    Error::new(format!("request {id} is not waiting: it was answered, withdrawn or timed out"))
        .hint("`litterbox pending` shows what is")
}

impl Queue {
    pub fn new(paths: Paths) -> Self {
        Self { ids: Ids::new(&paths), paths, waiting: BTreeMap::new(), grants: BTreeMap::new() }
    }

    fn log(&self, request: &Request) -> Log {
        Log::of(&self.paths, &request.name)
    }

    fn live_grants(&self) -> impl Iterator<Item = (RequestId, &Granted)> {
        let now = now();
        self.grants.iter().map(|(id, granted)| (*id, granted)).filter(move |(_, granted)| now < granted.until)
    }

    pub fn has_grants(&self) -> bool {
        self.live_grants().next().is_some()
    }

    pub fn grant_for(&self, request: &Request) -> Option<RequestId> {
        let timed = self.live_grants().find(|(_, granted)| covers(&granted.request, request));
        timed.map(|(id, _)| id).or_else(|| standing::covering(&self.paths, request))
    }

    /// Whether a grant allows `request`. A use that cannot be logged is not allowed.
    pub fn use_grant(&self, request: &Request) -> bool {
        let Some(id) = self.grant_for(request) else { return false };
        self.log(request).usage(&request.kind, "allowed", &format!("{} (under grant {id})", request.summary())).is_ok()
    }

    pub fn waiting_for(&self, name: &BoxName) -> usize {
        self.waiting.values().filter(|waiting| waiting.request.name == *name).count()
    }

    /// The receiver yields `Ok` on an Allow, and an error on any other end.
    pub fn add(&mut self, request: Request) -> Result<(RequestId, oneshot::Receiver<()>)> {
        let name = &request.name;
        if self.waiting_for(name) >= MAX_WAITING_PER_BOX {
            return Err(Error::new(format!("{name} has {MAX_WAITING_PER_BOX} requests waiting already"))
                .hint(format!("answer them, or run `litterbox deny --all {name}`")));
        }
        let id = self.ids.take()?;
        let (allow, allowed) = oneshot::channel();
        self.waiting.insert(id, Waiting { joins_others: request.kind == "network", request, allow });
        // `top` watches this directory. It hears of a request's end from the log.
        let _ = std::fs::write(self.paths.runtime.join("last-request"), id.to_string());
        Ok((id, allowed))
    }

    /// The requests that one prompt is about, if this one still waits.
    pub fn asked_together_with(&self, id: RequestId) -> Option<Vec<(RequestId, Request)>> {
        let own = self.waiting.get(&id)?;
        let joins = |other: &Waiting| own.joins_others && other.joins_others && other.request.name == own.request.name;
        let together = self.waiting.iter().filter(|(other, waiting)| **other == id || joins(waiting));
        Some(together.map(|(id, waiting)| (*id, waiting.request.clone())).collect())
    }

    pub fn ask_apart(&mut self, ids: &[RequestId]) {
        self.waiting
            .iter_mut()
            .filter(|(id, _)| ids.contains(id))
            .for_each(|(_, waiting)| waiting.joins_others = false);
    }

    /// The request, if it is waiting and may be given this answer.
    pub fn answerable(&self, id: RequestId, answer: Answer) -> Result<&Request> {
        let request = &self.waiting.get(&id).ok_or_else(|| not_waiting(id))?.request;
        match answer {
            Answer::AllowFor(_) if request.scope.is_none() => {
                Err(Error::new(format!("request {id} can be allowed only once")).hint("leave out --for"))
            }
            Answer::AllowAlways if !request.offers_always() => {
                Err(Error::new(format!("request {id} cannot be allowed for always")).hint("leave out --always"))
            }
            Answer::AllowFor(span) if span.is_zero() || span > MAX_GRANT => {
                let longest = humantime::format_duration(MAX_GRANT);
                Err(Error::new(format!("a grant lasts more than no time and at most {longest}")).hint("try --for 15m"))
            }
            _ => Ok(request),
        }
    }

    /// Carries out a person's answer. `how` says where it was given.
    pub fn answer(&mut self, id: RequestId, answer: Answer, how: &str) -> Result<()> {
        let request = self.answerable(id, answer)?.clone();
        match answer {
            Answer::Deny => self.deny(|other, _| other == id, how),
            Answer::DenyAll => self.deny(|_, other| other.name == request.name, how),
            Answer::AllowOnce => self.allow(id, how, Log::decision)?,
            Answer::AllowFor(span) => {
                self.allow(id, &format!("{how}, for {}", humantime::format_duration(span)), Log::decision)?;
                self.grants.retain(|_, granted| now() < granted.until);
                self.grants.insert(id, Granted { request: request.clone(), until: now().saturating_add(span) });
                self.allow_covered(id, &request)?;
            }
            Answer::AllowAlways => {
                self.allow(id, &format!("{how}, for always"), Log::decision)?;
                standing::add(&self.paths, id, &request)
                    .map_err(|error| error.hint(format!("request {id} was allowed only once")))?;
                self.allow_covered(id, &request)?;
            }
        }
        Ok(())
    }

    fn allow_covered(&mut self, grant: RequestId, granted: &Request) -> Result<()> {
        let covered = self.waiting.iter().filter(|(_, other)| covers(granted, &other.request));
        let covered: Vec<RequestId> = covered.map(|(other, _)| *other).collect();
        covered.into_iter().try_for_each(|other| self.allow(other, &format!("under grant {grant}"), Log::usage))
    }

    /// An Allow that cannot be logged is a denial.
    fn allow(&mut self, id: RequestId, how: &str, record: fn(&Log, &str, &str, &str) -> Result<()>) -> Result<()> {
        let Waiting { request, allow, .. } = self.waiting.remove(&id).ok_or_else(|| not_waiting(id))?;
        let logged = record(&self.log(&request), &request.kind, "allowed", &log_line(id, &request, how));
        logged
            .map_err(|error| error.hint(format!("request {id} was denied, since nothing is allowed off the record")))?;
        allow.send(()).map_err(|()| not_waiting(id))
    }

    fn deny(&mut self, chosen: impl Fn(RequestId, &Request) -> bool, how: &str) {
        for (id, Waiting { request, .. }) in self.waiting.extract_if(.., |id, waiting| chosen(*id, &waiting.request)) {
            Log::of(&self.paths, &request.name).denial(&request.kind, &log_line(id, &request, how));
        }
    }

    /// Returns how many were denied.
    pub fn deny_all(&mut self, selection: &Selection, how: &str) -> usize {
        let before = self.waiting.len();
        self.deny(|_, request| selection.includes(request), how);
        before - self.waiting.len()
    }

    /// Ends a request that no person answered. A box can cause this at will, so it is a mere event.
    pub fn abandon(&mut self, id: RequestId, outcome: &str, why: &str) {
        if let Some(Waiting { request, .. }) = self.waiting.remove(&id) {
            self.log(&request).event(&request.kind, outcome, &log_line(id, &request, why));
        }
    }

    /// Returns how many grants ended.
    pub fn revoke(&mut self, selection: &Selection, only: Option<RequestId>) -> usize {
        self.grants.retain(|_, granted| now() < granted.until);
        let chosen = |id: &RequestId, granted: &mut Granted| {
            selection.includes(&granted.request) && only.is_none_or(|only| only == *id)
        };
        let ended: Vec<_> = self.grants.extract_if(.., chosen).collect();
        for (id, Granted { request, .. }) in &ended {
            let message = format!("grant {id}: {}", coverage(request).unwrap_or_default());
            let _ = self.log(request).decision(&request.kind, "revoked", &message);
        }
        ended.len()
    }

    pub fn forget(&mut self, selection: &Selection) {
        self.revoke(selection, None);
        self.deny_all(selection, "its key or box was removed");
    }

    pub fn status(&self, is_locked: impl Fn(&KeyName) -> bool) -> Status {
        let pending = self.waiting.iter().map(|(id, Waiting { request, .. })| Pending {
            id: *id,
            name: request.name.clone(),
            kind: request.kind.clone(),
            summary: request.summary(),
            detail: request.detail.clone(),
            grantable: coverage(request),
            always: request.offers_always(),
            locked_key: request.key.clone().filter(&is_locked),
        });
        let grants = self.live_grants().map(|(id, Granted { request, until })| Grant {
            id,
            name: request.name.clone(),
            kind: request.kind.clone(),
            key: request.key.clone(),
            covers: coverage(request).unwrap_or_default(),
            seconds_left: Some(until.saturating_sub(now()).as_secs()),
        });
        Status { pending: pending.collect(), grants: grants.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::approval::Scope;

    const AN_HOUR: Answer = Answer::AllowFor(Duration::from_secs(3600));

    fn request(name: &str, key: &str, kind: &str, scope: Option<&str>) -> Request {
        let scope = scope.map(|id| Scope::new(id.into(), "act"));
        Request { key: key.parse().ok(), ..Request::new(&name.parse().unwrap(), kind, "act".into(), scope) }
    }

    fn login() -> Request {
        request("a", "work", "login", Some("host"))
    }

    fn queue() -> (Queue, tempfile::TempDir) {
        let dir = tempfile::tempdir().unwrap();
        (Queue::new(Paths::beneath(dir.path())), dir)
    }

    #[test]
    fn a_grant_covers_one_box_key_kind_and_scope() {
        let (mut queue, _dir) = queue();
        let (id, _allowed) = queue.add(login()).unwrap();
        let (_, mut twin) = queue.add(login()).unwrap();
        queue.answer(id, AN_HOUR, "test").unwrap();
        assert!(twin.try_recv().is_ok() && queue.use_grant(&login()));
        for other in [
            request("b", "work", "login", Some("host")),
            request("a", "home", "login", Some("host")),
            request("a", "work", "signature", Some("host")),
            request("a", "work", "login", Some("other")),
            request("a", "work", "login", None),
        ] {
            assert!(!queue.use_grant(&other), "{other:?}");
        }
    }

    #[test]
    fn a_grant_expires() {
        let (mut queue, _dir) = queue();
        let (id, _allowed) = queue.add(login()).unwrap();
        queue.answer(id, Answer::AllowFor(Duration::from_millis(1)), "test").unwrap();
        std::thread::sleep(Duration::from_millis(5));
        assert!(!queue.use_grant(&login()) && !queue.has_grants());
    }

    #[test]
    fn a_full_box_leaves_room_for_others_and_is_denied_alone() {
        let (mut queue, _dir) = queue();
        let flood: Vec<_> = (0..MAX_WAITING_PER_BOX).map(|_| queue.add(login()).unwrap()).collect();
        assert!(queue.add(login()).is_err());
        let (other, _allowed) = queue.add(request("b", "work", "login", None)).unwrap();
        queue.answer(flood[0].0, Answer::DenyAll, "test").unwrap();
        assert_eq!(queue.status(|_| false).pending.iter().map(|pending| pending.id).collect::<Vec<_>>(), [other]);
    }

    #[test]
    fn ids_are_not_reused_after_a_restart() {
        let (mut queue, dir) = queue();
        let (old, _allowed) = queue.add(login()).unwrap();
        let mut restarted = Queue::new(Paths::beneath(dir.path()));
        assert!(restarted.add(login()).unwrap().0 > old);
        assert!(restarted.answer(old, Answer::AllowOnce, "test").is_err());
    }

    #[test]
    fn an_allow_that_cannot_be_logged_denies() {
        let (mut queue, dir) = queue();
        let (id, mut allowed) = queue.add(login()).unwrap();
        std::fs::create_dir_all(Paths::beneath(dir.path()).log(&login().name)).unwrap();
        assert!(queue.answer(id, AN_HOUR, "test").is_err());
        assert_eq!(allowed.try_recv(), Err(oneshot::error::TryRecvError::Closed));
        assert!(!queue.has_grants());
    }
}
