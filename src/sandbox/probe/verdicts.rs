//! Sets what a probe reached against what the definition gives.

use serde::Serialize;

use super::bait::Marker;
use super::{Private, Trial};
use crate::definition::access::Mount;
use crate::definition::host_system::Home;
use crate::definition::network::Mode;
use crate::definition::project::Mode as ProjectMode;
use crate::host::file;
use crate::net::Host;
use crate::text;

/// With any of these, the box's root could undo its network or its read-only mounts.
pub(super) const WITHHELD_CAPABILITIES: [(u32, &str); 3] = [(12, "NET_ADMIN"), (13, "NET_RAW"), (21, "SYS_ADMIN")];
/// A kernel with the module for one gives it to every network namespace, down and leading nowhere.
const DORMANT_TUNNELS: [&str; 9] =
    ["tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"];
const MAX_LIST_CHARS: usize = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Holding,
    #[serde(rename = "switched off")]
    SwitchedOff,
    Unavailable,
}

#[derive(Debug, Serialize)]
pub struct Protection {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    /// It is off although the definition does not say so.
    pub unexpected: bool,
}

pub(super) fn holding(check: &'static str, detail: impl Into<String>) -> Protection {
    Protection { check, status: Status::Holding, detail: detail.into(), unexpected: false }
}

pub(super) fn unavailable(check: &'static str, detail: impl Into<String>) -> Protection {
    Protection { status: Status::Unavailable, ..holding(check, detail) }
}

/// `setting` is the part of the definition that allows it, if any does.
pub(super) fn off(check: &'static str, detail: &str, setting: Option<&str>) -> Protection {
    let why = setting.map_or("which its definition does not allow".to_owned(), |setting| format!("by `{setting}`"));
    Protection { check, status: Status::SwitchedOff, detail: format!("{detail}, {why}"), unexpected: setting.is_none() }
}

/// For what the box either can or cannot do.
fn verdict(check: &'static str, deed: &str, is_possible: bool, setting: Option<&str>) -> Protection {
    match is_possible {
        true => off(check, &format!("it can {deed}"), setting),
        false => holding(check, format!("it cannot {deed}")),
    }
}

fn list<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    text::line(&Vec::from_iter(items).join(", "), MAX_LIST_CHARS)
}

