//! A hash of what JSON says, however it is spelled. A client that builds its request anew may order members, escape
//! letters or write numbers in another way.

use std::fmt;

use aws_lc_rs::digest::{Context, Digest, SHA256};
use serde::{
    Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

/// `ignored` names one member to leave out at each level, from the top. None unless it is JSON within serde's limits.
pub(crate) fn of(text: &str, ignored: &[&str]) -> Option<Digest> {
    let mut hash = Context::new(&SHA256);
    let mut reader = serde_json::Deserializer::from_str(text);
    Value(&mut hash, ignored).deserialize(&mut reader).ok()?;
    reader.end().ok().map(|()| hash.finish())
}

/// With its length, so that no two lists of parts give the same bytes.
pub(super) fn add_text(hash: &mut Context, text: &str) {
    hash.update(b"\"");
    hash.update(&(text.len() as u64).to_le_bytes());
    hash.update(text.as_bytes());
}

struct Value<'a>(&'a mut Context, &'a [&'a str]);

impl Value<'_> {
    fn word<E>(self, word: impl fmt::Display) -> Result<(), E> {
        self.0.update(format!("{word},").as_bytes());
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.word("null")
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.word(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.word(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.word(value)
    }

    /// Rust writes 1.0 as 1.
    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.word(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        add_text(self.0, value);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.0.update(b"[");
        while list.next_element_seed(Value(self.0, &[]))?.is_some() {}
        self.word("]")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut members = Vec::new();
        while let Some(name) = map.next_key::<String>()? {
            if self.1.first() == Some(&&*name) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let mut member = Context::new(&SHA256);
            add_text(&mut member, &name);
            map.next_value_seed(Value(&mut member, self.1.get(1..).unwrap_or_default()))?;
            members.extend(member.finish().as_ref().first_chunk::<16>().copied());
        }
        members.sort_unstable();
        self.0.update(format!("{{{},", members.len()).as_bytes());
        self.0.update(members.as_flattened());
        Ok(())
    }
}
