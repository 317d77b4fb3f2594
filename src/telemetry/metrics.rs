//! Every Prometheus metric.

use std::sync::OnceLock;

use anyhow::Result;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder, core::Collector,
};
pub(crate) use prometheus::{Histogram, IntCounter as Counter};

/// The label for a name that is in neither the config nor a directory.
pub(crate) const OTHER: &str = "other";

const SECONDS: [f64; 14] = [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0];

pub(crate) struct Metrics {
    registry: Registry,
    pub(super) dispatches: IntCounterVec,
    pub(super) dispatch_duration: HistogramVec,
    pub(super) gate_wait: HistogramVec,
    pub(super) decision_cache: IntCounterVec,
    pub(super) negotiations: IntCounterVec,
    pub(super) negotiation_duration: HistogramVec,
    pub(super) resends: IntCounterVec,
    pub(super) unconfirmed: IntCounterVec,
    pub(super) regressions: IntCounterVec,
    pub(super) directory_reads: IntCounterVec,
    pub(crate) key_reads: IntCounterVec,
    pub(crate) streams_cut: IntCounterVec,
    pub(crate) fence: IntCounterVec,
    pub(crate) tasks: IntCounterVec,
    reloads: [Counter; 2],
    pub(crate) store_errors: Counter,
    pub(super) audit_dropped: Counter,
    pub(super) history_dropped: Counter,
    pub(crate) gauges: Gauges,
}

/// Set afresh for each scrape, so they need no upkeep and outlive no peer.
pub(crate) struct Gauges {
    pub(crate) peer_epoch: GaugeVec,
    pub(crate) peer_quarantined: GaugeVec,
    pub(crate) peer_enforced: GaugeVec,
    pub(crate) pairs_on_hold: GaugeVec,
    pub(crate) directory_age: GaugeVec,
    pub(crate) tasks: GaugeVec,
    pub(crate) dependency_up: GaugeVec,
    pub(crate) ingress_epoch: GaugeVec,
    pub(crate) ingress_enforced: GaugeVec,
    pub(crate) reload_ok: GaugeVec,
}

