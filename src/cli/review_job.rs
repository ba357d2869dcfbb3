//! The hidden `litterbox review-job`, which runs in Podman's user namespace.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::error::{Context, Result};
use crate::gate::review::{Job, Review};

#[derive(clap::Args)]
pub struct Args {
    job: Job,
    directory: PathBuf,
    git: String,
}

pub fn run(Args { job, directory, git }: Args) -> Result<()> {
    let result = Review::run_job(&directory, &git, job)?;
    io::stdout().write_all(&result).and_then(|()| io::stdout().flush()).context("cannot write to standard output")
}
