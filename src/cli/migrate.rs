//! `litterbox migrate`

use std::path::PathBuf;

use super::keys::protection::{Protection, until_right};
use super::output::{self, Format};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::keys::Passphrase;
use crate::keys::decode::decrypt_pkcs8;
use crate::migration::{self, Report};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The directory of Litterbox 0.5
    #[arg(long, value_name = "DIR", default_value = "~/Litterbox")]
    from: PathBuf,
    /// Read the password of the old keys from standard input
    #[arg(long)]
    passphrase_stdin: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(paths: &Paths, Args { from, passphrase_stdin, format }: Args) -> Result<()> {
    let flags = Protection { no_passphrase: false, passphrase_stdin };
    // All old keys share one password, so it is asked for once.
    let mut answer: Option<Result<Passphrase>> = None;
    let mut unlock = |key: &[u8]| {
        let open = |given: &str| decrypt_pkcs8(key, given.as_bytes());
        if let Some(known) = answer.clone().transpose()? {
            let private = open(&known)?.ok_or_else(|| Error::new("the password of the others does not open it"))?;
            return Ok((private, known));
        }
        // A damaged key says nothing about the password.
        open("")?;
        let opened = until_right(paths, &flags, "the keys of Litterbox 0.5", open);
        answer = Some(opened.clone().map(|(_, passphrase)| passphrase));
        opened
    };
    let from = paths.expand(&from);
    migration::ensure_is_old_directory(&from)?;
    output::message("Copying from Litterbox 0.5; a large home takes a while.");
    let report = migration::run(paths, &from, &mut unlock)?;
    format.report(&report, print)?;
    if !report.failed.is_empty() {
        return Err(Error::new("not everything was carried").hint("put that right, and run `litterbox migrate` again"));
    }
    output::message(
        "Each box is built at its first `litterbox enter`, without packages that you had installed by hand.\n\
         A box now has the GPU only with `desktop: { gpu: true }`.",
    );
    Ok(())
}

fn print(report: &Report) -> Result<()> {
    let Report { carried, carried_before, left, failed } = report;
    let parts = [("Carried", carried), ("Carried before", carried_before), ("Not carried", left), ("Failed", failed)];
    for (heading, items) in parts.into_iter().filter(|(_, items)| !items.is_empty()) {
        output::result(format!("{heading}:"))?;
        items.iter().try_for_each(|item| output::result(format!("  {}", text::line(item, 2048))))?;
    }
    Ok(())
}
