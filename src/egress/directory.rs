//! Keeping a copy of a peer's directory.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use http::HeaderValue;
use tracing::{info, warn};

use super::{contact::Tagged, peer::Peer, tracker::State};
use crate::{
    config::file::Trust,
    gate::{Listing, PolicyEpoch},
    telemetry::clock,
    wire::{directory::Directory, text::printable},
};

/// At most 4 reads a second, however many dispatches ask.
const PACE: Duration = Duration::from_millis(250);
const STORM: u32 = 8;

/// A grant, which may have a policy epoch.
pub(super) type Entry = Option<PolicyEpoch>;

#[derive(Default)]
pub(super) struct DirectoryCopy {
    pub(super) directory: Option<Directory>,
    tag: Option<HeaderValue>,
    /// When the last good read began, or else the first one.
    read_at: Option<Duration>,
    pub(super) reads_begun: u64,
    reads_ended: u64,
    /// How many dispatches in a row were not granted, with less than a second between, and the last one's time.
    denials: (u32, Duration),
    /// Why the last read failed.
    pub(super) error: Option<Arc<str>>,
}

impl DirectoryCopy {
    pub(super) fn listing(&self, peer: &Peer, capability: &str, now: Duration) -> Listing<'_> {
        self.vouch(peer, self.entry(capability), now)
    }

    /// What an entry of this copy counts for, given the copy's age.
    pub(super) fn vouch<'a>(&self, peer: &Peer, entry: Option<&'a Entry>, now: Duration) -> Listing<'a> {
        let fresh =
            self.directory.is_some() && self.age(now).is_some_and(|age| age < peer.settings().directory_max_age.0);
        match entry {
            _ if peer.settings().trust == Trust::Pinned => Listing::Granted(None),
            _ if !fresh => Listing::Unknown,
            Some(policy_epoch) => Listing::Granted(policy_epoch.as_ref()),
            None => Listing::NotGranted,
        }
    }

    pub(super) fn entry(&self, capability: &str) -> Option<&Entry> {
        self.directory.as_ref()?.grant(capability)
    }

    pub(super) fn just_read(&self, now: Duration) -> bool {
        self.age(now).is_some_and(|age| age < PACE)
    }

    /// Whether a dispatch that arrived after `reads_begun` reads has had its re-read. In a storm of
    /// denials a read that has just ended will do, or each caller would get four answers a second.
    pub(super) fn reread_since(&self, reads_begun: u64, now: Duration) -> bool {
        self.reads_ended > reads_begun || (self.recent_denials(now) >= STORM && self.just_read(now))
    }

    pub(super) fn count_denial(&mut self, now: Duration) {
        self.denials = (self.recent_denials(now).saturating_add(1), now);
    }

    fn recent_denials(&self, now: Duration) -> u32 {
        if now < self.denials.1 + Duration::from_secs(1) { self.denials.0 } else { 0 }
    }

    pub(super) fn age(&self, now: Duration) -> Option<Duration> {
        self.read_at.map(|read_at| now.saturating_sub(read_at))
    }

    pub(super) fn forget(&mut self) {
        *self = Self { reads_begun: self.reads_begun, reads_ended: self.reads_ended, ..Self::default() };
    }
}

/// Reads the directory on schedule and on demand, until the peer is removed.
pub(super) async fn keep_fresh(mut peer: Arc<Peer>) {
    let tracker = Arc::clone(&peer.tracker);
    loop {
        let begun = clock::now();
        let begin = |peer: &Arc<Peer>, state: &mut State| {
            (peer.settings().trust != Trust::Pinned).then(|| {
                state.directory.reads_begun += 1;
                state.directory.read_at.get_or_insert(begun);
                state.directory.tag.clone()
            })
        };
        let tag = match Peer::with_current(&mut peer, begin) {
            Some(Some(tag)) => tag,
            Some(None) => {
                tracker.directory_wanted.notified().await;
                continue;
            }
            None => return,
        };
        let asked = Arc::clone(&peer);
        let result = Box::pin(asked.contact.read_directory(tag)).await;
        tracker.metrics.directory_reads.count(result.is_ok());
        Peer::with_current(&mut peer, |peer, state| {
            if peer.contact.shares_directory_with(&asked.contact) {
                end(peer, state, result, begun);
            }
        });
        drop(asked);
        tracker.changed.notify_waiters();
        tokio::time::sleep_until(clock::instant(begun + PACE)).await;
        let due = clock::instant(begun + peer.settings().directory_refresh.0);
        tokio::time::timeout_at(due, tracker.directory_wanted.notified()).await.ok();
    }
}

fn end(peer: &Peer, state: &mut State, result: Result<Option<Tagged>>, begun: Duration) {
    let copy = &mut state.directory;
    copy.reads_ended = copy.reads_begun;
    let fresh = match result {
        Ok(fresh) => fresh,
        Err(error) => {
            let error = Arc::from(printable(error));
            if copy.error.replace(Arc::clone(&error)).is_none() {
                warn!(peer = %peer.name(), %error, "cannot read the directory; the last good copy stays");
            }
            return;
        }
    };
    copy.read_at = Some(begun);
    if copy.error.take().is_some() {
        info!(peer = %peer.name(), "the directory can be read again");
    }
    let Some((directory, tag)) = fresh else { return };
    for (name, slot) in &mut state.pairs {
        if slot.entry.as_ref() != directory.grant(name) {
            slot.entry = directory.grant(name).cloned();
            slot.pair.reset_backoff();
        }
    }
    (copy.directory, copy.tag) = (Some(directory), tag);
}
