//! Every peer's decisions. moka owns them: it bounds, expires and evicts them.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use foldhash::fast::RandomState;
use moka::{Expiry, policy::EvictionPolicy, sync::Cache};

use crate::{gate::pair::Grant, telemetry::clock, wire::Hash};

/// How long a pair goes by its handle before it asks the cache again, which counts as a use.
const HANDLE_LIFE: Duration = Duration::from_secs(60);
/// A pair has at most one, and each peer's pairs are bounded, so no one peer can fill it.
const CAPACITY: u64 = 1 << 22;

/// A decision in the cache.
pub(crate) struct Cached {
    pub(crate) grant: Grant,
    pub(crate) key: Hash,
    /// The first term that fails `require`.
    pub(crate) unmet: Option<String>,
}

#[derive(Default)]
pub(crate) struct Decisions {
    /// Made on first use. There is one for all peers, since a cache takes some 50 KiB however little it holds.
    cache: OnceLock<Cache<u64, Arc<Cached>, RandomState>>,
    keys_made: AtomicU64,
}

/// A pair's way to its decision. It keeps none alive.
pub(crate) struct DecisionHandle {
    key: u64,
    entry: Weak<Cached>,
    ask_again_at: Duration,
    expires: Duration,
}

impl Decisions {
    pub(crate) fn handle(&self) -> DecisionHandle {
        let key = self.keys_made.fetch_add(1, Ordering::Relaxed);
        DecisionHandle {
            key,
            entry: Weak::new(),
            ask_again_at: Duration::MAX,
            expires: Duration::MAX,
        }
    }

    pub(crate) fn insert(&self, handle: &mut DecisionHandle, decision: Arc<Cached>) {
        // moka's default policy may turn a newcomer away, and a fresh decision is about to be used.
        let build = || {
            Cache::builder()
                .max_capacity(CAPACITY)
                .eviction_policy(EvictionPolicy::lru())
                .expire_after(WithItsTtl)
                .build_with_hasher(RandomState::default())
        };
        handle.entry = Arc::downgrade(&decision);
        (handle.ask_again_at, handle.expires) =
            (clock::now() + HANDLE_LIFE, decision.grant.decision.expires);
        self.cache.get_or_init(build).insert(handle.key, decision);
    }

    pub(crate) fn get(&self, handle: &mut DecisionHandle, now: Duration) -> Option<Arc<Cached>> {
        if now < handle.ask_again_at {
            return handle.peek();
        }
        let found = self.cache.get()?.get(&handle.key);
        handle.entry = found.as_ref().map_or_else(Weak::new, Arc::downgrade);
        handle.ask_again_at = now + HANDLE_LIFE;
        found
    }

    /// Frees what has expired, which moka otherwise does only while it is being used.
    pub(crate) fn tidy(&self) {
        self.cache
            .get()
            .into_iter()
            .for_each(Cache::run_pending_tasks);
    }
}

impl DecisionHandle {
    /// Without counting as a use.
    pub(crate) fn peek(&self) -> Option<Arc<Cached>> {
        self.entry.upgrade()
    }

    pub(crate) fn has_expired(&self, now: Duration) -> bool {
        now >= self.expires
    }
}

struct WithItsTtl;

impl Expiry<u64, Arc<Cached>> for WithItsTtl {
    fn expire_after_create(&self, _: &u64, cached: &Arc<Cached>, _: Instant) -> Option<Duration> {
        Some(cached.grant.decision.expires.saturating_sub(clock::now()))
    }

    fn expire_after_update(
        &self,
        key: &u64,
        cached: &Arc<Cached>,
        at: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, cached, at)
    }
}
