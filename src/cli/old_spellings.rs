//! How Litterbox 0.5 spelled `enter`.

use std::ffi::OsString;

#[derive(clap::Args, Default)]
pub struct Flags {
    /// What to do about programs that the command leaves behind
    #[arg(long, value_enum, default_value = "background")]
    wait: Wait,
    /// Input is always passed on.
    #[arg(short, long, hide = true)]
    interactive: Option<bool>,
    #[arg(short, long, hide = true)]
    tty: Option<bool>,
}

#[derive(Clone, Copy, clap::ValueEnum, Default)]
enum Wait {
    /// Wait until they have ended
    Foreground,
    /// Leave them running
    #[default]
    Background,
    /// Send them TERM, and KILL after ten seconds
    Kill,
}

impl Flags {
    pub fn allow_terminal(&self) -> bool {
        self.tty != Some(false)
    }

    /// The mode of the guest's `wait`, if it is needed.
    pub fn wait(&self) -> Option<String> {
        match self.wait {
            Wait::Foreground => Some("foreground".to_owned()),
            Wait::Background => None,
            Wait::Kill => Some("kill".to_owned()),
        }
    }
}

/// Turns `litterbox enter NAME CMD` into `litterbox enter NAME -- CMD`.
pub fn separate_command(args: &mut Vec<OsString>, enter: &clap::Command) {
    let with_value: Vec<&clap::Arg> = enter.get_arguments().filter(|flag| flag.get_action().takes_values()).collect();
    let takes_next = |word: &str| {
        with_value.iter().any(|flag| {
            flag.get_long().is_some_and(|long| word == format!("--{long}"))
                || flag.get_short().is_some_and(|short| word == format!("-{short}"))
        })
    };
    let (mut at, mut has_name) = (2, false);
    while let Some(word) = args.get(at).map(|word| word.to_string_lossy()).filter(|word| word != "--") {
        if word.starts_with('-') {
            at += usize::from(takes_next(&word));
        } else if std::mem::replace(&mut has_name, true) {
            return args.insert(at, "--".into());
        }
        at += 1;
    }
}
