//! `litterbox net NAME import`: the `network` and `filesystem` parts of a sandbox-runtime settings file.

use std::path::Path;

use serde_json::Value;

use super::{filesystem, put_in_force, rules};
use crate::cli::granting;
use crate::cli::output;
use crate::definition::MAX_DEFINITION_BYTES;
use crate::definition::edit::{self, Change};
use crate::definition::followed::{Copies, Kind};
use crate::definition::network::Mode;
use crate::error::{Error, Result};
use crate::host::file;
use crate::net::HostRule;
use crate::sandbox::Sandbox;
use crate::text;

const MAX_SHOWN_CHARS: usize = 300;

#[derive(Debug, Default, PartialEq)]
struct Imported {
    allow: Vec<HostRule>,
    deny: Vec<HostRule>,
    /// `None` if the file has no such part.
    filesystem: Option<Value>,
    has_network: bool,
    left_out: Vec<String>,
}

fn parse(text: &str) -> Result<Imported, String> {
    let settings: Value = serde_json::from_str(text).map_err(|error| format!("this is not JSON: {error}"))?;
    // Claude Code keeps the same settings under `sandbox`.
    let settings = settings.get("sandbox").unwrap_or(&settings);
    let network = settings.get("network").and_then(Value::as_object);
    let filesystem = settings.get("filesystem").filter(|it| it.is_object()).cloned();
    if network.is_none() && filesystem.is_none() {
        return Err("there is no `network` or `filesystem` part".to_owned());
    }
    let mut imported = Imported { filesystem, has_network: network.is_some(), ..Imported::default() };
    for (key, value) in network.into_iter().flatten() {
        let rules = match key.as_str() {
            "allowedDomains" => &mut imported.allow,
            "deniedDomains" => &mut imported.deny,
            _ => {
                imported.left_out.push(format!("network.{key}"));
                continue;
            }
        };
        for entry in value.as_array().ok_or_else(|| format!("`{key}` is not a list"))? {
            match entry.as_str().and_then(|entry| entry.parse().ok()) {
                Some(rule) if rules.contains(&rule) => (),
                Some(rule) => rules.push(rule),
                // Without it, the allowed hosts could cover more than the file meant.
                None if key == "deniedDomains" => return Err(format!("{entry} in `{key}` is not a host")),
                None => imported.left_out.push(format!("{entry} in {key}, which is not a host")),
            }
        }
    }
    let parts = settings.as_object().into_iter().flatten().map(|(key, _)| key.clone());
    imported.left_out.extend(parts.filter(|key| key != "network" && key != "filesystem"));
    Ok(imported)
}

pub fn run(sandbox: &Sandbox, path: &Path) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    let failure = |cause: &str| {
        Error::new(format!("{}: {}", path.display(), text::line(cause, MAX_SHOWN_CHARS)))
            .hint("nothing was changed; give a settings file with `network.allowedDomains`")
    };
    let text = file::read_text(path, MAX_DEFINITION_BYTES)?.ok_or_else(|| failure("there is no such file"))?;
    let Imported { allow, deny, filesystem, has_network, mut left_out } =
        parse(&text).map_err(|cause| failure(&cause))?;
    let definition = sandbox.definition()?;
    let files = filesystem.map(|part| filesystem::translate(&part, paths, &definition, &mut left_out));
    let files = files.and_then(|files| files.inspect_err(|why| left_out.push(format!("filesystem, since {why}"))).ok());
    if files.is_some() && definition.follows.contains(&Kind::SandboxRuntime) {
        output::message("Its paths take the place of those of the last import, denied ones too.");
    }
    let old = definition.network;
    let new = |rules: &[HostRule], had: &[HostRule]| -> Vec<String> {
        rules.iter().filter(|rule| !had.contains(rule)).map(HostRule::to_string).collect()
    };
    let (allowed, denied) = (new(&allow, &old.allow), new(&deny, &old.deny));
    // The file means "only these", which neither mode could honour.
    let is_unfiltered = has_network && matches!(old.mode, Mode::Open | Mode::Host);
    let mut steps = if is_unfiltered { super::mode_changes(Mode::Allowlist, old.dangerous) } else { Vec::new() };
    steps.extend(allowed.iter().map(|rule| (&["network", "allow"][..], Change::Add(rule))));
    steps.extend(denied.iter().map(|rule| (&["network", "deny"][..], Change::Add(rule))));
    if let Some(files) = &files {
        Copies { sandbox_runtime: Some(files.clone()), ..Copies::load(paths, name)? }.save(paths, name)?;
        steps.push((&["follows"], Change::Add("sandbox-runtime")));
    }
    edit::apply(paths, name, &steps)?;
    output::message(format_args!("Added {} allowed and {} denied hosts to {name}.", allowed.len(), denied.len()));
    if is_unfiltered {
        output::message(format_args!("Its mode was {} and is now allowlist.", old.mode.as_str()));
    }
    for part in left_out {
        output::warning(format_args!("left out {}", text::line(&part, MAX_SHOWN_CHARS)));
    }
    if files.is_some() {
        granting::offer(sandbox)?;
        granting::tell(name, &sandbox.definition()?);
    }
    rules::warn_of_dead_entries(sandbox, &allow)?;
    put_in_force(sandbox)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_taken_is_reported_and_no_denial_is_dropped() {
        let network = r#""network": {"allowedDomains": ["A.test", "a.test", "no host", 1], "allowLocalBinding": true}"#;
        let imported = parse(&format!(r#"{{{network}, "filesystem": {{}}}}"#)).unwrap();
        assert_eq!(imported.allow, ["a.test".parse().unwrap()]);
        assert_eq!(imported.left_out.len(), 3);
        assert_eq!(parse(&format!(r#"{{"sandbox": {{{network}}}}}"#)).unwrap().allow, imported.allow);
        for bad in
            ["", "[]", "{}", r#"{"network": {"deniedDomains": ["a b"]}}"#, r#"{"network": {"allowedDomains": 1}}"#]
        {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
