//! Reads single levels of a JSON document, without building a tree.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::wire::{refusal::Refusal, text::printable};

const MAX_DEPTH: usize = 128;
/// In an object that the decision reads. Arguments and other payloads have no such limit.
const MAX_MEMBERS: usize = 1024;

/// The members of one object, with their values still as text.
#[derive(Default)]
pub(super) struct Object<'a> {
    members: Vec<Member<'a>>,
}

struct Member<'a> {
    folded: Cow<'a, str>,
    key: Cow<'a, str>,
    value: &'a str,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Object<'a> {
    pub(super) fn of_body(body: &'a [u8]) -> Result<Self, Refusal> {
        let Ok(text) = std::str::from_utf8(body) else {
            return Err(Refusal::bad_request("not_utf8", "The body is not UTF-8; send UTF-8 JSON."));
        };
        match text.trim_ascii_start().chars().next() {
            Some('[') => Err(Refusal::bad_request(
                "batch",
                "A batch cannot be gated; send one JSON-RPC message in each request.",
            )),
            Some('\u{feff}') => Err(Refusal::bad_request(
                "invalid_json",
                "The body starts with a byte-order mark; send JSON without one.",
            )),
            _ if is_too_deep(body) => Err(Refusal::bad_request(
                "json_too_deep",
                format!("The body nests more than {MAX_DEPTH} levels deep; flatten it."),
            )),
            _ => Self::parse(text),
        }
    }

    fn parse(text: &'a str) -> Result<Self, Refusal> {
        let mut reader = serde_json::Deserializer::from_str(text);
        let mut members = reader.deserialize_map(Members(text)).map_err(|error| {
            // A type error would quote the body, so only its position is given.
            let cause = if error.is_data() {
                format!("not an object of up to {MAX_MEMBERS} members with Unicode keys")
            } else {
                error.to_string()
            };
            Refusal::bad_request("invalid_json", format!("The body cannot be read ({cause}); send one JSON object."))
        })?;
        if reader.end().is_err() {
            return Err(Refusal::bad_request(
                "trailing_data",
                "Something follows the body's JSON object; send one object alone.",
            ));
        }
        members.sort_unstable_by(|a, b| a.folded.cmp(&b.folded));
        match members.windows(2).find(|pair| pair[0].folded == pair[1].folded) {
            Some(pair) => Err(ambiguous(&pair[0].key, &pair[1].key)),
            None => Ok(Self { members }),
        }
    }

    /// A key in other letter case is refused: some servers would read it as `name`, and some not.
    pub(super) fn get(&self, name: &str) -> Result<Option<&'a str>, Refusal> {
        match self.members.iter().find(|member| member.folded.eq_ignore_ascii_case(name)) {
            Some(member) if member.key != name => Err(ambiguous(&member.key, name)),
            found => Ok(found.map(|member| member.value)),
        }
    }

    /// A member that must be a string, unless it is absent or null.
    pub(super) fn string(&self, name: &str) -> Result<Option<Cow<'a, str>>, Refusal> {
        let Some(value) = self.get(name)? else { return Ok(None) };
        let text = serde_json::from_str::<Option<Text<'a>>>(value);
        text.map(|text| text.map(|text| text.0))
            .map_err(|_| Refusal::bad_request("invalid_rpc", format!("The body's {name:?} must be a string.")))
    }

    /// A member's members: none, unless it is an object.
    pub(super) fn object(&self, name: &str) -> Result<Self, Refusal> {
        match self.get(name)? {
            Some(value) if value.starts_with('{') => Self::parse(value),
            _ => Ok(Self::default()),
        }
    }

    /// The string at `name` in a member that is the sender's own, where nothing else is our concern.
    pub(super) fn string_in_payload(&self, member: &str, name: &str) -> Result<Option<Cow<'a, str>>, Refusal> {
        let Some(payload) = self.get(member)?.filter(|value| value.starts_with('{')) else { return Ok(None) };
        let members = serde_json::Deserializer::from_str(payload).deserialize_map(Namesakes(name));
        let members = members.map_err(|_| {
            Refusal::bad_request("invalid_json", format!("The body's {member:?} has a key that is not Unicode."))
        })?;
        match &members[..] {
            _ if !members.iter().any(|member| member.value.starts_with('"')) => Ok(None),
            [one, other, ..] => Err(ambiguous(&one.key, &other.key)),
            _ => Self { members }.string(name),
        }
    }
}

/// Reads the members that a server could take for this one: the first two, and the last that is a string.
struct Namesakes<'n>(&'n str);

impl<'a> Visitor<'a> for Namesakes<'_> {
    type Value = Vec<Member<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let member = Member::new(key.get(), value.get()).map_err(A::Error::custom)?;
            if member.folded == self.0 && (found.len() < 2 || member.value.starts_with('"')) {
                found.truncate(2);
                found.push(member);
            }
        }
        Ok(found)
    }
}

/// Reads the object that is all of this text.
struct Members<'a>(&'a str);

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Vec<Member<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    /// A value is taken as the text between two keys, since `RawValue` would scan it twice.
    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let offset = |key: &RawValue| key.get().as_ptr().addr() - self.0.as_ptr().addr();
        let last_brace = self.0.rfind('}').unwrap_or_default();
        let (mut members, mut next) = (Vec::new(), map.next_key::<&RawValue>()?);
        while let Some(quoted) = next {
            if members.len() == MAX_MEMBERS {
                return Err(A::Error::custom("too many members"));
            }
            map.next_value::<IgnoredAny>()?;
            next = map.next_key()?;
            let between = self.0.get(offset(quoted) + quoted.get().len()..next.map_or(last_brace, offset));
            let value = between.unwrap_or_default().trim_matches([':', ',', ' ', '\t', '\r', '\n']);
            members.push(Member::new(quoted.get(), value).map_err(A::Error::custom)?);
        }
        Ok(members)
    }
}

impl<'a> Member<'a> {
    fn new(quoted_key: &'a str, value: &'a str) -> serde_json::Result<Self> {
        if quoted_key.contains('\\') {
            let key: String = serde_json::from_str(quoted_key)?;
            return Ok(Self { folded: fold(&key).into_owned().into(), key: key.into(), value });
        }
        let key = quoted_key.trim_matches('"');
        Ok(Self { folded: fold(key), key: key.into(), value })
    }
}

/// Going through upper case first also folds the long s and the dotless i, as Go and Java do.
/// Java also reads the dotted capital I as `i`, where Rust would keep the dot.
pub(super) fn fold(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return Cow::Borrowed(text);
    }
    Cow::Owned(text.replace('\u{130}', "i").to_uppercase().to_lowercase())
}

fn ambiguous(one: &str, other: &str) -> Refusal {
    let detail = format!(
        "A server could read the keys \"{}\" and \"{}\" as one; give each key once, spelled exactly.",
        printable(one),
        printable(other)
    );
    Refusal::bad_request("colliding_keys", detail)
}

/// serde_json limits the depth of what it builds, but not of what it skips.
fn is_too_deep(body: &[u8]) -> bool {
    // Counting is vectorised, and settles most bodies.
    if body
        .chunks(255)
        .map(|chunk| usize::from(chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>()))
        .sum::<usize>()
        <= MAX_DEPTH
    {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    body.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}
