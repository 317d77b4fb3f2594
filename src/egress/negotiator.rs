//! One negotiation, in a task of its own so that a caller who hangs up cancels nothing.

use std::{sync::Arc, time::Duration};

use tracing::{error, info, warn};

use super::{
    marks,
    peer::Peer,
    tracker::{Cached, State},
};
use crate::{
    gate::{
        Decision, Row, State as Agreement,
        admission::{Arrival, Case},
        floor::{Judgement, Mark, Offer},
        pair::Ending,
        status::Reason,
        terms,
    },
    telemetry::{audit::Entry, clock, peer_metrics::Source},
    wire::{Hash, bundle::Bundle, names::Capability, text::printable},
};

/// How a negotiation ended, and the word for it in the metrics.
type Outcome = (Ending, &'static str);
const DROPPED: Outcome = (Ending::Dropped, "dropped");

pub(super) async fn negotiate(peer: Arc<Peer>, capability: Capability) {
    let started = clock::now();
    let mut negotiation = Negotiation { peer, capability, bundle: None };
    let (outcome, error) = match negotiation.run().await {
        Ok(outcome) => (outcome, None),
        Err((reason, error)) => {
            let word = if reason == Reason::StoreUnavailable { "store_unavailable" } else { "failed" };
            ((Ending::Failed(reason), word), Some(Arc::from(printable(error))))
        }
    };
    negotiation.peer.tracker.metrics.negotiation_duration.observe((clock::now() - started).as_secs_f64());
    negotiation.end(outcome, error);
}

struct Negotiation {
    peer: Arc<Peer>,
    capability: Capability,
    bundle: Option<Arc<Bundle>>,
}

impl Negotiation {
    async fn run(&mut self) -> Result<Outcome, (Reason, anyhow::Error)> {
        let tracker = Arc::clone(&self.peer.tracker);
        let store_failed = |error| (Reason::StoreUnavailable, error);
        // Another replica may have raised the floor, and this offer must be judged against that.
        marks::read(&tracker).await.map_err(store_failed)?;
        let Some(offer) = Peer::with_current(&mut self.peer, |_, state| state.standing.offer()) else {
            return Ok(DROPPED);
        };
        let sent = clock::now();
        let (bundle, key) =
            self.peer.contact.negotiate(&self.capability).await.map_err(|error| (Reason::NegotiationFailed, error))?;
        let bundle = Arc::clone(self.bundle.insert(Arc::new(bundle)));
        let stamp = bundle.stamp();

        let judged = Peer::with_current(&mut self.peer, |peer, state| {
            // A reload may have withdrawn the key since it was checked.
            peer.contact.keys.as_ref().is_some_and(|keys| keys.holds(&key)).then(|| {
                let was_quarantined = state.standing.mark().quarantine.is_some();
                state.last_signed = Some(stamp.epoch);
                (state.standing.judge(&offer, &stamp, peer.contact.config.rules.higher_lifts), was_quarantined)
            })
        });
        match judged.flatten() {
            None | Some((Judgement::Drop, _)) => Ok(DROPPED),
            Some((Judgement::Regression(mark), was_quarantined)) => {
                self.report_regression(&bundle, mark, was_quarantined);
                marks::keep_quarantine(&tracker, mark).await;
                Ok((Ending::Unsettled, "regression"))
            }
            Some((Judgement::Write(mark), was_quarantined)) => {
                let stored = marks::write(&tracker, mark).await.map_err(store_failed)?;
                if was_quarantined && mark.quarantine.is_none() {
                    info!(peer = %tracker.name, %stamp, "a bundle above the floor lifted the quarantine");
                    self.audit("release", "lifted", Some("higher_epoch"));
                }
                let signed = Signed { bundle: &bundle, capability: &self.capability, key, offer, sent };
                Ok(Peer::with_current(&mut self.peer, |peer, state| signed.install(peer, state, stored))
                    .flatten()
                    .unwrap_or(DROPPED))
            }
        }
    }

    fn report_regression(&self, bundle: &Bundle, mark: Mark, was_quarantined: bool) {
        let tracker = &self.peer.tracker;
        let known = tracker.state.lock().standing.latest().cloned();
        tracker.escalate_regression(Source::Bundle, known.as_ref(), mark.floor, &bundle.stamp());
        if !was_quarantined {
            error!(peer = %tracker.name, signed = %bundle.stamp(), floor = mark.floor.map(|floor| floor.get()), "the peer has rolled back and is quarantined");
            self.audit("quarantine", "EPOCH_REGRESSION", Some("bundle"));
        }
    }

    fn end(&self, (ending, word): Outcome, error: Option<Arc<str>>) {
        let tracker = &self.peer.tracker;
        tracker.metrics.count_negotiation(word);
        self.audit("negotiation", word, error.as_deref());
        let previous_error = tracker.state.lock().pairs.get_mut(&self.capability).and_then(|slot| {
            slot.pair.end_negotiation(ending, clock::now(), self.peer.delay());
            std::mem::replace(&mut slot.error, error.clone())
        });
        tracker.changed.notify_waiters();
        if let (Some(error), None) = (error, previous_error) {
            warn!(peer = %tracker.name, capability = %self.capability, %error, "negotiation failed");
        }
    }

    fn audit(&self, event: &'static str, verdict: &str, reason: Option<&str>) {
        let tracker = &self.peer.tracker;
        let audit = &tracker.shared.telemetry.audit;
        if audit.wants(false) {
            let state = tracker.state.lock();
            audit.write(&Entry {
                event,
                role: "egress",
                peer: Some(&tracker.name),
                capability: Some(&self.capability),
                stamp: state.standing.latest(),
                presented_stamp: self.bundle.as_ref().map(|bundle| bundle.stamp()).as_ref(),
                directory_policy_epoch: state
                    .directory
                    .listing(&self.peer, &self.capability, clock::now())
                    .policy_epoch(),
                bundle_policy_epoch: self.bundle.as_ref().and_then(|bundle| bundle.policy_epoch.as_ref()),
                verdict: Some(verdict),
                reason,
                floor: state.standing.mark().floor.map(|floor| floor.get()),
                ..Entry::default()
            });
        }
    }
}

/// A verified bundle, with the circumstances of its offer.
struct Signed<'a> {
    bundle: &'a Bundle,
    capability: &'a Capability,
    key: Hash,
    offer: Offer,
    sent: Duration,
}

