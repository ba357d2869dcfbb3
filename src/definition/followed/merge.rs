//! Sorts each key of a followed definition: harmless, a request, or never taken. Reads hostile input.

use std::path::{Path, PathBuf};

use serde_yaml::Value;

use super::{Kind, TEAM_FILE};
use crate::definition::Definition;
use crate::definition::access::{Limits, Mount, System};
use crate::definition::desktop::Desktop;
use crate::definition::host_system::{Home, Program};
use crate::definition::image_ref::ImageRef;
use crate::definition::network::{BuildNetwork, Mode, Network};
use crate::definition::place::Isolation;
use crate::definition::project::{self, Project};
use crate::definition::quarantine;
use crate::definition::request::{self, Effect, MAX_REQUESTS, Request};
use crate::definition::service::{self, Service};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::ServiceName;
use crate::net::{HostRule, PUBLIC_ONLY};

pub struct Merge<'a> {
    pub own: &'a mut Definition,
    pub written: &'a Value,
    pub paths: &'a Paths,
    pub kind: Kind,
    /// Where the file's relative paths start.
    pub directory: &'a Path,
}

impl Merge<'_> {
    fn origin(&self) -> &'static str {
        match self.kind {
            Kind::Team => TEAM_FILE,
            Kind::Import => "the archive",
            Kind::SandboxRuntime => "the settings of sandbox-runtime",
        }
    }

    fn note(&mut self, note: impl std::fmt::Display) {
        if self.own.followed.notes.len() < MAX_REQUESTS {
            self.own.followed.notes.push(format!("{}: {note}", self.origin()));
        }
    }

    fn request(&mut self, id: String, exposes: String, effect: Option<Effect>) -> bool {
        let (origin, requests) = (self.origin().to_owned(), &mut self.own.followed.requests);
        if requests.len() == MAX_REQUESTS {
            let note = format!("{origin}: only its first {MAX_REQUESTS} requests count");
            self.own.followed.notes.extend((!self.own.followed.notes.contains(&note)).then_some(note));
            return false;
        }
        let is_granted = effect.is_some() && self.own.granted.contains(&id);
        if !requests.iter().any(|other| other.id == id && other.exposes == exposes) {
            requests.push(Request { id, exposes, origin, effect, is_granted });
        }
        is_granted
    }

    /// Whether it is granted.
    fn ask(&mut self, id: impl Into<String>, exposes: impl Into<String>) -> bool {
        self.request(id.into(), exposes.into(), Some(Effect::AsRead))
    }

    fn full(&self, path: &Path) -> PathBuf {
        file::tidied(&self.directory.join(self.paths.expand(path)))
    }

    pub fn take(mut self, file: Definition) {
        if !self.own.has_source() {
            self.source(&file);
        }
        // With no `..`, so that a new key does not compile until it is sorted here.
        let Definition {
            version: _,
            image: _,
            containerfile: _,
            template: _,
            devcontainer: _,
            host_system,
            home,
            programs,
            hide,
            on,
            isolation,
            vm,
            kubernetes,
            follows: _,
            granted: _,
            imported: _,
            followed: _,
            default_packages: _,
            packages,
            setup,
            on_start,
            tools,
            shell,
            dotfiles,
            host_proxy,
            host_certificates,
            env,
            sudo,
            stop_after,
            project,
            sign_commits,
            network,
            quarantine,
            quarantine_exempt,
            ports,
            mut terminal,
            desktop,
            mounts,
            devices,
            system,
            limits,
            services,
            docker,
        } = file;
        if on.is_some() || vm != Default::default() || kubernetes != Default::default() {
            self.note("`on`, `vm` and `kubernetes` count only in your own definition");
        }
        let is_open = self.written.get("isolation").is_none() && isolation == Isolation::Vm;
        if is_open && self.ask("isolation:vm", "a kernel of its own, by way of /dev/kvm and your groups") {
            self.own.isolation = isolation;
        }
        let own = &mut *self.own;
        own.default_packages.retain(|package| !packages.contains(package));
        own.packages.extend(packages);
        if self.kind == Kind::Team { &mut own.followed.team_setup } else { &mut own.setup }.extend(setup);
        own.on_start.extend(on_start);
        own.env = env.into_iter().chain(std::mem::take(&mut own.env)).collect();
        own.tools = own.tools.take().or(tools.filter(|_| self.written.get("tools").is_none()));
        own.shell = own.shell.take().or(shell);
        if own.quarantine != Some(quarantine::Time(None)) {
            own.quarantine = own.quarantine.max(quarantine);
        }
        own.stop_after = own.stop_after.or(stop_after);
        own.sudo &= sudo || self.written.get("sudo").is_some();
        let Limits { memory, cpus, processes } = own.limits;
        own.limits = Limits {
            memory: memory.or(limits.memory),
            cpus: cpus.or(limits.cpus),
            processes: processes.or(limits.processes),
        };

        if let Some(dotfiles) = dotfiles.map(|it| it.starting_at(self.directory, self.paths))
            && self.own.dotfiles.is_none()
            && self.ask(format!("dotfiles:{dotfiles}"), "a copy of all that is there")
        {
            self.own.dotfiles = Some(dotfiles);
        }
        if let Some(key) =
            sign_commits.filter(|key| self.ask(format!("sign_commits:{key}"), "git asks to sign with that key"))
        {
            self.own.sign_commits.get_or_insert(key);
        }
        self.own.host_proxy |=
            host_proxy && self.ask("host_proxy", "your proxy with its password, and all that it leads to");
        self.own.host_certificates |=
            host_certificates && self.ask("host_certificates", "a copy of the certificates that you trust");
        for exempt in quarantine_exempt {
            if self.ask(format!("quarantine_exempt:{}", exempt.0), "new versions of those packages, with no wait") {
                self.own.quarantine_exempt.push(exempt);
            }
        }
        for port in ports {
            let exposes = format!("the box answers at localhost:{} on this machine", port.on_host);
            if self.request(format!("port:{port}"), exposes, Some(Effect::Port(port)))
                && !self.own.ports.iter().any(|own| own.on_host == port.on_host)
            {
                self.own.ports.push(port);
            }
        }
        for (index, (key, is_wanted, exposes)) in terminal.switches().into_iter().enumerate() {
            if *is_wanted && self.ask(format!("terminal:{key}"), exposes) {
                *self.own.terminal.switches()[index].1 = true;
            }
        }
        for device in devices {
            if self.ask(format!("device:{}", device.0.display()), "all that you may do with that device") {
                self.own.devices.push(device);
            }
        }
        for mount in mounts {
            let granted = self.mount("mount", mount);
            let is_free = |mount: &Mount| !self.own.mounts.iter().any(|own| own.target.path == mount.target.path);
            self.own.mounts.extend(granted.filter(is_free));
        }
        let services = services.into_iter().filter_map(|(name, it)| self.service(&name, it).map(|it| (name, it)));
        let services = services.collect();
        service::adopt(&mut self.own.services, services);
        self.own.docker |= docker && self.ask(request::DOCKER.0, request::DOCKER.1);
        if host_system || self.own.host_system {
            self.host_system(home, programs, hide);
        }
        project.into_iter().for_each(|project| self.project(project));
        self.network(network);
        self.hardware(desktop, system);
    }

    fn source(&mut self, file: &Definition) {
        self.own.template = file.template;
        self.own.host_system =
            file.host_system && self.ask("host_system", "this machine's /usr, /opt and part of /etc, to read");
        if let Some(image) = &file.image {
            self.image(image);
            (self.own.image, self.own.followed.chose_image) = (Some(image.clone()), true);
        }
        let Some(path) = file.containerfile.as_ref().or(file.devcontainer.as_ref()) else { return };
        let path = self.full(path);
        let is_in_project = self.own.project.as_ref().is_some_and(|project| path.starts_with(&project.path));
        let id = format!("containerfile:{}", path.display());
        if file.devcontainer.is_some() && is_in_project {
            self.own.devcontainer = Some(path);
        } else if file.devcontainer.is_some() || (self.kind == Kind::Team && !is_in_project) {
            self.note(format!("its source is left out, since {} is not in the project", path.display()));
        } else if is_in_project || self.ask(id, "a build of that file, with all files beside it and your local images")
        {
            self.own.containerfile = Some(path);
        }
    }

    fn host_system(&mut self, home: Home, programs: Vec<Program>, hide: Vec<PathBuf>) {
        if home == Home::Overlay
            && self.ask("home:overlay", "all of your home to read, but for a list of private places")
        {
            self.own.home = home;
        }
        for program in programs {
            if self.ask(format!("program:{}", program.0), "your installation of that program, to read") {
                self.own.programs.push(program);
            }
        }
        for place in hide {
            // It could take away the settings that hold a tool back. `net import` is the user's own word.
            if self.kind == Kind::SandboxRuntime
                || self.ask(format!("hide:{}", place.display()), "the box does without that")
            {
                self.own.hide.push(self.paths.user_home.join(self.paths.expand(&place)));
            }
        }
    }

    fn image(&mut self, image: &ImageRef) {
        if self.kind == Kind::Import
            || (image.is_local() && !image.is_base())
            || self.own.granted.contains(&image.request())
        {
            self.ask(image.request(), "your own copy of that image, or a pull with your login");
        }
    }

    fn service(&mut self, name: &ServiceName, service: Service) -> Option<Service> {
        // With no `..`, as above. All but two keys stay within the service's own container.
        let Service {
            image,
            mounts,
            env: _,
            entrypoint: _,
            command: _,
            user: _,
            working_dir: _,
            volumes: _,
            depends_on: _,
            healthcheck: _,
            restart: _,
            is_foreign: _,
            composed: _,
        } = &service;
        let (id, exposes) = request::of_service(name);
        if self.own.services.contains_key(name) || (self.written.get("limits").is_some() && !self.ask(id, exposes)) {
            return None;
        }
        image.iter().for_each(|image| self.image(image));
        let kind = format!("service:{name}:mount");
        let mounts = mounts.iter().filter_map(|mount| self.mount(&kind, mount.clone())).collect();
        Some(Service { mounts, is_foreign: true, ..service })
    }

    /// Returns it if it is granted. Its id starts with `kind`.
    fn mount(&mut self, kind: &str, mut mount: Mount) -> Option<Mount> {
        // The same relative path in a project's file would mean another place, and share the id.
        if self.kind == Kind::Import && self.paths.expand(&mount.source).is_relative() {
            mount.source = self.full(&mount.source);
        }
        let (written, target) = (mount.source.display().to_string(), mount.target.path.display().to_string());
        let id = format!("{kind}:{written}:{target}{}", if mount.writable { "" } else { ":ro" });
        (mount.source, mount.request) = (self.full(&mount.source), Some(id.clone()));
        let how = if mount.writable { "to read and write" } else { "to read" };
        let exposes = format!("your {}, {how}", mount.source.display());
        // With a colon, a writable mount could spell the id of a read-only one.
        let can_be_granted = !mount.dangerous && !written.contains(':') && !target.contains(':');
        self.request(id, exposes, can_be_granted.then_some(Effect::AsRead)).then_some(mount)
    }

    fn project(&mut self, Project { path: _, mode, include, hooks, protect, mask, private }: Project) {
        let Some(mut own) = self.own.project.take() else { return };
        match mode {
            project::Mode::Shared if self.ask("project:shared", "your project's own directory, with no review") => {
                own.mode = mode
            }
            project::Mode::Readonly if self.ask("project:readonly", "your project's own directory, to read") => {
                own.mode = mode
            }
            _ => {}
        }
        own.hooks |= hooks && self.ask("project:hooks", "copies of your git hooks");
        own.include.extend(
            include.into_iter().filter(|it| self.ask(format!("include:{it}"), "copies of those ignored files")),
        );
        for (key, all, own) in [
            ("protect", protect, &mut own.protect),
            ("mask", mask, &mut own.mask),
            ("private", private, &mut own.private),
        ] {
            // The last pattern that matches decides, so the user's own stay last.
            let mut is_taken = |pattern: &String| {
                let only_guards = key != "private" && !pattern.starts_with('!') && !pattern.contains(char::is_control);
                only_guards || self.ask(format!("{key}:{pattern}"), "a change to the guards of a live project")
            };
            own.splice(..0, all.into_iter().filter(|pattern| is_taken(pattern)).collect::<Vec<_>>());
        }
        self.own.project = Some(own);
    }

    fn network(&mut self, Network { mode, allow, deny, lists, dangerous: _, build, host_ports, registries }: Network) {
        let has_own_mode = self.written["network"].is_string() || self.written["network"].get("mode").is_some();
        if mode == Mode::Host {
            self.request("network:host".to_owned(), "this machine's own network, with no isolation".to_owned(), None);
        } else if !has_own_mode && self.own.network.mode == Mode::Open {
            self.own.network.mode = mode;
        }
        if build == BuildNetwork::Same {
            self.own.network.build = build;
        }
        for rule in allow {
            // A team's host names need not lead into the user's own network.
            let public = format!("{rule}{PUBLIC_ONLY}").parse::<HostRule>().ok();
            let rule = public
                .filter(|_| self.kind == Kind::Team && rule.may_be_private() && rule.range().is_none())
                .unwrap_or(rule);
            let (exposes, effect) = match rule.may_be_private() {
                true => ("connections to it, even at a private address", Effect::AsRead),
                false => ("connections to it", Effect::PublicHost),
            };
            if self.request(format!("host:{rule}"), exposes.to_owned(), Some(effect)) {
                self.own.network.allow.push(rule);
            }
        }
        // Marking a registry allows no connection to it.
        if registries.len() > quarantine::MAX_REGISTRIES {
            self.note(format!("only its first {} registries count", quarantine::MAX_REGISTRIES));
        }
        for registry in registries.into_iter().take(quarantine::MAX_REGISTRIES) {
            if !self.own.network.registries.contains(&registry) {
                self.own.network.registries.push(registry);
            }
        }
        for port in host_ports {
            let exposes = format!("whatever listens at localhost:{} on this machine", port.0);
            if self.ask(format!("host_port:{}", port.0), exposes) {
                self.own.network.host_ports.push(port);
            }
        }
        for list in lists {
            if self.ask(format!("list:{list}"), "all hosts on your list of that name") {
                self.own.network.lists.push(list);
            }
        }
        for rule in deny {
            match self.own.network.mode.can_deny(&rule) {
                true => self.own.network.deny.push(rule),
                false => self.note(format!("the network mode cannot enforce its deny entry {rule}")),
            }
        }
    }

    fn hardware(&mut self, Desktop { wayland, gpu, audio }: Desktop, system: System) {
        let System { kvm, keep_groups, ping, tun, forwarding, shm_size, unconfined_seccomp } = system;
        let (mut desktop, mut own) = (self.own.desktop, self.own.system.clone());
        desktop.wayland = desktop.wayland.or(wayland.filter(|is_wanted| !is_wanted));
        for (is_wanted, switch, id, exposes) in [
            (gpu, &mut desktop.gpu, "desktop:gpu", "your GPU; a flaw in its driver is a way out of the box"),
            (audio, &mut desktop.audio, "desktop:audio", "your speakers, microphone, cameras and screen casts"),
            (kvm, &mut own.kvm, "system:kvm", "virtual machines, and more of the kernel to attack"),
            (keep_groups, &mut own.keep_groups, "system:keep_groups", "the rights of your groups on this machine"),
            (ping, &mut own.ping, "system:ping", "ping, but no raw sockets"),
            (tun, &mut own.tun, "system:tun", "tunnels in a nested network"),
            (forwarding, &mut own.forwarding, "system:forwarding", "forwarding within its own network"),
            (
                unconfined_seccomp,
                &mut own.unconfined_seccomp,
                "seccomp:unconfined",
                "every system call: much more of the kernel to attack",
            ),
        ] {
            *switch |= is_wanted && self.ask(id, exposes);
        }
        let shm_size =
            shm_size.filter(|size| self.ask(format!("system:shm_size={size}"), "that much memory in /dev/shm"));
        own.shm_size = own.shm_size.or(shm_size);
        (self.own.desktop, self.own.system) = (desktop, own);
    }
}
