//! Keeping the copy of a peer's directory fresh.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::FutureExt;
use http::HeaderValue;
use tokio::sync::Notify;
use tracing::{info, warn};

use super::{
    Peer,
    client::TaggedDirectory,
    definitions_reader,
    directory::PACE,
    negotiator,
    runtime::{PairEntry, PeerState},
};
use crate::{
    config::file::Trust,
    discovery::Login,
    gate::{Listing, status::Reason},
    proxy::client::NoReuse,
    telemetry::clock,
    wire::{names::Capability, text::printable},
};

/// New peers start in groups, since each read in flight holds a connection's buffers.
const GROUP: usize = 32;
const GROUP_GAP: Duration = Duration::from_millis(25);
const RENEWALS_FOR_A_READ: usize = 8;

/// Reads the directory on schedule and on demand, until the peer is removed. `turn` counts the peers that start with it.
pub(crate) async fn keep_fresh(mut peer: Arc<Peer>, turn: usize) {
    let runtime = Arc::clone(&peer.runtime);
    let mut reloads = runtime.shared.reloads.subscribe();
    let mut is_scheduled = wait_for_turn(turn, &runtime.directory_wanted).await;
    loop {
        let begun = clock::now();
        let begin = |peer: &Arc<Peer>, state: &mut PeerState| {
            (peer.settings().trust != Trust::Pinned).then(|| {
                state.directory.reads_begun += 1;
                state.directory.read_at.get_or_insert(begun);
                state.directory.tag.clone()
            })
        };
        let tag = match Peer::with_current(&mut peer, begin) {
            Some(Some(tag)) => tag,
            Some(None) => {
                runtime.directory_wanted.notified().await;
                continue;
            }
            None => return,
        };
        if peer.published().is_some() {
            Box::pin(definitions_reader::read(
                &mut peer,
                None,
                &Login::default(),
                begun,
            ))
            .await;
        } else {
            Box::pin(read(&mut peer, tag, is_scheduled, begun)).await;
        }
        runtime.shared.decisions.tidy();
        runtime.changed.notify_waiters();
        // With jitter, so that peers that start together do not stay in step.
        // A published peer, which has not asked to be read, gets no more than one read for each on average.
        let longest = if peer.published().is_some() {
            1.125
        } else {
            1.0
        };
        let due = begun
            + peer
                .settings()
                .directory_refresh()
                .mul_f64(longest - fastrand::f64() / 4.0);
        // Reads that are due together share one wake-up, which costs about as much as a read.
        let due = due - Duration::from_nanos((due.as_nanos() % GROUP_GAP.as_nanos()) as u64);
        is_scheduled = loop {
            // A peer that a reload has replaced must go, or it would go on reading keys under the old settings.
            Peer::with_current(&mut peer, |_, _| ());
            tokio::select! {
                biased;
                () = runtime.directory_wanted.notified() => break false,
                () = clock::sleep_until(due) => break true,
                _ = reloads.changed() => {}
            }
        };
        if clock::now() < begun + PACE {
            tokio::time::sleep_until(clock::instant(begun + PACE)).await;
            // The read that follows is also for those who have asked meanwhile.
            if runtime.directory_wanted.notified().now_or_never().is_some() {
                is_scheduled = false;
            }
        }
    }
}

async fn read(peer: &mut Arc<Peer>, tag: Option<HeaderValue>, is_scheduled: bool, begun: Duration) {
    let asked = Arc::clone(peer);
    let is_isolated =
        is_scheduled && peer.settings().directory_refresh() > peer.settings().pool_idle_timeout.0;
    let result = asked
        .client
        .read_directory_as(tag, is_isolated.then_some(NoReuse))
        .await;
    asked.runtime.metrics.directory_reads.count(result.is_ok());
    let is_read = result.is_ok();
    if let Err(error) = &result {
        asked.check_after_a_read(error);
    }
    Peer::with_current(peer, |peer, state| {
        if peer.client.shares_directory_with(&asked.client) {
            for name in end(peer, state, result, begun) {
                peer.note_verdict(state, &name, true);
            }
        }
        if is_scheduled && is_read && peer.client.config.rules.negotiates {
            renew_refusals(peer, state);
        }
    });
}

