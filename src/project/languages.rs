//! Which languages a project is written in, and which versions it names. Reads hostile input: the project's files.

use super::View;
use crate::definition::template::Template;
use crate::definition::tools::VERSION_FILES;
use crate::text;

const MAX_VERSION_CHARS: usize = 40;
/// Each template with the files that call for it. A project's main language often has some Node.js beside it.
const MARKS: [(&str, &[&str]); 4] = [
    ("rust", &["Cargo.toml"]),
    ("go", &["go.mod"]),
    ("python", &["pyproject.toml", "requirements.txt", "setup.py", "Pipfile"]),
    ("node", &["package.json"]),
];

/// In the same order.
const PROGRAMS: [&str; MARKS.len()] =
    ["cargo rustc", "go gofmt", "python python3 pip uv uvx poetry pipenv", "node npm npx corepack pnpm yarn bun deno"];

#[derive(Default)]
pub struct Languages {
    /// The main one first.
    pub templates: Vec<Template>,
    /// Such as "node 22 (.nvmrc)", safe to show.
    pub versions: Vec<String>,
    /// For a project with no file of versions, the Node.js that its package.json needs.
    pub node: Option<String>,
}

/// Whether a directory looks like a project, by its files' names alone.
pub fn has_marks(directory: &std::path::Path) -> bool {
    MARKS.iter().flat_map(|(_, files)| *files).any(|file| directory.join(file).exists())
}

/// The programs that work on a project calls for, by its files' names alone.
pub fn programs(directory: &std::path::Path) -> impl Iterator<Item = &'static str> {
    let marked =
        MARKS.iter().zip(PROGRAMS).filter(|((_, files), _)| files.iter().any(|it| directory.join(it).exists()));
    marked.flat_map(|(_, programs)| programs.split(' '))
}

/// Only for the user to read. mise decides in the box.
fn version_in(file: &str, text: &str) -> Option<String> {
    let after = |key: &str| text.lines().find_map(|line| line.trim().strip_prefix(key));
    let version = match file {
        "go.mod" => after("toolchain go").or_else(|| after("go ")),
        _ if text.contains("[toolchain]") => after("channel"),
        _ => text.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#')),
    };
    Some(text::line(version?.trim_matches([' ', '=', '"', '\'']), MAX_VERSION_CHARS))
}

/// The least major version of `22.x` or `^22.1`, and the current stable one for an open range.
fn node_for(range: &str) -> Option<String> {
    let major = range.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse::<u8>().ok()?;
    Some(if range.contains(['>', '|']) && !range.contains('<') { "lts".to_owned() } else { major.to_string() })
}

impl Languages {
    pub fn of(view: &View) -> Self {
        let read = |file: &str| view.read_text(&view.project().join(file), "the file").ok();
        let marked = MARKS.iter().filter(|(_, files)| files.iter().any(|file| view.project().join(file).is_file()));
        let describe = |(file, tool): &(&str, Option<&str>)| match (read(file)?, tool) {
            (text, Some(tool)) => Some(format!("{tool} {} ({file})", version_in(file, &text)?)),
            (_, None) => Some(format!("those in {file}")),
        };
        let versions: Vec<String> = VERSION_FILES.iter().filter_map(describe).collect();
        let package = read("package.json").and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
        let node = package.filter(|_| versions.is_empty()).and_then(|it| node_for(it["engines"]["node"].as_str()?));
        Self { templates: marked.filter_map(|(name, _)| name.parse().ok()).collect(), versions, node }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_in_each_kind_of_file() {
        for (file, text, version) in [
            (".nvmrc", "# why\n\nlts/iron\n", "lts/iron"),
            ("go.mod", "module a\n\ngo 1.22\n\ntoolchain go1.23.4\n", "1.23.4"),
            ("rust-toolchain.toml", "[toolchain]\nchannel = \"1.80\"\n", "1.80"),
            (".python-version", "3.13\x1b[2J", r"3.13\u{1b}[2J"),
        ] {
            assert_eq!(version_in(file, text).unwrap(), version);
        }
        assert_eq!(
            ["^22.1", ">=18", ">=18 <21", "*"].map(|range| node_for(range).unwrap_or_default()),
            ["22", "lts", "18", ""]
        );
    }
}
