//! `litterbox ssh-config`, and the command that it names.

use super::{block_on, output};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::ssh::{self, SUFFIX, config};

#[derive(clap::Args)]
pub struct Config {
    /// Include the lines in your ~/.ssh/config, instead of printing them
    #[arg(long)]
    install: bool,
}

pub fn config(paths: &Paths, Config { install }: Config) -> Result<()> {
    if !install {
        return output::result(config::lines(paths)?.trim_end());
    }
    let file = config::install(paths)?;
    output::message(format_args!("{} includes Litterbox's settings, so `ssh NAME{SUFFIX}` works.", file.display()));
    Ok(())
}

pub fn proxy(paths: &Paths, host: &str) -> Result<()> {
    block_on(ssh::serve(paths, &host.strip_suffix(SUFFIX).unwrap_or(host).parse()?))
}
