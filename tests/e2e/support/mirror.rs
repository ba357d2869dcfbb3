//! A peer host that serves the real mise and Node.js, which tests/host/mirror.sh has fetched.

use std::path::PathBuf;

use super::{Run, Running, World, peer};

pub struct Mirror {
    pub host: String,
    _server: Running,
}

pub fn in_test_host(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("LITTERBOX_TEST_HOST").unwrap()).join(path)
}

impl Mirror {
    pub fn start(world: &World) -> Self {
        let peer::Host { name, address } = peer::Host::reserve();
        let arguments = ["-m", "http.server", "80", "--bind", &address.to_string(), "--directory"];
        let server = peer::command(world, "python3").args(arguments).arg(in_test_host("mirror")).start();
        peer::wait_for_port(address, 80);
        Self { host: name, _server: server }
    }

    /// For config.yaml, as a company's would have it.
    pub fn defaults(&self) -> String {
        let host = &self.host;
        format!(
            "defaults:\n  env: {{NPM_CONFIG_REGISTRY: 'http://{host}/npm', MISE_NODE_MIRROR_URL: 'http://{host}/node/', \
             MISE_USE_VERSIONS_HOST: 'false', NPM_CONFIG_UPDATE_NOTIFIER: 'false'}}"
        )
    }
}
