//! What is known about one peer. It has a lock of its own, so peers do not slow each other.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use foldhash::{HashMap, fast::RandomState};
use http::HeaderValue;
use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::warn;

use super::{
    Shared,
    directory::{DirectoryCopy, Entry},
    peer::Peer,
};
use crate::{
    config::file::{self, Trust},
    gate::{
        Epoch, Stamp,
        floor::{Mark, Standing},
        pair::{Grant, Pair},
    },
    proxy::quota::Quota,
    telemetry::{
        clock::{self, Throttle},
        metrics::OTHER,
        peer_metrics::{PeerMetrics, Source, Tally},
    },
    wire::{
        Hash,
        directory::MAX_ENTRIES,
        headers::{StampHeaders, visible},
        names::{Capability, Org},
        refusal::Refusal,
        text::or_none,
    },
};

/// A full directory, and room for names that have left it or that a pinned peer is sent.
const MAX_PAIRS: usize = MAX_ENTRIES + 1024;
/// A hold that nobody has tried for this long may be forgotten when room is needed.
const ABANDONED: Duration = Duration::from_secs(60);

pub(super) struct Tracker {
    pub(super) name: Org,
    pub(super) shared: Arc<Shared>,
    pub(super) metrics: PeerMetrics,
    pub(super) state: Mutex<State>,
    /// Made on first use, since most of its memory is taken up front.
    decisions: OnceLock<Cache<u64, Arc<Cached>, RandomState>>,
    pairs_made: AtomicU64,
    /// Wakes held dispatches.
    pub(super) changed: Notify,
    pub(super) directory_wanted: Notify,
    pub(super) memory: Arc<Quota>,
    held: Arc<Quota>,
    /// Stands for every capability that has no pair.
    pub(super) unlisted: Arc<Handle>,
    warnings: Throttle,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) standing: Standing,
    pub(super) directory: DirectoryCopy,
    pub(super) pairs: HashMap<Capability, Slot>,
    /// The epoch of the last verified bundle, accepted or not.
    pub(super) last_signed: Option<Epoch>,
    headers: Option<Arc<StampHeaders>>,
}

pub(super) struct Slot {
    /// The key of its decision in the cache.
    number: u64,
    /// The cache's entry, for as long as the cache keeps it. This is cheaper than a look-up.
    decision: Weak<Cached>,
    pub(super) pair: Pair,
    /// Its grant in our copy of the directory, kept here to save each dispatch a second look-up.
    pub(super) entry: Option<Entry>,
    pub(super) handle: Arc<Handle>,
    /// Why the last negotiation failed.
    pub(super) error: Option<Arc<str>>,
}

/// The parts of a pair that a dispatch uses outside the lock.
pub(super) struct Handle {
    pub(super) header: HeaderValue,
    pub(super) tally: Tally,
    pub(super) held: Arc<Quota>,
    /// None for a name that only a caller has given.
    label: Option<Capability>,
}

/// A decision in the cache.
pub(super) struct Cached {
    pub(super) grant: Grant,
    pub(super) key: Hash,
    /// The first term that fails `require`.
    pub(super) unmet: Option<String>,
}

impl Tracker {
    pub(super) fn new(name: &Org, mark: Mark, shared: &Arc<Shared>) -> Arc<Self> {
        let mut state = State::default();
        state.standing.learn(mark);
        let held = Quota::new(0, Some(&shared.held));
        Arc::new(Self {
            name: name.clone(),
            shared: Arc::clone(shared),
            metrics: PeerMetrics::new(&shared.telemetry.metrics, name),
            state: Mutex::new(state),
            decisions: OnceLock::new(),
            pairs_made: AtomicU64::new(0),
            changed: Notify::new(),
            directory_wanted: Notify::new(),
            memory: Quota::new(0, Some(&shared.memory)),
            unlisted: Handle::new(OTHER, None, &held),
            held,
            warnings: Throttle::default(),
        })
    }

    /// Takes on what the store may lack of a peer that was removed: its holds, and a quarantine not yet written.
    pub(super) fn inherit(&self, earlier: &Self) {
        let (mut state, earlier) = (self.state.lock(), earlier.state.lock());
        state.standing.learn(earlier.standing.mark());
        for (name, slot) in earlier.pairs.iter().filter(|(_, slot)| slot.pair.hold.is_on()) {
            let mut heir = self.new_slot(name, slot.handle.label.clone(), None);
            heir.pair.hold = slot.pair.hold.clone();
            state.pairs.insert(name.clone(), heir);
        }
    }

    pub(super) fn set_limits(&self, settings: &file::Peer) {
        self.held.set_limit(settings.max_held.get() as usize);
        self.memory.set_limit(settings.max_buffered.0);
    }

