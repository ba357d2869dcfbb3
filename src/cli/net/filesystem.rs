//! Turns the `filesystem` part of a sandbox-runtime settings file into a definition, which can only ask.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::definition::access::Target;
use crate::definition::project::Mode;
use crate::definition::request::MAX_REQUESTS;
use crate::definition::{Definition, VERSION};
use crate::host::file;
use crate::host::paths::Paths;

const KEYS: [&str; 4] = ["allowWrite", "allowRead", "denyWrite", "denyRead"];
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The part of a pattern before its first wildcard.
fn fixed_start(pattern: &Path) -> PathBuf {
    pattern.iter().take_while(|part| !part.to_string_lossy().contains(WILDCARDS)).collect()
}

/// Whether a mount of `place` could hold something that the pattern means.
fn may_hold(place: &Path, pattern: &Path) -> bool {
    let start = fixed_start(pattern);
    start.starts_with(place) || (start != pattern && place.starts_with(start))
}

/// Says in `left_out` what no key of ours can mean. No mount is asked for that a denial would have to make a hole in.
pub fn translate(
    part: &Value,
    paths: &Paths,
    definition: &Definition,
    left_out: &mut Vec<String>,
) -> Result<String, String> {
    let others = part.as_object().into_iter().flatten().filter(|(key, _)| !KEYS.contains(&key.as_str()));
    left_out.extend(others.map(|(key, _)| format!("filesystem.{key}")));
    let project = definition.project.as_ref();
    let list = |key: &str| -> Result<Vec<PathBuf>, String> {
        let entries: Option<Vec<String>> =
            serde_json::from_value(part[key].clone()).map_err(|_| format!("`{key}` is not a list of paths"))?;
        let entries = entries.unwrap_or_default();
        if entries.len() > MAX_REQUESTS || entries.iter().any(|entry| entry.contains(char::is_control)) {
            return Err(format!("`{key}` has over {MAX_REQUESTS} paths, or one with a control character"));
        }
        // A relative path starts where the command runs.
        let full = |entry: &String| {
            project.map_or(Path::new(""), |it| &it.path).join(paths.expand(entry.trim_end_matches("/**").as_ref()))
        };
        Ok(entries.iter().map(|entry| file::tidied(&full(entry))).collect())
    };
    let [written, read, unwritten, unread] = KEYS.map(list);
    let (written, read, unwritten, unread) = (written?, read?, unwritten?, unread?);
    let in_project = |path: &Path| Some(format!("/{}", path.strip_prefix(&project?.path).ok()?.display()));

    let mut mounts = Vec::new();
    for (place, writable) in written.iter().map(|it| (it, true)).chain(read.iter().map(|it| (it, false))) {
        let spelled = paths.abbreviate(place).display().to_string();
        let mut denials = unread.iter().chain(unwritten.iter().filter(|_| writable));
        let why = match place {
            _ if project.is_some_and(|it| it.path == *place)
                || (!writable && (written.contains(place) || in_project(place).is_some())) =>
            {
                continue;
            }
            _ if in_project(place).is_some() => "a project is written as a whole, or not at all",
            _ if place.is_relative() => "the box has no project",
            _ if spelled.contains(WILDCARDS) => "a mount has no wildcards",
            _ if place == Path::new("/tmp") || spelled.parse::<Target>().is_err() => "the box has its own",
            _ if denials.any(|denied| may_hold(place, denied)) => "a mount cannot leave out what is denied in it",
            _ => {
                mounts.push(json!({ "source": spelled, "target": spelled, "writable": writable }));
                continue;
            }
        };
        left_out.push(format!("{spelled} in filesystem, since {why}"));
    }

    let patterns = |all: &[PathBuf]| Vec::from_iter(all.iter().filter_map(|it| in_project(it)).filter(|it| it != "/"));
    let (protect, mask) = (patterns(&unwritten), patterns(&unread));
    if !mask.is_empty() && project.is_some_and(|it| it.mode == Mode::Review) {
        left_out.push(format!(
            "{} in denyRead while the box is in review mode, whose copy has all that git tracks",
            mask.join(", ")
        ));
    }
    let is_shared = project.is_some_and(|it| it.mode != Mode::Shared && written.contains(&it.path));
    // Other boxes have nothing of the host's to hide.
    let outside = unread.iter().filter(|it| definition.host_system && it.is_absolute() && in_project(it).is_none());
    let (hide, vague): (Vec<&PathBuf>, Vec<&PathBuf>) = outside.partition(|it| {
        !paths.user_home.starts_with(it) && it.parent().is_some_and(|above| fixed_start(above) == above)
    });
    if definition.home == crate::definition::host_system::Home::Overlay {
        left_out
            .extend(vague.iter().map(|it| format!("{} in denyRead, which `home: overlay` cannot hide", it.display())));
    }
    let project = json!({ "mode": if is_shared { "shared" } else { "review" }, "protect": protect, "mask": mask });
    let keys = json!({ "version": VERSION, "mounts": mounts, "hide": hide, "project": project });
    let text = serde_yaml::to_string(&keys).map_err(|error| error.to_string())?;
    Definition::keys_of(&text, "filesystem".as_ref()).map(|_| text).map_err(|error| error.cause)
}
