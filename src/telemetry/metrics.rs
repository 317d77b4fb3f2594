//! Every Prometheus metric.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;

pub(crate) use super::series::{Counter, Histogram};
use super::series::{Family, Gauge, Kind, Listed};

/// The label for a name that is in neither the config nor a directory.
pub(crate) const OTHER: &str = "other";

type Counters<const LABELS: usize> = Arc<Family<Counter, LABELS>>;
type Histograms = Arc<Family<Histogram, 1>>;
type GaugesBy<const LABELS: usize> = Arc<Family<Gauge, LABELS>>;

pub(crate) struct Metrics {
    all: Registry,
    pub(super) dispatches: Counters<4>,
    pub(super) dispatch_duration: Histograms,
    pub(super) gate_wait: Histograms,
    pub(super) decision_cache: Counters<2>,
    pub(super) negotiations: Counters<2>,
    pub(super) negotiation_duration: Histograms,
    pub(super) resends: Counters<1>,
    pub(super) unconfirmed: Counters<1>,
    pub(super) regressions: Counters<2>,
    pub(super) directory_reads: Counters<2>,
    pub(super) key_reads: Counters<3>,
    pub(super) streams_cut: Counters<3>,
    pub(crate) fence: Counters<2>,
    pub(crate) tasks: Counters<2>,
    reloads: [Counter; 2],
    pub(crate) store_errors: Counter,
    pub(super) audit_dropped: Counter,
    pub(super) history_dropped: Counter,
}

/// Made afresh for each scrape, so they need no upkeep and outlive no peer.
pub(crate) struct Gauges {
    pub(crate) peer_epoch: GaugesBy<1>,
    pub(crate) peer_quarantined: GaugesBy<1>,
    pub(crate) peer_enforced: GaugesBy<1>,
    pub(crate) pairs_on_hold: GaugesBy<1>,
    pub(crate) directory_age: GaugesBy<1>,
    pub(crate) tasks: GaugesBy<2>,
    pub(crate) dependency_up: GaugesBy<2>,
    pub(crate) ingress_epoch: GaugesBy<0>,
    pub(crate) ingress_enforced: GaugesBy<0>,
    pub(crate) ingress_files_differ: GaugesBy<0>,
    pub(crate) reload_ok: GaugesBy<0>,
    pub(crate) certificate_expiry: GaugesBy<1>,
    pub(crate) certificate_lifetime: GaugesBy<1>,
}

#[derive(Clone, Default)]
struct Registry(Vec<Arc<dyn Listed>>);

impl Registry {
    fn add<K: Kind + 'static, const N: usize>(
        &mut self,
        name: &'static str,
        labels: [&'static str; N],
        help: &'static str,
    ) -> Arc<Family<K, N>> {
        let family = Family::new(name, help, labels);
        self.0.push(Arc::clone(&family) as _);
        family
    }

