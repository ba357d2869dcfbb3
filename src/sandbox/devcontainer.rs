//! The lifecycle commands of a box that comes from a `devcontainer.json`.

use std::ffi::OsString;

use super::setup::{MAX_TITLE_CHARS, Step};
use crate::definition::devcontainer::settings::{HOOKS, Settings};
use crate::host::file;
use crate::protocol::Run;
use crate::text;

/// Steps whose ids start so are forgotten at each build, and at each start.
pub const PER_BUILD: &str = "created-";
pub const PER_START: &str = "started-";
const CHECK_USER: &str = r#"[ "$1" = "$(id -un)" ] || [ "$1" = "$(id -u)" ] ||
    echo "The user $1 cannot be honoured: a box runs as uid 1000, here $(id -un), or as root.""#;

pub fn steps(settings: &Settings, env: &[(OsString, OsString)], is_attaching: bool) -> Vec<Step> {
    let run = |words: &[&str]| Run {
        directory: Some(settings.workspace.clone().into()),
        imported: settings.env.clone(),
        root: settings.wants_root(),
        env: env.to_vec(),
        ..Run::of(words)
    };
    let mut steps = Vec::from_iter(settings.user.iter().map(|user| Step {
        id: format!("{PER_BUILD}user-{}", text::digest(user)),
        title: "checking the user".to_owned(),
        is_announced: false,
        run: run(&["/bin/sh", "-c", CHECK_USER, "sh", user]),
    }));
    for (hook, commands) in HOOKS.into_iter().zip(&settings.commands) {
        let prefix = match hook {
            "postAttachCommand" if !is_attaching => continue,
            "postAttachCommand" => format!("{PER_START}{}", file::random_hex()),
            "postStartCommand" => PER_START.to_owned(),
            _ => PER_BUILD.to_owned(),
        };
        steps.extend(commands.iter().enumerate().map(|(index, command)| Step {
            id: format!("{prefix}{index}-{}", text::digest(&command.title)),
            title: text::line(&command.title, MAX_TITLE_CHARS),
            is_announced: true,
            run: run(&command.words.iter().map(String::as_str).collect::<Vec<_>>()),
        }));
    }
    steps
}
