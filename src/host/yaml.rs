//! Reads the YAML files that people write, with errors that give the file, the line and the fix.

use std::fmt;
use std::path::Path;

use serde::de::{self, DeserializeOwned, Visitor};

use super::{versioned, yaml_limits};
use crate::error::{Context, Error, Result};
use crate::{name, text};

/// For a file that is not ours. The error says only what the parser does.
pub fn read<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    yaml_limits::ensure_within(text, path)?;
    serde_yaml::from_str(text).context(path.display())
}

pub fn parse<T: DeserializeOwned>(text: &str, path: &Path, newest: u32) -> Result<T> {
    yaml_limits::ensure_within(text, path)?;
    let explain = |error: serde_yaml::Error| explain(&error, path);
    versioned::load(path, serde_yaml::from_str(text).map_err(explain)?, newest, |_| {
        serde_yaml::from_str(text).map_err(explain)
    })
}

fn explain(error: &serde_yaml::Error, path: &Path) -> Error {
    let mut message = text::line(&error.to_string(), 1024);
    let line = error.location().map_or(1, |at| {
        message = message.replacen(&format!(" at line {} column {}", at.line(), at.column()), "", 1);
        at.line()
    });
    let place = format!("{}:{line}", path.display());
    let message = message.replace("unknown field", "unknown key").replace("unknown variant", "unknown value");
    let message = message.replace("missing field", "missing key").replace("duplicate field", "duplicate key");
    if let Some((found, expected)) = message.split_once(", expected ") {
        let wrong = found.rsplit(['`', '"']).nth(1).unwrap_or_default();
        let choices: Vec<&str> = match expected {
            "a boolean" => vec!["true", "false"],
            _ => expected.split('`').skip(1).step_by(2).collect(),
        };
        if found.contains("unknown ") || expected == "a boolean" {
            return Error::new(format!("{place}: {}", plain_finding(found))).hint(suggest(wrong, &choices));
        }
        if found.contains("invalid ") {
            return Error::new(format!("{place}: {}", plain_finding(found))).hint(plain_wish(expected));
        }
    }
    Error::new(format!("{place}: {message}"))
}

/// Rewords what the parser has found, as in `ports: invalid type: integer `80``.
fn plain_finding(found: &str) -> String {
    let Some((key, what)) = found.split_once("invalid type: ").or(found.split_once("invalid value: ")) else {
        return found.to_owned();
    };
    let what = match what.find(['`', '"']) {
        Some(at) => &what[at..],
        None if what.starts_with("sequence") => "a list",
        None if what.starts_with("map") => "a group of keys",
        None if what.starts_with("enum") => "a value with a `!` tag",
        None => "an empty value",
    };
    format!("{key}{what} does not fit here")
}

/// Rewords what the parser has expected, where that names a type.
fn plain_wish(expected: &str) -> String {
    let wish = match expected {
        "a sequence" => "a list, as in [a, b]",
        "a string" | "path string" => "a single value",
        "a map" => "keys with their values, as in { key: value }",
        _ if expected.starts_with("struct ") => "keys with their values, as in { key: value }",
        _ if expected.contains("u32") => "a whole number of 1 or more",
        _ if expected.starts_with("a YAML tag") || expected.starts_with("enum ") => "a single word",
        plain => plain,
    };
    format!("write {wish}")
}

pub fn suggest(wrong: &str, choices: &[&str]) -> String {
    match name::nearest(wrong, choices.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}

/// `value` as a scalar on one line that reads back unchanged.
pub fn quote(value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:@~".contains(c))
        && serde_yaml::from_str::<serde_yaml::Value>(value).is_ok_and(|read| read.as_str() == Some(value));
    if is_plain {
        return value.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if text::is_deceptive(c) || matches!(c, '\u{fffe}' | '\u{ffff}') => format!("\\U{:08x}", u32::from(c)),
        c => c.to_string(),
    };
    format!("\"{}\"", value.chars().map(escape).collect::<String>())
}

pub fn path_text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::new(format!("the path {} is not UTF-8", path.display())).hint("rename it"))
}

/// Checks a scalar while it is read, so that a refusal carries the scalar's own line.
pub struct Checked<T>(pub fn(&str) -> Result<T>);

impl<T> Visitor<'_> for Checked<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

/// Implements `FromStr` and `Deserialize` from one checking function.
macro_rules! checked_scalar {
    ($type:ty, $check:expr) => {
        impl std::str::FromStr for $type {
            type Err = $crate::error::Error;
            fn from_str(text: &str) -> $crate::error::Result<Self> {
                let check: fn(&str) -> $crate::error::Result<Self> = $check;
                check(text)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> std::result::Result<Self, D::Error> {
                reader.deserialize_str($crate::host::yaml::Checked(str::parse))
            }
        }
    };
}
pub(crate) use checked_scalar;
