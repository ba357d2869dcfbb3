//! Reads hostile input: what each Compose service means for the box, and what it asks of the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Composition, dependencies, file_request, with_dependencies};
use crate::definition::devcontainer::settings::{Reader, is_among};
use crate::definition::devcontainer::{Base, Object, json};
use crate::definition::request::Effect;
use crate::definition::service::{Alias, Command, HealthCheck, Pause, Service, Volume, VolumeSource, place_of_volume};
use crate::error::Result;
use crate::name::ServiceName;
use crate::protocol::service::Restart;

const MAX_ALIASES: usize = 32;
const READ_ELSEWHERE: &str = "image build env_file profiles depends_on links networks hostname container_name";
/// Every service has an init, and all share one network, in which any may listen on any port.
const NEEDLESS: &str = "init tty stdin_open expose labels logging pull_policy shm_size";

/// Where a bind mount puts a part of the project: that part, and its target.
fn in_project(project: &Path, source: &Path, target: &Path) -> Option<(PathBuf, PathBuf)> {
    let whole = || project.strip_prefix(source).map(|inside| (PathBuf::new(), target.join(inside)));
    source.strip_prefix(project).map(|part| (part.to_owned(), target.to_owned())).or_else(|_| whole()).ok()
}

fn volumes(keys: &Object) -> impl Iterator<Item = (&str, &Path, &Path, bool)> {
    keys.get("volumes").and_then(Value::as_object).into_iter().flatten().filter_map(|(target, it)| {
        Some((it["type"].as_str()?, it["source"].as_str()?.as_ref(), target.as_ref(), it["ro"] == true))
    })
}

fn command(value: &Value) -> Command {
    match value {
        Value::Array(words) => Command::Words(words.iter().map(json::plain).collect()),
        line => Command::Line(json::plain(line)),
    }
}

fn health_check(keys: &Value) -> Result<HealthCheck> {
    let pause = |key: &str| keys.get(key).map(|it| json::plain(it).parse::<Pause>()).transpose();
    Ok(HealthCheck {
        test: if keys["disable"] == true { Some(command(&json!(["NONE"]))) } else { keys.get("test").map(command) },
        interval: pause("interval")?,
        timeout: pause("timeout")?,
        start_period: pause("start_period")?,
        retries: keys.get("retries").and_then(|it| json::plain(it).parse().ok()),
    })
}

impl Composition {
    /// Where the box's service mounts the whole project. Of several places, the one that holds `folder`.
    pub fn project_at(&self, project: &Path, folder: Option<&Path>) -> Option<PathBuf> {
        let binds = volumes(self.services.get(&self.main)?).filter(|(kind, ..)| *kind == "bind");
        let parts = binds.filter_map(|(_, source, target, _)| in_project(project, source, target));
        let places =
            parts.filter(|(part, _)| part.as_os_str().is_empty()).map(|(_, place)| place.components().collect());
        places.max_by_key(|place: &PathBuf| folder.is_some_and(|folder| folder.starts_with(place)))
    }

    /// The further names of a service: its own, and those that others give it.
    fn aliases(&self, name: &str) -> BTreeSet<Alias> {
        let keys = &self.services[name];
        let networks = keys.get("networks").and_then(Value::as_object).into_iter().flat_map(Object::values);
        let listed = networks.flat_map(|network| json::items(network.get("aliases")));
        let own = ["hostname", "container_name"].into_iter().flat_map(|key| keys.get(key)).chain(listed);
        let links = self.services.values().flat_map(|other| json::items(other.get("links")));
        let linked = links.filter_map(|link| link.as_str()?.strip_prefix(name)?.strip_prefix(':'));
        own.filter_map(Value::as_str).chain(linked).filter_map(|alias| alias.parse().ok()).take(MAX_ALIASES).collect()
    }
}

