//! `litterbox grants`

use super::output::{self, Format};
use crate::approval::client;
use crate::error::Result;
use crate::host::paths::Paths;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    args.format.report(&client::status(paths)?.grants, |grants| {
        if grants.is_empty() {
            output::message("Nothing is granted.");
            return Ok(());
        }
        let rows = grants
            .iter()
            .map(|grant| [grant.id.to_string(), grant.name.to_string(), grant.time_left(), grant.covers.clone()]);
        output::table(["ID", "BOX", "LASTS", "MAY"], rows)
    })
}
