//! What a signature under a grant costs, beside OpenSSH's own agent.

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::measure::{Figure, command, compare, output};

const BOX: &str = "bench";

/// The same client on the host for both agents, so that only the agents differ.
fn signer(directory: &str, agent: &str) -> Command {
    let mut signer = command("ssh-keygen", &["-Y", "sign", "-n", "git", "-f", &format!("{directory}/public")]);
    signer.env("SSH_AUTH_SOCK", agent);
    signer
}

fn wait_for<T>(probe: impl Fn() -> Option<T>) -> T {
    let pause_and_probe = |_| {
        std::thread::sleep(Duration::from_millis(50));
        probe()
    };
    (0..600).find_map(pause_and_probe).expect("gave up waiting")
}

/// Runs a command that asks once, and allows it for 15 minutes.
pub fn grant(mut asking: Command) {
    let mut first = asking.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let id = wait_for(|| {
        let pending = output(&mut command("litterbox", &["pending", "--json"]));
        serde_json::from_str::<serde_json::Value>(&pending).unwrap()[0]["id"].as_u64()
    });
    output(&mut command("litterbox", &["approve", &id.to_string(), "--for", "15m"]));
    assert!(first.wait().unwrap().success());
}

pub fn granted() -> Vec<Figure> {
    let temporary = tempfile::tempdir().unwrap();
    let directory = temporary.path().to_str().unwrap();
    let theirs = format!("{directory}/agent");
    let mut agent = command("ssh-agent", &["-Da", &theirs]).stdout(Stdio::null()).spawn().unwrap();
    wait_for(|| std::fs::metadata(&theirs).ok());
    let prepare = format!(
        "litterbox enter {BOX} --create -- true && litterbox keys generate signer --no-passphrase >public &&
         litterbox keys attach signer {BOX} && litterbox keys export signer private && ssh-add -q private &&
         litterbox enter {BOX} -- sh -c 'echo ${{SSH_AUTH_SOCK#/run/litterbox/}}'"
    );
    let socket = output(command("sh", &["-c", &prepare]).current_dir(directory).env("SSH_AUTH_SOCK", &theirs));
    let ours = format!("{}/litterbox/boxes/{BOX}/shared/{socket}", std::env::var("XDG_RUNTIME_DIR").unwrap());

    grant(signer(directory, &ours));

    let contenders = vec![
        ("`ssh-keygen -Y sign`, Ed25519, with ssh-agent", signer(directory, &theirs)),
        ("the same with a box's agent, under a grant", signer(directory, &ours)),
    ];
    let figures = compare(200, contenders, || ());
    output(&mut command("litterbox", &["keys", "delete", "signer", "--yes"]));
    agent.kill().and_then(|()| agent.wait()).unwrap();
    figures
}
