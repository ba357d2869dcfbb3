//! `litterbox net NAME registry`, and what `show` says of the quarantine.

use super::put_in_force;
use crate::cli::output;
use crate::definition::network::Mode;
use crate::definition::quarantine::{self, Kind, Registry};
use crate::definition::{Definition, edit};
use crate::error::{Error, Result};
use crate::gate::packages::record;
use crate::gate::policy::{Decision, Policy};
use crate::net::Host;
use crate::sandbox::{Sandbox, registries};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    kind: Kind,
    /// As the package manager has it, such as https://npm.example.com
    url: String,
    /// Take the mark away again
    #[arg(long)]
    remove: bool,
}

pub fn change(sandbox: &Sandbox, Args { kind, url, remove }: Args) -> Result<()> {
    let (Sandbox { paths, name }, registry) = (sandbox, Registry { kind, url: url.parse()? });
    edit::registries(paths, name, |all| {
        match (remove, all.contains(&registry)) {
            (true, false) => {
                return Err(Error::new(format!("the definition of {name} has no registry {registry}"))
                    .hint(format!("see `litterbox show {name}`")));
            }
            (true, true) => all.retain(|other| *other != registry),
            (false, is_marked) => all.extend((!is_marked).then(|| registry.clone())),
        }
        Ok(())
    })?;
    if remove {
        record::forget_places(paths, name, &registry)?;
    }
    put_in_force(sandbox)?;
    let (definition, url) = (sandbox.definition()?, &registry.url);
    match (definition.network.registries.contains(&registry), definition.quarantine()) {
        (true, _) if remove => {
            output::warning(format_args!("a file that {name} follows names {url} too, so it stays covered"))
        }
        (false, _) => output::message(format_args!("The quarantine of {name} no longer covers {url}.")),
        (true, Some(_)) => output::message(format_args!("The quarantine of {name} covers {url}.")),
        (true, None) => output::warning(format_args!(
            "{url} is marked, but {name} has no quarantine; add `quarantine: {}` with `litterbox edit {name}`",
            quarantine::USUAL
        )),
    }
    let place = url.0.host_str().and_then(Host::parse).zip(url.0.port_or_known_default()).filter(|_| !remove);
    if let Some((host, port)) = place
        && Policy::load(paths, &definition)?.decide(&host, port) == Decision::Unlisted
    {
        output::warning(format_args!(
            "{name} cannot reach it yet: run `litterbox net {name} allow {}`",
            host.with_port(port)
        ));
    }
    Ok(())
}

/// The lines for `show`.
pub fn describe(sandbox: &Sandbox, definition: &Definition) -> Result<Vec<String>> {
    let Sandbox { paths, name } = sandbox;
    let Some(quarantine) = record::quarantine(paths, name, definition)? else {
        return Ok(vec![format!("any version at once; with `quarantine: {}` new ones wait", quarantine::USUAL)]);
    };
    let (time, learnt) = (text::rounded(quarantine.time), record::load(paths, name)?);
    if definition.network.mode == Mode::Host {
        return Ok(vec!["any version at once, since host mode has no gate to keep the quarantine".to_owned()]);
    }
    let mut lines = vec![format!("at these registries, a version younger than {time} and all publishing ask first")];
    for watched in &quarantine.registries {
        let (registry, own) = (&watched.registry, watched.places[0].host_str());
        let others = learnt
            .places
            .get(&registry.url)
            .map(|all| all.iter().filter_map(|it| it.0.host_str()).filter(|it| Some(*it) != own));
        lines.push(match others.map(std::collections::BTreeSet::from_iter) {
            None if !watched.has_answered => {
                format!("{registry}; the hosts of its files are covered once it has answered")
            }
            Some(others) if !others.is_empty() => format!("{registry}, and {}", Vec::from_iter(others).join(", ")),
            _ => registry.to_string(),
        });
    }
    if registries::are_unasked(sandbox, definition)? {
        lines.push("those that its package managers name at the next `enter`".to_owned());
    } else if quarantine.registries.is_empty() {
        lines.push(format!("none so far; see `litterbox net {name} suggest`"));
    }
    if !quarantine.exempt.is_empty() {
        lines.push(format!("exempt: {}", Vec::from_iter(quarantine.exempt.iter().map(|it| &*it.0)).join(", ")));
    }
    lines.push(match definition.network.mode {
        Mode::Open => {
            "in open mode it can fetch packages from elsewhere, with no wait; so can its image's build".to_owned()
        }
        _ => "other hosts that it may reach are not covered, and neither is its image's build".to_owned(),
    });
    Ok(lines)
}
