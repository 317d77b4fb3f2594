//! Why a request got no response, and whether it may have left.

use std::fmt;

use crate::wire::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Not sent: one of our own limits.
    Overloaded,
    /// Not sent: we have no credential for it.
    NoCredential,
    /// Not sent: its permit lapsed on the way.
    Lapsed,
    /// Not sent: no connection.
    Unreachable,
    /// Maybe sent: the connection failed.
    Broken,
    /// Maybe sent: no answer in time.
    TimedOut,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) fate: Fate,
    pub(crate) reason: &'static str,
    cause: String,
}

impl Failure {
    pub(in crate::proxy) fn new(fate: Fate, reason: &'static str, cause: impl fmt::Display) -> Self {
        Self { fate, reason, cause: printable(cause) }
    }

    pub(crate) fn may_have_left(&self) -> bool {
        matches!(self.fate, Fate::Broken | Fate::TimedOut)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Failure {}
