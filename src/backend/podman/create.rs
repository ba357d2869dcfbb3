//! A box's spec, in the words of Podman's API.

use bollard::models::{ContainerCreateBody, HealthConfig, HostConfigLogConfig, MountType};
use bollard::models::{DeviceMapping, DeviceRequest, HostConfig};

use crate::backend::spec::{ContainerSpec, Options};
use crate::net::proxy;

const CPU_PERIOD_MICROS: i64 = 100_000;

impl Options {
    fn apply(&self, mut config: HostConfig) -> HostConfig {
        let devices = self.devices.iter().map(|(inside, node)| DeviceMapping {
            path_on_host: Some(node.to_string_lossy().into_owned()),
            path_in_container: Some(inside.to_string_lossy().into_owned()),
            cgroup_permissions: Some("rw".to_owned()),
        });
        config.devices = Some(devices.collect());
        config.device_requests = self.nvidia.then(|| {
            let device_ids = Some(vec!["nvidia.com/gpu=all".to_owned()]);
            vec![DeviceRequest { driver: Some("cdi".to_owned()), device_ids, ..Default::default() }]
        });
        config.sysctls = (!self.sysctls.is_empty()).then(|| self.sysctls.clone().into_iter().collect());
        config.annotations = self.keep_groups.then(|| [("run.oci.keep_original_groups".into(), "1".into())].into());
        let seccomp = self.unconfined_seccomp.then(|| "seccomp=unconfined".to_owned());
        config.security_opt.get_or_insert_default().extend(seccomp);
        config.memory = self.memory_bytes;
        config.cpu_period = self.millicpus.map(|_| CPU_PERIOD_MICROS);
        config.cpu_quota = self.millicpus.map(|millicpus| millicpus * CPU_PERIOD_MICROS / 1000);
        config.pids_limit = self.processes.or(config.pids_limit);
        config
    }
}

fn strings<const N: usize>(words: [&str; N]) -> Option<Vec<String>> {
    Some(words.map(str::to_owned).to_vec())
}

/// Always one of the box's own, in which the host's user has these ids.
fn user_namespace((user, group): (u32, u32)) -> String {
    const IDS: u32 = 65536;
    if user != 0 && group != 0 {
        return format!("keep-id:uid={user},gid={group}");
    }
    // Podman 4.3's keep-id makes an empty range for id 0, which the kernel refuses.
    let ranges = |kind: &str, id: u32| {
        let next = id.saturating_add(1);
        let all = [(0, 1, id.min(IDS - 1)), (id, 0, 1), (next, next, (IDS - 1).saturating_sub(id))];
        let used = all.into_iter().filter(|range| range.2 > 0);
        used.map(|(inside, outside, size)| format!("{kind}mapping={inside}:{outside}:{size},")).collect::<String>()
    };
    format!("auto:{}{}size={IDS}", ranges("uid", user), ranges("gid", group))
}

impl ContainerSpec {
    pub(super) fn body(&self, image: &str, arguments: &[String], under_systemd: bool) -> ContainerCreateBody {
        let mounts = self.mounts.iter().map(|mount| bollard::models::Mount {
            typ: Some(MountType::BIND),
            source: Some(mount.source.to_string_lossy().into_owned()),
            target: Some(mount.target.to_string_lossy().into_owned()),
            read_only: Some(!mount.writable),
            ..Default::default()
        });
        // Without label=disable SELinux would block our sockets, unless we relabelled host files.
        let mut security = vec!["label=disable".to_owned()];
        security.extend(self.no_new_privileges.then(|| "no-new-privileges".to_owned()));
        let no_proxy =
            proxy::VARIABLES.iter().flat_map(|name| [format!("{name}="), format!("{}=", name.to_uppercase())]);
        ContainerCreateBody {
            image: Some(image.to_owned()),
            hostname: Some(self.hostname.clone()),
            user: Some("0:0".to_owned()),
            entrypoint: Some(self.entrypoint.clone()),
            cmd: Some(arguments.to_vec()),
            env: Some(no_proxy.collect()),
            working_dir: Some("/".to_owned()),
            stop_signal: Some("SIGTERM".to_owned()),
            healthcheck: Some(HealthConfig { test: strings(["NONE"]), ..Default::default() }),
            host_config: Some(self.options.apply(HostConfig {
                mounts: Some(mounts.collect()),
                network_mode: Some(if self.host_network { "host" } else { "none" }.to_owned()),
                userns_mode: Some(user_namespace(self.owner)),
                ipc_mode: Some("private".to_owned()),
                pid_mode: Some("private".to_owned()),
                uts_mode: Some("private".to_owned()),
                security_opt: Some(security),
                // Chromium's own sandbox needs chroot, which some Podman versions leave out.
                cap_add: strings(["SYS_CHROOT"]),
                cap_drop: strings(["NET_RAW"]),
                // Only there does Podman set a limit. Elsewhere runc fails to lift it, for want of a cgroup.
                pids_limit: under_systemd.then_some(-1),
                readonly_rootfs: arguments.first().filter(|it| *it == super::vm::LAUNCHER).map(|_| true),
                shm_size: Some(self.shm_bytes),
                log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
                ..Default::default()
            })),
            ..Default::default()
        }
    }
}
