//! Scrubs the messages that a server sends on a WebSocket (RFC 6455).
//!
//! Reads hostile input. No extension is negotiated, so a frame that uses one ends the connection.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::scrub::Scrubber;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;
const MAX_CONTROL_BYTES: usize = 125;
/// A longer frame is passed on in fragments.
const MAX_PIECE_BYTES: u64 = 256 << 10;

async fn send(to: &mut (impl AsyncWrite + Unpin), first: u8, payload: &[u8]) -> io::Result<()> {
    let length = match u16::try_from(payload.len()) {
        Ok(short @ ..126) => vec![short as u8],
        Ok(medium) => [&[126][..], &medium.to_be_bytes()].concat(),
        Err(_) => [&[127][..], &(payload.len() as u64).to_be_bytes()].concat(),
    };
    to.write_all(&[&[first][..], &length, payload].concat()).await?;
    to.flush().await
}

/// Runs until either side fails or ends.
pub async fn relay(
    mut server: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    mut scrubber: Scrubber,
) -> io::Result<()> {
    loop {
        let first = server.read_u8().await?;
        let is_control = first & CONTROL != 0;
        let mut left = match (server.read_u8().await?, first & RESERVED, is_control) {
            (short @ ..126, 0, _) => u64::from(short),
            (126, 0, false) => server.read_u16().await?.into(),
            (127, 0, false) => server.read_u64().await?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let mut opcode = first & !FINAL;
        loop {
            let mut piece = vec![0; left.min(MAX_PIECE_BYTES) as usize];
            left -= server.read_exact(&mut piece).await? as u64;
            let last = if left == 0 { first & FINAL } else { 0 };
            let clean = match (is_control, last) {
                (true, _) => scrubber.whole(&piece).into_iter().take(MAX_CONTROL_BYTES).collect(),
                (false, FINAL) => [scrubber.push(&piece), scrubber.finish()].concat(),
                (false, _) => scrubber.push(&piece),
            };
            send(&mut client, last | opcode, &clean).await?;
            opcode = CONTINUATION;
            if left == 0 {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_value_is_found_across_fragments_with_a_ping_between_them() {
        let (mut scrubber, mut sent) = (Scrubber::default(), Vec::new());
        scrubber.add("secret", "X");
        let frames = b"\x01\x05a sec\x89\x06secret\x80\x03ret\xc1\x06secret";
        let ended = relay(&frames[..], &mut sent, scrubber).now_or_never().unwrap();
        assert_eq!(sent, b"\x01\x02a \x89\x01X\x80\x01X");
        assert_eq!(ended.unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