    fn single(&mut self, name: &'static str, help: &'static str) -> Counter {
        self.add(name, [], help).series([])
    }
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut all = Registry::default();
        all.add::<Gauge, 1>("build_info", ["version"], "The running version.")
            .series([env!("CARGO_PKG_VERSION")])
            .set(1.0);
        all.add(
            "log_dropped_total",
            [],
            "Log lines lost because nobody read standard error.",
        )
        .adopt([], log_dropped());
        let reloads = all.add(
            "config_reloads_total",
            ["result"],
            "Reloads of the configuration.",
        );
        Self {
            dispatches: all.add(
                "dispatches_total",
                ["capability", "peer", "reason", "status"],
                "Requests at the egress, by outcome.",
            ),
            dispatch_duration: all.add(
                "dispatch_duration_seconds",
                ["peer"],
                "From a request's arrival to its response's headers.",
            ),
            gate_wait: all.add(
                "gate_wait_seconds",
                ["peer"],
                "How long a dispatch waited at the gates.",
            ),
            decision_cache: all.add(
                "decision_cache_total",
                ["peer", "result"],
                "First look-ups of a dispatch's decision.",
            ),
            negotiations: all.add(
                "negotiations_total",
                ["peer", "result"],
                "Negotiations, by how they ended.",
            ),
            negotiation_duration: all.add(
                "negotiation_duration_seconds",
                ["peer"],
                "How long a negotiation took.",
            ),
            resends: all.add(
                "resends_total",
                ["peer"],
                "Dispatches sent again after a fence refusal proved that nothing ran.",
            ),
            unconfirmed: all.add(
                "unconfirmed_total",
                ["peer"],
                "Dispatches acknowledged under another stamp, or none.",
            ),
            regressions: all.add(
                "epoch_regressions_total",
                ["peer", "source"],
                "Epochs seen below a known one.",
            ),
            directory_reads: all.add(
                "directory_reads_total",
                ["peer", "result"],
                "Reads of a peer's directory.",
            ),
            key_reads: all.add(
                "key_reads_total",
                ["peer", "result", "role"],
                "Reads of a peer's or a caller's JWKS URL.",
            ),
            streams_cut: all.add(
                "streams_cut_total",
                ["cause", "peer", "role"],
                "Response bodies that stalled or broke.",
            ),
            fence: all.add(
                "fence_total",
                ["caller", "result"],
                "Requests at the ingress, by outcome.",
            ),
            tasks: all.add(
                "tasks_total",
                ["outcome", "peer"],
                "Followed tasks that ended, stalled or were lost.",
            ),
            reloads: ["failed", "ok"].map(|result| reloads.series([result])),
            store_errors: all.single(
                "store_errors_total",
                "Reads and writes of the store that failed.",
            ),
            audit_dropped: all.single(
                "audit_dropped_total",
                "Audit lines lost to a slow or failing output.",
            ),
            history_dropped: all.single(
                "history_dropped_total",
                "Changes that came faster than the history took them.",
            ),
            all,
        }
    }

    pub(crate) fn count_reload(&self, ok: bool) {
        self.reloads[usize::from(ok)].inc();
    }

    /// The text format, with the gauges as `fill` sets them. Each piece is written only when it is asked for.
    pub(crate) fn scrape(
        &self,
        fill: &dyn Fn(&Gauges),
    ) -> impl Iterator<Item = Bytes> + Send + use<> {
        let mut all = self.all.clone();
        fill(&Gauges {
            peer_epoch: all.add(
                "peer_epoch",
                ["peer"],
                "The highest epoch that the peer has signed.",
            ),
            peer_quarantined: all.add(
                "peer_quarantined",
                ["peer"],
                "1 while the peer is quarantined.",
            ),
            peer_enforced: all.add(
                "peer_enforced",
                ["peer"],
                "0 while the gates only observe this peer.",
            ),
            pairs_on_hold: all.add(
                "pairs_on_hold",
                ["peer"],
                "Capabilities on hold after a rejection.",
            ),
            directory_age: all.add(
                "directory_age_seconds",
                ["peer"],
                "Time since the last good read of the directory, or since the first try.",
            ),
            tasks: all.add(
                "tasks",
                ["peer", "state"],
                "Followed tasks that have not ended.",
            ),
            dependency_up: all.add(
                "dependency_up",
                ["capability", "peer"],
                "1 while all that our capability needs of the peer would be delegated.",
            ),
            ingress_epoch: all.add("ingress_epoch", [], "The epoch that the fence admits."),
            ingress_enforced: all.add("ingress_enforced", [], "0 while the fence only observes."),
            certificate_expiry: all.add(
                "certificate_expiry_timestamp_seconds",
                ["key"],
                "When a certificate of ours expires, in Unix time.",
            ),
            certificate_lifetime: all.add(
                "certificate_lifetime_seconds",
                ["key"],
                "For how long that certificate was issued.",
            ),
            ingress_files_differ: all.add(
                "ingress_files_differ",
                [],
                "1 while the policy in force is not the one in this replica's files.",
            ),
            reload_ok: all.add(
                "config_last_reload_successful",
                [],
                "0 while the files on disk are not the running configuration.",
            ),
        });
        all.0.sort_by_key(|family| family.name());
        all.0.into_iter().flat_map(|family| {
            let mut after = None;
            std::iter::from_fn(move || family.next_piece(&mut after))
        })
    }

    /// Removes the series of a peer (`role` "egress") or a caller ("ingress") that a reload dropped.
    pub(crate) fn forget(&self, role: &str, name: &str) {
        let own = [("peer", name), ("role", role)];
        for counters in [&self.key_reads, &self.streams_cut] {
            counters.remove_matching(&own);
        }
        if role == "ingress" {
            return self.fence.remove_matching(&[("caller", name)]);
        }
        self.dispatches.remove_matching(&own[..1]);
        for counters in [
            &self.decision_cache,
            &self.negotiations,
            &self.regressions,
            &self.directory_reads,
        ] {
            counters.remove_matching(&own[..1]);
        }
        [&self.resends, &self.unconfirmed]
            .iter()
            .for_each(|counters| counters.remove([name]));
        [
            &self.dispatch_duration,
            &self.gate_wait,
            &self.negotiation_duration,
        ]
        .iter()
        .for_each(|histograms| histograms.remove([name]));
    }
}

/// One for the process, like the log.
pub(super) fn log_dropped() -> Counter {
    static COUNTER: LazyLock<Counter> = LazyLock::new(Counter::default);
    COUNTER.clone()
}
