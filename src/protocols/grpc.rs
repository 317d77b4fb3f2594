//! Recognising gRPC, and its status codes.

use http::HeaderValue;

use crate::{gate::status::Status, wire::refusal::Refusal};

/// In A2A 1.0 and in 0.3.
pub(crate) const A2A_SERVICES: [&str; 2] = ["lf.a2a.v1.A2AService", "a2a.v1.A2AService"];

/// gRPC proper. gRPC-Web is ordinary HTTP.
pub(crate) fn is_grpc(content_type: Option<&HeaderValue>) -> bool {
    let parts = content_type.and_then(|value| value.as_bytes().split_at_checked(16));
    parts.is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(b"application/grpc")
            && matches!(rest.first(), None | Some(b'+' | b';'))
    })
}

/// The number and name of the canonical code. Only what is safe to retry is `UNAVAILABLE`.
pub(super) fn code(refusal: &Refusal) -> (u16, &'static str) {
    match (refusal.status, refusal.code.as_u16()) {
        (Status::NegotiationPending | Status::EpochRegression, _) => (9, "FAILED_PRECONDITION"),
        (Status::CapabilityDenied, _) => (7, "PERMISSION_DENIED"),
        (Status::PeerUnreachable, _) => (14, "UNAVAILABLE"),
        (Status::Overloaded, _) => (8, "RESOURCE_EXHAUSTED"),
        (Status::BadRequest, 401) => (16, "UNAUTHENTICATED"),
        (Status::BadRequest, 404 | 405) => (12, "UNIMPLEMENTED"),
        (Status::BadRequest, _) => (3, "INVALID_ARGUMENT"),
        _ => (2, "UNKNOWN"),
    }
}
