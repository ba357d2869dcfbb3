//! One SSH session: a shell, a command or SFTP.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use russh::server::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use rustix::process::{Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use super::relay::{self, Link};
use crate::host::terminal;
use crate::protocol::layout;

/// As with `enter`, no other variable of the host's reaches the box, whatever `SendEnv` says.
pub const VARIABLES: [&str; 3] = ["LANG", "COLORTERM", "NO_COLOR"];
pub const SFTP: &str = "sftp";
const FAILED: u32 = 255;

fn window(columns: u32, rows: u32, width: u32, height: u32) -> Winsize {
    Winsize { ws_col: columns as u16, ws_row: rows as u16, ws_xpixel: width as u16, ws_ypixel: height as u16 }
}

/// What the client wants to run, and the size of its terminal if it has asked for one.
async fn wanted(link: &Link, requests: &mut ChannelReadHalf) -> Option<(Command, Option<Winsize>)> {
    let (mut variables, mut size) = (Vec::new(), None);
    loop {
        let mut enter = link.enter(size.is_some());
        enter.envs(variables.clone());
        // Tools count on starting in the home. A person wants the project.
        match requests.wait().await? {
            ChannelMsg::RequestShell { .. } if size.is_some() => {
                enter.current_dir(link.project.as_deref().filter(|it| it.is_dir()).unwrap_or("/".as_ref()))
            }
            ChannelMsg::RequestShell { .. } => enter.arg("--workdir=."),
            ChannelMsg::Exec { command, .. } => enter
                .args(["--workdir=.", "--", "/bin/sh", "-c", r#"exec "$SHELL" -c "$0""#])
                .arg(OsStr::from_bytes(&command)),
            ChannelMsg::RequestSubsystem { name, .. } if name == SFTP => {
                enter.args(["--workdir=.", "--no-setup", "--", &format!("{}/ssh-sftp", layout::TOOLS)])
            }
            ChannelMsg::RequestPty { term, col_width, row_height, pix_width, pix_height, .. } => {
                variables.push(("TERM".to_owned(), term));
                size = Some(window(col_width, row_height, pix_width, pix_height));
                continue;
            }
            ChannelMsg::SetEnv { variable_name, variable_value, .. } if VARIABLES.contains(&&*variable_name) => {
                variables.push((variable_name, variable_value));
                continue;
            }
            _ => continue,
        };
        return Some((enter, size));
    }
}

pub async fn serve(link: Arc<Link>, channel: Channel<Msg>) {
    let (mut from_client, to_client) = channel.split();
    let Some((enter, size)) = wanted(&link, &mut from_client).await else { return };
    let status = match run(&link, enter, size, &mut from_client, &to_client).await {
        Ok(status) => status,
        Err(error) => {
            let _ = to_client.extended_data_bytes(1, format!("litterbox: {error}\r\n")).await;
            FAILED
        }
    };
    let _ = (to_client.exit_status(status).await, to_client.eof().await, to_client.close().await);
}

/// Gives the command a terminal of ours, which `enter` then treats as the user's. Returns our end.
fn give_terminal(enter: &mut Command, size: Winsize) -> io::Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    tcsetwinsize(&master, size)?;
    let inner = pty::ioctl_tiocgptpeer(&master, flags)?;
    enter.stdin(inner.try_clone()?).stdout(inner.try_clone()?).stderr(inner);
    Ok(master)
}

async fn run(
    link: &Link,
    mut enter: Command,
    size: Option<Winsize>,
    from_client: &mut ChannelReadHalf,
    to_client: &ChannelWriteHalf<Msg>,
) -> io::Result<u32> {
    let reaches_terminal = size.is_some() || link.filters.iter().any(Option::is_some);
    let lent = reaches_terminal.then(|| terminal::lend_to_box(&link.paths)).transpose();
    let _lent = lent.map_err(|error| io::Error::other(error.to_string()))?;
    let master = size.map(|size| give_terminal(&mut enter, size)).transpose()?;
    let (input, output, filter) = match &master {
        Some(master) => (master.try_clone()?, master.try_clone()?, None),
        None => {
            let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
            enter.stdin(stdin).stdout(stdout).stderr(Stdio::piped());
            (input.into(), output.into(), link.filters[0])
        }
    };
    let mut child = tokio::process::Command::from(enter).kill_on_drop(true).spawn()?;
    let (input, output, errors) = (relay::writer(input)?, relay::reader(output)?, child.stderr.take());
    let pid = child.id().and_then(|pid| Pid::from_raw(pid as i32));
    let on_other = |message| match (message, &master, pid) {
        (ChannelMsg::WindowChange { col_width, row_height, pix_width, pix_height }, Some(master), _) => {
            _ = tcsetwinsize(master, window(col_width, row_height, pix_width, pix_height));
        }
        (ChannelMsg::Signal { signal }, _, Some(pid)) => {
            _ = rustix::process::kill_process(pid, if matches!(signal, Sig::INT) { Signal::INT } else { Signal::TERM });
        }
        _ => {}
    };
    let until_ended = async {
        let output = relay::download(Some(output), to_client, None, filter);
        tokio::join!(output, relay::download(errors, to_client, Some(1), link.filters[1]));
        child.wait().await
    };
    tokio::select! {
        status = until_ended => Ok(status?.code().map_or(FAILED, |code| code as u32)),
        () = relay::upload(from_client, input, &link.backlog, on_other) => Ok(FAILED),
    }
}
