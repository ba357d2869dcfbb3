//! Where things are inside a box.

/// Unless a dev container names another user.
pub const USER_ID: u32 = 1000;
pub const HOME: &str = "/home/user";
pub const USER_RUNTIME: &str = "/run/user/1000";

/// Read-only: the host's copies of the guest, one directory for each build.
pub const BUILDS: &str = "/.litterbox";
/// Read-only: the supervisor's sockets and the files named below.
pub const SHARED: &str = "/run/litterbox";
/// A link to the one build in [`BUILDS`] that this box runs.
pub const BUILD: &str = "/run/litterbox/guest";
pub const TOOLS: &str = "/run/litterbox/guest/bin";
/// The certificates that the guest writes while the box runs.
pub const TRUST: &str = "/run/litterbox-trust";
/// Mounts that the box reaches through a link.
pub const MOUNTS: &str = "/.litterbox-mounts";

/// With `docker: true`: the engine's socket and its clients. The engine writes there, and the box reads.
pub const ENGINE: &str = "/.litterbox-engine";
pub const ENGINE_SOCKET: &str = "/.litterbox-engine/docker.sock";
/// In the engine's container alone.
pub const ENGINE_STORE: &str = "/.litterbox-store";
pub const ENGINE_VOLUMES: &str = "/.litterbox-volumes";
pub const ENGINE_READY: &str = "/dev/shm/ready";

pub const LOADER: &str = "ld.so";
pub const PROGRAM: &str = "litterbox";

/// Beside those two on another machine: the script that runs them.
pub const STARTER: &str = "start";
pub const AGENT_SOCKET: &str = "agent.sock";
pub const GATE_SOCKET: &str = "gate.sock";
pub const GUEST_SOCKET: &str = "guest.sock";
pub const WAYLAND_SOCKET: &str = "wayland.sock";
pub const GIT_CONFIG: &str = "gitconfig";
pub const ALLOWED_SIGNERS: &str = "allowed_signers";
pub const GIT_IDENTITY: &str = "git-identity";
pub const TIME_ZONE: &str = "localtime";
pub const LINKS: &str = "links.json";
pub const SETTINGS: &str = "settings.json";

/// Brings the guest the certificate of the authority for the box's secrets.
pub const AUTHORITY_VARIABLE: &str = "LITTERBOX_AUTHORITY";

pub const SYSTEM_BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/var/lib/ca-certificates/ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Where programs look for the name of a file of trusted certificates.
pub const CA_BUNDLE_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
];

pub fn shared(name: &str) -> String {
    format!("{SHARED}/{name}")
}

/// The words that run `litterbox guest` in any image.
pub fn guest_command(has_loader: bool) -> Vec<String> {
    let loader = [format!("{BUILD}/{LOADER}"), "--library-path".to_owned(), BUILD.to_owned()];
    let program = [format!("{BUILD}/{PROGRAM}"), "guest".to_owned()];
    loader.into_iter().filter(|_| has_loader).chain(program).collect()
}
