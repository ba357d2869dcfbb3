//! Reads hostile input: the text of a `devcontainer.json`.

use std::collections::BTreeMap;
use std::path::Path;

use jsonc_parser::ParseOptions;
use serde_json::Value;

use super::Object;
use crate::error::{Error, Result};
use crate::text;

const TEMPLATE_OPTION: &str = "${templateOption:";
/// Elsewhere, braces are likelier to belong to a command or an editor's setting.
const NEVER_WITH_BRACES: [&str; 6] = ["name", "image", "build", "dockerFile", "features", "workspaceFolder"];

pub fn parse(text: &str, path: &Path) -> Result<Object> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let template = |mark: &str| {
        let line = text.lines().position(|line| line.contains(mark)).unwrap_or(0) + 1;
        Error::new(format!("{}:{line}: this is an unfilled template: it still holds `{mark}`", path.display()))
            .hint("apply the template, or put values in place of its placeholders")
    };
    let config = match jsonc_parser::parse_to_serde_value(text, &options) {
        Ok(Value::Object(config)) => config,
        Ok(_) => return Err(Error::new(format!("{}:1: the file does not hold a JSON object", path.display()))),
        Err(error) => {
            let line = text.lines().nth(error.line_display().saturating_sub(1)).unwrap_or_default();
            return Err(match [TEMPLATE_OPTION, "{{", "{%"].into_iter().find(|mark| line.contains(mark)) {
                Some(mark) => template(mark),
                None => Error::new(format!("{}:{}: {}", path.display(), error.line_display(), error.kind())),
            });
        }
    };
    for (key, value) in &config {
        let value = value.to_string();
        let braces = value.find("{{").filter(|_| NEVER_WITH_BRACES.contains(&key.as_str()));
        if let Some(at) = value.find(TEMPLATE_OPTION).or(braces) {
            return Err(template(value[at..].split_inclusive('}').next().unwrap_or_default()));
        }
    }
    Ok(config)
}

/// A string as it is, and any other value as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The items of an array, or a lone value.
pub fn items(value: Option<&Value>) -> &[Value] {
    match value {
        None | Some(Value::Null) => &[],
        Some(Value::Array(items)) => items,
        Some(one) => std::slice::from_ref(one),
    }
}

/// Names and values, from an object or from a list of `NAME=VALUE`. A bare name means the host's value.
pub fn pairs(value: Option<&Value>) -> Vec<(String, String)> {
    let of_host = |name: &str| (name.to_owned(), format!("${{localEnv:{name}}}"));
    let from_entry = |(name, value): (&String, &Value)| match value {
        Value::Null => of_host(name),
        value => (name.clone(), plain(value)),
    };
    let from_item = |item: String| item.split_once('=').map_or_else(|| of_host(&item), |(a, b)| (a.into(), b.into()));
    match value {
        Some(Value::Object(map)) => map.iter().map(from_entry).collect(),
        other => items(other).iter().map(plain).map(from_item).collect(),
    }
}

/// A feature's options. A lone string is its version.
pub fn options(value: &Value) -> BTreeMap<String, String> {
    let version = value.as_str().map(|version| ("version".to_owned(), version.to_owned()));
    value.as_object().into_iter().flatten().map(|(name, it)| (name.clone(), plain(it))).chain(version).collect()
}

pub fn build_arguments(value: Option<&Value>) -> Result<Vec<(String, String)>> {
    let arguments = pairs(value);
    match arguments.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
        Some((name, _)) => Err(Error::new(format!("'{}' is not the name of a build argument", text::line(name, 200)))),
        None => Ok(arguments),
    }
}
