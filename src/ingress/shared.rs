//! What every part of the ingress uses, and no reload changes.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::epochs::Epochs;
use crate::{
    proxy::body::Quota,
    telemetry::{Telemetry, clock::Throttle},
};

pub(super) struct Shared {
    pub(super) epochs: Arc<Epochs>,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) draining: CancellationToken,
    pub(super) memory: Arc<Quota>,
    /// Requests in flight, each of which may take a connection on both sides.
    pub(super) requests: Arc<Quota>,
    pub(super) warnings: Throttle,
    pub(super) bad_tokens: Throttle,
}
