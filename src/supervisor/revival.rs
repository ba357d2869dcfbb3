//! Starts the supervisor anew if it is killed. A waiting shell does that, since it takes next to no memory.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::backend::{Choices, Handle};
use crate::host::daemon;
use crate::name::BoxName;

/// A line on its input says that the supervisor has ended by itself.
const SCRIPT: &str = r#"read -r _ || exec "$@""#;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Returns when `box_ended` does.
pub async fn stand_by<T>(name: &BoxName, handle: &Handle, choices: &Choices, box_ended: impl Future<Output = T>) -> T {
    let mut box_ended = std::pin::pin!(box_ended);
    loop {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "sh"]).arg(daemon::own_program());
        shell.args(["supervisor", name.as_str(), &handle.0, &choices.0, "--revived"]);
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().ok();
        let input = shell.as_mut().and_then(|shell| shell.stdin.take());
        let shell_ended = async {
            if let Some(shell) = &mut shell {
                let _ = shell.wait().await;
            }
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        };
        tokio::select! {
            ending = &mut box_ended => {
                if let Some(mut input) = input {
                    let _ = input.write_all(b"\n").await;
                }
                return ending;
            }
            () = shell_ended => {}
        }
    }
}
