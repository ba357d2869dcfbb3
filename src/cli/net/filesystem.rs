//! Turns the `filesystem` part of a sandbox-runtime settings file into a definition, which can only ask.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::definition::access::Target;
use crate::definition::host_system::Home;
use crate::definition::project::Mode;
use crate::definition::request::MAX_REQUESTS;
use crate::definition::{Definition, VERSION};
use crate::host::file;
use crate::host::paths::Paths;
use crate::host::ssh_config::glob;

const KEYS: [&str; 4] = ["allowWrite", "allowRead", "denyWrite", "denyRead"];
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The part of a pattern before its first wildcard.
fn fixed_start(pattern: &Path) -> PathBuf {
    pattern.iter().take_while(|part| !part.to_string_lossy().contains(WILDCARDS)).collect()
}

/// Whether a mount of `place` could hold something that the pattern means.
fn may_hold(place: &Path, pattern: &Path) -> bool {
    let parts = |path: &Path| Vec::from_iter(path.iter().map(|part| part.to_string_lossy().into_owned()));
    let (names, wanted) = (parts(place), parts(pattern));
    // What follows a `[` is taken to match.
    let fits = |(name, wanted): (&String, &String)| {
        glob(&wanted.split_once('[').map_or(wanted.clone(), |it| format!("{}*", it.0)), name)
    };
    let is_above = wanted.len() < names.len() && fixed_start(pattern) == pattern;
    pattern.is_absolute() && !is_above && names.iter().zip(&wanted).take_while(|(_, wanted)| *wanted != "**").all(fits)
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
    let mut leave_out = |key: &str, path: &Path, why: &str| {
        let path = if path.as_os_str().is_empty() { ".".into() } else { paths.abbreviate(path) };
        left_out.push(format!("{} in {key}, since {why}", path.display()));
    };
    let is_unwritten =
        |place: &Path| unwritten.iter().any(|it| may_hold(place, it) || (it.is_absolute() && place.starts_with(it)));

    let mut mounts = Vec::new();
    for (place, writable) in written.iter().map(|it| (it, true)).chain(read.iter().map(|it| (it, false))) {
        let spelled = paths.abbreviate(place).display().to_string();
        let why = match place {
            _ if project.is_some_and(|it| it.path == *place) => continue,
            _ if !writable && (written.contains(place) || in_project(place).is_some()) => continue,
            _ if in_project(place).is_some() => "a project is written as a whole, or not at all",
            _ if place.is_relative() => "the box has no project",
            _ if spelled.contains(WILDCARDS) => "a mount has no wildcards",
            _ if place == Path::new("/tmp") || spelled.parse::<Target>().is_err() => "the box has its own",
            _ if unread.iter().any(|it| may_hold(place, it)) || (writable && is_unwritten(place)) => {
                "a mount cannot leave out what is denied"
            }
            _ => {
                mounts.push(json!({ "source": spelled, "target": spelled, "writable": writable }));
                continue;
            }
        };
        leave_out(if writable { "allowWrite" } else { "allowRead" }, place, why);
    }

    let (mut protect, mut mask, mut hide) = (Vec::new(), Vec::new(), Vec::new());
    for (denied, is_read) in unread.iter().map(|it| (it, true)).chain(unwritten.iter().map(|it| (it, false))) {
        let overlaps = |place: &Path| may_hold(place, denied) || place.starts_with(denied);
        let mode = project.filter(|it| overlaps(&it.path)).map(|it| it.mode);
        let can_hide = !paths.user_home.starts_with(denied)
            && !denied.to_string_lossy().contains('[')
            && denied.parent().is_some_and(|above| fixed_start(above) == above);
        let pattern = in_project(denied).filter(|it| it != "/");
        pattern.iter().for_each(|it| if is_read { &mut mask } else { &mut protect }.push(it.clone()));
        let why = match pattern {
            _ if denied.is_relative() => "the box has no project",
            Some(_) if is_read && mode == Some(Mode::Review) => "a private copy has all that git tracks",
            Some(_) => continue,
            None if definition.mounts.iter().any(|it| overlaps(&it.source) && (is_read || it.writable)) => {
                "the box has a mount there"
            }
            None if mode.is_some_and(|mode| is_read || mode == Mode::Shared) => "the box has its project there",
            // Otherwise the box has nothing there, and writes nothing.
            None if !is_read || !definition.host_system => continue,
            None if can_hide => {
                hide.push(denied);
                continue;
            }
            None if definition.home == Home::Own && denied.starts_with(&paths.user_home) => continue,
            None => "`hide` cannot spell that",
        };
        leave_out(if is_read { "denyRead" } else { "denyWrite" }, denied, why);
    }
    let is_written =
        |path: &PathBuf| written.contains(path) && !unwritten.iter().any(|it| it.is_absolute() && path.starts_with(it));
    let mode =
        if project.is_some_and(|it| it.mode != Mode::Shared && is_written(&it.path)) { "shared" } else { "review" };
    let project = json!({ "mode": mode, "protect": protect, "mask": mask });
    let keys = json!({ "version": VERSION, "mounts": mounts, "hide": hide, "project": project });
    let text = serde_yaml::to_string(&keys).map_err(|error| error.to_string())?;
    Definition::keys_of(&text, "filesystem".as_ref()).map(|_| text).map_err(|error| error.cause)
}
