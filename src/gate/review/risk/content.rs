//! Risks that lie in what a file holds. The contents come from the box and are hostile.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use serde_json::Value;

use super::{Side, fold, resolve};
use crate::gate::review::{Kind, is_git_name};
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

pub fn is_binary(content: &[u8]) -> bool {
    content.contains(&0)
}

pub(super) fn reasons(project: &Path, path: &Path, before: Option<Side>, after: Side) -> Vec<String> {
    let is_manifest = fold(path).ends_with("package.json");
    let mut reasons = Vec::new();
    if after.kind == Kind::Executable && before.is_none_or(|before| before.kind != Kind::Executable) {
        reasons.push("it is a new executable");
    }
    match after.content {
        None => reasons.push("it is too large to show"),
        Some(target) if after.kind == Kind::Link => {
            reasons.extend(link(project, path, Path::new(OsStr::from_bytes(target))));
            reasons.extend(is_manifest.then_some("its install scripts now come from another file"));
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
        Some(_) => {}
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
