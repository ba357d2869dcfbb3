//! Connections that the host makes for a box. Every gate makes them here, so all follow the box's network rules.
//!
//! Reads hostile input: the host and port come from the box.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::sync::watch;

use super::Context;
use super::policy::{Decision, Policy, WEB_PORTS};
use crate::approval::protocol::Verdict;
use crate::approval::{Point, Request, Scope};
use crate::definition::Definition;
use crate::definition::network::Mode;
use crate::definition::quarantine::Kind;
use crate::error::{Error, ErrorKind, Result};
use crate::host::traffic::{Refusal, Traffic};
use crate::net::{Host, PUBLIC_ONLY, dial};
use crate::protocol::rate::Rate;
use crate::sync::lock;

/// A tool makes many connections for one job, so an answer lasts a little.
const ALLOW_ONCE_LASTS: Duration = Duration::from_secs(60);
const DENY_LASTS: Duration = Duration::from_secs(5);
const MAX_REMEMBERED: usize = 1024;
const MAX_PROBED: usize = 4;
const REFUSAL_BURST: u32 = 100;
const TIME_PER_REFUSAL: Duration = Duration::from_millis(100);

type Destination = (Host, u16);

pub struct State {
    pub(super) policy: watch::Sender<Arc<Policy>>,
    /// Held while a destination is asked about, so that its connections share one prompt.
    asking: Mutex<HashMap<Destination, Weak<tokio::sync::Mutex<()>>>>,
    /// Whether each was allowed, and until when that holds.
    answers: Mutex<HashMap<Destination, (bool, Instant)>>,
    /// The registries that a prompt has said the host would ask.
    probed: Mutex<Vec<Host>>,
    pub(super) refusals: Rate,
    last_told: Mutex<Option<(Destination, Instant)>>,
    pub traffic: watch::Sender<Traffic>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            policy: watch::Sender::new(Arc::new(Policy::CLOSED)),
            asking: Mutex::default(),
            answers: Mutex::default(),
            probed: Mutex::default(),
            refusals: Rate::new(REFUSAL_BURST, TIME_PER_REFUSAL),
            last_told: Mutex::default(),
            traffic: watch::Sender::default(),
        }
    }
}

impl State {
    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy.borrow())
    }

    pub fn follow_policy(&self) -> watch::Receiver<Arc<Policy>> {
        self.policy.subscribe()
    }

    pub fn may_probe(&self, host: &Host) -> bool {
        lock(&self.probed).contains(host)
    }

    /// Ends the connections that it no longer allows.
    pub fn set_policy(&self, policy: Policy) {
        if policy.mode != self.policy().mode {
            lock(&self.answers).clear();
        }
        if policy != *self.policy() {
            let is_allowed = |refusal: &Refusal| {
                let (host, port) = refusal.destination.rsplit_once(':').unwrap_or_default();
                let destination = Host::parse(host).zip(port.parse().ok());
                refusal.is_unlisted
                    && destination.is_some_and(|(host, port)| policy.decide(&host, port) == Decision::Allow)
            };
            self.traffic.send_modify(|traffic| traffic.refusals.retain(|refusal| !is_allowed(refusal)));
            self.policy.send_replace(Arc::new(policy));
        }
    }

    /// A connection counts as open for as long as the result is kept.
    pub fn count(&self, host: &Host, port: u16) -> Counted {
        let (traffic, destination) = (self.traffic.clone(), host.with_port(port));
        traffic.send_modify(|traffic| {
            *traffic.connections.entry(destination.clone()).or_default() += 1;
        });
        Counted { traffic, destination }
    }
}

pub struct Counted {
    traffic: watch::Sender<Traffic>,
    destination: String,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.traffic.send_modify(|Traffic { connections, .. }| {
            let left = connections.remove(&self.destination).unwrap_or(1) - 1;
            connections.extend((left > 0).then(|| (std::mem::take(&mut self.destination), left)));
        });
    }
}

pub async fn connect(context: &Context, host: &Host, port: u16) -> Result<TcpStream> {
    authorize(context, host, port).await?;
    dial_or_refuse(context, host, port).await
}

/// For a destination that has been authorized. `None` if the rules allow none of its addresses.
pub async fn dial(context: &Context, host: &Host, port: u16) -> Result<Option<TcpStream>> {
    let policy = || context.network.policy();
    let allows =
        |at: Option<IpAddr>| at.map_or(policy().vouches_for(host, port), |at| policy().may_reach(host, at, port));
    dial::connect(host, port, allows).await
}

pub(super) async fn dial_or_refuse(context: &Context, host: &Host, port: u16) -> Result<TcpStream> {
    dial(context, host, port).await?.ok_or_else(|| refuse_address(context, host, port))
}

pub(super) fn refuse_address(context: &Context, host: &Host, port: u16) -> Error {
    let why = Error::new(format!("{host} is this machine, in a private network or denied"));
    report_refusal(context, host, port, why.hint(how_to_allow(context, host, port)))
}

/// Ends when the rules stop allowing a connection that they allow now. `dialled` is its address, once it has one.
pub async fn withdrawn(context: &Context, host: &Host, port: u16, dialled: &OnceLock<IpAddr>) {
    let then = context.network.policy();
    let has_lost = |now: &Arc<Policy>| {
        let decision = now.decide(host, port);
        !(decision == Decision::Allow || (decision == Decision::Ask && then.decide(host, port) == Decision::Ask))
            || dialled.get().map_or(then.vouches_for(host, port) && !now.vouches_for(host, port), |&at| {
                !now.may_reach(host, at, port)
            })
            || (then.has_secret(host, port) && !now.has_secret(host, port))
            || (!then.has_packages(host, port) && now.has_packages(host, port))
    };
    let _ = context.network.policy.subscribe().wait_for(has_lost).await.map(drop);
}

