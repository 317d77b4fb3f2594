//! A failure after which a write may have been made all the same.

use std::fmt;

use anyhow::Error;

/// It stands in the error's place, with the same words.
#[derive(Debug)]
pub(super) struct Unconfirmed(String);

impl Unconfirmed {
    pub(super) fn because(cause: Error) -> Error {
        Self(format!("{cause:#}")).into()
    }

    /// For an error of a write. One that was not confirmed says that it may have been made.
    pub(super) fn mark(error: Error) -> Error {
        error
            .downcast()
            .map_or_else(|other| other, |Self(cause)| MayBeStored(cause).into())
    }
}

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unconfirmed {}

#[derive(Debug)]
pub(crate) struct MayBeStored(String);

impl fmt::Display for MayBeStored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the store did not confirm the change, so it may have been made ({})",
            self.0
        )
    }
}

impl std::error::Error for MayBeStored {}
