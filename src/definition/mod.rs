//! The YAML file that says what a box is.

pub mod access;
pub mod build_inputs;
pub mod containerfile;
pub mod desktop;
pub mod devcontainer;
pub mod edit;
pub mod followed;
pub mod host_system;
pub mod image_ref;
pub mod network;
pub mod personal;
pub mod place;
pub mod port;
pub mod project;
pub mod quarantine;
pub mod request;
pub mod service;
pub mod settings_files;
pub mod software;
pub mod template;
pub mod terminal;
pub mod tools;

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
    pub host_system: bool,
    pub home: host_system::Home,
    pub programs: Vec<host_system::Program>,
    pub hide: Vec<PathBuf>,
    pub on: Option<place::Place>,
    pub isolation: place::Isolation,
    pub vm: place::Vm,
    pub kubernetes: place::Kubernetes,
    pub follows: Vec<followed::Kind>,
    #[serde(skip)]
    pub followed: followed::Followed,
    pub granted: Vec<String>,
    /// What the stored copy of the `devcontainer.json` says.
    #[serde(skip)]
    pub imported: Option<devcontainer::settings::Settings>,
    pub packages: Vec<software::Package>,
    /// Those of `packages` that only the user's defaults name.
    #[serde(skip)]
    pub default_packages: Vec<software::Package>,
    pub setup: Vec<software::Script>,
    pub on_start: Vec<software::Script>,
    pub tools: Option<tools::Tools>,
    pub shell: Option<personal::Shell>,
    pub dotfiles: Option<personal::Dotfiles>,
    pub host_proxy: bool,
    pub host_certificates: bool,
    pub env: BTreeMap<VariableName, VariableValue>,
    #[serde(default = "yes")]
    pub sudo: bool,
    stop_after: Option<Span>,
    pub project: Option<project::Project>,
    pub sign_commits: Option<name::KeyName>,
    #[serde(deserialize_with = "network::mode_or_keys")]
    pub network: network::Network,
    quarantine: Option<quarantine::Time>,
    pub quarantine_exempt: Vec<quarantine::Exempt>,
    pub ports: Vec<port::Port>,
    pub terminal: terminal::Terminal,
    pub desktop: desktop::Desktop,
    pub mounts: Vec<access::Mount>,
    pub devices: Vec<access::Device>,
    pub system: access::System,
    pub limits: access::Limits,
    pub services: service::Services,
    pub docker: bool,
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
    /// None: it has the host's own programs.
    HostSystem,
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::HostSystem => write!(f, "this machine's own system"),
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

fn one_source(path: &Path) -> Error {
    Error::new(format!("{}: a box needs exactly one source", path.display()))
        .hint("give one of `image:`, `containerfile:`, `template:`, `devcontainer:` and `host_system: true`")
}

impl Definition {
    /// The keys as they are written. `path` is for messages.
    pub fn keys_of(text: &str, path: &Path) -> Result<Self> {
        let definition: Self = yaml::parse(text, path, VERSION)?;
        if definition.count_sources() > 1 { Err(one_source(path)) } else { Ok(definition) }
    }

    /// `path` is for messages, and is what relative paths start from.
    pub fn parse(text: &str, path: &Path, paths: &Paths) -> Result<Self> {
        let mut definition = Self::keys_of(text, path)?;
        if !definition.has_source() && definition.follows.is_empty() {
            return Err(one_source(path));
        }
        host_system::ensure_keys_fit(&definition, text, path)?;
        place::ensure_keys_fit(&definition, path)?;
        let directory = path.parent().unwrap_or(path);
        definition.hide.iter_mut().for_each(|place| *place = paths.user_home.join(paths.expand(place)));
        definition.containerfile = definition.containerfile.map(|file| directory.join(paths.expand(&file)));
        definition.devcontainer = definition.devcontainer.map(|file| directory.join(paths.expand(&file)));
        definition.dotfiles = definition.dotfiles.map(|dotfiles| dotfiles.starting_at(directory, paths));
        let of_services = definition.services.values_mut().flat_map(|service| &mut service.mounts);
        for mount in definition.mounts.iter_mut().chain(of_services) {
            mount.source = directory.join(paths.expand(&mount.source));
        }
        if let Some(project) = &mut definition.project {
            if project.path.as_os_str().is_empty() {
                return Err(Error::new(format!("{}: `project` has no `path`", path.display()))
                    .hint("name the project's directory"));
            }
            project.path = directory.join(paths.expand(&project.path)).components().collect();
        }
        definition.network.with_lists(paths).map_err(|error| error.within(path.display()))?;
        Ok(definition)
    }

    /// With the user's defaults, and with what it follows.
    pub fn complete(
        text: &str,
        paths: &Paths,
        name: &BoxName,
        copies: impl FnOnce() -> Result<followed::Copies>,
    ) -> Result<Self> {
        let mut definition = Self::parse(text, &paths.definition(name), paths)?;
        let written = || serde_yaml::from_str(text).unwrap_or_default();
        personal::add_defaults(&mut definition, &written, paths)?;
        // Before a followed file can name one.
        let shell = definition.shell.iter().filter(|_| definition.host_system);
        definition.programs.extend(shell.map(|shell| host_system::Program(shell.0.clone())));
        if !definition.follows.is_empty() {
            copies()?.add_to(&mut definition, &written(), paths)?;
            definition.network.with_lists(paths)?;
        }
        place::ensure_keys_fit(&definition, &paths.definition(name))?;
        place::settle(&mut definition);
        host_system::settle(&mut definition, paths);
        Ok(definition)
    }

