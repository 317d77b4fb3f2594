//! The state of every peer and pair, for `status` and for the gauges.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Egress,
    dependency::DependencyReport,
    health::Health,
    intercept::InterceptReport,
    peer::{ChangeReport, PairEntry, Peer, PeerState},
};
use crate::{
    config::file::Trust,
    gate::{
        Epoch, Listing, LockStatus, PolicyEpoch, Stamp, State, admission::VerdictInputs, dependency,
    },
    published::Kind,
    telemetry::{
        clock,
        metrics::{Gauges, GaugesBy},
        unrouted::UnroutedPath,
    },
    wire::{
        names::{Capability, Org},
        text::duration,
    },
};

/// Past so many pairs, a report has only those that the config or a dispatch names. Each directory may list 10,000.
const LONG_REPORT: usize = 20_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct PeerReport {
    pub(crate) peer: Org,
    pub(crate) trust: Trust,
    pub(crate) enforce: bool,
    pub(crate) quarantined: bool,
    pub(crate) floor: Option<Epoch>,
    pub(crate) stamp: Option<Stamp>,
    pub(crate) directory_age_seconds: Option<u64>,
    pub(crate) directory_error: Option<String>,
    /// Why nothing is sent to it, whatever the gates would say.
    #[serde(default, rename = "obstacle")]
    pub(crate) outage_refusal: Option<String>,
    pub(crate) pairs: Vec<PairReport>,
    /// The report was so long that `pairs` has only those that the config or a dispatch names.
    #[serde(default)]
    pub(crate) unused_pairs_omitted: bool,
    /// What a published peer has changed, and nobody has approved.
    #[serde(default)]
    pub(crate) changes: Vec<ChangeReport>,
    /// The paths of its `http` routes that have no `follow` key, and whose answers look like acknowledgements.
    #[serde(default)]
    pub(crate) could_follow: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PairReport {
    pub(crate) capability: Capability,
    /// None while there is no recent copy of the directory.
    pub(crate) granted: Option<bool>,
    /// Of the decision, while it counts. For a published peer, what the lock says.
    pub(crate) state: Option<State>,
    pub(crate) directory_policy_epoch: Option<PolicyEpoch>,
    pub(crate) bundle_policy_epoch: Option<PolicyEpoch>,
    pub(crate) ttl_seconds: Option<u64>,
    #[serde(flatten)]
    pub(crate) account: Account,
    pub(crate) on_hold: bool,
    pub(crate) last_reason: Option<String>,
    pub(crate) negotiation_error: Option<String>,
}

/// A pair's health, with what it rests on.
#[derive(Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) health: Health,
    /// The outcomes of its latest dispatches, the latest first, each with how many came in a row.
    pub(crate) recent: Vec<(String, usize)>,
    pub(crate) recent_age_seconds: Option<u64>,
    pub(crate) last_refusal: Option<LastRefusal>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LastRefusal {
    pub(crate) outcome: String,
    /// The agent, or else its address.
    pub(crate) from: String,
    pub(crate) age_seconds: u64,
    pub(crate) detail: String,
}

impl Account {
    /// Sentences, for a person.
    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        let runs: Vec<_> = self
            .recent
            .iter()
            .map(|(outcome, count)| format!("{count} × {outcome}"))
            .collect();
        let recent = self.recent_age_seconds.map(|age| {
            format!(
                "The latest dispatches, last {} ago, got: {}.",
                duration(age),
                runs.join(", ")
            )
        });
        let refusal = self.last_refusal.as_ref().map(|last| {
            format!(
                "The last refusal was {} for {}, {} ago. {}",
                last.outcome,
                last.from,
                duration(last.age_seconds),
                last.detail
            )
        });
        recent.into_iter().chain(refusal)
    }
}

impl Egress {
    /// For each peer in turn, the labels of `capability_state`.
    pub(crate) fn capability_states(
        &self,
    ) -> impl Iterator<Item = Vec<[String; 3]>> + Send + use<> {
        let peers: Vec<_> = self
            .snapshot
            .load()
            .sorted_peers()
            .into_iter()
            .cloned()
            .collect();
        peers.into_iter().map(|peer| {
            let (state, now) = (peer.runtime.state.lock(), clock::now());
            let wanted = state
                .pairs
                .iter()
                .filter(|(_, slot)| slot.handle.counters.outcomes().is_wanted(now));
            let labels = wanted.map(|(name, PairEntry { handle, .. })| {
                [
                    handle.counters.label(handle.label()),
                    peer.health(&state, name, now).state.word(),
                    peer.name(),
                ]
                .map(str::to_owned)
            });
            labels.collect()
        })
    }