fn how_to_allow(context: &Context, host: &Host, port: u16) -> String {
    format!("to allow it, run `litterbox net {} allow {}` on the host", context.name, host.with_port(port))
}

/// Logs it and tells the user. Returns it with the destination in front.
pub(super) fn report_refusal(context: &Context, host: &Host, port: u16, why: Error) -> Error {
    let policy = context.network.policy();
    let is_unlisted = matches!(policy.decide(host, port), Decision::Ask | Decision::Unlisted)
        && !matches!(host, Host::Address(address) if !policy.may_reach(host, *address, port));
    context.network.traffic.send_modify(|it| it.add_refusal(host.with_port(port), why.to_string(), is_unlisted));
    let refusal = why.within(format_args!("{} was refused", host.with_port(port))).kind(ErrorKind::Refused);
    if context.network.refusals.try_pass() {
        context.log.event("network", "refused", &refusal.to_string());
    }
    refusal
}

/// For the network gate, which cannot answer a program in words. A program that retries is reported once.
pub(super) fn tell_once(context: &Context, host: &Host, port: u16, refusal: &Error) {
    let mut last = lock(&context.network.last_told);
    let destination = (host.clone(), port);
    if !last.as_ref().is_some_and(|(told, when)| *told == destination && when.elapsed() < DENY_LASTS) {
        *last = Some((destination, Instant::now()));
        context.tell_user(None, &refusal.to_string());
    }
}

pub async fn authorize(context: &Context, host: &Host, port: u16) -> Result<()> {
    let policy = context.network.policy();
    let name = &context.name;
    let is_closed_address = matches!(host, Host::Address(address) if !policy.may_reach(host, *address, port));
    let why = match policy.decide(host, port) {
        Decision::Allow => return Ok(()),
        Decision::Denied if policy.mode == Mode::None => Error::new(format!("{name} has no network"))
            .hint(format!("change that with `litterbox net {name} mode ask` on the host")),
        Decision::Denied => Error::new("it is on the deny list").hint(format!("see `litterbox show {name}`")),
        Decision::Ask if !is_closed_address => match ask(context, host, port).await? {
            // The rules may have changed while the prompt was up.
            true if matches!(context.network.policy().decide(host, port), Decision::Allow | Decision::Ask) => {
                return Ok(());
            }
            _ => Error::new("the request was denied, or not answered in time").hint(how_to_allow(context, host, port)),
        },
        Decision::Ask | Decision::Unlisted => {
            Error::new("it is not on the allow list").hint(how_to_allow(context, host, port))
        }
    };
    Err(report_refusal(context, host, port, why))
}

async fn ask(context: &Context, host: &Host, port: u16) -> Result<bool> {
    let (state, destination) = (&context.network, (host.clone(), port));
    let turn = {
        let mut asking = lock(&state.asking);
        asking.retain(|_, turn| turn.strong_count() > 0);
        let turn = asking.get(&destination).and_then(Weak::upgrade).unwrap_or_default();
        asking.insert(destination.clone(), Arc::downgrade(&turn));
        turn
    };
    let _turn = turn.lock().await;
    if state.policy().decide(host, port) == Decision::Allow {
        return Ok(true);
    }
    if let Some(&(allowed, _)) = lock(&state.answers).get(&destination).filter(|(_, until)| Instant::now() < *until) {
        return Ok(allowed);
    }
    let place = host.with_port(port);
    let action = format!("connect to {place}");
    let (always, allow_entry) = (Some("Always".to_owned()), Some(format!("{place}{PUBLIC_ONLY}")));
    let policy = state.policy();
    let unknown = policy
        .registries()
        .filter(|it| !it.has_answered && WEB_PORTS.contains(&port) && !policy.has_packages(host, port));
    let unknown = unknown.filter(|it| matches!(it.registry.kind, Kind::Pypi | Kind::Cargo));
    let to_probe =
        Vec::from_iter(unknown.filter_map(|it| it.hosts().next()).filter(|it| !state.may_probe(it)).take(MAX_PROBED));
    let names = Vec::from_iter(to_probe.iter().map(Host::to_string)).join(", ");
    let detail =
        Vec::from_iter((!names.is_empty()).then(|| format!("Litterbox then asks {names} where packages come from")));
    let points = [format!("To {place}, which is not on its allow list")]
        .into_iter()
        .chain(detail.clone())
        .map(Point::says)
        .collect();
    let scope = Scope { always, allow_entry, ..Scope::new(place, &action) };
    let request = Request { detail, ..Request::new(&context.name, "network", action, Some(scope)) }
        .briefly(format!("connect to {host}"), points);
    let allowed = context.ask(None, request, None).await? != Verdict::Denied;
    lock(&state.probed).extend(to_probe.into_iter().filter(|_| allowed));
    // "Always" has edited the definition. The mode is left to the supervisor, which also has the firewall to change.
    if let Ok(edited) = Definition::load(&context.paths, &context.name).and_then(|it| Policy::load(&context.paths, &it))
    {
        state.set_policy(Policy { allow: edited.allow, deny: edited.deny, ..Policy::clone(&state.policy()) });
    }
    let mut answers = lock(&state.answers);
    answers.retain(|_, (_, until)| Instant::now() < *until);
    if answers.len() < MAX_REMEMBERED && state.policy().decide(host, port) == Decision::Ask {
        answers.insert(destination, (allowed, Instant::now() + if allowed { ALLOW_ONCE_LASTS } else { DENY_LASTS }));
    }
    Ok(allowed)
}
