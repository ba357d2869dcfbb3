//! Risks that lie in what a file holds. The contents come from the box and are hostile.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use serde_json::Value;

use super::{Side, fold, resolve};
use crate::project::{Kind, is_git_name};
use crate::text;

/// What npm, yarn and pnpm run by themselves, each also with `pre` and `post` before it.
const LIFECYCLE_SCRIPTS: [&str; 9] = [
    "install",
    "uninstall",
    "prepare",
    "prepublish",
    "prepublishOnly",
    "pack",
    "dependencies",
    "version",
    "pnpm:devPreinstall",
];
/// Keys of package.json from which hook managers and package managers take commands.
const COMMAND_KEYS: [&str; 7] =
    ["husky", "simple-git-hooks", "lint-staged", "gitHooks", "pre-commit", "packageManager", "pnpm"];
/// TOML manifests, and the keys in each that choose what a build, or an editor's analysis, runs.
const BUILD_KEYS: [(&str, &[&str]); 2] = [
    (
        "cargo.toml",
        &["package.build", "package.links", "project.build", "project.links", "lib.proc-macro", "lib.proc_macro"],
    ),
    ("pyproject.toml", &["build-system.build-backend", "build-system.backend-path"]),
];

pub fn is_binary(content: &[u8]) -> bool {
    content.contains(&0)
}

pub(super) fn is_manifest(folded: &Path) -> bool {
    folded.ends_with("package.json") || BUILD_KEYS.iter().any(|(name, _)| folded.ends_with(name))
}

pub(super) fn reasons(project: &Path, path: &Path, before: Option<Side>, after: Side) -> Vec<String> {
    let is_manifest = fold(path).ends_with("package.json");
    let build_keys = BUILD_KEYS.iter().find(|(name, _)| fold(path).ends_with(name)).map(|(_, keys)| *keys);
    let mut reasons = Vec::new();
    if after.kind == Kind::Executable && before.is_none_or(|before| before.kind != Kind::Executable) {
        reasons.push("it is a new executable");
    }
    match after.content {
        None => reasons.push("it is too large to show"),
        Some(target) if after.kind == Kind::Link => {
            reasons.extend(link(project, path, Path::new(OsStr::from_bytes(target))));
            reasons.extend(is_manifest.then_some("its install scripts now come from another file"));
            reasons.extend(build_keys.map(|_| "its build settings now come from another file"));
        }
        Some(content) if is_binary(content) => reasons.push("it is binary, so it cannot be shown"),
        Some(content) if is_manifest => {
            let old = before.and_then(|side| commands(side.content?)).unwrap_or_default();
            reasons.extend(match commands(content) {
                None => Some("it is not JSON, so its install scripts cannot be checked"),
                Some(new) => {
                    new.iter().any(|command| !old.contains(command)).then_some("its install scripts or hooks changed")
                }
            });
        }
        Some(content) => reasons.extend(build_keys.and_then(|keys| build_change(keys, before, content))),
    }
    reasons.into_iter().map(str::to_owned).collect()
}

fn link(project: &Path, path: &Path, target: &Path) -> Option<&'static str> {
    let climbs = target.components().take_while(|part| !matches!(part, Component::Normal(_)));
    let height = climbs.filter(|part| *part == Component::ParentDir).count();
    let resolved = resolve(&project.join(path.parent()?).join(target));
    if target.is_absolute() || height >= path.components().count() || !resolved.starts_with(project) {
        Some("it is a link that leaves the project")
    } else if target.iter().chain(resolved.strip_prefix(project).ok()?).any(is_git_name) {
        Some("it is a link into .git")
    } else if target.components().filter(|part| *part == Component::ParentDir).count() > height {
        // After a name that is itself a link, `..` leads anywhere.
        Some("it is a link that may leave the project")
    } else {
        None
    }
}

fn commands(manifest: &[u8]) -> Option<Vec<(String, Value)>> {
    let manifest: Value = serde_json::from_str(&text::decode(manifest)?).ok()?;
    let scripts = manifest["scripts"].as_object().into_iter().flatten().filter(|(name, _)| {
        let stems = [Some(name.as_str()), name.strip_prefix("pre"), name.strip_prefix("post")];
        stems.into_iter().flatten().any(|stem| LIFECYCLE_SCRIPTS.contains(&stem))
    });
    let others = manifest.as_object()?.iter().filter(|(key, _)| COMMAND_KEYS.contains(&key.as_str()));
    // A lifecycle script can run any other.
    let has_lifecycle = scripts.count() > 0;
    let scripts = manifest["scripts"].as_object().into_iter().flatten().filter(|_| has_lifecycle);
    Some(scripts.chain(others).map(|(name, value)| (name.clone(), value.clone())).collect())
}

/// A removed key counts too: without `build = false`, Cargo runs a `build.rs` that was idle.
fn build_change(keys: &[&str], before: Option<Side>, content: &[u8]) -> Option<&'static str> {
    let old = before.and_then(|side| build_settings(keys, side.content?)).unwrap_or_default();
    match build_settings(keys, content) {
        None => Some("it is not TOML, so its build settings cannot be checked"),
        Some(new) => (new != old).then_some("it changes which code a build runs"),
    }
}

fn build_settings<'a>(keys: &[&'a str], manifest: &[u8]) -> Option<Vec<(&'a str, toml::Value)>> {
    let manifest = toml::Value::Table(text::decode(manifest)?.parse().ok()?);
    let get = |key: &'a str| Some((key, key.split('.').try_fold(&manifest, |table, part| table.get(part))?.clone()));
    // Cargo's other way to declare a macro crate.
    let crate_types = ["lib.crate-type", "lib.crate_type"].into_iter().filter_map(get).filter(|(_, types)| {
        types.as_array().is_some_and(|types| types.iter().any(|it| it.as_str() == Some("proc-macro")))
    });
    Some(keys.iter().copied().filter_map(get).chain(crate_types).collect())
}
