//! JSON objects and lists that keep their order, borrow their text, and have a limit on their size.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

pub const MAX_ENTRIES: usize = 200_000;

#[derive(Deserialize, Serialize, PartialEq)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub struct Object<'a, T>(pub Vec<(Text<'a>, T)>);

pub struct List<T>(pub Vec<T>);

/// One whose values stay as they were written.
pub struct Raw<'a>(Vec<(Text<'a>, Cow<'a, RawValue>)>);

impl<T> Default for Object<'_, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

fn bounded<T, E: Error>(mut next: impl FnMut() -> Result<Option<T>, E>) -> Result<Vec<T>, E> {
    let all: Vec<T> = std::iter::from_fn(|| next().transpose()).take(MAX_ENTRIES + 1).collect::<Result<_, E>>()?;
    if all.len() > MAX_ENTRIES { Err(E::custom("too many entries")) } else { Ok(all) }
}

impl<'de: 'a, 'a, T: Deserialize<'de>> Deserialize<'de> for Object<'a, T> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        struct Entries<'a, T>(PhantomData<Object<'a, T>>);
        impl<'de: 'a, 'a, T: Deserialize<'de>> Visitor<'de> for Entries<'a, T> {
            type Value = Object<'a, T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
                bounded(|| entries.next_entry()).map(Object)
            }
        }
        reader.deserialize_map(Entries(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
                bounded(|| items.next_element()).map(List)
            }
        }
        reader.deserialize_seq(Items(PhantomData))
    }
}

impl<'a> Raw<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        let Object::<&RawValue>(entries) = serde_json::from_str(json).ok()?;
        Some(Self(entries.into_iter().map(|(key, value)| (key, Cow::Borrowed(value))).collect()))
    }

    /// A value as it was parsed, and not one that has been set.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find_map(|(own, value)| match value {
            Cow::Borrowed(value) if own.0 == key => Some(value.get()),
            _ => None,
        })
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|(key, _)| keeps(&key.0));
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) -> Option<()> {
        self.retain(|own| own != key);
        self.0.push((Text(key.to_owned().into()), Cow::Owned(to_raw_value(value).ok()?)));
        Some(())
    }

    /// With `last` as one more entry, which saves a copy of a large value.
    pub fn write_with(mut self, key: &str, last: &impl Serialize, room: usize) -> Option<Vec<u8>> {
        use serde::ser::SerializeMap;
        self.retain(|own| own != key);
        let mut json = serde_json::Serializer::new(Vec::with_capacity(room));
        let mut entries = json.serialize_map(None).ok()?;
        self.0.iter().try_for_each(|(key, value)| entries.serialize_entry(key, value)).ok()?;
        entries.serialize_entry(key, last).and_then(|()| entries.end()).ok()?;
        Some(json.into_inner())
    }
}

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}
