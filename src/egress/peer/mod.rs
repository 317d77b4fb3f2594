//! A peer under one configuration. What is learned of it lives in its [`PeerRuntime`], across reloads.

pub(crate) mod advice;
mod assessment;
mod call;
mod changes;
mod client;
mod connections;
mod definitions_reader;
mod details;
mod directory;
pub(super) mod directory_reader;
pub(super) mod floors;
pub(crate) mod health;
mod logins;
pub(super) mod negotiator;
pub(super) mod outage;
mod runtime;
pub(super) mod verdict_text;
pub(super) mod watcher;

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use foldhash::HashMap;

pub(crate) use self::client::PeerClient;
pub(super) use self::{
    call::{Call, CallVerdict},
    changes::ChangeReport,
    details::VerdictDetails,
    directory::DirectoryCopy,
    logins::LoginId,
    runtime::{PairEntry, PairHandle, PeerRuntime, PeerState},
};
pub(super) use super::decisions::CachedDecision;
use crate::{
    config::DirectorySource,
    config::{self, Config, Route, file},
    gate::{LockStatus, admission::VerdictInputs, backoff::Delay},
    proxy::{
        client::limit::{Limiter, Limiters},
        server::Routes,
    },
    published::Subject,
    store::FloorSource,
    wire::{
        Hash,
        names::{Capability, Org},
        refusal::Refusal,
    },
};

pub(crate) struct Peer {
    pub(crate) client: PeerClient,
    pub(crate) runtime: Arc<PeerRuntime>,
    pub(crate) routes: Arc<Routes>,
    /// The capabilities that the config names. Peers with the same share the set.
    pub(crate) named: Arc<BTreeSet<Capability>>,
    /// Any GET may then be a poll of a task.
    pub(crate) follows_on_http: bool,
    limiter: Option<Arc<Limiter>>,
    pass_limiter: Option<Arc<Limiter>>,
    capability_limiters: HashMap<Capability, Arc<Limiter>>,
    /// Set, under the knowledge's lock, when a reload replaces the peer or removes it.
    successor: OnceLock<Option<Arc<Peer>>>,
}

impl Peer {
    pub(crate) fn new(
        config: &Config,
        peer: &Arc<config::Peer>,
        (routes, named): (Arc<Routes>, Arc<BTreeSet<Capability>>),
        runtime: Arc<PeerRuntime>,
        previous: Option<&Self>,
    ) -> Self {
        let limiters = peer
            .settings
            .capability_limits
            .iter()
            .filter_map(|(name, limits)| {
                let previous = previous.and_then(|previous| previous.capability_limiters.get(name));
                Some((name.clone(), Limiter::new(name, *limits, previous)?))
            });
        Self {
            client: PeerClient::new(
                config,
                peer,
                runtime.metrics.key_reads.clone(),
                Some(&runtime.peer_connections),
                previous.map(|previous| &previous.client),
            ),
            routes,
            named,
            follows_on_http: peer
                .routes
                .iter()
                .any(|route| route.protocol == file::Protocol::Http && route.follow.is_some()),
            limiter: Limiter::new(
                &peer.name,
                peer.settings.limits,
                previous.and_then(|previous| previous.limiter.as_ref()),
            ),
            pass_limiter: Limiter::new(
                &format!("pass_limits for {}", peer.name),
                peer.settings.pass_limits,
                previous.and_then(|previous| previous.pass_limiter.as_ref()),
            ),
            capability_limiters: limiters.collect(),
            successor: OnceLock::new(),
            runtime,
        }
    }

    pub(crate) fn name(&self) -> &Org {
        &self.client.config.name
    }

    pub(crate) fn settings(&self) -> &file::Peer {
        &self.client.config.settings
    }

    /// What is not a dispatch has an allowance of its own, so that cancelling works when dispatches are full.
    pub(crate) fn limiters(
        &self,
        capability: Option<&Capability>,
        route: &Route,
        of_agent: Option<Arc<Limiter>>,
    ) -> Limiters {
        let Some(named) = capability else {
            return [self.pass_limiter.clone(), None, None, None];
        };
        let of = |capability| self.capability_limiters.get(capability).cloned();
        [
            self.limiter.clone(),
            route.capability_besides(named).and_then(of),
            of(named),
            of_agent,
        ]
    }

    pub(crate) fn delay(&self) -> Delay {
        Delay {
            min: self.settings().backoff_min.0,
            max: self.settings().backoff_max.0,
            jitter: fastrand::f64() * 2.0 - 1.0,
        }
    }

    /// Leaves out a decision whose key has been withdrawn.
    pub(crate) fn trusted(
        &self,
        cached: Option<Arc<CachedDecision>>,
    ) -> Option<Arc<CachedDecision>> {
        cached.filter(|cached| self.holds_key(&cached.key))
    }

    /// What a floor that it signed now would be stored with.
    fn floor_source(&self) -> FloorSource {
        let keys = self.client.keys.as_ref().map(|keys| keys.current());
        FloorSource::of(&self.client.config, &keys.unwrap_or_default())
    }

    /// A sentence, if it is quarantined and seems to be another deployment than the one that signed its floor.
    pub(crate) fn explain_move(&self, state: &PeerState) -> Option<String> {
        let signed = state.epochs.record().quarantine?;
        state
            .floor_source
            .as_ref()?
            .explain_move(&self.floor_source(), self.name(), signed)
    }

    fn holds_key(&self, thumbprint: &Hash) -> bool {
        let keys = self.client.keys.as_ref();
        keys.is_some_and(|keys| keys.holds(thumbprint))
    }

