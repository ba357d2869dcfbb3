//! Which steps a definition asks for, and their order.

use std::ffi::OsString;

use super::{PER_BUILD, PER_START, PREP_HOME_ID, Step, devcontainer, dotfiles, tools};
use crate::definition::personal::Shell;
use crate::definition::software::Script;
use crate::definition::{Definition, Source};
use crate::image::INSTALLER;
use crate::net::proxy;
use crate::protocol::Run;
use crate::sandbox::Sandbox;
use crate::text;

/// What Litterbox 0.5 does for its Dockerfiles.
const PREP_HOME: &str = r#"[ -e .home-built ] || [ ! -e /prep-home.sh ] || {
    echo "Running /prep-home.sh"
    if [ -x /prep-home.sh ]; then /prep-home.sh; else sh /prep-home.sh; fi && : >.home-built
}"#;
/// Not a part of the build: a box whose image cannot get the shell must still open.
const INSTALL_SHELL: &str = r#"command -v "$1" >/dev/null || {
    echo "Installing $1"
    sh -c "$2" sh "${1##*/}" >/dev/null || echo "The box has no $1, and uses its usual shell until you install that."
}"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Command,
    /// On a terminal.
    Shell,
    /// `build --refresh`
    Upgrade,
    /// Ahead of a command, and without the scripts. What fails is tried again, and is an error then.
    Tools,
}

#[derive(Default)]
pub struct Steps {
    pub awaited: Vec<Step>,
    /// What a dev container's `waitFor` leaves to the background.
    pub later: Vec<Step>,
}

impl Steps {
    /// `base` is how the user's own command runs.
    pub fn of(sandbox: &Sandbox, definition: &Definition, base: &Run, occasion: Occasion) -> Self {
        let workspace = definition.imported.as_ref().map(|settings| &settings.workspace);
        let project = workspace.or(definition.project.as_ref().map(|project| &project.path));
        let in_project = Run { directory: project.map(Into::into), ..base.clone() };
        let as_user = Run {
            env: base.env.clone(),
            has_tools: base.has_tools,
            shell: base.shell.clone(),
            path: base.path.clone(),
            ..Run::default()
        };
        let mut awaited = Vec::new();
        if matches!(definition.source(), Source::Containerfile(_)) {
            awaited.push(Step::new(PREP_HOME_ID.to_owned(), None, script(&as_user, PREP_HOME, [])));
        }
        // A throwaway box would install them anew each time.
        if let Some(Shell(shell)) =
            definition.shell.as_ref().filter(|_| !sandbox.name.is_throwaway() && !definition.host_system)
        {
            let run = script(&for_root(definition, base), INSTALL_SHELL, [shell, INSTALLER]);
            awaited.push(Step::new(format!("{PER_BUILD}shell-{}", text::digest(shell)), None, run));
        }
        let dotfiles = dotfiles::step(sandbox, definition, base).filter(|_| !sandbox.name.is_throwaway());
        awaited.extend(dotfiles.map(|step| Step { is_optional: true, ..step }));
        // A script must not go on with another version of its language.
        let tools = tools::step(sandbox, definition, &in_project, occasion);
        awaited.extend(
            tools.map(|step| Step { is_optional: matches!(occasion, Occasion::Shell | Occasion::Tools), ..step }),
        );
        if matches!(occasion, Occasion::Upgrade | Occasion::Tools) {
            return Self { awaited, later: Vec::new() };
        }
        let hooks =
            definition.imported.as_ref().map(|it| devcontainer::steps(it, &in_project, occasion)).unwrap_or_default();
        awaited.extend(hooks.awaited);
        awaited.extend(scripts("setup-", &definition.setup, &as_user));
        awaited.extend(scripts("team-", &definition.followed.team_setup, &in_project));
        awaited.extend(scripts(&format!("{PER_START}own-"), &definition.on_start, &in_project));
        Self { awaited, later: hooks.later }
    }
}

/// With none of the variables, such as PATH, by which a team's file or the box's user could choose what root runs.
fn for_root(definition: &Definition, base: &Run) -> Run {
    let is_proxy = |name: &OsString| proxy::VARIABLES.iter().any(|it| name.eq_ignore_ascii_case(it));
    let proxies = base.env.iter().filter(|(name, _)| is_proxy(name)).cloned();
    let trust = definition.corporate_network().certificate_variables().into_iter();
    Run {
        root: true,
        env: trust.map(|(name, value)| (name.into(), value.into())).chain(proxies).collect(),
        ..Run::default()
    }
}

pub(super) fn script<const N: usize>(base: &Run, script: &str, arguments: [&str; N]) -> Run {
    let words = ["/bin/sh", "-ec", script].into_iter().chain((N > 0).then_some("sh")).chain(arguments);
    Run { command: words.map(Into::into).collect(), ..base.clone() }
}

fn scripts(id_start: &str, all: &[Script], base: &Run) -> Vec<Step> {
    let step = |(index, Script(text)): (usize, &Script)| {
        let repeats = all[..index].iter().filter(|earlier| earlier.0 == *text).count();
        Step::new(format!("{id_start}{}-{repeats}", text::digest(text)), Some(text), script(base, text, []))
    };
    all.iter().enumerate().map(step).collect()
}
