//! Reads hostile input: Compose files. They are never run; one service gives its image or build.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::definition::devcontainer::stored::Stored;
use crate::definition::devcontainer::{Object, json, variables};
use crate::error::{Context, Error, Result};
use crate::project::View;

const MAX_COMPOSE_FILES: usize = 16;

/// The service's source as a `devcontainer.json` would spell it, and the folder that its paths start from.
pub fn service(copy: &mut Stored, view: &View) -> Result<(Value, PathBuf)> {
    let config = copy.config.clone();
    let wanted = config.get("service").and_then(Value::as_str);
    let wanted = wanted.ok_or_else(|| Error::new("`dockerComposeFile` needs a `service`"))?;
    let files = json::items(config.get("dockerComposeFile"));
    let files: Vec<PathBuf> = files.iter().map(|file| copy.folder().join(json::plain(file))).collect();
    if files.len() > MAX_COMPOSE_FILES {
        return Err(Error::new(format!("it names more than {MAX_COMPOSE_FILES} Compose files")));
    }
    let (mut service, mut names) = (Value::Null, BTreeSet::new());
    for file in &files {
        let text = super::keep(copy, view, file, "the Compose file")?;
        let mut yaml: serde_yaml::Value = crate::host::yaml::read(&text, file)?;
        yaml.apply_merge().context(file.display())?;
        let services = serde_json::to_value(&yaml["services"]).context(file.display())?;
        names.extend(services.as_object().into_iter().flat_map(Object::keys).cloned());
        merge(&mut service, &services[wanted]);
    }
    if !names.remove(wanted) {
        return Err(Error::new(format!("the Compose file has no service '{wanted}'")));
    }
    let others = if names.is_empty() { "none".to_owned() } else { Vec::from_iter(names).join(", ") };
    copy.notes.push(format!("Compose is not run: the box is service {wanted}; other services left out: {others}"));
    for (key, value) in service.as_object().into_iter().flatten() {
        let (key, value) = match key.as_str() {
            "image" | "build" => continue,
            "environment" => ("containerEnv", filled_pairs(Some(value))),
            "user" => ("containerUser", value.clone()),
            "ports" => ("appPort", value.clone()),
            "privileged" => ("privileged", value.clone()),
            "cap_add" => ("capAdd", value.clone()),
            "security_opt" => ("securityOpt", value.clone()),
            _ => {
                copy.notes.push(format!("left out of service {wanted}: {key}: {value}"));
                continue;
            }
        };
        copy.service.insert(key.to_owned(), value);
    }
    let folder = files.first().and_then(|file| file.parent()).map_or_else(|| copy.folder(), PathBuf::from);
    let build = &service["build"];
    let text = |value: &Value| value.as_str().map(with_defaults);
    if build.is_null() {
        let image = text(&service["image"]);
        let image = image.ok_or_else(|| Error::new(format!("the service '{wanted}' has no `image` or `build`")))?;
        return Ok((json!({ "image": image }), folder));
    }
    let context = text(build).or_else(|| text(&build["context"])).unwrap_or_default();
    let dockerfile = text(&build["dockerfile"]).unwrap_or_else(|| "Dockerfile".to_owned());
    let build = json!({ "dockerfile": dockerfile, "args": filled_pairs(build.get("args")), "target": build["target"] });
    Ok((json!({ "build": build }), folder.join(context)))
}

fn merge(into: &mut Value, later: &Value) {
    match (into, later) {
        (_, Value::Null) => {}
        (Value::Object(into), Value::Object(later)) => {
            later.iter().for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(into), Value::Array(later)) => into.extend_from_slice(later),
        (into, later) => *into = later.clone(),
    }
}

fn filled_pairs(value: Option<&Value>) -> Value {
    json::pairs(value).into_iter().map(|(name, value)| (name, with_defaults(&value))).collect()
}

/// Compose's `${NAME:-default}` reads the host's environment, so it becomes a request like any other.
fn with_defaults(text: &str) -> String {
    variables::replace(text, |variable| {
        let variable = variable.trim_start_matches("localEnv:");
        let (name, default) = variable.split_once('-').unwrap_or((variable, ""));
        format!("${{localEnv:{}:{default}}}", name.trim_end_matches(':'))
    })
}
