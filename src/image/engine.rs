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
        let arguments = self.debian_base(LOCAL_BASE).await?;
        self.build_template(Recipe { arguments, ..Recipe::of(CONTAINERFILE) }).await
    }

    /// The argument that names the base of one of our own images.
    pub(super) async fn debian_base(&self, bootstrapped: &str) -> Result<Vec<(String, String)>> {
        let base = match self.engine.image_id(bootstrapped).await? {
            Some(_) => bootstrapped,
            None => self.obtain(&PUBLIC_BASE.parse()?).await.map(|_| PUBLIC_BASE)?,
        };
        Ok(vec![("BASE".to_owned(), base.to_owned())])
    }
}
