//! Sockets that pass a firewall which this process shares with a box, as in a Pod. Only NET_ADMIN can mark one.
//!
//! Reads hostile input: DNS answers. The C library cannot mark its look-ups, so they are made here.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::net::{TcpSocket, TcpStream};

use super::{Host, resolver};

pub const MARK: u32 = 0x6c62;

static IS_ON: AtomicBool = AtomicBool::new(false);

/// From now on, for the whole process.
pub fn turn_on() {
    IS_ON.store(true, Ordering::Relaxed);
}

pub fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

pub fn mark(socket: &impl AsFd) -> io::Result<()> {
    if is_on() { socket2::SockRef::from(socket).set_mark(MARK) } else { Ok(()) }
}

pub async fn connect(to: SocketAddr) -> io::Result<TcpStream> {
    let socket = if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    mark(&socket)?;
    socket.connect(to).await
}

/// The IPv4 addresses of a host. A name with no dot is completed by the search domains.
pub(super) async fn look_up(host: &Host, port: u16) -> io::Result<Vec<SocketAddr>> {
    let name = match host {
        Host::Address(address) => return Ok(vec![(*address, port).into()]),
        Host::Name(name) => name,
    };
    let completed = resolver::search_domains().into_iter().map(|domain| format!("{name}.{domain}"));
    for name in name.contains('.').then(|| name.clone()).into_iter().chain(completed) {
        let query = resolver::query(&name, [0, 1]);
        let reply = resolver::ask(&query).await.filter(|reply| reply.starts_with(&query[..2]));
        if let Some(found @ [_, ..]) = reply.and_then(|reply| addresses_in(&reply)).as_deref() {
            return Ok(found.iter().map(|address| (*address, port).into()).collect());
        }
    }
    Err(io::Error::other("the name has no address"))
}

fn after_name(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        match *rest.first()? {
            0 => return rest.get(1..),
            0xc0.. => return rest.get(2..),
            length => rest = rest.get(1 + usize::from(length)..)?,
        }
    }
}

fn addresses_in(reply: &[u8]) -> Option<Vec<Ipv4Addr>> {
    let (head, question) = reply.split_first_chunk::<12>()?;
    let (mut rest, mut found) = (after_name(question)?.get(4..)?, Vec::new());
    for _ in 0..u16::from_be_bytes([head[6], head[7]]) {
        let (fields, data) = after_name(rest)?.split_first_chunk::<10>()?;
        let (data, next) = data.split_at_checked(u16::from_be_bytes([fields[8], fields[9]]).into())?;
        found.extend(<[u8; 4]>::try_from(data).ok().filter(|_| fields[..2] == [0, 1]).map(Ipv4Addr::from));
        rest = next;
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_behind_an_alias_and_no_cut_reply_has_one() {
        let head = b"\0\x07\x81\x80\0\x01\0\x02\0\0\0\0\x01a\x04test\0\0\x01\0\x01";
        let alias = b"\xc0\x0c\0\x05\0\x01\0\0\0\x05\0\x04\x01b\xc0\x0e";
        let reply = [&head[..], alias, b"\x01b\xc0\x0e\0\x01\0\x01\0\0\0\x05\0\x04\xcb\0\x71\x09"].concat();
        assert_eq!(addresses_in(&reply), Some(vec![Ipv4Addr::new(203, 0, 113, 9)]));
        assert!((0..reply.len()).all(|length| addresses_in(&reply[..length]).is_none()));
    }
}
