//! What the host's ssh config says about one name.
//!
//! Not `ssh -G`: that would run the user's `Match exec` commands and DNS look-ups on a name from the box.
//! So a `Match` block counts only if it goes by the host's name alone.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::host::file;
use crate::host::paths::Paths;

const MAX_INCLUDE_DEPTH: u32 = 4;
pub const MAX_FILE_BYTES: usize = 16 << 20;

/// Each keyword, in lower case, with its values in the order in which they apply.
#[derive(Default)]
pub struct Options(HashMap<String, Vec<String>>);

impl Options {
    pub fn of(paths: &Paths, host: &str) -> Self {
        let mut options = Self::default();
        for (directory, name) in [(paths.user_home.join(".ssh"), "config"), ("/etc/ssh".into(), "ssh_config")] {
            options.read(paths, &directory, directory.join(name), host, 0);
        }
        options
    }

    fn read(&mut self, paths: &Paths, directory: &Path, config: PathBuf, host: &str, depth: u32) {
        let mut applies = true;
        for line in read_all([config]).lines() {
            let Some((keyword, rest)) = line.trim().split_once([' ', '\t', '=']) else { continue };
            let values = words(rest.trim_start_matches([' ', '\t', '=']));
            match keyword.to_ascii_lowercase().as_str() {
                "host" => applies = is_listed(values.iter().map(String::as_str), host),
                "match" => applies = self.matches(&values, host),
                // Of these two also, the first wins.
                "proxycommand" | "proxyjump"
                    if self.0.contains_key("proxycommand") || self.0.contains_key("proxyjump") => {}
                "proxycommand" if applies => {
                    self.0
                        .entry("proxycommand".to_owned())
                        .or_default()
                        .push(rest.trim_start_matches([' ', '\t', '=']).to_owned());
                }
                "include" if applies && depth < MAX_INCLUDE_DEPTH => {
                    let included = values.iter().flat_map(|it| matching(&directory.join(paths.expand(Path::new(it)))));
                    included.for_each(|included| self.read(paths, directory, included, host, depth + 1));
                }
                keyword if applies => self.0.entry(keyword.to_owned()).or_default().extend(values.into_iter().next()),
                _ => {}
            }
        }
    }

    fn matches(&self, criteria: &[String], alias: &str) -> bool {
        let real = self.get("hostname").map_or(alias.to_owned(), |name| name.replace("%h", alias));
        let mut words = criteria.iter();
        while let Some(word) = words.next() {
            let mut is_about = |name: &str| words.next().is_some_and(|list| is_listed(list.split(','), name));
            let holds = match word.to_ascii_lowercase().as_str() {
                "all" => true,
                "host" => is_about(&real),
                "originalhost" => is_about(alias),
                _ => false,
            };
            if !holds {
                return false;
            }
        }
        !criteria.is_empty()
    }

    pub fn all(&self, keyword: &str) -> &[String] {
        self.0.get(keyword).map_or(&[], Vec::as_slice)
    }

    /// As in ssh, the first value wins.
    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.all(keyword).first().map(String::as_str).filter(|value| *value != "none")
    }
}

fn is_listed<'a>(mut patterns: impl Iterator<Item = &'a str> + Clone, host: &str) -> bool {
    let is_excluded = patterns.clone().any(|it| it.strip_prefix('!').is_some_and(|pattern| glob(pattern, host)));
    !is_excluded && patterns.any(|pattern| glob(pattern, host))
}

/// As in ssh, a file that cannot be read knows no host.
pub fn read_all(files: impl IntoIterator<Item = PathBuf>) -> String {
    let contents = files.into_iter().filter_map(|path| file::read(&path, MAX_FILE_BYTES).ok()?);
    contents.map(|bytes| crate::text::normalize(&String::from_utf8_lossy(&bytes)) + "\n").collect()
}

/// ssh's `*` and `?`, without backtracking further than the last star.
pub fn glob(pattern: &str, name: &str) -> bool {
    let (mut pattern, mut name) = (pattern.as_bytes(), name.as_bytes());
    let mut after_star: Option<(&[u8], &[u8])> = None;
    loop {
        match (pattern, name) {
            ([], []) => return true,
            ([b'*', rest @ ..], _) => (pattern, after_star) = (rest, Some((rest, name))),
            ([wanted, pattern_rest @ ..], [found, name_rest @ ..])
                if *wanted == b'?' || wanted.eq_ignore_ascii_case(found) =>
            {
                (pattern, name) = (pattern_rest, name_rest);
            }
            _ => match after_star {
                Some((rest, [_, shorter @ ..])) => (pattern, name, after_star) = (rest, shorter, Some((rest, shorter))),
                _ => return false,
            },
        }
    }
}

/// The user's ssh config, with all that it includes for any host. For a pattern, its directory stands too.
pub fn files(paths: &Paths) -> Vec<PathBuf> {
    let directory = paths.user_home.join(".ssh");
    let (mut files, mut level) = (Vec::new(), vec![directory.join("config")]);
    for _ in 0..=MAX_INCLUDE_DEPTH {
        let text = read_all(level.iter().cloned());
        files.append(&mut level);
        let lines = text.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
        let includes = lines.filter(|(keyword, _)| keyword.eq_ignore_ascii_case("include"));
        for word in includes.flat_map(|(_, rest)| words(rest.trim_start_matches([' ', '\t', '=']))) {
            let pattern = directory.join(paths.expand(word.as_ref()));
            files.push(if word.contains(['*', '?']) { pattern.with_file_name("") } else { pattern.clone() });
            level.extend(matching(&pattern));
        }
    }
    files
}

fn words(text: &str) -> Vec<String> {
    let parts = text.split('"').enumerate();
    let words =
        parts.flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
    words.take_while(|word| !word.starts_with('#')).map(str::to_owned).collect()
}

/// Wildcards count in the last part of the path.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let (Some(directory), Some(name)) = (pattern.parent(), pattern.file_name().and_then(|name| name.to_str())) else {
        return Vec::new();
    };
    let names = file::names_in(directory).unwrap_or_default();
    names.iter().filter(|found| glob(name, found)).map(|found| directory.join(found)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_that_applies_wins() {
        let home = tempfile::tempdir().unwrap();
        let write =
            |name: &str, text: &str| file::write_atomic(&home.path().join(name), text.as_bytes(), 0o600).unwrap();
        write(
            ".ssh/config",
            "\u{feff}Include conf.d/*.conf\r\nMatch exec true\r\n Port 1\r\nHost w* !web\r\n Port = 2\r\n User late\r\nHost *\r\n Port 3",
        );
        write(".ssh/conf.d/a.conf", "Host work\n  HostName \"git.example.com\" # note\n  User=git\n");
        let of = |host| Options::of(&Paths::beneath(home.path()), host);
        assert_eq!(
            ["hostname", "user", "port"].map(|keyword| of("work").get(keyword).unwrap().to_owned()),
            ["git.example.com", "git", "2"]
        );
        assert_eq!(of("web").get("port"), Some("3"));
    }
}
