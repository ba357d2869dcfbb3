//! Takes real values out of what a server sends, however it is cut into pieces.
//!
//! Reads hostile input: a box can often make the server say what it likes.

use base64ct::{Base64Unpadded, Base64UrlUnpadded, Encoding};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use zeroize::Zeroizing;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// A shorter piece of Base64 would turn up by chance.
const MIN_ENCODED_BYTES: usize = 6;

#[derive(Clone)]
pub struct Scrubber {
    /// Each text to find, longest first, with its replacement.
    rules: Vec<(Zeroizing<Vec<u8>>, Vec<u8>)>,
    starts: [bool; 256],
    /// The bytes that tokens are made of.
    in_token: [bool; 256],
    held: Vec<u8>,
}

impl Default for Scrubber {
    fn default() -> Self {
        let in_token =
            std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric() || b"-_.~+/=%".contains(&(byte as u8)));
        Self { rules: Vec::new(), starts: [false; 256], in_token, held: Vec::new() }
    }
}

impl Scrubber {
    pub fn add_exact(&mut self, real: &[u8], shown: &[u8]) {
        let Some(&first) = real.first() else { return };
        self.starts[usize::from(first)] = true;
        real.iter().for_each(|&byte| self.in_token[usize::from(byte)] = true);
        if !self.rules.iter().any(|(known, _)| **known == real) {
            let at = self.rules.partition_point(|(known, _)| known.len() >= real.len());
            self.rules.insert(at, (real.to_vec().into(), shown.to_vec()));
        }
    }

    /// The value as it is, and as URLs, JSON and Base64 spell it.
    pub fn add(&mut self, value: &str, placeholder: &str) {
        let json = value.replace('\\', r"\\").replace('"', "\\\"");
        for form in [value.to_owned(), utf8_percent_encode(value, RESERVED).to_string(), json.replace('/', r"\/"), json]
        {
            self.add_exact(Zeroizing::new(form).as_bytes(), placeholder.as_bytes());
        }
        let alphabets = [Base64Unpadded::encode_string, Base64UrlUnpadded::encode_string];
        for (offset, encode) in (0..3).flat_map(|offset| alphabets.map(|encode| (offset, encode))) {
            let shifted = Zeroizing::new([&[0; 2][..offset], value.as_bytes()].concat());
            let encoded = Zeroizing::new(encode(&shifted));
            // The characters at both ends also depend on the value's neighbours.
            let core = encoded.get((offset * 8).div_ceil(6)..shifted.len() * 8 / 6).unwrap_or_default();
            if core.len() >= MIN_ENCODED_BYTES {
                self.add_exact(core.as_bytes(), &vec![b'A'; core.len()]);
            }
        }
    }

    /// The most bytes that one spelling of a value has.
    pub fn longest(&self) -> usize {
        self.rules.first().map_or(0, |(longest, _)| longest.len())
    }

    /// For a part of a body, in which every byte must keep its place.
    #[must_use]
    pub fn for_a_part(mut self) -> Self {
        self.rules.iter_mut().for_each(|(real, shown)| *shown = vec![b'*'; real.len()]);
        self
    }

    /// Scrubs up to `until`, or past it to finish a match. Returns how far it got.
    fn replace(&self, text: &[u8], until: usize) -> (Vec<u8>, usize) {
        let (mut clean, mut copied, mut at) = (Vec::with_capacity(until), 0, 0);
        while at < until {
            if self.starts[usize::from(text[at])]
                && let Some((real, shown)) = self.rules.iter().find(|(real, _)| text[at..].starts_with(real))
            {
                clean.extend_from_slice(&text[copied..at]);
                clean.extend_from_slice(shown);
                at += real.len();
                copied = at;
            } else {
                at += 1;
            }
        }
        clean.extend_from_slice(&text[copied..at]);
        (clean, at)
    }

    pub fn whole(&self, text: &[u8]) -> Vec<u8> {
        self.replace(text, text.len()).0
    }

    /// For header names, which arrive in lower case.
    pub fn finds_in_any_case(&self, text: &[u8]) -> bool {
        self.rules.iter().any(|(real, _)| text.windows(real.len()).any(|part| part.eq_ignore_ascii_case(real)))
    }

    /// Holds back any unfinished token. Holding only a true start of a value would let a box guess it byte by byte.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(piece);
        let most = self.longest().saturating_sub(1);
        let open = self.held.iter().rev().take(most).take_while(|&&byte| self.in_token[usize::from(byte)]).count();
        let (clean, used) = self.replace(&self.held, self.held.len() - open);
        self.held.drain(..used);
        clean
    }

    pub fn finish(&mut self) -> Vec<u8> {
        let rest = std::mem::take(&mut self.held);
        self.whole(&rest)
    }
}

#[cfg(test)]
mod tests {
    use base64ct::Base64;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn scrubber(value: &str) -> Scrubber {
        let mut scrubber = Scrubber::default();
        scrubber.add(value, "\u{1}");
        scrubber
    }

    #[test]
    fn events_pass_at_once_and_a_right_guess_waits_like_a_wrong_one() {
        assert_eq!(scrubber("sk-secret").push(b"data: sk-s\n\n"), b"data: sk-s\n\n");
        assert_eq!(scrubber("sk-secret").push(b"a sk-s"), b"a ");
        assert_eq!(scrubber("sk-secret").push(b"a sk-x"), b"a ");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_cut_lets_a_value_through(value in "[ab/ ]{2,12}", around in prop::collection::vec("[ab/ \n]{0,20}", 2..5), size in 1..20_usize) {
            let (text, mut scrubber) = (around.join(&value), scrubber(&value));
            let mut clean: Vec<u8> = text.as_bytes().chunks(size).flat_map(|piece| scrubber.push(piece)).collect();
            clean.extend(scrubber.finish());
            prop_assert_eq!(clean, text.replace(&value, "\u{1}").into_bytes());
        }

        #[test]
        fn base64_hides_no_value(value in "[!-~]{12,40}", before in ".{0,7}", after in ".{0,7}") {
            let clean = scrubber(&value).whole(Base64::encode_string(format!("{before}{value}{after}").as_bytes()).as_bytes());
            prop_assert!(!String::from_utf8_lossy(&Base64::decode_vec(str::from_utf8(&clean).unwrap()).unwrap()).contains(&value[1..9]));
        }

        #[test]
        fn other_bytes_are_untouched(bytes in prop::collection::vec(any::<u8>(), 0..300), size in 1..50_usize) {
            let mut scrubber = scrubber("sk-secret-value");
            let clean: Vec<u8> = bytes.chunks(size).flat_map(|piece| scrubber.push(piece)).collect();
            prop_assert_eq!([clean, scrubber.finish()].concat(), bytes);
        }
    }
}
