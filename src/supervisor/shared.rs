//! The files that the host writes for a box to read.

use crate::definition::Definition;
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, git};
use crate::keys;
use crate::name::{BoxName, KeyName};
use crate::protocol::{Settings, layout};

const READABLE: u32 = 0o644;

pub fn publish(paths: &Paths, name: &BoxName, definition: &Definition) -> Result<()> {
    let directory = paths.shared(name);
    let mut git = git::own_settings(r"^user\.(name|email)$");
    git.extend(git_gate());
    if let Some(key) = &definition.sign_commits {
        git.extend(commit_signing(paths, name, key, &git)?);
    }
    file::write_atomic(&directory.join(layout::GIT_CONFIG), git_config(&git).as_bytes(), READABLE)?;
    let host_network = definition.network.mode == crate::definition::network::Mode::Host;
    let settings = Settings { sudo: definition.sudo, stop_after: definition.stop_after(), host_network };
    let settings = serde_json::to_vec(&settings).context("cannot write the box's settings")?;
    file::write_atomic(&directory.join(layout::SETTINGS), &settings, READABLE)
}

/// The git settings that sign with `key` through the agent. Writes the file by which git verifies.
fn commit_signing(
    paths: &Paths,
    name: &BoxName,
    key: &KeyName,
    identity: &[(String, String)],
) -> Result<Vec<(String, String)>> {
    let in_definition = |error: Error| error.within("sign_commits");
    let public = keys::describe(paths, key).map_err(in_definition)?.line()?;
    let email = identity.iter().rfind(|(setting, _)| setting == "user.email").map(|(_, email)| email.as_str());
    let is_plain =
        |email: &&str| email.contains('@') && email.chars().all(|c| c.is_alphanumeric() || "@.+-_".contains(c));
    let signers = format!("{} namespaces=\"git\" {public}\n", email.filter(is_plain).unwrap_or(key.as_str()));
    file::write_atomic(&paths.shared(name).join(layout::ALLOWED_SIGNERS), signers.as_bytes(), READABLE)?;
    Ok(vec![
        ("gpg.format".into(), "ssh".into()),
        ("gpg.ssh.allowedSignersFile".into(), layout::shared(layout::ALLOWED_SIGNERS)),
        ("user.signingKey".into(), format!("key::{public}")),
        ("commit.gpgSign".into(), "true".into()),
        ("tag.forceSignAnnotated".into(), "true".into()),
    ])
}

pub fn hosts(name: &BoxName) -> String {
    format!("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 {name}\n")
}

/// Sends git and git-lfs through the git gate.
fn git_gate() -> [(String, String); 2] {
    [("core.sshCommand".into(), format!("{}/git-ssh", layout::TOOLS)), ("ssh.variant".into(), "ssh".into())]
}

fn git_config(entries: &[(String, String)]) -> String {
    let entry = |(key, value): &(String, String)| {
        let (section, key) = key.rsplit_once('.')?;
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        Some(match section.split_once('.') {
            Some((section, subsection)) => format!("[{section} \"{subsection}\"]\n\t{key} = \"{value}\"\n"),
            None => format!("[{section}]\n\t{key} = \"{value}\"\n"),
        })
    };
    entries.iter().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_value() {
        let config = git_config(&[("user.name".into(), "a \"b\" \\\n[core]".into())]);
        assert_eq!(config, "[user]\n\tname = \"a \\\"b\\\" \\\\\\n[core]\"\n");
    }
}
