//! The hidden `litterbox review-job`, which runs in Podman's user namespace.

use std::io::{self, Write};

use crate::error::{Context, Result};
use crate::project::job;

#[derive(clap::Args)]
pub struct Args {
    order: String,
}

pub fn run(Args { order }: Args) -> Result<()> {
    let result = job::run(&order)?;
    io::stdout().write_all(&result).and_then(|()| io::stdout().flush()).context("cannot write to standard output")
}
