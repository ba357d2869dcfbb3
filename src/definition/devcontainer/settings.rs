//! Reads hostile input: merges the image's label, the features and the file, as the specification says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::compose::Composition;
use super::requests::{TARGET_KEYS, mount_field};
use super::stored::Stored;
use super::variables::Variables;
use super::{Base, Object, json};
use crate::definition::access::Target;
use crate::definition::project::Mode;
use crate::definition::request::{self, Effect, Request};
use crate::definition::service::{self, Alias, Services};
use crate::definition::{Definition, VariableName};
use crate::host::paths::Paths;
use crate::protocol::{ImportedEnv, User};
use crate::text;

const MAX_WORKSPACE_BYTES: usize = 1024;

/// In the order in which they run.
pub const HOOKS: [&str; 5] =
    ["onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand", "postAttachCommand"];
/// The values of `userEnvProbe` with the shell's options. The first is the default.
const PROBES: [(&str, &str); 3] =
    [("loginInteractiveShell", "-lic"), ("loginShell", "-lc"), ("interactiveShell", "-ic")];
const READ_ELSEWHERE: &str = "$schema image dockerFile dockerfile context dockerComposeFile service runServices features \
    overrideFeatureInstallOrder workspaceFolder";
const WITHOUT_EFFECT: &str = "name customizations extensions settings devPort portsAttributes otherPortsAttributes \
    hostRequirements init overrideCommand shutdownAction updateRemoteUserUID secrets";
const FEATURE_KEYS: &str = "id version name description documentationURL licenseURL keywords options dependsOn \
    installsAfter legacyIds deprecated";

/// What a configuration means for a running box.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub user: Option<String>,
    /// What the image knows of that user, once it is built.
    pub account: Option<User>,
    /// The features' entry points.
    pub entry_points: Vec<String>,
    /// Whether those run as root, as `containerUser` says.
    pub starts_as_root: bool,
    /// How many of the hooks an interactive shell waits for, if the configuration says so.
    pub awaited_hooks: Option<usize>,
    pub env: ImportedEnv,
    /// Where commands start.
    pub workspace: PathBuf,
    /// Where the configuration expects the project.
    pub project_at: Option<PathBuf>,
    /// Each target with its volume's name.
    pub volumes: BTreeMap<PathBuf, String>,
    /// For each hook, the commands in order.
    pub commands: [Vec<Command>; HOOKS.len()],
    /// Those of its Compose files, until they move to the definition.
    pub services: Services,
    /// The names by which those reach the box.
    pub aliases: BTreeSet<Alias>,
    pub requests: Vec<Request>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Command {
    pub title: String,
    pub words: Vec<String>,
}

pub(super) struct Reader<'a> {
    pub settings: Settings,
    pub variables: Variables<'a>,
    pub granted: &'a [String],
    pub origin: String,
    container_user: Option<String>,
}

pub(super) fn is_among(keys: &str, key: &str) -> bool {
    keys.split_whitespace().any(|known| known == key)
}

/// Such a key asks nothing of the container.
pub fn describes_feature(key: &str) -> bool {
    is_among(FEATURE_KEYS, key)
}

