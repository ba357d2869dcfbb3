//! `litterbox keys import`

use std::path::{Path, PathBuf};

use ssh_key::{Certificate, PublicKey};
use zeroize::Zeroizing;

use super::protection::{Protection, until_right};
use crate::cli::{block_on, output};
use crate::error::{Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::keys::decode::{self, Encoded};
use crate::keys::upstream::{self, Identity};
use crate::keys::{self, extras};
use crate::name::KeyName;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    key: String,
    /// A private key, with its certificate in FILE-cert.pub; or a new certificate for KEY.
    /// With --from-agent: the key's .pub file, fingerprint or comment
    #[arg(required_unless_present = "from_agent")]
    file: Option<PathBuf>,
    /// Leave the key in the agent at SSH_AUTH_SOCK, and relay to it
    #[arg(long, conflicts_with_all = ["no_passphrase", "passphrase_stdin"])]
    from_agent: bool,
    #[command(flatten)]
    protection: Protection,
}

pub fn run(paths: &Paths, Args { key, file, from_agent, protection }: Args) -> Result<()> {
    let key: KeyName = key.parse()?;
    let certificate = match file.as_deref() {
        Some(file) if !from_agent => {
            let text = read(file)?.ok_or_else(|| Error::new(format!("there is no file {}", file.display())))?;
            if let (Ok(certificate), Ok(())) =
                (Certificate::from_openssh(text.trim()), keys::ensure_exists(paths, &key))
            {
                extras::set_certificate(paths, &key, &certificate).map_err(about(file))?;
                output::message(format!("Key {key} now has this certificate."));
                return Ok(());
            }
            from_file(paths, &key, file, &text, &protection)?
        }
        wanted => from_own_agent(paths, &key, wanted)?,
    };
    let with = if certificate.is_some() { " with its certificate" } else { "" };
    output::message(format!("Imported key {key}{with}. Let a box use it with `litterbox keys attach {key} NAME`."));
    output::result(keys::describe(paths, &key)?.line()?)
}

fn about(file: &Path) -> impl Fn(Error) -> Error {
    move |error| error.within(file.display())
}

fn read(file: &Path) -> Result<Option<Zeroizing<String>>> {
    let bytes = file::read(file, keys::MAX_KEY_FILE_BYTES)?.map(Zeroizing::new);
    // Only what surrounds the key can be in another encoding.
    let decode = |bytes: &[u8]| text::decode(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes).into_owned());
    Ok(bytes.map(|bytes| Zeroizing::new(decode(&bytes))))
}

fn from_file(paths: &Paths, key: &KeyName, file: &Path, text: &str, flags: &Protection) -> Result<Option<Certificate>> {
    keys::ensure_unused(paths, key)?;
    let encoded = Encoded::parse(text).map_err(about(file))?;
    let open = |passphrase: &str| encoded.open(passphrase).map_err(about(file));
    let (private, old) = match encoded.is_encrypted() {
        true => until_right(paths, flags, &file.display().to_string(), open).map(|(key, old)| (key, Some(old)))?,
        false => (open("")?.ok_or_else(|| Error::new("the key needs a passphrase"))?, None),
    };
    let beside = keys::certificate_beside(file);
    let check = |text: Zeroizing<String>| {
        let certificate = Certificate::from_openssh(text.trim()).map_err(|_| Error::new("this is no certificate"))?;
        extras::ensure_certifies(&certificate, private.public_key().key_data()).map(|()| certificate)
    };
    let certificate = read(&beside)?.map(check).transpose();
    let certificate = certificate.map_err(|error| about(&beside)(error).hint("replace it, or move it away"))?;
    let passphrase = match old {
        Some(old) if !flags.no_passphrase => Some(old),
        _ => flags.new_passphrase(paths, &format!("key {key}"))?,
    };
    let public = private.public_key().key_data();
    certificate.iter().try_for_each(|it| extras::prepare_certificate(paths, key, it, public))?;
    keys::add(paths, key, private, passphrase.as_ref())?;
    Ok(certificate)
}

fn from_own_agent(paths: &Paths, key: &KeyName, wanted: Option<&Path>) -> Result<Option<Certificate>> {
    keys::ensure_unused(paths, key)?;
    let socket = std::env::var_os("SSH_AUTH_SOCK").and_then(|socket| std::path::absolute(socket).ok());
    let socket = socket.ok_or_else(|| Error::new("SSH_AUTH_SOCK is not set").hint("start your SSH agent first"))?;
    let Identity { public, certificate } = choose(block_on(upstream::identities(&socket))?, wanted)?;
    decode::ensure_strong(public.key_data())?;
    certificate.iter().try_for_each(|it| extras::prepare_certificate(paths, key, it, public.key_data()))?;
    keys::add_from_agent(paths, key, &public, socket)?;
    Ok(certificate)
}

fn choose(mut held: Vec<Identity>, wanted: Option<&Path>) -> Result<Identity> {
    if held.is_empty() {
        return Err(Error::new("your SSH agent holds no key").hint("load one with `ssh-add`"));
    }
    let comment = |public: &PublicKey| text::line(public.comment().as_str_lossy(), 80);
    let choices: Vec<String> =
        held.iter().map(|held| format!("{} ({})", keys::fingerprint(&held.public), comment(&held.public))).collect();
    if let Some(wanted) = wanted {
        let in_file = read(wanted).ok().flatten().and_then(|text| PublicKey::from_openssh(text.trim()).ok());
        held.retain(|Identity { public, .. }| match &in_file {
            Some(in_file) => in_file.key_data() == public.key_data(),
            None => [keys::fingerprint(public), comment(public)].iter().any(|name| wanted == Path::new(name)),
        });
    }
    let cause = if held.is_empty() { "your SSH agent holds no such key" } else { "your SSH agent holds several keys" };
    held.pop()
        .filter(|_| held.is_empty())
        .ok_or_else(|| Error::new(cause).hint(format!("after KEY, give one of {}", choices.join(", "))))
}
