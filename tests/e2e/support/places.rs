//! The places where a box can run, each with a project in `~/p` and a box `b` on it.

use std::path::PathBuf;

use rustix::process::Signal;

use super::project::Project;
use super::{BASE_IMAGE, Outcome, Run, World, send_signal, wait_until};

pub const FAR: &str = "ssh://far.example.test";
pub const CLUSTER_IMAGE: &str = "registry.example.test/base:latest";
pub const EMULATED: &str = "isolation: vm\nvm: {accelerator: tcg}";

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Container,
    Vm,
    Ssh,
    Cluster,
}

fn test_host() -> PathBuf {
    std::env::var_os("LITTERBOX_TEST_HOST").unwrap().into()
}

impl Place {
    /// Starts its machine, and returns the keys of a box there.
    pub fn prepare(self, world: &mut World) -> String {
        match self {
            Self::Container => format!("image: {BASE_IMAGE}"),
            Self::Vm => format!("image: {BASE_IMAGE}\n{EMULATED}"),
            Self::Ssh => {
                world.host_sh("start-far").ok();
                // ssh finds its settings by the account, and not by HOME.
                let config = test_host().join("far/ssh_config");
                let log = r#"[ -e "$HOME/offline" ] && echo no route to it >&2 && exit 255; echo >>"$HOME/logins""#;
                world.add_program("ssh", &format!("{log}\nexec /usr/bin/ssh -F {} \"$@\"", config.display()));
                format!("image: {BASE_IMAGE}\non: {FAR}")
            }
            Self::Cluster => {
                world.host_sh("start-cluster").ok();
                world.set_env("KUBECONFIG", test_host().join("cluster/kubeconfig"));
                let namespace = world.namespace();
                world.host_sh(&format!("kubectl create namespace {namespace}")).ok();
                wait_until("it has an account", || world.kubectl("get serviceaccount default").status.success());
                format!("image: {CLUSTER_IMAGE}\non: k8s://test/{namespace}")
            }
        }
    }

    /// The box is running.
    pub fn project(self, keys: &str) -> Project {
        let mut world = World::new();
        let place = self.prepare(&mut world);
        Project::in_world(world, "", &format!("{place}\nproject: {{path: ~/p}}\n{keys}"))
    }

    /// A shell script with the power to read all that the other machine has of any box.
    pub fn far_sh(self, world: &World, script: &str) -> Outcome {
        match self {
            Self::Ssh => {
                let script = format!("cd ~/.local/share/litterbox-far && {script}");
                world.command("ssh").args(["far.example.test", "podman unshare sh"]).run_with_input(script)
            }
            Self::Cluster => {
                world.command("in-node").args(["sh", "-c", &format!("cd /var/lib/volumes && {script}")]).run()
            }
            Self::Container | Self::Vm => panic!("it is on this machine"),
        }
    }

    /// Ends whatever carries the box's link.
    pub fn cut(self, world: &World, name: &str) {
        let supervisor = world.supervisor_pid(name);
        if matches!(self, Self::Container | Self::Vm) {
            return send_signal(supervisor, Signal::KILL);
        }
        world.carriers().into_iter().for_each(|pid| send_signal(pid, Signal::KILL));
        wait_until("the supervisor has noticed", || !super::is_alive(supervisor));
    }
}

impl World {
    /// Its own on the cluster.
    pub fn namespace(&self) -> String {
        self.home().file_name().unwrap().to_str().unwrap().to_lowercase()
    }

    pub fn kubectl(&self, arguments: &str) -> Outcome {
        self.host_sh(&format!("kubectl --namespace {} {arguments}", self.namespace()))
    }

    /// Its `ssh` and `kubectl` processes.
    pub fn carriers(&self) -> Vec<u32> {
        let name = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        self.processes().into_iter().filter(|pid| ["ssh\n", "kubectl\n"].contains(&&*name(pid))).collect()
    }

    /// The name that the box has on its machine.
    pub fn far_id(&self, name: &str) -> String {
        self.host_sh(&format!("jq -r .address.id .local/share/litterbox/boxes/{name}/address.json")).ok()
    }
}
