//! Metrics, the audit log, logs and the clock.

pub(crate) mod audit;
pub(crate) mod clock;
mod lines;
pub(crate) mod logs;
pub(crate) mod metrics;
pub(crate) mod peer_metrics;

use anyhow::Result;

pub(crate) struct Telemetry {
    pub(crate) metrics: metrics::Metrics,
    pub(crate) audit: audit::Audit,
}

impl Telemetry {
    pub(crate) fn new() -> Result<Self> {
        let metrics = metrics::Metrics::new()?;
        Ok(Self { audit: audit::Audit::new(metrics.audit_dropped.clone()), metrics })
    }
}
