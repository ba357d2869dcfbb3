//! Reads hostile input: brings a service of a Compose file into one spelling, in which files can be merged.
//!
//! Variables are filled in, paths are full, and lists that have keys become objects.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::variables::Scope;
use crate::definition::devcontainer::{Object, json};
use crate::error::Result;
use crate::host::file;

/// What replaces an earlier value, where other lists add to it.
const WHOLE: [&str; 3] = ["command", "entrypoint", "test"];

pub fn merge(into: &mut Value, later: Value) {
    match (into, later) {
        (Value::Object(into), Value::Object(later)) => {
            for (key, value) in later {
                let place = into.entry(&key).or_insert(Value::Null);
                if WHOLE.contains(&&*key) { *place = value } else { merge(place, value) }
            }
        }
        (Value::Array(into), Value::Array(later)) => into.extend(later),
        (_, Value::Null) => {}
        (into, later) => *into = later,
    }
}

pub fn fill(value: &mut Value, scope: &mut Scope) -> Result<()> {
    scope.budget.spend(8)?;
    match value {
        Value::String(text) => scope.fill(text).map(|filled| *text = filled),
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill(item, scope)),
        Value::Object(map) => {
            map.iter_mut().try_for_each(|(key, it)| scope.budget.spend(key.len()).and(fill(it, scope)))
        }
        _ => Ok(()),
    }
}

pub fn full(directory: &Path, written: &str) -> PathBuf {
    file::tidied(&if written.starts_with('~') { written.into() } else { directory.join(written) })
}

fn full_text(directory: &Path, written: &Value) -> Value {
    full(directory, &json::plain(written)).to_string_lossy().into()
}

/// A name with no value stands for a variable.
fn pairs(value: &Value, scope: &mut Scope) -> Result<Value> {
    let split = |item: String| match item.split_once('=') {
        Some((name, value)) => (name.to_owned(), value.into()),
        None => (item, Value::Null),
    };
    let listed = || json::items(Some(value)).iter().map(json::plain).map(split).collect();
    let filled = |(name, value): (String, Value)| {
        let value = if value.is_null() { scope.get(&name).transpose()? } else { Ok(json::plain(&value)) };
        Some(value.map(|value| (name, value)))
    };
    value.as_object().cloned().unwrap_or_else(listed).into_iter().filter_map(filled).collect()
}

fn by_name(value: &Value) -> Value {
    let listed = || json::items(Some(value)).iter().map(|name| (json::plain(name), json!({}))).collect();
    if value.is_object() { value.clone() } else { listed() }
}

fn volume(written: &Value, directory: &Path) -> (String, Value) {
    let field = |key: &str| written.get(key).map(json::plain).unwrap_or_default();
    let short = json::plain(written);
    let (source, target, is_readonly) = match short.split(':').collect::<Vec<_>>()[..] {
        _ if written.is_object() => (field("source"), field("target"), field("read_only") == "true"),
        [source, target, ref options @ ..] => {
            (source.into(), target.into(), options.iter().any(|it| it.split(',').any(|it| it == "ro")))
        }
        _ => (String::new(), short.clone(), false),
    };
    let usual = if source.starts_with(['.', '/', '~']) { "bind" } else { "volume" };
    let kind = written.get("type").map_or(usual.to_owned(), json::plain);
    let source = if kind == "bind" { full_text(directory, &source.into()) } else { source.into() };
    (
        file::tidied(target.as_ref()).to_string_lossy().into(),
        json!({ "type": kind, "source": source, "ro": is_readonly }),
    )
}

/// A secret or a config that is a file becomes a mount of that file.
fn file_mount(
    written: &Value,
    known: &Value,
    usual: &str,
    directory: &Path,
    scope: &mut Scope,
) -> Option<Result<(String, Value)>> {
    let name = json::plain(written.get("source").unwrap_or(written));
    let target = Path::new(usual).join(written.get("target").map_or(name.clone(), json::plain));
    let mount = |source: String| json!({ "type": "bind", "source": full_text(directory, &source.into()), "ro": true });
    Some(scope.fill(known.get(&name)?["file"].as_str()?).map(|source| (target.to_string_lossy().into(), mount(source))))
}

/// `file` is the whole file, and its relative paths start at `directory`.
pub fn unify(service: &mut Object, file: &Value, directory: &Path, scope: &mut Scope) -> Result<()> {
    let paths: usize = ["volumes", "env_file", "secrets", "configs", "build"]
        .map(|key| json::items(service.get(key)).len())
        .iter()
        .sum();
    scope.budget.spend(paths.saturating_mul(directory.as_os_str().len()))?;
    for (key, value) in service.iter_mut().filter(|(_, value)| !value.is_null()) {
        let items = json::items(Some(value)).iter();
        *value = match key.as_str() {
            "environment" => pairs(value, scope)?,
            "depends_on" | "networks" => by_name(value),
            "volumes" => items.map(|it| volume(it, directory)).collect(),
            "env_file" => items.map(|it| full_text(directory, it.get("path").unwrap_or(it))).collect(),
            "ports" => {
                let long = |it: &Value| {
                    let (target, protocol) = (it.get("target")?, it["protocol"].as_str().unwrap_or("tcp"));
                    Some(format!(
                        "{}:{}/{protocol}",
                        json::plain(it.get("published").unwrap_or(target)),
                        json::plain(target)
                    ))
                };
                items.map(|it| long(it).unwrap_or_else(|| json::plain(it))).collect()
            }
            "build" => {
                let mut build =
                    value.as_object().cloned().unwrap_or(Object::from_iter([("context".into(), value.clone())]));
                build.entry("context").and_modify(|context| *context = full_text(directory, context));
                build.get_mut("args").into_iter().try_for_each(|args| pairs(args, scope).map(|all| *args = all))?;
                // For the case that no file names a context.
                build.insert("directory".into(), directory.to_string_lossy().into());
                build.into()
            }
            _ => continue,
        };
    }
    for (key, usual) in [("secrets", "/run/secrets"), ("configs", "/")] {
        let mounts = json::items(service.get(key)).iter().map(|it| file_mount(it, &file[key], usual, directory, scope));
        if let Some(mounts) =
            mounts.collect::<Option<Result<Object>>>().transpose()?.filter(|mounts| !mounts.is_empty())
        {
            service.remove(key);
            merge(service.entry("volumes").or_insert(Value::Null), mounts.into());
        }
    }
    Ok(())
}
