//! Lets a box ask for a part of a body, and never for a part of a secret.
//!
//! Reads hostile input from both sides. The server is asked for a margin on both sides of the range, so that a value
//! which reaches into the range is seen whole.

use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use hyper::{Response, StatusCode};

use crate::error::{Error, Result};

/// What the box has asked for. The last byte counts.
#[derive(Debug, Clone, Copy)]
pub enum Wanted {
    Span { first: u64, last: u64 },
    Tail(u64),
}

/// The part of the server's body that the box gets.
#[derive(Debug, PartialEq)]
pub struct Cut {
    pub skip: u64,
    /// With none, the range lies past the end.
    pub length: u64,
    pub content_range: String,
}

/// Replaces the `Range` header. One that names several ranges is dropped, as a server may do too.
pub fn widen(headers: &mut HeaderMap, margin: u64) -> Option<Wanted> {
    let asked = headers.remove(RANGE)?;
    let (wanted, wider) = match asked.to_str().ok()?.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", length) => {
            let length: u64 = length.parse().ok()?;
            (Wanted::Tail(length), format!("-{}", length.checked_add(margin)?))
        }
        (first, "") => {
            let first: u64 = first.parse().ok()?;
            (Wanted::Span { first, last: u64::MAX }, format!("{}-", first.saturating_sub(margin)))
        }
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then_some(())?;
            (Wanted::Span { first, last }, format!("{}-{}", first.saturating_sub(margin), last.checked_add(margin)?))
        }
    };
    headers.insert(RANGE, HeaderValue::try_from(format!("bytes={wider}")).ok()?);
    Some(wanted)
}

/// For a 200 in reply to a range. Some servers send their part under that status. Others send the whole body, of which
/// the box still gets its part if it has set no condition.
pub fn mark_as_part<B>(response: &mut Response<B>, is_unconditional: bool) {
    if response.status() != StatusCode::OK {
        return;
    }
    let headers = response.headers();
    let whole = || {
        let length: u64 = headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()?;
        HeaderValue::try_from(format!("bytes 0-{}/{length}", length.checked_sub(1)?)).ok()
    };
    let may_cut_whole = is_unconditional && !headers.contains_key(CONTENT_ENCODING);
    if let Some(sent) = headers.get(CONTENT_RANGE).cloned().or_else(|| whole().filter(|_| may_cut_whole)) {
        response.headers_mut().insert(CONTENT_RANGE, sent);
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    }
}

pub fn cut(headers: &HeaderMap, wanted: Option<Wanted>, margin: u64) -> Result<Cut> {
    let cut = || {
        let (span, total) = headers.get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?.split_once('/')?;
        let (sent_first, sent_last) = span.split_once('-')?;
        let (sent_first, sent_last, total): (u64, u64, u64) =
            (sent_first.parse().ok()?, sent_last.parse().ok()?, total.parse().ok()?);
        let (first, last) = match wanted? {
            Wanted::Span { first, last } => (first, last),
            Wanted::Tail(length) => (total.saturating_sub(length), u64::MAX),
        };
        if first >= total {
            return Some(Cut { skip: 0, length: 0, content_range: format!("bytes */{total}") });
        }
        // A server may send less than was asked for.
        let last = last.min(if sent_last == total - 1 { sent_last } else { sent_last.checked_sub(margin)? });
        (sent_first <= first.saturating_sub(margin) && first <= last && last < total).then(|| Cut {
            skip: first - sent_first,
            length: last - first + 1,
            content_range: format!("bytes {first}-{last}/{total}"),
        })
    };
    cut().ok_or_else(|| Error::new("the server sent a part that cannot be searched for the secret"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bytes_with_a_margin_on_both_sides_are_passed_on() {
        for (asked, wider, sent, passed) in [
            ("0-9", "0-19", "0-19/100", Some((0, 10))),
            ("50-", "40-", "40-99/100", Some((10, 50))),
            ("50-", "40-", "40-79/100", Some((10, 20))),
            ("-5", "-15", "85-99/100", Some((10, 5))),
            ("100-", "90-", "90-99/100", Some((0, 0))),
            ("50-51", "40-61", "50-51/100", None),
            ("50-51", "40-61", "45-61/100", None),
            ("50-51", "40-61", "40-61/*", None),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(RANGE, format!("bytes={asked}").try_into().unwrap());
            headers.insert(CONTENT_RANGE, format!("bytes {sent}").try_into().unwrap());
            let wanted = widen(&mut headers, 10);
            assert_eq!(headers[RANGE], format!("bytes={wider}"));
            assert_eq!(cut(&headers, wanted, 10).ok().map(|it| (it.skip, it.length)), passed, "{asked} {sent}");
        }
    }
}
