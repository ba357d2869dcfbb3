//! Whole bodies in memory, within one limit for each and one for all that a box has under way.

use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::error::{Context, Error, Result};
use crate::gate::http::body::{self, Body, Decoder};

pub const MAX_BYTES: usize = 192 << 20;
const MAX_BYTES_OF_ALL: usize = 384 << 20;
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(20);
const MAX_SILENCE: Duration = Duration::from_secs(120);

/// It counts against the limit for as long as any part of it is kept.
pub struct Buffer {
    bytes: Vec<u8>,
    room: SemaphorePermit<'static>,
}

async fn room_for(bytes: usize) -> Result<SemaphorePermit<'static>> {
    static ROOM: Semaphore = Semaphore::const_new(MAX_BYTES_OF_ALL);
    let room = timeout(MAX_WAIT_FOR_ROOM, ROOM.acquire_many(bytes as u32)).await.ok().and_then(|room| room.ok());
    room.ok_or_else(|| {
        Error::new(format!("the box has over {} MiB of metadata under way", MAX_BYTES_OF_ALL >> 20)).hint("try again")
    })
}

impl Buffer {
    pub async fn read(body: Body, decoder: Decoder) -> Result<Self> {
        let mut pieces = std::pin::pin!(body::unpacked(body, decoder));
        let mut all = Self { bytes: Vec::new(), room: room_for(0).await? };
        let failed = "the transfer broke off";
        while let Some(piece) = timeout(MAX_SILENCE, pieces.try_next()).await.context(failed)?.context(failed)? {
            if all.bytes.len() + piece.len() > MAX_BYTES {
                return Err(Error::new(format!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
            }
            all.room.merge(room_for(piece.len()).await?);
            all.bytes.extend_from_slice(&piece);
        }
        Ok(all)
    }

    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.bytes).ok().map(|text| text.trim_start_matches('\u{feff}'))
    }

    pub async fn replace(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.bytes = bytes;
        self.room
            .merge(room_for(self.bytes.len().saturating_sub(self.room.num_permits()).min(MAX_BYTES_OF_ALL + 1)).await?);
        Ok(())
    }

    pub fn into_body(self) -> Body {
        body::of(Bytes::from_owner(self))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
