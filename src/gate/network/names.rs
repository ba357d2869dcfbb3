//! A box's DNS. Names get stand-in addresses that lead to the proxy, so a look-up carries nothing out.
//!
//! Reads hostile input: DNS queries. In open mode they are passed on to the host's resolver. In the others only
//! SRV and TXT questions about an allowed name are, and those are written anew.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use crate::definition::network::Mode;
use crate::gate::Context;
use crate::gate::policy::Policy;
use crate::net::{Host, resolver};
use crate::protocol::rate::Rate;
use crate::sync::lock;

pub const STAND_INS: Ipv4Net = resolver::FAKE_IPS;
pub const BOX_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);

const MAX_NAMES: usize = 16_384;
const MAX_PASSED_ON: usize = 256;
const BURST: u32 = 5000;
const TIME_PER_QUERY: Duration = Duration::from_micros(200);
/// Short, so that a change of mode is soon seen by programs that cache.
const TTL_SECS: u8 = 5;
const HEADER_BYTES: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];
const TYPE_TXT: [u8; 2] = [0, 16];
const TYPE_SRV: [u8; 2] = [0, 33];
const NO_ERROR: u8 = 0;
const SERVER_FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

#[derive(Default)]
pub struct StandIns(HashMap<Ipv4Addr, Host>);

impl StandIns {
    /// By hash, so that a new supervisor seldom gives an old address to another name.
    fn assign(&mut self, host: &Host) -> Ipv4Addr {
        if self.0.len() >= MAX_NAMES {
            self.0.clear();
        }
        let mut hash = DefaultHasher::new();
        host.hash(&mut hash);
        loop {
            // The upper half of the range, away from the fixed addresses.
            let address = Ipv4Addr::from(u32::from(STAND_INS.network()) | 1 << 16 | u32::from(hash.finish() as u16));
            if self.0.entry(address).or_insert_with(|| host.clone()) == host {
                return address;
            }
            hash.write_u8(0);
        }
    }

    pub fn name_of(&self, address: Ipv4Addr) -> Option<Host> {
        self.0.get(&address).cloned()
    }
}

pub(super) struct Query<'a> {
    /// The header and the one question.
    bytes: &'a [u8],
    pub name: Option<Host>,
    kind: [u8; 2],
}

impl<'a> Query<'a> {
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let ([_, _, flags, _, 0, 1, ..], mut rest) = packet.split_first_chunk::<HEADER_BYTES>()? else { return None };
        let mut labels = Vec::new();
        while let (&length @ 1..=63, after) = rest.split_first()? {
            let (label, after) = after.split_at_checked(length.into())?;
            labels.push(String::from_utf8_lossy(label));
            rest = after;
        }
        let ([0, kind @ .., _, _], rest) = rest.split_first_chunk::<5>()? else { return None };
        // A dot inside a label would make it another name here than for a resolver.
        let is_plain = !labels.iter().any(|label| label.contains('.'));
        let name = Host::parse(&labels.join(".")).filter(|host| is_plain && matches!(host, Host::Name(_)));
        let bytes = &packet[..packet.len() - rest.len()];
        (flags & 0xf8 == 0).then_some(Self { bytes, name, kind: *kind })
    }

    pub fn reply(&self, code: u8, address: Option<Ipv4Addr>) -> Vec<u8> {
        let (flags, counts) =
            ([0x80 | self.bytes[2] & 1, 0x80 | code], [0, 1, 0, address.is_some().into(), 0, 0, 0, 0]);
        let record = [0xc0, HEADER_BYTES as u8, 0, 1, 0, 1, 0, 0, 0, TTL_SECS, 0, 4];
        let answer = address.map_or(Vec::new(), |address| [&record[..], &address.octets()].concat());
        [&self.bytes[..2], &flags, &counts, &self.bytes[HEADER_BYTES..], &answer].concat()
    }

    fn with_stand_in(&self, name: &Host, context: &Context) -> Vec<u8> {
        self.reply(NO_ERROR, (self.kind == TYPE_A).then(|| lock(&context.stand_ins).assign(name)))
    }

    /// The same question with nothing else of the box's, if it is about a service or text of an allowed name.
    fn for_allowed_name(&self, policy: &Policy) -> Option<Vec<u8>> {
        let name = self.name.as_ref().filter(|_| [TYPE_SRV, TYPE_TXT].contains(&self.kind))?.to_string();
        // As in `_mongodb._tcp.NAME`. A service's name is short, which leaves a box little room for words of its own.
        let owner = match name.splitn(3, '.').collect::<Vec<_>>()[..] {
            [service, "_tcp" | "_udp" | "_tls", owner]
                if self.kind == TYPE_SRV && service.starts_with('_') && service.len() <= 16 =>
            {
                Some(owner)
            }
            _ => None,
        };
        let owners: Vec<Host> = owner.into_iter().chain([&*name]).filter_map(Host::parse).collect();
        (owners.iter().any(|it| policy.lists(it)) && !owners.iter().any(|it| policy.denies_all_of(it))).then_some(())?;
        Some(resolver::query(&name, self.kind))
    }

    /// The resolver's reply, under this query's number and spelling.
    fn with_answer(&self, mut reply: Vec<u8>) -> Option<Vec<u8>> {
        reply.get_mut(HEADER_BYTES..self.bytes.len())?.copy_from_slice(&self.bytes[HEADER_BYTES..]);
        reply[..2].copy_from_slice(&self.bytes[..2]);
        Some(reply)
    }
}