impl Reader<'_> {
    pub(in super::super) fn composition(&mut self, all: &Composition, project: &Path) {
        self.origin = "the Compose file".to_owned();
        all.notes.iter().for_each(|note| self.note(note.clone()));
        self.variables.asked.extend(all.asked.iter().cloned());
        self.ask_for_variables();
        for file in &all.withheld {
            self.ask(
                file_request(file),
                "the variables in that file, which git ignores or the project masks",
                Some(Effect::AsRead),
            );
        }
        let whole: Object = all.services.iter().map(|(name, keys)| (name.clone(), keys.clone().into())).collect();
        let reach = |name: &str| with_dependencies(vec![name.to_owned()], |name| whole.get(name));
        let needed = reach(&all.main);
        for (name, base) in &all.bases {
            self.origin = format!("the Compose service {name}");
            let read = name.parse().and_then(|name| self.service(&name, all, base, project).map(|it| (name, it)));
            let Ok((parsed, mut service)) = read.map_err(|error| self.note(format!("it is left out: {}", error.cause)))
            else {
                continue;
            };
            for (other, condition) in dependencies(&whole[name]) {
                service.depends_on.extend(other.parse());
                service.composed.only_started.extend(other.parse().ok().filter(|_| condition == "service_started"));
            }
            let waits_for_end = |other| dependencies(other).get(name) == Some(&"service_completed_successfully");
            service.composed.runs_to_end = whole.values().any(waits_for_end);
            service.composed.is_optional = !needed.contains(name);
            service.composed.follows_box = !needed.contains(name) && reach(name).contains(&all.main);
            service.composed.aliases = all.aliases(name);
            self.settings.services.insert(parsed, service);
        }
        self.origin = "the Compose file".to_owned();
        match Vec::from_iter(self.settings.services.keys().map(ServiceName::as_str)).join(", ") {
            none if none.is_empty() => {}
            names => self.note(format!("these services run beside the box: {names}")),
        }
        self.settings.aliases.extend(all.aliases(&all.main).into_iter().chain(all.main.parse()));
        self.origin = "the Compose service".to_owned();
        let entry = self.main_service(&all.services[&all.main], project);
        self.entry(&entry, "the Compose service", false);
    }

    /// What every service may ask for. False if `key` is none of that.
    fn common_key(&mut self, key: &str, value: &Value) -> bool {
        let words = json::items(Some(value)).iter().map(json::plain);
        match key {
            "ports" => words.for_each(|port| self.port(&port)),
            "privileged" if *value == false => {}
            "privileged" => self.privileged(),
            "cap_add" => words.for_each(|name| self.capability(&name)),
            "network_mode" if json::plain(value).starts_with("service:") => {}
            "extra_hosts" if words.clone().all(|entry| entry.ends_with("host-gateway")) => {
                self.settings.aliases.extend(words.filter_map(|entry| entry.split([':', '=']).next()?.parse().ok()));
            }
            _ => return is_among(READ_ELSEWHERE, key) || is_among(NEEDLESS, key) || key.starts_with("x-"),
        }
        true
    }

    /// In the keys of a `devcontainer.json`.
    fn main_service(&mut self, keys: &Object, project: &Path) -> Object {
        let mut entry = Object::new();
        for (key, value) in keys.iter().filter(|(_, value)| !value.is_null()) {
            let (key, value) = match key.as_str() {
                "environment" => ("containerEnv", value.clone()),
                "user" => ("containerUser", json::plain(value).into()),
                "security_opt" => ("securityOpt", value.clone()),
                "volumes" => {
                    let is_project = |source: &Path| project.starts_with(source);
                    let others = volumes(keys).filter(|(kind, source, ..)| *kind != "bind" || !is_project(source));
                    let mount = |(kind, source, target, is_readonly): (_, &Path, &Path, bool)| json!({ "type": kind, "source": source, "target": target, "readonly": is_readonly });
                    ("mounts", others.map(mount).collect())
                }
                // Most only keep the container up.
                "command" | "entrypoint" if ["sleep", "/dev/null"].iter().any(|it| value.to_string().contains(it)) => {
                    continue;
                }
                "command" | "entrypoint" => {
                    self.note(format!("its {key} is not run, since a box needs none; `on_start:` takes one: {value}"));
                    continue;
                }
                _ if self.common_key(key, value) => continue,
                _ => {
                    self.note(format!("{key} is left out: {value}"));
                    continue;
                }
            };
            entry.insert(key.to_owned(), value);
        }
        entry
    }

    fn service(&mut self, name: &ServiceName, all: &Composition, base: &Base, project: &Path) -> Result<Service> {
        let (keys, mut service) = (&all.services[name.as_str()], Service { is_foreign: true, ..Service::default() });
        self.images(base);
        match base {
            Base::Image(image) => service.image = Some(image.clone()),
            build => service.composed.build = Some(build.clone()),
        }
        for (key, value) in keys.iter().filter(|(_, value)| !value.is_null()) {
            let text = json::plain(value);
            match key.as_str() {
                "environment" => {
                    let pairs = json::pairs(Some(value)).into_iter();
                    service.env =
                        pairs.map(|(name, value)| Ok((name.parse()?, value.parse()?))).collect::<Result<_>>()?;
                }
                "command" => service.command = Some(Command::Words(command(value).words()?)),
                "entrypoint" => service.entrypoint = Some(Command::Words(command(value).words()?)),
                "user" => service.user = Some(text.parse()?),
                "working_dir" => service.working_dir = Some(text.parse()?),
                "healthcheck" => service.healthcheck = health_check(value)?,
                "stop_signal" => service.composed.stop_signal = Some(text),
                "stop_grace_period" => service.composed.stop_time = Some(text.parse::<Pause>()?.0),
                "restart" if text.starts_with("on-failure") => service.restart = Restart::OnFailure,
                "restart" => service.restart = serde_json::from_value(text.into()).unwrap_or_default(),
                "volumes" => volumes(keys).for_each(|volume| self.volume(name, &mut service, volume, project)),
                _ if self.common_key(key, value) => {}
                _ => self.note(format!("{key} is left out: {value}")),
            }
        }
        service.mounts.retain(|mount| {
            let is_free = !service.volumes.iter().any(|volume| volume.target == mount.target.path);
            is_free && place_of_volume(&mount.target.path.to_string_lossy()).is_ok()
        });
        service.ensure_is_sound(name).map(|()| service)
    }

    fn volume(&mut self, name: &ServiceName, service: &mut Service, it: (&str, &Path, &Path, bool), project: &Path) {
        let (kind, source, target, is_readonly) = it;
        let written = source.to_string_lossy().into_owned();
        let (source, target) = match (kind, in_project(project, source, target)) {
            ("bind", Some((part, target))) => (VolumeSource::Project(part), target),
            ("bind", None) => {
                let mount = self.host_mount(Some(name), &written, &target.to_string_lossy(), is_readonly);
                return service.mounts.extend(mount);
            }
            ("volume", _) if written.is_empty() => (VolumeSource::Private, target.to_owned()),
            ("volume", _) => (VolumeSource::Named(written), target.to_owned()),
            _ => return self.note(format!("the {kind} mount at {} is left out", target.display())),
        };
        match place_of_volume(&target.to_string_lossy()) {
            Ok(target) if service.volumes.iter().any(|other| other.target == target) => {}
            Ok(target) => service.volumes.push(Volume { source, target, writable: !is_readonly }),
            Err(error) => self.note(format!("a {kind} mount is left out: {}", error.cause)),
        }
    }
}
