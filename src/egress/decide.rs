//! Runs the verdict table on a peer's live state, and holds a dispatch until it has an answer.

use std::{pin::pin, sync::Arc, time::Duration};

use http::StatusCode;

use super::{
    detail,
    directory::DirectoryCopy,
    negotiator,
    peer::Peer,
    tracker::{Cached, Handle, Slot, State},
};
use crate::{
    gate::{
        Epoch, Listing, PolicyEpoch, Row, Stamp,
        admission::{Arrival, Case, Clearance, Step},
        floor::{Mark, Standing},
        pair::Pair,
        status::Reason,
    },
    telemetry::{
        clock,
        peer_metrics::{Lookup, Source},
    },
    wire::{headers::StampHeaders, names::Capability, refusal::Refusal},
};

/// The values that the last pass through the table compared.
#[derive(Default)]
pub(super) struct View {
    pub(super) handle: Option<Arc<Handle>>,
    /// Every decision that counts has this stamp.
    pub(super) latest: Option<Arc<StampHeaders>>,
    pub(super) floor: Option<Epoch>,
    pub(super) quarantine: Option<Epoch>,
    pub(super) listed: Option<PolicyEpoch>,
    pub(super) cached: Option<Arc<Cached>>,
    /// Why the directory could not be read, or else why the last negotiation failed.
    pub(super) error: Option<Arc<str>>,
}

impl View {
    pub(super) fn new(
        row: Row,
        standing: &Standing,
        directory: &DirectoryCopy,
        listing: Listing<'_>,
        cached: Option<Arc<Cached>>,
        error: Option<Arc<str>>,
    ) -> Self {
        let Mark { floor, quarantine, .. } = standing.mark();
        let error = if row == Row::NoDirectory { directory.error.clone() } else { error };
        Self { handle: None, latest: None, floor, quarantine, listed: listing.policy_epoch().cloned(), cached, error }
    }
}

/// One dispatch before the gates.
pub(super) struct Applicant {
    pub(super) capability: Capability,
    hint: Option<Stamp>,
    floor_on_arrival: Option<Epoch>,
    /// With the number of directory reads that had begun by then.
    arrival: Option<(Arrival, u64)>,
    waited: Duration,
}

impl Applicant {
    pub(super) fn new(capability: Capability, hint: Option<Stamp>, floor_on_arrival: Option<Epoch>) -> Self {
        Self { capability, hint, floor_on_arrival, arrival: None, waited: Duration::ZERO }
    }

    pub(super) fn waited(&self) -> Duration {
        self.waited
    }

    /// No wait, outage or overload ends in a clearance: only the table gives one.
    pub(super) async fn clear(&mut self, peer: &mut Arc<Peer>, view: &mut View) -> Result<Clearance, Refusal> {
        let step = match self.pass(peer, view)? {
            Step::Wait(_) => Box::pin(self.hold(peer, view)).await?,
            step => step,
        };
        let reason = match step {
            Step::Send(clearance) => return Ok(clearance),
            Step::Refuse(reason) => reason,
            Step::Wait(_) => Reason::Negotiating,
        };
        if let (Reason::Hint, Some(hint)) = (reason, &self.hint) {
            peer.tracker.escalate_regression(
                Source::Hint,
                view.latest.as_ref().map(|latest| &latest.stamp),
                view.floor,
                hint,
            );
        }
        Err(Refusal::gate(reason, detail::of_gate(reason, peer.name(), &self.capability, view, self.hint.as_ref())))
    }

    async fn hold(&mut self, peer: &mut Arc<Peer>, view: &mut View) -> Result<Step, Refusal> {
        let tracker = Arc::clone(&peer.tracker);
        let quota = &view.handle.as_ref().unwrap_or(&tracker.unlisted).held;
        // Half, so that a storm on one capability leaves the others room.
        quota.set_limit((peer.settings().max_held.get() as usize).div_ceil(2));
        let full = || {
            Refusal::overloaded(
                "too_many_held",
                format!("Too many dispatches wait for {} (max_held); try again shortly.", tracker.name),
            )
        };
        let _place = quota.take(1).ok_or_else(full)?;
        loop {
            // Listening begins before the pass, so that no change between the two is missed.
            let changed = pin!(tracker.changed.notified());
            let until = match self.pass(peer, view)? {
                Step::Wait(until) => until,
                step => return Ok(step),
            };
            let since = clock::now();
            tokio::time::timeout_at(clock::instant(until), changed).await.ok();
            self.waited += clock::now() - since;
        }
    }

