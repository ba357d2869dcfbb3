//! Reads hostile input: what a configuration asks of the host. Nothing here takes effect without a grant.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings::Reader;
use super::{Base, json};
use crate::definition::access::{Mount, Target};
use crate::definition::containerfile;
use crate::definition::port::Port;
use crate::definition::request::{self, Effect, Request};
use crate::name::ServiceName;

const ENGINE_SOCKETS: [&str; 4] = ["docker.sock", "podman.sock", "containerd.sock", "docker_engine"];
const ESCAPES: &str = "powers over the kernel that no box gets";

fn is_engine_socket(source: &str) -> bool {
    ENGINE_SOCKETS.iter().any(|socket| source.ends_with(socket))
}

impl Reader<'_> {
    /// Whether it is granted.
    pub(super) fn ask(&mut self, id: String, exposes: impl Into<String>, effect: Option<Effect>) -> bool {
        if self.settings.requests.len() == request::MAX_REQUESTS {
            let note = format!("only the first {} requests count", request::MAX_REQUESTS);
            self.settings.notes.extend((self.settings.notes.last() != Some(&note)).then_some(note));
            return false;
        }
        let is_granted = effect.is_some() && self.granted.contains(&id);
        if !self.settings.requests.iter().any(|other| other.id == id && other.effect == effect) {
            let origin = self.origin.clone();
            self.settings.requests.push(Request { id, exposes: exposes.into(), origin, effect, is_granted });
        }
        is_granted
    }

    /// An image in a registry is no request, unless it turns out to need the user's login.
    pub(super) fn images(&mut self, base: &Base) {
        let images = match base {
            Base::Image(image) => vec![image.clone()],
            Base::Build { dockerfile, args, target, .. } => {
                let args: Vec<_> =
                    args.iter().map(|(name, value)| (name.clone(), self.variables.fill(value))).collect();
                containerfile::inputs(dockerfile, &args, target.as_deref()).images
            }
        };
        for image in images {
            if image.is_local() && !image.is_base() {
                let exposes = "all files of that image of yours, which needs no grant if you have tagged it as a base";
                self.ask(image.request(), exposes, Some(Effect::AsRead));
            } else if self.granted.contains(&image.request()) {
                self.ask(image.request(), "your copy of that image, pulled with your login", Some(Effect::AsRead));
            }
        }
    }

    /// A feature is no request, unless it is Docker or turns out to need the user's login.
    pub(super) fn features(&mut self, config: &super::Object) {
        let listed = config.get("features").and_then(Value::as_object).into_iter().flatten();
        for (id, _) in listed.filter(|(_, options)| **options != false) {
            if super::is_engine_feature(id) {
                self.engine();
            } else if self.granted.contains(&super::login_request(id)) {
                self.ask(super::login_request(id), "that feature, downloaded with your login", Some(Effect::AsRead));
            }
        }
    }

    pub(super) fn engine(&mut self) {
        self.ask(request::DOCKER.0.to_owned(), request::DOCKER.1, Some(Effect::Docker));
    }

    pub(super) fn privileged(&mut self) {
        self.ask("privileged".to_owned(), "every device and capability, with no confinement", None);
    }

    pub(super) fn capability(&mut self, name: &str) {
        self.ask(format!("capability:{name}"), ESCAPES, None);
    }

    pub(super) fn security_option(&mut self, option: &str) {
        match option.replacen(':', "=", 1).as_str() {
            "seccomp=unconfined" => {
                let exposes = "every system call: much more of the kernel to attack";
                self.ask("seccomp:unconfined".to_owned(), exposes, Some(Effect::UnconfinedSeccomp))
            }
            _ => self.ask(format!("securityOpt:{option}"), "a change to the box's confinement", None),
        };
    }

    /// `[ADDRESS:][HOSTPORT:]PORT`
    pub(super) fn port(&mut self, written: &str) {
        let mut parts = written.trim_end_matches("/tcp").rsplit(':');
        let in_box = parts.next().unwrap_or_default();
        let is_own = |host: &&str| {
            ["", "localhost", "127.0.0.1"].contains(host)
                || self.settings.services.keys().any(|it| it.as_str() == *host)
        };
        let on_host = parts.next().filter(|host| !is_own(host)).unwrap_or(in_box);
        match format!("{in_box}:{on_host}").parse::<Port>() {
            Ok(port) => {
                let exposes = format!("the box answers at localhost:{} on this machine", port.on_host);
                self.ask(format!("port:{port}"), exposes, Some(Effect::Port(port)))
            }
            Err(_) => self.ask(format!("port:{written}"), "not a single TCP port of the box itself", None),
        };
    }

    pub(super) fn mount(&mut self, mount: &Value) {
        let field = |names: &[&str]| mount_field(mount, names);
        let is_readonly = field(&["readonly", "ro"]).is_some_and(|value| value != "false" && value != "0");
        let kind = field(&["type"]).unwrap_or_else(|| "volume".to_owned());
        let (source, target) = (field(&["source", "src"]).unwrap_or_default(), field(&TARGET_KEYS).unwrap_or_default());
        self.mount_parts(&kind, &source, &target, is_readonly);
    }

    fn mount_parts(&mut self, kind: &str, source: &str, target: &str, is_readonly: bool) {
        let target = self.variables.fill(target);
        // The user can judge a path from `~` without handing over a variable.
        let spellings = [("HOME", "~"), ("USERPROFILE", "")];
        let source = spellings.iter().fold(source.to_owned(), |source, (name, value)| {
            source.replace(&format!("${{localEnv:{name}}}"), value).replace(&format!("${{env:{name}}}"), value)
        });
        let source = self.variables.fill(&source);
        let place = target.parse::<Target>();
        match (kind, place) {
            ("volume", Ok(place)) => {
                self.settings.volumes.insert(place.path, if source.is_empty() { target } else { source });
            }
            ("bind", _) if is_engine_socket(&source) => self.engine(),
            ("bind", _) => drop(self.host_mount(None, &source, &target, is_readonly)),
            (_, Err(error)) => self.note(format!("a {kind} mount is left out: {}", error.cause)),
            _ => self.note(format!("the {kind} mount at {target} is left out")),
        }
    }

    /// For the box, or for one of its services. Returns the mount if it is granted.
    pub(super) fn host_mount(
        &mut self,
        of: Option<&ServiceName>,
        source: &str,
        target: &str,
        ro: bool,
    ) -> Option<Mount> {
        let owner = of.map(|service| format!("service:{service}:")).unwrap_or_default();
        let id = format!("{owner}mount:{source}:{target}{}", if ro { ":ro" } else { "" });
        let how = if ro { "to read" } else { "to read and write" };
        let (exposes, target) = match target.parse::<Target>() {
            _ if is_engine_socket(source) => ("a container engine, and with it your whole account".to_owned(), None),
            Err(error) => (format!("your {source}, {how}; {}", error.cause), None),
            // With a colon, a writable mount could spell the id of a read-only one.
            Ok(_) if source.contains(':') || target.contains(':') => ("a path with a colon".to_owned(), None),
            Ok(_) if !source.starts_with('/') && !Path::new(source).starts_with("~") => {
                (format!("'{source}', which is no full path"), None)
            }
            Ok(place) => (format!("your {source}, {how}"), Some(place)),
        };
        let (source, request) = (PathBuf::from(source), Some(id.clone()));
        let mount = target.map(|target| Mount { source, target, writable: !ro, dangerous: false, request });
        let effect = mount.clone().map(|mount| if of.is_some() { Effect::AsRead } else { Effect::Mount(mount) });
        self.ask(id, exposes, effect).then_some(mount)?
    }

    pub(super) fn run_arguments(&mut self, arguments: &[Value]) {
        let mut words = arguments.iter().map(json::plain).peekable();
        while let Some(word) = words.next() {
            let (flag, value) = match word.split_once(['=', ' ']) {
                Some((flag, value)) => (flag, value.to_owned()),
                None => (word.as_str(), words.next_if(|next| !next.starts_with('-')).unwrap_or_default()),
            };
            let id = format!("runArg:{flag}{}{value}", if value.is_empty() { "" } else { "=" });
            match flag {
                "--privileged" => self.privileged(),
                "--cap-add" => self.capability(&value),
                "--security-opt" => self.security_option(&value),
                "-p" | "--publish" => self.port(&value),
                "--mount" => self.mount(&value.into()),
                "-v" | "--volume" => self.volume_argument(&value),
                "-e" | "--env" => {
                    let pairs = json::pairs(Some(&value.into()));
                    if self.ask(id, "sets a variable in the box", Some(Effect::AsRead)) {
                        pairs.iter().for_each(|(name, value)| self.variable(false, name, Some(value)));
                    }
                }
                "--device" => {
                    let path = value.split(':').next().unwrap_or_default();
                    let effect = path.parse().ok().map(Effect::Device);
                    self.ask(format!("device:{path}"), "all that you may do with that device", effect);
                }
                "--shm-size" => {
                    self.ask(id, "that much memory in /dev/shm", value.parse().ok().map(Effect::SharedMemory));
                }
                _ => {
                    let exposes = match flag {
                        "--network" | "--net" => "another network, such as this machine's; see `network:` instead",
                        "--ipc" | "--pid" | "--uts" | "--userns" => "a namespace shared with this machine",
                        "--env-file" => "the contents of a file of this machine; see `env:` instead",
                        "--gpus" => "your GPU; see `desktop: {gpu: true}` instead",
                        "--init" => "nothing: every box has an init already",
                        _ => "an option of the engine, which could undo the isolation",
                    };
                    self.ask(id, exposes, None);
                }
            }
        }
    }

    fn volume_argument(&mut self, value: &str) {
        let mut is_in_variable = false;
        let is_separator = |c: char| {
            is_in_variable = c == '{' || (is_in_variable && c != '}');
            c == ':' && !is_in_variable
        };
        let parts: Vec<&str> = value.split(is_separator).collect();
        match parts[..] {
            [source, target, ref options @ ..] => {
                let kind = if source.starts_with(['/', '.', '~', '$']) { "bind" } else { "volume" };
                let is_readonly = options.iter().flat_map(|options| options.split(',')).any(|option| option == "ro");
                self.mount_parts(kind, source, target, is_readonly);
            }
            _ => self.mount_parts("volume", "", value, false),
        }
    }
}

pub(super) const TARGET_KEYS: [&str; 3] = ["target", "destination", "dst"];

/// From an object, or from Docker's `key=value,…`.
pub(super) fn mount_field(mount: &Value, names: &[&str]) -> Option<String> {
    let Some(text) = mount.as_str() else { return names.iter().find_map(|name| mount.get(name)).map(json::plain) };
    let mut fields = text.split(',').map(|field| field.trim().split_once('=').unwrap_or((field.trim(), "")));
    fields.find(|(name, _)| names.contains(name)).map(|(_, value)| value.to_owned())
}