impl Metrics {
    pub(super) fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("epochgate".to_owned()), None)?;
        let counter =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?);
        let single = |name, help| register(&registry, Counter::new(name, help)?);
        let gauge = |name, help, labels: &[&str]| register(&registry, GaugeVec::new(Opts::new(name, help), labels)?);
        let histogram = |name, help| {
            register(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), &["peer"])?)
        };
        let build = IntGaugeVec::new(Opts::new("build_info", "The running version."), &["version"])?;
        register(&registry, build)?.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        register(&registry, log_dropped()?)?;
        let reloads = counter("config_reloads_total", "Reloads of the configuration.", &["result"])?;
        // The library hashes label values with no separator, so a fixed word stands between two names.
        Ok(Self {
            dispatches: counter(
                "dispatches_total",
                "Requests at the egress, by outcome.",
                &["peer", "status", "capability", "reason"],
            )?,
            dispatch_duration: histogram(
                "dispatch_duration_seconds",
                "From a request's arrival to its response's headers.",
            )?,
            gate_wait: histogram("gate_wait_seconds", "How long a dispatch waited at the gates.")?,
            decision_cache: counter(
                "decision_cache_total",
                "First look-ups of a dispatch's decision.",
                &["peer", "result"],
            )?,
            negotiations: counter("negotiations_total", "Negotiations, by how they ended.", &["peer", "result"])?,
            negotiation_duration: histogram("negotiation_duration_seconds", "How long a negotiation took.")?,
            resends: counter(
                "resends_total",
                "Dispatches sent again after a fence refusal proved that nothing ran.",
                &["peer"],
            )?,
            unconfirmed: counter(
                "unconfirmed_total",
                "Dispatches acknowledged under another stamp, or none.",
                &["peer"],
            )?,
            regressions: counter("epoch_regressions_total", "Epochs seen below a known one.", &["peer", "source"])?,
            directory_reads: counter("directory_reads_total", "Reads of a peer's directory.", &["peer", "result"])?,
            key_reads: counter(
                "key_reads_total",
                "Reads of a peer's or a caller's JWKS URL.",
                &["peer", "result", "role"],
            )?,
            streams_cut: counter(
                "streams_cut_total",
                "Response bodies that stalled or broke.",
                &["peer", "cause", "role"],
            )?,
            fence: counter("fence_total", "Requests at the ingress, by outcome.", &["caller", "result"])?,
            tasks: counter("tasks_total", "Followed tasks that ended, stalled or were lost.", &["peer", "outcome"])?,
            reloads: ["failed", "ok"].map(|result| reloads.with_label_values(&[result])),
            store_errors: single("store_errors_total", "Reads and writes of the store that failed.")?,
            audit_dropped: single("audit_dropped_total", "Audit lines lost to a slow or failing output.")?,
            history_dropped: single("history_dropped_total", "Changes that came faster than the history took them.")?,
            gauges: Gauges {
                peer_epoch: gauge("peer_epoch", "The highest epoch that the peer has signed.", &["peer"])?,
                peer_quarantined: gauge("peer_quarantined", "1 while the peer is quarantined.", &["peer"])?,
                peer_enforced: gauge("peer_enforced", "0 while the gates only observe this peer.", &["peer"])?,
                pairs_on_hold: gauge("pairs_on_hold", "Capabilities on hold after a rejection.", &["peer"])?,
                directory_age: gauge(
                    "directory_age_seconds",
                    "Time since the last good read of the directory, or since the first try.",
                    &["peer"],
                )?,
                tasks: gauge("tasks", "Followed tasks that have not ended.", &["peer", "state"])?,
                dependency_up: gauge(
                    "dependency_up",
                    "1 while all that our capability needs of the peer would be delegated.",
                    &["capability", "peer"],
                )?,
                ingress_epoch: gauge("ingress_epoch", "The epoch that the fence admits.", &[])?,
                ingress_enforced: gauge("ingress_enforced", "0 while the fence only observes.", &[])?,
                reload_ok: gauge(
                    "config_last_reload_successful",
                    "0 while the files on disk are not the running configuration.",
                    &[],
                )?,
            },
            registry,
        })
    }

    pub(crate) fn count_reload(&self, ok: bool) {
        self.reloads[usize::from(ok)].inc();
    }

    /// The text format, with the gauges as `fill` sets them. Not for two threads at once.
    pub(crate) fn render(&self, fill: impl FnOnce(&Gauges)) -> Result<String> {
        let Gauges { peer_epoch, peer_quarantined, peer_enforced, pairs_on_hold, directory_age, tasks, .. } =
            &self.gauges;
        for gauge in [
            peer_epoch,
            peer_quarantined,
            peer_enforced,
            pairs_on_hold,
            directory_age,
            tasks,
            &self.gauges.dependency_up,
        ] {
            gauge.reset();
        }
        fill(&self.gauges);
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }

    /// Removes the series of a peer (`role` "egress") or a caller ("ingress") that a reload dropped.
    pub(crate) fn forget(&self, role: &str, name: &str) {
        let own = [("peer", name), ("role", role)];
        for counters in [&self.key_reads, &self.streams_cut] {
            remove_matching(counters, &own);
        }
        if role == "ingress" {
            return remove_matching(&self.fence, &[("caller", name)]);
        }
        let Self {
            dispatches, decision_cache, negotiations, resends, unconfirmed, regressions, directory_reads, ..
        } = self;
        for counters in [dispatches, decision_cache, negotiations, resends, unconfirmed, regressions, directory_reads] {
            remove_matching(counters, &own[..1]);
        }
        for histograms in [&self.dispatch_duration, &self.gate_wait, &self.negotiation_duration] {
            histograms.remove_label_values(&[name]).ok();
        }
    }
}

/// One for the process, like the log.
pub(super) fn log_dropped() -> Result<Counter> {
    static COUNTER: OnceLock<Counter> = OnceLock::new();
    let new = Counter::new("log_dropped_total", "Log lines lost because nobody read standard error.")?;
    Ok(COUNTER.get_or_init(|| new).clone())
}

fn register<T: Collector + Clone + 'static>(registry: &Registry, metric: T) -> prometheus::Result<T> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

fn remove_matching(counters: &IntCounterVec, wanted: &[(&str, &str)]) {
    for series in counters.collect().iter().flat_map(|family| family.get_metric()) {
        let labels: std::collections::HashMap<_, _> =
            series.get_label().iter().map(|label| (label.name(), label.value())).collect();
        if wanted.iter().all(|(name, value)| labels.get(name) == Some(value)) {
            counters.remove(&labels).ok();
        }
    }
}

/// Sets a gauge that has no labels, and exists only once it is set.
pub(crate) fn set(gauge: &GaugeVec, value: f64) {
    gauge.with_label_values::<&str>(&[]).set(value);
}
