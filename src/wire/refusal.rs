//! A refusal, before it is put in the caller's own form.

use http::{HeaderValue, StatusCode};

use super::{headers::visible, names::Capability};
use crate::gate::status::{Reason, Status};

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) status: Status,
    pub(crate) code: StatusCode,
    pub(crate) reason: &'static str,
    /// One sentence: the values compared, and what to do next.
    pub(crate) detail: String,
    pub(crate) peer_status: Option<StatusCode>,
    /// The methods that would do, on a 405.
    pub(crate) allow: Option<Box<HeaderValue>>,
    /// The capabilities that would do, when a fence says `unrouted`.
    pub(crate) routed: Option<Box<[Capability]>>,
}

impl Refusal {
    pub(crate) fn new(
        status: Status,
        code: StatusCode,
        reason: &'static str,
        detail: impl Into<String>,
    ) -> Self {
        Self {
            status,
            code,
            reason,
            detail: detail.into(),
            peer_status: None,
            allow: None,
            routed: None,
        }
    }

    pub(crate) fn gate(reason: Reason, detail: impl Into<String>) -> Self {
        let code = match reason.status() {
            Status::EpochRegression => StatusCode::LOCKED,
            Status::CapabilityDenied => StatusCode::FORBIDDEN,
            Status::Unconfirmed => StatusCode::FAILED_DEPENDENCY,
            _ => StatusCode::PRECONDITION_REQUIRED,
        };
        Self::new(reason.status(), code, reason.word(), detail)
    }

    pub(crate) fn bad_request(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(Status::BadRequest, StatusCode::BAD_REQUEST, reason, detail)
    }

    pub(crate) fn wrong_method(allowed: &str, detail: impl Into<String>) -> Self {
        let refusal = Self::new(
            Status::BadRequest,
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            detail,
        );
        Self {
            allow: Some(Box::new(visible(allowed))),
            ..refusal
        }
    }

    pub(crate) fn overloaded(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(
            Status::Overloaded,
            StatusCode::SERVICE_UNAVAILABLE,
            reason,
            detail,
        )
    }

    pub(crate) fn unreachable(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(
            Status::PeerUnreachable,
            StatusCode::SERVICE_UNAVAILABLE,
            reason,
            detail,
        )
    }

    pub(crate) fn unknown(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(
            Status::OutcomeUnknown,
            StatusCode::BAD_GATEWAY,
            reason,
            detail,
        )
    }

    pub(crate) fn with_code(self, code: StatusCode) -> Self {
        Self { code, ..self }
    }

    pub(crate) fn may_retry(&self) -> bool {
        self.code == StatusCode::SERVICE_UNAVAILABLE
    }
}
