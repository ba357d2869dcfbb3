//! What a container gets only if its definition opts in. None of it adds a capability.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bollard::models::{DeviceMapping, DeviceRequest, HostConfig};
use serde::{Deserialize, Serialize};

const CPU_PERIOD_MICROS: i64 = 100_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// The host's node for each path in the box.
    pub devices: BTreeMap<PathBuf, PathBuf>,
    pub nvidia: bool,
    pub sysctls: BTreeMap<String, String>,
    pub keep_groups: bool,
    pub unconfined_seccomp: bool,
    pub memory_bytes: Option<i64>,
    pub millicpus: Option<i64>,
    pub processes: Option<i64>,
}

impl Options {
    pub(super) fn apply(&self, mut config: HostConfig) -> HostConfig {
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