    pub(crate) fn unrouted_paths(&self) -> Vec<UnroutedPath> {
        let snapshot = self.snapshot.load();
        snapshot.shared.unrouted.list(|method, path| {
            let name = path.split('/').nth(1).unwrap_or_default();
            let below = path.get(1 + name.len()..).filter(|below| !below.is_empty());
            snapshot
                .peers
                .get(name)
                .is_some_and(|peer| peer.routes.find(method, below.unwrap_or("/")).is_ok())
        })
    }

    pub(crate) fn report(&self) -> Vec<PeerReport> {
        let mut pairs = 0;
        let report = |peer: &Arc<Peer>| {
            let report = peer.report(pairs >= LONG_REPORT);
            pairs += report.pairs.len();
            report
        };
        let snapshot = self.snapshot.load();
        snapshot.sorted_peers().into_iter().map(report).collect()
    }

    pub(crate) fn report_dependencies(&self) -> Vec<DependencyReport> {
        self.snapshot
            .load()
            .dependencies
            .values()
            .map(|(dependency, _)| dependency.report())
            .collect()
    }

    pub(crate) fn report_intercept(&self) -> Option<InterceptReport> {
        let snapshot = self.snapshot.load();
        let traffic = &snapshot.shared.host_traffic;
        let is_listed = |server: &_| {
            snapshot.peer_urls.get(server).is_some()
                || snapshot
                    .allowance(server)
                    .is_some_and(|allowed| allowed.entry.is_some())
        };
        Some(InterceptReport {
            enforce: snapshot.intercept.as_ref()?.config.enforce,
            open_tunnels: traffic.open_tunnels.used(),
            unlisted_hosts: traffic.unlisted_hosts(is_listed),
        })
    }

    pub(crate) fn fill(&self, gauges: &Gauges) {
        let snapshot = self.snapshot.load();
        if let Some(report) = self.report_intercept() {
            gauges
                .tunnels_open
                .series([])
                .set(report.open_tunnels as f64);
            gauges
                .intercept_enforced
                .series([])
                .set(report.enforce.into());
        }
        snapshot.shared.follower.fill(gauges);
        snapshot.shared.webhooks.fill(gauges);
        if snapshot.shared.keys.is_store_failing() {
            gauges.task_store_failing.series([]).set(1.0);
        }
        let mut all_up = BTreeMap::new();
        for ((peer, _), (dependency, needed_by)) in &snapshot.dependencies {
            let is_up = dependency.health() == dependency::Health::Up;
            for ours in needed_by {
                *all_up.entry([&**ours, peer]).or_insert(true) &= is_up;
            }
        }
        for (labels, is_up) in all_up {
            gauges.dependency_up.series(labels).set(is_up.into());
        }
        for (name, peer) in &snapshot.peers {
            let state = peer.runtime.state.lock();
            let record = state.epochs.record();
            let set = |gauge: &GaugesBy<1>, value| gauge.series([&**name]).set(value);
            if let Some(floor) = record.floor {
                set(&gauges.peer_epoch, floor.get() as f64);
            }
            set(&gauges.peer_quarantined, record.quarantine.is_some().into());
            set(
                &gauges.peer_reachable,
                peer.unreachable_refusal(&state).is_none().into(),
            );
            set(&gauges.peer_enforced, peer.settings().enforce.into());
            let on_hold = state.pairs.values().filter(|slot| slot.pair.hold.is_on());
            set(&gauges.pairs_on_hold, on_hold.count() as f64);
            set(&gauges.peer_pauses, state.pauses.len() as f64);
            if peer.published().is_some() {
                for kind in Kind::ALL {
                    let of_kind = state.changes.values().filter(|change| change.kind == kind);
                    gauges
                        .definition_changes
                        .series([kind.word(), name])
                        .set(of_kind.count() as f64);
                }
                let stopping = state
                    .changes
                    .iter()
                    .filter(|(subject, change)| peer.stops_calls(subject, change));
                set(&gauges.definitions_stopping_calls, stopping.count() as f64);
            }
            if let Some(age) = state
                .directory
                .age(clock::now())
                .filter(|_| !peer.needs_login(&state.directory))
            {
                set(&gauges.directory_age, age.as_secs_f64());
            }
        }
    }
}