/// Whether a search domain has made `name` of a short one that an entry has under another spelling.
/// With a stand-in for it, the box's resolver would never get to that one.
fn is_wrong_guess(name: &Host, policy: &Policy, search_domains: &[String]) -> bool {
    let (spelled, is_named) = (name.to_string(), |host: &Host| {
        policy.takes_over(host) || policy.own_names.contains(host) || (policy.mode != Mode::Open && policy.lists(host))
    });
    let short = search_domains.iter().find_map(|domain| spelled.strip_suffix(domain)?.strip_suffix('.'));
    short.filter(|short| !short.contains('.') && !is_named(name)).is_some_and(|short| {
        let others = search_domains.iter().map(|domain| format!("{short}.{domain}")).chain([short.to_owned()]);
        others.filter_map(|it| Host::parse(&it)).any(|it| is_named(&it))
    })
}

/// Whether it has an address from the range of our own stand-ins. A chance match only sends a connection by the gate.
fn has_fake_ip(reply: &[u8]) -> bool {
    reply.windows(12).any(|record| matches!(record, [0, 1, 0, 1, _, _, _, _, 0, 4, 198, 18 | 19]))
}

pub async fn serve(socket: UdpSocket, context: Arc<Context>) {
    let (socket, places, rate) =
        (Arc::new(socket), Arc::new(Semaphore::new(MAX_PASSED_ON)), Rate::new(BURST, TIME_PER_QUERY));
    let (mut buffer, search_domains) = ([0; resolver::MAX_PACKET_BYTES], resolver::search_domains());
    loop {
        rate.pass().await;
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
        let Some(query) = Query::parse(&buffer[..length]) else { continue };
        let policy = context.network.policy();
        let is_open = policy.mode == Mode::Open && !query.name.as_ref().is_some_and(|name| policy.takes_over(name));
        let outgoing = if is_open { Some(buffer[..length].to_vec()) } else { query.for_allowed_name(&policy) };
        let reply = match (&query.name, outgoing) {
            (Some(name), _) if is_wrong_guess(name, &policy, &search_domains) => query.reply(NO_SUCH_NAME, None),
            (Some(name), _) if policy.own_names.contains(name) => {
                query.reply(NO_ERROR, (query.kind == TYPE_A).then_some(BOX_ADDRESS))
            }
            (_, Some(outgoing)) => {
                let Ok(place) = Arc::clone(&places).try_acquire_owned() else { continue };
                let (socket, context, packet) = (Arc::clone(&socket), Arc::clone(&context), buffer[..length].to_vec());
                tokio::spawn(async move {
                    let query = Query::parse(&packet)?;
                    let reply = match (resolver::ask(&outgoing).await, &query.name) {
                        (Some(reply), Some(name)) if query.kind == TYPE_A && has_fake_ip(&reply) => {
                            Some(query.with_stand_in(name, &context))
                        }
                        (reply, _) if is_open => reply,
                        (reply, _) => reply.and_then(|reply| query.with_answer(reply)),
                    };
                    Some((
                        socket.send_to(&reply.unwrap_or_else(|| query.reply(SERVER_FAILURE, None)), client).await,
                        place,
                    ))
                });
                continue;
            }
            // Also for a name that is not allowed: the refusal is clearer once the port is known.
            (Some(name), None) => query.with_stand_in(name, &context),
            (None, None) => query.reply(NO_SUCH_NAME, None),
        };
        let _ = socket.send_to(&reply, client).await;
    }
}

/// Whether a box's connection to that address leaves without passing the gate.
pub fn is_direct(peer: &SocketAddr) -> bool {
    !peer.ip().is_loopback() && !resolver::is_fake(peer.ip())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const QUERY: &[u8] = b"ID\x01\x00\0\x01\0\0\0\0\0\0\x07ExAmple\x03com\0\0\x01\0\x01";

    #[test]
    fn names_keep_their_own_stand_ins_up_to_the_limit() {
        let mut stand_ins = StandIns::default();
        let hosts: Vec<Host> = (0..2000).map(|number| Host::Name(format!("{number}.test"))).collect();
        let addresses: Vec<Ipv4Addr> = hosts.iter().map(|host| stand_ins.assign(host)).collect();
        assert!(hosts.iter().zip(addresses).all(|(host, address)| stand_ins.name_of(address).as_ref() == Some(host)));
        (0..MAX_NAMES).for_each(|number| _ = stand_ins.assign(&Host::Name(format!("{number}.more"))));
        assert!(stand_ins.0.len() <= MAX_NAMES);
        assert_eq!(Query::parse(QUERY).unwrap().name, Host::parse("example.com"));
        assert_eq!(Query::parse(&[&QUERY[..HEADER_BYTES], b"\x03a.b\0\0\x01\0\x01"].concat()).unwrap().name, None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_damaged_query_gets_no_reply_or_one_that_echoes_it(damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..4), length in 0..=QUERY.len()) {
            let mut packet = QUERY.to_vec();
            for (at, byte) in damage {
                *at.get_mut(&mut packet) = byte;
            }
            for query in [&packet[..length], &packet].into_iter().filter_map(Query::parse) {
                let reply = query.reply(NO_ERROR, None);
                prop_assert!(reply[..2] == packet[..2] && packet[HEADER_BYTES..].starts_with(&reply[HEADER_BYTES..]));
            }
        }
    }
}
