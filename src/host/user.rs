//! The account that Litterbox runs as.

use crate::error::{Error, Result};

pub fn ensure_not_root() -> Result<()> {
    match rustix::process::geteuid().is_root() {
        true => Err(Error::new("Litterbox does not run as root, because an escape from a box would then be root").hint(
            "run it as an ordinary user, without sudo; on a root-only machine ./quickstart.sh makes and uses such an account",
        )),
        false => Ok(()),
    }
}
