//! Makes the image of an imported `devcontainer.json`: its base, and then its features.
//!
//! Reads hostile input: the import, and the configuration of the images that it names.

use serde_json::Value;

use super::build::{Context as BuildContext, Recipe};
use super::{Maker, reference};
use crate::definition::devcontainer::{Base, Import, Metadata, Object};
use crate::definition::{Definition, Source};
use crate::devcontainer::features;
use crate::devcontainer::features::install::{self, Users};
use crate::devcontainer::features::registry::Client;
use crate::error::{Context, Error, Result};
use crate::project::View;
use crate::protocol::User;

const METADATA_LABEL: &str = "devcontainer.metadata";
const MAX_PASSWD_BYTES: usize = 256 << 10;
const MAX_LABEL_BYTES: usize = 1 << 20;

impl Maker<'_> {
    /// For the box, or for one of its services.
    pub async fn make_base(&self, base: &Base) -> Result<()> {
        let Self { paths, name, .. } = *self;
        let (dockerfile, context, args, target) = match base {
            Base::Image(image) => return self.make_copy(image).await,
            Base::Build { dockerfile, context, args, target } => (dockerfile, context, args, target),
        };
        let definition = Definition::load(paths, name)?;
        let (Source::Devcontainer(file), Some(project)) = (definition.source(), definition.project) else {
            return Err(Error::new(format!("the build context {} is not in the box's project", context.display()))
                .hint("correct `project:` with `litterbox edit`"));
        };
        let view = View::of(paths, name, &project, &file)?;
        let (context, target) = (BuildContext::Project(&view, context), target.as_deref());
        self.build_file(Recipe { context, arguments: args.clone(), target, ..Recipe::of(dockerfile) }).await
    }

    pub async fn make_devcontainer(&self) -> Result<()> {
        let Self { paths, name, .. } = *self;
        let import = Import::load(paths, name)?;
        let features = features::resolve(&import, &Client { gate: &self.gate.context }, self.progress).await?;
        self.make_base(&import.base).await?;

        let image = reference(self.tag);
        let settings = self.engine.image_settings(&image).await?;
        let mut entries = label_entries(settings.labels.get(METADATA_LABEL).map_or("", String::as_str))?;
        if !features.is_empty() {
            let user = |key| {
                let mut newest_first = entries.iter().chain([&import.config]).rev();
                newest_first.find_map(|entry| entry.get(key)?.as_str().filter(|name| !name.contains("${")))
            };
            let own = if settings.user.is_empty() { "0" } else { &settings.user };
            let container = user("containerUser").unwrap_or(if own == "0" { "root" } else { own });
            let users = Users { image: own, container, remote: user("remoteUser").unwrap_or(container) };
            let (steps, write) =
                (install::steps(&features, &users)?, |context: &_| install::stage(&features, &users, context));
            self.extend(Recipe { context: BuildContext::Written(&write), ..Recipe::of(&steps) }, false).await?;
        }
        // With no other user named, the specification takes the image's own.
        let own = if settings.user.is_empty() { "root" } else { &settings.user };
        entries.insert(0, Object::from_iter([("containerUser".to_owned(), own.into())]));
        entries.extend(features.iter().flat_map(|feature| feature.engines().chain([feature.metadata()])));
        let passwd = self.engine.image_file(&image, self.tag, "/etc/passwd", MAX_PASSWD_BYTES).await?;
        Metadata { entries, accounts: accounts(&String::from_utf8_lossy(&passwd)) }.save(paths, name)
    }
}

/// Root is among them, even if the image has no such row.
fn accounts(passwd: &str) -> Vec<User> {
    let number = |field: &str| field.parse::<i32>().ok()?.try_into().ok();
    let account = |row: &str| match row.split(':').collect::<Vec<_>>()[..] {
        [name, _, id, group, _, home, _] => {
            Some(User { name: Some(name.to_owned()), id: number(id)?, group: number(group)?, home: home.into() })
        }
        _ => None,
    };
    passwd.lines().chain(["root:x:0:0::/root:"]).filter_map(account).collect()
}

fn label_entries(label: &str) -> Result<Vec<Object>> {
    let malformed = format!("the image's {METADATA_LABEL} label is malformed");
    if label.len() > MAX_LABEL_BYTES {
        return Err(Error::new(format!("{malformed}: it is longer than {MAX_LABEL_BYTES} bytes")));
    }
    match serde_json::from_str(if label.trim().is_empty() { "[]" } else { label }).context(&malformed)? {
        Value::Object(entry) => Ok(vec![entry]),
        Value::Array(entries) => Ok(entries.iter().filter_map(Value::as_object).cloned().collect()),
        _ => Err(Error::new(format!("{malformed}: it is neither an object nor an array"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_label_is_an_object_or_an_array() {
        let count = |label| label_entries(label).ok().map(|entries| entries.len());
        assert_eq!(["", r#"{"a":1}"#, "[{},{}]", "1", "{"].map(count), [Some(0), Some(1), Some(2), None, None]);
    }
}
