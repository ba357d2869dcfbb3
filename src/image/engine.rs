//! The image of a box's own engine.

use super::Maker;
use super::build::Recipe;
use crate::error::Result;

pub const CONTAINERFILE: &str = include_str!("../../images/engine.Containerfile");
/// `images/bootstrap.sh` makes it where no registry answers.
const LOCAL_BASE: &str = "localhost/litterbox-engine";
const PUBLIC_BASE: &str = "docker.io/library/debian:13";

impl Maker<'_> {
    pub async fn make_engine(&self) -> Result<()> {
        let base = match self.engine.image_id(LOCAL_BASE).await? {
            Some(_) => LOCAL_BASE,
            None => self.obtain(&PUBLIC_BASE.parse()?).await.map(|_| PUBLIC_BASE)?,
        };
        let arguments = vec![("BASE".to_owned(), base.to_owned())];
        self.build_template(Recipe { arguments, ..Recipe::of(CONTAINERFILE) }).await
    }
}
