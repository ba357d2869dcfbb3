//! Litterbox on a box's other machine: it does the errands that arrive on standard input.
//!
//! Over ssh the box is an ordinary one there, in directories of its own. In a Pod the cluster makes the container.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::{Sandbox, deletion, fork, lifecycle, state};
use crate::backend::remote::errand::{self, Answer, Errand, GREETING, MAX_ERRAND_BYTES, Places};
use crate::backend::remote::{in_container, in_pod, outpost};
use crate::backend::{self, State};
use crate::error::{Context, Error, Result};
use crate::gate;
use crate::host::paths::Paths;
use crate::host::{daemon, file, guest_files, socket, user};
use crate::image::Refresh;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::project::mirror;
use crate::protocol::layout;

/// Unbuffered, since other processes take the stream over.
fn stream() -> io::Result<(File, File)> {
    Ok((io::stdin().as_fd().try_clone_to_owned()?.into(), io::stdout().as_fd().try_clone_to_owned()?.into()))
}

struct Desk(File);

impl Desk {
    fn tell(&self, answer: &Answer<()>) {
        let _ = errand::send(&self.0, answer);
    }

    fn answer<T: Serialize>(&self, outcome: Result<T>) -> io::Result<()> {
        errand::send(&self.0, &Answer::Done(outcome))
    }
}

impl Progress for Desk {
    fn step(&self, what: &str) {
        self.tell(&Answer::Step(what.to_owned()));
    }

    fn output(&self, line: &str) {
        self.tell(&Answer::Output(line.to_owned()));
    }

    fn warn(&self, warning: &str) {
        self.tell(&Answer::Warning(warning.to_owned()));
    }
}

pub async fn serve(paths: &Paths) -> io::Result<()> {
    let (input, mut output) = stream()?;
    writeln!(output, "{GREETING}")?;
    let desk = &Desk(output);
    loop {
        let (id, errand): (BoxName, Errand) = match errand::receive(&input, MAX_ERRAND_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            other => other?,
        };
        let sandbox = &Sandbox::new(paths, &id);
        match errand {
            _ if !paths.is_in_pod() && user::ensure_not_root().is_err() => desk.answer(user::ensure_not_root()),
            Errand::IsRunning => desk.answer(is_running(sandbox).await),
            Errand::Build { definition, refreshes_all } => {
                let refresh = if refreshes_all { Refresh::All } else { Refresh::Bases };
                desk.answer(
                    async {
                        define(sandbox, &definition)?;
                        lifecycle::build(sandbox, refresh, desk).await
                    }
                    .await,
                )
            }
            Errand::Start { definition, files } => desk.answer(start(sandbox, &definition, &files, desk).await),
            Errand::Stop => desk.answer(lifecycle::stop(sandbox).await),
            Errand::Remove => desk.answer(deletion::delete(sandbox, true).await),
            Errand::Fork { new, definition } => {
                desk.answer(fork::run(sandbox, &[Sandbox::new(paths, &new)], &definition, |_, _| (), desk).await)
            }
            Errand::Data { only_since_first_start } => {
                let since = mirror::serve::first_start(paths, &id).metadata().and_then(|it| it.modified()).ok();
                let data = state::data_outside_home(sandbox, since.filter(|_| only_since_first_start)).await;
                desk.answer(data.map(Places::from_iter))
            }
            Errand::Files if paths.is_in_pod() => desk.answer(Ok(())).and_then(|()| serve_files(paths, &id)),
            Errand::Files => {
                let mut as_root = backend::engine(paths).own_command_as_root();
                match as_root.args(["far-files", id.as_str()]).status() {
                    Ok(status) if status.success() => Ok(()),
                    failed => return desk.answer::<()>(Err(no_podman(failed.err()))),
                }
            }
            Errand::Attach => return attach(sandbox, desk, input),
        }?;
    }
}

fn no_podman(error: Option<io::Error>) -> Error {
    let cause = error.map_or("`podman unshare true` fails".to_owned(), |error| error.to_string());
    Error::new(format!("cannot run rootless Podman: {cause}"))
        .hint("install `podman`, `uidmap`, `slirp4netns` and `nftables` there, and give the account subordinate ids")
}

