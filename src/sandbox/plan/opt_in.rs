//! The part of a plan that a definition has to ask for.

use std::path::{Path, PathBuf};

use super::Plan;
use crate::backend::spec::ContainerSpec;
use crate::definition::Definition;
use crate::definition::access::{Limits, Mount, System};
use crate::error::{Error, Result};
use crate::protocol::layout;
use crate::sandbox::facts::{GPU_DEVICES, HostFacts, KVM, TUN};
use crate::sandbox::mount_source::{Fixed, MountSource, WSL_LIBRARIES};

pub(super) fn describe(mount: &Mount, source: &MountSource, target: &Path) -> String {
    let warning = source.danger.as_ref().map(|it| format!("; DANGEROUS: this exposes {it}")).unwrap_or_default();
    let how = if mount.writable { "to read and write" } else { "read-only" };
    format!("{} at {}, {how}{warning}", source.path().display(), target.display())
}

impl Plan {
    pub(super) fn opt_in(
        &mut self,
        definition: &Definition,
        facts: &HostFacts,
        fixed: impl Fn(Fixed) -> MountSource,
    ) -> Result<()> {
        definition.mounts.iter().zip(&facts.sources).try_for_each(|(mount, source)| self.extra_mount(mount, source))?;
        if definition.desktop.gpu {
            self.gpu(facts, &fixed(Fixed::WslLibraries))?;
        }
        if definition.desktop.audio {
            self.audio(facts, &fixed(Fixed::PipeWire))?;
        }
        for device in &definition.devices {
            self.device(&device.0, "all that you may do with it", facts);
        }
        self.system(&definition.system, facts);
        self.limits(&definition.limits);
        Ok(())
    }

    fn extra_mount(&mut self, mount: &Mount, source: &MountSource) -> Result<()> {
        let target = &mount.target.with_home(&self.user.home);
        if self.container.mounts.iter().any(|other| other.target == *target) {
            return Err(Error::new(format!("two mounts have the target {}", target.display())).hint("remove one"));
        }
        self.tell("files", describe(mount, source, target));
        self.mount(source, target)
    }

    /// Whether the host has it now.
    fn pass(&mut self, path: &Path, facts: &HostFacts) -> bool {
        let node = facts.devices.get(path);
        match node {
            Some(node) => drop(self.container.options.devices.insert(path.to_owned(), node.clone())),
            None => self.absent.push(path.to_owned()),
        }
        node.is_some()
    }

    fn device(&mut self, path: &Path, exposes: &str, facts: &HostFacts) {
        let now = if self.pass(path, facts) { "" } else { " (not on this host now)" };
        self.tell("device", format!("{}{now}: {exposes}", path.display()));
    }

    fn gpu(&mut self, facts: &HostFacts, wsl_libraries: &MountSource) -> Result<()> {
        let mut found: Vec<&str> = GPU_DEVICES.into_iter().filter(|path| self.pass(path.as_ref(), facts)).collect();
        self.container.options.nvidia = facts.has_nvidia_cdi;
        found.extend(facts.has_nvidia_cdi.then_some("NVIDIA's devices and libraries"));
        if facts.has_wsl_libraries {
            self.mount(wsl_libraries, WSL_LIBRARIES)?;
            found.push(WSL_LIBRARIES);
        }
        let found = if found.is_empty() { "none on this host now".to_owned() } else { found.join(", ") };
        self.tell("gpu", format!("{found}; a flaw in a GPU's driver is a way out of the box"));
        Ok(())
    }

    fn audio(&mut self, facts: &HostFacts, socket: &MountSource) -> Result<()> {
        let target = Path::new(layout::MOUNTS).join("pipewire-0");
        let now = if facts.has_pipewire { "" } else { " (not running now)" };
        let exposes = "speakers, and without asking your microphone, cameras, other programs' sound and screen casts";
        self.tell("audio", format!("PipeWire{now}: {exposes}"));
        match facts.has_pipewire {
            true => self.mount(socket, &target)?,
            false => self.absent.push(target.clone()),
        }
        self.links.insert(Path::new(layout::USER_RUNTIME).join("pipewire-0"), target);
        Ok(())
    }

    fn system(&mut self, system: &System, facts: &HostFacts) {
        if system.kvm {
            self.device(KVM.as_ref(), "virtual machines, and more of the kernel to attack", facts);
        }
        if system.tun {
            self.device(TUN.as_ref(), "tunnels in a nested `unshare -Urn`, not in the box's own network", facts);
        }
        let ping = format!("{0} {0}", self.user.group);
        for (wanted, name, value, detail) in [
            (system.ping, "net.ipv4.ping_group_range", ping.as_str(), "ping, but no raw sockets"),
            (system.forwarding, "net.ipv4.ip_forward", "1", "forwarding of IPv4 packets within its own network"),
        ] {
            if wanted {
                self.container.options.sysctls.insert(name.to_owned(), value.to_owned());
                self.tell("network", detail);
            }
        }
        if system.keep_groups {
            self.container.options.keep_groups = true;
            self.tell("groups", "the rights of your groups on the host, over its mounts and devices");
        }
        if system.unconfined_seccomp {
            self.container.options.unconfined_seccomp = true;
            self.tell("kernel", "every system call, with no seccomp filter: much more of the kernel to attack");
        }
        if let Some(size) = system.shm_size {
            self.container.shm_bytes = size.0;
            self.tell("memory", format!("up to {size} in /dev/shm"));
        }
    }

