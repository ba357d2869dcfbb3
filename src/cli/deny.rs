//! `litterbox deny`

use super::output;
use crate::approval::protocol::Selection;
use crate::approval::{Answer, RequestId, client};
use crate::error::Result;
use crate::host::paths::Paths;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// The request, as `litterbox pending` numbers it
    id: Option<RequestId>,
    /// Deny all waiting requests, or all of one box
    #[arg(long, value_name = "NAME")]
    all: Option<Option<String>>,
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    if let Some(id) = args.id {
        client::answer(paths, id, Answer::Deny, None)?;
        output::message(format!("Denied request {id}."));
    } else {
        let name = args.all.flatten().map(|name| name.parse()).transpose()?;
        output::message(format!("Requests denied: {}", client::deny_all(paths, Selection { name, key: None })?));
    }
    Ok(())
}
