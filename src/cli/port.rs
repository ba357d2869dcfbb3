//! `litterbox port`

use super::output;
use crate::definition::port::Port;
use crate::definition::{Definition, edit};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::supervisor::control;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    #[arg(value_name = "PORT[:HOSTPORT]")]
    port: Port,
    /// Stop publishing it
    #[arg(long)]
    remove: bool,
}

pub fn run(paths: &Paths, Args { name, port, remove }: Args) -> Result<()> {
    let listed = Definition::load(paths, &name)?.ports;
    let unlist = |port: &Port| edit::remove_from_list(paths, &name, &["ports"], &port.to_string());
    if remove {
        let chosen: Vec<&Port> = listed.iter().filter(|listed| listed.in_box == port.in_box).collect();
        if chosen.is_empty() {
            return Err(Error::new(format!("{name} does not publish port {}", port.in_box))
                .hint(format!("see `litterbox show {name}`")));
        }
        chosen.into_iter().try_for_each(unlist)?;
        return control::reload(paths, &name).map(drop);
    }
    if let Some(other) = listed.iter().find(|other| other.on_host == port.on_host && **other != port) {
        return Err(Error::new(format!("the host's port {} already leads to port {}", port.on_host, other.in_box))
            .hint(format!("run `litterbox port {name} {other} --remove` first")));
    }
    let failing_before = control::reload(paths, &name)?;
    edit::add_to_list(paths, &name, &["ports"], &port.to_string())?;
    if let Some(failure) = control::reload(paths, &name)?.into_iter().find(|failure| !failing_before.contains(failure))
    {
        return unlist(&port).and(Err(failure));
    }
    failing_before.iter().for_each(output::warning);
    output::message(format_args!("localhost:{} leads to port {} of {name} while it runs.", port.on_host, port.in_box));
    Ok(())
}
