//! The supervisor's end of the link to a box on another machine.
//!
//! Reads hostile input: all that the outpost sends. It can ask what a box can ask, and no more.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{Mutex, RwLock, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::carrier::Carrier;
use super::cluster::Cluster;
use super::connection::{Connection, errands_socket};
use super::link::{MAX_SILENCE, MAX_STREAMS, Pulse, TIME_PER_PULSE, ToDesk, ToOutpost};
use super::{errand, fence, pulse};
use crate::backend::{Ending, Running};
use crate::error::{Context as _, Error, Result};
use crate::gate::policy::Policy;
use crate::gate::{self, Context, distant};
use crate::host::{file, socket};
use crate::protocol::channel::{Channel, Link};
use crate::protocol::multiplexer::{self, Opener, Stream};
use crate::protocol::rate::Rate;
use crate::protocol::{MAX_FROM_BOX_BYTES, Order, accept, wire};

const OPENING_TIME: Duration = Duration::from_secs(10);
const TIME_PER_STREAM: Duration = Duration::from_micros(500);
const TIME_PER_GUEST: Duration = Duration::from_millis(100);
const MIN_TIME_PER_PULSE: Duration = Duration::from_millis(200);

struct Attached {
    link: Arc<Shared>,
    channel: Arc<Channel>,
    ending: watch::Receiver<Option<Ending>>,
    _tasks: JoinSet<()>,
    carrier: Option<Carrier>,
}

struct Shared {
    address: Address,
    gates: Arc<Context>,
    opener: Opener,
    /// What the outpost has been told.
    in_force: Mutex<Option<Arc<Policy>>>,
    /// Each errand under way holds it for reading.
    errands: RwLock<()>,
}

pub fn attach(gates: &Arc<Context>, channel: &Arc<Channel>) -> Result<Box<dyn Running>> {
    let Context { paths, name, .. } = &**gates;
    let (stream, carrier) = Connection::attach(paths, name)?;
    let stream = wire::into_async(stream).context("cannot set up the link")?;
    let (opener, arrivals, drive) = multiplexer::begin_outer(stream, true, MAX_STREAMS);
    let (address, (in_force, errands)) = (Address::required(paths, name)?, Default::default());
    let link = Arc::new(Shared { address, gates: Arc::clone(gates), opener, in_force, errands });
    let ((end, ending), mut tasks) = (watch::channel(None), JoinSet::new());
    let note = move |ending| _ = end.send_if_modified(|first| first.is_none() && first.replace(ending).is_none());
    let (cut, silent) = (note.clone(), note);
    tasks.spawn(drive.map(move |()| cut(Ending::Cut)));
    tasks.spawn(take_pulses(Arc::clone(&link), Arc::clone(channel), silent));
    tasks.spawn(take_streams(Arc::clone(&link), arrivals.into()));
    tasks.spawn(take_guests(Arc::clone(&link), Arc::clone(channel)).map(drop));
    tasks.spawn(pass_errands(Arc::clone(&link), socket::listen(&errands_socket(paths, name), file::PRIVATE)?));
    tasks.spawn(follow_answers(Arc::clone(&link)));
    Ok(Box::new(Attached { link, channel: Arc::clone(channel), ending, _tasks: tasks, carrier }))
}

impl Shared {
    async fn pass_on_policy(&self) -> Result<Option<Error>> {
        let (mut in_force, place) = (self.in_force.lock().await, &self.address.place);
        let policy = self.gates.network.policy();
        if in_force.as_ref() == Some(&policy) {
            return Ok(None);
        }
        *in_force = None;
        if self.address.is_fenced {
            let (address, policy) = (self.address.clone(), Arc::clone(&policy));
            let fence = move || fence::apply(&Cluster::of(&address), &address.id, &policy);
            tokio::task::spawn_blocking(fence).await.context("cannot limit the box's network")??;
        }
        let ask = async {
            let mut stream = self.opener.open(&ToOutpost::Limit(Policy::clone(&policy).into())).await?;
            timeout(MAX_SILENCE, wire::read_async::<Result<Option<Error>>>(&mut stream, MAX_FROM_BOX_BYTES)).await?
        };
        let outcome = ask.await.context(format_args!("{place} has not taken the box's network rules"))?;
        let warning = outcome.map_err(|error| errand::quoted(&error, place))?;
        *in_force = Some(policy);
        Ok(warning.map(|warning| errand::quoted(&warning, place)))
    }
}

/// An answer to a prompt changes the rules too.
async fn follow_answers(link: Arc<Shared>) {
    let mut policy = link.gates.network.follow_policy();
    while policy.changed().await.is_ok() {
        if let Err(error) = link.pass_on_policy().await {
            link.gates.log.event("network", "limited", &error.to_string());
        }
    }
}

