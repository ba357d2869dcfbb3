//! Builds the Containerfile that a definition names.

use std::path::PathBuf;

use super::Maker;
use super::build::{Context, Recipe};
use crate::error::Result;
use crate::project::View;
use crate::protocol::layout;

pub struct Containerfile {
    pub text: String,
    pub directory: PathBuf,
    /// Of the project that it lies in.
    pub view: Option<View>,
}

impl Maker<'_> {
    pub async fn make_containerfile(&self, Containerfile { text, directory, view }: &Containerfile) -> Result<()> {
        let context = match view {
            Some(view) => Context::Project(view, directory),
            None if self.paths.holds_private_files(directory) => {
                self.progress.warn("the Containerfile's directory holds private files, so COPY sees none of it; give it a directory of its own");
                Context::Empty
            }
            None => Context::Users(directory),
        };
        // The Dockerfiles of Litterbox 0.5 make their user from these.
        let id = layout::USER_ID.to_string();
        let arguments =
            [("USER", "user"), ("UID", &id), ("GID", &id)].map(|(name, it)| (name.to_owned(), it.to_owned()));
        self.build_file(Recipe { context, arguments: arguments.to_vec(), ..Recipe::of(text) }).await
    }
}
