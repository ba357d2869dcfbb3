//! A box with real package managers, and a peer host with a registry for each of them.

use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use super::mirror::in_test_host;
use super::peer::{self, Host};
use super::requests::Request;
use super::{Outcome, Run, Running, World, https};

pub const HOURS: u64 = 3600;

/// The node template's packages, in the store that all tests share.
pub fn node_image(world: &World) -> &'static str {
    const IMAGE: &str = "localhost/test-node";
    static IMPORTED: OnceLock<String> = OnceLock::new();
    let tarball = in_test_host("node-image.tar").canonicalize().unwrap();
    IMPORTED.get_or_init(|| {
        let image = format!("{IMAGE}:{}", tarball.file_stem().unwrap().display());
        world
            .host_sh(&format!("podman image exists {image} || podman import --quiet {} {image}", tarball.display()))
            .ok();
        image
    })
}

/// The keys that give a box npm, and under /managers all the others.
pub fn with_managers(world: &World) -> String {
    let managers = in_test_host("managers").canonicalize().unwrap();
    format!("image: {}\nmounts: [{{source: {}, target: /managers}}]\n", node_image(world), managers.display())
}

/// The box is `myproj`.
pub struct Registries {
    _server: Running,
    pub world: World,
    pub host: String,
}

impl Registries {
    /// With no box yet.
    pub fn start() -> Self {
        let (mut world, Host { name, address }) = (World::new(), Host::reserve());
        https::trust(&mut world, &Host { name: format!("{name},DNS:files.{name},DNS:upload.{name}"), address });
        ["files", "upload"].iter().for_each(|part| peer::point(&format!("{part}.{name}"), address));
        let arguments = ["-c", include_str!("registry_server.py"), &address.to_string(), &name];
        let server = peer::command(&world, "python3").args(arguments).arg(in_test_host("managers")).start();
        peer::wait_for_port(address, 443);
        Self { _server: server, world, host: name }
    }

    pub fn with_box(mode: &str, more: &str) -> Self {
        let scene = Self::start();
        scene.define("myproj", mode, more);
        scene
    }

    pub fn define(&self, name: &str, mode: &str, more: &str) {
        let host = &self.host;
        let registries = [("npm", "npm"), ("pypi", "simple"), ("cargo", "cargo"), ("go", "go")]
            .map(|(kind, path)| format!("{{kind: {kind}, url: 'https://{host}/{path}'}}"))
            .join(", ");
        let allowed = if mode == "open" { String::new() } else { format!("{host}, '*.{host}'") };
        let network = format!("network: {{mode: {mode}, allow: [{allowed}], registries: [{registries}]}}");
        self.world.define(name, &format!("{}quarantine: 3d\n{network}\n{more}", with_managers(&self.world)));
    }

    /// By the name of the file, or for Go by the version.
    pub fn set_ages(&self, ages: Value) {
        self.world.write("ages.json", ages.to_string());
    }

    /// It runs in the directory `work`, with each package manager set to use the registry.
    pub fn script_in(&self, name: &str, script: &str) -> Command {
        let start = format!(
            r#"set -e; H={}; mkdir -p ~/work; cd ~/work
            export PATH=$PATH:/managers/tools/bin NPM_CONFIG_REGISTRY=https://$H/npm/ NPM_CONFIG_UPDATE_NOTIFIER=false \
                PIP_INDEX_URL=https://$H/simple PIP_DISABLE_PIP_VERSION_CHECK=1 UV_DEFAULT_INDEX=https://$H/simple \
                CARGO_REGISTRIES_OWN_INDEX=sparse+https://$H/cargo/ GOPROXY=https://$H/go GONOSUMDB=example.test GOFLAGS=-modcacherw
            pip() {{ python3 /managers/pypi/pip-25.2-py3-none-any.whl/pip "$@"; }}
            pnpm() {{ node /managers/node/node_modules/pnpm/bin/pnpm.cjs "$@"; }}
            yarn() {{ node /managers/node/node_modules/yarn/bin/yarn.js "$@" --registry https://$H/npm; }}
            berry() {{ YARN_NPM_REGISTRY_SERVER=https://$H/npm node /managers/node/node_modules/berry/bin/yarn.js "$@"; }}
            anew() {{ cd "$(mktemp -d)"; echo '{{"name":"app","version":"1.0.0"}}' >package.json; }}
            "#,
            self.host
        );
        self.world.script(name, &(start + script))
    }

    pub fn sh(&self, script: &str) -> Outcome {
        self.script_in("myproj", script).run()
    }

    /// `answer` is `approve` or `deny`.
    pub fn answering(&self, script: &str, answer: &str) -> (Request, Outcome) {
        let mut running = self.script_in("myproj", script).start();
        super::wait_until("a prompt", || !self.world.pending().is_empty() || running.has_ended());
        let Some(request) = self.world.pending().pop() else { panic!("no prompt: {}", running.finish()) };
        self.world.run(&[answer, &request.id]).ok();
        (request, running.finish())
    }

    /// The requests since the last call.
    pub fn seen(&self) -> String {
        self.world.host_sh("cat seen; : >seen").ok()
    }

    /// A denial lasts a little.
    pub fn forget_answers(&self) {
        self.world.run(&["stop", "myproj"]).ok();
    }
}
