//! Single values that check themselves as they are read, so that an error has their line.

use std::{
    borrow::Cow,
    fmt,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::ensure;
use bytesize::ByteSize;
use ipnet::IpNet;
use jiff::fmt::friendly::{SpanParser, SpanPrinter};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{gate::terms::Requirement, wire::text};

pub(crate) type Span = Period<false>;
pub(crate) type SpanOrZero = Period<true>;

/// A duration of up to a year; with `ZERO`, `0s` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub(crate) struct Period<const ZERO: bool>(pub(crate) Duration);

impl<const ZERO: bool> Period<ZERO> {
    pub(super) fn seconds<const N: u64>() -> Self {
        Self(Duration::from_secs(N))
    }

    pub(super) fn millis<const N: u64>() -> Self {
        Self(Duration::from_millis(N))
    }
}

impl<const ZERO: bool> TryFrom<Value> for Period<ZERO> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value
            .as_str()
            .and_then(|text| SpanParser::new().parse_unsigned_duration(text.trim()).ok())
        {
            None => Err(format!(
                r#"{value} is not a duration; write it in quotes with a unit up to hours, as "250ms", "10s" or "1h 30m""#
            )),
            Some(duration) if duration < Duration::from_millis(1) && !ZERO => {
                Err(r#"write "1ms" or more"#.to_owned())
            }
            Some(duration) if duration.as_secs() > 365 * 86_400 => {
                Err("write a year or less".to_owned())
            }
            Some(duration) => Ok(Self(duration)),
        }
    }
}

impl<const ZERO: bool> From<Period<ZERO>> for String {
    fn from(span: Period<ZERO>) -> Self {
        SpanPrinter::new().unsigned_duration_to_string(&span.0)
    }
}

/// How long an agent asks to wait.
pub(crate) fn parse_wait(text: &str) -> Result<Duration, String> {
    SpanParser::new()
        .parse_unsigned_duration(text.trim())
        .map_err(|_| {
            format!(
                r#""{}" is not a duration; write it with a unit, as 500ms or 30s"#,
                text::printable(text)
            )
        })
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub(crate) struct Size(pub(crate) usize);

impl Size {
    pub(super) fn mebibytes<const N: usize>() -> Self {
        Self(N << 20)
    }
}

impl TryFrom<Value> for Size {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let bytes = value
            .as_u64()
            .or_else(|| Some(value.as_str()?.trim().parse::<ByteSize>().ok()?.0));
        let bytes = bytes
            .filter(|bytes| *bytes <= 1 << 40)
            .and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| {
            format!(r#"{value} is not a size up to 1TiB; write it as "64KiB" or "16MiB""#)
        })
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        ByteSize(size.0 as u64).to_string()
    }
}

/// An address to listen on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Address(pub(crate) SocketAddr);

impl Address {
    pub(super) fn loopback<const PORT: u16>() -> Self {
        Self(([127, 0, 0, 1], PORT).into())
    }
}

impl TryFrom<Value> for Address {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let address = value.as_str().and_then(|text| text.trim().parse().ok());
        address.map(Self).ok_or_else(|| {
            format!(r#"{value} is not an IP address and port; write it as "127.0.0.1:8080" or "[::]:8080""#)
        })
    }
}

/// A DNS name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct HostName(pub(crate) String);

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim();
        let plain = !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        plain.then(|| Self(name.to_owned())).ok_or_else(|| {
            format!(r#"{text:?} is not a host name; write it as "egress.internal", without a scheme, port or wildcard"#)
        })
    }
}

/// An IP address, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Range(pub(crate) IpNet);

impl TryFrom<String> for Range {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let range = text
            .trim()
            .parse()
            .or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        range.map(Self).map_err(|_| {
            format!(
                r#"{text:?} is not an address or a range; write it as "10.0.0.7" or "10.0.0.0/8""#
            )
        })
    }
}

macro_rules! schema {
    ($type:ty, $name:literal, $schema:tt) => {
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

schema!(Span, "Duration", { "type": "string", "examples": ["250ms", "10s", "1h 30m"] });
schema!(SpanOrZero, "DurationOrZero", { "type": "string", "examples": ["0s", "250ms", "10s"] });
schema!(Size, "Size", { "type": ["string", "integer"], "examples": ["64KiB", "16MiB"] });
schema!(Address, "Address", { "type": "string", "examples": ["127.0.0.1:8080"] });
schema!(HostName, "HostName", { "type": "string", "examples": ["egress.internal"] });
schema!(Range, "Range", { "type": "string", "examples": ["10.0.0.0/8"] });
schema!(Requirement, "Requirement", { "anyOf": [
    { "type": ["string", "number", "boolean"] },
    { "type": "array", "items": { "type": ["string", "number", "boolean"] }, "minItems": 1 },
    { "type": "object", "properties": { "min": { "type": "number" }, "max": { "type": "number" } }, "additionalProperties": false }
] });

/// A token or password. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let secret = text::decode(bytes)?.trim();
        ensure!(!secret.is_empty(), "it is empty; put the secret in it");
        ensure!(
            !secret.contains(char::is_control),
            "it has more than one line; keep only the secret in it"
        );
        Ok(Self(secret.to_owned()))
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
