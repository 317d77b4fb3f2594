//! Whether a connection to the peer can be made. While none can, it is tried at a pace, with no dispatch.

use std::{sync::Arc, time::Duration};

use tracing::{info, warn};

use super::{Peer, PeerState};
use crate::{
    gate::status::{Reason, Status},
    proxy::client::Failure,
    telemetry::{audit::Entry, clock},
    wire::refusal::Refusal,
};

/// A connection that was made this recently answers a question.
const FRESH: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Connections {
    /// Why the last one failed, until one succeeds.
    failure: Option<(Reason, String)>,
    /// The log and the history last heard that the peer is unreachable.
    is_reported: bool,
    is_retrying: bool,
}

impl Connections {
    pub(crate) fn are_failing(&self) -> bool {
        self.failure.is_some()
    }
}

impl Peer {
    pub(crate) fn connection_refusal(&self, state: &PeerState) -> Option<Refusal> {
        let (reason, cause) = state.connections.failure.as_ref()?;
        let detail = format!(
            "{} cannot be reached ({cause}); it is safe to try again.",
            self.name()
        );
        Some(Refusal::new(*reason, detail))
    }

    pub(crate) fn note_no_connection(self: &Arc<Self>, reason: Reason, cause: &str) {
        let connections = &mut self.runtime.state.lock().connections;
        if self.is_superseded() {
            return;
        }
        connections.failure = Some((reason, cause.to_owned()));
        if !std::mem::replace(&mut connections.is_reported, true) {
            warn!(peer = %self.name(), cause, "the peer cannot be reached");
            self.note_connections("unreachable", Some(cause));
        }
        if !std::mem::replace(&mut connections.is_retrying, true) {
            tokio::spawn(retry(Arc::clone(self)));
        }
    }

    pub(crate) fn note_connection(&self, state: &mut PeerState) {
        state.connections.failure = None;
        if std::mem::take(&mut state.connections.is_reported) {
            info!(peer = %self.name(), "the peer can be reached again");
            self.note_connections("reachable", None);
            state.connected_again_at = Some(clock::now());
            let failed = state
                .pairs
                .values_mut()
                .filter(|slot| slot.pair.failure().is_some());
            failed.for_each(|slot| slot.pair.reset_backoff());
            self.runtime.directory_wanted.notify_one();
            self.runtime.changed.notify_waiters();
        }
    }

    /// After a reload has changed the way to the peer, an earlier try says nothing.
    pub(super) fn forget_connections(&self, state: &mut PeerState) {
        state.connections.failure = None;
        if let Ok(mut tried_at) = self.runtime.connection_tried_at.try_lock() {
            *tried_at = None;
        }
    }

    /// A peer that no agent has asked for is not kept trying.
    pub(super) fn check_after_a_read(self: &Arc<Self>, error: &anyhow::Error) {
        let now = clock::now();
        let is_wanted = self.runtime.unlisted.counters.outcomes().is_wanted(now);
        if is_wanted || !self.runtime.state.lock().pairs.is_empty() {
            self.check_after(error);
        }
    }

    /// After a request of our own has failed, which may have been to another host, such as that of its keys.
    pub(super) fn check_after(self: &Arc<Self>, error: &anyhow::Error) {
        let failure = error.downcast_ref::<Failure>();
        if failure.is_some_and(|failure| failure.reason.status() == Status::PeerUnreachable) {
            let peer = Arc::clone(self);
            tokio::spawn(async move { peer.check_connection().await });
        }
    }

    /// Finds out, unless that is known. Any number of callers share one try.
    pub(crate) async fn check_connection(self: &Arc<Self>) {
        if !self.runtime.state.lock().connections.are_failing() {
            self.try_connection(FRESH).await;
        }
    }

    /// Unless a try has ended within `pace`.
    pub(crate) async fn try_connection(self: &Arc<Self>, pace: Duration) {
        let mut tried_at = self.runtime.connection_tried_at.lock().await;
        if tried_at.is_some_and(|at| clock::now() < at + pace) {
            return;
        }
        // Also for a caller that hangs up.
        *tried_at = Some(clock::now());
        match self.client.upstream.connect_once().await {
            Ok(()) => self.note_connection(&mut self.runtime.state.lock()),
            // A lack of room is ours, and says nothing of the peer.
            Err(failure) if failure.reason.status() != Status::PeerUnreachable => {}
            Err(failure) => self.note_no_connection(failure.reason, &failure.to_string()),
        }
        *tried_at = (!self.is_superseded()).then(clock::now);
    }

    fn note_connections(&self, verdict: &str, detail: Option<&str>) {
        self.runtime.note(Entry {
            event: "connection",
            verdict: Some(verdict),
            detail,
            ..Entry::default()
        });
    }
}

/// The longer the outage has lasted, the longer the pause.
async fn retry(mut peer: Arc<Peer>) {
    let began = clock::now();
    let is_needed = |_: &Arc<Peer>, state: &mut PeerState| {
        state.connections.is_retrying = state.connections.is_reported;
        state.connections.is_retrying
    };
    loop {
        tokio::time::sleep(((clock::now() - began) / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
            .await;
        if Peer::with_current(&mut peer, is_needed) != Some(true) {
            return;
        }
        peer.try_connection(Duration::ZERO).await;
    }
}
