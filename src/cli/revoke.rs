//! `litterbox revoke`

use super::output;
use crate::approval::protocol::Selection;
use crate::approval::{RequestId, client};
use crate::error::{Error, Result};
use crate::host::paths::Paths;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Args {
    /// One grant, as `litterbox grants` numbers it [default: all grants]
    id: Option<RequestId>,
    /// End all grants, or all of one box
    #[arg(long, value_name = "NAME")]
    all: Option<Option<String>>,
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    let name = args.all.flatten().map(|name| name.parse()).transpose()?;
    let ended = client::revoke(paths, Selection { name, key: None }, args.id)?;
    if let (Some(id), 0) = (args.id, ended) {
        return Err(Error::new(format!("there is no grant {id}")).hint("`litterbox grants` lists them"));
    }
    output::message(format!("Grants ended: {ended}"));
    Ok(())
}
