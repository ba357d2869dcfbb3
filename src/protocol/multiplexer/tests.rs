use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{Calling, MAX_STREAMS, guest, host};
use crate::protocol::channel::{Channel, Service};
use crate::protocol::{Order, wire};

struct Both {
    channel: Arc<Channel>,
    ordered: mpsc::UnboundedReceiver<Vec<OwnedFd>>,
    guest: JoinHandle<()>,
}

fn host_end(channel: &Arc<Channel>) -> (JoinHandle<()>, UnixStream) {
    let ((near, far), channel) = (UnixStream::pair().unwrap(), Arc::clone(channel));
    (tokio::spawn(async move { host::serve(near, &channel).await }), far)
}

impl Both {
    fn new(channel: Arc<Channel>) -> Self {
        let (order, ordered) = mpsc::unbounded_channel();
        let guest = tokio::spawn(guest::serve(host_end(&channel).1, Vec::new(), move |_, fds| order.send(fds).is_ok()));
        Self { channel, ordered, guest }
    }

    /// The host's end and the box's.
    async fn connect(&mut self) -> (UnixStream, UnixStream) {
        let (near, far) = wire::socket_pair().unwrap();
        self.channel.open(&Order::Connect { port: 1 }, &[far.as_fd()]).await.unwrap();
        (near, wire::into_async(self.ordered.recv().await.unwrap().remove(0)).unwrap())
    }
}

/// Writes until nothing more is taken, and returns how much was.
async fn fill(socket: &mut UnixStream) -> usize {
    let mut total = 0;
    while let Ok(written) = timeout(Duration::from_millis(300), socket.write(&[7; 1 << 16])).await {
        total += written.unwrap();
        assert!(total < 16 << 20, "nothing pushes back");
    }
    total
}

async fn all_of(socket: &mut UnixStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    timeout(Duration::from_secs(30), socket.read_to_end(&mut bytes)).await.unwrap().unwrap();
    bytes
}

#[tokio::test]
async fn a_stalled_stream_holds_up_no_other_and_loses_nothing() {
    let mut both = Both::new(Arc::new(Channel::new()));
    let (mut on_host, mut in_box) = both.connect().await;
    let (down, up) = (fill(&mut on_host).await, fill(&mut in_box).await);
    let (mut asking, mut answering) = both.connect().await;
    let large: Vec<u8> = (0..8 << 20).map(|index: u32| (index % 251) as u8).collect();
    let ask = async { asking.write_all(&large).await.and(asking.shutdown().await).unwrap() };
    assert!(tokio::join!(ask, all_of(&mut answering)).1 == large);
    answering.write_all(b"after the question's end").await.unwrap();
    drop(answering);
    assert_eq!(all_of(&mut asking).await, b"after the question's end");

    on_host.shutdown().await.and(in_box.shutdown().await).unwrap();
    assert_eq!((all_of(&mut in_box).await.len(), all_of(&mut on_host).await.len()), (down, up));
}

#[tokio::test]
async fn a_writer_learns_that_a_reader_has_gone_after_its_last_word() {
    let mut both = Both::new(Arc::new(Channel::new()));
    let (mut on_host, mut in_box) = both.connect().await;
    on_host.shutdown().await.unwrap();
    fill(&mut in_box).await;
    drop(on_host);
    let write_on = async { while in_box.write(&[0; 4096]).await.is_ok() {} };
    timeout(Duration::from_secs(30), write_on).await.unwrap();
}

#[tokio::test]
async fn a_lost_link_ends_its_streams_and_the_next_starts_afresh() {
    let mut first = Both::new(Arc::new(Channel::new()));
    let (mut on_host, _in_box) = first.connect().await;
    first.guest.abort();
    assert_eq!(all_of(&mut on_host).await, b"");
    let (mut on_host, mut in_box) = Both::new(first.channel).connect().await;
    in_box.write_u8(5).await.unwrap();
    assert_eq!(on_host.read_u8().await.unwrap(), 5);
}

#[tokio::test]
async fn a_guest_cannot_call_the_desktop_or_open_streams_without_end() {
    let (host, link) = host_end(&Arc::new(Channel::new()));
    let (opener, _arrivals, drive) = super::begin(link, yamux::Mode::Server, 1, 0);
    tokio::spawn(drive);
    let mut wayland = opener.open(&Calling { service: Service::Wayland, lineage: Vec::new() }).await.unwrap();
    assert_eq!(wayland.read_u8().await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    host.abort();

    let (_host, mut link) = host_end(&Arc::new(Channel::new()));
    // Empty data frames that each open a stream.
    let frames = (1..MAX_STREAMS as u32 / 2).flat_map(|id| [1u32, 2 * id, 0].map(u32::to_be_bytes)).flatten();
    link.write_all(&frames.collect::<Vec<u8>>()).await.unwrap();
    let mut header = [0; 12];
    const RESET: u8 = 8;
    while header[3] & RESET == 0 {
        timeout(Duration::from_secs(5), link.read_exact(&mut header)).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn an_order_that_is_given_up_leaves_the_link_to_the_next() {
    let mut both = Both::new(Arc::new(Channel::new()));
    let (_near, far) = (both.connect().await, wire::socket_pair().unwrap().1);
    assert!(both.channel.open(&Order::Connect { port: 1 }, &[far.as_fd()]).now_or_never().is_none());
    both.connect().await;
}

#[tokio::test]
async fn a_guest_of_an_earlier_release_gets_only_a_local_link() {
    let hello = wire::encode(&serde_json::json!({ "version": 1, "problems": [] })).unwrap();
    assert!(Channel::new().greet(&mut &hello[..], false).await.unwrap());
    assert!(!Channel::new().greet(&mut &hello[..], true).await.unwrap());
}
