//! Decides whether a request may use a token: a read passes, and a write does as the secret says.
//!
//! Reads hostile input. What is not known to be a read is a write.

use hyper::Method;
use hyper::http::request::Parts;

use super::graphql::{self, Operation};
use super::push;
use super::record::Destination;
use super::swap::Loaded;
use super::write_rule::{Mode, Rule};
use crate::approval::{Point, Request, Scope};
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::gate::http::body::Peek;
use crate::gate::http::method;

/// A prompt shows all of it.
const MAX_TARGET_BYTES: usize = 4000;
const MAX_LINE_CHARS: usize = 400;
/// npm posts these at every install.
const AUDITS: [&str; 2] = ["/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits/quick"];

struct Write {
    method: String,
    graphql: Option<Operation>,
}

impl Write {
    /// `writing` is the method, if that writes.
    async fn of(head: &Parts, writing: Option<String>, body: &mut Peek) -> Result<Option<Self>> {
        let own = head.method.to_string();
        let is_audit = writing.as_deref() == Some("POST") && AUDITS.iter().any(|path| head.uri == *path);
        // A push has a prompt of its own, and git's fetches are POSTs.
        if is_audit || push::is_gits(head, body).await? {
            return Ok(None);
        }
        let is_plain = writing.as_ref().is_none_or(|method| *method == own && head.method == Method::POST);
        let graphql = match graphql::is_endpoint(head) {
            false => None,
            true if !is_plain => Some(Operation::Unknown),
            true if writing.is_none() && !method::has_body(head) => Some(graphql::in_url(head)),
            true => Some(graphql::in_body(head, body.start(graphql::MAX_BODY_BYTES).await?)),
        };
        Ok(match graphql {
            Some(Operation::Query) => None,
            Some(_) => Some(Self { method: writing.unwrap_or(own), graphql }),
            None => writing.map(|method| Self { method, graphql }),
        })
    }

    fn request(&self, context: &Context, to: &Destination, used: &str, head: &Parts) -> Request {
        let (Self { method, graphql }, path) = (self, head.uri.path());
        let verb = if method == method::WEBSOCKET { "open a WebSocket to" } else { method };
        let calls = match graphql {
            Some(Operation::Mutation(fields)) => {
                format!(" (mutation {})", Vec::from_iter(fields.iter().cloned()).join(", "))
            }
            _ => String::new(),
        };
        let words = |path: &str| format!("{verb} {to}{path}{calls} with {used}");
        let rule = Rule::like(method, path).filter(|_| *graphql != Some(Operation::Unknown));
        // Some APIs have one path, and name the action in its parameters.
        let query = head.uri.query().map_or(String::new(), |query| format!("?{query}"));
        let scope = rule
            .map(|rule| words(&format!("{}{query}", rule.path())))
            .filter(|covered| covered.len() <= MAX_LINE_CHARS)
            .map(|covered| Scope { always: Some("Always".to_owned()), ..Scope::new(covered.clone(), &covered) });
        let mut detail = Vec::from_iter(head.uri.query().map(|query| format!("Parameters: {query}")));
        detail
            .extend((*graphql == Some(Operation::Unknown)).then(|| "It cannot be read as a GraphQL query".to_owned()));
        let sentences = [format!("{verb} {to}{path}{calls}"), format!("With secret {used}")].into_iter();
        let widened = scope.as_ref().filter(|it| it.id != words(path)).map(|it| format!("Always lets it {}", it.id));
        let points = sentences.chain(detail.clone()).chain(widened).map(Point::says).collect();
        // A longer line would be cut.
        let whole = Vec::from_iter(words(&format!("{path}{query}")).chars());
        if whole.len() > MAX_LINE_CHARS {
            detail.extend(whole.chunks(MAX_LINE_CHARS).map(String::from_iter));
        }
        Request { detail, ..Request::new(&context.name, "write", words(path), scope) }
            .briefly(format!("{verb} {to}"), points)
    }
}

fn read_only(variable: &str, action: &str) -> Error {
    Error::new(format!("{variable} is read-only, so it may not {action}"))
        .hint("to be asked instead, set it anew with `--writes ask`")
}

/// Returns once the request may go out with the secrets that it `uses`.
pub async fn approve(
    context: &Context,
    to: &Destination,
    uses: &[Loaded],
    head: &Parts,
    body: &mut Peek,
) -> Result<()> {
    let path = head.uri.path();
    let used = Vec::from_iter(uses.iter().map(|it| &*it.variable)).join(", ");
    let is_limited = uses.iter().any(|it| it.secret.writes.mode != Mode::Allow);
    let writing = if is_limited { method::writing_by_form(head, body).await? } else { None };
    let method = writing.clone().unwrap_or_else(|| head.method.to_string());
    let has_no_rule = |it: &&Loaded| !it.secret.writes.allowed.iter().any(|rule| rule.covers(&method, path));
    let strictest = uses.iter().filter(has_no_rule).max_by_key(|it| it.secret.writes.mode);
    let (mode, variable) = strictest.map_or((Mode::Allow, ""), |it| (it.secret.writes.mode, &it.variable));
    if mode != Mode::Allow
        && let Some(write) = Write::of(head, writing, body).await?
    {
        let request = write.request(context, to, &used, head);
        if mode == Mode::Deny {
            return Err(read_only(
                variable,
                &format!("{:.300}", request.action.trim_end_matches(&format!(" with {used}"))),
            ));
        }
        if request.action.len() + head.uri.query().map_or(0, str::len) > MAX_TARGET_BYTES {
            return Err(Error::new(format!("the request is too long to show: over {MAX_TARGET_BYTES} bytes of URL")));
        }
        context.require(None, request, None).await?;
    }
    let may_push = if mode == Mode::Deny { Err(read_only(variable, "push")) } else { Ok(()) };
    push::approve(context, to, &used, may_push, head, body).await
}