    pub fn load(paths: &Paths, name: &BoxName) -> Result<Self> {
        let mut definition = Self::complete(&read(paths, name)?, paths, name, || followed::Copies::load(paths, name))?;
        if definition.devcontainer.is_some() {
            devcontainer::complete(&mut definition, paths, name)?;
            place::ensure_keys_fit(&definition, &paths.definition(name))?;
        }
        Ok(definition)
    }

    pub fn has_source(&self) -> bool {
        self.count_sources() > 0
    }

    fn count_sources(&self) -> usize {
        let Self { image, containerfile, template, devcontainer, host_system, .. } = self;
        [image.is_some(), containerfile.is_some(), template.is_some(), devcontainer.is_some(), *host_system]
            .map(usize::from)
            .iter()
            .sum()
    }

    /// All that other people's files ask of the host.
    pub fn requests(&self) -> impl Iterator<Item = &request::Request> {
        self.followed.requests.iter().chain(self.imported.iter().flat_map(|settings| &settings.requests))
    }

    pub fn source(&self) -> Source {
        match (&self.image, &self.containerfile, &self.devcontainer) {
            _ if self.host_system => Source::HostSystem,
            (Some(image), ..) => Source::Image(image.clone()),
            (.., Some(file)) => Source::Devcontainer(file.clone()),
            (_, Some(file), _) => Source::Containerfile(file.clone()),
            _ => Source::Template(self.template.unwrap_or_default()),
        }
    }

    /// The box's own, and then those of each service.
    pub fn all_mounts(&self) -> impl Iterator<Item = &access::Mount> {
        self.mounts.iter().chain(self.services.values().flat_map(|service| &service.mounts))
    }

    pub fn has_sidecars(&self) -> bool {
        self.docker || !self.services.is_empty()
    }

    /// The names by which its services answer.
    pub fn service_names(&self) -> impl Iterator<Item = &str> {
        let aliases = self.services.values().flat_map(|service| &service.composed.aliases);
        let own = self.imported.iter().flat_map(|settings| &settings.aliases);
        self.services.keys().map(|name| name.as_str()).chain(aliases.chain(own).map(|alias| &*alias.0))
    }

    /// Adds the names of its services and the `gated` hosts to `no_proxy`, if these variables name a proxy.
    pub fn with_proxy_exceptions(&self, variables: Vec<(String, String)>, gated: &[String]) -> Vec<(String, String)> {
        let own = variables.iter().filter(|(name, _)| name == "no_proxy").map(|(_, value)| value.as_str());
        let more = Vec::from_iter(self.service_names().chain(gated.iter().map(String::as_str)));
        let is_needed = !(self.services.is_empty() && gated.is_empty())
            && variables.iter().any(|(name, _)| name.ends_with("_proxy"));
        let direct = Vec::from_iter(own.chain(["localhost"]).chain(more)).join(",");
        let added = ["no_proxy", "NO_PROXY"].map(|name| (name.to_owned(), direct.clone()));
        variables.into_iter().chain(added.into_iter().filter(|_| is_needed)).collect()
    }

    pub fn corporate_network(&self) -> CorporateNetwork {
        CorporateNetwork { proxy: self.host_proxy, certificates: self.host_certificates }
    }

    pub fn shares_project(&self) -> bool {
        self.project.as_ref().is_some_and(|project| project.mode == project::Mode::Shared)
    }

    pub fn quarantine(&self) -> Option<Duration> {
        self.quarantine?.0
    }

    pub fn stop_after(&self) -> Duration {
        self.stop_after.map_or(DEFAULT_STOP_AFTER, |span| span.0)
    }
}

/// The text of a new definition.
pub fn starter(source: &Source) -> Result<String> {
    let (key, value) = match source {
        Source::Template(template) => return Ok(template.definition().to_owned()),
        Source::HostSystem => return Ok(format!("version: {VERSION}\nhost_system: true\n\n{}", host_system::OPTIONS)),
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
            ("version: 1\nimage: a\nnetwork: aks", "/c/a.yaml:3: network: unknown value `aks`; did you mean `ask`?"),
            ("version: 1\nimage: a\nports: 80", "/c/a.yaml:3: ports: `80` does not fit here; write a list"),
            ("version: 1\nimage: a\nproject: {mode: shared}", "has no `path`"),
            ("version: 1\nimage: a\ntemplate: base", "exactly one source"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text:?}: {error}");
        }
    }

    #[test]
    fn no_mistake_is_told_in_the_words_of_rust() {
        let keys = "version image containerfile template follows granted packages setup on_start tools shell dotfiles \
            host_proxy env sudo stop_after project project.path project.mode project.include sign_commits network \
            network.mode network.allow network.lists network.build ports terminal desktop mounts devices system \
            system.shm_size limits limits.processes network.host_ports services services.db docker \
            quarantine quarantine_exempt network.registries";
        for key in keys.split(' ') {
            for value in
                ["word", "-3", "0", "1.5", "true", "null", "[[a]]", "[a]", "[{}]", "{a: [b]}", "{a: b}", "!t a"]
            {
                let entry =
                    key.split_once('.').map_or(format!("{key}: {value}"), |(a, b)| format!("{a}: {{{b}: {value}}}"));
                let version = if key == "version" { "" } else { "version: 1\n" };
                let said = parse(&format!("{version}{entry}")).err().map(|error| error.to_string()).unwrap_or_default();
                for word in [
                    "struct", "u32", "enum", "sequence", "map", "variant", "field", "unit", "invalid", "string", "YAML",
                ] {
                    assert!(!said.contains(word), "{entry}: {said}");
                }
            }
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