impl Settings {
    pub fn read(copy: &Stored, metadata: &[Object], granted: &[String]) -> Self {
        let variables = Variables::new(&copy.project, granted);
        let env = ImportedEnv { probe: Some(PROBES[0].1.to_owned()), ..ImportedEnv::default() };
        let settings = Self { notes: copy.notes.clone(), env, ..Self::default() };
        let mut reader = Reader { settings, variables, granted, origin: "the file".to_owned(), container_user: None };
        let composition = copy.composition(granted).map_err(|error| reader.note(error.cause)).ok().flatten();
        reader.workspace(&copy.config, &copy.project, composition.as_ref());
        let base = composition.as_ref().map(|composition| &composition.base).or(copy.base.as_ref());
        // These are filled in for the build; here only their requests count.
        let args = base.into_iter().flat_map(|base| if let Base::Build { args, .. } = base { &args[..] } else { &[] });
        let features = json::pairs(copy.config.get("features").filter(|features| features.is_object()));
        args.chain(&features).for_each(|(_, value)| drop(reader.variables.fill(value)));
        base.into_iter().for_each(|base| reader.images(base));
        reader.features(&copy.config);
        reader.ask_for_variables();
        for entry in metadata {
            let feature = entry.get("id").map(|id| format!("feature {}", json::plain(id)));
            let (origin, is_feature) = (feature.as_deref().unwrap_or("the image's label"), feature.is_some());
            if entry.get("id").and_then(Value::as_str).is_some_and(super::is_engine_feature) {
                // Its daemon is not started. Its volumes stay, since a box may have had them before.
                reader.entry(&entry.clone().into_iter().filter(|(key, _)| key == "mounts").collect(), origin, true);
                reader.engine();
            } else {
                reader.entry(entry, origin, is_feature);
            }
        }
        composition.iter().for_each(|composition| reader.composition(composition, &copy.project));
        reader.entry(&copy.service, "the Compose service", false);
        reader.entry(&copy.config, "the file", false);
        reader.settings.starts_as_root =
            reader.container_user.as_deref().is_none_or(|user| ["root", "0"].contains(&user));
        reader.settings.user = reader.settings.user.take().or(reader.container_user);
        reader.settings
    }

    /// A number needs no row in the image's /etc/passwd.
    pub fn with_account(mut self, accounts: &[User]) -> Self {
        self.account = self.user.as_ref().filter(|_| !accounts.is_empty()).and_then(|user| {
            let id = user.parse::<u32>().ok().filter(|id| *id < i32::MAX as u32);
            let found = accounts.iter().find(|it| it.name.as_ref() == Some(user) || Some(it.id) == id).cloned();
            found.or(id.map(|id| User { id, group: id, ..User::default() }))
        });
        self
    }

    pub fn wants_root(&self) -> bool {
        let is_root = |account: &User| account.id == 0;
        self.user.as_deref().is_some_and(|user| ["root", "0"].contains(&user))
            || self.account.as_ref().is_some_and(is_root)
    }

    /// Adds what is granted to the definition, where it meets the same refusals as the user's own keys.
    pub fn apply(mut self, definition: &mut Definition, paths: &Paths) {
        for effect in self.requests.iter().filter(|it| it.is_granted).filter_map(|it| it.effect.clone()) {
            match effect {
                Effect::Mount(mut mount) if !definition.mounts.iter().any(|own| own.target == mount.target) => {
                    mount.source = paths.expand(&mount.source);
                    definition.mounts.push(mount);
                }
                Effect::Port(port) if !definition.ports.iter().any(|own| own.on_host == port.on_host) => {
                    definition.ports.push(port);
                }
                Effect::Device(device) => definition.devices.push(device),
                Effect::SharedMemory(size) => definition.system.shm_size = definition.system.shm_size.or(Some(size)),
                Effect::UnconfinedSeccomp => definition.system.unconfined_seccomp = true,
                Effect::Docker => definition.docker = true,
                Effect::Mount(_) | Effect::Port(_) | Effect::PublicHost | Effect::AsRead => {}
            }
        }
        self.hand_over_services(definition, paths);
        self.starts_as_root &= definition.sudo;
        if self.wants_root() && !definition.sudo {
            (self.user, self.account) = (None, None);
            self.notes.push("it asks for root, which `sudo: false` forbids; commands run as uid 1000".to_owned());
        }
        // A mount point beneath a mount of the host's would be made on the host.
        let live = definition.project.iter().filter(|it| it.mode != Mode::Review).map(|it| &it.path);
        let live: Vec<&PathBuf> = live.chain(definition.mounts.iter().map(|mount| &mount.target.path)).collect();
        let is_free = |target: &PathBuf| {
            !live.iter().any(|other| target.starts_with(other))
                && !definition.project.iter().any(|project| project.path.starts_with(target))
        };
        self.project_at = self.project_at.filter(|at| is_free(at) && definition.project.is_some());
        let is_linked = definition.project.as_ref().is_some_and(|project| project.mode != Mode::Review);
        self.volumes.retain(|target, _| {
            let overlaps = |at: &PathBuf| at == target || (is_linked && target.starts_with(at));
            let is_kept = is_free(target) && !self.project_at.iter().any(overlaps);
            self.notes
                .extend((!is_kept).then(|| format!("the volume at {} overlaps a mount: left out", target.display())));
            is_kept
        });
        definition.imported = Some(self);
    }

