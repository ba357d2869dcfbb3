//! The YAML file that says what a box is.

pub mod access;
pub mod build_inputs;
pub mod containerfile;
pub mod desktop;
pub mod devcontainer;
pub mod edit;
pub mod image_ref;
pub mod network;
pub mod port;
pub mod project;
pub mod settings_files;
pub mod software;
pub mod template;
pub mod terminal;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use image_ref::ImageRef;
use serde::{Deserialize, Serialize};
use template::Template;

use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, yaml};
use crate::name::{self, BoxName};
use crate::net::corporate::CorporateNetwork;
use crate::text;

pub const VERSION: u32 = 1;
pub const MAX_DEFINITION_BYTES: usize = 256 << 10;
const DEFAULT_STOP_AFTER: Duration = Duration::from_secs(180);

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as `version` and `image`")]
pub struct Definition {
    version: u32,
    image: Option<ImageRef>,
    containerfile: Option<PathBuf>,
    template: Option<Template>,
    devcontainer: Option<PathBuf>,
    pub granted: Vec<String>,
    /// What the stored copy of the `devcontainer.json` says.
    #[serde(skip)]
    pub imported: Option<devcontainer::settings::Settings>,
    pub packages: Vec<software::Package>,
    pub setup: Vec<software::Script>,
    pub host_proxy: bool,
    pub host_certificates: bool,
    pub env: BTreeMap<VariableName, VariableValue>,
    #[serde(default = "yes")]
    pub sudo: bool,
    stop_after: Option<Span>,
    pub project: Option<project::Project>,
    pub sign_commits: Option<name::KeyName>,
    pub network: network::Network,
    pub ports: Vec<port::Port>,
    pub terminal: terminal::Terminal,
    pub desktop: desktop::Desktop,
    pub mounts: Vec<access::Mount>,
    pub devices: Vec<access::Device>,
    pub system: access::System,
    pub limits: access::Limits,
}

fn yes() -> bool {
    true
}

