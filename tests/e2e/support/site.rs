//! A peer host with a page and a git repository over HTTP and HTTPS, a UDP echo and a proxy.

use std::net::Ipv4Addr;

use super::web::PAGE;
use super::{Run, Running, World, peer};

pub struct Site {
    pub name: String,
    pub address: Ipv4Addr,
    pub server: Running,
}

impl Site {
    /// Its files, with the certificate `cert.pem`, are in the directory `name` in the home.
    pub fn start(world: &World) -> Self {
        let peer::Host { name, address } = peer::Host::reserve();
        world.write(format!("{name}/index.html"), PAGE);
        let prepare = format!(
            "cd {name} && git init -q --bare repo.git && git -C repo.git update-server-info &&
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
                 -addext subjectAltName=DNS:{name} -keyout key.pem -out cert.pem"
        );
        world.host_sh(&prepare).ok();
        Self { server: serve(world, &name, address, 80, address), name, address }
    }

    /// Serves the page on one more port, which no other site uses, of its own address and of the private one.
    pub fn also_in_private(&self, world: &World) -> (u16, [Running; 2]) {
        let port = 8000 + u16::from(self.address.octets()[3]);
        (
            port,
            [self.address, peer::PRIVATE_ADDRESS].map(|address| serve(world, &self.name, address, port, self.address)),
        )
    }
}

fn serve(world: &World, directory: &str, address: Ipv4Addr, port: u16, site: Ipv4Addr) -> Running {
    let mut python = peer::command(world, "python3");
    python.args(["-c", include_str!("site.py"), &address.to_string(), &port.to_string(), &site.to_string()]);
    let server = python.current_dir(world.home().join(directory)).start();
    peer::wait_for_port(address, port);
    server
}
