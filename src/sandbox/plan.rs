//! Turns a definition and the facts about the host into what a backend is asked for. Pure, and what `show` prints.

mod opt_in;
mod project;
pub mod services;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::facts::HostFacts;
use super::mount_source::{Fixed, MountSource};
use crate::backend::remote::NAME_VARIABLE;
use crate::backend::spec::{ContainerSpec, Mount};
use crate::backend::spec::{HostSystem, SHM_BYTES};
use crate::definition::host_system::Home;
use crate::definition::network::{BuildNetwork, Mode, Network};
use crate::definition::personal::Dotfiles;
use crate::definition::place::{Accelerator, Isolation};
use crate::definition::port::{HostPort, Port};
use crate::definition::software::Package;
use crate::definition::{Definition, Source, VariableName};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::yaml;
use crate::name::BoxName;
use crate::net::corporate::CorporateNetwork;
use crate::protocol::{User, layout};
use crate::text;

const OVERLAY: &str = "beneath that, all of your real home to read, but for the keys, tokens, browser profiles and \
    histories that Litterbox knows of: WEAKER than a home of its own, since no such list is whole";

#[derive(Debug, Clone)]
pub struct Plan {
    pub source: Source,
    pub user: User,
    pub packages: Vec<Package>,
    pub corporate: CorporateNetwork,
    pub container: ContainerSpec,
    pub reach: Vec<Reach>,
    pub aliases: Vec<Alias>,
    /// The links that the guest makes, each with the mount that it leads to.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Places in the box for what it may have, but the host lacks just now.
    absent: Vec<PathBuf>,
    /// Places in the box's project whose mounts take access away.
    guarded: Vec<PathBuf>,
    /// Mount points to make in the host's project.
    pub host_paths: Vec<PathBuf>,
    /// The directory of each volume of a dev container, by its place in the box.
    pub volumes: BTreeMap<PathBuf, PathBuf>,
    pub services: Vec<services::ServicePlan>,
    pub granted: Vec<String>,
}

/// A link that stands in for a mount's source, whose own path the backend would misread.
#[derive(Debug, Clone)]
pub struct Alias {
    pub link: PathBuf,
    pub source: PathBuf,
}

/// One thing that the box can reach, in plain words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Reach {
    pub topic: &'static str,
    pub detail: String,
}

fn plain_name(path: &Path) -> String {
    format!("mount-{}", text::digest(path.as_os_str().as_encoded_bytes()))
}

impl Plan {
    pub fn new(paths: &Paths, name: &BoxName, definition: &Definition, facts: &HostFacts) -> Result<Self> {
        let known_as = definition.env.get(&VariableName(NAME_VARIABLE.to_owned())).filter(|_| paths.is_far());
        let mut plan = Self {
            source: definition.source(),
            user: facts.user.clone(),
            packages: definition.packages.clone(),
            corporate: definition.corporate_network(),
            container: ContainerSpec {
                hostname: known_as.map_or(name.to_string(), |name| name.0.clone()),
                entrypoint: layout::guest_command(facts.has_loader),
                mounts: Vec::new(),
                no_new_privileges: !definition.sudo,
                shm_bytes: SHM_BYTES,
                host_network: definition.network.mode == Mode::Host,
                options: Default::default(),
                owner: (facts.user.id, facts.user.group),
                is_sidecar: false,
                vm: (definition.isolation == Isolation::Vm).then_some(definition.vm.accelerator),
                place: definition.on.clone(),
                host_system: definition.host_system.then(|| HostSystem {
                    user: facts.user.clone(),
                    overlay: definition.home == Home::Overlay,
                    hidden: definition.hide.clone(),
                    beneath: BTreeMap::new(),
                }),
            },
            reach: Vec::new(),
            aliases: Vec::new(),
            links: BTreeMap::new(),
            absent: Vec::new(),
            guarded: Vec::new(),
            host_paths: Vec::new(),
            volumes: BTreeMap::new(),
            services: Vec::new(),
            granted: definition.granted.clone(),
        };
        let fixed = |which| MountSource::fixed(paths, name, which);
        plan.mount(&fixed(Fixed::Guest), layout::BUILDS)?;
        plan.mount(&fixed(Fixed::Sockets), layout::SHARED)?;
        // An engine would otherwise hand over the host's own list of names.
        plan.mount(&fixed(Fixed::Hosts), "/etc/hosts")?;
        plan.mount(&fixed(Fixed::Home), &facts.user.home)?;
        let kept =
            definition.on.as_ref().map_or(format!("in {}", paths.home(name).display()), |place| format!("on {place}"));
        plan.tell("files", format!("its own home, {}, kept {kept}", facts.user.home.display()));
        plan.place();
        if definition.host_system && facts.user.home != paths.user_home {
            plan.links.insert(paths.user_home.components().collect(), facts.user.home.clone());
        }
        if definition.home == Home::Overlay {
            plan.tell("files", OVERLAY);
        }
        for place in definition.hide.iter().filter(|_| definition.host_system) {
            plan.tell("hidden", place.display().to_string());
        }
        plan.network(&definition.network, facts, &fixed(Fixed::Resolver))?;
        match definition.sudo {
            true if facts.user.id == 0 => {
                plan.tell("root", "commands run as the box's root, which on the host is only you")
            }
            true => plan.tell("root", "sudo without a password; root in the box is an unprivileged user on the host"),
            false => plan.tell("root", "no sudo, and no other way to gain privileges"),
        }
        for Port { in_box, on_host } in &definition.ports {
            plan.tell("ports", format!("programs on this machine reach its port {in_box} at localhost:{on_host}"));
        }
        definition.terminal.exposes().into_iter().for_each(|what| plan.tell("terminal", what));
        plan.tell("links", "it may ask to open web links in your browser");
        plan.tell("clipboard", "it may ask to paste an image");
        plan.tell("identity", "your git name, e-mail, aliases and ways of working, and your time zone");
        if let Some(Dotfiles::Directory(directory)) = &definition.dotfiles {
            plan.tell("files", format!("a copy of your dotfiles in {}", directory.display()));
        }
        if !definition.env.is_empty() {
            let names: Vec<&str> = definition.env.keys().map(|name| name.0.as_str()).collect();
            plan.tell("variables", names.join(", "));
        }
        if let Some(project) = &definition.project {
            plan.project(project, facts.project.as_ref(), fixed)?;
            plan.project_on_host(project, facts, &fixed(Fixed::PrivateCopy))?;
        }
        plan.opt_in(definition, facts, fixed)?;
        plan.imported(definition, fixed)?;
        plan.services(definition, facts, fixed)?;
        plan.alias_odd_paths(&paths.box_runtime(name), facts.unmountable)?;
        Ok(plan)
    }

