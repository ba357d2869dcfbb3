//! Names that are safe in a path, a container name, a host name and a prompt.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

pub const MAX_NAME_LEN: usize = 48;

fn validate(what: &str, name: &str) -> Result<()> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if starts_well && plain && name.len() <= MAX_NAME_LEN && !name.contains("..") {
        return Ok(());
    }
    let shown = crate::text::line(name, 2 * MAX_NAME_LEN);
    Err(Error::new(format!("'{shown}' is not a valid {what} name")).hint(format!(
        "use up to {MAX_NAME_LEN} letters, digits, '-', '_' and single dots, starting with a letter or digit"
    )))
}

macro_rules! name_type {
    ($name:ident, $what:literal) => {
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;
            fn try_from(name: String) -> Result<Self> {
                validate($what, &name).map(|()| Self(name))
            }
        }

        impl FromStr for $name {
            type Err = Error;
            fn from_str(name: &str) -> Result<Self> {
                name.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name_type!(BoxName, "box");
name_type!(KeyName, "key");
name_type!(ListName, "list");
name_type!(ServiceName, "service");
name_type!(SnapshotTag, "snapshot");

const THROWAWAY_PREFIX: &str = "run-";
const THROWAWAY_DIGITS: usize = 8;

impl BoxName {
    /// For a box of `litterbox run`.
    pub fn throwaway(random_hex: &str) -> Result<Self> {
        format!("{THROWAWAY_PREFIX}{random_hex:.THROWAWAY_DIGITS$}").parse()
    }

    pub fn is_throwaway(&self) -> bool {
        let id = self.0.strip_prefix(THROWAWAY_PREFIX);
        id.is_some_and(|id| id.len() == THROWAWAY_DIGITS && u32::from_str_radix(id, 16).is_ok())
    }
}

/// A valid name that is like `wanted`, or else like `usual`, with a number if it needs one.
pub fn first_free<N: FromStr<Err = Error>>(wanted: &str, usual: &str, is_free: impl Fn(&N) -> bool) -> Result<N> {
    const MAX_NUMBER: u32 = 999;
    let words: Vec<&str> =
        wanted.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|it| !it.is_empty()).collect();
    let joined = words.join("-");
    let stem = Some(joined.trim_start_matches(['_', '-'])).filter(|it| !it.is_empty()).unwrap_or(usual);
    let stem = &stem[..stem.len().min(MAX_NAME_LEN - 4)];
    let spellings = [stem.to_owned()].into_iter().chain((2..=MAX_NUMBER).map(|number| format!("{stem}-{number}")));
    let mut valid = spellings.filter_map(|name| name.parse().ok());
    valid.find(is_free).ok_or_else(|| Error::new(format!("no name like {stem} is free")).hint("choose one"))
}

/// The candidate that `wanted` is most likely a typo of.
pub fn nearest<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = crate::text::line(wanted, 2 * MAX_NAME_LEN).to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&wanted, &candidate.to_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(3))
        .min()
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_are_valid() {
        for good in ["a", "my-proj_2.0", "Work"] {
            assert_eq!(good.parse::<BoxName>().unwrap().as_str(), good);
        }
        for bad in ["", "../x", "a b", "-a", ".a", "a/b", "a..b", "é", "a\n", &"a".repeat(49)] {
            assert!(bad.parse::<BoxName>().is_err(), "{bad:?}");
            assert!(serde_json::from_value::<KeyName>(bad.into()).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn nearest_finds_typos_only() {
        assert_eq!(nearest("sduo", ["image", "sudo"]), Some("sudo"));
        assert_eq!(nearest("zebra", ["image", "sudo"]), None);
    }
}