    fn limits(&mut self, limits: &Limits) {
        let options = &mut self.container.options;
        options.memory_bytes = limits.memory.map(|size| size.0);
        options.millicpus = limits.cpus.map(|cpus| cpus.0);
        options.processes = limits.processes.map(|count| count.get().into());
        let words = [
            limits.memory.map(|size| format!("{size} of memory")),
            limits.cpus.map(|cpus| format!("{} processors", cpus.0 as f64 / 1000.0)),
            limits.processes.map(|count| format!("{count} processes and threads")),
        ];
        words.into_iter().flatten().for_each(|limit| self.tell("limit", format!("at most {limit}")));
    }

    pub(super) fn has_stricter_options_than(&self, running: &ContainerSpec) -> bool {
        let (wanted, has) = (&self.container.options, &running.options);
        let is_lower = |wanted: Option<i64>, has: Option<i64>| wanted.unwrap_or(i64::MAX) < has.unwrap_or(i64::MAX);
        let is_allowed = |path: &PathBuf| wanted.devices.contains_key(path) || self.absent.contains(path);
        !has.devices.keys().all(is_allowed)
            || has.sysctls.keys().any(|name| !wanted.sysctls.contains_key(name))
            || (has.nvidia && !wanted.nvidia)
            || (has.keep_groups && !wanted.keep_groups)
            || (has.unconfined_seccomp && !wanted.unconfined_seccomp)
            || self.container.shm_bytes < running.shm_bytes
            || is_lower(wanted.memory_bytes, has.memory_bytes)
            || is_lower(wanted.millicpus, has.millicpus)
            || is_lower(wanted.processes, has.processes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::paths::Paths;

    fn plan(settings: &str, is_equipped: bool) -> Plan {
        let (paths, mut facts) = (Paths::beneath(Path::new("/h")), HostFacts::default());
        if is_equipped {
            let nodes = GPU_DEVICES.into_iter().chain([KVM, TUN, "/dev/ttyUSB0"]);
            facts.devices = nodes.map(|node| (node.into(), node.into())).collect();
            (facts.has_nvidia_cdi, facts.has_wsl_libraries) = (true, true);
            facts.has_pipewire = true;
        }
        let definition = Definition::parse(&format!("version: 1\nimage: a\n{settings}"), Path::new("/a.yaml"), &paths);
        Plan::new(&paths, &"a".parse().unwrap(), &definition.unwrap(), &facts).unwrap()
    }

    #[test]
    fn each_option_is_shown_and_taking_it_back_is_stricter() {
        let plain = plan("", true);
        assert_eq!(plain.container.options, Default::default());
        let system = ["kvm", "keep_groups", "ping", "tun", "forwarding", "unconfined_seccomp"];
        let others =
            ["desktop: {gpu: true}", "desktop: {audio: true}", "devices: [/dev/ttyUSB0]", "system: {shm_size: 4G}"];
        for option in system.map(|key| format!("system: {{{key}: true}}")).into_iter().chain(others.map(String::from)) {
            let wider = plan(&option, true);
            assert_eq!(wider.reach.len(), plain.reach.len() + 1, "{option}");
            assert!(plain.is_stricter_than(&wider.container) && !wider.is_stricter_than(&plain.container), "{option}");
        }
        for limit in ["memory: 1.5G", "cpus: 0.5", "processes: 9"] {
            assert!(plan(&format!("limits: {{{limit}}}"), true).is_stricter_than(&plain.container), "{limit}");
        }
    }

    #[test]
    fn a_gpu_is_every_kind_that_the_host_has() {
        let container = plan("desktop: {gpu: true}", true).container;
        assert!(container.options.devices.keys().eq(["/dev/dri", "/dev/dxg", "/dev/kfd"].map(Path::new)));
        assert!(container.options.nvidia);
        assert!(container.mounts.iter().any(|mount| mount.source == Path::new(WSL_LIBRARIES) && !mount.writable));
        assert_eq!(plan("desktop: {gpu: true}", false).container, plan("", false).container);
    }

    #[test]
    fn unplugging_locks_nobody_out() {
        let settings = "devices: [/dev/ttyUSB0]\ndesktop: {audio: true}";
        assert!(!plan(settings, false).is_stricter_than(&plan(settings, true).container));
    }

    #[test]
    fn a_record_without_options_is_an_unchanged_box() {
        let container = plan("", true).container;
        let mut stored = serde_json::to_value(&container).unwrap();
        stored.as_object_mut().unwrap().remove("options").unwrap();
        assert_eq!(serde_json::from_value::<ContainerSpec>(stored).unwrap(), container);
    }
}
