//! Finds the registries of a box by asking its package managers, and marks them in its definition.
//!
//! Reads hostile input: what the box prints. Marking a registry allows no connection, so a box gains nothing by lying.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use clap::ValueEnum;
use url::Url;

use super::{Sandbox, command};
use crate::definition::quarantine::{Kind, MAX_REGISTRIES, Registry};
use crate::definition::{Definition, edit};
use crate::error::Result;
use crate::gate::packages::record::{self, Learnt};
use crate::host::store;
use crate::progress::Progress;
use crate::protocol::Run;
use crate::session::Limits;
use crate::text;

const SCRIPT: &str = include_str!("in-box.sh");
const LIMITS: Limits = Limits { output_bytes: 64 << 10, time: Duration::from_secs(60) };

/// Whose settings and programs are asked.
#[derive(Clone, Copy)]
pub enum Whose {
    Image,
    Home,
}

fn parse(line: &str) -> Option<Registry> {
    let (kind, url) = line.split_once(' ')?;
    let mut url = Url::parse(url).ok()?;
    url.set_username("").and(url.set_password(None)).ok()?;
    url.set_query(None);
    Some(Registry { kind: Kind::from_str(kind, false).ok()?, url: url.as_str().parse().ok()? })
}

/// Starts the box if need be.
pub async fn named(
    sandbox: &Sandbox,
    definition: &Definition,
    whose: Whose,
    progress: &dyn Progress,
) -> Result<BTreeSet<Registry>> {
    let env =
        Vec::from_iter(definition.env.iter().map(|(name, value)| (name.0.clone().into(), value.0.clone().into())));
    // A team's file sets variables too, and one can keep a package manager from answering.
    let bare = (!env.is_empty()).then(Vec::new);
    let whose = match whose {
        Whose::Image => "image",
        Whose::Home => "home",
    };
    let mut lines = Vec::new();
    for env in bare.into_iter().chain([env]) {
        let mut run = Run { env, ..Run::of(["/bin/sh", "-c", SCRIPT, "sh", whose]) };
        run.command.extend(definition.project.iter().map(|project| project.path.clone().into()));
        command::capture(sandbox, run, io::empty(), &mut lines, LIMITS, progress).await?;
    }
    let lines = String::from_utf8_lossy(&lines);
    let named = BTreeSet::from_iter(lines.lines().filter_map(parse));
    for kind in Kind::value_variants() {
        let is_installed = lines.lines().any(|line| line == format!("has {kind}"));
        if is_installed && !named.iter().chain(&definition.network.registries).any(|it| it.kind == *kind) {
            let name = &sandbox.name;
            progress.warn(&format!("{name} has tools for {kind} that name no registry, so no quarantine covers them; see `litterbox net {name} registry`"));
        }
    }
    Ok(named)
}

/// Changes with the programs that the box is meant to have.
fn programs(sandbox: &Sandbox, definition: &Definition) -> Result<Option<String>> {
    let tools = definition.tools.as_ref().map(ToString::to_string);
    Ok(sandbox.record()?.current.map(|it| text::digest(format!("{} {:?} {tools:?}", it.source, it.packages))))
}

pub fn are_unasked(sandbox: &Sandbox, definition: &Definition) -> Result<bool> {
    if definition.quarantine().is_none() {
        return Ok(false);
    }
    let asked = record::load(&sandbox.paths, &sandbox.name)?.asked;
    Ok(asked.is_none() || asked != programs(sandbox, definition)?)
}

pub async fn mark(sandbox: &Sandbox, whose: Whose, progress: &dyn Progress) -> Result<()> {
    let (Sandbox { paths, name }, definition) = (sandbox, sandbox.definition()?);
    let (named, known) = (named(sandbox, &definition, whose, progress).await, record::load(paths, name)?.named);
    let fix = format!("name them with `litterbox net {name} registry KIND URL`, or set `quarantine: off`");
    let mut new = match named {
        Err(why) if definition.network.registries.is_empty() => {
            return Err(why.within(format_args!("cannot ask {name} for its package registries")).hint(fix));
        }
        Err(why) => {
            progress.warn(&format!("the quarantine covers only the registries that are named: {why}"));
            BTreeSet::new()
        }
        Ok(named) => &named - &known,
    };
    if known.len() + new.len() > MAX_REGISTRIES {
        progress.warn(&format!("{name} names over {MAX_REGISTRIES} registries, and the others are not covered"));
        new = new.into_iter().take(MAX_REGISTRIES.saturating_sub(known.len())).collect();
    }
    let named = new.clone();
    new.retain(|registry| !definition.network.registries.contains(registry));
    if !new.is_empty() {
        edit::registries(paths, name, |all| {
            all.extend(Vec::from_iter(new.iter().filter(|it| !all.contains(it)).cloned()));
            Ok(())
        })?;
        let list = Vec::from_iter(new.iter().map(|registry| registry.url.to_string())).join(", ");
        progress.note(&format!("The quarantine of {name} covers {list}."));
    }
    store::change(&record::path(paths, name), |learnt: &mut Learnt| learnt.named.extend(named))
}

/// Returns the definition, with what was marked.
pub fn note_asked(sandbox: &Sandbox, progress: &dyn Progress) -> Result<Definition> {
    let (Sandbox { paths, name }, definition) = (sandbox, sandbox.definition()?);
    if definition.network.registries.is_empty() {
        progress.note(&format!("{name} has no package manager for the quarantine to cover. Once it has, run `litterbox net {name} suggest`."));
    }
    let programs = programs(sandbox, &definition)?;
    store::change(&record::path(paths, name), |learnt: &mut Learnt| learnt.asked = programs)?;
    Ok(definition)
}
