//! Whether this machine can run rootless Podman as boxes need it.

use std::fs::File;

use super::{Podman, service};
use crate::backend::Check;
use crate::backend::local::namespace;
use crate::backend::local::uplink::Uplink;
use crate::error::{Error, Result};
use crate::host::programs;

pub fn of_host(podman: &Podman) -> Vec<Check> {
    let need = |name, outcome| Check { name, is_needed: true, outcome };
    let mut checks = vec![need("user", subordinate_ids())];
    match podman.service().and_then(|it| Ok((podman.major_version()?, service::info(&it.socket)?, it))) {
        Ok((major, info, service)) => {
            let version = service.podman_version.as_deref().unwrap_or_default();
            checks.push(need("podman", info.ensure_rootless().map(|()| format!("{version}, rootless"))));
            checks.push(Check { is_needed: false, ..need("storage", storage(&info.driver)) });
            checks.push(need("network", Uplink::choose(major).and_then(|uplink| network(uplink.program()))));
        }
        Err(error) => checks.push(need("podman", Err(error))),
    }
    checks.push(need("firewall", namespace::programs().map(|(_, nft)| nft.display().to_string())));
    checks
}

fn subordinate_ids() -> Result<String> {
    if programs::find("newuidmap").is_none() {
        return Err(Error::new("newuidmap is missing").hint("install the `uidmap` or `shadow-utils` package"));
    }
    let mapped = std::process::Command::new("podman").args(["unshare", "cat", "/proc/self/uid_map"]).output();
    match mapped.map(|output| String::from_utf8_lossy(&output.stdout).lines().count()) {
        Ok(1) => Err(Error::new("you have no subordinate ids").hint(
            "run `sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER`, then `podman system migrate`",
        )),
        Ok(2..) => Ok("not root, with subordinate ids".to_owned()),
        _ => Err(Error::new("Podman cannot make a user namespace").hint("`podman unshare true` shows why")),
    }
}

fn storage(driver: &str) -> Result<String> {
    match driver {
        "vfs" => Err(Error::new("Podman uses the slow vfs driver").hint(
            "set driver = \"overlay\" in ~/.config/containers/storage.conf; `podman system reset` then drops all images and containers",
        )),
        other => Ok(other.to_owned()),
    }
}

fn network(program: &str) -> Result<String> {
    match File::options().read(true).write(true).open("/dev/net/tun") {
        Ok(_) => Ok(program.to_owned()),
        Err(error) => {
            Err(Error::new(format!("cannot open /dev/net/tun: {error}"))
                .hint("load the tun module and give it mode 0666"))
        }
    }
}
