//! A refusal, before it is put in the caller's own form.

use http::{HeaderValue, StatusCode};

use super::{headers::visible, names::Capability};
use crate::gate::status::{Reason, Status};

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) status: Status,
    pub(crate) code: StatusCode,
    pub(crate) reason: Reason,
    pub(crate) dispatched: Dispatched,
    /// One sentence: the values compared, and what to do next.
    pub(crate) detail: String,
    pub(crate) peer_status: Option<StatusCode>,
    /// The methods that would do, on a 405.
    pub(crate) allow: Option<Box<HeaderValue>>,
    /// The capabilities that would do, when a fence says `unrouted`.
    pub(crate) routed: Option<Box<[Capability]>>,
}

/// Whether the work may have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dispatched {
    No,
    Maybe,
}

impl Dispatched {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::No => "no",
            Self::Maybe => "maybe",
        }
    }
}

impl Refusal {
    pub(crate) fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self {
            status: reason.status(),
            code: StatusCode::from_u16(reason.code()).unwrap_or(StatusCode::BAD_REQUEST),
            reason,
            dispatched: match reason.status() {
                Status::OutcomeUnknown => Dispatched::Maybe,
                _ => Dispatched::No,
            },
            detail: detail.into(),
            peer_status: None,
            allow: None,
            routed: None,
        }
    }

    pub(crate) fn wrong_method(allowed: &str, detail: impl Into<String>) -> Self {
        Self {
            allow: Some(Box::new(visible(allowed))),
            ..Self::new(Reason::MethodNotAllowed, detail)
        }
    }

    /// For a request that has left, whatever the reason's own status.
    pub(crate) fn unknown(reason: Reason, timed_out: bool, detail: impl Into<String>) -> Self {
        Self {
            status: Status::OutcomeUnknown,
            code: if timed_out {
                StatusCode::GATEWAY_TIMEOUT
            } else {
                StatusCode::BAD_GATEWAY
            },
            dispatched: Dispatched::Maybe,
            ..Self::new(reason, detail)
        }
    }

    pub(crate) fn may_retry(&self) -> bool {
        matches!(self.status, Status::PeerUnreachable | Status::Overloaded)
    }
}
