//! The `services:` of a definition: containers beside the box, such as a database.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::access::Mount;
use super::devcontainer::Base;
use super::image_ref::ImageRef;
use super::{VariableName, VariableValue};
use crate::error::{Error, Result};
use crate::host::yaml;
use crate::name::{self, ServiceName};
use crate::net::Host;
use crate::protocol::layout;
use crate::protocol::service::{REPORTS, Restart};
use crate::text;

pub const MAX_SERVICES: usize = 32;
pub const MAX_VOLUMES: usize = 64;
/// The service that `docker: true` adds.
pub const ENGINE: &str = "docker-engine";

pub type Services = BTreeMap<ServiceName, Service>;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as `image` and `env`")]
pub struct Service {
    pub image: Option<ImageRef>,
    pub env: BTreeMap<VariableName, VariableValue>,
    pub entrypoint: Option<Command>,
    pub command: Option<Command>,
    pub user: Option<VariableValue>,
    pub working_dir: Option<VariableValue>,
    pub volumes: Vec<Volume>,
    pub mounts: Vec<Mount>,
    pub depends_on: Vec<ServiceName>,
    pub healthcheck: HealthCheck,
    pub restart: Restart,
    /// Whether somebody else's file has chosen the image.
    #[serde(skip)]
    pub is_foreign: bool,
    #[serde(skip)]
    pub composed: Composed,
}

/// What only a Compose file can say of a service.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Composed {
    pub build: Option<Base>,
    pub aliases: BTreeSet<Alias>,
    /// Those of `depends_on` that need not be healthy.
    pub only_started: BTreeSet<ServiceName>,
    /// Something waits for it to end.
    pub runs_to_end: bool,
    /// The box does not depend on it, so its failure is only a warning.
    pub is_optional: bool,
    /// It depends on the box, so the box does not wait for it.
    pub follows_box: bool,
    pub stop_signal: Option<String>,
    pub stop_time: Option<Duration>,
}

/// A further name by which a service answers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alias(pub String);

yaml::checked_scalar!(Alias, |name| match Host::parse(name) {
    Some(Host::Name(name)) => Ok(Alias(name)),
    _ => Err(Error::new(format!("'{}' is not a host name", text::line(name, 80)))),
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Line(String),
    Words(Vec<String>),
}

impl Command {
    /// A line is split as a shell would split it, but no shell runs it.
    pub fn words(&self) -> Result<Vec<String>> {
        let unclosed = |line: &str| Error::new(format!("a quote is not closed in `{}`", text::line(line, 200)));
        match self {
            Self::Line(line) => shlex::split(line).ok_or_else(|| unclosed(line)),
            Self::Words(words) => Ok(words.clone()),
        }
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Command;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a command, or a list of its words")
            }

            fn visit_str<E: de::Error>(self, line: &str) -> Result<Command, E> {
                Ok(Command::Line(line.to_owned()))
            }

            /// `true` and `false` are programs too.
            fn visit_bool<E: de::Error>(self, word: bool) -> Result<Command, E> {
                Ok(Command::Line(word.to_string()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Command, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(words)).map(Command::Words)
            }
        }
        reader.deserialize_any(Either)
    }
}

