//! The order in which a box and its services start and stop.
//!
//! They share a network, and so its abstract sockets. Each listens on one for as long as it lives. The order therefore
//! holds when a box stops by itself, and whatever has been killed on the host.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::guest::reaper::Reaper;
use crate::protocol::service::{Stage, Task};
use crate::sync::lock;

const PAUSE: Duration = Duration::from_millis(10);
const PAUSE_FOR_MISSING_SERVICE: Duration = Duration::from_millis(50);
/// The box's first process may not have come so far yet.
const TRIES_FOR_BOX: u32 = 3000;

fn address(meeting_point: &str, service: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{meeting_point}/{service}"))
}

fn connect(task: &Task, service: &str) -> io::Result<UnixStream> {
    UnixStream::connect_addr(&address(&task.meeting_point, service)?)
}

fn wait_for_close(mut stream: UnixStream) {
    let _ = io::copy(&mut stream, &mut io::sink());
}

/// For the box's first process.
pub fn receive_services(meeting_point: &str, reaper: Arc<Reaper>) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address(meeting_point, "")?)?;
    let attend = move |mut stream: UnixStream| {
        let reaper = Arc::clone(&reaper);
        let _ = thread::Builder::new().spawn(move || {
            let _awake = stream.read_exact(&mut [0]).map(|()| reaper.keep_awake());
            wait_for_close(stream);
        });
    };
    thread::Builder::new().spawn(move || listener.incoming().flatten().for_each(attend)).map(drop)
}

/// The box does not stop by itself while this is open.
pub fn keep_box_awake(task: &Task) -> io::Result<UnixStream> {
    connect(task, "").and_then(|mut stream| stream.write_all(&[1]).map(|()| stream))
}

pub fn wait_for_turn_to_start(task: &Task) {
    for (service, wanted) in &task.needs {
        let has_come = |stream: UnixStream| {
            io::BufReader::new(stream).bytes().map_while(Result::ok).any(|stage| stage >= *wanted as u8)
        };
        while !connect(task, service).is_ok_and(has_come) {
            thread::sleep(PAUSE_FOR_MISSING_SERVICE);
        }
    }
}

pub fn wait_for_turn_to_stop(task: &Task) {
    let with_box = (0..TRIES_FOR_BOX).find_map(|_| connect(task, "").inspect_err(|_| thread::sleep(PAUSE)).ok());
    with_box
        .into_iter()
        .chain(task.needed_by.iter().flat_map(|service| connect(task, service)))
        .for_each(wait_for_close);
}

/// Tells other services how far this one has come.
#[derive(Clone)]
pub struct Announcer(Arc<Mutex<(Stage, Vec<UnixStream>)>>);

impl Announcer {
    pub fn start(task: &Task) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&address(&task.meeting_point, &task.name)?)?;
        let announcer = Self(Arc::new(Mutex::new((Stage::Waiting, Vec::new()))));
        let for_newcomers = announcer.clone();
        let welcome = move |mut stream: UnixStream| {
            let (stage, audience) = &mut *lock(&for_newcomers.0);
            audience.extend(stream.write_all(&[*stage as u8]).ok().map(|()| stream));
        };
        thread::Builder::new().spawn(move || listener.incoming().flatten().for_each(welcome))?;
        Ok(announcer)
    }

    pub fn reach(&self, new: Stage) {
        let (stage, audience) = &mut *lock(&self.0);
        if new > *stage {
            *stage = new;
            audience.retain_mut(|stream| stream.write_all(&[new as u8]).is_ok());
        }
    }
}
