//! The user's login for a registry, from where `podman login` and `docker login` keep it.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64ct::{Base64, Encoding};
use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, programs};

const MAX_FILE_BYTES: usize = 1 << 20;

/// In Podman's order.
fn files(paths: &Paths) -> Vec<PathBuf> {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let docker = named("DOCKER_CONFIG").unwrap_or_else(|| paths.user_home.join(".docker")).join("config.json");
    let first = named("REGISTRY_AUTH_FILE").or_else(|| Some(paths.session()?.join("containers/auth.json")));
    first.into_iter().chain([paths.config.with_file_name("containers").join("auth.json"), docker]).collect()
}

/// The `Authorization` header for `REGISTRY/OWNER/NAME`, if the user has logged in there.
pub fn find(paths: &Paths, name: &str) -> Result<Option<String>> {
    let registry = name.split('/').next().unwrap_or_default();
    for path in files(paths) {
        let Some(text) = file::read_text(&path, MAX_FILE_BYTES)? else { continue };
        let config: Value = serde_json::from_str(&text).context(path.display())?;
        // A login for a part of a registry comes before one for all of it.
        let scopes = std::iter::successors(Some(name), |scope| Some(scope.rsplit_once('/')?.0)).map(str::to_owned);
        let mut entries = scopes.chain([format!("https://{registry}")]).map(|scope| &config["auths"][scope]);
        let stored = entries.find_map(|entry| entry["auth"].as_str()).map(str::to_owned);
        let helper =
            config["credHelpers"][registry].as_str().or(config["credsStore"].as_str().filter(|_| stored.is_none()));
        if let Some(login) = helper.map_or(Ok(stored), |helper| from_helper(helper, registry))? {
            return Ok(Some(format!("Basic {login}")));
        }
    }
    Ok(None)
}

fn from_helper(helper: &str, registry: &str) -> Result<Option<String>> {
    let program = format!("docker-credential-{helper}");
    let found = programs::find(&program).ok_or_else(|| Error::new(format!("{program} is not installed")))?;
    let ask = || {
        let mut child =
            Command::new(found).arg("get").current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        child.stdin.take().map(|mut input| input.write_all(registry.as_bytes())).transpose()?;
        child.wait_with_output()
    };
    // With no login there, it prints a sentence.
    let answer: Value = serde_json::from_slice(&ask().context(program)?.stdout).unwrap_or_default();
    let login = answer["Username"].as_str().zip(answer["Secret"].as_str());
    Ok(login.map(|(user, secret)| Base64::encode_string(format!("{user}:{secret}").as_bytes())))
}
