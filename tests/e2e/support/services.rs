//! What the tests of services and of the engine share.

use super::{Run, World};

/// tests/host/podman.sh makes these from one tree. The first has the others' clients, nft and testcontainers.
pub const CLIENTS_IMAGE: &str = "localhost/litterbox-base:clients";
pub const POSTGRES_IMAGE: &str = "localhost/litterbox-base:postgres";
pub const REDIS_IMAGE: &str = "localhost/litterbox-base:redis";
/// Any repository may use it.
pub const SMALL_IMAGE: &str = "localhost/litterbox-base:busybox";

impl World {
    /// Each as `NAME STATE`, between commas.
    #[track_caller]
    pub fn services(&self, name: &str) -> String {
        let all = self.run(&["services", name, "--json"]).json();
        let one =
            |it: &serde_json::Value| format!("{} {}", it["name"].as_str().unwrap(), it["state"].as_str().unwrap());
        all.as_array().unwrap().iter().map(one).collect::<Vec<_>>().join(", ")
    }

    #[track_caller]
    pub fn service_container(&self, name: &str, service: &str) -> String {
        let all = self.run(&["services", name, "--json"]).json();
        let found = all.as_array().unwrap().iter().find(|it| it["name"] == service).unwrap();
        found["container"].as_str().unwrap().to_owned()
    }

    /// A shell script as the root of a running service.
    #[track_caller]
    pub fn in_service(&self, name: &str, service: &str, script: &str) -> super::Outcome {
        self.command("podman").args(["exec", &self.service_container(name, service), "sh", "-c", script]).run()
    }
}
