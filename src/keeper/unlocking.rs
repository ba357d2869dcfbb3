//! Asks for a key's passphrase on the desktop.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Keeper;
use crate::approval::pinentry::Pinentry;
use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::name::KeyName;

const ATTEMPTS: u32 = 3;
const MAX_TYPING_TIME: Duration = Duration::from_secs(5 * 60);

impl Keeper {
    /// False if the user cancelled, or did not know the passphrase.
    ///
    /// The dialog stays when its request is withdrawn. Otherwise a box could close it mid-word, and
    /// the rest of the passphrase would be typed into the box's terminal.
    pub(super) async fn unlock_by_dialog(
        self: &Arc<Self>,
        key: &KeyName,
        desktop: &Desktop,
        pinentry: Option<PathBuf>,
    ) -> Result<bool> {
        let one_dialog = Arc::clone(&self.unlocking).lock_owned().await;
        if !self.keyring.is_locked(key) {
            return Ok(true);
        }
        let (keeper, key, desktop) = (Arc::clone(self), key.clone(), desktop.clone());
        let asking = async move {
            let _one_dialog = one_dialog;
            let dialog = Pinentry::find(&desktop, pinentry.as_deref()).await;
            let dialog = dialog.ok_or_else(|| Error::new("No graphical pinentry is installed"))?;
            keeper.ask_passphrase(dialog, &key).await.inspect(|_| keeper.lock_keys_after(&desktop))
        };
        let typed = tokio::spawn(tokio::time::timeout(MAX_TYPING_TIME, asking)).await;
        typed.context("the dialog failed")?.unwrap_or(Ok(false))
    }

    async fn ask_passphrase(&self, mut dialog: Pinentry, key: &KeyName) -> Result<bool> {
        let description = format!("Unlock Litterbox key {key}.\nBoxes will still ask before they use it.");
        dialog.set(&[("SETTITLE", "Litterbox key"), ("SETDESC", &description), ("SETPROMPT", "Passphrase:")]).await?;
        for _ in 0..ATTEMPTS {
            let Some(passphrase) = dialog.read_hidden().await? else { break };
            if self.keyring.unlock(key, passphrase).await? {
                return Ok(true);
            }
            dialog.set(&[("SETERROR", "Wrong passphrase")]).await?;
        }
        Ok(false)
    }
}
