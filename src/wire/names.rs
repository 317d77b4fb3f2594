//! The names of organisations and capabilities.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gate::is_visible;

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $valid:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        #[schemars(inline)]
        pub(crate) struct $type(Arc<str>);

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let valid: fn(&str) -> bool = $valid;
                if valid(text) {
                    return Ok(Self(text.into()));
                }
                Err(format!("{:?} is not {}", text.chars().take(130).collect::<String>(), $rule))
            }
        }

        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

name!(
    /// An organisation.
    Org,
    |text| {
        let plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
        text.len() <= 64 && text.starts_with(plain) && text.chars().all(|letter| plain(letter) || "._-".contains(letter))
    },
    "a valid name: use 1 to 64 of a-z 0-9 . _ - and start with a letter or digit"
);

name!(
    /// A capability.
    Capability,
    |text| is_visible(text, 128),
    "a capability's name: use 1 to 128 visible ASCII characters, without spaces"
);
