//! The hidden `litterbox supervisor`, which `enter` starts.

use super::block_on;
use crate::backend::{Choices, Handle};
use crate::error::Result;
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, workspace};
use crate::supervisor;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    handle: String,
    choices: String,
}

pub fn run(paths: &Paths, Args { name, handle, choices }: Args) -> Result<()> {
    let clear_up = || workspace::remove_mount_points(&Sandbox::new(paths, &name));
    block_on(supervisor::run(paths, &name, &Handle(handle), &Choices(choices), clear_up))
        .inspect_err(|error| daemon::report_start(Err(error)))
}