/// What is left out comes from the image.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as `test` and `interval`")]
pub struct HealthCheck {
    pub test: Option<Command>,
    pub interval: Option<Pause>,
    pub timeout: Option<Pause>,
    pub start_period: Option<Pause>,
    pub retries: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pause(pub Duration);

yaml::checked_scalar!(Pause, |written| match humantime::parse_duration(written) {
    Ok(pause) if pause <= Duration::from_hours(24) => Ok(Pause(pause)),
    _ => Err(Error::new(format!("'{}' is not a time of up to a day, such as 10s", text::line(written, 40)))),
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Volume {
    pub source: VolumeSource,
    pub target: PathBuf,
    pub writable: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VolumeSource {
    Private,
    /// Shared by all services of the box that name it.
    Named(String),
    /// A path in the project, as the box has it.
    Project(PathBuf),
}

yaml::checked_scalar!(Volume, |written| {
    let wrong = |fix: &str| Error::new(format!("'{}' is not a volume", text::line(written, 200))).hint(fix);
    let (source, target, writable) = match written.split(':').collect::<Vec<_>>()[..] {
        [target] => ("", target, true),
        [source, target] | [source, target, "rw"] => (source, target, true),
        [source, target, "ro"] => (source, target, false),
        _ => return Err(wrong("write PATH, NAME:PATH or ./IN-PROJECT:PATH, with `:ro` after it if need be")),
    };
    let is_inside = Path::new(source).components().all(|part| matches!(part, Component::CurDir | Component::Normal(_)));
    let source = match source {
        "" => VolumeSource::Private,
        _ if !is_inside || source.starts_with('~') => return Err(wrong("list a path of the host's under `mounts:`")),
        _ if source.starts_with('.') || source.contains('/') => {
            VolumeSource::Project(crate::host::file::tidied(source.as_ref()))
        }
        name => VolumeSource::Named(name.to_owned()),
    };
    Ok(Volume { source, target: place_of_volume(target)?, writable })
});

/// A place in a service that its guest does not need for itself.
pub fn place_of_volume(written: &str) -> Result<PathBuf> {
    let (place, shown) = (crate::host::file::tidied(written.as_ref()), text::line(written, 200));
    let reserved = [layout::BUILDS, layout::SHARED, REPORTS, "/proc", "/sys", "/etc/hosts", "/etc/resolv.conf"];
    if !place.is_absolute() {
        Err(Error::new(format!("'{shown}' is not a full path in the service")).hint("start it with /"))
    } else if place.parent().is_none() || reserved.iter().any(|ours| place.starts_with(ours)) {
        Err(Error::new(format!("the service itself needs {shown}")).hint("choose another place"))
    } else if written.contains([',', '"', '=']) || written.contains(char::is_control) {
        Err(Error::new(format!("cannot mount {shown}")).hint("use a path with no comma, equals sign or double quote"))
    } else {
        Ok(place)
    }
}

impl Service {
    pub fn base(&self) -> Option<Base> {
        self.composed.build.clone().or_else(|| self.image.clone().map(Base::Image))
    }

    pub fn ensure_is_sound(&self, name: &ServiceName) -> Result<()> {
        let about = |cause: &str| Err(Error::new(format!("the service {name} {cause}")));
        if name.as_str() == ENGINE {
            return about("has the name that `docker: true` uses; choose another");
        } else if self.image.is_none() && self.composed.build.is_none() {
            return about("has no `image`; add one");
        } else if self.volumes.len() + self.mounts.len() > MAX_VOLUMES {
            return about(&format!("has more than {MAX_VOLUMES} volumes and mounts"));
        }
        let split = self.entrypoint.iter().chain(&self.command).try_for_each(|command| command.words().map(drop));
        split.map_err(|error| error.within(format_args!("the service {name}")))
    }
}

/// Adds the services of somebody else's file. They do not wait for any that has been left out.
pub fn adopt(own: &mut Services, mut foreign: Services) {
    foreign.retain(|name, _| !own.contains_key(name));
    let known: BTreeSet<ServiceName> = own.keys().chain(foreign.keys()).cloned().collect();
    foreign.values_mut().for_each(|service| service.depends_on.retain(|other| known.contains(other)));
    own.extend(foreign);
}

/// Fails unless all can be started, each after those that it depends on.
pub fn ensure_startable(services: &Services) -> Result<()> {
    if services.len() > MAX_SERVICES {
        return Err(Error::new(format!("a box can have at most {MAX_SERVICES} services")));
    }
    for (name, service) in services {
        service.ensure_is_sound(name)?;
        if let Some(other) = service.depends_on.iter().find(|other| !services.contains_key(other)) {
            let near = name::nearest(other.as_str(), services.keys().map(ServiceName::as_str));
            let fix = near.map_or_else(|| "add that service".to_owned(), |near| format!("did you mean {near}?"));
            return Err(Error::new(format!("the service {name} depends on {other}, which is no service")).hint(fix));
        }
    }
    let mut waiting: BTreeSet<&ServiceName> = services.keys().collect();
    while let Some(&free) = waiting.iter().find(|it| !services[**it].depends_on.iter().any(|it| waiting.contains(it))) {
        waiting.remove(free);
    }
    match Vec::from_iter(waiting.iter().map(|name| name.as_str())).join(", ") {
        none if none.is_empty() => Ok(()),
        circle => Err(Error::new(format!("these services wait for each other: {circle}")).hint("correct `depends_on`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::definition::tests::parse;

    fn services(keys: &str) -> Result<Services> {
        let services = parse(&format!("version: 1\nimage: a\nservices:\n  {keys}"))?.services;
        ensure_startable(&services).map(|()| services)
    }

    #[test]
    fn a_service_keeps_its_words_and_tells_its_volumes_apart() {
        let all = services("db: {image: b, command: [sleep, 1.10], volumes: [/a, 'n:/b', './x/./y:/c:ro', '.:/d']}");
        let db = all.unwrap().pop_first().unwrap().1;
        assert_eq!(db.command.unwrap().words().unwrap(), ["sleep", "1.10"]);
        let (named, project) = (VolumeSource::Named("n".into()), |path: &str| VolumeSource::Project(path.into()));
        let sources: Vec<_> = db.volumes.into_iter().map(|it| (it.source, it.writable)).collect();
        assert_eq!(
            sources,
            [(VolumeSource::Private, true), (named, true), (project("x/y"), false), (project(""), true)]
        );
    }

    #[test]
    fn mistakes_name_their_fix() {
        for (keys, expected) in [
            ("db: {imgae: b}", "did you mean `image`?"),
            ("db: postgres", "keys such as `image`"),
            ("db: {}", "has no `image`"),
            ("../db: {image: b}", "not a valid service name"),
            ("db: {image: b, volumes: ['/etc:/a']}", "under `mounts:`"),
            ("db: {image: b, volumes: ['../up:/a']}", "under `mounts:`"),
            ("db: {image: b, volumes: [data]}", "not a full path"),
            ("db: {image: b, command: \"sh -c 'a\"}", "a quote is not closed"),
            ("db: {image: b, healthcheck: {interval: soon}}", "not a time"),
            ("db: {image: b}\n  web: {image: b, depends_on: [dv]}", "did you mean db?"),
            ("a: {image: b, depends_on: [b]}\n  b: {image: b, depends_on: [a]}\n  c: {image: b}", "each other: a, b;"),
        ] {
            let error = services(keys).unwrap_err().to_string();
            assert!(error.contains(expected), "{keys}: {error}");
        }
    }
}
