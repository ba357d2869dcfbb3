//! What boxes ask for: `pending`, `approve` and `deny`. What they have been granted: `grants` and `revoke`.

use std::time::Duration;

use super::output::{self, Format};
use super::passphrase;
use crate::approval::protocol::Selection;
use crate::approval::{Answer, Grant, Pending, RequestId, client, queue};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;

pub fn pending(paths: &Paths, format: &Format) -> Result<()> {
    terminal::ensure_not_lent(paths)?;
    format.report(&client::status(paths)?.pending, |pending| {
        let rows = pending.iter().flat_map(|Pending { id, summary, detail, .. }| {
            let detail = detail.iter().map(|line| [String::new(), format!("  {line}")]);
            [[id.to_string(), summary.clone()]].into_iter().chain(detail)
        });
        output::table_or("Nothing is waiting.", ["ID", "REQUEST"], rows)
    })
}

#[derive(clap::Args)]
pub struct Approve {
    /// The request, as `litterbox pending` numbers it
    id: RequestId,
    /// Also allow the same request again for this long, such as 15m
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    span: Option<Duration>,
    /// Also allow the same request from now on, where the prompt offers that
    #[arg(long, conflicts_with = "span")]
    always: bool,
    /// Read a locked key's passphrase from the first line of standard input
    #[arg(long)]
    passphrase_stdin: bool,
}

pub fn approve(paths: &Paths, args: Approve) -> Result<()> {
    terminal::ensure_not_lent(paths)?;
    let request = client::status(paths)?.pending.into_iter().find(|request| request.id == args.id);
    let request = request.ok_or_else(|| queue::not_waiting(args.id))?;
    let answer = args.span.map_or(if args.always { Answer::AllowAlways } else { Answer::AllowOnce }, Answer::AllowFor);
    allow(paths, &request, answer, args.passphrase_stdin)
}

/// Shows the request, and asks for the passphrase that it needs.
pub fn allow(paths: &Paths, request: &Pending, answer: Answer, passphrase_stdin: bool) -> Result<()> {
    output::message(&request.summary);
    request.detail.iter().for_each(output::message);
    for attempts_left in (0..if passphrase_stdin { 1 } else { passphrase::ATTEMPTS }).rev() {
        let ask = |key| passphrase::present(paths, format_args!("key {key}"), passphrase_stdin);
        let passphrase = request.locked_key.as_ref().map(ask);
        if client::answer(paths, request.id, answer, passphrase.transpose()?)? {
            output::message(allowed(request.id, answer));
            return Ok(());
        } else if attempts_left > 0 {
            output::message("Wrong passphrase.");
        }
    }
    Err(Error::new("wrong passphrase").hint(format!("the request still waits: run `litterbox approve {}`", request.id)))
}

pub fn allowed(id: RequestId, answer: Answer) -> String {
    match answer {
        Answer::AllowFor(span) => format!("Allowed for {}.", humantime::format_duration(span)),
        Answer::AllowAlways => format!("Allowed until `litterbox revoke {id}`."),
        _ => "Allowed once.".to_owned(),
    }
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Deny {
    /// The request, as `litterbox pending` numbers it
    id: Option<RequestId>,
    /// Deny all waiting requests, or all of one box
    #[arg(long, value_name = "NAME")]
    all: Option<Option<String>>,
}

pub fn deny(paths: &Paths, args: Deny) -> Result<()> {
    if let Some(id) = args.id {
        client::answer(paths, id, Answer::Deny, None)?;
        output::message(format!("Denied request {id}."));
    } else {
        let name = args.all.flatten().map(|name| name.parse()).transpose()?;
        output::message(format!("Requests denied: {}", client::deny_all(paths, Selection { name, key: None })?));
    }
    Ok(())
}

pub fn grants(paths: &Paths, format: &Format) -> Result<()> {
    let row = |grant: &Grant| [grant.id.to_string(), grant.name.to_string(), grant.time_left(), grant.covers.clone()];
    format.report(&client::status(paths)?.grants, |grants| {
        output::table_or("Nothing is granted.", ["ID", "BOX", "LASTS", "MAY"], grants.iter().map(row))
    })
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Revoke {
    /// One grant, as `litterbox grants` numbers it [default: all grants]
    id: Option<RequestId>,
    /// End all grants, or all of one box
    #[arg(long, value_name = "NAME")]
    all: Option<Option<String>>,
}

pub fn revoke(paths: &Paths, args: Revoke) -> Result<()> {
    let name = args.all.flatten().map(|name| name.parse()).transpose()?;
    let ended = client::revoke(paths, Selection { name, key: None }, args.id)?;
    if let (Some(id), 0) = (args.id, ended) {
        return Err(Error::new(format!("there is no grant {id}")).hint("`litterbox grants` lists them"));
    }
    output::message(format!("Grants ended: {ended}"));
    Ok(())
}
