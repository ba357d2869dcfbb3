//! The order of versions, and the dates that registries give them.

use std::cmp::Ordering;
use std::time::{Duration, SystemTime};

pub fn semantic(version: &str) -> Option<semver::Version> {
    version.strip_prefix('v').unwrap_or(version).parse().ok()
}

/// The name and the version in `NAME-VERSION`.
pub fn in_file_name(stem: &str) -> Option<(&str, &str)> {
    stem.match_indices('-')
        .map(|(at, _)| (&stem[..at], &stem[at + 1..]))
        .find(|(_, version)| semantic(version).is_some())
}

/// As PEP 440 has it, without the local part.
fn python(version: &str) -> impl Ord {
    let lower = version.trim_start_matches('v').to_ascii_lowercase();
    let public = lower.split('+').next().unwrap_or_default();
    let (epoch, rest) = public.split_once('!').unwrap_or(("0", public));
    let number = |digits: &str| digits.parse::<u64>().unwrap_or_default();
    let (release, mut rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
    let mut release = Vec::from_iter(release.split('.').map(number));
    while release.pop_if(|last| *last == 0).is_some() {}
    let mut marks = Vec::new();
    while let Some(start) = rest.find(|c: char| c.is_ascii_alphanumeric()) {
        let after_word = rest[start..].trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let rank = match &rest[start..rest.len() - after_word.len()] {
            "dev" => 0,
            "a" | "alpha" => 1,
            "b" | "beta" => 2,
            "c" | "rc" | "pre" | "preview" => 3,
            _ => 5,
        };
        let digits = after_word.trim_start_matches(['.', '-', '_']);
        rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
        marks.push((rank, number(&digits[..digits.len() - rest.len()])));
    }
    marks.push((4, 0));
    (number(epoch), release, marks)
}

pub fn compare(a: &str, b: &str) -> Ordering {
    match semantic(a).zip(semantic(b)) {
        Some((a, b)) => a.cmp_precedence(&b),
        None => python(a).cmp(&python(b)),
    }
}

/// RFC 3339. A time with no zone is in UTC.
pub fn date(text: &str) -> Option<SystemTime> {
    let (local, zone) =
        text.split_at(text.rfind(['+', '-']).filter(|at| *at > "2000-01-01".len()).unwrap_or(text.len()));
    let time = humantime::parse_rfc3339_weak(local).ok()?;
    let Some((hours, minutes)) = zone.get(1..).map(|it| it.split_at_checked(2).unwrap_or((it, ""))) else {
        return Some(time);
    };
    let minutes =
        u64::from(hours.parse::<u8>().ok()?) * 60 + u64::from(minutes.trim_start_matches(':').parse::<u8>().ok()?);
    let offset = Duration::from_secs(minutes * 60);
    if zone.starts_with('-') { time.checked_add(offset) } else { time.checked_sub(offset) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_as_their_registries_sort_them() {
        let rising =
            ["0", "0.9", "1.0.dev1", "1.0a1.dev1", "1.0a1", "1.0rc2", "1.0", "1.0.post1", "1.0.1", "1.10", "1!0.1"];
        assert!(rising.is_sorted_by(|a, b| compare(a, b).is_lt()));
        assert!(["1.0.0-rc.2", "v1.0.0-rc.10", "1.0.0"].is_sorted_by(|a, b| compare(a, b).is_lt()));
        assert!(compare("1.0", "1.0.0+cpu").is_eq());
    }

    #[test]
    fn a_date_may_have_any_zone() {
        let noon = date("2026-01-02T12:00:00Z").unwrap();
        for same in [
            "2026-01-02T12:00:00",
            "2026-01-02T12:00:00.000+00:00",
            "2026-01-02T04:30:00-07:30",
            "2026-01-02T13:00:00+0100",
        ] {
            assert_eq!(date(same), Some(noon), "{same}");
        }
        assert_eq!(date("0001-01-01T00:00:00Z"), None);
    }
}
