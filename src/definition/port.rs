//! Ports that lead from the host's loopback into a box, and from the box's loopback to the host.

use std::fmt;

use crate::error::Error;
use crate::host::yaml;
use crate::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Port {
    pub in_box: u16,
    pub on_host: u16,
}

yaml::checked_scalar!(Port, |written| {
    let number = |digits: &str| digits.parse::<u16>().ok().filter(|&port| port != 0);
    let (in_box, on_host) = written.split_once(':').unwrap_or((written, written));
    number(in_box).zip(number(on_host)).map(|(in_box, on_host)| Port { in_box, on_host }).ok_or_else(|| {
        Error::new(format!("'{}' is not a port", text::line(written, 40)))
            .hint("write PORT or PORT:HOSTPORT, each from 1 to 65535")
    })
});

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.in_box == self.on_host {
            true => write!(f, "{}", self.in_box),
            false => write!(f, "{}:{}", self.in_box, self.on_host),
        }
    }
}

/// A port of the host's loopback that the box finds on its own, at the same number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct HostPort(pub u16);

yaml::checked_scalar!(HostPort, |written| match written.parse() {
    Ok(port @ 1..) => Ok(HostPort(port)),
    _ => Err(Error::new(format!("'{}' is not a port", text::line(written, 40))).hint("write a number from 1 to 65535")),
});
