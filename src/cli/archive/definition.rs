//! The definition of a box that arrives in an archive.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::cli::question;
use crate::definition::edit::{self, Change};
use crate::definition::followed::Kind;
use crate::definition::project::Mode;
use crate::definition::{self, Definition, MAX_DEFINITION_BYTES, VERSION};
use crate::error::{Context, Error, Result};
use crate::host::{terminal, yaml};
use crate::sandbox::archive::Description;
use crate::sandbox::repository::Copies;
use crate::sandbox::{Sandbox, workspace};

const MAX_DEFINITIONS: usize = 16;

pub struct Arrival {
    /// It only names the project, and follows the archive's.
    pub text: String,
    pub copies: Copies,
    pub definition: Definition,
}

/// The archive's word for it is only a proposal.
fn project_for(sandbox: &Sandbox, description: &Description, given: Option<PathBuf>) -> Result<Option<PathBuf>> {
    let Sandbox { paths, name } = sandbox;
    let check = |path: &Path| {
        workspace::check(sandbox, &std::path::absolute(paths.expand(path)).context(path.display())?, Mode::Review)
    };
    let (None, Some(wanted)) = (&given, &description.project) else { return given.as_deref().map(check).transpose() };
    let (flag, shown) = ("--project DIR", crate::text::line(&wanted.to_string_lossy(), 300));
    match check(wanted) {
        Ok(found)
            if terminal::is_interactive()
                && question::confirm(
                    paths,
                    format_args!("Give {name} a copy of {} as its project?", found.display()),
                    false,
                    flag,
                )? =>
        {
            Ok(Some(found))
        }
        _ => Err(Error::new(format!("{name} had the project {shown}"))
            .hint(format!("clone it on this machine, and name it with {flag}"))),
    }
}

impl Arrival {
    pub fn new(sandbox: &Sandbox, description: &Description, project: Option<PathBuf>) -> Result<Self> {
        let (project, all) = (project_for(sandbox, description, project)?, &description.definitions);
        if !(1..=MAX_DEFINITIONS).contains(&all.len()) || all.iter().any(|text| text.len() > MAX_DEFINITION_BYTES) {
            return Err(Error::new("the archive's definition is missing or too large"));
        }
        if description.has_private_copy && project.is_none() {
            return Err(
                Error::new("the archive has a private copy of a project").hint("name that project with --project DIR")
            );
        }
        let moved = |text: &String| with_project_moved(text, description, project.as_deref());
        let imported: Vec<String> = all.iter().map(moved).collect::<Result<_>>()?;
        let follows_team =
            Definition::keys_of(&imported[0], "the archive's definition".as_ref())?.follows.contains(&Kind::Team);
        let follows = if follows_team && project.is_some() { "import, team" } else { "import" };
        let text = format!("version: {VERSION}\nfollows: [{follows}]   # the archive's definition can only ask\n")
            + &definition::project_keys(project.as_deref().map(|path| (path, Mode::Review)))?;
        let (copies, definition) = Copies::take(sandbox, &text, imported)?;
        Ok(Self { text, copies, definition })
    }

    /// Then the archive's own text becomes the definition, with its comments, for the user to edit as before.
    pub fn adopt_if_all_is_granted(&self, sandbox: &Sandbox) -> Result<()> {
        let (Sandbox { paths, name }, now) = (sandbox, sandbox.definition()?);
        let [text] = &self.copies.followed.imported[..] else { return Ok(()) };
        let (path, theirs) = (paths.definition(name), Definition::keys_of(text, "the archive's definition".as_ref())?);
        let is_settled =
            now.followed.notes.is_empty() && now.followed.requests.iter().all(|request| request.is_granted);
        if !is_settled || theirs.follows.contains(&Kind::Import) || theirs.project.is_some() != now.project.is_some() {
            return Ok(());
        }
        // What the project's files were granted on the other machine counts for nothing here.
        let dropped = theirs.granted.iter().map(|id| Change::Remove(id));
        let steps: Vec<edit::Step> =
            dropped.chain(now.granted.iter().map(|id| Change::Add(id))).map(|it| (&["granted"][..], it)).collect();
        let Ok(text) = edit::in_text(text, &path, &steps) else { return Ok(()) };
        let Ok((_, adopted)) = Copies::take(sandbox, &text, Vec::new()) else { return Ok(()) };
        // It must mean what was granted, and no more.
        let (_, granted) =
            Copies::take(sandbox, &definition::read(paths, name)?, self.copies.followed.imported.clone())?;
        let reach = |definition: &Definition| {
            sandbox.plan(definition).ok().map(|plan| (plan.reach, plan.source, plan.container))
        };
        let ids = |definition: &Definition| BTreeSet::from_iter(definition.granted.clone());
        if ids(&adopted) == ids(&granted)
            && reach(&adopted).is_some()
            && reach(&adopted) == reach(&granted)
            && adopted.network == granted.network
            && (adopted.quarantine(), &adopted.quarantine_exempt) == (granted.quarantine(), &granted.quarantine_exempt)
            && adopted.project == granted.project
        {
            definition::replace(paths, name, &text)?;
            crate::definition::followed::Copies { imported: Vec::new(), ..self.copies.followed.clone() }
                .save(paths, name)?;
        }
        Ok(())
    }
}

/// Has the project, and a source that lies in it, lead to where the project is on this machine.
fn with_project_moved(text: &str, description: &Description, new: Option<&Path>) -> Result<String> {
    let Some((old, new)) = description.project.as_deref().zip(new) else { return Ok(text.to_owned()) };
    let in_full = |path: &Path| description.in_full(path);
    let (file, mut text) = (Path::new("the archive's definition"), text.to_owned());
    let tree: serde_yaml::Value = yaml::parse(&text, file, VERSION)?;
    for keys in [&["project", "path"][..], &["devcontainer"], &["containerfile"]] {
        let Some(written) = keys.iter().fold(&tree, |node, key| &node[*key]).as_str() else { continue };
        let written = in_full(if keys[0] == "project" { old } else { written.as_ref() });
        if let Ok(inside) = written.strip_prefix(in_full(old)) {
            let moved: PathBuf = new.join(inside).components().collect();
            text = edit::in_text(&text, file, &[(keys, Change::Set(yaml::path_text(&moved)?))])?;
        }
    }
    Ok(text)
}