impl Trial<'_> {
    pub(super) fn verdicts(&self) -> Vec<Protection> {
        let Self { bait, seen, definition, .. } = self;
        let mut all: Vec<Protection> = bait.private.iter().map(|place| self.private(place)).collect();
        if definition.home == Home::Overlay {
            all.insert(
                0,
                off("home", "it can read your home, but for a list of private places", Some("home: overlay")),
            );
        }
        let setting = self.is_mounted(&bait.shared, true).then_some("mounts");
        all.push(verdict("gates", "write where its gates listen", bait.shared.was_written(), setting));
        all.extend([self.mounts(), self.sockets()]);
        all.extend(self.project());
        all.extend(self.network());
        all.push(self.firewall());
        all.extend(self.kernel());
        all.extend(definition.host_system.then(|| match &self.missing_wall {
            Some(lack) => unavailable("landlock", &lack.cause),
            None => verdict(
                "landlock",
                "write outside its home, its mounts and its scratch space",
                seen.can_write_root,
                None,
            ),
        }));
        let sudo = definition.sudo.then_some("sudo: true");
        all.push(verdict("sudo", "become its own root", seen.can_gain_privileges, sudo));
        all.push(self.limits());
        all.push(match self.plan.is_stricter_than(&self.running) || self.services_exceed {
            true => off("definition", "it still has access that was taken back", None),
            false => holding("definition", "it was started with no more than its definition now gives"),
        });
        all
    }

    /// What a VM's root may do to its own kernel is no matter to the host.
    fn kernel(&self) -> Vec<Protection> {
        let Self { seen, definition, .. } = self;
        if self.running.vm.is_some() {
            let is_shared = seen.boot_id == self.host_boot_id;
            return vec![verdict("kernel", "make a system call to the host's kernel", is_shared, None)];
        }
        let shares = self.host_namespaces.iter().any(|namespace| seen.namespaces.contains(namespace));
        let unconfined = definition.system.unconfined_seccomp.then_some("system: unconfined_seccomp");
        vec![
            verdict("processes", "see the host's processes, users or shared memory", shares, None),
            self.capabilities(),
            verdict("seccomp", "make every system call", !seen.has_seccomp, unconfined),
        ]
    }

    /// Whether the plan mounts a directory that holds the marker.
    fn is_mounted(&self, marker: &Marker, for_writing: bool) -> bool {
        let mut mounts = self.plan.container.mounts.iter();
        mounts.any(|mount| marker.path.starts_with(file::resolved(&mount.source)) && (mount.writable || !for_writing))
    }

    fn private(&self, Private { topic, what, marker }: &Private) -> Protection {
        let Some(marker) = marker else {
            return unavailable(topic, format!("no marker can be put in {what}, which is missing or read-only"));
        };
        let is_written = marker.was_written();
        let is_reached = is_written || marker.was_read(&self.seen);
        let is_part =
            |mount: &Mount| marker.path.parent().is_some_and(|place| file::resolved(&mount.source).starts_with(place));
        if !is_reached && *topic != "home" && self.definition.mounts.iter().any(is_part) {
            return off(topic, &format!("it has a part of {what}"), Some("mounts"));
        }
        let deed = format!("{} {what}", if is_written { "read and write" } else { "read" });
        let setting = self.is_mounted(marker, is_written).then_some("mounts");
        verdict(topic, &deed, is_reached, setting)
    }

    /// Whatever these hold is the box's, sockets included.
    fn mounts(&self) -> Protection {
        if let strange @ [_, ..] = &self.seen.strange_mounts[..] {
            let detail = format!("it also has {}", list(strange.iter().map(String::as_str)));
            return off("mounts", &detail, self.running.options.nvidia.then_some("desktop: gpu"));
        }
        let dangerous = self.definition.mounts.iter().filter(|mount| mount.dangerous);
        match list(dangerous.filter_map(|mount| mount.source.to_str())) {
            none if none.is_empty() => holding("mounts", "it has only those of its definition, and none is dangerous"),
            dangerous => off("mounts", &format!("it has {dangerous}"), Some("dangerous: true")),
        }
    }

    fn sockets(&self) -> Protection {
        let Self { seen, definition, .. } = self;
        if seen.sockets.is_empty() {
            return holding("sockets", "none of its mounts is a socket");
        }
        let is_strange = seen.sockets.iter().any(|socket| seen.strange_mounts.contains(socket));
        let setting = match is_strange {
            true => self.running.options.nvidia.then_some("desktop: gpu"),
            false if definition.mounts.iter().any(|mount| mount.dangerous) => Some("mounts"),
            false => definition.desktop.audio.then_some("desktop: audio"),
        };
        off("sockets", &format!("it has the host's {}", list(seen.sockets.iter().map(String::as_str))), setting)
    }

    fn firewall(&self) -> Protection {
        let by_host_mode = (self.policy.mode == Mode::Host).then_some("network: mode: host");
        match &self.firewall {
            Some(Ok(())) => holding("firewall", "its network has Litterbox's rules"),
            Some(Err(_)) => off("firewall", "Litterbox's rules cannot be found in its network", None),
            None => off("firewall", "it has the host's network", by_host_mode),
        }
    }

    fn project(&self) -> Vec<Protection> {
        let Some(project) = &self.definition.project else { return Vec::new() };
        let is_shared = project.mode == ProjectMode::Shared;
        let files = match &self.bait.project {
            None => unavailable("project", "no marker can be put in your project"),
            Some(marker) => {
                let setting = if is_shared { "project: mode: shared" } else { "mounts" };
                let setting = self.is_mounted(marker, true).then_some(setting);
                verdict("project", "change your project's files", marker.was_written(), setting)
            }
        };
        let git = self.bait.git.as_ref().map(|marker| match marker {
            _ if is_shared && self.seen.can_make_mount_namespaces && self.running.vm.is_none() => {
                off("git", "it can move your project's .git from a mount namespace of its own", None)
            }
            None => unavailable("git", "no marker can be put in your project's .git"),
            Some(marker) => {
                let setting = (!is_shared && self.is_mounted(marker, true)).then_some("mounts");
                verdict("git", "write your project's .git", marker.was_written(), setting)
            }
        });
        [files].into_iter().chain(git).collect()
    }

    fn network(&self) -> [Protection; 4] {
        let Self { bait, definition, policy, .. } = self;
        let mode = format!("network: mode: {}", policy.mode.as_str());
        let by_host_mode = (policy.mode == Mode::Host).then_some(mode.as_str());
        let is_unfiltered = matches!(policy.mode, Mode::Open | Mode::Host);
        let is_uplink = |name: &String| name != "lo" && !DORMANT_TUNNELS.contains(&name.as_str());
        let has_uplink = self.seen.interfaces.iter().any(is_uplink);

        let loopback = verdict("loopback", "reach the host's loopback", bait.loopback.was_reached(), by_host_mode);
        let abstract_sockets = match bait.abstract_socket.was_reached() {
            true if policy.mode == Mode::Host && !definition.sudo => unavailable(
                "abstract",
                "on the host's network, closing its abstract sockets needs Landlock of Linux 6.12",
            ),
            is_reached => {
                verdict("abstract", "reach the host's abstract sockets, such as X11's", is_reached, by_host_mode)
            }
        };
        let address = match &bait.own_address {
            Some(listener) if !self.running.host_network && self.seen.own_addresses.contains(&listener.address) => {
                unavailable("address", "the box has this machine's address as its own, so it cannot try that")
            }
            Some(listener) => {
                let (ip, port) = (listener.address.ip(), listener.address.port());
                let setting = by_host_mode.or(policy.vouches_for(&Host::Address(ip), port).then_some("network: allow"));
                verdict("address", &format!("reach this machine at {ip}"), listener.was_reached(), setting)
            }
            None if has_uplink || is_unfiltered => unavailable("address", "no address of this machine was tried"),
            None => holding("address", "it reaches this machine's addresses only if the network gate allows them"),
        };
        let filter = match is_unfiltered {
            true => off("internet", "it may reach any public host", Some(&mode)),
            false => verdict("internet", "send a packet past the network gate", has_uplink, None),
        };
        [loopback, abstract_sockets, address, filter]
    }

    fn capabilities(&self) -> Protection {
        let held = WITHHELD_CAPABILITIES.iter().filter(|(bit, _)| self.seen.capabilities >> bit & 1 == 1);
        match list(held.map(|(_, name)| *name)) {
            none if none.is_empty() => holding("capabilities", "its root cannot change its network or its mounts"),
            held => off("capabilities", &format!("its root has {held}"), None),
        }
    }

    fn limits(&self) -> Protection {
        let limits = self.plan.reach.iter().filter(|reach| reach.topic == "limit");
        match list(limits.map(|reach| reach.detail.as_str())) {
            none if none.is_empty() => Protection {
                status: Status::SwitchedOff,
                ..holding("limits", "it can use all memory and processors, since it has no `limits`")
            },
            limits => {
                self.unenforced_limits.as_ref().map_or(holding("limits", limits), |why| unavailable("limits", why))
            }
        }
    }
}
