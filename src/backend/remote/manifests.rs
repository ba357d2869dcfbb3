//! What a box is on a cluster: a claim, and a Pod with a gate beside the box. Pure.

use std::path::Path;

use serde_json::{Value, json};

use super::in_pod::{ENDED, FENCED_VARIABLE, NODE_VARIABLE, READY, SERVING};
use crate::backend::spec::SHM_BYTES;
use crate::definition::{Definition, Source};
use crate::error::{Error, Result};
use crate::host::guest_files;
use crate::host::paths::{IN_POD, Paths};
use crate::name::BoxName;
use crate::protocol::layout;

pub const GATE: &str = "gate";
pub const BOX: &str = "box";
/// Has a digest of all else, by which a Pod that was made for an earlier definition is known.
pub const DIGEST: &str = "litterbox.dev/digest";
const GATE_IMAGE: &str = "docker.io/library/busybox:stable";
const STORAGE_BYTES: i64 = 20 << 30;
/// For the box's programs to save their work, and then for the desktop to fetch it.
const GRACE_SECS: u32 = 90;
/// So many seconds pass before the kubelet starts a gate anew that nobody has come to.
const MAX_PROBES: u32 = 86_400;
/// As in a container of Podman's. With NET_RAW a box could mark its sockets as the gate's.
const BOX_CAPABILITIES: &str =
    "CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

/// Of the claim, and of the Pod.
pub fn object_name(id: &BoxName) -> String {
    format!("litterbox-{id}")
}

/// As the gate has them.
pub fn paths() -> Paths {
    Paths::far("/".into(), IN_POD.0.into(), IN_POD.1.into())
}

pub fn metadata(id: &BoxName) -> Value {
    let labels = json!({ "app.kubernetes.io/managed-by": "litterbox", "app.kubernetes.io/instance": id });
    json!({ "name": object_name(id), "labels": labels })
}

pub fn claim(id: &BoxName, definition: &Definition) -> Value {
    let bytes = definition.kubernetes.storage.map_or(STORAGE_BYTES, |size| size.0);
    let mut spec =
        json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": bytes.to_string() } } });
    definition.kubernetes.storage_class.iter().for_each(|class| spec["storageClassName"] = json!(class));
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata(id), "spec": spec })
}

fn gate(definition: &Definition, is_fenced: bool) -> Value {
    let (data, runtime) = IN_POD;
    // The kubelet ends it after the box. It then waits for the desktop to fetch the last files.
    let wait = format!(
        "trap ': >{runtime}/{ENDED}; while [ -e {runtime}/{SERVING} ]; do sleep 0.1; done; exit' TERM
        while :; do sleep 3600 & wait $!; done"
    );
    let capabilities =
        ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"].into_iter().chain((!is_fenced).then_some("NET_ADMIN"));
    let node = json!({ "name": NODE_VARIABLE, "valueFrom": { "fieldRef": { "fieldPath": "status.hostIPs" } } });
    json!({
        "name": GATE,
        "image": definition.kubernetes.gate_image.as_ref().map_or(GATE_IMAGE, |image| image.as_str()),
        "restartPolicy": "Always",
        // The kubelet takes `$$` for one dollar sign.
        "command": ["sh", "-c", wait.replace('$', "$$")],
        "env": [if is_fenced { json!({ "name": FENCED_VARIABLE, "value": "yes" }) } else { node }],
        "startupProbe": {
            "exec": { "command": ["test", "-e", format!("{runtime}/{READY}")] },
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": MAX_PROBES,
        },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"], "add": Vec::from_iter(capabilities) },
        },
        "volumeMounts": [{ "name": "claim", "mountPath": data }, { "name": "runtime", "mountPath": runtime }],
    })
}

