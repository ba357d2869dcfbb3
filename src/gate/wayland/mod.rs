//! The Wayland gate: relays each of a box's clients to the user's compositor, through a filter.
//!
//! Reads hostile input: the clients' requests and descriptors.

mod clipboard;
mod compositor;
mod filter;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod link;
mod message;
mod protocols;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use clipboard::Clipboard;
use filter::Filter;
use link::{End, Reader};
use message::{Argument, DISPLAY_ID, Message, Violation, violation};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::Context;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::host::desktop::Desktop;
use crate::protocol::accept;
use crate::protocol::channel::{Call, Channel, Service};
use crate::protocol::rate::Rate;
use crate::readiness;
use crate::sync::lock;

const MAX_CLIENTS: usize = 128;
const CLIENT_BURST: u32 = 64;
const TIME_PER_CLIENT: Duration = Duration::from_millis(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
/// `wl_display.error.implementation`
const ERROR_CODE: u32 = 3;
const MAX_CAUSE_CHARS: usize = 300;

/// Whether a session can show a box's windows, in words for `show` and `doctor`.
pub fn availability(desktop: &Desktop) -> Result<String> {
    let only_x11 =
        "this session has only X11, which is never shared, so boxes run terminal programs but open no windows";
    let use_wayland =
        "log in to a Wayland session, or start a nested compositor such as `weston` and enter from its terminal";
    match (compositor::socket_of(desktop), desktop.get("DISPLAY")) {
        (Some(_), _) => Ok("Wayland, through a filter".to_owned()),
        (None, Some(_)) => Err(Error::new(only_x11).hint(use_wayland)),
        (None, None) => Err(Error::new("this session has no Wayland display, so boxes open no windows")
            .hint("a box gains one at the next `litterbox enter` from a Wayland desktop")),
    }
}

/// Whether a command that starts now is told of a display.
pub fn is_offered(context: &Context) -> bool {
    compositor::socket_of(&context.desktop()).is_some() && is_wanted(context).unwrap_or(false)
}

fn is_wanted(context: &Context) -> Result<bool> {
    Ok(Definition::load(&context.paths, &context.name)?.desktop.has_wayland())
}

pub async fn serve(channel: Arc<Channel>, context: Arc<Context>) {
    let (clipboard, rate) = (Arc::new(Clipboard::default()), Rate::new(CLIENT_BURST, TIME_PER_CLIENT));
    // Users have few inotify instances, so a box without windows takes none.
    let edits = SetOnce::new();
    let attend = |call: Call| {
        let is_watched = edits.initialized() || watch_definition(&context).is_ok_and(|watch| edits.set(watch).is_ok());
        attend(call.stream, Arc::clone(&context), Arc::clone(&clipboard), is_watched)
    };
    loop {
        tokio::select! {
            () = accept::serve(MAX_CLIENTS, &rate, || channel.accept(Service::Wayland), attend) => {}
            // That closes all windows.
            Ok(()) = switched_off(&edits, &context) => {}
        }
    }
}

fn watch_definition(context: &Context) -> io::Result<AsyncFd<OwnedFd>> {
    let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    let path = context.paths.definition(&context.name);
    // It may be a link into the user's dotfiles.
    for directory in [std::fs::canonicalize(&path)?, path].iter().filter_map(|path| path.parent()) {
        inotify::add_watch(&watch, directory, WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO)?;
    }
    readiness::watch(watch, Interest::READABLE)
}

/// A typo in the definition refuses new clients, but must not cost the user an open editor.
async fn switched_off(edits: &SetOnce<AsyncFd<OwnedFd>>, context: &Context) -> io::Result<()> {
    loop {
        edits.wait().await.async_io(Interest::READABLE, |watch| Ok(rustix::io::read(watch, &mut [0; 1024])?)).await?;
        if is_wanted(context) == Ok(false) {
            return Ok(());
        }
    }
}

async fn attend(client: UnixStream, context: Arc<Context>, clipboard: Arc<Clipboard>, is_watched: bool) {
    let Err(End::Broke(Violation(why))) = relay(&client, &context, clipboard, is_watched).await else { return };
    let why = crate::text::line(&why, MAX_CAUSE_CHARS);
    context.log.event("wayland", "refused", &why);
    let error = [Argument::Word(DISPLAY_ID), Argument::Word(ERROR_CODE), Argument::text(&format!("litterbox: {why}"))];
    let _ = timeout(FAREWELL_TIMEOUT, link::send(&client, [Message::new(DISPLAY_ID, compositor::ERROR, error)])).await;
}

async fn connect(context: &Context, is_watched: bool) -> Result<compositor::Connection, End> {
    if !is_wanted(context).or_else(|error| violation(error.cause))? {
        violation("the box's definition has `desktop.wayland: false`")?
    }
    if !is_watched {
        violation("cannot watch the box's definition; raise the host's fs.inotify.max_user_instances")?
    }
    let unreachable = || End::Broke(Violation("no compositor answers; enter the box from a Wayland desktop".into()));
    let path = compositor::socket_of(&context.desktop()).ok_or_else(unreachable)?;
    let private = context.paths.box_runtime(&context.name);
    match timeout(CONNECT_TIMEOUT, compositor::connect(&path, &context.name, &private)).await {
        Err(_) | Ok(Err(End::Closed)) => Err(unreachable()),
        Ok(outcome) => outcome,
    }
}

async fn relay(
    client: &UnixStream,
    context: &Context,
    clipboard: Arc<Clipboard>,
    is_watched: bool,
) -> Result<Infallible, End> {
    let compositor = connect(context, is_watched).await?;
    let filter = Mutex::new(Filter::new(context.name.clone(), clipboard));
    tokio::select! {
        // The compositor's last words say why it hung up.
        biased;
        end = pass_events(&compositor.stream, client, &filter) => end,
        end = pass_requests(client, &compositor.stream, &filter, context) => end,
    }
}

async fn pass_requests(
    client: &UnixStream,
    compositor: &UnixStream,
    filter: &Mutex<Filter>,
    context: &Context,
) -> Result<Infallible, End> {
    let mut reader = Reader::new(client);
    loop {
        let mut passed = Vec::new();
        let read =
            reader.read(|frame, fds, _| lock(filter).request(frame, fds, Instant::now()).map(|it| passed.extend(it)));
        read.await?;
        if std::mem::take(&mut lock(filter).withheld_clipboard) {
            context.log.event("clipboard", "refused", "a read that followed no key or button press in the box");
        }
        link::send(compositor, passed).await?;
    }
}

async fn pass_events(compositor: &UnixStream, client: &UnixStream, filter: &Mutex<Filter>) -> Result<Infallible, End> {
    let mut reader = Reader::new(compositor);
    loop {
        let mut passed = Vec::new();
        reader.read(|frame, fds, sent| lock(filter).event(frame, fds, sent).map(|it| passed.extend(it))).await?;
        link::send(client, passed).await?;
    }
}
