//! Learns the other hosts on which a registry keeps its files, and has the gate cover them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hyper::HeaderMap;
use tokio::sync::Mutex;
use url::Url;

use super::record::{self, Learnt};
use super::target::Listing;
use super::{Gate, lookup, pypi};
use crate::definition::quarantine::{Address, Kind, Registry};
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::gate::http::{Connection, Forward, Origin};
use crate::gate::policy::{Decision, Policy, Watched};
use crate::host::store;

pub(super) const MAX_FOR_A_REGISTRY: usize = 32;
/// A command waits this long at most, and only for the first attempt.
const MAX_WAIT: Duration = Duration::from_secs(3);
const TIME_BETWEEN_ATTEMPTS: Duration = Duration::from_secs(60);

/// When each registry was last asked. It is locked during a first attempt, so that all wait for that.
#[derive(Default)]
pub struct Probes(Mutex<HashMap<Registry, Instant>>);

pub(super) fn learn(context: &Context, watched: &Watched, named: BTreeSet<Url>) -> Result<()> {
    let is_covered = |url: &Url| Origin::of(url).is_some_and(|at| watched.is_at(&at.host, at.port));
    let is_new =
        |place: &Address| !watched.places.contains(&place.0) && (place.0.path() != "/" || !is_covered(&place.0));
    let address =
        |mut url: Url| url.set_username("").and(url.set_password(None)).ok().and_then(|()| url.as_str().parse().ok());
    let new = BTreeSet::from_iter(named.into_iter().filter_map(address).filter(is_new));
    if new.is_empty() && watched.has_answered { Ok(()) } else { record_places(context, &watched.registry, new) }
}

fn record_places(context: &Context, registry: &Registry, new: BTreeSet<Address>) -> Result<()> {
    let watched = store::update(&record::path(&context.paths, &context.name), |learnt: &mut Learnt| {
        let places = learnt.places.entry(registry.url.clone()).or_default();
        places.extend(new);
        match places.len() <= MAX_FOR_A_REGISTRY {
            true => Ok(learnt.watched(registry)),
            false => Err(Error::new(format!("the registry keeps its files on over {MAX_FOR_A_REGISTRY} hosts"))
                .hint("remove it with `litterbox net`, and mark it anew")),
        }
    })?;
    let mut policy = Policy::clone(&context.network.policy());
    let all = policy.quarantine.iter_mut().flat_map(|quarantine| &mut quarantine.registries);
    all.filter(|old| old.registry == *registry).for_each(|old| old.clone_from(&watched));
    context.network.set_policy(policy);
    Ok(())
}

/// A page that is likely to be there, and to name a file.
fn sample(kind: Kind) -> Option<Listing> {
    match kind {
        Kind::Pypi => Some(Listing::Versions("pip".to_owned())),
        Kind::Npm => Some(Listing::Versions("left-pad".to_owned())),
        Kind::Cargo => Some(Listing::Settings),
        Kind::Go => None,
    }
}

async fn probe(context: Arc<Context>, watched: Watched, is_announced: bool, forward: Forward) -> Option<()> {
    let (policy, registry) = (context.network.policy(), &watched.registry);
    let (listing, connection) =
        (sample(registry.kind)?, Connection::new(context, Origin::of(&registry.url.0)?, is_announced));
    let gate = Gate { connection: &connection, quarantine: policy.quarantine.as_ref()?, forward };
    let fetch = async |path: &str| gate.fetch(registry, path, &HeaderMap::new()).await.ok();
    let (listing, page) = match fetch(&lookup::path_of(registry.kind, &listing)?).await? {
        Some(page) => (listing, page),
        None if registry.kind == Kind::Pypi => {
            let first = Listing::Versions(pypi::any_project(fetch("").await??.text()?)?);
            (first.clone(), fetch(&lookup::path_of(registry.kind, &first)?).await??)
        }
        None => return None,
    };
    gate.take_in(&watched, &listing, page, None, true).await.ok().map(drop)
}

/// Asks only those that have never answered, and that the box may reach or a prompt has named.
pub(in crate::gate) async fn probe_all(context: &Arc<Context>, forward: Forward) {
    let mut asked = context.packages.probes.0.lock().await;
    let (policy, mut awaited) = (context.network.policy(), Vec::new());
    for watched in policy.registries().filter(|it| !it.has_answered) {
        let Some(Origin { host, port, .. }) = Origin::of(&watched.registry.url.0) else { continue };
        let decision = policy.decide(&host, port);
        let is_announced = decision == Decision::Ask && context.network.may_probe(&host);
        let is_due = asked.get(&watched.registry).is_none_or(|when| when.elapsed() > TIME_BETWEEN_ATTEMPTS);
        if is_due && (is_announced || decision == Decision::Allow) {
            let task = tokio::spawn(probe(Arc::clone(context), watched.clone(), is_announced, forward));
            awaited.extend(asked.insert(watched.registry.clone(), Instant::now()).is_none().then_some(task));
        }
    }
    let _ = tokio::time::timeout(MAX_WAIT, join_all(awaited)).await;
}