    fn place(&mut self) {
        if let Some(accelerator) = self.container.vm {
            let how = if accelerator == Accelerator::Kvm { "with KVM" } else { "under software emulation" };
            self.tell("kernel", format!("one of its own, in a VM {how}"));
        }
        if let Some(place) = self.container.place.clone() {
            self.tell(
                "place",
                format!("{place}, which has its files and enforces its network rules, but has no key or secret"),
            );
            if place.is_cluster() {
                self.tell("place", "only its home and its project outlast a stop");
            }
        }
    }

    fn network(&mut self, network: &Network, facts: &HostFacts, resolver: &MountSource) -> Result<()> {
        let (allow, deny) = &facts.rules;
        let reach = match network.mode {
            Mode::Open => "the Internet, but not this machine, private networks or other boxes",
            Mode::Ask => "the hosts that are allowed here, and others after a prompt",
            Mode::Allowlist => "only the hosts that are allowed here",
            Mode::None => "no network",
            Mode::Host => "no network isolation: all that this machine reaches, with its loopback and abstract sockets",
        };
        self.tell("network", format!("{}: {reach}", network.mode.as_str()));
        let has_builds =
            self.container.host_system.is_none() && !self.container.place.as_ref().is_some_and(|it| it.is_cluster());
        if has_builds && network.build == BuildNetwork::Same {
            self.tell("network", "its builds follow the same rules");
        } else if has_builds && !matches!(network.mode, Mode::Open | Mode::Host) {
            self.tell("network", "its builds reach the Internet all the same, unless you set `network.build: same`");
        }
        for rule in allow.iter().filter(|_| network.mode != Mode::None) {
            let even = if rule.may_be_private() { ", even at a private address" } else { "" };
            let even = if rule.is_loopback() { ", only for the git gate and for images and features" } else { even };
            self.tell("allowed", format!("{rule}{even}"));
        }
        for HostPort(port) in &network.host_ports {
            self.tell("host port", format!("whatever listens at localhost:{port} on this machine, with no prompt"));
        }
        deny.iter().for_each(|rule| self.tell("denied", rule.to_string()));
        if network.mode == Mode::Host { Ok(()) } else { self.mount(resolver, "/etc/resolv.conf") }
    }

