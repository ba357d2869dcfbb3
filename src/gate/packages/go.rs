//! The paths and files of a Go module proxy. Reads hostile input.

use std::time::SystemTime;

use serde::Deserialize;

use super::target::{Download, is_name};
use super::version;
use crate::definition::quarantine::Kind;

/// In a path, `!a` stands for `A`.
fn unescaped(text: &str) -> String {
    let mut pieces = text.split('!');
    let start = pieces.next().unwrap_or_default().to_owned();
    let raised = |piece: &str| {
        piece.split_at_checked(1).map_or("!".to_owned(), |(first, rest)| first.to_ascii_uppercase() + rest)
    };
    start + &pieces.map(raised).collect::<String>()
}

pub fn info_path(name: &str, version: &str) -> String {
    let escaped = |c: char| if c.is_ascii_uppercase() { format!("!{}", c.to_ascii_lowercase()) } else { c.into() };
    format!("{name}/@v/{version}.info").chars().map(escaped).collect()
}

pub fn listed(inside: &[&str]) -> Option<String> {
    let [module @ .., "@v", "list"] = inside else { return None };
    Some(unescaped(&module.join("/"))).filter(|name| is_name(name))
}

pub fn download(parts: &[&str], inside: Option<&[&str]>) -> Option<Download> {
    parts.windows(2).find(|it| it[0].eq_ignore_ascii_case("@v") && it[1].to_ascii_lowercase().ends_with(".zip"))?;
    let known = || {
        let [module @ .., "@v", file] = inside? else { return None };
        Download::new(Kind::Go, &unescaped(&module.join("/")), &unescaped(file.strip_suffix(".zip")?))
    };
    Some(known().unwrap_or_else(|| Download::unknown(Kind::Go, parts)))
}

#[derive(Deserialize)]
struct Info {
    #[serde(rename = "Time")]
    time: String,
}

/// The time of the commit, which is all that the protocol has.
pub fn date(info: &str) -> Option<SystemTime> {
    version::date(&serde_json::from_str::<Info>(info).ok()?.time)
}
