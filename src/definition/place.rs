//! Where a box runs: `on`, `isolation`, and the keys that go with them or cannot.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize, Serializer};

use super::access::Size;
use super::image_ref::ImageRef;
use super::network::{BuildNetwork, Mode};
use super::{Definition, project};
use crate::error::{Error, Result};
use crate::host::yaml;
use crate::text;

const MAX_PLACE_CHARS: usize = 400;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    /// It shares this machine's kernel
    #[default]
    Container,
    /// A virtual machine, with a kernel of its own
    Vm,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Vm {
    pub accelerator: Accelerator,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    #[default]
    Kvm,
    /// Software emulation.
    Tcg,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    pub runtime_class: Option<String>,
    pub storage: Option<Size>,
    pub storage_class: Option<String>,
    /// It must have BusyBox's programs.
    pub gate_image: Option<ImageRef>,
    /// Whether agent-sandbox's `Sandbox` is made in place of a Pod.
    pub sandbox: bool,
}

/// No part of it can be taken for an option.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    Ssh { login: String, port: Option<u16> },
    Kubernetes { context: String, namespace: String },
}

fn is_word(word: &str, others: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn ssh_place(rest: &str) -> Option<Place> {
    let (user, address) = rest.rsplit_once('@').map_or((None, rest), |(user, address)| (Some(user), address));
    let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
        None => (address, None),
    };
    let in_brackets = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let is_host = in_brackets.map_or(is_word(host, "._-"), |it| it.parse::<std::net::Ipv6Addr>().is_ok());
    let login = user.map_or(host.to_owned(), |user| format!("{user}@{host}"));
    (is_host && user.is_none_or(|user| is_word(user, "._-@"))).then_some(Place::Ssh { login, port })
}

/// The names of contexts often have colons and slashes.
fn cluster_place(rest: &str) -> Option<Place> {
    let (context, namespace) = rest.rsplit_once('/')?;
    (is_word(context, "._-@:/") && is_word(namespace, "-"))
        .then(|| Place::Kubernetes { context: context.to_owned(), namespace: namespace.to_owned() })
}

yaml::checked_scalar!(Place, |text| {
    let place = match text.trim_end_matches('/').split_once("://").filter(|_| text.len() <= MAX_PLACE_CHARS) {
        Some(("ssh", rest)) => ssh_place(rest),
        Some(("k8s", rest)) => cluster_place(rest),
        _ => None,
    };
    place.ok_or_else(|| {
        Error::new(format!("'{}' is not a place for a box", text::line(text, MAX_PLACE_CHARS)))
            .hint("write ssh://[USER@]HOST[:PORT] or k8s://CONTEXT/NAMESPACE")
    })
});

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ssh { login, port: None } => write!(f, "ssh://{login}"),
            Self::Ssh { login, port: Some(port) } => write!(f, "ssh://{login}:{port}"),
            Self::Kubernetes { context, namespace } => write!(f, "k8s://{context}/{namespace}"),
        }
    }
}

impl Serialize for Place {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_str(self)
    }
}

impl Place {
    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Kubernetes { .. })
    }
}

/// A key, whether the definition has it, and why it cannot.
type Misfit = (&'static str, bool, &'static str);

/// What needs this machine's kernel.
fn of_this_kernel(it: &Definition) -> Vec<Misfit> {
    const HARDWARE: &str = "it needs this machine's own kernel";
    const BESIDE: &str = "it runs beside a container of this machine";
    vec![
        ("host_system", it.host_system, HARDWARE),
        ("network.mode: host", it.network.mode == Mode::Host, HARDWARE),
        ("desktop.gpu", it.desktop.gpu, HARDWARE),
        ("desktop.audio", it.desktop.audio, HARDWARE),
        ("devices", !it.devices.is_empty(), HARDWARE),
        ("system.kvm", it.system.kvm, HARDWARE),
        ("system.keep_groups", it.system.keep_groups, HARDWARE),
        ("system.ping", it.system.ping, HARDWARE),
        ("system.tun", it.system.tun, HARDWARE),
        ("system.forwarding", it.system.forwarding, HARDWARE),
        ("services", !it.services.is_empty(), BESIDE),
        ("docker", it.docker, BESIDE),
    ]
}

