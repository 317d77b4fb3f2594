//! The values that say which policy a peer has, and as of when.

use std::{
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An epoch and a digest together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// As of when.
    pub epoch: Epoch,
    /// What the policy is.
    pub digest: Digest,
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "epoch {} ({})", self.epoch, self.digest)
    }
}

/// One rising integer per peer, from 0 to 999,999,999,999,999.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct Epoch(u64);

impl Epoch {
    // Every JSON reader holds integers of this size exactly.
    const MAX: u64 = 999_999_999_999_999;
    const INVALID: InvalidValue =
        InvalidValue("an epoch is a decimal integer from 0 to 999999999999999");

    /// Whether at least a trillion epochs lie above it.
    pub(crate) fn leaves_room(self) -> bool {
        Self::MAX - self.0 >= 1_000_000_000_000
    }

    /// The epoch as a number.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl TryFrom<u64> for Epoch {
    type Error = InvalidValue;

    fn try_from(number: u64) -> Result<Self, InvalidValue> {
        (number <= Self::MAX)
            .then_some(Self(number))
            .ok_or(Self::INVALID)
    }
}

impl FromStr for Epoch {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        // `u64::from_str` alone would take a leading plus sign.
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Self::INVALID);
        }
        text.parse::<u64>().map_err(|_| Self::INVALID)?.try_into()
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An opaque name for a peer's whole policy: 1 to 128 visible ASCII characters.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(Arc<str>);

/// A decision shares its digest with the latest stamp, so a cache hit compares no text.
impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Digest {
    /// The digest as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Enough of it to tell two apart in a table.
    pub(crate) fn short(&self) -> &str {
        self.0.get(..19).unwrap_or(&self.0)
    }

    pub(crate) fn sha256(hash: &[u8; 32]) -> Self {
        Self(format!("sha256:{}", hex::encode(hash)).into())
    }
}

impl FromStr for Digest {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        is_visible(text, 128)
            .then(|| Self(text.into()))
            .ok_or(InvalidValue(
                "a digest is 1 to 128 visible ASCII characters",
            ))
    }
}

impl TryFrom<String> for Digest {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The version of one capability's policy: equal to another or not, never ordered.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct PolicyEpoch(Arc<str>);

impl PolicyEpoch {
    const INVALID: InvalidValue =
        InvalidValue("a policy epoch is a string of 1 to 128 bytes, or an integer");
}

impl FromStr for PolicyEpoch {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        (1..=128)
            .contains(&text.len())
            .then(|| Self(text.into()))
            .ok_or(Self::INVALID)
    }
}

impl TryFrom<Value> for PolicyEpoch {
    type Error = InvalidValue;

    fn try_from(value: Value) -> Result<Self, InvalidValue> {
        // Past 2^53 a float stands for several integers, which would then compare equal.
        const EXACT: f64 = (1u64 << 53) as f64;
        match value {
            Value::String(text) => text.parse(),
            Value::Number(number) if !number.is_f64() => number.to_string().parse(),
            Value::Number(number) => match number.as_f64() {
                Some(float) if float.fract() == 0.0 && float.abs() < EXACT => {
                    (float as i64).to_string().parse()
                }
                _ => Err(Self::INVALID),
            },
            _ => Err(Self::INVALID),
        }
    }
}

impl From<Epoch> for PolicyEpoch {
    fn from(epoch: Epoch) -> Self {
        Self(epoch.to_string().into())
    }
}

/// Escaped, because a peer chooses the text.
impl fmt::Display for PolicyEpoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}

/// A value that is not of the form the protocol gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidValue(pub(crate) &'static str);

impl fmt::Display for InvalidValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for InvalidValue {}

/// Whether `text` is 1 to `max` visible ASCII characters.
pub(crate) fn is_visible(text: &str, max: usize) -> bool {
    (1..=max).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}