impl Peer {
    pub(super) fn directory_error(&self, state: &PeerState) -> Option<String> {
        let error = state.directory.error.as_deref();
        error
            .filter(|_| !self.needs_login(&state.directory))
            .map(str::to_owned)
    }

    pub(super) fn account(&self, state: &PeerState, capability: &str, now: Duration) -> Account {
        let (health, slot) = (
            self.health(state, capability, now),
            state.pairs.get(capability),
        );
        let outcomes = slot
            .map(|slot| slot.handle.counters.outcomes().clone())
            .unwrap_or_default();
        let latest: Vec<_> = outcomes.latest().collect();
        let refusal = outcomes
            .troubles()
            .iter()
            .find(|trouble| trouble.outcome.reason().is_some());
        Account {
            health,
            recent: latest
                .chunk_by(PartialEq::eq)
                .map(|run| (run[0].to_string(), run.len()))
                .collect(),
            recent_age_seconds: outcomes
                .latest_at()
                .map(|at| now.saturating_sub(at).as_secs()),
            last_refusal: refusal.map(|trouble| LastRefusal {
                outcome: trouble.outcome.to_string(),
                from: trouble.from.clone(),
                age_seconds: now.saturating_sub(trouble.at).as_secs(),
                detail: trouble.detail.clone(),
            }),
        }
    }

    fn report(&self, omit_unused: bool) -> PeerReport {
        let state = self.runtime.state.lock();
        let names = match omit_unused {
            true => state.pairs.keys().chain(&*self.named).collect(),
            false => self.capabilities(&state),
        };
        PeerReport {
            unused_pairs_omitted: omit_unused,
            peer: self.name().clone(),
            trust: self.settings().trust,
            enforce: self.settings().enforce,
            quarantined: state.epochs.record().quarantine.is_some(),
            floor: state.epochs.record().floor,
            stamp: state.epochs.latest().cloned(),
            changes: self.report_changes(&state),
            could_follow: self
                .runtime
                .shared
                .unfollowed
                .lock()
                .get(self.name())
                .into_iter()
                .flatten()
                .cloned()
                .collect(),
            directory_age_seconds: self
                .best_copy(&state)
                .age_of_copy(clock::now())
                .map(|age| age.as_secs()),
            directory_error: self.directory_error(&state),
            outage_refusal: self
                .unreachable_refusal(&state)
                .map(|refusal| refusal.detail),
            pairs: names
                .into_iter()
                .map(|name| self.report_pair(&state, name))
                .collect(),
        }
    }

    fn report_pair(&self, state: &PeerState, capability: &Capability) -> PairReport {
        let (now, slot) = (clock::now(), state.pairs.get(capability));
        let cached = slot.and_then(|slot| {
            self.trusted(slot.decision.peek())
                .filter(|cached| slot.pair.is_current(&cached.grant, &state.epochs))
        });
        let decision = cached.as_ref().map(|cached| &cached.grant.decision);
        let VerdictInputs { listing, lock, .. } = self.verdict_inputs(state, capability, None, now);
        let of_lock = || {
            let word = match lock {
                LockStatus::Agrees => "APPROVED",
                LockStatus::Differs => "CHANGED",
                LockStatus::Lacks => "NOT_APPROVED",
            };
            (self.published().is_some() && listing.is_granted())
                .then(|| State::Other(word.to_owned()))
        };
        PairReport {
            capability: capability.clone(),
            granted: (!matches!(listing, Listing::Unknown)).then(|| listing.is_granted()),
            state: decision
                .map(|decision| decision.state.clone())
                .or_else(of_lock),
            directory_policy_epoch: listing.policy_epoch().cloned(),
            bundle_policy_epoch: decision.and_then(|decision| decision.policy_epoch.clone()),
            ttl_seconds: decision.map(|decision| decision.expires.saturating_sub(now).as_secs()),
            account: self.account(state, capability, now),
            on_hold: slot.is_some_and(|slot| slot.pair.hold.is_on()),
            last_reason: slot
                .and_then(|slot| slot.handle.counters.last_reason())
                .map(str::to_owned),
            negotiation_error: slot
                .and_then(|slot| slot.error.as_deref())
                .map(str::to_owned),
        }
    }
}