    pub(super) fn cache(&self, slot: &mut Slot, decision: Arc<Cached>) {
        // moka's default policy may turn a newcomer away, and a fresh decision is about to be used.
        let build = || {
            Cache::builder()
                .max_capacity(MAX_PAIRS as u64)
                .eviction_policy(EvictionPolicy::lru())
                .build_with_hasher(RandomState::default())
        };
        slot.decision = Arc::downgrade(&decision);
        self.decisions.get_or_init(build).insert(slot.number, decision);
    }

    /// Adds a pair, if the directory or the config has its name or the peer is pinned.
    #[cold]
    pub(super) fn add_pair<'a>(
        &self,
        peer: &Peer,
        pairs: &'a mut HashMap<Capability, Slot>,
        directory: &DirectoryCopy,
        capability: &Capability,
    ) -> Result<Option<&'a mut Slot>, Refusal> {
        let entry = directory.entry(capability).cloned();
        let known = entry.is_some() || peer.named.contains(capability);
        if !known && peer.settings().trust != Trust::Pinned {
            return Ok(None);
        }
        if pairs.len() >= MAX_PAIRS {
            self.remove_unused_pairs(peer, pairs);
        }
        if pairs.len() >= MAX_PAIRS {
            let detail = format!("Too many capabilities of {} are in use at once; try again shortly.", self.name);
            return Err(Refusal::overloaded("too_many_capabilities", detail));
        }
        let slot = self.new_slot(capability, known.then(|| capability.clone()), entry);
        Ok(Some(pairs.entry(capability.clone()).or_insert(slot)))
    }

    fn new_slot(&self, name: &str, label: Option<Capability>, entry: Option<Entry>) -> Slot {
        Slot {
            number: self.pairs_made.fetch_add(1, Ordering::Relaxed),
            decision: Weak::new(),
            pair: Pair::default(),
            entry,
            handle: Handle::new(name, label, &self.held),
            error: None,
        }
    }

    fn remove_unused_pairs(&self, peer: &Peer, pairs: &mut HashMap<Capability, Slot>) {
        let now = clock::now();
        let unused = pairs.extract_if(|name, slot| {
            let held = slot.pair.hold.next_trial().is_some_and(|next| now < next + ABANDONED);
            let busy = held || slot.pair.is_negotiating() || Arc::strong_count(&slot.handle) > 1;
            !(busy || slot.entry.is_some() || peer.named.contains(name))
        });
        for (name, slot) in unused.filter(|(_, slot)| slot.handle.label.is_some()) {
            slot.handle.tally.remove(&self.shared.telemetry.metrics, &self.name, &name);
        }
    }

    /// Takes in a mark from the store.
    pub(super) fn learn(&self, mark: Mark) {
        let mut state = self.state.lock();
        let before = state.standing.mark();
        state.standing.learn(mark);
        if mark.releases > before.releases {
            state.reset_backoffs();
        }
        if state.standing.mark() != before {
            self.changed.notify_waiters();
        }
    }

    pub(super) fn escalate_regression(
        &self,
        source: Source,
        known: Option<&Stamp>,
        floor: Option<Epoch>,
        seen: &Stamp,
    ) {
        self.metrics.count_regression(source);
        if self.warnings.allows() {
            warn!(peer = %self.name, source = source.word(), known = or_none(known), floor = or_none(floor), %seen, "epoch regression");
        }
    }

    pub(super) fn escalate_unconfirmed(&self, dispatch_id: &str, sent: Option<&Stamp>, seen: Option<&Stamp>) {
        self.metrics.unconfirmed.inc();
        if self.warnings.allows() {
            warn!(peer = %self.name, dispatch_id, sent = or_none(sent), seen = or_none(seen), "a dispatch is unconfirmed and may not have run");
        }
    }
}

impl State {
    /// The latest accepted stamp, ready to be sent.
    pub(super) fn latest(&mut self) -> Option<Arc<StampHeaders>> {
        let latest = self.standing.latest()?;
        self.headers.take_if(|headers| headers.stamp != *latest);
        Some(Arc::clone(self.headers.get_or_insert_with(|| Arc::new(StampHeaders::new(latest.clone())))))
    }

    pub(super) fn holds_back(&self) -> bool {
        self.standing.mark().quarantine.is_some() || self.pairs.values().any(|slot| slot.pair.hold.is_on())
    }

    pub(super) fn reset_backoffs(&mut self) {
        self.pairs.values_mut().for_each(|slot| slot.pair.reset_backoff());
    }
}

impl Slot {
    pub(super) fn cached(&self) -> Option<Arc<Cached>> {
        self.decision.upgrade()
    }
}

impl Handle {
    fn new(name: &str, label: Option<Capability>, held: &Arc<Quota>) -> Arc<Self> {
        Arc::new(Self { header: visible(name), tally: Tally::default(), held: Quota::new(0, Some(held)), label })
    }

    pub(super) fn label(&self) -> &str {
        self.label.as_deref().unwrap_or(OTHER)
    }
}
