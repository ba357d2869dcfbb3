//! `litterbox services`

use super::block_on;
use super::output::{self, Format};
use super::progress::Reporter;
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::{BoxName, ServiceName};
use crate::sandbox::services::reports::{self, Status};
use crate::sandbox::services::start;
use crate::sandbox::{Sandbox, lifecycle, unapplied};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the end of what a service has printed, also after the box has stopped
    Logs { service: ServiceName },
    /// Stop a service and start it again, with its command and variables as they are now
    Restart { service: ServiceName },
}

pub fn run(paths: &Paths, Args { name, action, json }: Args) -> Result<()> {
    let (sandbox, format) = (&Sandbox::new(paths, &name), Format { json });
    let definition = sandbox.definition()?;
    let plan = sandbox.plan(&definition)?;
    match &action {
        None => format.report(&reports::all(sandbox, &plan)?, |all| {
            let none = format!("{name} has no services; `services:` in its definition adds some.");
            output::table_or(&none, ["SERVICE", "STATE", "PORTS", "IMAGE"], all.iter().map(row))
        }),
        Some(Action::Logs { service }) => {
            reports::ensure_known(sandbox, &plan, service)?;
            let log = reports::raw_log(sandbox, service);
            let lines: Vec<String> = log.split_inclusive(|byte| *byte == b'\n').map(text::build_line).collect();
            format.report(&lines, |lines| lines.iter().try_for_each(output::result))
        }
        Some(Action::Restart { service }) => {
            reports::ensure_known(sandbox, &plan, service)?;
            block_on(async {
                let progress = &Reporter::new();
                lifecycle::start(sandbox, progress).await?;
                unapplied::ensure_within(sandbox, &sandbox.plan(&sandbox.definition()?)?)?;
                start::anew(sandbox, &definition, service, progress).await
            })?;
            output::message(format_args!("Restarted {service}."));
            Ok(())
        }
    }
}

fn row(status: &Status) -> [String; 4] {
    let ports = Vec::from_iter(status.ports.iter().map(ToString::to_string)).join(", ");
    [status.name.to_string(), status.described(), ports, status.image.clone().unwrap_or("-".to_owned())]
}