    fn imported(&mut self, definition: &Definition, fixed: impl Fn(Fixed) -> MountSource) -> Result<()> {
        let Some(settings) = &definition.imported else { return Ok(()) };
        if let (Some(place), Some(project)) = (&settings.project_at, &definition.project) {
            self.tell("project", format!("the same files at {}", place.display()));
            match project.mode {
                crate::definition::project::Mode::Review => self.mount(&fixed(Fixed::PrivateCopy), place)?,
                // A second mount would lack the guards.
                _ => drop(self.links.insert(place.clone(), project.path.clone())),
            }
        }
        // The home is kept as a volume is.
        let home = self.user.home.clone();
        for (target, volume) in settings.volumes.iter().filter(|(target, _)| !home.starts_with(target)) {
            let source = fixed(Fixed::Volumes).join(text::digest(volume));
            self.tell("files", format!("the volume {volume} at {}, private to the box", target.display()));
            self.mount(&source, target)?;
            self.volumes.insert(target.clone(), source.path().to_owned());
        }
        Ok(())
    }

    /// Puts a link in `directory` in the place of each source that the backend would misread.
    pub fn with_plain_sources(
        mut mounts: Vec<Mount>,
        directory: &Path,
        unmountable: &[char],
    ) -> (Vec<Mount>, Vec<Alias>) {
        let alias = |mount: &mut Mount| {
            let link = directory.join(plain_name(&mount.source));
            Alias { source: std::mem::replace(&mut mount.source, link.clone()), link }
        };
        let aliases =
            mounts.iter_mut().filter(|it| it.source.to_string_lossy().contains(unmountable)).map(alias).collect();
        (mounts, aliases)
    }

    /// Another place for a target that the backend would misread.
    fn plain_target(target: &Path, unmountable: &[char]) -> Option<PathBuf> {
        target.to_string_lossy().contains(unmountable).then(|| Path::new(layout::MOUNTS).join(plain_name(target)))
    }

    pub fn has_engine(&self) -> bool {
        self.services.iter().any(|it| it.service.is_none())
    }

    fn alias_odd_paths(&mut self, directory: &Path, unmountable: &[char]) -> Result<()> {
        let is_odd = |path: &Path| path.to_string_lossy().contains(unmountable);
        (self.container.mounts, self.aliases) =
            Self::with_plain_sources(std::mem::take(&mut self.container.mounts), directory, unmountable);
        for mount in &mut self.container.mounts {
            if let Some(place) = Self::plain_target(&mount.target, unmountable) {
                self.links.insert(std::mem::replace(&mut mount.target, place.clone()), place);
            }
            if is_odd(&mount.source) {
                return Err(Error::new(format!("cannot mount {}", mount.source.display()))
                    .hint("use a path with no comma, equals sign, double quote or line break"));
            }
        }
        Ok(())
    }

    fn mount(&mut self, source: &MountSource, target: impl AsRef<Path>) -> Result<()> {
        let mount = source.at(target.as_ref());
        // The spec is stored as JSON.
        yaml::path_text(&mount.source).and(yaml::path_text(&mount.target))?;
        self.container.mounts.push(mount);
        Ok(())
    }

    fn tell(&mut self, topic: &'static str, detail: impl Into<String>) {
        self.reach.push(Reach { topic, detail: detail.into() });
    }

    pub fn is_stricter_than(&self, running: &ContainerSpec) -> bool {
        let wanted = &self.container;
        let mut mounts = running.mounts.iter().filter(|mount| mount.target != Path::new("/etc/resolv.conf"));
        (wanted.no_new_privileges && !running.no_new_privileges)
            || (wanted.vm.is_some() && running.vm.is_none())
            || (running.host_network && !wanted.host_network)
            || mounts.any(|mount| !wanted.mounts.contains(mount) && !self.absent.contains(&mount.target))
            || wanted.host_system.as_ref().zip(running.host_system.as_ref()).is_some_and(|(wanted, has)| {
                (has.overlay && !wanted.overlay) || !wanted.hidden.iter().all(|place| has.hidden.contains(place))
            })
            || self.has_more_guards_than(running)
            || self.has_stricter_options_than(running)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(settings: &str) -> Plan {
        let paths = Paths::beneath(Path::new("/h"));
        let definition = Definition::parse(&format!("version: 1\nimage: a\n{settings}"), Path::new("/a.yaml"), &paths);
        Plan::new(&paths, &"a".parse().unwrap(), &definition.unwrap(), &HostFacts::default()).unwrap()
    }

    #[test]
    fn a_plain_box_can_write_only_its_own_files() {
        let writable = plan("").container.mounts.into_iter().filter(|mount| mount.writable).map(|mount| mount.source);
        assert_eq!(writable.collect::<Vec<_>>(), ["/h/data/boxes/a/hosts", "/h/data/homes/a"].map(Path::new));
    }

    #[test]
    fn turning_sudo_off_is_stricter() {
        assert!(plan("sudo: false").is_stricter_than(&plan("").container));
        assert!(!plan("").is_stricter_than(&plan("sudo: false").container));
    }
}
