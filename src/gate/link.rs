//! Opens a link from a box in the host's browser, once the user has agreed.
//!
//! Reads hostile input: the link. What is shown and opened is our own spelling of it.

use std::process::{Command, Stdio};

use url::Url;

use super::Context;
use crate::approval::protocol::Verdict;
use crate::approval::{Point, Request};
use crate::definition::port::Port;
use crate::error::{Context as _, Error, Result};
use crate::host::daemon;
use crate::net::{Host, address, proxy};
use crate::protocol::channel::Peer;

const MAX_LINK_BYTES: usize = 4096;
const CHARS_PER_LINE: usize = 200;
/// Lower ports are no place for a login, and are where the host's own services live.
const LOWEST_CALLBACK_PORT: u16 = 1024;
pub const CALLBACK_MINUTES: u64 = 5;

pub struct Link {
    url: Url,
    /// The loopback port to which a login will send the browser back.
    pub callback: Option<u16>,
}

fn host_of(url: &Url) -> Option<Host> {
    Host::parse(url.host_str()?)
}

fn is_loopback(url: &Url) -> bool {
    matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]" | "0.0.0.0"))
}

fn closed(host: &Host) -> Error {
    Error::new(format!("{host} is this machine or in a private network, so its links are not opened"))
}

impl Link {
    /// `published` are the ports that really lead to the box now.
    pub fn parse(text: &str, published: &[Port]) -> Result<Self> {
        let parsed = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = parsed.ok_or_else(|| Error::new("only http and https links are opened on the host"))?;
        if url.as_str().len() > MAX_LINK_BYTES || !url.username().is_empty() || url.password().is_some() {
            return Err(Error::new(format!("a link may have no user name, and at most {MAX_LINK_BYTES} bytes")));
        }
        let host = host_of(&url).ok_or_else(|| Error::new("the link has no valid host"))?;
        if is_loopback(&url) {
            let wanted = url.port_or_known_default().unwrap_or_default();
            let by_host = published.iter().find(|port| port.on_host == wanted);
            let port = published.iter().find(|port| port.in_box == wanted).or(by_host);
            let publish = format!("publish the box's port with `litterbox port NAME {wanted}`");
            let port = port.ok_or_else(|| closed(&host).hint(publish))?;
            let _ = (url.set_host(Some("localhost")), url.set_port(Some(port.on_host)));
            return Ok(Self { url, callback: None });
        }
        let is_local = match &host {
            Host::Address(address) => !address::is_public(*address),
            Host::Name(name) => !name.contains('.') || [".localhost", ".local"].iter().any(|end| name.ends_with(end)),
        };
        if is_local {
            return Err(closed(&host));
        }
        let callbacks = url.query_pairs().filter_map(|(_, value)| Url::parse(&value).ok()).filter(is_loopback);
        let callback = callbacks.filter_map(|back| back.port()).find(|&port| port >= LOWEST_CALLBACK_PORT);
        Ok(Self { callback: callback.filter(|&port| !published.contains(&Port { in_box: port, on_host: port })), url })
    }

    /// The name is looked up only after the Allow, since a look-up already carries text out.
    pub async fn approve(&self, context: &Context, peer: Peer<'_>) -> Result<()> {
        let mut action = format!("open {} in your browser", self.url.origin().ascii_serialization());
        if let Some(port) = self.callback {
            action +=
                &format!(", and to take the login's reply on localhost port {port} for {CALLBACK_MINUTES} minutes");
        }
        let lines = self.url.as_str().as_bytes().chunks(CHARS_PER_LINE);
        let detail = lines.map(|line| String::from_utf8_lossy(line).into_owned()).collect();
        let reply =
            |port| format!("For {CALLBACK_MINUTES} minutes the box also gets what is sent to localhost port {port}");
        let points =
            self.callback.map(reply).into_iter().chain([format!("In your browser: {}", self.url)]).map(Point::says);
        let request = Request { detail, ..Request::new(&context.name, "link", action, None) }
            .briefly("open a link", points.collect());
        if context.ask(peer, request, None).await? == Verdict::Denied {
            return Err(Error::new("the request to open the link was denied, or not answered in time"));
        }
        if let Some(host) = host_of(&self.url).filter(|_| !is_loopback(&self.url)) {
            let found = tokio::net::lookup_host((host.to_string(), 0)).await;
            match found.map(|mut found| found.all(|to| context.network.policy().is_public(&host, to.ip()))) {
                Ok(true) => {}
                Ok(false) => return Err(closed(&host)),
                // Behind a proxy the browser finds names that we cannot.
                Err(_) if proxy::variable("https_proxy").is_some() => {}
                Err(error) => return Err(error).context(format_args!("cannot find {host}")),
            }
        }
        Ok(())
    }

    pub fn open(&self, context: &Context) -> Result<()> {
        let mut command = Command::new("xdg-open");
        context.desktop().apply(&mut command);
        command.arg(self.url.as_str()).stdout(Stdio::null()).stderr(Stdio::null());
        let opened = daemon::detach(&mut command).context("cannot run xdg-open on the host");
        opened.map(drop).map_err(|error| error.hint("install xdg-utils"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUBLISHED: [Port; 1] = [Port { in_box: 3000, on_host: 4000 }];

    #[test]
    fn only_public_web_links_and_published_ports_pass() {
        for bad in [
            "file:///etc/passwd",
            "vscode://x",
            "--help",
            "http://localhost:631/",
            "http://2130706433:631/",
            "http://[::ffff:10.0.0.1]/",
            "http://169.254.169.254/",
            "http://router/",
            "http://a.localhost:631/",
            "http://localhost.:631/",
            "https://example.com@evil.test/",
        ] {
            assert!(Link::parse(bad, &PUBLISHED).is_err(), "{bad}");
        }
        assert_eq!(Link::parse("http://127.0.0.1:3000/a", &PUBLISHED).unwrap().url.as_str(), "http://localhost:4000/a");
        assert_eq!(
            Link::parse("https://éxample.com/\u{202e}", &[]).unwrap().url.as_str(),
            "https://xn--xample-9ua.com/%E2%80%AE"
        );
    }

    #[test]
    fn a_login_names_its_callback_port() {
        let callback =
            |back| Link::parse(&format!("https://example.com/?a=b&redirect_uri={back}"), &[]).unwrap().callback;
        assert_eq!(callback("http%3A%2F%2F127.0.0.1%3A8976%2Fdone"), Some(8976));
        assert_eq!(callback("http://localhost:22/").or(callback("https://example.com:8976/")), None);
    }
}
