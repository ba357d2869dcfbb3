//! `litterbox show`

use std::path::PathBuf;

use serde::Serialize;

use super::output::{self, Format};
use super::{block_on, granting, reimport};
use crate::error::Result;
use crate::gate::known_hosts::pins;
use crate::gate::{secrets, wayland};
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::plan::Reach;
use crate::sandbox::services::reports::{self, Status};
use crate::sandbox::{Sandbox, State, unapplied, workspace};
use crate::{approval, keys, text};

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    name: BoxName,
    state: State,
    source: String,
    definition: PathBuf,
    home: PathBuf,
    container: Option<String>,
    supervisor_pid: Option<i32>,
    keys: Vec<String>,
    reach: Vec<Reach>,
    services: Vec<Status>,
    unapplied: Vec<String>,
    /// What a `devcontainer.json` asks for, and what of it is left out.
    devcontainer: Vec<String>,
    /// The same for the definitions that it follows.
    followed: Vec<String>,
}

pub fn run(paths: &Paths, Args { name, format }: Args) -> Result<()> {
    let sandbox = Sandbox::new(paths, &name);
    let definition = sandbox.definition()?;
    let plan = sandbox.plan(&definition)?;
    let attached = keys::attachments::of(paths, &name)?;
    let keys: Vec<String> = attached.iter().map(|attached| attached.key.to_string()).collect();
    let labels: Vec<String> = attached.iter().map(|attached| attached.labelled(&attached.key)).collect();
    let changed = reimport::changes(&sandbox, &definition);
    let mut reach = plan.reach.clone();
    let mut tell = |topic, detail| reach.push(Reach { topic, detail });
    workspace::unused_copy(&sandbox, definition.project.as_ref()).into_iter().for_each(|it| tell("project", it));
    crate::sandbox::installations::describe(&sandbox, &definition)?
        .into_iter()
        .for_each(|(topic, detail)| tell(topic, detail));
    plan.corporate.reach().into_iter().for_each(|(topic, detail)| tell(topic, detail));
    if definition.desktop.has_wayland() {
        let here = wayland::availability(&Desktop::from_env()).err().map(|error| format!(" ({})", error.cause));
        let detail = "windows of its own, marked with its name; it can set the clipboard, and read it just after you press a key or button in one";
        tell("display", format!("{detail}{}", here.unwrap_or_default()));
    }
    match keys.is_empty() {
        true => tell("keys", format!("none; `litterbox keys attach KEY {name}` adds one")),
        false => {
            tell("keys", format!("{}: it may ask for signatures, and never sees a private key", labels.join(", ")))
        }
    }
    match definition.sign_commits.as_ref().map(|key| key.to_string()) {
        Some(key) if keys.contains(&key) => tell("commits", format!("git asks to sign each with key {key}")),
        Some(key) => tell("commits", format!("signing fails until you run `litterbox keys attach {key} {name}`")),
        None => {}
    }
    super::net::registry::describe(&sandbox, &definition)?.into_iter().for_each(|line| tell("packages", line));
    secrets::manage::list(paths, &name)?.iter().for_each(|secret| tell("secret", secret.describe()));
    approval::describe_grants(paths, &name)?.into_iter().for_each(|grant| tell("granted", grant));
    for (host, key) in pins::of(paths, &name)? {
        let fingerprint = ssh_key::PublicKey::from_openssh(&key).map(|key| keys::fingerprint(&key)).unwrap_or(key);
        tell("pinned", format!("{host}, with host key {fingerprint}"));
    }
    let state = block_on(sandbox.state()).or_else(|error| match sandbox.is_away() {
        true => {
            output::warning(error);
            Ok(State::Unknown)
        }
        false => Err(error),
    })?;
    let report = Report {
        state,
        source: plan.source.to_string(),
        definition: paths.definition(&name),
        home: paths.home(&name),
        container: sandbox.container()?,
        supervisor_pid: sandbox.supervisor_pid(),
        unapplied: [unapplied::of(&sandbox, &plan)?, block_on(unapplied::unenforced(&sandbox))?, changed].concat(),
        devcontainer: definition.imported.iter().flat_map(|it| granting::lines(&it.requests, &it.notes)).collect(),
        followed: granting::lines(&definition.followed.requests, &definition.followed.notes),
        services: reports::all(&sandbox, &plan)?,
        keys,
        reach,
        name,
    };
    format.report(&report, print)
}

fn print(report: &Report) -> Result<()> {
    let line = |line: String| output::result(text::line(&line, 4096));
    let state = if report.state == State::Unknown { "out of reach".into() } else { text::word_for(&report.state) };
    line(format!("{} is {state}. It is made from {}.", report.name, report.source))?;
    line(format!("Its definition is {}.", report.definition.display()))?;
    let states = Vec::from_iter(report.services.iter().map(|it| format!("{} ({})", it.name, it.described())));
    if !states.is_empty() {
        line(format!("Its services are {}.", states.join(", ")))?;
    }
    output::result("\nIt can reach:")?;
    report.reach.iter().try_for_each(|reach| line(format!("  {:10} {}", reach.topic, reach.detail)))?;
    output::result("and nothing else of this machine.")?;
    for (from, items) in
        [("its devcontainer.json", &report.devcontainer), ("the files that it follows", &report.followed)]
    {
        if !items.is_empty() {
            output::result(format_args!("\nFrom {from}:"))?;
        }
        items.iter().try_for_each(|item| line(format!("  {item}")))?;
    }
    let unapplied = |note| output::result("").and_then(|()| line(format!("Not applied yet: {note}.")));
    report.unapplied.iter().try_for_each(unapplied)
}
