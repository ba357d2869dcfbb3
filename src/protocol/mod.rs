//! What the host and the guest say to each other, framed by [`crate::protocol::wire`].
//!
//! A running box outlives an upgrade: add fields with defaults, or raise [`VERSION`].

pub mod accept;
pub mod channel;
pub mod detached;
pub mod layout;
pub mod machine;
pub mod multiplexer;
pub mod rate;
pub mod relay;
pub mod service;
pub mod wire;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
/// The most that the host reads of one message from a box.
pub const MAX_FROM_BOX_BYTES: usize = 16 << 10;
/// Room for the kernel's 2 MB of arguments, which JSON spells as numbers.
pub const MAX_FROM_HOST_BYTES: usize = 32 << 20;

/// The file that tells the guest how to set the box up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub sudo: bool,
    pub stop_after: Duration,
    #[serde(default)]
    pub host_network: bool,
    #[serde(default)]
    pub user: User,
    /// The name of the zone in [`layout::TIME_ZONE`]. Without that file, a rule for `TZ`.
    #[serde(default)]
    pub time_zone: Option<String>,
    /// The abstract socket by which its services notice that the box has ended.
    #[serde(default)]
    pub meeting_point: Option<String>,
    #[serde(default)]
    pub has_engine: bool,
}

impl Settings {
    /// For a program in a box.
    pub fn of_this_box() -> std::io::Result<Self> {
        Ok(serde_json::from_slice(&std::fs::read(layout::shared(layout::SETTINGS))?)?)
    }
}

/// What the guest of a box on the host's own system allows itself and all its commands, besides reading.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Walls {
    pub has_landlock: bool,
    pub writable: Vec<PathBuf>,
    /// Beneath these it may connect to a socket that it has not made.
    pub with_sockets: Vec<PathBuf>,
}

/// The account in a box that stands for the host's user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// Chooses among the image's accounts with that id.
    pub name: Option<String>,
    pub id: u32,
    pub group: u32,
    pub home: PathBuf,
}

impl Default for User {
    fn default() -> Self {
        Self { name: None, id: layout::USER_ID, group: layout::USER_ID, home: layout::HOME.into() }
    }
}

impl User {
    pub fn of_this_box() -> &'static Self {
        static USER: LazyLock<User> = LazyLock::new(|| Settings::of_this_box().map(|it| it.user).unwrap_or_default());
        &USER
    }
}

/// The guest's first and only message to the supervisor.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    /// The parts of the set-up that failed.
    pub problems: Vec<String>,
    #[serde(default)]
    pub can_multiplex: bool,
    #[serde(default)]
    pub can_detach: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes with the session's socket and the command's three pipes.
    Run(Box<Run>),
    /// Comes with a socket, to be joined to this port on the box's loopback.
    Connect { port: u16 },
    /// Comes with the listeners of [`multiplexer::SERVICES`]. From here on the link is multiplexed.
    Multiplex,
    /// Comes with a socket, which gets the TCP ports that are listened on. Only for a box whose network the host cannot see.
    ListPorts,
    /// The same for the box's [`crate::process::Usage`].
    Measure,
    /// Comes with a socket, which gets the outcome. Until that closes, this port of a VM's loopback leads to its container's.
    LeadOut { port: u16 },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Run {
    /// Empty for a login shell.
    pub command: Vec<OsString>,
    pub directory: Option<OsString>,
    /// Taken as they are.
    pub env: Vec<(OsString, OsString)>,
    /// The host's terminal and locale variables, taken where the image can honour them.
    pub preferences: BTreeMap<String, String>,
    pub root: bool,
    /// The mode of `guest wait`, if the command runs beneath that.
    #[serde(default)]
    pub wait: Option<String>,
    pub terminal: Option<Terminal>,
    /// Whether the Wayland socket leads to a desktop. The supervisor decides.
    #[serde(default)]
    pub display: bool,
    #[serde(default)]
    pub imported: ImportedEnv,
    /// These two are used if the box has such a program.
    #[serde(default)]
    pub shell: Option<String>,
    #[serde(default)]
    pub editor: Option<String>,
    /// In the place of the image's PATH.
    #[serde(default)]
    pub path: Option<String>,
    /// Whether mise's programs are on the PATH.
    #[serde(default)]
    pub has_tools: bool,
    /// Only for a supervisor and a guest that know it, since others would run the command attached.
    #[serde(default)]
    pub detached: Option<detached::Detached>,
}

