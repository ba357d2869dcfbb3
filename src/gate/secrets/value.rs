//! Fetches the real value of a secret. No error quotes it.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use zeroize::Zeroizing;

use super::record::Source;
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::host::paths::Paths;
use crate::host::secret_service;

pub const MAX_VALUE_BYTES: usize = 8192;
const MAX_COMMAND_TIME: Duration = Duration::from_secs(60);
/// Bounds how often a box can make a command run.
const OUTPUT_LIFETIME: Duration = Duration::from_secs(60);

pub type Value = Zeroizing<String>;

/// What each command last gave.
#[derive(Default)]
pub struct Outputs(tokio::sync::Mutex<HashMap<String, (Instant, Result<Value>)>>);

pub fn in_keyring(name: &str) -> secret_service::Secret<'_> {
    secret_service::Secret { kind: "secret", name }
}

pub fn parse(bytes: &[u8]) -> Result<Value> {
    let value = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    if value.is_empty() {
        return Err(Error::new("the value is empty"));
    }
    if bytes.len() > MAX_VALUE_BYTES {
        return Err(Error::new(format!("the value is longer than {MAX_VALUE_BYTES} bytes")));
    }
    match str::from_utf8(value) {
        Ok(value) if !value.contains(char::is_control) => Ok(value.to_owned().into()),
        _ => Err(Error::new("the value cannot go in an HTTP header").hint("give one line of text")),
    }
}

pub async fn from_command(paths: &Paths, command: &str) -> Result<Value> {
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", command]).current_dir(&paths.user_home).kill_on_drop(true);
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut output = Zeroizing::new(Vec::with_capacity(MAX_VALUE_BYTES + 1));
    let running = async {
        let mut child = shell.spawn()?;
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut output).await?;
        }
        child.wait().await
    };
    let failed = "the secret's command failed";
    match tokio::time::timeout(MAX_COMMAND_TIME, running).await.context(failed)?.context(failed)? {
        status if status.success() => parse(&output),
        status => Err(Error::new(format!("{failed} ({status})")).hint("run it on the host to see why")),
    }
}

pub async fn load(context: &Context, source: &Source) -> Result<Value> {
    match source {
        Source::File(value) => parse(value.as_bytes()),
        Source::Keyring(item) => {
            let locked = || Error::new("the keyring is locked or has lost the value").hint("unlock it on the host");
            parse(in_keyring(item).load(&context.desktop()).await?.ok_or_else(locked)?.as_bytes())
        }
        Source::Command(command) => {
            let mut outputs = context.secrets.outputs.0.lock().await;
            outputs.retain(|_, (when, _)| when.elapsed() < OUTPUT_LIFETIME);
            if let Some((_, output)) = outputs.get(command) {
                return output.clone();
            }
            let output = from_command(&context.paths, command).await;
            outputs.insert(command.clone(), (Instant::now(), output.clone()));
            output
        }
    }
}
