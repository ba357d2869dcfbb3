use base64ct::{Base64, Encoding};
use hmac::{Hmac, KeyInit, Mac};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{PrivateKey, certificate};

use super::*;

fn private(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

fn key(seed: u8) -> KeyData {
    private(seed).public_key().key_data().clone()
}

fn written(seed: u8) -> String {
    private(seed).public_key().to_openssh().unwrap()
}

fn hashed(name: &str) -> String {
    let salt = [7; 20];
    let hash = Hmac::<sha1::Sha1>::new_from_slice(&salt).unwrap().chain_update(name).finalize().into_bytes();
    format!("|1|{}|{}", Base64::encode_string(&salt), Base64::encode_string(&hash))
}

fn named(name: &str) -> Identity {
    Identity::Named(name.into())
}

#[test]
fn an_answer_holds_only_the_name_that_was_asked() {
    let known = format!(
        "# a.test no key\nsecret.test,A.test t one a comment\n{} t two\n[a.test]:22022 t three\n*.test,!a.test t four\n\
         @cert-authority *.test t five\n@revoked * t six\n@future a.test t seven\nbroken\n",
        hashed("a.test")
    );
    let expected = ["@revoked a.test t six", "a.test t one", "a.test t two", "@cert-authority a.test t five"];
    assert_eq!(lines_for(&known, "a.test"), expected);
    assert_eq!(lines_for(&known, "[a.test]:22022")[1..], ["[a.test]:22022 t three"]);
    for hostile in ["", "*", "a,b", "a b", "a\nb", "!a", "|1|a", "@revoked", &"a".repeat(300)] {
        assert_eq!(plain_name(hostile), None, "{hostile:?}");
    }
}

#[test]
fn a_hint_cannot_choose_the_name() {
    let known =
        format!("{} {}\n*.test {}\n{} {}\n", hashed("a.test"), written(1), written(2), hashed("b.test"), written(3));
    let hints = ["b.test".to_owned(), "a.test".to_owned()];
    assert_eq!(identity_in(&known, &key(1), &hints), named("a.test"));
    assert_eq!(identity_in(&known, &key(1), &hints[..1]), Identity::Unknown);
    assert_eq!(identity_in(&known, &key(2), &hints), named("*.test"));
    assert_eq!(identity_in(&known, &key(4), &hints), Identity::Unknown);
}

#[test]
fn a_certificate_names_only_what_its_authority_may_vouch_for() {
    let certify = |principal: &str, kind, valid_before| {
        let mut builder = certificate::Builder::new([0; 16], key(1), 0, valid_before).unwrap();
        builder.cert_type(kind).unwrap().valid_principal(principal).unwrap();
        KeyData::from(builder.sign(&private(9)).unwrap())
    };
    let known = format!("@cert-authority *.test {}\n", written(9));
    let good = certify("a.test", CertType::Host, u64::MAX);
    assert_eq!(identity_in(&known, &good, &["b.test".into()]), named("a.test"));
    assert_eq!(identity_in(&format!("{known}@revoked * {}", written(9)), &good, &[]), Identity::Revoked);
    for bad in [
        certify("github.com", CertType::Host, u64::MAX),
        certify("a.test", CertType::User, u64::MAX),
        certify("a.test", CertType::Host, 1),
        key(9),
    ] {
        assert_eq!(identity_in(&known, &bad, &[]), Identity::Unknown);
    }
}

#[test]
fn the_ssh_config_suggests_names() {
    let names = configured_names("Host w *\n  HostName=Git.test\n\tPort 2222\n  User me\n");
    assert_eq!(names, ["git.test", "w", "[git.test]:2222", "[w]:2222"]);
}

fn slow_glob(pattern: &[u8], name: &[u8]) -> bool {
    match pattern {
        [] => name.is_empty(),
        [b'*', rest @ ..] => (0..=name.len()).any(|skipped| slow_glob(rest, &name[skipped..])),
        [first, rest @ ..] => name.first().is_some_and(|c| *first == b'?' || first == c) && slow_glob(rest, &name[1..]),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn patterns_match_as_defined(pattern in "[ab*?]{0,7}", name in "[ab]{0,8}") {
        prop_assert_eq!(crate::host::ssh_config::glob(&pattern, &name), slow_glob(pattern.as_bytes(), name.as_bytes()));
    }

    #[test]
    fn no_file_puts_another_name_into_an_answer(
        known in r"((@revoked |@cert-authority |#|\|1\|)?[ab*?!,|=é]{0,5}( [tk]{0,2}){0,3}\r?\n){0,8}",
        name in "[ab]{1,3}",
    ) {
        for line in lines_for(&known, &name) {
            let words: Vec<&str> = line.split(' ').skip_while(|word| word.starts_with('@')).collect();
            prop_assert_eq!((words[0], words.len()), (name.as_str(), 3));
        }
    }
}
