//! Connects to the user's compositor, inside a security context where it has that protocol.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use tokio::net::UnixStream;
use wayland_server::backend::protocol::{AllowNull, ArgumentType};

use super::filter::app_id_prefix;
use super::link::{self, End, Reader};
use super::message::Argument::{self, Fd, NewId, Text, Word};
use super::message::{DISPLAY_ID, Message, violation};
use crate::host::desktop::Desktop;
use crate::host::{file, socket};
use crate::name::BoxName;

pub const MANAGER: &str = "wp_security_context_manager_v1";
const ENGINE: &str = "org.litterbox";

const REGISTRY_ID: u32 = 2;
const LISTED_ID: u32 = 3;
const MANAGER_ID: u32 = 4;
const CONTEXT_ID: u32 = 5;
const COMMITTED_ID: u32 = 6;

// Opcodes, each of its own interface.
const SYNC: u16 = 0;
const GET_REGISTRY: u16 = 1;
pub const ERROR: u16 = 0;
const BIND: u16 = 0;
const GLOBAL: u16 = 0;
const CREATE_LISTENER: u16 = 1;
const SET_ENGINE: u16 = 1;
const SET_APP_ID: u16 = 2;
const SET_INSTANCE_ID: u16 = 3;
const COMMIT: u16 = 4;

/// The session's Wayland socket, if it has one.
pub fn socket_of(desktop: &Desktop) -> Option<PathBuf> {
    let display = Path::new(desktop.get("WAYLAND_DISPLAY")?);
    let path = match display.is_absolute() {
        true => display.to_owned(),
        false => directories::BaseDirs::new()?.runtime_dir()?.join(display),
    };
    path.exists().then_some(path)
}

pub struct Connection {
    pub stream: UnixStream,
    /// The compositor drops the security context's listener when this closes.
    _context: Option<io::PipeWriter>,
}

/// `private` is a directory that no box can see.
pub async fn connect(path: &Path, name: &BoxName, private: &Path) -> Result<Connection, End> {
    let setup = socket::connect_async(path)?;
    let mut reader = Reader::new(&setup);
    link::send(&setup, [Message::new(DISPLAY_ID, GET_REGISTRY, [NewId(REGISTRY_ID)])]).await?;
    let Some(manager) = round_trip(&setup, &mut reader, LISTED_ID).await? else {
        return Ok(Connection { stream: socket::connect_async(path)?, _context: None });
    };

    // Ours is the only connection that this listener ever gets.
    let address = private.join("wayland-context.sock");
    let listener = socket::listen(&address, file::PRIVATE).or_else(|error| violation(error.cause))?;
    let stream = socket::connect_async(&address)?;
    std::fs::remove_file(&address)?;
    let (closed, keep_open) = io::pipe()?;
    let listener = OwnedFd::from(listener.into_std()?);
    let requests = [
        Message::new(REGISTRY_ID, BIND, [Word(manager), Argument::text(MANAGER), Word(1), NewId(MANAGER_ID)]),
        Message::new(MANAGER_ID, CREATE_LISTENER, [NewId(CONTEXT_ID), Fd(listener), Fd(closed.into())]),
        Message::new(CONTEXT_ID, SET_ENGINE, [Argument::text(ENGINE)]),
        Message::new(CONTEXT_ID, SET_APP_ID, [Argument::text(&app_id_prefix(name))]),
        Message::new(CONTEXT_ID, SET_INSTANCE_ID, [Argument::text(&format!("{name}-{}", std::process::id()))]),
        Message::new(CONTEXT_ID, COMMIT, []),
    ];
    link::send(&setup, requests).await?;
    round_trip(&setup, &mut reader, COMMITTED_ID).await?;
    Ok(Connection { stream, _context: Some(keep_open) })
}

/// Waits until the compositor has caught up. Returns the manager's number, if it was announced meanwhile.
async fn round_trip(stream: &UnixStream, reader: &mut Reader<'_>, callback: u32) -> Result<Option<u32>, End> {
    const GLOBAL_SIGNATURE: [ArgumentType; 3] =
        [ArgumentType::Uint, ArgumentType::Str(AllowNull::No), ArgumentType::Uint];
    link::send(stream, [Message::new(DISPLAY_ID, SYNC, [NewId(callback)])]).await?;
    let (mut manager, mut done) = (None, false);
    while !done {
        let read = reader.read(|frame, fds, _| {
            match (frame.object, frame.opcode) {
                (DISPLAY_ID, ERROR) => return violation("the compositor refused a security context"),
                (REGISTRY_ID, GLOBAL) => {
                    if let Some(global) = frame.parse(&GLOBAL_SIGNATURE, fds)
                        && let [Word(number), Text(Some(name)), _] = &global.arguments[..]
                        && name == MANAGER.as_bytes()
                    {
                        manager = Some(*number);
                    }
                }
                (object, _) => done |= object == callback,
            }
            Ok(())
        });
        read.await?;
    }
    Ok(manager)
}
