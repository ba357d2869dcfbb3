//! Makes the image of an imported `devcontainer.json`: its base, and then its features.
//!
//! Reads hostile input: the import, and the configuration of the images that it names.

use std::path::Path;

use serde_json::Value;

use super::{Maker, REPOSITORY, reference};
use crate::definition::devcontainer::{Base, Import, Object, dockerfile};
use crate::definition::image_ref::ImageRef;
use crate::definition::network::Mode;
use crate::error::{Context, Error, Result};
use crate::gate::network::policy::Policy;
use crate::gate::review;
use crate::host::file;
use crate::sandbox::Sandbox;
use crate::sandbox::features::install::{self, Users};
use crate::sandbox::features::{self, registry::Client};

const METADATA_LABEL: &str = "devcontainer.metadata";
const MAX_LABEL_BYTES: usize = 1 << 20;

impl Maker<'_> {
    pub(super) async fn make_devcontainer(&self) -> Result<()> {
        // On disk, since a context can be larger than the runtime directory.
        let scratch = self.sandbox.paths.records(&self.sandbox.name).join("build");
        file::remove_if_present(&scratch)?;
        file::create_private_dir(&scratch)?;
        self.make_in(&scratch).await.and(file::remove_if_present(&scratch))
    }

    async fn make_in(&self, scratch: &Path) -> Result<()> {
        let Sandbox { paths, name } = self.sandbox;
        let (import, definition) = (Import::load(paths, name)?, self.sandbox.definition()?);
        // A build has the Internet whatever the box's mode is.
        let policy = Policy { mode: Mode::Open, ..Policy::load(paths, name, &definition)? };
        let client = Client { policy: &policy };
        let features = features::resolve(&import, &client, self.progress).await?;
        match &import.base {
            Base::Image(image) => {
                let id = self.obtain_untrusted(image, &client).await?;
                self.engine.tag(id.trim_start_matches("sha256:"), REPOSITORY, self.tag).await?;
            }
            Base::Build { dockerfile, context, args, target } => {
                for base in dockerfile::base_images(dockerfile, args)? {
                    self.obtain_untrusted(&base, &client).await?;
                }
                let project = definition.project.as_ref().and_then(|project| project.path.canonicalize().ok());
                let place = project.as_deref().and_then(|project| Some((project, context.strip_prefix(project).ok()?)));
                let (project, start) = place.ok_or_else(|| {
                    Error::new(format!("the build context {} is not in the box's project", context.display()))
                        .hint("correct `project:` with `litterbox edit`")
                })?;
                let staged = scratch.join("context");
                review::export(&crate::host::git::Git::of_box(paths, name, project)?, start, &staged)?;
                self.build_stage(dockerfile, Some(&staged), args.clone(), target.as_deref()).await?;
            }
        }

        let image = reference(self.tag);
        let settings = self.engine.image_settings(&image).await?;
        let mut entries = label_entries(settings.labels.get(METADATA_LABEL).map_or("", String::as_str))?;
        if !features.is_empty() {
            self.ensure_harmless_base(&image).await?;
            let user = |key| {
                let mut newest_first = entries.iter().chain([&import.config]).rev();
                newest_first.find_map(|entry| entry.get(key)?.as_str().filter(|name| !name.contains("${")))
            };
            let own = if settings.user.is_empty() { "0" } else { &settings.user };
            let container = user("containerUser").unwrap_or(if own == "0" { "root" } else { own });
            let users = Users { image: own, container, remote: user("remoteUser").unwrap_or(container) };
            let staged = scratch.join("features");
            self.build(&install::stage(&image, &features, &users, &staged)?, Some(&staged), Vec::new()).await?;
        }
        // With no other user named, the specification takes the image's own.
        let own = if settings.user.is_empty() { "root" } else { &settings.user };
        entries.insert(0, Object::from_iter([("containerUser".to_owned(), own.into())]));
        entries.extend(features.iter().map(features::Feature::metadata));
        Import::save_metadata(paths, name, &entries)
    }

    async fn obtain_untrusted(&self, image: &ImageRef, client: &Client<'_>) -> Result<String> {
        dockerfile::check_image(image.as_str())?;
        client.ensure_may_pull(image).await?;
        let id = self.obtain(image).await?;
        self.ensure_harmless_base(&id).await.map(|()| id)
    }

    /// An image's ONBUILD instructions become part of every build that starts from it.
    async fn ensure_harmless_base(&self, image: &str) -> Result<()> {
        self.engine.ensure_asks_for_no_variables(image).await?;
        let triggers = self.engine.build_triggers(image).await?;
        let checked = triggers.iter().try_for_each(|trigger| dockerfile::check_trigger(trigger));
        checked.map_err(|error| Error::new(format!("the base image's ONBUILD is refused: {}", error.cause)))
    }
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
