//! Takes the copies of a project's `.litterbox.yaml` and `devcontainer.json` that a box follows.

use super::Sandbox;
use crate::definition::devcontainer::settings::Settings;
use crate::definition::devcontainer::stored::Stored;
use crate::definition::followed::{self, Kind, TEAM_FILE};
use crate::definition::project::Project;
use crate::definition::{Definition, MAX_DEFINITION_BYTES, Source};
use crate::error::{Error, Result};
use crate::project::View;

#[derive(Default, PartialEq)]
pub struct Copies {
    pub followed: followed::Copies,
    pub devcontainer: Option<Stored>,
}

pub fn team_file(Sandbox { paths, name }: &Sandbox, project: &Project) -> Result<Option<String>> {
    let file = project.path.join(TEAM_FILE);
    if file.symlink_metadata().is_err() {
        return Ok(None);
    }
    match View::of(paths, name, project, &file)?.read_text(&file, "the team's file")? {
        text if text.len() <= MAX_DEFINITION_BYTES => Ok(Some(text)),
        _ => Err(Error::new(format!("{} is larger than the limit of {MAX_DEFINITION_BYTES} bytes", file.display()))),
    }
}

impl Copies {
    pub fn load(Sandbox { paths, name }: &Sandbox) -> Result<Self> {
        Ok(Self { followed: followed::Copies::load(paths, name)?, devcontainer: Stored::load(paths, name)? })
    }

    /// Reads the project as it is now. Also returns what the definition `text` would mean with these copies.
    pub fn take(sandbox: &Sandbox, text: &str, imported: Vec<String>) -> Result<(Self, Definition)> {
        let Sandbox { paths, name } = sandbox;
        let own = Definition::parse(text, &paths.definition(name), paths)?;
        let team = own.project.filter(|_| own.follows.contains(&Kind::Team)).map(|it| team_file(sandbox, &it));
        let followed =
            followed::Copies { team: team.transpose()?.flatten(), imported, ..followed::Copies::load(paths, name)? };
        let mut definition = Definition::complete(text, paths, name, || Ok(followed.clone()))?;
        let Source::Devcontainer(file) = definition.source() else {
            return Ok((Self { followed, devcontainer: None }, definition));
        };
        let project = definition.project.as_ref().ok_or_else(|| Error::new("`devcontainer:` needs a `project:`"))?;
        let copy = crate::devcontainer::take(&file, &View::of(paths, name, project, &file)?)?;
        Settings::read(&copy, &[], &definition.granted).apply(&mut definition, paths);
        Ok((Self { followed, devcontainer: Some(copy) }, definition))
    }

    pub fn save(&self, Sandbox { paths, name }: &Sandbox) -> Result<()> {
        self.devcontainer.iter().try_for_each(|copy| copy.save(paths, name))?;
        self.followed.save(paths, name)
    }

    /// A unified diff, with the repository's text as it is.
    pub fn difference(&self, newer: &Self) -> String {
        let [old, new] = [self, newer].map(|copies| copies.followed.team.as_deref().unwrap_or_default());
        let team = similar::TextDiff::from_lines(old, new).unified_diff().header(TEAM_FILE, TEAM_FILE).to_string();
        let old = self.devcontainer.clone().unwrap_or_default();
        team + &newer.devcontainer.as_ref().map(|new| old.difference(new)).unwrap_or_default()
    }
}