/// Agents do not retry a refusal, so nothing else would find out that one which is still reported has ended.
fn renew_refusals(peer: &Arc<Peer>, state: &mut PeerState) {
    let (now, epochs) = (clock::now(), &state.epochs);
    let is_due = |slot: &mut PairEntry| {
        let has_decision = || {
            slot.decision
                .peek()
                .is_some_and(|cached| slot.pair.is_current(&cached.grant, epochs))
        };
        slot.was_refused()
            && slot.entry.is_some()
            && epochs.record().quarantine.is_none()
            && !has_decision()
            && slot.handle.counters.outcomes().is_wanted(now)
            && slot.pair.begin_negotiation(now)
    };
    let due = state
        .pairs
        .iter_mut()
        .filter_map(|(name, slot)| is_due(slot).then_some(name));
    due.take(RENEWALS_FOR_A_READ)
        .for_each(|name| negotiator::start_in_background(peer, name));
}

/// Starts a read for each of `all`: the first group now, and the others in their turns.
pub(crate) fn in_groups<T: Send + Sync + 'static>(mut all: Vec<T>, start: fn(&T)) {
    let later = all.split_off(GROUP.min(all.len()));
    all.iter().for_each(start);
    tokio::spawn(async move {
        for group in later.chunks(GROUP) {
            tokio::time::sleep(GROUP_GAP).await;
            group.iter().for_each(start);
        }
    });
}

/// False if the directory was wanted before then.
async fn wait_for_turn(turn: usize, wanted: &Notify) -> bool {
    let delay = GROUP_GAP.mul_f64((turn / GROUP) as f64);
    delay.is_zero()
        || tokio::time::timeout(delay, wanted.notified())
            .await
            .is_err()
}

/// Returns the pairs whose verdict may have changed.
fn end(
    peer: &Peer,
    state: &mut PeerState,
    result: Result<Option<TaggedDirectory>>,
    begun: Duration,
) -> Vec<Capability> {
    let copy = &mut state.directory;
    copy.reads_ended = copy.reads_begun;
    let fresh = match result {
        Ok(fresh) => fresh,
        Err(error) => {
            let error = Arc::from(printable(error));
            if copy.error.replace(Arc::clone(&error)).is_none() {
                warn!(peer = %peer.name(), %error, "cannot read the directory; the last good copy stays");
            }
            let is_too_old = copy.listing(peer.settings(), "", clock::now()) == Listing::Unknown;
            return state.pairs.keys().filter(|_| is_too_old).cloned().collect();
        }
    };
    let unread = state
        .pairs
        .iter()
        .filter(|(_, slot)| slot.noted == Some(Err(Reason::DirectoryUnavailable)));
    let mut affected: Vec<_> = unread.map(|(name, _)| name.clone()).collect();
    copy.read_at = Some(begun);
    if copy.error.take().is_some() {
        info!(peer = %peer.name(), "the directory can be read again");
        state
            .pairs
            .values_mut()
            .filter(|slot| slot.pair.failure().is_some())
            .for_each(|slot| slot.pair.reset_backoff());
    }
    let Some((directory, tag)) = fresh else {
        return affected;
    };
    if let Some(stamp) = &directory.stamp {
        peer.runtime.note_epoch(stamp.epoch, "directory");
    }
    for (name, slot) in &mut state.pairs {
        let shown = directory.status_of(name);
        let before = copy.directory.as_ref().map(|before| before.status_of(name));
        let is_other_entry =
            std::mem::replace(&mut slot.entry, directory.grant(name).cloned()) != slot.entry;
        match before {
            Some(before)
                if is_other_entry
                    || (before.stamp, before.pending) != (shown.stamp, shown.pending) =>
            {
                slot.pair.directory_changed(
                    shown,
                    slot.decision
                        .peek()
                        .as_ref()
                        .map(|cached| &cached.grant.decision),
                );
                affected.extend(
                    (is_other_entry || before.pending != shown.pending).then(|| name.clone()),
                );
            }
            // A first copy is no news of a change, so a hold that has outlived a reload keeps its backoff.
            None if is_other_entry => slot.pair.reset_backoff(),
            _ => {}
        }
    }
    (copy.directory, copy.tag) = (Some(directory), tag);
    affected
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_later_groups_wait_and_never_once_the_directory_is_wanted() {
        let wanted = Notify::new();
        assert_eq!(wait_for_turn(GROUP - 1, &wanted).now_or_never(), Some(true));
        assert_eq!(wait_for_turn(100_000, &wanted).now_or_never(), None);
        assert!(wait_for_turn(GROUP, &wanted).await);
        wanted.notify_one();
        assert_eq!(wait_for_turn(100_000, &wanted).now_or_never(), Some(false));
    }
}
