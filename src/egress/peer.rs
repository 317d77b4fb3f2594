//! A peer under one configuration. What it has learned lives in its [`Tracker`], across reloads.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use foldhash::HashMap;

use super::{
    contact::Contact,
    tracker::{State, Tracker},
};
use crate::{
    config::{self, Config, file},
    gate::backoff::Delay,
    proxy::{
        limit::{Limiter, Limiters},
        routes::Routes,
    },
    wire::names::{Capability, Org},
};

pub(super) struct Peer {
    pub(super) contact: Contact,
    pub(super) tracker: Arc<Tracker>,
    pub(super) routes: Routes,
    /// The capabilities that the config names.
    pub(super) named: BTreeSet<Capability>,
    limiter: Option<Arc<Limiter>>,
    capability_limiters: HashMap<Capability, Arc<Limiter>>,
    /// Set, under the tracker's lock, when a reload replaces the peer or removes it.
    successor: OnceLock<Option<Arc<Peer>>>,
}

impl Peer {
    pub(super) fn new(
        config: &Config,
        peer: &Arc<config::Peer>,
        tracker: Arc<Tracker>,
        previous: Option<&Self>,
    ) -> Self {
        let limiters = peer.settings.capability_limits.iter().filter_map(|(name, limits)| {
            let previous = previous.and_then(|previous| previous.capability_limiters.get(name));
            Some((name.clone(), Limiter::new(name, *limits, previous)?))
        });
        Self {
            contact: Contact::new(
                config,
                peer,
                tracker.metrics.key_reads.clone(),
                previous.map(|previous| &previous.contact),
            ),
            routes: Routes::new(&peer.routes),
            named: peer.capabilities(),
            limiter: Limiter::new(
                &peer.name,
                peer.settings.limits,
                previous.and_then(|previous| previous.limiter.as_ref()),
            ),
            capability_limiters: limiters.collect(),
            successor: OnceLock::new(),
            tracker,
        }
    }

    pub(super) fn name(&self) -> &Org {
        &self.contact.config.name
    }

    pub(super) fn settings(&self) -> &file::Peer {
        &self.contact.config.settings
    }

    pub(super) fn limiters(&self, capability: &Capability) -> Limiters {
        [self.limiter.clone(), self.capability_limiters.get(capability).cloned()]
    }

    pub(super) fn delay(&self) -> Delay {
        Delay {
            min: self.settings().backoff_min.0,
            max: self.settings().backoff_max.0,
            jitter: fastrand::f64() * 2.0 - 1.0,
        }
    }

    /// Moves `peer` on to its current configuration, and calls `work` under the lock that keeps it
    /// current. None if the peer has been removed.
    pub(super) fn with_current<T>(peer: &mut Arc<Self>, work: impl FnOnce(&Arc<Self>, &mut State) -> T) -> Option<T> {
        loop {
            let mut state = peer.tracker.state.lock();
            let Some(successor) = peer.successor.get() else { return Some(work(peer, &mut state)) };
            let successor = successor.clone()?;
            drop(state);
            *peer = successor;
        }
    }

    /// Drops what the new configuration no longer supports. Withdrawn keys are checked at each use.
    pub(super) fn hand_over(&self, successor: Option<&Arc<Self>>) {
        let mut state = self.tracker.state.lock();
        if successor.is_none_or(|next| !self.shares_decisions_with(next)) {
            state.standing.forget();
            state.reset_backoffs();
        }
        if successor.is_none_or(|next| !self.contact.shares_directory_with(&next.contact)) {
            state.directory.forget();
        }
        self.successor.get_or_init(|| successor.cloned());
        drop(state);
        self.tracker.directory_wanted.notify_one();
        self.tracker.changed.notify_waiters();
    }

    fn shares_decisions_with(&self, next: &Self) -> bool {
        let (old, new) = (self.settings(), next.settings());
        (&old.url, &old.require, old.trust) == (&new.url, &new.require, new.trust)
            && old.decision_ttl.0 <= new.decision_ttl.0
    }
}
