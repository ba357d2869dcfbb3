//! The host process of one user: unlocked keys, the approval queue and grants.
//!
//! No box can reach its socket. Only supervisors and the command line call it.

mod asking;
mod session_end;
mod showing;
mod unlocking;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustix::process::{DumpableBehavior, getuid, set_dumpable_behavior};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::approval::protocol::{Call, MAX_MESSAGE_BYTES, Reply, VERSION};
use crate::approval::queue::Queue;
use crate::approval::{Answer, RequestId};
use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::{daemon, socket};
use crate::keys::{Keyring, Passphrase};
use crate::name::BoxName;
use crate::protocol::{accept, wire};

const IDLE_WHEN_EMPTY: Duration = Duration::from_secs(10);
/// Long enough to stop one box and enter another without unlocking again.
const IDLE_WITH_KEYS: Duration = Duration::from_secs(15 * 60);
const IN_A_TERMINAL: &str = "answered in a terminal";

struct Keeper {
    paths: Paths,
    keyring: Keyring,
    queue: Mutex<Queue>,
    turns: Mutex<HashMap<BoxName, Arc<asking::Turns>>>,
    lock: Lock,
    /// Held while a prompt is shown.
    screen: tokio::sync::Mutex<()>,
    /// The sessions at whose end the keys lock.
    watched: Mutex<Vec<Desktop>>,
    /// Held while a passphrase dialog is open, so that two boxes do not ask for one key.
    unlocking: Arc<tokio::sync::Mutex<()>>,
}

/// Serves until idle. Returns at once if another keeper is running.
pub async fn run(paths: Paths) -> Result<()> {
    let started = start(&paths);
    daemon::report_start(started.as_ref().map(drop));
    let Some((lock, listener)) = started? else { return Ok(()) };
    let (keyring, queue) = (Keyring::new(paths.clone()), Mutex::new(Queue::new(paths.clone())));
    let keeper = Arc::new(Keeper {
        paths,
        keyring,
        queue,
        lock,
        screen: Default::default(),
        watched: Mutex::default(),
        turns: Mutex::default(),
        unlocking: Arc::default(),
    });
    let mut connections = JoinSet::new();
    loop {
        let patience = if keeper.keyring.is_empty() { IDLE_WHEN_EMPTY } else { IDLE_WITH_KEYS };
        tokio::select! {
            (stream, _) = accept::next(|| listener.accept()) => drop(connections.spawn(Arc::clone(&keeper).serve(stream))),
            Some(_) = connections.join_next() => {}
            () = tokio::time::sleep(patience), if connections.is_empty() => {
                if !keeper.queue().has_grants() {
                    return Ok(());
                }
            }
        }
    }
}

fn start(paths: &Paths) -> Result<Option<(Lock, UnixListener)>> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context("cannot keep keys from core dumps and debuggers")?;
    let Some(lock) = Lock::try_exclusive(&paths.keeper_lock())? else { return Ok(None) };
    Ok(Some((lock, socket::listen(&paths.keeper_socket(), file::PRIVATE)?)))
}

/// Callers send nothing after their call, so any read that ends means that they have gone.
async fn gone(caller: &mut (impl AsyncReadExt + Unpin)) {
    let _ = caller.read(&mut [0]).await;
}

impl Keeper {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        crate::sync::lock(&self.queue)
    }

    async fn serve(self: Arc<Self>, mut stream: UnixStream) -> std::io::Result<()> {
        if stream.peer_cred()?.uid() != getuid().as_raw() {
            return Ok(());
        }
        wire::write_async(&mut stream, &VERSION).await?;
        let reply = match wire::read_async(&mut stream, MAX_MESSAGE_BYTES).await? {
            Call::Hold => {
                gone(&mut stream).await;
                return Ok(());
            }
            Call::Ask(question) => self.ask(question, &mut stream).await.map(Reply::Verdict),
            Call::IsGranted(request) => Ok(Reply::Granted(self.queue().grant_for(&request).is_some())),
            Call::Status => Ok(Reply::Status(self.queue().status(|key| self.keyring.is_locked(key)))),
            Call::Answer { id, answer, passphrase } => self.answer_from_terminal(id, answer, passphrase).await,
            Call::DenyAll(selection) => Ok(Reply::Ended(self.queue().deny_all(&selection, IN_A_TERMINAL))),
            Call::Revoke { selection, id } => Ok(Reply::Ended(self.queue().revoke(&selection, id))),
            Call::Forget(selection) => {
                self.queue().forget(&selection);
                if let (Some(key), None) = (&selection.key, &selection.name) {
                    self.keyring.lock(key);
                }
                Ok(Reply::Done)
            }
        };
        wire::write_async(&mut stream, &reply.unwrap_or_else(Reply::Failed)).await
    }

    async fn answer_from_terminal(&self, id: RequestId, answer: Answer, secret: Option<Passphrase>) -> Result<Reply> {
        let key = self.queue().answerable(id, answer)?.key.clone();
        if let Some(key) = key.filter(|key| answer.allows() && self.keyring.is_locked(key)) {
            let locked = || Error::new(format!("key {key} is locked")).hint("approve again, with its passphrase");
            if !self.keyring.unlock(&key, secret.ok_or_else(locked)?).await? {
                return Ok(Reply::WrongPassphrase);
            }
        }
        self.queue().answer(id, answer, IN_A_TERMINAL).map(|()| Reply::Done)
    }
}
