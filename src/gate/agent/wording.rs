//! Turns a sign request into the question that the user sees, and decides what a grant would cover.
//!
//! Reads hostile input: user names and namespaces come from the box.

use ssh_key::HashAlg;

use super::binding::{Binding, VerifiedHost};
use super::message::{Login, Purpose};
use crate::approval::{Point, Request, Scope};
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::gate::known_hosts::{self, Identity, pins};
use crate::name::KeyName;
use crate::text;

/// Short, so that it cannot push the host's name out of a small notification.
const MAX_WORD_CHARS: usize = 40;

const GIT_ACCOUNTS: [&str; 7] = ["git", "gitea", "forgejo", "gitlab", "gitolite", "gitolite3", "gogs"];

/// The box's text as one word, which cannot pass for the rest of our sentence.
fn word(bytes: &[u8]) -> String {
    if (1..=MAX_WORD_CHARS).contains(&bytes.len())
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-@+".contains(byte))
    {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    let escaped = bytes.escape_ascii().to_string().replace(' ', r"\x20");
    format!("\"{}\"", text::line(&escaped, MAX_WORD_CHARS))
}

pub async fn request(context: &Context, key: &KeyName, purpose: &Purpose<'_>, binding: &Binding) -> Result<Request> {
    let mut warning = None;
    let (kind, headline, action, scope_id) = match purpose {
        Purpose::Signature { namespace } => {
            let action = match *namespace {
                b"git" => "make a git signature".to_owned(),
                other => format!("make a signature for namespace {}", word(other)),
            };
            let headline = if *namespace == b"git" { "sign a commit or tag" } else { "sign some data" };
            ("signature", headline.to_owned(), action, Some(text::hex(namespace)))
        }
        Purpose::Login(login) => {
            let (place, scope_id) = match binding.destination(login) {
                Some(host) => describe_host(context, login, host).await?,
                None => ("an unverified destination".to_owned(), None),
            };
            let fingerprint = binding.destination(login).map(|host| host.signing_key().fingerprint(HashAlg::Sha256));
            let is_git_server = GIT_ACCOUNTS.iter().any(|account| account.as_bytes() == login.user)
                || fingerprint.is_some_and(|it| known_hosts::is_git_server(context, &place, &it.to_string()));
            if is_git_server {
                warning = Some("This bypasses the git gate and opens every repository there");
            }
            let headline = format!("log in to {}", if place.contains(' ') { "an unknown server" } else { &place });
            (
                "login",
                headline,
                format!("log in as {} to {place}", word(login.user)),
                scope_id.filter(|_| !is_git_server),
            )
        }
    };
    let forwarded = binding.is_forwarded();
    let forwarding = forwarded.then_some("Another machine asks, by agent forwarding");
    let warnings = warning.into_iter().chain(forwarding).map(|it| format!("Warning: {it}"));
    let points = warnings.chain([format!("The box wants to {action}, with key “{key}”")]).map(Point::says).collect();
    let action = format!("{action} with key {key}{}", warning.map(|it| format!(". {it}")).unwrap_or_default());
    let detail = Vec::from_iter(forwarding.map(|it| format!("{it}.")));
    let scope = scope_id.filter(|_| !forwarded).map(|id| Scope::new(id, &action));
    Ok(Request { detail, key: Some(key.clone()), ..Request::new(&context.name, kind, action, scope) }
        .briefly(headline, points))
}

/// The host in words, and the id of a grant's scope if it may have one.
async fn describe_host(context: &Context, login: &Login<'_>, host: &VerifiedHost) -> Result<(String, Option<String>)> {
    let fingerprint = host.signing_key().fingerprint(HashAlg::Sha256);
    let scope_id = format!("{fingerprint} {} {}", text::hex(login.user), login.host_key.is_some());
    match known_hosts::identify(context, host.key()).await {
        // A pinned key may be the box's own, like an unknown one.
        Identity::Named(name)
            if login.host_key.is_none() && pins::of(&context.paths, &context.name)?.contains_key(&name) =>
        {
            Ok((format!("an unverified destination (perhaps {name})"), None))
        }
        Identity::Named(name) => Ok((name, Some(scope_id))),
        // The box may own this key, and sign with it the id of a session with any other server.
        // Only a login that names the host key is useless there.
        Identity::Unknown if login.host_key.is_some() => Ok((format!("unknown host {fingerprint}"), Some(scope_id))),
        Identity::Unknown => Ok((format!("an unverified destination (perhaps unknown host {fingerprint})"), None)),
        Identity::Revoked => Err(Error::new(format!("host key {fingerprint} is revoked in your known_hosts"))),
    }
}

#[cfg(test)]
mod tests {
    use super::word;

    #[test]
    fn a_name_from_the_box_stays_one_short_word() {
        assert_eq!(word(b"git"), "git");
        assert_eq!(word(b"git to github.com"), r#""git\x20to\x20github.com""#);
        assert_eq!(word(b"<b>&\n\"\xff"), r#""<b>&\n\"\xff""#);
        assert_eq!(word(&[b'a'; 5000]).chars().count(), 43);
    }
}
