//! The lifecycle commands of a box that comes from a `devcontainer.json`.

use super::steps::script;
use super::{Occasion, PER_BUILD, PER_START, Step, Steps};
use crate::definition::devcontainer::settings::{HOOKS, Settings};
use crate::host::file;
use crate::protocol::Run;
use crate::text;

const CHECK_USER: &str = r#"[ "$1" = "$(id -un)" ] || [ "$1" = "$(id -u)" ] ||
    echo "The user $1 cannot be honoured, since the box was not built with it. Commands run as $(id -un).""#;
/// As in other tools, one that fails or never returns keeps nobody out.
const ENTRY_POINT: &str = r#"trap 'exit 0' USR1
sh -c "$1" &
job=$!
sh -c 'for second in 1 2 3 4 5 6 7 8 9 10; do sleep 1; done; kill -USR1 $PPID' >/dev/null 2>&1 &
timer=$!
wait $job || echo "The entry point exited with $?"
kill $timer"#;

pub fn steps(settings: &Settings, base: &Run, occasion: Occasion) -> Steps {
    let mut steps = Steps::default();
    for user in settings.user.iter() {
        let id = format!("{PER_BUILD}user-{}", text::digest(user));
        steps.awaited.push(Step::new(id, None, script(base, CHECK_USER, [user])));
    }
    for (index, command) in settings.entry_points.iter().enumerate() {
        let run = script(&Run { root: settings.starts_as_root, ..base.clone() }, ENTRY_POINT, [command]);
        steps.awaited.push(Step::new(
            format!("{PER_START}entry-{index}-{}", text::digest(command)),
            Some(command),
            run,
        ));
    }
    let awaited_hooks = settings.awaited_hooks.filter(|_| occasion == Occasion::Shell).unwrap_or(HOOKS.len());
    for (number, (hook, commands)) in HOOKS.into_iter().zip(&settings.commands).enumerate() {
        let prefix = match hook {
            "postAttachCommand" if occasion != Occasion::Shell => continue,
            "postAttachCommand" => format!("{PER_START}{}", file::random_hex()),
            "postStartCommand" => PER_START.to_owned(),
            _ => PER_BUILD.to_owned(),
        };
        let list = if number < awaited_hooks { &mut steps.awaited } else { &mut steps.later };
        list.extend(commands.iter().enumerate().map(|(index, command)| {
            let run = Run { command: command.words.iter().map(Into::into).collect(), ..base.clone() };
            Step::new(format!("{prefix}{index}-{}", text::digest(&command.title)), Some(&command.title), run)
        }));
    }
    steps
}