    /// Adds the pair, unless it is there already or may not be added.
    pub(crate) fn ensure_pair(&self, state: &mut PeerState, capability: &Capability) {
        if !state.pairs.contains_key(capability) {
            let _ = self.add_pair(&mut state.pairs, &state.directory, capability, false);
        }
    }

    /// For a request that ended before the gates. None for a name that only its agent has given.
    pub(crate) fn known_pair(&self, capability: &Capability) -> Option<Arc<PairHandle>> {
        let state = &mut *self.runtime.state.lock();
        if self.settings().trust != file::Trust::Pinned || self.named.contains(capability) {
            self.ensure_pair(state, capability);
        }
        Some(Arc::clone(&state.pairs.get(capability)?.handle))
    }

    /// None for a name that is neither known nor `granted`, so that it leaves no state behind.
    #[cold]
    pub(crate) fn add_pair<'a>(
        &self,
        pairs: &'a mut HashMap<Capability, PairEntry>,
        directory: &DirectoryCopy,
        capability: &Capability,
        granted: bool,
    ) -> Result<Option<&'a mut PairEntry>, Refusal> {
        let (entry, tool) = (
            directory.entry(capability).cloned(),
            Subject::Tool(capability.clone()),
        );
        let known = entry.is_some()
            || self.named.contains(capability)
            || self
                .published()
                .is_some_and(|published| published.approval.items.contains_key(&tool));
        if !known && !granted && self.settings().trust != file::Trust::Pinned {
            return Ok(None);
        }
        self.runtime
            .add_pair(&self.named, pairs, capability, (entry, known))
            .map(Some)
    }

    /// Every name that the config, the lock, a directory or a dispatch has given.
    pub(crate) fn capabilities<'a>(&'a self, state: &'a PeerState) -> BTreeSet<&'a Capability> {
        let approved = self
            .published()
            .into_iter()
            .flat_map(|published| published.approval.tools());
        let changed = state.changes.keys().filter_map(Subject::tool);
        let listed = state
            .directory
            .capabilities()
            .chain(approved)
            .chain(changed);
        listed
            .chain(&*self.named)
            .chain(state.pairs.keys())
            .collect()
    }

    /// What the table reads for a dispatch that has no hint and cannot wait.
    pub(crate) fn verdict_inputs<'a>(
        &self,
        state: &'a PeerState,
        capability: &str,
        cached: Option<&'a CachedDecision>,
        now: Duration,
    ) -> VerdictInputs<'a> {
        let (listing, lock) = match self.judge_name(state, capability, now) {
            Some(verdict) => (verdict.listing, verdict.lock()),
            None => (
                state.directory.listing(self.settings(), capability, now),
                LockStatus::Agrees,
            ),
        };
        let (rules, grant) = (self.client.config.rules, cached.map(|cached| &cached.grant));
        VerdictInputs {
            lock,
            is_paused: state.pause_of(capability).is_some(),
            ..VerdictInputs::at_once(rules, &state.epochs, listing, grant, now)
        }
    }

    /// Whether a reload has replaced or removed it. It cannot change while the knowledge is locked.
    pub(crate) fn is_superseded(&self) -> bool {
        self.successor.get().is_some()
    }

    async fn superseded(&self) {
        loop {
            let changed = std::pin::pin!(self.runtime.changed.notified());
            if self.is_superseded() {
                return;
            }
            changed.await;
        }
    }

    /// Moves `peer` on to its current configuration, and calls `work` under the lock that keeps it
    /// current. None if the peer has been removed.
    pub(crate) fn with_current<T>(
        peer: &mut Arc<Self>,
        work: impl FnOnce(&Arc<Self>, &mut PeerState) -> T,
    ) -> Option<T> {
        loop {
            let mut state = peer.runtime.state.lock();
            let Some(successor) = peer.successor.get() else {
                return Some(work(peer, &mut state));
            };
            let successor = successor.clone()?;
            drop(state);
            *peer = successor;
        }
    }

    /// Drops what the new configuration no longer supports. Withdrawn keys are checked at each use.
    /// Returns whether the directory is to be read again before its time.
    pub(crate) fn hand_over(&self, successor: Option<&Arc<Self>>) -> bool {
        let mut state = self.runtime.state.lock();
        if successor.is_none_or(|next| !self.shares_decisions_with(next)) {
            state.epochs.forget();
            state.reset_backoffs();
        }
        if successor.is_none_or(|next| !self.client.shares_directory_with(&next.client)) {
            state.directory.forget();
            (state.logins, state.changes) = Default::default();
        }
        if successor.is_some_and(|next| {
            !self
                .client
                .config
                .link
                .connects_like(&next.client.config.link)
        }) {
            self.forget_connections(&mut state);
        }
        if let Some((next, before)) = successor.zip(self.published()) {
            next.judge_again(&mut state, &before.approval);
            next.note_changes(&mut state);
        }
        self.successor.get_or_init(|| successor.cloned());
        let is_current = state.directory.has_copy() && state.directory.error.is_none();
        drop(state);
        self.runtime.changed.notify_waiters();
        !is_current || successor.is_none_or(|next| !self.reads_like(next))
    }

    /// A file costs nothing to read, and a new credential may show a published peer's other tools.
    fn reads_like(&self, next: &Self) -> bool {
        let (old, new) = (&self.client.config, &next.client.config);
        !matches!(new.directory, Some(DirectorySource::File(_)))
            && old.settings.directory_refresh() == new.settings.directory_refresh()
            && new.published.is_none()
            && old.link.connects_like(&new.link)
    }

    fn shares_decisions_with(&self, next: &Self) -> bool {
        let (old, new) = (self.settings(), next.settings());
        (&old.url, &old.org, &old.require, old.trust)
            == (&new.url, &new.org, &new.require, new.trust)
            && old.decision_ttl.0 <= new.decision_ttl.0
    }
}
