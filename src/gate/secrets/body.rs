//! The bodies of requests and responses, as streams.
//!
//! Reads hostile input. A response that cannot be searched for a secret is refused.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, HeaderMap, TRANSFER_ENCODING};
use tokio::io::{AsyncRead, ReadBuf};

use super::scrub::Scrubber;
use crate::error::{Error, Result};

/// Unpacks to about a megabyte at most.
const MAX_PACKED_STEP: usize = 1024;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn of(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync()
}

/// Reads the start of a body, and can then send all of it on.
pub struct Peek {
    rest: Incoming,
    seen: Vec<u8>,
    read: usize,
}

impl Peek {
    pub fn new(rest: Incoming) -> Self {
        Self { rest, seen: Vec::new(), read: 0 }
    }

    pub fn into_body(self) -> Body {
        let rest = self.rest.map_err(io::Error::other);
        if self.seen.is_empty() {
            return rest.boxed_unsync();
        }
        let all = stream::iter([Ok(Bytes::from(self.seen))]).chain(rest.into_data_stream());
        StreamBody::new(all.map_ok(Frame::data)).boxed_unsync()
    }
}

impl AsyncRead for Peek {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.read == self.seen.len() {
            let Some(frame) = ready!(Pin::new(&mut self.rest).poll_frame(task)) else { break };
            self.seen.extend(frame.map_err(io::Error::other)?.into_data().unwrap_or_default());
        }
        let count = into.remaining().min(self.seen.len() - self.read);
        into.put_slice(&self.seen[self.read..][..count]);
        self.read += count;
        Poll::Ready(Ok(()))
    }
}

pub enum Decoder {
    Plain,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

impl Decoder {
    pub fn for_response(headers: &HeaderMap) -> Result<Self> {
        let listed =
            |name| headers.get_all(name).iter().map(|it| it.as_bytes().to_ascii_lowercase()).collect::<Vec<_>>();
        let only_chunked = listed(TRANSFER_ENCODING).iter().all(|coding| coding == b"chunked");
        match &listed(CONTENT_ENCODING).join(&b',')[..] {
            b"" | b"identity" if only_chunked => Ok(Self::Plain),
            b"gzip" | b"x-gzip" if only_chunked => Ok(Self::Gzip(MultiGzDecoder::new(Vec::new()).into())),
            b"deflate" if only_chunked => Ok(Self::Deflate(ZlibDecoder::new(Vec::new()).into())),
            _ => Err(Error::new("the response has an encoding that cannot be searched for the secret")),
        }
    }

    /// Takes some bytes off `packed`.
    fn step(&mut self, packed: &mut Bytes) -> io::Result<Bytes> {
        let mut feed = |to: &mut dyn Write| {
            to.write_all(&packed.split_to(packed.len().min(MAX_PACKED_STEP))).and_then(|()| to.flush())
        };
        match self {
            Self::Plain => Ok(std::mem::take(packed)),
            Self::Gzip(gzip) => feed(gzip).map(|()| std::mem::take(gzip.get_mut()).into()),
            Self::Deflate(zlib) => feed(zlib).map(|()| std::mem::take(zlib.get_mut()).into()),
        }
    }
}

/// Many servers close without ending TLS first, and clients accept that.
fn is_bare_close(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

/// The body unpacked and without real values. Trailers are dropped.
pub fn scrubbed(body: Incoming, ends_by_closing: bool, decoder: Decoder, scrubber: Scrubber) -> Body {
    let start = Some((body.into_data_stream(), Bytes::new(), decoder, scrubber));
    let pieces = stream::try_unfold(start, move |state| async move {
        let Some((mut body, mut packed, mut decoder, mut scrubber)) = state else { return io::Result::Ok(None) };
        if packed.is_empty() {
            let next = body.next().await.filter(|next| !(ends_by_closing && next.as_ref().is_err_and(is_bare_close)));
            let Some(next) = next else { return Ok(Some((scrubber.finish(), None))) };
            packed = next.map_err(io::Error::other)?;
        }
        let clean = scrubber.push(&decoder.step(&mut packed)?);
        Ok(Some((clean, Some((body, packed, decoder, scrubber)))))
    });
    StreamBody::new(pieces.map_ok(|clean| Frame::data(Bytes::from(clean)))).boxed_unsync()
}

/// `length` bytes of a body, after its first `skip`.
pub fn part(whole: Body, mut skip: u64, mut length: u64) -> Body {
    let pieces = whole.into_data_stream().map_ok(move |mut piece| {
        skip -= piece.split_to(skip.min(piece.len() as u64) as usize).len() as u64;
        piece.truncate(length.min(piece.len() as u64) as usize);
        length -= piece.len() as u64;
        Frame::data(piece)
    });
    StreamBody::new(pieces).boxed_unsync()
}
