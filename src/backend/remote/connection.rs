//! A stream for errands: a part of the supervisor's link if there is one, and otherwise a login of its own.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::address::Address;
use super::carrier::{self, Carrier, cause_of};
use super::cluster::Cluster;
use super::errand::{self, Errand};
use super::hold::Hold;
use crate::definition::place::Place;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::host::paths::Paths;
use crate::host::{file, socket};
use crate::name::BoxName;
use crate::progress::{Progress, Silent};
use crate::protocol::wire::{self, WithDeadline};
use crate::sync::lock;

/// Of the mirror. The first look at a large project may take long.
const MAX_SILENCE: Duration = Duration::from_secs(600);
/// A login that has lain idle for longer may be dead.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// Logins between two errands, by where they lead. So one command logs in once.
static IDLE: Mutex<BTreeMap<String, (Instant, UnixStream, Carrier)>> = Mutex::new(BTreeMap::new());

pub struct Connection {
    pub stream: UnixStream,
    pub address: Address,
    carrier: Option<Carrier>,
    /// By which the user knows the box.
    name: BoxName,
    hold: Option<Hold>,
}

pub(super) fn errands_socket(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.box_runtime(name).join("errands.sock")
}

fn handover_socket(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.box_runtime(name).join("handover.sock")
}

/// A login serves all boxes of its machine.
fn key(address: &Address) -> String {
    format!("{} {}", address.place, if address.place.is_cluster() { address.id.as_str() } else { "" })
}

impl Connection {
    /// For a box on a cluster that does not run, this makes a Pod for a while. The caller then holds the review lock.
    pub fn open(paths: &Paths, name: &BoxName, progress: &dyn Progress) -> Result<Self> {
        let address = Address::required(paths, name)?;
        let by_link = socket::connect_to_helper(&errands_socket(paths, name)).ok();
        match by_link.filter(|stream| carrier::expect_greeting(stream).is_ok_and(|fits| fits)) {
            Some(stream) => Self { stream, address, carrier: None, name: name.clone(), hold: None }.patient(),
            None => Self::log_in(paths, name, address, progress)
                .and_then(|it| it.address.note_use(paths, name).map(|()| it)),
        }
    }

    pub(super) fn log_in(paths: &Paths, name: &BoxName, address: Address, progress: &dyn Progress) -> Result<Self> {
        let is_quiet =
            |stream: &UnixStream| rustix::io::ioctl_fionread(stream) == Ok(0) && rustix::io::write(stream, &[]).is_ok();
        let idle = lock(&IDLE).remove(&key(&address));
        if let Some((_, stream, carrier)) =
            idle.filter(|(since, stream, _)| since.elapsed() < MAX_IDLE && is_quiet(stream))
        {
            return Ok(Self { stream, address, carrier: Some(carrier), name: name.clone(), hold: None });
        }
        let (shell, hold) = match &address.place {
            Place::Ssh { login, port } => (carrier::ssh(login, *port)?, None),
            Place::Kubernetes { .. } => Cluster::of(&address).reach(paths, name, progress)?,
        };
        let (stream, carrier) = Carrier::start(paths, &address.place, shell)?;
        Self { stream, address, carrier: Some(carrier), name: name.clone(), hold }.patient()
    }

    fn patient(self) -> Result<Self> {
        let (stream, time) = (&self.stream, Some(MAX_SILENCE));
        stream.set_read_timeout(time).and(stream.set_write_timeout(time)).context("cannot set up the link")?;
        Ok(self)
    }

    pub fn ask<T: DeserializeOwned>(&self, errand: &Errand, progress: &dyn Progress) -> Result<T> {
        let sent = errand::send(&self.stream, &(&self.address.id, errand));
        let answers = WithDeadline(&self.stream, Some(Instant::now() + errand.max_time()));
        let outcome = sent.and_then(|()| errand::outcome(answers, &self.address, &self.name, progress));
        outcome
            .and_then(|outcome| self.stream.set_read_timeout(Some(MAX_SILENCE)).map(|()| outcome))
            .map_err(|it| self.broken(it))?
    }

    pub fn broken(&self, error: std::io::Error) -> Error {
        let said = self.carrier.as_ref().and_then(Carrier::complaint).unwrap_or_else(|| cause_of(&error));
        Error::new(format!("the link to {} broke: {said}", self.address.place))
            .hint("try again")
            .kind(ErrorKind::Unreachable)
    }

    /// One errand.
    pub fn run<T: DeserializeOwned>(
        paths: &Paths,
        name: &BoxName,
        errand: &Errand,
        progress: &dyn Progress,
    ) -> Result<T> {
        let connection = Self::open(paths, name, progress)?;
        connection.ask(errand, progress).inspect(|_| connection.keep())
    }

    /// Leaves it for this command's next errand. None may be under way.
    pub fn keep(self) {
        if let Self { stream, address, carrier: Some(carrier), hold, .. } = self {
            lock(&IDLE).insert(key(&address), (Instant::now(), stream, carrier));
            drop(hold);
        }
    }

    pub(super) fn close_idle(address: &Address) {
        lock(&IDLE).remove(&key(address));
    }

    /// Gives an idle login to the supervisor that `start` starts.
    pub(super) fn hand_over(paths: &Paths, name: &BoxName, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some((_, stream, carrier)) = lock(&IDLE).remove(&key(&Address::required(paths, name)?)) else {
            return start();
        };
        let (path, failed) = (handover_socket(paths, name), "cannot hand the link over");
        file::create_private_dir(&paths.box_runtime(name))?;
        let listener = socket::listen(&path, file::PRIVATE)?.into_std().context(failed)?;
        listener.set_nonblocking(false).context(failed)?;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let fds = [vec![stream.as_fd()], carrier.descriptors()].concat();
                if listener.accept().and_then(|(taker, _)| wire::write_with_fds(&taker, &(), &fds)).is_ok() {
                    carrier.let_go();
                }
            });
            let started = start();
            let _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Both);
            started.and(file::remove_if_present(&path))
        })
    }

    /// For the supervisor: the login that is handed over, or else a new one.
    pub(super) fn attach(paths: &Paths, name: &BoxName) -> Result<(UnixStream, Option<Carrier>)> {
        let address = Address::required(paths, name)?;
        let handed = socket::connect(&handover_socket(paths, name)).and_then(|it| wire::read_with_fds::<()>(&it, 16));
        let connection = match handed.ok().and_then(|(_, fds)| <[OwnedFd; 3]>::try_from(fds).ok()) {
            Some([stream, process, complaints]) => {
                let carrier = Some(Carrier::from_descriptors(process, complaints));
                Self { stream: stream.into(), address, carrier, name: name.clone(), hold: None }
            }
            // No Pod is made for this.
            None if address.place.is_cluster() && !Cluster::of(&address).is_running()? => {
                return Err(Error::new(format!("{name} has just stopped")).hint("try again"));
            }
            None => Self::log_in(paths, name, address, &Silent)?,
        };
        connection.ask::<()>(&Errand::Attach, &Silent).map(|()| (connection.stream, connection.carrier))
    }
}