    pub(super) fn pass(&mut self, peer: &mut Arc<Peer>, view: &mut View) -> Result<Step, Refusal> {
        let removed = || {
            Refusal::bad_request("unknown_peer", "The peer has just been removed from the config.")
                .with_code(StatusCode::NOT_FOUND)
        };
        Peer::with_current(peer, |peer, state| self.pass_locked(peer, state, view)).ok_or_else(removed)?
    }

    fn pass_locked(&mut self, peer: &Arc<Peer>, state: &mut State, view: &mut View) -> Result<Step, Refusal> {
        let (now, tracker, capability) = (clock::now(), &peer.tracker, &self.capability);
        let latest = state.latest();
        let State { standing, directory, pairs, .. } = state;
        let slot = match pairs.get_mut(capability) {
            Some(slot) => Some(slot),
            None => tracker.add_pair(peer, pairs, directory, capability)?,
        };
        let (handle, error) = slot.as_ref().map(|slot| (Arc::clone(&slot.handle), slot.error.clone())).unzip();
        let cached = slot.as_deref().and_then(|slot| peer.decision(slot));
        // A name that is not granted gets no further than row 4, and leaves no state behind.
        let mut no_pair = None;
        let (pair, entry) = match slot {
            Some(slot) => (&mut slot.pair, &slot.entry),
            None => (no_pair.insert(Pair::default()), &None),
        };
        let listing = directory.vouch(peer, entry.as_ref(), now);

        let first = self.arrival.is_none();
        let (arrival, reads_begun) = self.arrival.get_or_insert_with(|| {
            let wait = if peer.settings().enforce { peer.settings().wait.0 } else { Duration::ZERO };
            (Arrival::new(self.hint.clone(), self.floor_on_arrival, pair, now + wait), directory.reads_begun)
        });
        let reread = directory.reread_since(*reads_begun, now);
        let rules = peer.contact.config.rules;
        let plan = Case {
            rules,
            standing,
            listing,
            reread,
            just_read: directory.just_read(now),
            cached: cached.as_ref().map(|cached| &cached.grant),
            arrival,
            now,
        }
        .plan(pair);

        if first && rules.negotiates && plan.row >= Row::NoDecision {
            tracker.metrics.count_lookup(lookup(
                plan.row,
                cached.as_deref(),
                self.hint.as_ref().or(standing.latest()),
                now,
            ));
        }
        if plan.negotiate {
            tokio::spawn(negotiator::negotiate(Arc::clone(peer), capability.clone()));
        }
        if plan.read_directory {
            tracker.directory_wanted.notify_one();
        }
        *view = View { handle, latest, ..View::new(plan.row, standing, directory, listing, cached, error.flatten()) };
        if matches!(plan.step, Step::Refuse(Reason::NotGranted)) {
            directory.count_denial(now);
        }
        Ok(plan.step)
    }
}

impl Peer {
    /// The cached decision, unless the key that signed it has been withdrawn.
    pub(super) fn decision(&self, slot: &Slot) -> Option<Arc<Cached>> {
        let keys = self.contact.keys.as_ref()?;
        slot.cached().filter(|cached| keys.holds(&cached.key))
    }
}

fn lookup(row: Row, cached: Option<&Cached>, presented: Option<&Stamp>, now: Duration) -> Lookup {
    match (row, cached.map(|cached| &cached.grant.decision).zip(presented)) {
        (Row::DigestChanged, _) => Lookup::DigestChanged,
        (Row::EpochChanged, _) => Lookup::EpochAdvanced,
        (Row::NoDecision, Some((decision, _))) if now >= decision.expires => Lookup::Expired,
        // Another pair's bundle has brought a new stamp, which discarded this decision.
        (Row::NoDecision, Some((decision, stamp))) if decision.stamp.digest != stamp.digest => Lookup::DigestChanged,
        (Row::NoDecision, Some((decision, stamp))) if decision.stamp.epoch != stamp.epoch => Lookup::EpochAdvanced,
        (Row::NoDecision, _) => Lookup::Miss,
        _ => Lookup::Hit,
    }
}

#[cfg(feature = "internals")]
impl super::Egress {
    /// Gets a decision, and returns a function that asks for a clearance as a new dispatch would.
    pub(crate) async fn rehearse(&self, peer: &str, capability: &str) -> anyhow::Result<impl FnMut() -> bool + use<>> {
        let mut peer = self.peer(peer)?;
        let capability: Capability = capability.parse().map_err(anyhow::Error::msg)?;
        let cleared = Applicant::new(capability.clone(), None, None).clear(&mut peer, &mut View::default()).await;
        cleared.map_err(|refusal| anyhow::Error::msg(refusal.detail))?;
        Ok(move || {
            let step = Applicant::new(capability.clone(), None, None).pass(&mut peer, &mut View::default());
            matches!(step, Ok(Step::Send(_)))
        })
    }
}
