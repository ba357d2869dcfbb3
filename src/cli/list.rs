//! `litterbox list`

use crate::{definition, keys, text};
use indicatif::HumanBytes;
use serde::Serialize;

use super::block_on;
use super::changes::status::Status;
use super::output::{self, Format};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::{self, Review, undo};
use crate::sandbox::{Sandbox, state};

#[derive(clap::Args)]
pub struct Args {
    /// Also show the disk space of each box's files, snapshots and undo history
    #[arg(long)]
    size: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Row {
    name: BoxName,
    state: String,
    source: Option<String>,
    /// The other machine or the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    on: Option<String>,
    keys: Vec<String>,
    /// Of its private copy.
    copy: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    undo_bytes: Option<u64>,
    /// One box's trouble does not hide the others.
    problems: Vec<String>,
}

/// `None` while another command is at work on the copy.
fn status(paths: &Paths, name: &BoxName) -> Result<Option<Status>> {
    if !project::exists(paths, name) || project::is_busy(paths, name) {
        return Ok(None);
    }
    let review = Review::open(paths, name)?;
    let pending = review.capture(&[])?.changes.len();
    Ok(Some(Status::new(&review, pending)))
}

pub fn run(paths: &Paths, Args { size, format }: Args) -> Result<()> {
    let (mut rows, operations) = (Vec::new(), if size { undo::list(paths)? } else { Vec::new() });
    for name in definition::names(paths)? {
        let sandbox = Sandbox::new(paths, &name);
        let (state, definition, attached) =
            (block_on(sandbox.state()), sandbox.definition(), keys::attachments::of(paths, &name));
        let (copy, bytes) = (status(paths, &name), size.then(|| block_on(state::size(&sandbox))).transpose());
        let problems = [state.as_ref().err(), definition.as_ref().err(), attached.as_ref().err()];
        let problems = problems.into_iter().chain([copy.as_ref().err(), bytes.as_ref().err()]);
        let mut problems: Vec<String> = problems.flatten().map(ToString::to_string).collect();
        problems.dedup();
        let own = operations.iter().filter(|operation| operation.summary.name == name);
        rows.push(Row {
            undo_bytes: size.then(|| own.map(undo::Operation::bytes).sum()),
            name,
            problems,
            state: state.map_or("unknown".to_owned(), |state| text::word_for(&state)),
            on: definition.as_ref().ok().and_then(|definition| Some(definition.on.as_ref()?.to_string())),
            source: definition.ok().map(|definition| definition.source().to_string()),
            keys: attached.iter().flatten().map(|attachment| attachment.key.to_string()).collect(),
            copy: copy.ok().flatten(),
            bytes: bytes.ok().flatten(),
        });
    }
    rows.iter().flat_map(|row| &row.problems).for_each(output::warning);
    format.report(&rows, |rows| print(rows, size))?;
    if size {
        let (all, limit) =
            (HumanBytes(operations.iter().map(undo::Operation::bytes).sum()), HumanBytes(undo::MAX_BYTES));
        output::message(format_args!("The undo history takes {all} of at most {limit}, deleted boxes' included."));
    }
    Ok(())
}

fn print(rows: &[Row], with_size: bool) -> Result<()> {
    let heading = |is_shown: bool, text| if is_shown { text } else { "" };
    let has_copies = rows.iter().any(|row| row.copy.is_some());
    let bytes = |bytes: Option<u64>| bytes.map(|bytes| HumanBytes(bytes).to_string()).unwrap_or_default();
    let cells = |row: &Row| {
        [
            row.name.to_string(),
            row.state.clone(),
            row.source.clone().unwrap_or("(invalid)".into()),
            row.on.clone().unwrap_or_default(),
            row.keys.join(", "),
            row.copy.as_ref().map(Status::cell).unwrap_or_default(),
            bytes(row.bytes),
            bytes(row.undo_bytes),
        ]
    };
    let (copy, size, undo) = (heading(has_copies, "COPY"), heading(with_size, "SIZE"), heading(with_size, "UNDO"));
    let on = heading(rows.iter().any(|row| row.on.is_some()), "ON");
    let if_none = "There are no boxes yet. Run `litterbox enter` in a project to make one.";
    output::table_or(if_none, ["NAME", "STATE", "SOURCE", on, "KEYS", copy, size, undo], rows.iter().map(cells))
}
