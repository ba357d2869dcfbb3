//! The user's git and its settings. These questions are asked outside any repository, so no project has a say.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::host::programs;

/// Where git's loader and libraries may be, besides its own prefix.
const LIBRARIES: [&str; 8] = [
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/etc/ld.so.cache",
    "/nix/store",
    "/gnu/store",
    "/home/linuxbrew/.linuxbrew",
];
const FILE_KEYS: &str = r"^(include(if\..*)?\.path|core\.(excludes|attributes)file)$";
const MAX_SETTINGS_FILES: usize = 256;

pub(super) struct Installation {
    /// The real program: the one on PATH may be a script.
    pub program: PathBuf,
    /// What it needs to start.
    pub files: Vec<PathBuf>,
}

fn printed(arguments: &[&OsStr]) -> Option<Vec<u8>> {
    let mut git = Command::new(programs::find("git")?);
    git.args(arguments).current_dir("/").env("GIT_DIR", "/dev/null").env_remove("GIT_CONFIG").stdin(Stdio::null());
    git.output().ok().map(|output| output.stdout)
}

/// `None` if git is not installed.
pub(super) fn get() -> Option<&'static Installation> {
    static FOUND: LazyLock<Option<Installation>> = LazyLock::new(|| {
        let helpers = PathBuf::from(OsStr::from_bytes(printed(&["--exec-path".as_ref()])?.trim_ascii_end()));
        let program = helpers.join("git").canonicalize().ok().or_else(|| programs::find("git"))?;
        let prefix = helpers.ancestors().nth(2).unwrap_or(&helpers);
        let own = ["lib", "lib64", "etc/gitconfig"].map(|name| prefix.join(name));
        let files = LIBRARIES.iter().map(PathBuf::from).chain(own).chain([program.clone()]).collect();
        Some(Installation { program, files })
    });
    FOUND.as_ref()
}

/// Has the two runs of git that come before any other begin now, beside the caller's work.
pub fn warm_up() {
    let _ = std::thread::Builder::new().spawn(get);
    let _ = std::thread::Builder::new().spawn(settings_files);
}

/// The values of the user's own settings whose keys match, each after its key.
pub fn own_settings(keys: &str) -> Vec<(String, String)> {
    let listed = printed(&["config", "--includes", "--null", "--get-regexp", keys].map(OsStr::new)).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let entries = listed.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
    entries.map(|(key, value)| (key.into(), value.into())).collect()
}

/// The files that one file, or else the user's whole configuration, names. Conditions are not looked at.
fn named_in(file: Option<&Path>) -> Vec<(PathBuf, bool)> {
    let mut arguments = ["config", "--no-includes", "--show-origin", "--null", "--path"].map(OsStr::new).to_vec();
    arguments.extend(file.into_iter().flat_map(|file| ["--file".as_ref(), file.as_os_str()]));
    arguments.extend(["--get-regexp", FILE_KEYS].map(OsStr::new));
    let listed = printed(&arguments).unwrap_or_default();
    let fields: Vec<&[u8]> = listed.split(|byte| *byte == 0).collect();
    let named = |[origin, setting]: &[&[u8]; 2]| {
        let origin = Path::new(OsStr::from_bytes(origin.strip_prefix(b"file:").unwrap_or(b"/")));
        let value = OsStr::from_bytes(setting.splitn(2, |byte| *byte == b'\n').nth(1)?);
        Some((origin.with_file_name("").join(value), setting.starts_with(b"include")))
    };
    fields.as_chunks().0.iter().filter_map(named).collect()
}

/// The user's git configuration, with every file that it may include or take ignore rules from.
pub fn settings_files() -> &'static [PathBuf] {
    static FILES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let mut files = vec![PathBuf::from("/etc/gitconfig")];
        files.extend(["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].iter().filter_map(std::env::var_os).map(PathBuf::from));
        if let Some(base) = directories::BaseDirs::new() {
            files.push(base.home_dir().join(".gitconfig"));
            files.extend(["config", "ignore", "attributes"].map(|name| base.config_dir().join("git").join(name)));
        }
        let mut ahead = named_in(None);
        while let Some((file, is_included)) = ahead.pop().filter(|_| files.len() < MAX_SETTINGS_FILES) {
            if !files.contains(&file) {
                ahead.extend((is_included && file.is_file()).then(|| named_in(Some(&file))).into_iter().flatten());
                files.push(file);
            }
        }
        files.retain(|file| !file.is_dir());
        files
    });
    &FILES
}
