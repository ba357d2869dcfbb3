//! Secrets in the desktop's keyring: GNOME Keyring, KWallet, KeePassXC.

use std::collections::HashMap;
use std::time::Duration;

use secret_service::{EncryptionType, SecretService};
use zeroize::Zeroizing;

use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;

const FAILED: &str = "cannot use the desktop's Secret Service";
const MAX_SILENT_WAIT: Duration = Duration::from_secs(5);
const MAX_WAIT_WITH_DIALOG: Duration = Duration::from_secs(5 * 60);

/// Names one secret of ours.
pub struct Secret<'a> {
    pub kind: &'a str,
    pub name: &'a str,
}

async fn with_service<T>(
    desktop: &Desktop,
    patience: Duration,
    act: impl AsyncFnOnce(&SecretService<'_>) -> Result<T, secret_service::Error>,
) -> Result<T> {
    let acting = async {
        let address = desktop.bus_address().ok_or_else(|| Error::new(format!("{FAILED}: there is no session bus")))?;
        let bus = zbus::connection::Builder::address(address.as_str()).build().await.context(FAILED)?;
        let service = SecretService::connect_with_existing(EncryptionType::Dh, bus).await.context(FAILED)?;
        act(&service).await.context(FAILED)
    };
    let outcome = tokio::time::timeout(patience, acting).await.context(FAILED).flatten();
    outcome.map_err(|error| error.hint("run this in a desktop session with GNOME Keyring, KWallet or KeePassXC"))
}

impl Secret<'_> {
    fn attributes(&self) -> HashMap<&str, &str> {
        HashMap::from([("application", "litterbox"), ("kind", self.kind), ("name", self.name)])
    }

    /// Replaces an earlier value. A locked keyring asks the user.
    pub async fn store(&self, desktop: &Desktop, label: &str, value: &str) -> Result<()> {
        with_service(desktop, MAX_WAIT_WITH_DIALOG, async |service| {
            let keyring = service.get_default_collection().await?;
            keyring.unlock().await?;
            keyring.create_item(label, self.attributes(), value.as_bytes(), true, "text/plain").await.map(drop)
        })
        .await
    }

    /// `None` if it is absent or its keyring is locked: a box can cause this call, so it raises no dialog.
    pub async fn load(&self, desktop: &Desktop) -> Result<Option<Zeroizing<String>>> {
        with_service(desktop, MAX_SILENT_WAIT, async |service| {
            let found = service.search_items(self.attributes()).await?;
            let Some(item) = found.unlocked.first() else { return Ok(None) };
            let bytes = Zeroizing::new(item.get_secret().await?);
            Ok(str::from_utf8(&bytes).ok().map(|value| Zeroizing::new(value.to_owned())))
        })
        .await
    }

    pub async fn remove(&self, desktop: &Desktop) -> Result<()> {
        with_service(desktop, MAX_WAIT_WITH_DIALOG, async |service| {
            let found = service.search_items(self.attributes()).await?;
            for item in found.unlocked.iter().chain(&found.locked) {
                item.unlock().await?;
                item.delete().await?;
            }
            Ok(())
        })
        .await
    }
}