/// What needs this machine's files or network.
fn of_this_machine(it: &Definition) -> Vec<Misfit> {
    const HERE: &str = "it needs files of this machine";
    const BUILT: &str = "it is built from files of this machine, so push its image and name that";
    let asks_in_builds = it.network.build == BuildNetwork::Same && it.network.mode == Mode::Ask;
    vec![
        ("isolation: vm", it.isolation == Isolation::Vm, "a VM runs only on this machine"),
        ("project.mode", it.project.as_ref().is_some_and(|it| it.mode != project::Mode::Review), "only review works"),
        ("mounts", !it.mounts.is_empty(), HERE),
        ("containerfile", it.containerfile.is_some(), BUILT),
        ("devcontainer", it.devcontainer.is_some(), BUILT),
        ("image", it.followed.chose_image, "it would be pulled with a login there, so name it in your own definition"),
        ("host_proxy", it.host_proxy, "the box's traffic leaves from there"),
        ("network.host_ports", !it.network.host_ports.is_empty(), "the box's traffic leaves from there"),
        ("network.build: same", asks_in_builds, "a build there cannot ask you, so use mode allowlist"),
    ]
}

/// What a Pod lacks.
fn of_an_engine(it: &Definition) -> Vec<Misfit> {
    const PULLED: &str = "a cluster builds nothing, so name an `image` in a registry that it can reach";
    vec![
        ("template", it.template.is_some(), PULLED),
        ("packages", it.packages.iter().any(|package| !it.default_packages.contains(package)), PULLED),
        ("limits.processes", it.limits.processes.is_some(), "only the cluster's own settings limit them"),
    ]
}

/// For a definition with all that it follows, or with only the user's own keys.
pub(super) fn ensure_keys_fit(definition: &Definition, path: &Path) -> Result<()> {
    let (file, is_on_cluster) = (path.display(), definition.on.as_ref().is_some_and(Place::is_cluster));
    if definition.kubernetes != Kubernetes::default() && !is_on_cluster {
        return Err(
            Error::new(format!("{file}: `kubernetes` is only for a box with `on: k8s://…`")).hint("take it out")
        );
    }
    let (kind, mut misfits) = match &definition.on {
        Some(place) => (format!("on: {place}"), of_this_machine(definition)),
        None if definition.isolation == Isolation::Vm => ("isolation: vm".to_owned(), Vec::new()),
        None => return Ok(()),
    };
    misfits.extend(of_this_kernel(definition));
    misfits.extend(is_on_cluster.then(|| of_an_engine(definition)).into_iter().flatten());
    misfits.push(("desktop.wayland", definition.desktop.wayland == Some(true), "windows pass descriptors"));
    match misfits.into_iter().find(|(_, is_set, _)| *is_set) {
        Some(("template", _, why)) if is_on_cluster => {
            Err(Error::new(format!("{file}: a `template`, even the default one, does not go with `{kind}`: {why}"))
                .hint("name an image in a registry that the cluster reaches, with `image:` or `--image`"))
        }
        Some((key, _, why)) => {
            Err(Error::new(format!("{file}: `{key}` does not go with `{kind}`: {why}")).hint("take one of the two out"))
        }
        None => Ok(()),
    }
}

/// Leaves out what a box has only by default, and this kind cannot have.
pub(super) fn settle(definition: &mut Definition) {
    if definition.on.is_some() || definition.isolation == Isolation::Vm {
        definition.desktop.wayland = Some(false);
    }
    if definition.on.as_ref().is_some_and(Place::is_cluster) && !definition.packages.is_empty() {
        definition.packages.clear();
        definition.followed.notes.push("the `packages` of your defaults are left out on a cluster".to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_reads_back_as_written_and_never_spells_an_option() {
        let good = "ssh://big ssh://me@big.example.test:2222 ssh://[::1] ssh://a@b.test@[fd00::1]:22 k8s://kind-a/dev \
            k8s://arn:aws:eks:eu-west-1:1:cluster/main/dev";
        for text in good.split_whitespace() {
            assert_eq!(text.parse::<Place>().unwrap().to_string(), text);
        }
        let bad = "big ssh:// ssh://-oProxyCommand=x ssh://-l@big ssh://a@-b ssh://big:0 ssh://big:x ssh://big/tmp \
            ssh://a;b ssh://::1 k8s://only k8s://-x/dev k8s://a/--all http://big";
        for text in bad.split_whitespace() {
            assert!(text.parse::<Place>().is_err(), "{text}");
        }
    }
}
