//! A real HTTPS server on a peer host, which echoes credentials and serves git.

use super::peer::{self, Host};
use super::{Run, Running, World};

pub const TOKEN: &str = "sk-real-0123456789abcdef";

/// Makes a certificate for `host`. Boxes that start after this have a gate that trusts it.
pub fn trust(world: &mut World, host: &Host) {
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let certificates = format!(
        "{request} -subj /CN=ca -keyout ca.key -out ca.pem &&
        {request} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=DNS:{} -addext basicConstraints=CA:FALSE",
        host.name
    );
    world.host_sh(&certificates).ok();
    world.set_env("SSL_CERT_FILE", world.home().join("ca.pem"));
}

/// It notes each request in the file `seen` in the home.
pub fn serve(world: &World, host: &Host) -> Running {
    let script = include_str!("https_server.py");
    let server = peer::command(world, "python3").args(["-c", script, &host.address.to_string(), TOKEN]).start();
    peer::wait_for_port(host.address, 443);
    server
}
