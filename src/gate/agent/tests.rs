use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rsa::signature::Signer;
use ssh_key::PrivateKey;
use ssh_key::private::Ed25519Keypair;

use super::binding::Binding;
use super::message::{Bind, Login, Message, Purpose, string};
use super::wording;
use crate::approval::Request;
use crate::error::Result;
use crate::gate::Context;
use crate::host::file;
use crate::host::paths::Paths;

struct Server(PrivateKey);

impl Server {
    fn new(seed: u8) -> Self {
        Self(Ed25519Keypair::from_seed(&[seed; 32]).into())
    }

    fn key(&self) -> Vec<u8> {
        self.0.public_key().to_bytes().unwrap()
    }

    fn sign(&self, session_id: &[u8]) -> Vec<u8> {
        self.0.try_sign(session_id).unwrap().try_into().unwrap()
    }

    fn bind(&self, binding: &mut Binding, session_id: &[u8], forwarding: bool) -> bool {
        binding.add(&Bind { host_key: &self.key(), session_id, signature: &self.sign(session_id), forwarding })
    }

    fn bound(&self, session_id: &[u8]) -> Binding {
        let mut binding = Binding::default();
        assert!(self.bind(&mut binding, session_id, false));
        binding
    }
}

/// The question for a login, on a host that knows server 1 and has revoked server 3.
#[tokio::main(flavor = "current_thread")]
async fn question(binding: &Binding, session_id: &[u8], host_key: Option<&[u8]>) -> Result<Request> {
    let dir = tempfile::tempdir().unwrap();
    let line = |seed| Server::new(seed).0.public_key().to_openssh().unwrap();
    let known = format!("forge.test {}\n@revoked * {}\n", line(1), line(3));
    file::write_atomic(&dir.path().join(".ssh/known_hosts"), known.as_bytes(), file::PRIVATE).unwrap();
    let context = Context::new(Paths::beneath(dir.path()), "a".parse().unwrap(), |_, _| {});
    let login = Purpose::Login(Login { session_id, user: b"dev", key: b"", host_key });
    wording::request(&context, &"work".parse().unwrap(), &login, binding).await
}

#[track_caller]
fn assert_unverified(request: Result<Request>) {
    let request = request.unwrap();
    assert_eq!(request.summary(), "a wants to log in as dev to an unverified destination with key work");
    assert_eq!(request.scope, None);
}

#[test]
fn a_host_is_named_only_for_the_session_that_it_signed() {
    let (server, other) = (Server::new(1), Server::new(2));
    let request = question(&server.bound(b"one"), b"one", Some(&server.key())).unwrap();
    assert_eq!(request.summary(), "a wants to log in as dev to forge.test with key work");
    assert!(request.scope.is_some());

    assert_unverified(question(&Binding::default(), b"one", Some(&server.key())));
    assert_unverified(question(&server.bound(b"one"), b"two", None));
    assert_unverified(question(&server.bound(b"one"), b"one", Some(&other.key())));

    let mut forged = Binding::default();
    let signature = other.sign(b"one");
    assert!(!forged.add(&Bind {
        host_key: &server.key(),
        session_id: b"one",
        signature: &signature,
        forwarding: false
    }));
    assert_unverified(question(&forged, b"one", None));

    let mut twice = other.bound(b"zero");
    assert!(!server.bind(&mut twice, b"one", false));
    assert_unverified(question(&twice, b"one", None));
}

#[test]
fn a_forwarded_agent_is_never_a_verified_first_hop() {
    let (server, mut binding) = (Server::new(1), Binding::default());
    assert!(server.bind(&mut binding, b"one", true));
    assert_unverified(question(&binding, b"one", None));
    assert!(server.bind(&mut binding, b"two", false));
    assert!(question(&binding, b"two", None).unwrap().detail[0].contains("forwarding"));
    assert_unverified(question(&binding, b"two", None));
}

#[test]
fn an_unknown_host_gets_a_grant_only_for_logins_that_name_its_key() {
    let server = Server::new(2);
    let portable = question(&server.bound(b"one"), b"one", None).unwrap();
    assert!(portable.action.contains("unknown host SHA256:") && portable.scope.is_none());
    assert!(question(&server.bound(b"one"), b"one", Some(&server.key())).unwrap().scope.is_some());
}

#[test]
fn a_revoked_host_key_is_refused() {
    assert!(question(&Server::new(3).bound(b"one"), b"one", None).unwrap_err().cause.contains("revoked"));
}

fn login_data(session_id: &[u8], user: &[u8], key: &[u8]) -> Vec<u8> {
    let method = [string(b"ssh-connection"), string(b"publickey"), vec![1]].concat();
    [string(session_id), vec![50], string(user), method, string(b"ssh-ed25519"), string(key)].concat()
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 1..100)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn only_three_kinds_of_message_are_served(kind: u8, fields in vec(bytes(), 0..5), tail in vec(any::<u8>(), 0..5)) {
        let body = [vec![kind], fields.iter().flat_map(|field| string(field)).collect(), tail].concat();
        prop_assert!(Message::parse(&body).is_none() || [11, 13, 27].contains(&kind));
        prop_assert_eq!(Purpose::parse(&body), None);
    }

    #[test]
    fn a_sign_request_parses_only_whole(key in bytes(), data in bytes(), flags: u32, extra in bytes()) {
        let body = [vec![13], string(&key), string(&data), flags.to_be_bytes().to_vec()].concat();
        prop_assert_eq!(Message::parse(&body), Some(Message::Sign { key: &key, data: &data, flags }));
        prop_assert!((0..body.len()).all(|length| Message::parse(&body[..length]).is_none()));
        prop_assert!(Message::parse(&[body, extra].concat()).is_none());
    }

    #[test]
    fn every_byte_of_a_login_counts(id in bytes(), user in bytes(), key in bytes(), at: prop::sample::Index, flip in 1..=255u8) {
        let data = login_data(&id, &user, &key);
        let expected = Some(Purpose::Login(Login { session_id: &id, user: &user, key: &key, host_key: None }));
        prop_assert_eq!(&Purpose::parse(&data), &expected);
        let (mut changed, at) = (data.clone(), at.index(data.len()));
        changed[at] ^= flip;
        // The server checks the algorithm's name against the signature.
        let algorithm_end = data.len() - string(&key).len();
        let in_algorithm = (algorithm_end - b"ssh-ed25519".len()..algorithm_end).contains(&at);
        prop_assert_eq!(Purpose::parse(&changed) == expected, in_algorithm);
    }

    #[test]
    fn a_changed_bind_never_verifies(part in 0..3usize, at: prop::sample::Index, flip in 1..=255u8) {
        let server = Server::new(1);
        let mut parts = [server.key(), b"session".to_vec(), server.sign(b"session")];
        *at.get_mut(&mut parts[part]) ^= flip;
        let bind = Bind { host_key: &parts[0], session_id: &parts[1], signature: &parts[2], forwarding: false };
        prop_assert!(!Binding::default().add(&bind));
    }
}
