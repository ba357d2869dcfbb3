//! Finds the hosts that a box is likely to need. It only proposes them.
//!
//! Reads hostile input: the settings that the box prints, and the names in its log.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use serde::Serialize;
use url::Url;

use super::registries::{self, Whose};
use super::{Sandbox, command};
use crate::definition::quarantine::Registry;
use crate::error::Result;
use crate::host::git::Git;
use crate::host::log::Log;
use crate::net::{Host, HostRule};
use crate::progress::Progress;
use crate::protocol::Run;
use crate::session::Limits;

const SCRIPT: &str = include_str!("suggest/in-box.sh");
const LIMITS: Limits = Limits { output_bytes: 1 << 20, time: Duration::from_secs(30) };
const MANAGERS: [&str; 11] = ["apt", "dnf", "zypper", "apk", "pacman", "npm", "pip", "cargo", "go", "gem", "conda"];
/// For each of the three sources, so that none crowds out another.
const MAX_HOSTS: usize = 50;

#[derive(Debug, Serialize)]
pub struct Suggestion {
    /// `host:port`
    pub host: String,
    pub from: Vec<&'static str>,
    /// Those on this host that the quarantine does not cover yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub registries: Vec<Registry>,
    /// Whether a rule allows it already.
    #[serde(skip)]
    pub settled: bool,
}

type Found = (Host, u16, &'static str);

/// Only host and port are taken: the rest of a URL may hold a password.
fn host_of_url(text: &str) -> Option<(Host, u16)> {
    let url = Url::parse(text).ok()?;
    let usual = match url.scheme().rsplit('+').next()? {
        "http" => 80,
        "https" => 443,
        "ssh" => 22,
        "git" => 9418,
        _ => return None,
    };
    Some((Host::parse(url.host_str()?)?, Some(url.port().unwrap_or(usual)).filter(|&port| port != 0)?))
}

fn in_settings(text: &str) -> Vec<Found> {
    let (mut manager, mut found) = (None, Vec::new());
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        if let Some(named) = MANAGERS.into_iter().find(|name| line.strip_prefix('@') == Some(name)) {
            manager = Some(named);
        }
        let code = line.split(" #").next().unwrap_or_default();
        let words = code.split(|c: char| c.is_whitespace() || "\"'=,|()".contains(c));
        found.extend(words.filter_map(host_of_url).filter_map(|(host, port)| Some((host, port, manager?))));
    }
    found
}

/// Reads `git remote -v`.
pub fn in_remotes(text: &str) -> Vec<Found> {
    let host_of = |remote: &str| match remote.contains("://") {
        true => host_of_url(remote),
        false => Some((Host::parse(remote.split_once(':')?.0.rsplit('@').next()?)?, 22)),
    };
    let remotes = text.lines().filter_map(|line| line.split_whitespace().nth(1));
    remotes.filter_map(host_of).map(|(host, port)| (host, port, "git remote")).collect()
}

fn in_refusal(message: &str) -> Option<Found> {
    let (host, port) = message.split(' ').next()?.rsplit_once(':')?;
    Some((Host::parse(host)?, port.parse().ok().filter(|&port| port != 0)?, "refused earlier"))
}

/// Starts the box if need be.
pub async fn all(sandbox: &Sandbox, progress: &dyn Progress) -> Result<Vec<Suggestion>> {
    let definition = sandbox.definition()?;
    let (allow, deny) = definition.network.with_lists(&sandbox.paths)?;
    let mut all = hosts(sandbox, &[&allow[..], &deny].concat(), progress).await?;
    let mut named = std::collections::BTreeSet::new();
    for whose in [Whose::Image, Whose::Home] {
        match registries::named(sandbox, &definition, whose, progress).await {
            Ok(found) => named.extend(found),
            Err(error) => progress.warn(&format!("cannot ask the package managers for their registries: {error}")),
        }
    }
    for registry in named.into_iter().filter(|it| !definition.network.registries.contains(it)).take(MAX_HOSTS) {
        let Some((host, port)) = host_of_url(registry.url.0.as_str()) else { continue };
        let has = |rules: &[HostRule]| rules.iter().any(|rule| rule.matches(&host, port));
        match all.iter_mut().find(|found| found.host == host.with_port(port)) {
            Some(found) => found.registries.push(registry),
            None if has(&deny) || (has(&allow) && definition.quarantine().is_none()) => {}
            None => all.push(Suggestion {
                host: host.with_port(port),
                from: vec!["registry"],
                registries: vec![registry],
                settled: has(&allow),
            }),
        }
    }
    Ok(all)
}

