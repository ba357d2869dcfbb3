//! Private keys as other programs write them: OpenSSH, PEM and PKCS#8, encrypted or not.

use base64ct::{Base64, Encoding};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, PrivateKey};
use zeroize::Zeroizing;

use crate::error::{Error, Result};
use crate::text;

const MIN_RSA_BITS: u32 = 2048;
const OPENSSH: &str = "OPENSSH PRIVATE KEY";
const ENCRYPTED_PKCS8: &str = "ENCRYPTED PRIVATE KEY";
const USE_A_NEW_KEY: &str = "make a new one with `litterbox keys generate KEY`";

/// The first private key in a text, not yet decrypted.
pub struct Encoded {
    label: String,
    /// The cipher and IV of OpenSSL's traditional encryption.
    dek_info: Option<String>,
    body: Zeroizing<Vec<u8>>,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("the key is damaged, or of a kind that is not supported ({cause})"))
        .hint("copy the whole file again; Ed25519, ECDSA (NIST curves) and RSA keys work")
}

fn unusual(what: impl std::fmt::Display) -> Error {
    Error::new(format!("the key has a form that Litterbox cannot read ({what})"))
        .hint("if ssh can use it, convert a copy with `ssh-keygen -p -f COPY`, and import that")
}

/// Whether it is one complete DER value, which a cut file or a wrong passphrase does not give.
fn is_whole(der: &[u8]) -> bool {
    der.starts_with(&[0x30]) && <pkcs8::der::AnyRef as pkcs8::der::Decode>::from_der(der).is_ok()
}

fn unreadable(der: &[u8], cause: impl std::fmt::Display) -> Error {
    if is_whole(der) { unusual(cause) } else { damaged(cause) }
}

fn too_weak(what: &str) -> Error {
    Error::new(format!("{what} is too weak")).hint(USE_A_NEW_KEY)
}

fn not_private(text: &str) -> Error {
    let is_public = text.contains("PUBLIC KEY") || text.split_whitespace().any(|word| word.starts_with("AAAA"));
    if text.contains("PuTTY-User-Key-File") {
        Error::new("this is a PuTTY key").hint("convert it with `puttygen FILE -O private-openssh -o NEW`")
    } else if text.contains("-cert-v01@openssh.com") || text.contains("BEGIN CERTIFICATE") {
        Error::new("this is a certificate, not a private key").hint("give the private key's file")
    } else if is_public {
        Error::new("this is a public key, not a private one")
            .hint("give the file without `.pub`, or add --from-agent if your agent holds the key")
    } else {
        Error::new("there is no private key in it").hint("give an OpenSSH, PEM or PKCS#8 file")
    }
}

pub fn ensure_strong(key: &KeyData) -> Result<()> {
    match key.rsa().map(|rsa| rsa.key_size()) {
        Some(bits) if bits < MIN_RSA_BITS => Err(too_weak(&format!("an RSA key of {bits} bits"))),
        _ if key.algorithm() == Algorithm::Dsa => Err(too_weak("a DSA key")),
        _ => Ok(()),
    }
}

fn ensure_usable(key: &KeyData) -> Result<()> {
    match key.algorithm() {
        Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256 => Err(Error::new("this key lives in a FIDO token")
            .hint("load it with `ssh-add`, then run `litterbox keys import KEY --from-agent`")),
        Algorithm::Ed25519 | Algorithm::Ecdsa { .. } | Algorithm::Rsa { .. } | Algorithm::Dsa => ensure_strong(key),
        other => Err(damaged(text::line(other.as_str(), 80))),
    }
}