    fn hand_over_services(&mut self, definition: &mut Definition, paths: &Paths) {
        let mut services = std::mem::take(&mut self.services);
        for mount in services.values_mut().flat_map(|service| &mut service.mounts) {
            mount.source = paths.expand(&mount.source);
        }
        services.retain(|name, _| {
            let ((id, exposes), origin) = (request::of_service(name), "the Compose file".to_owned());
            let (is_free, is_granted) = (definition.limits == Default::default(), definition.granted.contains(&id));
            let request = Request { id, exposes: exposes.to_owned(), origin, effect: Some(Effect::AsRead), is_granted };
            self.requests.extend((!is_free).then_some(request));
            is_free || is_granted
        });
        service::adopt(&mut definition.services, services);
    }
}

impl Reader<'_> {
    pub(super) fn note(&mut self, note: String) {
        self.settings.notes.push(format!("{}: {note}", self.origin));
    }

    fn workspace(&mut self, config: &Object, project: &Path, composition: Option<&Composition>) {
        let usual = self.variables.workspace.clone();
        let mounted = config.get("workspaceMount").and_then(|mount| mount_field(mount, &TARGET_KEYS));
        let mounted = mounted.map(|target| self.variables.fill(&target));
        let folder = config.get("workspaceFolder").and_then(Value::as_str).map(|it| self.variables.fill(it));
        let bound = composition.and_then(|it| it.project_at(project, folder.as_deref().map(Path::new)));
        let bound = bound.map(|place| place.to_string_lossy().into_owned());
        let composed = folder.clone().filter(|_| config.contains_key("dockerComposeFile"));
        let place =
            [mounted, bound, composed, Some(usual)].into_iter().flatten().find_map(|it| it.parse::<Target>().ok());
        self.settings.project_at = place.map(|place| place.path);
        // It is filled in wherever it is named, so its length multiplies.
        let mut choices = folder.map(PathBuf::from).into_iter().chain(self.settings.project_at.clone());
        self.settings.workspace = choices.find(|it| it.as_os_str().len() <= MAX_WORKSPACE_BYTES).unwrap_or_default();
        self.variables.workspace = self.settings.workspace.to_string_lossy().into_owned();
    }

    pub(super) fn entry(&mut self, entry: &Object, origin: &str, is_feature: bool) {
        self.origin = origin.to_owned();
        let (mut idle, mut unknown) = (Vec::new(), Vec::new());
        for (key, value) in entry.iter().filter(|(_, value)| !value.is_null()) {
            let items = json::items(Some(value));
            let words = items.iter().map(json::plain);
            match (key.as_str(), value) {
                (key, _) if is_feature && describes_feature(key) => {}
                ("containerEnv" | "remoteEnv", Value::Object(variables)) => {
                    for (name, value) in variables {
                        let value = (!value.is_null()).then(|| json::plain(value));
                        self.variable(key == "remoteEnv", name, value.as_deref());
                    }
                }
                ("remoteUser", Value::String(user)) => self.settings.user = self.user(user),
                ("containerUser", Value::String(user)) => self.container_user = self.user(user),
                ("userEnvProbe", Value::String(probe)) if probe == "none" || PROBES.iter().any(|it| it.0 == probe) => {
                    self.settings.env.probe = PROBES.iter().find(|it| it.0 == probe).map(|it| it.1.to_owned());
                }
                ("waitFor", Value::String(hook)) if hook == "initializeCommand" || HOOKS.contains(&&**hook) => {
                    self.settings.awaited_hooks = Some(HOOKS.iter().position(|it| it == hook).map_or(0, |at| at + 1));
                }
                ("userEnvProbe" | "waitFor", _) => self.note(format!("{key} is left out: it cannot be {value}")),
                ("entrypoint", Value::String(command)) => {
                    self.settings.entry_points.push(self.variables.fill(command));
                }
                ("forwardPorts" | "appPort", _) => words.for_each(|port| self.port(&port)),
                ("mounts", _) => items.iter().for_each(|mount| self.mount(mount)),
                ("runArgs", _) => self.run_arguments(items),
                ("privileged", Value::Bool(false)) => {}
                ("privileged", _) => self.privileged(),
                ("capAdd", _) => words.for_each(|name| self.capability(&name)),
                ("securityOpt", _) => words.for_each(|option| self.security_option(&option)),
                ("initializeCommand", _) => {
                    self.ask(key.clone(), format!("would run on this machine, and never does: {value}"), None);
                }
                ("workspaceMount", _) => self.note("only the target of workspaceMount is used".to_owned()),
                ("build", Value::Object(build)) => {
                    let others = build.keys().filter(|key| !is_among("dockerfile dockerFile context args target", key));
                    others.for_each(|key| self.note(format!("build.{key} is left out: {}", build[key])));
                }
                ("containerEnv" | "remoteEnv" | "remoteUser" | "containerUser" | "build", _)
                | ("features", Value::Array(_) | Value::String(_) | Value::Bool(_) | Value::Number(_))
                | ("workspaceFolder", Value::Array(_) | Value::Object(_) | Value::Bool(_) | Value::Number(_)) => {
                    self.note(format!("{key} is left out: its value has the wrong type"));
                }
                (key, _) if is_among(READ_ELSEWHERE, key) => {}
                (key, _) if is_among(WITHOUT_EFFECT, key) => idle.push(key),
                (key, _) => match HOOKS.iter().position(|hook| *hook == key) {
                    Some(hook) => self.command(hook, value),
                    None => unknown.push(key),
                },
            }
        }
        for (what, keys) in [("keys without effect here", idle), ("unknown keys", unknown)] {
            if !keys.is_empty() {
                self.note(format!("{what}: {}", keys.join(", ")));
            }
        }
        self.ask_for_variables();
    }

    pub(super) fn ask_for_variables(&mut self) {
        for name in std::mem::take(&mut self.variables.asked) {
            self.ask(format!("env:{name}"), format!("the value of your ${name}"), Some(Effect::AsRead));
        }
    }

    fn user(&mut self, written: &str) -> Option<String> {
        self.variables.fill(written).split(':').next().filter(|name| !name.is_empty()).map(str::to_owned)
    }

    pub(super) fn variable(&mut self, is_remote: bool, name: &str, written: Option<&str>) {
        let value = written.map(|value| self.variables.fill(value));
        if name.parse::<VariableName>().is_err() || value.as_ref().is_some_and(|value| value.contains('\0')) {
            return self.note(format!("the variable '{name}' is not valid, and is left out"));
        }
        // A withheld value must not blank one of ours, such as WAYLAND_DISPLAY.
        if value.as_deref() != Some("") || written == Some("") {
            let env = &mut self.settings.env;
            if is_remote { &mut env.remote } else { &mut env.container }.insert(name.to_owned(), value);
        }
    }

    fn command(&mut self, hook: usize, value: &Value) {
        let words = match value {
            Value::Object(parallel) => {
                let mut script = String::from("jobs= failed=0\n");
                for words in parallel.values().filter_map(|value| self.words(hook, value)) {
                    let quoted: Vec<String> = words.iter().map(|word| text::shell_quote(word)).collect();
                    script += &format!("{} & jobs=\"$jobs $!\"\n", quoted.join(" "));
                }
                Some(shell(script + "for job in $jobs; do wait $job || failed=$?; done; exit $failed"))
            }
            value => self.words(hook, value),
        };
        let title = format!("{}: {}", HOOKS[hook], json::plain(value));
        self.settings.commands[hook].extend(words.map(|words| Command { title, words }));
    }

    fn words(&mut self, hook: usize, value: &Value) -> Option<Vec<String>> {
        let words: Vec<String> = match value {
            Value::String(script) => shell(self.variables.fill(script)),
            Value::Array(words) => words.iter().map(|word| self.variables.fill(&json::plain(word))).collect(),
            _ => {
                self.note(format!("{} is left out: {value} is no string or array", HOOKS[hook]));
                return None;
            }
        };
        (!words.is_empty()).then_some(words)
    }
}

fn shell(script: String) -> Vec<String> {
    vec!["/bin/sh".to_owned(), "-c".to_owned(), script]
}
