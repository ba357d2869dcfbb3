//! `litterbox pending`

use super::output::{self, Format};
use crate::approval::client;
use crate::error::Result;
use crate::host::paths::Paths;
use crate::host::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    terminal::ensure_not_lent(paths)?;
    args.format.report(&client::status(paths)?.pending, |pending| {
        if pending.is_empty() {
            output::message("Nothing is waiting.");
            return Ok(());
        }
        let rows = pending.iter().flat_map(|request| {
            let detail = request.detail.iter().map(|line| [String::new(), format!("  {line}")]);
            [[request.id.to_string(), request.summary.clone()]].into_iter().chain(detail)
        });
        output::table(["ID", "REQUEST"], rows)
    })
}
