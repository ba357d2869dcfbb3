//! The hidden `litterbox supervisor`, which `enter` starts.

use crate::backend::podman::uplink::Uplink;
use crate::error::Result;
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::supervisor;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    pid: i32,
    uplink: Uplink,
}

pub fn run(paths: &Paths, Args { name, pid, uplink }: Args) -> Result<()> {
    let served = daemon::block_on(supervisor::run(paths, &name, pid, uplink, || daemon::report_start(Ok(()))));
    served.inspect_err(|error| daemon::report_start(Err(error)))
}