fn the_box(id: &BoxName, definition: &Definition, is_fenced: bool) -> Result<Value> {
    let Source::Image(image) = definition.source() else {
        return Err(Error::new("a cluster builds nothing").hint("name an `image` in a registry that it can reach"));
    };
    let paths = paths();
    let mount = |source: &Path, target: &Path, is_writable: bool| {
        let (volume, top) =
            if source.starts_with(&paths.data) { ("claim", &paths.data) } else { ("runtime", &paths.runtime) };
        json!({ "name": volume, "subPath": source.strip_prefix(top).ok(), "mountPath": target, "readOnly": !is_writable })
    };
    let mut mounts = vec![
        mount(&guest_files::directory(&paths), layout::BUILDS.as_ref(), false),
        mount(&paths.shared(id), layout::SHARED.as_ref(), false),
        mount(&paths.home(id), layout::HOME.as_ref(), true),
        json!({ "name": "shm", "mountPath": "/dev/shm" }),
    ];
    mounts.extend((!is_fenced).then(|| mount(&paths.resolver_file(id), "/etc/resolv.conf".as_ref(), false)));
    mounts.extend(definition.project.iter().map(|project| mount(&paths.private_copy(id), &project.path, true)));
    let (memory, cpus) = (definition.limits.memory, definition.limits.cpus);
    let limits = [memory.map(|it| ("memory", it.0.to_string())), cpus.map(|it| ("cpu", format!("{}m", it.0)))];
    let seccomp = if definition.system.unconfined_seccomp { "Unconfined" } else { "RuntimeDefault" };
    Ok(json!({
        "name": BOX,
        "image": image.as_str(),
        "command": layout::guest_command(guest_files::has_loader()),
        "args": ["init"],
        "workingDir": "/",
        "resources": { "limits": Value::from_iter(limits.into_iter().flatten()) },
        "securityContext": {
            "allowPrivilegeEscalation": definition.sudo,
            "capabilities": { "drop": ["ALL"], "add": Vec::from_iter(BOX_CAPABILITIES.split(' ')) },
            "seccompProfile": { "type": seccomp },
        },
        "volumeMounts": mounts,
    }))
}

/// With `kubernetes.sandbox`, the resource that makes it.
pub fn pod(name: &BoxName, id: &BoxName, definition: &Definition, is_fenced: bool) -> Result<Value> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let shm = definition.system.shm_size.map_or(SHM_BYTES, |size| size.0).to_string();
    let mut spec = json!({
        "hostname": name.as_str().to_lowercase().replace(['_', '.'], "-").trim_end_matches('-'),
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECS,
        "nodeSelector": { "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture },
        "securityContext": { "runAsUser": 0, "runAsGroup": 0, "seccompProfile": { "type": "RuntimeDefault" } },
        "initContainers": [gate(definition, is_fenced)],
        "containers": [the_box(id, definition, is_fenced)?],
        "volumes": [
            { "name": "claim", "persistentVolumeClaim": { "claimName": object_name(id) } },
            { "name": "runtime", "emptyDir": { "medium": "Memory" } },
            { "name": "shm", "emptyDir": { "medium": "Memory", "sizeLimit": shm } },
        ],
    });
    definition.kubernetes.runtime_class.iter().for_each(|class| spec["runtimeClassName"] = json!(class));
    let mut of_pod = metadata(id);
    of_pod["annotations"] = json!({ DIGEST: crate::text::digest(spec.to_string()) });
    if !definition.kubernetes.sandbox {
        return Ok(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": of_pod, "spec": spec }));
    }
    let template =
        json!({ "metadata": { "labels": of_pod["labels"], "annotations": of_pod["annotations"] }, "spec": spec });
    let spec = json!({ "podTemplate": template });
    Ok(json!({ "apiVersion": "agents.x-k8s.io/v1beta1", "kind": "Sandbox", "metadata": of_pod, "spec": spec }))
}

/// The Pod that a result of [`pod`] comes to.
pub fn bare(object: &Value) -> Value {
    let spec = object["spec"].pointer("/podTemplate/spec").unwrap_or(&object["spec"]);
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": object["metadata"], "spec": spec })
}