/// Leaves out the hosts that a rule in `settled` matches.
async fn hosts(sandbox: &Sandbox, settled: &[HostRule], progress: &dyn Progress) -> Result<Vec<Suggestion>> {
    let definition = sandbox.definition()?;
    let env = definition.env.iter().map(|(name, value)| (name.0.clone().into(), value.0.clone().into())).collect();
    let run = Run { env, ..Run::of(["/bin/sh", "-c", SCRIPT]) };
    let mut settings = Vec::new();
    if let Err(error) = command::capture(sandbox, run, io::empty(), &mut settings, LIMITS, progress).await {
        progress.warn(&format!("cannot read all the package managers' settings: {error}"));
    }
    let git = definition.project.map(|it| Git::of_box(&sandbox.paths, &sandbox.name, &it.path));
    let remotes = git.map(|git| git?.ask(&["remote", "-v"])).transpose()?;
    let log = Log::of(&sandbox.paths, &sandbox.name).entries()?;
    let refusals = log.iter().rev().filter(|entry| entry.kind == "network" && entry.outcome == "refused");
    let sources = [
        in_settings(&String::from_utf8_lossy(&settings)),
        in_remotes(&String::from_utf8_lossy(&remotes.unwrap_or_default())),
        refusals.filter_map(|entry| in_refusal(&entry.message)).collect(),
    ];
    let mut hosts: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for mut found in sources {
        found.retain(|(host, port, _)| !settled.iter().any(|rule| rule.matches(host, *port)));
        let most = hosts.len() + MAX_HOSTS;
        for (host, port, source) in found {
            if hosts.len() == most {
                progress.warn(&format!("only {MAX_HOSTS} hosts are shown of those from: {source}"));
                break;
            }
            let from = hosts.entry(host.with_port(port)).or_default();
            from.extend((!from.contains(&source)).then_some(source));
        }
    }
    Ok(hosts
        .into_iter()
        .map(|(host, from)| Suggestion { host, from, registries: Vec::new(), settled: false })
        .collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shown(found: Vec<Found>) -> Vec<String> {
        found.into_iter().map(|(host, port, from)| format!("{} {from}", host.with_port(port))).collect()
    }

    #[test]
    fn hosts_come_without_passwords_or_comments() {
        let settings = "@apt\r\n# deb http://old.test/\ndeb [a=b] http://a.test/d x # http://no.test\n\
                        @cargo\nindex = \"sparse+https://u:pw@b.test:8443/\"\nfile:///x";
        assert_eq!(shown(in_settings(settings)), ["a.test:80 apt", "b.test:8443 cargo"]);
        let remotes = "a\tgit@a.test:x (fetch)\nb\tssh://git@b.test:2222/x (push)\nc\t/srv/x:y (push)";
        assert_eq!(shown(in_remotes(remotes)), ["a.test:22 git remote", "b.test:2222 git remote"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_box_can_propose_only_single_hosts(rest in r"[a-c0-9*.:/@\[\]% \x1b-]{0,16}") {
            let found = in_settings(&format!("@apt\nhttp://{rest}")).into_iter().chain(in_refusal(&rest));
            for (host, port, _) in found {
                let shown = host.with_port(port);
                prop_assert!(!shown.contains(['*', '/', ' ', '\x1b']));
                prop_assert!(shown.parse::<HostRule>().unwrap().matches(&host, port));
            }
        }
    }
}
