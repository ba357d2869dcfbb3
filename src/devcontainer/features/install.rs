//! The build steps that install features.
//!
//! Reads hostile input: ids, options and variables. None of it may become an instruction of its own.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::Feature;
use crate::definition::devcontainer::json;
use crate::error::{Error, Result};
use crate::host::file;
use crate::text;

const INSTALLER: &str = include_str!("../../../images/install-feature.sh");
const DIRECTORY: &str = "/tmp/dev-container-features";

pub struct Users<'a> {
    /// The image's own `USER`.
    pub image: &'a str,
    pub container: &'a str,
    pub remote: &'a str,
}

/// Writes the files that the [`steps`] copy.
pub fn stage(features: &[Feature], users: &Users, context: &Path) -> Result<()> {
    let write = |name: &str, bytes: &[u8]| file::write_atomic(&context.join(name), bytes, 0o644);
    write("install.sh", INSTALLER.as_bytes())?;
    for (index, feature) in features.iter().enumerate() {
        let mut variables = options_of(feature);
        for (name, user) in [("_CONTAINER_USER", users.container), ("_REMOTE_USER", users.remote)] {
            variables.insert(name.to_owned(), user.split(':').next().unwrap_or_default().to_owned());
        }
        let lines: String =
            variables.iter().map(|(name, value)| format!("{name}={}\n", text::shell_quote(value))).collect();
        write(&format!("{index}.env"), lines.as_bytes())?;
        write(&format!("{index}.id"), text::line(&feature.node.id, 200).as_bytes())?;
        write(&format!("{index}.tar"), &feature.archive)?;
    }
    Ok(())
}

pub fn steps(features: &[Feature], users: &Users) -> Result<String> {
    let mut steps = "USER 0:0\n".to_owned();
    for (index, feature) in features.iter().enumerate() {
        for (name, value) in feature.entries("containerEnv").filter(|(_, value)| !asks_the_host(value)) {
            steps += &env_step(name, &json::plain(value)).map_err(|error| super::about(&feature.node.id, error))?;
        }
        steps +=
            &format!("ADD {index}.tar {DIRECTORY}/{index}/\nCOPY install.sh {index}.env {index}.id {DIRECTORY}/\n");
        steps += &format!("RUN [\"/bin/sh\", \"{DIRECTORY}/install.sh\", \"{index}\"]\n");
    }
    if !users.image.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c)) {
        return Err(Error::new(format!("the image's user '{}' is not a user name", text::line(users.image, 80))));
    }
    Ok(format!("{steps}USER {}\n", users.image))
}

/// Such a value is a request, which only a grant fills.
pub fn asks_the_host(value: &Value) -> bool {
    ["${localEnv:", "${env:"].iter().any(|start| json::plain(value).contains(start))
}

fn options_of(feature: &Feature) -> BTreeMap<String, String> {
    let defaults =
        feature.entries("options").filter_map(|(name, option)| Some((name, json::plain(option.get("default")?))));
    let given = feature.node.options.iter().map(|(name, value)| (name, value.clone()));
    defaults.chain(given).map(|(name, value)| (variable_for(name), value)).collect()
}

fn variable_for(option: &str) -> String {
    let name = option.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
    match name.trim_start_matches(|c: char| !c.is_ascii_alphabetic()) {
        rest if rest == name && !rest.is_empty() => name,
        rest => format!("_{rest}"),
    }
}

/// `$` is left to Podman, since features extend `${PATH}`.
fn env_step(name: &str, value: &str) -> Result<String> {
    if name.is_empty()
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        || value.contains(char::is_control)
    {
        return Err(Error::new(format!("an image cannot hold its variable '{}'", text::line(name, 80))));
    }
    Ok(format!("ENV {name}=\"{}\"\n", value.replace('\\', r"\\").replace('"', "\\\"").replace("${containerEnv:", "${")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_values_stay_what_they_are() {
        assert_eq!(["installZsh", "a-b.c", "3_d", ""].map(variable_for), ["INSTALLZSH", "A_B_C", "_D", "_"]);
        assert_eq!(env_step("A", r#"$B"\"#).unwrap(), "ENV A=\"$B\\\"\\\\\"\n");
        assert!(env_step("A", "\nFROM dir:x").is_err() && env_step("A\nFROM", "").is_err());
    }
}
