//! The agent's messages, and the binds that decide which server a prompt names.

use std::sync::LazyLock;

use rsa::signature::Signer;
use ssh_key::PrivateKey;
use ssh_key::private::Ed25519Keypair;

use super::binding::Binding;
use super::message::{Login, Message, Purpose, string};
use crate::fuzz::Target;

pub const AGENT: Target = Target { name: "agent", run, seeds };

/// The only session that the server has signed.
const SESSION: &[u8] = b"session";
static SERVER: LazyLock<PrivateKey> = LazyLock::new(|| Ed25519Keypair::from_seed(&[1; 32]).into());

fn sign_request(key: &[u8], data: &[u8], flags: u32) -> Vec<u8> {
    [vec![13], string(key), string(data), flags.to_be_bytes().to_vec()].concat()
}

fn run(input: &[u8]) {
    match Message::parse(input) {
        Some(Message::Sign { key, data, flags }) => {
            assert_eq!(sign_request(key, data, flags), input);
            if let Some(Purpose::Login(login)) = Purpose::parse(data) {
                assert!(data.starts_with(&[string(login.session_id), vec![50], string(login.user)].concat()));
            }
        }
        Some(Message::Bind(bind)) => {
            let mut binding = Binding::default();
            binding.add(&bind);
            let login = Login { session_id: bind.session_id, user: b"", key: b"", host_key: None };
            if binding.destination(&login).is_some_and(|host| host.signing_key() == SERVER.public_key().key_data()) {
                assert!(bind.session_id == SESSION && !bind.forwarding);
            }
        }
        Some(Message::List) => assert_eq!(input.len(), 1),
        None => {}
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let strings = |all: &[&[u8]]| all.iter().flat_map(|it| string(it)).collect::<Vec<u8>>();
    let key = SERVER.public_key().to_bytes().unwrap();
    let signature: Vec<u8> = SERVER.try_sign(SESSION).unwrap().try_into().unwrap();
    let bind = |key: &[u8], signature: &[u8]| {
        [vec![27], strings(&[b"session-bind@openssh.com", key, SESSION, signature]), vec![0]].concat()
    };
    let how = strings(&[b"git", b"ssh-connection", b"publickey-hostbound-v00@openssh.com"]);
    let login = [string(SESSION), vec![50], how, vec![1], strings(&[b"ssh-ed25519", &key, &key])].concat();
    let to_sign = [&b"SSHSIG"[..], &strings(&[b"git", b"", b"sha256", &[0; 32]])].concat();
    let mut certificate = ssh_key::certificate::Builder::new([0; 16], SERVER.public_key(), 0, 1).unwrap();
    certificate.valid_principal("a.test").unwrap();
    vec![
        vec![11],
        bind(&key, &signature),
        bind(&certificate.sign(&*SERVER).unwrap().to_bytes().unwrap(), &signature),
        bind(&strings(&[b"ssh-rsa", &[1, 0, 1], &[0x7f; 257]]), &strings(&[b"rsa-sha2-256", &[1; 257]])),
        bind(
            &strings(&[b"ecdsa-sha2-nistp256", b"nistp256", &[4; 65]]),
            &strings(&[b"ecdsa-sha2-nistp256", &strings(&[&[1; 32], &[1; 32]])]),
        ),
        sign_request(&key, &login, 0),
        sign_request(&key, &to_sign, 4),
    ]
}
