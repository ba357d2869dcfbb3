//! What a program on the host needs in order to run: its own files, those of its interpreter, and the links to them.
//!
//! It goes by how the usual installers lay their files out, and never runs the program.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::links::Trail;
use super::{file, programs};

/// A script of a script of a program.
const MAX_INTERPRETERS: usize = 4;
const MAX_FIRST_LINES_BYTES: u64 = 1024;
/// The parts of a prefix that are programs. Beside them, many a tool keeps its settings and its login.
const IN_PREFIX: &str = "bin sbin lib lib64 libexec include share conf ssl jmods release conda-meta pyvenv.cfg";
const BESIDE_PROGRAM: &str = "lib libexec node_modules global .tools";
const IN_VERSION_MANAGER: &str = "bin shims libexec lib version versions installs plugins tools pyenv.d rbenv.d";

/// Finds a program by its name.
pub type Search<'a> = &'a dyn Fn(&str) -> Option<PathBuf>;

pub struct Finder<'a> {
    /// A real path.
    pub home: &'a Path,
    pub search: Search<'a>,
}

/// One that is a link stays a link: it could lead anywhere.
fn present(directory: &Path, names: &str) -> Vec<PathBuf> {
    let directory = file::resolved(directory);
    names.split(' ').map(|name| directory.join(name)).filter(|it| it.symlink_metadata().is_ok()).collect()
}

fn has_version_in_name(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().as_encoded_bytes();
    name.windows(3).any(|it| it[0].is_ascii_digit() && it[1] == b'.' && it[2].is_ascii_digit())
}

/// npm keeps each global package with its dependencies. pnpm, Yarn and Bun put those beside it.
fn node_package(program: &Path) -> Option<&Path> {
    let modules = program.ancestors().filter(|it| it.ends_with("node_modules")).last()?;
    let is_package = |it: &&Path| {
        it.starts_with(modules)
            && *it != modules
            && !it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"@"))
    };
    if modules.parent()?.ends_with("lib") { program.ancestors().filter(is_package).last() } else { Some(modules) }
}

/// The words after `#!`. pip hides a long path in the second line, behind a shell.
fn interpreter_words(program: &Path) -> Option<Vec<String>> {
    let mut start = Vec::new();
    std::fs::File::open(program).ok()?.take(MAX_FIRST_LINES_BYTES).read_to_end(&mut start).ok()?;
    let text = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let hidden = text.lines().nth(1).and_then(|line| shlex::split(line.strip_prefix("'''exec' ")?));
    hidden.or_else(|| Some(text.lines().next()?.split_whitespace().map(str::to_owned).collect()))
}

