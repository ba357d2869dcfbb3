//! A command's environment: the image's, then ours, then what the user set.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::account::Account;
use super::reaper::Reaper;
use crate::protocol::{ImportedEnv, Run, Settings, layout};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The last starts at the home.
const TERMINFO_DIRECTORIES: [&str; 4] = ["/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo", ".terminfo"];
const EDITORS: [&str; 3] = ["nano", "vim", "vi"];
/// The archive keeps its names at the start.
const LOCALE_INDEX_BYTES: u64 = 128 << 10;

pub type Variables = BTreeMap<OsString, OsString>;

/// The wanted shell becomes the account's, if the box has it.
pub fn of(run: &Run, account: &mut Account, reaper: &Reaper) -> Variables {
    let mut env: Variables = std::env::vars_os().filter(|(_, value)| !value.is_empty()).collect();
    let images_own = run.path.clone().or_else(|| std::env::var("PATH").ok()).unwrap_or_else(|| DEFAULT_PATH.to_owned());
    let shims = if run.has_tools { format!(":{}/.local/share/mise/shims", account.home) } else { String::new() };
    let path = format!("{}/.local/bin{shims}:{}:{images_own}", account.home, layout::TOOLS);
    let find = |program: &str| std::env::split_paths(&path).map(|it| it.join(program)).find(|it| it.is_file());
    if let Some(shell) = run.shell.as_deref().and_then(find) {
        account.shell = shell.to_string_lossy().into_owned();
    }
    let usual_editors = EDITORS.into_iter().filter(|_| !env.contains_key(OsStr::new("EDITOR")));
    let editor = run.editor.as_deref().into_iter().chain(usual_editors).find(|editor| find(editor).is_some());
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
    set("LITTERBOX", &rustix::system::uname().nodename().to_string_lossy());
    editor.into_iter().for_each(|editor| set("EDITOR", editor));
    if !Path::new(&layout::shared(layout::TIME_ZONE)).exists() {
        Settings::of_this_box().ok().and_then(|it| it.time_zone).iter().for_each(|rule| set("TZ", rule));
    }
    if run.display {
        super::display::variables().iter().for_each(|(name, value)| set(name, value));
    }
    for (name, value) in &run.preferences {
        match name.as_str() {
            "TERM" => set(name, known_terminal(value, account.home.as_ref())),
            "LANG" if !has_locale(value) => {}
            _ => set(name, value),
        }
    }
    if run.imported != ImportedEnv::default() {
        let images_own = env.clone();
        add_layer(&mut env, &run.imported.container, &images_own);
        let containers = env.clone();
        // A login shell reads those files itself.
        if let Some(option) = run.imported.probe.as_ref().filter(|_| !run.command.is_empty()) {
            env.extend(super::shell_variables::of(option, account, &containers, reaper));
        }
        add_layer(&mut env, &run.imported.remote, &containers);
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

/// `known` is what `${containerEnv:…}` stands for.
fn add_layer(env: &mut Variables, layer: &BTreeMap<String, Option<String>>, known: &Variables) {
    for (name, value) in layer {
        match value {
            Some(value) => env.insert(name.into(), filled(value, known)),
            None => env.remove(&OsString::from(name)),
        };
    }
}

fn filled(mut rest: &str, env: &Variables) -> OsString {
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

fn known_terminal<'a>(wanted: &'a str, home: &Path) -> &'a str {
    let is_known = |name: &&str| {
        let initial = name.get(..1).unwrap_or_default();
        *name == "dumb" || TERMINFO_DIRECTORIES.iter().any(|dir| home.join(dir).join(initial).join(name).is_file())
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
