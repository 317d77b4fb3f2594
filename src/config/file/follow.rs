//! A route's `follow`.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor, value::MapAccessDeserializer, value::MapDeserializer},
};

use serde_json::Value;

use crate::config::values::Span;

/// How acknowledged work is followed to its end.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Follow {
    /// From the acknowledgement until the peer shows that work began.
    #[serde(default = "Span::seconds::<60>")]
    pub(crate) start_within: Span,
    /// From the acknowledgement until it ends, not counting waits for the agent's input.
    #[serde(default = "Span::seconds::<1800>")]
    pub(crate) finish_within: Span,
    /// The longest gap between two polls, unless the peer asks for more. With false, only the agent's own polls are read.
    #[serde(default = "Poll::every_ten_seconds")]
    #[schemars(extend("default" = "10s"))]
    pub(crate) poll: Poll,
    /// On `http`, a JSON pointer to the state in the status document. Default: the members that look like one.
    pub(crate) state: Option<String>,
    /// On `http`, the states that mean that work has not begun. Default: the usual words.
    pub(crate) queued: Option<Vec<String>>,
    /// On `http`, the states that mean that it completed. Default: the usual words.
    pub(crate) done: Option<Vec<String>>,
    /// On `http`, the states that mean that it failed. Default: the usual words.
    pub(crate) failed: Option<Vec<String>>,
    /// On `http`, for a peer that sends no Location: a JSON pointer to the id in the acknowledgement.
    pub(crate) id: Option<String>,
    /// With `id`, the path of the status document, such as "/jobs/{id}".
    pub(crate) url: Option<String>,
}

/// A duration, or `false`.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Poll(pub(crate) Option<Span>);

impl Poll {
    fn every_ten_seconds() -> Self {
        Self(Some(Span::seconds::<10>()))
    }
}

impl TryFrom<Value> for Poll {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::Bool(true) => Ok(Self::every_ten_seconds()),
            Value::Bool(false) => Ok(Self(None)),
            other => other.try_into().map(Some).map(Self),
        }
    }
}

impl JsonSchema for Poll {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Poll".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "boolean"], "examples": ["10s", false] })
    }
}

/// `true`, `false` or a table.
#[derive(Default)]
pub(crate) enum Following {
    /// The protocol decides.
    #[default]
    Unset,
    Off,
    On(Box<Follow>),
}

impl<'a> Deserialize<'a> for Following {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(Self::Off)
    }
}

impl<'a> Visitor<'a> for Following {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"true, false, or a table such as { finish_within = "2h" }"#)
    }

    fn visit_bool<E: Error>(self, on: bool) -> Result<Self, E> {
        if on {
            self.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>()))
        } else {
            Ok(self)
        }
    }

    fn visit_map<A: MapAccess<'a>>(self, map: A) -> Result<Self, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(map)).map(Self::On)
    }
}

impl JsonSchema for Following {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Following".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "boolean" }, generator.subschema_for::<Follow>()] })
    }
}