impl Run {
    pub fn of(command: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// The variables of a `devcontainer.json`, which may name others as `${containerEnv:NAME}`. `None` unsets.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportedEnv {
    pub container: BTreeMap<String, Option<String>>,
    pub remote: BTreeMap<String, Option<String>>,
    /// The option of the shell whose variables a command gets, such as `-lic`.
    #[serde(default)]
    pub probe: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Terminal {
    pub size: Size,
    /// False when standard error is redirected, and so stays apart.
    pub takes_stderr: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
    pub width: u16,
    pub height: u16,
}

impl Size {
    /// One that a program can draw in. A terminal that does not know its own says 0.
    #[must_use]
    pub fn usable(self) -> Self {
        const MAX_SIDE: u16 = 1000;
        let side = |given: u16, usual| if given == 0 { usual } else { given.min(MAX_SIDE) };
        Self { rows: side(self.rows, 24), columns: side(self.columns, 80), ..self }
    }
}

/// From the CLI, on a session's socket. Closing that socket hangs the command up.
#[derive(Debug, Serialize, Deserialize)]
pub enum SessionOrder {
    Signal(i32),
    Resize(Size),
    /// Comes with output pipes that a detached program still writes to, which would die without a reader.
    Discard,
}

/// From the guest, on a session's socket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionEvent {
    Started {
        pid: i32,
    },
    Exited {
        status: u8,
        /// Input that left the CLI's pipe, but that the command did not read.
        #[serde(default)]
        unread_input: u64,
    },
    Failed {
        cause: String,
    },
}

/// From any program in the box, on the gate socket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum GateRequest {
    /// Answered with a list of known_hosts lines.
    KnownHosts { host: String },
    /// Answered with [`GitFrame`]s. After `Ready` the box sends the service's input as it is.
    Git(GitRequest),
    /// Answered with success, or the reason for a refusal.
    Open { url: String },
    /// Answered with the reason for a refusal, or with success and then the bytes of a PNG file.
    PasteImage,
    /// Answered with nothing, once the host has recorded it.
    Session(detached::Report),
}

/// What git would have asked of ssh.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitRequest {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
    pub command: String,
    pub protocol: Option<String>,
    pub preferred_keys: Vec<String>,
    #[serde(default)]
    pub claim: Option<PushClaim>,
    /// Those that the box's ssh config names, in OpenSSH's one-line form.
    #[serde(default)]
    pub certificates: Vec<String>,
}

/// Refs and options together. So many fit in one message.
pub const MAX_CLAIMED: usize = 48;

/// What the box says that a push will do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushClaim {
    pub refs: Vec<(RefChange, String)>,
    pub options: Vec<String>,
}

/// In the order in which they are shown: the most harmful first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RefChange {
    Delete,
    Update,
    /// Only in a claim, since the box may not know what the server has.
    CreateOrUpdate,
    Create,
}

/// The attached key that an `IdentityFile` stands for: the one with that file's name.
pub fn key_name_of(identity_file: &str) -> String {
    identity_file.rsplit('/').next().unwrap_or_default().trim_end_matches(".pub").to_owned()
}

/// The kind of one frame from the git gate. A 32-bit length and that many bytes follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GitFrame {
    Ready,
    Output,
    Errors,
    Exit,
    Fallback,
    Refused,
}

impl GitFrame {
    pub fn header(self, length: usize) -> [u8; 5] {
        let [a, b, c, d] = (length as u32).to_be_bytes();
        [self as u8, a, b, c, d]
    }

    pub fn parse([kind, length @ ..]: [u8; 5]) -> Option<(Self, usize)> {
        let kinds = [Self::Ready, Self::Output, Self::Errors, Self::Exit, Self::Fallback, Self::Refused];
        Some((*kinds.get(usize::from(kind))?, u32::from_be_bytes(length) as usize))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::fuzz::message as check;

    fn valid_frames() -> Vec<Vec<u8>> {
        vec![
            wire::encode(&Hello { version: 1, problems: vec!["a".into()], can_multiplex: true, can_detach: true })
                .unwrap(),
            wire::encode(&SessionEvent::Exited { status: 3, unread_input: 0 }).unwrap(),
            wire::encode(&GateRequest::KnownHosts { host: "example.com".into() }).unwrap(),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn damaged_guest_messages_are_bounded_and_never_panic(
            mut frame in proptest::sample::select(valid_frames()),
            damage in proptest::collection::vec((any::<proptest::sample::Index>(), any::<u8>()), 0..4),
            padding in 0..2 * MAX_FROM_BOX_BYTES,
        ) {
            for (at, byte) in damage {
                *at.get_mut(&mut frame) = byte;
            }
            frame.resize(frame.len() + padding, b'[');
            check::<Hello>(&frame);
            check::<SessionEvent>(&frame);
            check::<GateRequest>(&frame);
        }
    }
}
