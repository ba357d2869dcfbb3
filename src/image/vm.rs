//! The image in which QEMU runs. All boxes share it.

use super::build::Recipe;
use super::{Maker, Refresh, reference};
use crate::backend::vm;
use crate::error::{Error, Result};

/// `images/bootstrap.sh` makes it where no registry answers.
const LOCAL_BASE: &str = "localhost/litterbox-vm";

impl Maker<'_> {
    /// Unless it is there, and need not be refreshed.
    pub async fn make_vm(&self) -> Result<()> {
        if std::env::consts::ARCH != "x86_64" {
            return Err(Error::new("`isolation: vm` needs an x86-64 machine").hint("use a container"));
        }
        let (repository, tag) = vm::image();
        if self.refresh != Refresh::All && self.engine.image_id(&format!("{repository}:{tag}")).await?.is_some() {
            return Ok(());
        }
        self.progress.step("Making the image that runs VMs, once");
        let arguments = self.debian_base(LOCAL_BASE).await?;
        self.build_template(Recipe { arguments, ..Recipe::of(vm::CONTAINERFILE) }).await?;
        self.engine.tag(&reference(self.tag), repository, &tag).await?;
        self.engine.untag(&reference(self.tag)).await
    }
}
