//! Process 1 of a box: sets it up, takes the supervisor's orders, and ends the box when it is idle.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use rustix::fs::inotify;

use super::reaper::Reaper;
use super::service::order;
use super::{NewRuntime, forward, prepare, scope, session};
use crate::process;
use crate::protocol::Walls;
use crate::protocol::{Hello, MAX_FROM_HOST_BYTES, Order, Settings, VERSION, layout, multiplexer, wire};

/// `walls` are for a box on the host's own system.
pub fn run(walls: Option<Walls>, new_runtime: NewRuntime) -> io::Result<ExitCode> {
    if std::process::id() != 1 {
        return Err(io::Error::other("the guest runs only as a box's first process"));
    }
    let at_start = Settings::of_this_box()?;
    let (reaper, signals) = Reaper::new()?;
    let mut hello =
        Hello { version: VERSION, problems: prepare::run(&at_start), can_multiplex: true, can_detach: true };
    hello.problems.extend(scope::narrow(&at_start).err().map(|error| format!("cannot set up Landlock: {error}")));
    if let Some(walls) = &walls {
        // Without bwrap, the host could not reach the box's network.
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        scope::raise(walls).map_err(|error| io::Error::other(format!("cannot set up Landlock: {error}")))?;
        // Whoever has started us now checks the mounts, and answers if they are right.
        rustix::io::write(io::stderr(), &[0])?;
        if rustix::io::read(io::stderr(), &mut [0])? == 0 {
            return Ok(ExitCode::FAILURE);
        }
        rustix::stdio::dup2_stderr(io::stdout())?;
    }
    if let Some(Err(error)) = at_start.meeting_point.as_ref().map(|it| order::receive_services(it, Arc::clone(&reaper)))
    {
        hello.problems.push(format!("cannot receive its services: {error}"));
    }
    let for_sessions = Arc::clone(&reaper);
    thread::Builder::new().spawn(move || follow_supervisors(&hello, &for_sessions, new_runtime))?;
    reaper.run_until_idle(signals, || Settings::of_this_box().unwrap_or_else(|_| at_start.clone()).stop_after)?;
    Ok(ExitCode::SUCCESS)
}

/// Serves one supervisor after another. Commands that are running need none.
fn follow_supervisors(hello: &Hello, reaper: &Arc<Reaper>, new_runtime: NewRuntime) {
    loop {
        // Watching comes first, so that no new socket is missed.
        let watch = inotify::init(inotify::CreateFlags::CLOEXEC)
            .and_then(|watch| inotify::add_watch(&watch, layout::SHARED, inotify::WatchFlags::MOVED_TO).map(|_| watch));
        let link = loop {
            if let Ok(link) = UnixStream::connect(layout::shared(layout::GUEST_SOCKET)) {
                break link;
            }
            let mut events = [MaybeUninit::uninit(); 1024];
            if !watch.as_ref().is_ok_and(|watch| inotify::Reader::new(watch, &mut events).next().is_ok()) {
                // The user has run out of inotify instances.
                thread::sleep(std::time::Duration::from_millis(100));
            }
        };
        // Closing a watch takes the kernel some milliseconds, which the first command should not wait for.
        let _ = thread::Builder::new().spawn(move || drop(watch));
        if take_orders(link, hello, reaper, new_runtime).is_err() {
            thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

fn take_orders(link: UnixStream, hello: &Hello, reaper: &Arc<Reaper>, new_runtime: NewRuntime) -> io::Result<()> {
    wire::write(&link, hello)?;
    let listeners = loop {
        match wire::read_with_fds(&link, MAX_FROM_HOST_BYTES)? {
            (Order::Multiplex, listeners) => break listeners,
            (order, fds) => obey(order, fds, reaper),
        }
    };
    let reaper = Arc::clone(reaper);
    new_runtime()?.block_on(async {
        let listeners = listeners.into_iter().map(|it| UnixListener::from(it).try_into()).collect::<Result<_, _>>()?;
        let obey = move |order, fds| (reaper.keep_awake(), obey(order, fds, &reaper));
        multiplexer::guest::serve(wire::into_async(link)?, listeners, obey).await;
        Err(io::ErrorKind::NotConnected.into())
    })
}

fn obey(order: Order, fds: Vec<OwnedFd>, reaper: &Arc<Reaper>) {
    match order {
        Order::Connect { port } => {
            for socket in fds {
                let _ = thread::Builder::new().spawn(move || forward::connect(port, &socket.into()));
            }
        }
        Order::Run(run) => {
            if run.display {
                // The command then finds no DISPLAY, and X11 programs say so.
                let _ = super::display::offer_x11(reaper);
            }
            let reaper = Arc::clone(reaper);
            // Without a thread the session's socket closes, which the CLI reports.
            let _ = thread::Builder::new().spawn(move || session::serve(&run, fds, &reaper));
        }
        Order::ListPorts => {
            let ports = Vec::from_iter(process::listeners(1).iter().map(|listener| listener.port));
            let _ = fds.into_iter().try_for_each(|socket| wire::write(UnixStream::from(socket), &ports));
        }
        Order::Measure => {
            let usage = process::Usage::of(&process::family(&process::table(), 1));
            let _ = fds.into_iter().try_for_each(|socket| wire::write(UnixStream::from(socket), &usage));
        }
        Order::LeadOut { port } => {
            for socket in fds {
                let _ = thread::Builder::new().spawn(move || forward::lead_out(port, &socket.into()));
            }
        }
        Order::Multiplex => {}
    }
}
