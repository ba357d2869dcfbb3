//! An image's ONBUILD instructions. Podman runs them but reports them nowhere, so they are read from its store.
//!
//! Reads hostile input: the image's configuration.

use std::fmt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::{Engine, failure};
use crate::error::{Context, Error, Result};
use crate::host::file;

const MAX_CONFIG_BYTES: usize = 8 << 20;

impl Engine {
    pub async fn build_triggers(&self, image: &str) -> Result<Vec<String>> {
        let doing = format!("cannot read the configuration of the image {image} in Podman's store");
        let missing = || Error::new(&doing).hint("pull the image into your own store");
        let id = self.image_id(image).await?.ok_or_else(missing)?;
        let id = id.trim_start_matches("sha256:");
        let info = self.api()?.info().await.map_err(failure(&doing))?;
        let (root, driver) = info.docker_root_dir.zip(info.driver).ok_or_else(missing)?;
        let name = BASE64_STANDARD.encode(format!("sha256:{id}"));
        let path = Path::new(&root).join(format!("{driver}-images/{id}/={name}"));
        triggers_in(&file::read(&path, MAX_CONFIG_BYTES)?.ok_or_else(missing)?).context(&doing)
    }
}

fn triggers_in(config: &[u8]) -> serde_json::Result<Vec<String>> {
    Under(&["config", "onbuild"]).deserialize(&mut serde_json::Deserializer::from_slice(config))
}

/// The strings under a path of keys. As Podman does, it ignores their case and merges keys that are repeated.
struct Under(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Under {
    type Value = Vec<String>;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Vec<String>, D::Error> {
        match self.0 {
            [] => Option::deserialize(source).map(Option::unwrap_or_default),
            _ => source.deserialize_map(self),
        }
    }
}

impl<'de> Visitor<'de> for Under {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Vec<String>, M::Error> {
        let mut found = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            match self.0 {
                [wanted, rest @ ..] if key.eq_ignore_ascii_case(wanted) => {
                    found.extend(map.next_value_seed(Self(rest))?)
                }
                _ => map.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_spelling_hides_a_trigger() {
        let config = br#"{"config":{"OnBuild":["a"],"ONBUILD":["b"]},"os":1,"config":{"OnBuild":null}}"#;
        assert_eq!(super::triggers_in(config).unwrap(), ["a", "b"]);
    }
}
