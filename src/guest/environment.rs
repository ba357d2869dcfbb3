//! A command's environment: the image's, then ours, then what the user set.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::account::Account;
use crate::protocol::{Run, layout};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const TERMINFO_DIRECTORIES: [&str; 4] =
    ["/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo", "/home/user/.terminfo"];
/// The archive keeps its names at the start.
const LOCALE_INDEX_BYTES: u64 = 128 << 10;

pub fn of(run: &Run, account: &Account) -> BTreeMap<OsString, OsString> {
    let mut env: BTreeMap<OsString, OsString> = std::env::vars_os().filter(|(_, value)| !value.is_empty()).collect();
    let images_own = std::env::var("PATH").unwrap_or_else(|_| DEFAULT_PATH.to_owned());
    let path = format!("{}/.local/bin:{}:{images_own}", account.home, layout::TOOLS);
    let mut set = |name: &str, value: &str| drop(env.insert(name.into(), value.into()));
    set("HOME", &account.home);
    set("USER", &account.name);
    set("LOGNAME", &account.name);
    set("SHELL", &account.shell);
    set("PATH", &path);
    set("LANG", std::env::var("LANG").as_deref().unwrap_or("C.UTF-8"));
    set("BROWSER", &format!("{}/xdg-open", layout::TOOLS));
    set("SSH_AUTH_SOCK", &layout::shared(layout::AGENT_SOCKET));
    set("XDG_RUNTIME_DIR", layout::USER_RUNTIME);
    if run.display {
        super::display::variables().iter().for_each(|(name, value)| set(name, value));
    }
    for (name, value) in &run.preferences {
        match name.as_str() {
            "TERM" => set(name, known_terminal(value)),
            "LANG" if !has_locale(value) => {}
            _ => set(name, value),
        }
    }
    for layer in [&run.imported.container, &run.imported.remote].into_iter().filter(|layer| !layer.is_empty()) {
        let before = env.clone();
        for (name, value) in layer {
            match value {
                Some(value) => env.insert(name.into(), filled(value, &before)),
                None => env.remove(&OsString::from(name)),
            };
        }
    }
    env.extend(run.env.iter().cloned());
    // The command still runs, and its TLS library then names the unknown authority.
    let _ = super::trust::add_authority(&mut env);
    // A login shell's /etc/profile resets PATH; our profile script puts this one back.
    if let (true, Some(path)) = (run.command.is_empty(), env.get(&OsString::from("PATH")).cloned()) {
        env.insert("LITTERBOX_PATH".into(), path);
    }
    env
}

fn filled(mut rest: &str, env: &BTreeMap<OsString, OsString>) -> OsString {
    let mut value = OsString::new();
    while let Some((before, after)) = rest.split_once("${containerEnv:")
        && let Some((variable, after)) = after.split_once('}')
    {
        let (name, default) = variable.split_once(':').unwrap_or((variable, ""));
        value.push(before);
        value.push(env.get(&OsString::from(name)).map_or(default.as_ref(), OsString::as_os_str));
        rest = after;
    }
    value.push(rest);
    value
}

fn known_terminal(wanted: &str) -> &str {
    let is_known = |name: &&str| {
        let initial = name.get(..1).unwrap_or_default();
        *name == "dumb" || TERMINFO_DIRECTORIES.iter().any(|dir| Path::new(dir).join(initial).join(name).is_file())
    };
    [wanted, "xterm-256color", "xterm", "vt100"].into_iter().find(is_known).unwrap_or("xterm-256color")
}

/// Whether the image has this locale and it is a UTF-8 one.
fn has_locale(locale: &str) -> bool {
    let stored = locale.replace("UTF-8", "utf8").replace("utf-8", "utf8");
    if !stored.contains(".utf8") {
        return false;
    }
    if Path::new("/usr/lib/locale").join(&stored).is_dir() {
        return true;
    }
    let mut index = Vec::new();
    let archive = File::open("/usr/lib/locale/locale-archive");
    archive.and_then(|archive| archive.take(LOCALE_INDEX_BYTES).read_to_end(&mut index)).is_ok()
        && index.split(|&byte| byte == 0).any(|name| name == stored.as_bytes())
}