/// What a box's image is made from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Image(ImageRef),
    Containerfile(PathBuf),
    Template(Template),
    Devcontainer(PathBuf),
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Image(image) => write!(f, "image {image}"),
            Self::Containerfile(path) => write!(f, "containerfile {}", path.display()),
            Self::Template(template) => write!(f, "template {}", template.name()),
            Self::Devcontainer(path) => write!(f, "devcontainer {}", path.display()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct VariableName(pub String);

yaml::checked_scalar!(VariableName, |name| match name.is_empty() || name.contains(['=', '\0']) {
    true => Err(Error::new(format!("'{name}' is not a variable name"))),
    false => Ok(VariableName(name.to_owned())),
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VariableValue(pub String);

yaml::checked_scalar!(VariableValue, |value| match value.contains('\0') {
    true => Err(Error::new("a variable cannot hold a NUL character")),
    false => Ok(VariableValue(value.to_owned())),
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Span(Duration);

yaml::checked_scalar!(Span, |text| match humantime::parse_duration(text) {
    Ok(span) if (1..=365 * 86_400).contains(&span.as_secs()) => Ok(Span(span)),
    _ => Err(Error::new(format!("'{text}' is not a time between 1s and a year, such as 90s, 10m or 8h"))),
});

impl Definition {
    /// `path` is for messages, and is what relative paths start from.
    pub fn parse(text: &str, path: &Path, paths: &Paths) -> Result<Self> {
        let mut definition: Self = yaml::parse(text, path, VERSION)?;
        let Self { image, containerfile, template, devcontainer, .. } = &definition;
        let sources = [image.is_some(), containerfile.is_some(), template.is_some(), devcontainer.is_some()];
        if sources.iter().filter(|&&given| given).count() != 1 {
            return Err(Error::new(format!("{}: a box needs exactly one source", path.display()))
                .hint("give one of `image:`, `containerfile:`, `template:` and `devcontainer:`"));
        }
        let directory = path.parent().unwrap_or(path);
        definition.containerfile = definition.containerfile.map(|file| directory.join(paths.expand(&file)));
        definition.devcontainer = definition.devcontainer.map(|file| directory.join(paths.expand(&file)));
        for mount in &mut definition.mounts {
            mount.source = directory.join(paths.expand(&mount.source));
        }
        if let Some(project) = &mut definition.project {
            project.path = directory.join(paths.expand(&project.path)).components().collect();
        }
        definition.network.with_lists(paths).map_err(|error| error.within(path.display()))?;
        Ok(definition)
    }

    pub fn load(paths: &Paths, name: &BoxName) -> Result<Self> {
        let mut definition = Self::parse(&read(paths, name)?, &paths.definition(name), paths)?;
        if definition.devcontainer.is_some() {
            devcontainer::complete(&mut definition, paths, name)?;
        }
        Ok(definition)
    }

    pub fn source(&self) -> Source {
        match (&self.image, &self.containerfile, &self.devcontainer) {
            (Some(image), ..) => Source::Image(image.clone()),
            (.., Some(file)) => Source::Devcontainer(file.clone()),
            (_, Some(file), _) => Source::Containerfile(file.clone()),
            _ => Source::Template(self.template.unwrap_or_default()),
        }
    }

    pub fn corporate_network(&self) -> CorporateNetwork {
        CorporateNetwork { proxy: self.host_proxy, certificates: self.host_certificates }
    }

    pub fn shares_project(&self) -> bool {
        self.project.as_ref().is_some_and(|project| project.mode == project::Mode::Shared)
    }

    pub fn stop_after(&self) -> Duration {
        self.stop_after.map_or(DEFAULT_STOP_AFTER, |span| span.0)
    }
}

/// The text of a new definition.
pub fn starter(source: &Source) -> Result<String> {
    let (key, value) = match source {
        Source::Template(template) => return Ok(template.definition().to_owned()),
        Source::Image(image) => ("image", image.as_str()),
        Source::Containerfile(path) => ("containerfile", yaml::path_text(path)?),
        Source::Devcontainer(path) => ("devcontainer", yaml::path_text(path)?),
    };
    let options = Template::default().definition().split_once("\n\n").map_or("", |(_, options)| options);
    Ok(format!("version: {VERSION}\n{key}: {}\n\n{options}", yaml::quote(value)))
}

/// The lines that give a new definition its project.
pub fn project_keys(project: Option<(&Path, project::Mode)>) -> Result<String> {
    let Some((path, mode)) = project else { return Ok(String::new()) };
    let (path, mode) = (yaml::quote(yaml::path_text(path)?), text::word_for(&mode));
    Ok(format!("\nproject:\n  path: {path}\n  mode: {mode}   # review, shared or readonly\n"))
}

pub fn exists(paths: &Paths, name: &BoxName) -> bool {
    paths.definition(name).symlink_metadata().is_ok()
}

pub fn read(paths: &Paths, name: &BoxName) -> Result<String> {
    file::read_text(&paths.definition(name), MAX_DEFINITION_BYTES)?.ok_or_else(|| unknown(paths, name))
}

/// Replaces a definition with `text` if that is valid. A link into the user's dotfiles stays a link.
pub fn replace(paths: &Paths, name: &BoxName, text: &str) -> Result<()> {
    let path = paths.definition(name);
    Definition::parse(&text::normalize(text), &path, paths)?;
    settings_files::replace(paths, &path, text)
}

pub fn names(paths: &Paths) -> Result<Vec<BoxName>> {
    let files = file::names_in(&paths.definitions())?;
    Ok(files.iter().filter_map(|file| file.strip_suffix(".yaml")?.parse().ok()).collect())
}

pub fn near_match(paths: &Paths, name: &BoxName) -> Option<String> {
    name::nearest(name.as_str(), names(paths).ok()?.iter().map(BoxName::as_str)).map(str::to_owned)
}

/// Says that there is no such box, and names a near match.
pub fn unknown(paths: &Paths, name: &BoxName) -> Error {
    let guess = near_match(paths, name).map(|near| format!(" (did you mean '{near}'?)")).unwrap_or_default();
    Error::new(format!("there is no box '{name}'{guess}"))
        .hint(format!("create it with `litterbox define {name}` or `litterbox enter {name} --create`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn parse(text: &str) -> Result<Definition> {
        Definition::parse(text, Path::new("/c/a.yaml"), &Paths::beneath(Path::new("/home/u")))
    }

    #[test]
    fn mistakes_name_file_line_and_spelling() {
        for (text, expected) in [
            ("version: 1\nimage: a\nsduo: false", "/c/a.yaml:3: unknown key `sduo`; did you mean `sudo`?"),
            ("version: 1\nimage: a\nsudo: flase", "did you mean `false`?"),
            ("version: 1\nimage: a\nsudo:", "/c/a.yaml:3: sudo: "),
            ("version: 1\nimage: a\nsudo: false\nsudo: true", "duplicate"),
            (
                "version: 1\n\ntemplate: bsae",
                "/c/a.yaml:3: template: there is no template 'bsae'; did you mean `base`?",
            ),
            ("version: 1\nimage: a\nstop_after: soon", "/c/a.yaml:3: stop_after: 'soon' is not a time"),
            ("version: 1\nimage: a\nenv: [", "/c/a.yaml:"),
            ("version: 2\nimage: a\nnew: 1", "upgrade"),
            ("image: a", "add `version: 1`"),
            ("", "add `version: 1`"),
            ("version: 1", "exactly one source"),
            ("version: 1\nimage: a\ntemplate: base", "exactly one source"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text:?}: {error}");
        }
    }

    #[test]
    fn starters_say_what_was_asked() {
        let awkward = PathBuf::from("/a  b #c: 'é'\n\"x\u{85}\u{7f}");
        let mut sources = vec![Source::Image("debian:12".parse().unwrap()), Source::Containerfile(awkward)];
        sources.extend(Template::all().map(Source::Template));
        for source in sources {
            assert_eq!(parse(&starter(&source).unwrap()).unwrap().source(), source);
        }
    }

    #[test]
    fn variables_keep_their_spelling() {
        let definition = parse("version: 1\nimage: a\nenv: {A: 1.10, B: true}").unwrap();
        let values: Vec<&str> = definition.env.values().map(|value| value.0.as_str()).collect();
        assert_eq!(values, ["1.10", "true"]);
    }
}