async fn take_guests(link: Arc<Shared>, channel: Arc<Channel>) -> io::Result<()> {
    loop {
        let mut stream = link.opener.open(&ToOutpost::Guest).await?;
        match channel.greet(&mut stream, true).await {
            Ok(true) => multiplexer::host::serve(stream, &channel).await,
            Ok(false) => break channel.connect(Link::OtherVersion).map(Ok).await,
            Err(_) => drop(stream),
        }
        sleep(TIME_PER_GUEST).await;
    }
}

async fn pass_errands(link: Arc<Shared>, listener: UnixListener) {
    let attend = |(mut command, _)| {
        let link = Arc::clone(&link);
        async move {
            let _under_way = link.errands.read().await;
            multiplexer::splice(&mut command, &mut link.opener.open(&ToOutpost::Errands).await?).await
        }
    };
    accept::serve(usize::MAX, &Rate::unlimited(), || listener.accept(), attend).await;
}

/// By the wall clock, since no other counts the time for which a laptop was closed.
async fn until_silent() {
    let since = SystemTime::now();
    while since.elapsed().is_ok_and(|silence| silence < MAX_SILENCE) {
        sleep(TIME_PER_PULSE).await;
    }
}

async fn take_pulses(link: Arc<Shared>, channel: Arc<Channel>, note: impl Fn(Ending)) {
    let take = async {
        let mut stream = link.opener.open(&ToOutpost::Pulses).await?;
        loop {
            let mut pulse: Pulse = tokio::select! {
                pulse = wire::read_async(&mut stream, MAX_FROM_BOX_BYTES) => pulse?,
                () = until_silent() => return io::Result::Ok(()),
            };
            pulse.has_ended.then(|| note(Ending::Stopped));
            // The outpost cannot see into a Pod's other container, and over ssh would read every box's processes.
            let measured = timeout(MIN_TIME_PER_PULSE * 5, channel.ask(&Order::Measure)).await;
            pulse.usage = measured.ok().and_then(Result::ok).map_or(pulse.usage, |(usage, _)| usage);
            pulse::publish(&link.gates.paths, &link.gates.name, pulse);
            stream.write_u8(0).await?;
            sleep(MIN_TIME_PER_PULSE).await;
        }
    };
    let _ = take.await;
    note(Ending::Cut);
}

async fn take_streams(link: Arc<Shared>, arrivals: Mutex<mpsc::Receiver<Stream>>) {
    let (rate, attend) = (Rate::new(MAX_STREAMS as u32, TIME_PER_STREAM), |it| answer(Arc::clone(&link), it));
    accept::serve(MAX_STREAMS, &rate, || multiplexer::next(&arrivals), attend).await;
}

async fn answer(link: Arc<Shared>, mut stream: Stream) -> io::Result<()> {
    match timeout(OPENING_TIME, wire::read_async(&mut stream, MAX_FROM_BOX_BYTES)).await?? {
        ToDesk::Authorize(host, port) => {
            let outcome = tokio::select! {
                outcome = gate::authorize(&link.gates, &host, port) => outcome,
                _ = stream.read_u8() => return Ok(()),
            };
            // The answer may have shown where a registry has its files.
            let outcome = link.pass_on_policy().await.and(outcome);
            timeout(OPENING_TIME, wire::write_async(&mut stream, &outcome)).await?
        }
        ToDesk::ReadRequests(host, port) => distant::read_requests(Arc::clone(&link.gates), stream, host, port).await,
        ToDesk::Refused(said) => {
            distant::report_refusal(&link.gates, &said);
            Ok(())
        }
    }
}

#[async_trait]
impl Running for Attached {
    async fn limit_network(&self, policy: Policy) -> Result<Option<Error>> {
        self.link.gates.network.set_policy(policy);
        self.link.pass_on_policy().await
    }

    async fn listen(&self, _port: u16) -> Result<(Vec<TcpListener>, JoinSet<()>)> {
        Err(Error::new("a box on another machine has no `host_ports`"))
    }

    async fn listening_ports(&self) -> BTreeSet<u16> {
        self.channel.listening_ports().await
    }

    fn wake(&self) {
        self.carrier.iter().for_each(Carrier::wake);
    }

    async fn ended(&self) -> Ending {
        let ending = self.ending.clone().wait_for(Option::is_some).await.ok().and_then(|it| *it);
        if ending == Some(Ending::Stopped) {
            let _ = Address::change(&self.link.gates.paths, &self.link.gates.name, |it| it.may_run = false);
        }
        ending.unwrap_or(Ending::Cut)
    }

    async fn release(&self) {
        let _ = timeout(MAX_SILENCE, self.link.errands.write()).await;
        if self.link.address.place.is_cluster() {
            let _ = Cluster::of(&self.link.address).free(false);
        }
    }
}