fn serve_files(paths: &Paths, id: &BoxName) -> io::Result<()> {
    let container = || Sandbox::new(paths, id).container().ok().flatten();
    let is_running = if paths.is_in_pod() {
        in_pod::is_running()
    } else {
        container().is_some_and(|it| backend::is_noted(paths, &it))
    };
    mirror::serve::run(paths, id, is_running, stream()?)
}

/// For the helper that has the power of the box's root.
pub fn answer_for_files(paths: &Paths, id: &BoxName) -> io::Result<()> {
    Desk(stream()?.1).answer(Ok(())).and_then(|()| serve_files(paths, id))
}

fn define(Sandbox { paths, name }: &Sandbox, definition: &str) -> Result<()> {
    file::write_atomic(&paths.definition(name), definition.as_bytes(), file::PRIVATE)
}

async fn is_running(sandbox: &Sandbox) -> Result<bool> {
    let Some(container) = sandbox.record()?.current else { return Ok(false) };
    let runs = matches!(sandbox.engine().state(&container.name).await?, State::Running(_));
    match runs && !lifecycle::is_reachable(sandbox, &container)? {
        true => Err(Error::new("the box runs, but a logout there has taken its sockets away")
            .hint("run `litterbox stop`, and `loginctl enable-linger` there")),
        false => Ok(runs),
    }
}

async fn start(
    sandbox: &Sandbox,
    definition: &str,
    files: &[(String, Vec<u8>)],
    progress: &dyn Progress,
) -> Result<()> {
    let (Sandbox { paths, name }, shared) = (sandbox, sandbox.paths.shared(&sandbox.name));
    if !paths.is_in_pod() {
        define(sandbox, definition)?;
        lifecycle::stop(sandbox).await?;
    }
    let first_start = mirror::serve::first_start(paths, name);
    (!first_start.exists()).then(|| file::write_atomic(&first_start, b"", file::PRIVATE)).transpose()?;
    file::remove_if_present(&shared)?;
    files.iter().try_for_each(|(name, bytes)| file::write_unsynced(&shared.join(name), bytes, 0o644))?;
    if paths.is_in_pod() {
        std::fs::set_permissions(&shared, PermissionsExt::from_mode(0o755)).context(shared.display())?;
        std::fs::set_permissions(guest_files::directory(paths), PermissionsExt::from_mode(0o755))
            .context("cannot share the guest")?;
        return guest_files::install(paths, &shared).and_then(|()| lifecycle::write_resolver(sandbox));
    }
    let user = std::env::var("USER").unwrap_or_default();
    let has_manager = paths.session().is_some_and(|session| session.join("systemd").is_dir());
    if has_manager && !Path::new("/var/lib/systemd/linger").join(&user).exists() {
        progress
            .warn(&format!("{name} ends with your last login there; `loginctl enable-linger` there keeps it running"));
    }
    lifecycle::start(sandbox, progress).await
}

/// Joins the stream to the box's outpost, which is started if need be.
fn attach(Sandbox { paths, name }: &Sandbox, desk: &Desk, mut input: File) -> io::Result<()> {
    let connect = || socket::connect_to_helper(&outpost::link_socket(paths, name)).context("cannot reach the outpost");
    let link =
        connect().or_else(|_| daemon::start("outpost", ["outpost", name.as_str()], paths).and_then(|()| connect()));
    desk.answer(link.as_ref().map(drop).map_err(Error::clone))?;
    let Ok(link) = link else { return Ok(()) };
    let mut to_outpost = link.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = crate::guest::pass(&mut input, &mut to_outpost);
        to_outpost.shutdown(std::net::Shutdown::Both)
    })?;
    crate::guest::pass(&mut &link, &mut &desk.0)
}

pub async fn run_outpost(sandbox: &Sandbox) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    if !paths.shared(name).join(layout::SETTINGS).exists() {
        return Err(Error::new("the box has ended"));
    }
    let site = async |gates: &Arc<gate::Context>| match sandbox.record()?.current {
        Some(container) => in_container::site(gates, container.name, &container.choices),
        None if paths.is_in_pod() => in_pod::site(gates).await,
        None => Err(Error::new("the box has ended")),
    };
    let _serving = paths.is_in_pod().then(in_pod::Serving::begin).transpose()?;
    outpost::run(paths, name, site).await
}