impl Finder<'_> {
    fn interpreter(&self, program: &Path) -> Option<PathBuf> {
        let words = interpreter_words(program)?;
        match words.split_first()? {
            (env, rest) if env.ends_with("/env") => {
                (self.search)(rest.iter().find(|it| !it.starts_with('-') && !it.contains('='))?)
            }
            (path, _) => Some(PathBuf::from(path)).filter(|it| it.is_absolute() && programs::is_program(it)),
        }
    }

    /// Whether many programs and the user's own files are there.
    fn is_common(&self, directory: &Path) -> bool {
        self.home.starts_with(directory) || [".local", ".local/share"].iter().any(|it| self.home.join(it) == directory)
    }

    /// `program` is a real path.
    fn own_files(&self, program: &Path) -> Vec<PathBuf> {
        let directory = program.parent().unwrap_or(program);
        let prefix = directory.parent().unwrap_or(directory);
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let mut files = if let Some(package) = node_package(program) {
            vec![package.to_owned()]
        } else if identity(&directory.join("rustup")) == identity(program) {
            let rustup = std::env::var_os("RUSTUP_HOME").map_or_else(|| self.home.join(".rustup"), PathBuf::from);
            let proxies = file::names_in(directory).unwrap_or_default().into_iter().map(|name| directory.join(name));
            let is_part = |it: &PathBuf| {
                identity(it) == identity(program)
                    || it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"cargo-"))
            };
            proxies
                .filter(is_part)
                .chain(present(&rustup, "toolchains settings.toml"))
                .chain(Trail::of(&rustup.join("toolchains")).places().cloned())
                .collect()
        } else if self.is_common(directory) || (self.is_common(prefix) && directory.ends_with("bin")) {
            Vec::new()
        } else if directory.ends_with("bin") && prefix.join("pkg/tool").is_dir() {
            // Go's own root.
            vec![prefix.to_owned()]
        } else if directory.ends_with("bin") {
            if prefix.join("lib").is_dir() { present(prefix, IN_PREFIX) } else { Vec::new() }
        } else if has_version_in_name(directory) {
            // It may be a project's, with a .env.
            let (hidden, plain): (Vec<String>, _) =
                file::names_in(directory).unwrap_or_default().into_iter().partition(|it| it.starts_with('.'));
            if hidden.is_empty() {
                vec![directory.to_owned()]
            } else {
                plain.iter().map(|name| directory.join(name)).collect()
            }
        } else {
            present(directory, BESIDE_PROGRAM)
        };
        if ["uv", "uvx"].iter().any(|name| program.ends_with(name)) {
            files.extend(present(&self.home.join(".local/share/uv"), "python"));
        }
        files.push(program.to_owned());
        files
    }

    /// For a program that only stands for the version that its manager chooses. mise's are links to mise.
    fn version_manager(&self, program: &Path) -> Vec<PathBuf> {
        let is_shim = |directory: &&Path| directory.ends_with("shims") || directory.ends_with(".volta/bin");
        let Some(top) = program.parent().filter(is_shim).and_then(Path::parent) else { return Vec::new() };
        // Its other parts may hold tokens.
        let names_only_versions = |path: &PathBuf| {
            let settings = std::fs::read_to_string(path).ok().and_then(|text| text.parse::<toml::Table>().ok());
            settings.is_some_and(|it| it.keys().all(|key| ["tools", "settings", "alias"].contains(&key.as_str())))
        };
        let of_mise = present(&self.home.join(".config/mise"), "config.toml").into_iter().filter(names_only_versions);
        let of_mise = of_mise.filter(|_| top.ends_with("mise")).collect();
        [present(top, IN_VERSION_MANAGER), present(self.home, ".tool-versions"), of_mise].concat()
    }

    /// What `pip install --user` has put beside a script in ~/.local/bin.
    fn user_packages(&self, script: &Path, interpreter: &Path) -> Option<PathBuf> {
        let libraries = self.home.join(".local/lib").join(file::resolved(interpreter).file_name()?);
        Some(libraries).filter(|it| script.starts_with(self.home.join(".local/bin")) && file::is_real(it))
    }

    /// Files, directories and links, each with no link on the way there.
    pub fn places(&self, program: &Path) -> Vec<PathBuf> {
        let chain = std::iter::successors(Some(program.to_owned()), |it| self.interpreter(it));
        let chain: Vec<PathBuf> = chain.take(MAX_INTERPRETERS).collect();
        let mut places = Vec::from_iter(chain.get(1).and_then(|it| self.user_packages(&file::resolved(program), it)));
        for Trail { links, end } in chain.iter().map(|it| Trail::of(it)) {
            // A virtual environment's Python is only a link.
            let prefixes =
                links.iter().filter_map(|link| link.parent()?.parent()).filter(|it| it.join("pyvenv.cfg").is_file());
            places.extend(prefixes.flat_map(|prefix| present(prefix, IN_PREFIX)));
            places.extend(links.into_iter().chain(self.own_files(&end)));
        }
        places.extend(chain.iter().flat_map(|it| self.version_manager(it)));
        places.retain(|place| place.symlink_metadata().is_ok());
        places
    }
}
