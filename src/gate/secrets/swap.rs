//! Puts real values into the headers of one request.
//!
//! Reads hostile input: the headers come from the box.

use base64ct::{Base64, Encoding};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use zeroize::Zeroizing;

use super::record::Secret;
use super::scrub::Scrubber;
use super::value::Value;
use crate::error::{Context, Result};

pub struct Loaded {
    pub variable: String,
    pub secret: Secret,
    pub value: Value,
}

/// Returns the variables that were used, and the scrubber for the response.
pub fn apply(headers: &mut HeaderMap, secrets: &[Loaded]) -> Result<(Vec<String>, Scrubber)> {
    let (mut used, mut scrubber) = (Vec::new(), Scrubber::default());
    secrets.iter().for_each(|it| scrubber.add(&it.value, &it.secret.placeholder));
    for (name, header) in headers.iter_mut() {
        let Ok(sent) = header.to_str() else { continue };
        let basic = sent.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let basic = basic.map(|(_, token)| token.trim());
        let login = basic.and_then(|token| String::from_utf8(Base64::decode_vec(token).ok()?).ok());
        let plain = login.as_deref().unwrap_or(sent);
        let may_carry = |it: &&Loaded| name == AUTHORIZATION || it.secret.headers.iter().any(|named| name == &**named);
        let mut real = Zeroizing::new(plain.to_owned());
        for it in secrets.iter().filter(may_carry).filter(|it| plain.contains(&it.secret.placeholder)) {
            // Once, so that a header cannot be made to swell.
            real = real.replacen(&it.secret.placeholder, &it.value, 1).into();
            used.push(it.variable.clone());
        }
        if *real == plain {
            continue;
        }
        if let (Some(token), Some(_)) = (basic, &login) {
            let encoded = Zeroizing::new(Base64::encode_string(real.as_bytes()));
            scrubber.add_exact(encoded.as_bytes(), token.as_bytes());
            real = format!("Basic {}", *encoded).into();
        }
        *header = HeaderValue::from_bytes(real.as_bytes()).context("the secret cannot go in a header")?;
    }
    used.sort();
    used.dedup();
    Ok((used, scrubber))
}
