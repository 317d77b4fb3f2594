//! What we require of the terms that a peer signs.

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;
use serde_json::{Map, Value};

pub(crate) type Terms = Map<String, Value>;

/// Describes the first requirement that `terms` fail.
pub(crate) fn unmet(require: &BTreeMap<String, Requirement>, terms: &Terms) -> Option<String> {
    require
        .iter()
        .find_map(|(name, requirement)| match terms.get(name) {
            Some(term) if requirement.allows(term) => None,
            Some(term) => Some(format!("{name} is {term} and must be {requirement}")),
            None => Some(format!("{name} is missing and must be {requirement}")),
        })
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) enum Requirement {
    OneOf(Vec<Value>),
    Range { min: Option<f64>, max: Option<f64> },
}

impl Requirement {
    fn allows(&self, term: &Value) -> bool {
        match (self, term) {
            // An empty list promises nothing, like a missing term.
            (_, Value::Array(members)) => {
                !members.is_empty() && members.iter().all(|member| self.allows(member))
            }
            (Self::OneOf(allowed), Value::Number(number)) => {
                allowed
                    .iter()
                    .any(|value| match (value.as_i64(), number.as_i64()) {
                        // Large integers that differ can round to the same float.
                        (Some(allowed), Some(signed)) => allowed == signed,
                        _ => value.as_f64() == number.as_f64(),
                    })
            }
            (Self::OneOf(allowed), _) => allowed.contains(term),
            (Self::Range { min, max }, _) => term.as_f64().is_some_and(|number| {
                min.is_none_or(|min| number >= min) && max.is_none_or(|max| number <= max)
            }),
        }
    }
}

impl TryFrom<Value> for Requirement {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        const FORMS: &str =
            "write one value, a list of values, or numbers as { min = 1, max = 30 }";
        let allowed = match value {
            Value::Object(mut bounds) => {
                let mut bound = |name| {
                    bounds
                        .remove(name)
                        .map(|bound| bound.as_f64().ok_or(FORMS))
                        .transpose()
                };
                return match (bound("min")?, bound("max")?) {
                    (Some(min), Some(max)) if min > max => Err("min is above max; swap them"),
                    (min, max) if bounds.is_empty() && min.or(max).is_some() => {
                        Ok(Self::Range { min, max })
                    }
                    _ => Err(FORMS),
                };
            }
            Value::Array(values) => values,
            value => vec![value],
        };
        let scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
        (!allowed.is_empty() && allowed.iter().all(scalar))
            .then_some(Self::OneOf(allowed))
            .ok_or(FORMS)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (words, joint): (Vec<String>, _) = match self {
            Self::OneOf(allowed) => (allowed.iter().map(Value::to_string).collect(), " or "),
            Self::Range { min, max } => {
                let min = min.map(|min| format!("at least {min}"));
                (
                    min.into_iter()
                        .chain(max.map(|max| format!("at most {max}")))
                        .collect(),
                    " and ",
                )
            }
        };
        f.write_str(&words.join(joint))
    }
}
