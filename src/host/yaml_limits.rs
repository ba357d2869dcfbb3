//! Measures a YAML text before it is read into memory: a few aliases can spell gigabytes, and the scanner takes
//! quadratic time in the depth.
//!
//! Reads hostile input. It uses the parser beneath `serde_yaml`, so both see the same events.

use std::collections::HashMap;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::path::Path;

use libyaml_rs as yaml;

use crate::error::{Error, Result};

const MAX_DEPTH: usize = 64;
const MAX_EXPANDED_BYTES: u64 = 32 << 20;
/// About what a value takes in memory besides its text.
const BYTES_PER_VALUE: u64 = 100;

enum Event {
    Scalar { bytes: u64 },
    Open,
    Close,
    Alias,
}

/// Gives each event with the anchor that it sets or names. Stops at a syntax error, which the reader then reports.
#[allow(unsafe_code)]
fn for_each_event(text: &str, mut visit: impl FnMut(Event, Option<Vec<u8>>) -> Result<()>) -> Result<()> {
    let (mut parser, mut event) = (MaybeUninit::uninit(), MaybeUninit::<yaml::yaml_event_t>::uninit());
    let (parser, event, mut outcome) = (parser.as_mut_ptr(), event.as_mut_ptr(), Ok(()));
    // SAFETY: the parser stays in place and ends before `text` does. Each event is read as its type says, and freed.
    unsafe {
        if yaml::yaml_parser_initialize(parser).fail {
            return Err(Error::new("cannot start reading YAML"));
        }
        yaml::yaml_parser_set_encoding(parser, yaml::YAML_UTF8_ENCODING);
        yaml::yaml_parser_set_input_string(parser, text.as_ptr(), text.len() as u64);
        while outcome.is_ok() && !yaml::yaml_parser_parse(parser, event).fail {
            let (kind, data) = ((*event).type_, (*event).data);
            let length =
                |text: *mut u8| if text.is_null() { 0 } else { CStr::from_ptr(text.cast()).count_bytes() as u64 };
            let found = match kind {
                yaml::YAML_SCALAR_EVENT => {
                    Some((Event::Scalar { bytes: data.scalar.length }, data.scalar.anchor, data.scalar.tag))
                }
                yaml::YAML_SEQUENCE_START_EVENT => {
                    Some((Event::Open, data.sequence_start.anchor, data.sequence_start.tag))
                }
                yaml::YAML_MAPPING_START_EVENT => {
                    Some((Event::Open, data.mapping_start.anchor, data.mapping_start.tag))
                }
                yaml::YAML_SEQUENCE_END_EVENT | yaml::YAML_MAPPING_END_EVENT => {
                    Some((Event::Close, std::ptr::null_mut(), std::ptr::null_mut()))
                }
                yaml::YAML_ALIAS_EVENT => Some((Event::Alias, data.alias.anchor, std::ptr::null_mut())),
                _ => None,
            };
            if let Some((found, anchor, tag)) = found {
                let anchor = (!anchor.is_null()).then(|| CStr::from_ptr(anchor.cast()).to_bytes().to_vec());
                // A %TAG directive makes a short tag long.
                outcome = match found {
                    Event::Scalar { bytes } => visit(Event::Scalar { bytes: bytes + length(tag) }, anchor),
                    _ if tag.is_null() => visit(found, anchor),
                    _ => visit(found, anchor).and_then(|()| visit(Event::Scalar { bytes: length(tag) }, None)),
                };
            }
            yaml::yaml_event_delete(event);
            if kind == yaml::YAML_STREAM_END_EVENT {
                break;
            }
        }
        yaml::yaml_parser_delete(parser);
    }
    outcome
}

pub fn ensure_within(text: &str, path: &Path) -> Result<()> {
    let refusal = |why: String| Err(Error::new(format!("{}: {why}", path.display())).hint("simplify the file"));
    // Each open collection with its anchor, and the total at its start.
    let (mut open, mut anchors, mut total) = (Vec::new(), HashMap::new(), 0);
    for_each_event(text, |event, anchor| {
        // `serde_yaml` would then take later aliases for those of another anchor.
        if !matches!(event, Event::Alias) && anchor.as_ref().is_some_and(|anchor| anchors.contains_key(anchor)) {
            return refusal("it gives two values the same anchor".to_owned());
        }
        let before = total;
        total += BYTES_PER_VALUE;
        match event {
            Event::Scalar { bytes } => {
                total += bytes;
                anchors.extend(anchor.map(|anchor| (anchor, total - before)));
            }
            Event::Open => {
                // An alias inside its own value has no end.
                anchors.extend(anchor.clone().map(|anchor| (anchor, MAX_EXPANDED_BYTES)));
                open.push((anchor, before));
            }
            Event::Close => {
                if let Some((Some(anchor), start)) = open.pop() {
                    anchors.insert(anchor, total - start);
                }
            }
            Event::Alias => total += anchor.and_then(|anchor| anchors.get(&anchor).copied()).unwrap_or(0),
        }
        if open.len() > MAX_DEPTH {
            refusal(format!("its values nest deeper than the limit of {MAX_DEPTH}"))
        } else if total > MAX_EXPANDED_BYTES {
            let most = MAX_EXPANDED_BYTES >> 20;
            refusal(format!("with its aliases spelled out it is larger than the limit of {most} MB"))
        } else {
            Ok(())
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_gets_round_the_limits() {
        let check = |text: &str| ensure_within(text, Path::new("f")).map_err(|error| error.cause);
        let doubling: String = (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        for (text, cause) in [
            (format!("a: [&a {}{}]", "x".repeat(100_000), ",*a".repeat(40_000)), "larger"),
            (format!("k: &a0 x\n{doubling}"), "larger"),
            ("a: [&a x, &a y, &b z, *a]".to_owned(), "same anchor"),
            ("a: &a [*a]".to_owned(), "larger"),
            (format!("%TAG ! {}\n---\n[{}]", "x".repeat(100_000), "!a [],".repeat(40_000)), "larger"),
            ("[\"]\",".repeat(100_000), "deeper"),
            ("[ #]\n".repeat(100_000), "deeper"),
            ("- ".repeat(100_000), "deeper"),
        ] {
            assert!(check(&text).unwrap_err().contains(cause), "{text:.40}");
        }
        let honest = format!("base: &b {{run: '{}'}}\none: {{<<: *b}}\ntwo: *b", "[".repeat(1000));
        assert_eq!(check(&honest), Ok(()));
    }
}