impl Encoded {
    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = text.split(['\n', '\r']).map(str::trim);
        let private_label = |line: &str| {
            let label = line.strip_prefix("-----BEGIN ")?.strip_suffix("-----")?;
            label.ends_with("PRIVATE KEY").then(|| label.to_owned())
        };
        let label = lines.find_map(private_label).ok_or_else(|| not_private(text))?;
        if label == "DSA PRIVATE KEY" {
            return Err(too_weak("a DSA key"));
        }
        let (mut base64, mut dek_info) = (Zeroizing::new(String::with_capacity(text.len())), None);
        for line in lines.take_while(|line| !line.starts_with("-----END ")) {
            match line.split_once(':') {
                Some(("DEK-Info", value)) => dek_info = Some(value.trim().to_owned()),
                Some(_) => {}
                None => base64.push_str(line),
            }
        }
        let encoded = Self { label, dek_info, body: Zeroizing::new(Base64::decode_vec(&base64).map_err(damaged)?) };
        if encoded.label == OPENSSH {
            // The public half is in the clear, so nobody types a passphrase for a key that is then refused.
            ensure_usable(encoded.openssh()?.public_key().key_data())?;
        }
        Ok(encoded)
    }

    fn openssh(&self) -> Result<PrivateKey> {
        PrivateKey::from_bytes(&self.body).map_err(damaged)
    }

    /// As it is, and so perhaps encrypted. `None` where even the public half needs the passphrase.
    pub fn unopened(&self) -> Result<Option<PrivateKey>> {
        match self.label.as_str() {
            OPENSSH => self.openssh().map(Some),
            _ if self.is_encrypted() => Ok(None),
            _ => self.open(""),
        }
    }

    pub fn is_encrypted(&self) -> bool {
        match self.label.as_str() {
            OPENSSH => self.openssh().is_ok_and(|key| key.is_encrypted()),
            label => label == ENCRYPTED_PKCS8 || self.dek_info.is_some(),
        }
    }

    /// `None` if the passphrase is wrong. A key that is not encrypted ignores it.
    pub fn open(&self, passphrase: &str) -> Result<Option<PrivateKey>> {
        let private = match (self.label.as_str(), &self.dek_info) {
            (OPENSSH, _) if self.is_encrypted() => self.openssh()?.decrypt(passphrase).ok(),
            (OPENSSH, _) => Some(self.openssh()?),
            (ENCRYPTED_PKCS8, _) => decrypt_pkcs8(&self.body, passphrase.as_bytes())?,
            (label, Some(dek_info)) => decrypt_traditional(dek_info, &self.body, passphrase)?
                .filter(|der| is_whole(der))
                .map(|der| plain(label, &der))
                .transpose()?,
            (label, None) => Some(plain(label, &self.body)?),
        };
        private.iter().try_for_each(|private| ensure_usable(private.public_key().key_data()))?;
        Ok(private)
    }
}

fn plain(label: &str, der: &[u8]) -> Result<PrivateKey> {
    let base64 = Zeroizing::new(Base64::encode_string(der));
    let pem = Zeroizing::new(["-----BEGIN ", label, "-----\n", &base64, "\n-----END ", label, "-----\n"].concat());
    russh::keys::decode_secret_key(&pem, None).map_err(|cause| unreadable(der, cause))
}

/// Opens an encrypted PKCS#8 key in DER. `None` if the passphrase is wrong.
pub fn decrypt_pkcs8(der: &[u8], passphrase: &[u8]) -> Result<Option<PrivateKey>> {
    use pkcs8::pkcs5::Error::{DecryptFailed, EncryptFailed};
    let encrypted = pkcs8::EncryptedPrivateKeyInfoRef::try_from(der).map_err(|cause| unreadable(der, cause))?;
    match encrypted.decrypt(passphrase) {
        Ok(document) => plain("PRIVATE KEY", document.as_bytes()).map(Some),
        Err(pkcs8::Error::EncryptedPrivateKey(DecryptFailed | EncryptFailed) | pkcs8::Error::Asn1(_)) => Ok(None),
        Err(cause) => Err(unusual(cause)),
    }
}

/// RFC 1423, with OpenSSL's derivation of the cipher's key.
fn decrypt_traditional(dek_info: &str, body: &[u8], passphrase: &str) -> Result<Option<Zeroizing<Vec<u8>>>> {
    fn cbc<C: BlockCipherDecrypt + KeyInit>(material: &[u8], iv: &[u8], body: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let mut buffer = Zeroizing::new(body.to_vec());
        let cipher = cbc::Decryptor::<C>::new_from_slices(material.get(..C::key_size())?, iv).ok()?;
        let length = cipher.decrypt_padded::<Pkcs7>(&mut buffer).ok()?.len();
        buffer.truncate(length);
        Some(buffer)
    }
    let (cipher, iv) = dek_info.split_once(',').unwrap_or((dek_info, ""));
    let byte_at = |at| u8::from_str_radix(iv.get(at..at + 2)?, 16).ok();
    let iv: Vec<u8> = (0..iv.len()).step_by(2).map(byte_at).collect::<Option<_>>().unwrap_or_default();
    let salt = iv.get(..8).ok_or_else(|| damaged("its DEK-Info line has no IV"))?;
    let mut material = Zeroizing::new(Vec::with_capacity(32));
    for _ in 0..2 {
        let input = Zeroizing::new([&material, passphrase.as_bytes(), salt].concat());
        material.extend(md5::compute(&*input).0);
    }
    Ok(match cipher {
        "AES-128-CBC" => cbc::<aes::Aes128>(&material, &iv, body),
        "AES-192-CBC" => cbc::<aes::Aes192>(&material, &iv, body),
        "AES-256-CBC" => cbc::<aes::Aes256>(&material, &iv, body),
        "DES-EDE3-CBC" => cbc::<des::TdesEde3>(&material, &iv, body),
        other => return Err(unusual(format_args!("its cipher is {}", text::line(other, 40)))),
    })
}
