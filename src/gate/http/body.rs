//! The bodies of requests and responses, as streams.
//!
//! Reads hostile input. A response that must be searched, and cannot be, is refused.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::Response;
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, TRANSFER_ENCODING};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use crate::error::{Context as _, Error, Result};

/// Unpacks to about a megabyte at most.
const MAX_PACKED_STEP: usize = 1024;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn of(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync()
}

pub fn boxed(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

pub fn of_pieces(pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync()
}

/// What is read before a prompt is held in memory, so few requests may be at it, and not for long.
pub async fn read_start<T>(reading: impl Future<Output = Result<T>>) -> Result<T> {
    const MAX_READING_TIME: std::time::Duration = std::time::Duration::from_secs(60);
    static READERS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(8);
    let _place = READERS.acquire().await;
    tokio::time::timeout(MAX_READING_TIME, reading).await.context("the request stalled")?
}

/// Reads the start of a body, and can then send all of it on.
pub struct Peek {
    rest: Body,
    seen: Vec<u8>,
    read: usize,
}

impl Peek {
    pub fn new(rest: Body) -> Self {
        Self { rest, seen: Vec::new(), read: 0 }
    }

    pub fn into_body(self) -> Body {
        if self.seen.is_empty() {
            return self.rest;
        }
        of_pieces(stream::iter([Ok(Bytes::from(self.seen))]).chain(self.rest.into_data_stream()))
    }

    /// Its first bytes, which are all of it if they are fewer than `limit`.
    pub async fn start(&mut self, limit: usize) -> Result<&[u8]> {
        self.read = 0;
        let mut first = (&mut *self).take(limit as u64);
        read_start(async {
            tokio::io::copy(&mut first, &mut tokio::io::sink()).await.context("cannot read the request")
        })
        .await?;
        Ok(&self.seen[..std::mem::take(&mut self.read)])
    }
}

impl AsyncRead for Peek {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.read == self.seen.len() {
            let Some(frame) = ready!(Pin::new(&mut self.rest).poll_frame(task)) else { break };
            self.seen.extend(frame?.into_data().unwrap_or_default());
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
            _ => Err(Error::new("the response has an encoding that the gate cannot read")),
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

pub fn of_response(response: Response<Incoming>) -> Response<Body> {
    if response.body().is_end_stream()
        || [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|it| response.headers().contains_key(it))
    {
        return response.map(boxed);
    }
    response.map(|body| {
        let pieces =
            body.into_data_stream().take_while(|next| std::future::ready(!next.as_ref().is_err_and(is_bare_close)));
        of_pieces(pieces.map_err(io::Error::other))
    })
}

/// The body's pieces, unpacked. Trailers are dropped.
pub fn unpacked(body: Body, decoder: Decoder) -> impl Stream<Item = io::Result<Bytes>> + Send {
    stream::try_unfold((body.into_data_stream(), Bytes::new(), decoder), |(mut body, mut packed, mut decoder)| async {
        if packed.is_empty() {
            let Some(next) = body.try_next().await? else { return Ok(None) };
            packed = next;
        }
        Ok(Some((decoder.step(&mut packed)?, (body, packed, decoder))))
    })
}

/// `length` bytes of a body, after its first `skip`.
pub fn part(whole: Body, mut skip: u64, mut length: u64) -> Body {
    let pieces = whole.into_data_stream().map_ok(move |mut piece| {
        skip -= piece.split_to(skip.min(piece.len() as u64) as usize).len() as u64;
        piece.truncate(length.min(piece.len() as u64) as usize);
        length -= piece.len() as u64;
        piece
    });
    of_pieces(pieces)
}