impl Signed<'_> {
    /// Checks again, now that the floor is on disk, and installs the decision in the same step.
    fn install(&self, peer: &Peer, state: &mut State, stored: Mark) -> Option<Outcome> {
        let Self { bundle, capability, .. } = *self;
        let accepted = state.standing.accept(&self.offer, &bundle.stamp(), stored)?;
        let slot = state.pairs.get_mut(capability)?;
        let unmet = terms::unmet(&peer.settings().require, bundle.terms.as_ref().unwrap_or(&terms::Terms::new()))
            .map(printable);
        let decision = Decision {
            stamp: state.standing.latest()?.clone(),
            state: bundle.state.clone(),
            policy_epoch: bundle.policy_epoch.clone(),
            terms_met: unmet.is_none(),
            expires: self.sent + Duration::from_secs(bundle.ttl).min(peer.settings().decision_ttl.0),
        };
        let cached = Arc::new(Cached { grant: slot.pair.install(accepted, decision, self.sent), key: self.key, unmet });
        peer.tracker.cache(slot, Arc::clone(&cached));

        let now = clock::now();
        let listing = state.directory.listing(peer, capability, now);
        let rules = peer.contact.config.rules;
        let case = Case {
            rules,
            standing: &state.standing,
            listing,
            reread: true,
            just_read: true,
            cached: Some(&cached.grant),
            arrival: &Arrival::default(),
            now,
        };
        let ending =
            if case.row(&case.facts(&slot.pair)) == Row::Delegate { Ending::Delegates } else { Ending::Unsettled };
        if accepted.digest_swapped {
            warn!(peer = %peer.name(), stamp = %bundle.stamp(), "the peer changed its digest without raising its epoch");
        }
        Some(match bundle.state {
            _ if accepted.digest_swapped => (ending, "digest_changed"),
            Agreement::Converged => (ending, "converged"),
            Agreement::Denied => (ending, "denied"),
            Agreement::Other(_) => (ending, "pending"),
        })
    }
}
