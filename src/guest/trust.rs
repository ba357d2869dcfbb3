//! Makes a command trust the authorities of the box's gates, besides all that it trusted before.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::sync::Mutex;

use base64ct::{Base64, Encoding};
use sha1::{Digest, Sha1};

use super::account::has_root;
use super::prepare::{read, write};
use crate::protocol::layout::{AUTHORITY_VARIABLE, CA_BUNDLE_VARIABLES, SYSTEM_BUNDLES, TRUST};

/// Their programs bring certificates of their own, which a bundle with only ours would displace.
const NEED_A_FULL_BUNDLE: [&str; 2] = ["REQUESTS_CA_BUNDLE", "PIP_CERT"];
/// What has been added to the system's store.
const IN_STORE: &str = "/etc/litterbox-authority.pem";
/// From these a system makes its bundle anew, and p11-kit reads the last three itself.
const ANCHORS: [&str; 4] = [
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
    "/etc/pki/trust/anchors",
    "/etc/ca-certificates/trust-source/anchors",
];
const NPM_BUNDLE: &str = "NPM_CONFIG_CAFILE";
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// For the programs that read no variable. It takes the place of the authority before it, and an empty one removes that.
pub fn put_in_system_store(authority: &str) -> io::Result<()> {
    // Without root, only the bundles can change: they are links to where the guest writes.
    let in_store = if has_root() { IN_STORE.to_owned() } else { format!("{TRUST}/in-store.pem") };
    let before = read(&in_store)?;
    if before == authority {
        return Ok(());
    }
    let bundles: BTreeSet<_> = SYSTEM_BUNDLES.iter().flat_map(std::fs::canonicalize).collect();
    for bundle in bundles.iter().filter_map(|path| path.to_str()) {
        let others = read(bundle)?.replace(&before, "");
        write(bundle, &format!("{others}{}{authority}", if others.ends_with('\n') { "" } else { "\n" }), 0o644)?;
    }
    let anchors = ANCHORS
        .iter()
        .filter(|directory| has_root() && Path::new(directory).is_dir())
        .map(|it| format!("{it}/litterbox.crt"));
    let set = |path: String| {
        if authority.is_empty() { std::fs::remove_file(path).or(Ok(())) } else { write(&path, authority, 0o644) }
    };
    anchors.chain([in_store]).try_for_each(set)
}

pub fn add_authority(env: &mut BTreeMap<OsString, OsString>) -> io::Result<()> {
    static WRITING: Mutex<()> = Mutex::new(());
    let Some(authority) = env.remove(OsStr::new(AUTHORITY_VARIABLE)) else { return Ok(()) };
    let _one_at_a_time = WRITING.lock();
    // The variables below work without it, as in an image whose store is read-only.
    let _ = put_in_system_store(&authority.to_string_lossy());
    let system = SYSTEM_BUNDLES.into_iter().find(|path| Path::new(path).is_file());
    let mut bundles = BTreeMap::new();
    // With a `cafile` in its settings, npm trusts nothing else.
    let npmrc = env
        .get(OsStr::new("HOME"))
        .and_then(|home| read(&format!("{}/.npmrc", home.display())).ok())
        .unwrap_or_default();
    if let Some((_, path)) =
        npmrc.lines().filter_map(|line| line.split_once('=')).rfind(|(key, _)| key.trim() == "cafile")
    {
        env.entry(NPM_BUNDLE.into()).or_insert(path.trim().trim_matches('"').into());
    }
    for variable in
        CA_BUNDLE_VARIABLES.into_iter().chain(env.contains_key(OsStr::new(NPM_BUNDLE)).then_some(NPM_BUNDLE))
    {
        let chosen = env.get(OsStr::new(variable)).and_then(|path| path.to_str());
        let base = chosen.filter(|path| Path::new(path).is_file()).or(system).unwrap_or_default().to_owned();
        if base.is_empty() && NEED_A_FULL_BUNDLE.contains(&variable) {
            continue;
        }
        let path = format!("{TRUST}/with{}.pem", base.replace('/', "-"));
        if !bundles.contains_key(&path) {
            let bundle = format!("{}\n{}", read(&base)?, authority.display());
            write(&path, &bundle, 0o644)?;
            bundles.insert(path.clone(), bundle);
        }
        env.insert(variable.into(), path.into());
    }
    // Java announces these options at every start, so only a box with Java gets them.
    let has_java = |path: &OsString| std::env::split_paths(path).any(|directory| directory.join("java").exists());
    if system.is_some() && env.get(OsStr::new("PATH")).is_some_and(has_java) {
        let path = format!("{TRUST}/java.jks");
        let store = java_store(&bundles.into_values().collect::<String>());
        write(&path, &store.into_iter().map(char::from).collect::<String>(), 0o644)?;
        let own = env.get(OsStr::new(JAVA_OPTIONS)).cloned().unwrap_or_default();
        env.insert(JAVA_OPTIONS.into(), format!("-Djavax.net.ssl.trustStore={path} {}", own.display()).into());
    }
    Ok(())
}

/// The certificates as a JKS file, with Java's usual password.
fn java_store(pem: &str) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_CERTIFICATE: u32 = 2;
    let bodies = pem.split("-----BEGIN CERTIFICATE-----").skip(1).filter_map(|rest| rest.split('-').next());
    let all: Vec<_> =
        bodies.flat_map(|body| Base64::decode_vec(&body.split_whitespace().collect::<String>())).collect();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [&MAGIC_AND_VERSION[..], &(all.len() as u32).to_be_bytes()].concat();
    for (alias, der) in all.iter().enumerate() {
        let (date, length) = ([0; 8], (der.len() as u32).to_be_bytes());
        let tag = TRUSTED_CERTIFICATE.to_be_bytes();
        store.extend([&tag[..], &text(&alias.to_string()), &date, &text("X.509"), &length, der].concat());
    }
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest = Sha1::digest([&password[..], b"Mighty Aphrodite", &store].concat());
    [&store[..], &digest].concat()
}
