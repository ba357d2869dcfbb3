//! `litterbox approve`

use std::time::Duration;

use super::{output, passphrase};
use crate::approval::{Answer, RequestId, client, queue};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;

#[derive(clap::Args)]
pub struct Args {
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

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    terminal::ensure_not_lent(paths)?;
    let request = client::status(paths)?.pending.into_iter().find(|request| request.id == args.id);
    let request = request.ok_or_else(|| queue::not_waiting(args.id))?;
    output::message(&request.summary);
    request.detail.iter().for_each(output::message);
    let answer = args.span.map_or(if args.always { Answer::AllowAlways } else { Answer::AllowOnce }, Answer::AllowFor);
    for attempts_left in (0..if args.passphrase_stdin { 1 } else { passphrase::ATTEMPTS }).rev() {
        let passphrase = request.locked_key.as_ref().map(|key| match args.passphrase_stdin {
            true => passphrase::from_stdin(paths),
            false => passphrase::ask(paths, &format!("Passphrase for key {key}"), "--passphrase-stdin"),
        });
        if client::answer(paths, args.id, answer, passphrase.transpose()?)? {
            output::message(match args.span {
                Some(span) => format!("Allowed for {}.", humantime::format_duration(span)),
                None if args.always => format!("Allowed until `litterbox revoke {}`.", args.id),
                None => "Allowed once.".to_owned(),
            });
            return Ok(());
        } else if attempts_left > 0 {
            output::message("Wrong passphrase.");
        }
    }
    Err(Error::new("wrong passphrase").hint(format!("the request still waits: run `litterbox approve {}`", args.id)))
}
