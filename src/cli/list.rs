//! `litterbox list`

use serde::Serialize;

use super::output::{self, Format};
use crate::error::Result;
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, State};
use crate::{definition, keys};

#[derive(Serialize)]
struct Row {
    name: BoxName,
    state: &'static str,
    source: Option<String>,
    keys: Vec<String>,
    /// One box's trouble does not hide the others.
    problems: Vec<String>,
}

pub fn run(paths: &Paths, format: &Format) -> Result<()> {
    let mut rows = Vec::new();
    for name in definition::names(paths)? {
        let sandbox = Sandbox::new(paths, &name);
        let (state, definition, attached) =
            (daemon::block_on(sandbox.state()), sandbox.definition(), keys::attachments::of(paths, &name));
        let problems = [state.as_ref().err(), definition.as_ref().err(), attached.as_ref().err()];
        rows.push(Row {
            name,
            problems: problems.into_iter().flatten().map(ToString::to_string).collect(),
            state: state.map_or("unknown", State::as_str),
            source: definition.ok().map(|definition| definition.source().to_string()),
            keys: attached.iter().flatten().map(|attachment| attachment.key.to_string()).collect(),
        });
    }
    rows.iter().flat_map(|row| &row.problems).for_each(output::warning);
    format.report(&rows, |rows| {
        if rows.is_empty() {
            output::message("There are no boxes yet. Make one with `litterbox enter NAME`.");
            return Ok(());
        }
        let cells = |row: &Row| {
            [
                row.name.to_string(),
                row.state.to_owned(),
                row.source.clone().unwrap_or("(invalid)".into()),
                row.keys.join(", "),
            ]
        };
        output::table(["NAME", "STATE", "SOURCE", "KEYS"], rows.iter().map(cells))
    })
}
