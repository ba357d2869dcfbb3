//! The `tools:` part of a definition: which versions of which languages mise installs.

use std::collections::BTreeMap;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::error::Error;
use crate::host::yaml;
use crate::text;

const MAX_WORD_LEN: usize = 200;
/// The files in which a project names versions, each with its tool unless it may name several.
pub const VERSION_FILES: [(&str, Option<&str>); 11] = [
    (".nvmrc", Some("node")),
    (".node-version", Some("node")),
    (".python-version", Some("python")),
    ("rust-toolchain.toml", Some("rust")),
    ("rust-toolchain", Some("rust")),
    (".go-version", Some("go")),
    ("go.mod", Some("go")),
    (".ruby-version", Some("ruby")),
    (".tool-versions", None),
    ("mise.toml", None),
    (".mise.toml", None),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tools {
    /// What the project's [`VERSION_FILES`] say.
    Project,
    Listed(BTreeMap<Word, Word>),
}

/// A tool's name or version, which needs no escape in TOML.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Word(pub String);

yaml::checked_scalar!(Word, |word| {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "._-+:/@".contains(c));
    match is_plain && (1..=MAX_WORD_LEN).contains(&word.len()) {
        true => Ok(Word(word.to_owned())),
        false => Err(Error::new(format!("'{}' is not a tool or a version", text::line(word, MAX_WORD_LEN)))
            .hint("write them as in { node: \"22\", python: \"3.13\" }")),
    }
});

impl std::fmt::Display for Tools {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self::Listed(tools) = self else { return f.write_str("the versions that the project names") };
        f.write_str(
            &tools.iter().map(|(tool, version)| format!("{} {}", tool.0, version.0)).collect::<Vec<_>>().join(", "),
        )
    }
}

impl<'de> Deserialize<'de> for Tools {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Tools;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("`project`, or tools with their versions, as in { node: \"22\" }")
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Tools, E> {
                if word == "project" {
                    Ok(Tools::Project)
                } else {
                    Err(E::invalid_value(de::Unexpected::Str(word), &self))
                }
            }

            fn visit_map<A: MapAccess<'de>>(self, tools: A) -> Result<Tools, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(tools)).map(Tools::Listed)
            }
        }
        reader.deserialize_any(Either)
    }
}
