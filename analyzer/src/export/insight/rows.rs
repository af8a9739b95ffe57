//! Reads a MessagePack map whose long lists are handed on row by row, so that they are never all in memory.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};

use crate::graph::Extras;

pub(crate) const MAX_NESTING: usize = 64;

/// What a file's lists go to.
pub(crate) trait Lists {
    /// The keys of the lists, all of which it must have.
    const KEYS: &[&str];

    fn read<'de, A: MapAccess<'de>>(&mut self, key: &'static str, map: &mut A) -> Result<(), A::Error>;
}

/// Gives the map's other keys. An error is the rest of a sentence that starts with the file's name.
pub(crate) fn read_map(bytes: &[u8], lists: &mut impl Lists) -> Result<Extras, String> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_NESTING + 1);
    deserializer.deserialize_map(Map(lists)).map_err(|error| {
        use rmp_serde::decode::Error::{DepthLimitExceeded, InvalidDataRead, InvalidMarkerRead};
        match error {
            InvalidMarkerRead(_) | InvalidDataRead(_) => "is cut off".into(),
            DepthLimitExceeded => format!("nests more than {MAX_NESTING} levels deep"),
            other => format!("is not as the format has it: {:.300}", other.to_string()),
        }
    })
}

struct Map<'a, L>(&'a mut L);

impl<'de, L: Lists> Visitor<'de> for Map<'_, L> {
    type Value = Extras;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a MessagePack map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Extras, A::Error> {
        let (mut extras, mut missing) = (Extras::new(), L::KEYS.to_vec());
        while let Some(key) = map.next_key::<String>()? {
            match L::KEYS.iter().find(|&&known| known == key) {
                Some(key) if !missing.contains(key) => return Err(A::Error::duplicate_field(key)),
                Some(key) => {
                    missing.retain(|other| other != key);
                    self.0.read(key, &mut map)?;
                }
                None => drop(extras.insert(key, map.next_value()?)),
            }
        }
        missing.first().map_or(Ok(extras), |key| Err(A::Error::missing_field(key)))
    }
}

/// Hands each row of the list that is next in `map` to `take`.
pub(crate) fn each_row<'de, A: MapAccess<'de>, T: Deserialize<'de>>(
    map: &mut A,
    take: impl FnMut(T),
) -> Result<(), A::Error> {
    map.next_value_seed(EachRow(take, PhantomData))
}

struct EachRow<T, F>(F, PhantomData<T>);

impl<'de, T: Deserialize<'de>, F: FnMut(T)> DeserializeSeed<'de> for EachRow<T, F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de, T: Deserialize<'de>, F: FnMut(T)> Visitor<'de> for EachRow<T, F> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of maps")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut rows: A) -> Result<(), A::Error> {
        while let Some(row) = rows.next_element()? {
            self.0(row);
        }
        Ok(())
    }
}
