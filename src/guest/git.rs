//! Stands in for ssh when git or git-lfs reach a remote, and hands the job to the host's git gate.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, getppid, pidfd_open};

use super::push_claim;
use crate::protocol::{GateRequest, GitFrame, GitRequest, MAX_FROM_BOX_BYTES, PushClaim, key_name_of, layout, wire};

/// What ssh exits with when it fails by itself.
const FAILED: u8 = 255;
/// Of all together, so that the request stays within its limit.
const MAX_CERTIFICATE_BYTES: usize = 4 << 10;

pub fn run(args: &[OsString]) -> io::Result<ExitCode> {
    if let Some(list) = std::env::var_os(push_claim::REHEARSAL) {
        return push_claim::stand_in(&list);
    }
    let words: Vec<String> = args.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let request = match parse(&words) {
        Some(request) => with_box_config(request, &args[..args.len() - 1]),
        None => Err("these ssh options are not git's own".to_owned()),
    };
    let why = match request {
        Ok(request) => match through_gate(request.clone())? {
            Ok(status) => {
                if let (0, Some(repository), Some(claim)) = (status, pushed_to(&request.command), &request.claim) {
                    // Without the note, a later prompt names a tag too many.
                    let _ = push_claim::note_pushed(repository, claim);
                }
                return Ok(status.into());
            }
            Err(why) => why,
        },
        Err(why) => why,
    };
    writeln!(io::stderr(), "litterbox: using plain ssh and the agent, because {why}")?;
    let error = Command::new("ssh").args(args).exec();
    Err(io::Error::other(format!("cannot run ssh: {error}")))
}

/// `[OPTIONS] [USER@]HOST COMMAND`, with the options that git and git-lfs pass.
fn parse(words: &[String]) -> Option<GitRequest> {
    let [options @ .., destination, command] = words else { return None };
    let mut port = None;
    let mut options = options.iter().map(String::as_str);
    while let Some(option) = options.next() {
        match option {
            "-p" => port = Some(options.next()?.parse().ok()?),
            "-o" if options.next()? == "SendEnv=GIT_PROTOCOL" => {}
            "-4" | "-6" | "--" => {}
            _ if option.starts_with("-oControl") => {}
            _ => return None,
        }
    }
    let (user, host) =
        destination.rsplit_once('@').map_or((None, &**destination), |(user, host)| (Some(user.to_owned()), host));
    let protocol = std::env::var("GIT_PROTOCOL").ok();
    let configured = |_| output_of(Command::new("git").args(["config", "litterbox.key"]));
    let chosen_key = std::env::var("LITTERBOX_KEY").unwrap_or_else(configured);
    let preferred_keys = chosen_key.lines().map(str::to_owned).collect();
    let fits = |claim: &PushClaim| format!("{claim:?}").len() <= MAX_FROM_BOX_BYTES - 2 * MAX_CERTIFICATE_BYTES;
    let claim = pushed_to(command).and_then(push_claim::of_caller).filter(fits);
    Some(GitRequest {
        user,
        host: host.to_owned(),
        port,
        command: command.clone(),
        protocol,
        preferred_keys,
        claim,
        certificates: Vec::new(),
    })
}

fn pushed_to(command: &str) -> Option<&str> {
    command.strip_prefix("git-receive-pack ").map(|path| path.trim_matches('\''))
}

pub(super) fn output_of(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

/// Applies the aliases of the box's own ssh config. The error says why the gate cannot serve it.
fn with_box_config(mut request: GitRequest, ssh_args: &[OsString]) -> Result<GitRequest, String> {
    let resolved = output_of(Command::new("ssh").arg("-G").args(ssh_args));
    let mut options: HashMap<&str, &str> = HashMap::new();
    for (keyword, value) in resolved.lines().filter_map(|line| line.split_once(' ')) {
        options.insert(keyword, value);
        if keyword == "certificatefile" {
            let home = std::env::var("HOME").unwrap_or_default();
            let line = std::fs::read_to_string(value.strip_prefix('~').map_or(value.to_owned(), |rest| home + rest));
            let room = MAX_CERTIFICATE_BYTES.saturating_sub(request.certificates.concat().len());
            request.certificates.extend(line.ok().map(|it| it.trim().to_owned()).filter(|it| it.len() <= room));
        }
        // ssh lists its default files too, which say nothing about the user's wish.
        if keyword == "identityfile" && !value.starts_with("~/.ssh/id_") {
            request.preferred_keys.push(key_name_of(value));
        }
    }
    if options.contains_key("proxyjump") || options.contains_key("proxycommand") {
        return Err(format!("the box's ssh config reaches {} through a proxy", request.host));
    }
    // ssh's defaults are left out, so that the host's config can still fill them in.
    let own_name = super::account::Account::of(rustix::process::getuid().is_root()).name;
    request.user = request.user.or(options.get("user").filter(|user| **user != own_name).map(|user| user.to_string()));
    request.port = request.port.or(options.get("port").and_then(|port| port.parse().ok()).filter(|&port| port != 22));
    request.host = options.get("hostname").map_or(request.host, |name| name.to_string());
    Ok(request)
}

/// The exit status, or why the gate passes.
fn through_gate(request: GitRequest) -> io::Result<Result<u8, String>> {
    let gone = |_| io::Error::other("the git gate does not answer; try again, or run `litterbox enter` on the host");
    let mut gate = UnixStream::connect(layout::shared(layout::GATE_SOCKET)).map_err(gone)?;
    wire::write(&gate, &GateRequest::Git(request))?;
    // Not through `Stdout`, which would hold back a packet that has no line end.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let _ = rustix::pipe::fcntl_setpipe_size(&output, 1 << 20);
    // Ending with git withdraws a prompt that nobody waits for any more.
    std::thread::Builder::new().spawn(exit_with_parent)?;
    let mut body = Vec::new();
    loop {
        let mut header = [0; 5];
        gate.read_exact(&mut header).map_err(gone)?;
        let (frame, length) =
            GitFrame::parse(header).ok_or_else(|| io::Error::other("the git gate is of another version"))?;
        body.resize(length, 0);
        gate.read_exact(&mut body).map_err(gone)?;
        match frame {
            GitFrame::Ready => {
                let mut to_gate = gate.try_clone()?;
                std::thread::Builder::new().spawn(move || {
                    let mut buffer = vec![0; 64 << 10];
                    while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
                        to_gate.write_all(&buffer[..length])?;
                    }
                    to_gate.shutdown(std::net::Shutdown::Write)
                })?;
            }
            GitFrame::Output if output.write_all(&body).is_err() => return Ok(Ok(FAILED)),
            GitFrame::Output => {}
            GitFrame::Errors => io::stderr().write_all(&body)?,
            GitFrame::Exit => return Ok(Ok(body.first().copied().unwrap_or(FAILED))),
            GitFrame::Fallback => return Ok(Err(String::from_utf8_lossy(&body).into_owned())),
            GitFrame::Refused => {
                io::stderr().write_all(&[b"litterbox: ", &body[..], b"\n"].concat())?;
                return Ok(Ok(FAILED));
            }
        }
    }
}

fn exit_with_parent() {
    if let Some(parent) = getppid().and_then(|parent| pidfd_open(parent, PidfdFlags::empty()).ok())
        && rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&parent, PollFlags::IN)], None)).is_ok()
    {
        std::process::exit(FAILED.into());
    }
}
