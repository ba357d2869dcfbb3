//! Shows what other people's files ask of the host, and takes the user's grants.

use super::menu::{self, Choice};
use super::output;
use crate::definition::request::{Effect, Request};
use crate::definition::{Definition, edit};
use crate::error::{Error, Result};
use crate::host::terminal;
use crate::name::BoxName;
use crate::sandbox::Sandbox;
use crate::text;

/// More would scroll out of sight. The rest is offered the next time.
const MAX_CHOICES: usize = 20;
const MAX_IN_GROUP: usize = 20;
const MAX_GROUPED_ID_CHARS: usize = 90;
const MAX_NOTE_CHARS: usize = 1000;

#[derive(clap::Args, Default)]
pub struct Flags {
    /// Grant this request without asking; may be repeated
    #[arg(long, value_name = "ID")]
    pub grant: Vec<String>,
}

impl Flags {
    pub fn ensure_asked_for(&self, definition: &Definition) -> Result<()> {
        for id in &self.grant {
            match definition.requests().find(|request| request.id == *id) {
                Some(Request { effect: None, exposes, .. }) => {
                    return Err(Error::new(format!("{id} cannot be granted: {exposes}")));
                }
                Some(_) => {}
                None => {
                    output::warning(format_args!("the file does not ask for {id}; a feature or the image still may"))
                }
            }
        }
        Ok(())
    }
}

pub fn lines(requests: &[Request], notes: &[String]) -> Vec<String> {
    requests.iter().map(ToString::to_string).chain(notes.iter().map(|note| text::line(note, MAX_NOTE_CHARS))).collect()
}

pub fn all_lines(definition: &Definition) -> Vec<String> {
    let imported = definition.imported.iter().flat_map(|settings| lines(&settings.requests, &settings.notes));
    lines(&definition.followed.requests, &definition.followed.notes).into_iter().chain(imported).collect()
}

pub fn tell(name: &BoxName, definition: &Definition) {
    all_lines(definition).iter().for_each(|line| output::message(format_args!("  {line}")));
    if definition.requests().any(Request::is_open) {
        output::message(format_args!(
            "To grant a request, run `litterbox reimport {name}`, or add its id to `granted:` with `litterbox edit {name}`."
        ));
    }
}

/// The open requests that are not among `given`, with their ids. Harmless ones of a kind are one choice, and the default.
pub fn choices(definition: &Definition, given: &[String]) -> Vec<Choice<Vec<String>>> {
    let mut open: Vec<&Request> =
        definition.requests().filter(|it| it.is_open() && it.is_short() && !given.contains(&it.id)).collect();
    let mut group = |label: &str, is_member: fn(&Effect) -> bool| {
        let members =
            open.extract_if(.., |it| it.id.len() <= MAX_GROUPED_ID_CHARS && it.effect.as_ref().is_some_and(is_member));
        let value: Vec<String> = members.take(MAX_IN_GROUP).map(|request| request.id.clone()).collect();
        (!value.is_empty()).then(|| Choice { label: format!("{}: {label}", value.join(", ")), is_default: true, value })
    };
    let ports = group("programs on this machine reach the box there", |it| matches!(it, Effect::Port(_)));
    let hosts = group("the box connects to these on the Internet", |it| *it == Effect::PublicHost);
    let single = open.iter().map(|it| Choice { label: it.describe(), is_default: false, value: vec![it.id.clone()] });
    ports.into_iter().chain(hosts).chain(single).take(MAX_CHOICES).collect()
}

/// One that would leave the box unable to start, such as a mount of ~/.ssh, is taken back. Returns why.
pub fn grant(sandbox: &Sandbox, ids: &[String]) -> Result<Vec<Error>> {
    let (Sandbox { paths, name }, mut refusals) = (sandbox, Vec::new());
    let had = sandbox.definition()?.granted;
    for id in ids.iter().filter(|id| !had.contains(id)) {
        edit::add_to_list(paths, name, &["granted"], id)?;
        if let Err(error) = sandbox.definition().and_then(|definition| sandbox.plan(&definition)) {
            edit::remove_from_list(paths, name, &["granted"], id)?;
            refusals.push(Error::new(format!("{id} is not granted: {}", error.cause)));
        }
    }
    Ok(refusals)
}

/// Asks about the open requests, if there is somebody to ask.
pub fn offer(sandbox: &Sandbox) -> Result<()> {
    if terminal::is_interactive() {
        let choices = choices(&sandbox.definition()?, &[]);
        let chosen = menu::choose(&sandbox.paths, &format!("{} asks for:", sandbox.name), choices)?;
        grant(sandbox, &chosen.concat())?.iter().for_each(output::warning);
    }
    Ok(())
}
