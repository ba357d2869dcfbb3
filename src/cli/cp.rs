//! `litterbox cp`

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::changes::{self, count, report};
use super::progress::Reporter;
use super::{block_on, here, output};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::carry::Request;
use crate::project::undo::Place;
use crate::sandbox::{Sandbox, carry};

#[derive(clap::Args)]
pub struct Args {
    /// A file or directory, as NAME:PATH if it is in a box. A relative PATH starts at the project
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    source: OsString,
    /// Where it goes, as NAME:PATH if that is in a box
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    destination: OsString,
}

/// The box and the path of `NAME:PATH`. The name may be left out.
fn in_box(word: &OsStr) -> Option<(Option<BoxName>, PathBuf)> {
    let (name, path) = word.as_bytes().split_at(word.as_bytes().iter().position(|byte| *byte == b':')?);
    let name = if name.is_empty() { None } else { Some(str::from_utf8(name).ok()?.parse().ok()?) };
    Some((name, OsStr::from_bytes(&path[1..]).into()))
}

pub fn run(paths: &Paths, Args { source, destination }: Args) -> Result<()> {
    let is_into_directory = destination.as_bytes().ends_with(b"/");
    let (is_outward, (name, in_box), on_host) = match (in_box(&source), in_box(&destination)) {
        (Some(spot), None) => (true, spot, destination),
        (None, Some(spot)) => (false, spot, source),
        _ => {
            return Err(Error::new("exactly one of the two paths must be in a box")
                .hint("write it as NAME:PATH, and begin a path of the host's that has a colon with ./"));
        }
    };
    let (name, started_in) = (here::chosen_box(paths, name)?, here::current_directory()?);
    let (on_host, place, given_name) = (started_in.join(on_host), Place::Copy, PathBuf::new());
    let request =
        Request { is_outward, place, in_box, on_host, given_name, is_into_directory, project: None, started_in };
    let carried = block_on(carry::run(&Sandbox::existing(paths, &name)?, request, &Reporter::new()))?;
    let direction = if is_outward { "out of" } else { "into" };
    changes::tell_files("Copied", &carried.done.changed, format_args!("{direction} {name}"));
    report::held_back_lines(&carried.held_back).iter().for_each(output::message);
    if !carried.risks.is_empty() {
        output::warning(format_args!("{}, which the host may run:", count(carried.risks.len(), "risky file")));
        carried.risks.iter().for_each(|risk| output::message(format_args!("  ! {risk}")));
    }
    changes::offer_undo(&carried.done);
    changes::ensure_none_skipped(&carried.done, "copy again")
}
