//! Floors and quarantines, between a peer's tracker and the store.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tracing::{error, warn};

use super::{Egress, Shared, tracker::Tracker};
use crate::{
    gate::{Epoch, floor::Mark},
    telemetry::audit::Entry,
    wire::text::{or_none, printable},
};

/// Behind the store's notifications, which can be lost.
const POLL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(1);

impl Shared {
    fn counted<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| self.telemetry.metrics.store_errors.inc())
    }
}

pub(super) async fn read(tracker: &Tracker) -> Result<()> {
    let marks = tracker.shared.counted(tracker.shared.store.marks(Some(&tracker.name)).await)?;
    marks.into_iter().for_each(|(_, mark)| tracker.learn(mark));
    Ok(())
}

/// Returns the stored mark, which includes this one.
pub(super) async fn write(tracker: &Tracker, mark: Mark) -> Result<Mark> {
    tracker
        .shared
        .counted(tracker.shared.store.change_mark(&tracker.name, Box::new(move |stored| stored.join(mark))).await)
}

/// The quarantine holds in memory already. If the store fails, this goes on trying behind the caller.
pub(super) async fn keep_quarantine(tracker: &Arc<Tracker>, mark: Mark) {
    match write(tracker, mark).await {
        Ok(stored) => tracker.learn(stored),
        Err(cause) => {
            error!(peer = %tracker.name, error = printable(cause), "cannot store the quarantine; trying again every second");
            let tracker = Arc::clone(tracker);
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(RETRY).await;
                    if let Ok(stored) = write(&tracker, mark).await {
                        return tracker.learn(stored);
                    }
                }
            });
        }
    }
}

/// Takes in what other replicas write.
pub(super) async fn follow(egress: Arc<Egress>) {
    let shared = Arc::clone(&egress.snapshot.load().shared);
    let Some(mut changes) = shared.store.fleet().map(|fleet| fleet.changes()) else { return };
    let mut failing = false;
    loop {
        tokio::time::timeout(POLL, changes.changed()).await.ok();
        let marks = shared.counted(shared.store.marks(None).await);
        if let (Err(error), false) = (&marks, std::mem::replace(&mut failing, marks.is_err())) {
            warn!(
                error = printable(error),
                "cannot read the store; live decisions run to their TTL, and no new one is made"
            );
        }
        let snapshot = egress.snapshot.load();
        for (name, mark) in marks.unwrap_or_default() {
            snapshot.peers.get(&*name).iter().for_each(|peer| peer.tracker.learn(mark));
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Released {
    pub(crate) peer: String,
    pub(crate) was_quarantined: bool,
    pub(crate) floor: Option<Epoch>,
    pub(crate) warning: Option<String>,
}

impl Egress {
    pub(crate) async fn release(&self, name: &str, reason: &str, accept: Option<Epoch>) -> Result<Released> {
        ensure!(!reason.trim().is_empty(), "give a reason for the release; it goes into the audit log");
        let tracker = Arc::clone(&self.peer(name)?.tracker);
        read(&tracker).await.context("cannot read the store")?;
        let (known, last_signed) = {
            let state = tracker.state.lock();
            (state.standing.mark(), state.last_signed)
        };
        let stored =
            tracker.shared.store.change_mark(name, Box::new(move |stored| stored.join(known).released(accept))).await;
        let Mark { floor, .. } = tracker
            .shared
            .counted(stored)
            .inspect(|stored| tracker.learn(*stored))
            .context("cannot write the store")?;

        let reason = printable(reason);
        warn!(peer = name, reason, floor = or_none(floor), "an operator released the peer");
        let entry = Entry {
            event: "release",
            role: "egress",
            peer: Some(name),
            verdict: Some("released"),
            reason: Some(&reason),
            floor: floor.map(Epoch::get),
            ..Entry::default()
        };
        tracker.shared.telemetry.audit.write(&entry);
        // Another replica may have seen the rollback, and then ours is the older news.
        let last = [last_signed, known.quarantine].into_iter().flatten().min();
        let warning = last.filter(|last| Some(*last) < floor).map(|last| {
            let floor = or_none(floor);
            format!("{name} last signed epoch {last}, below the floor of {floor}, so unless it has raised its epoch since, its next bundle would quarantine it again; have it run `epochgate bump --to {floor}`, or release it with --accept-epoch {last}")
        });
        Ok(Released { peer: name.to_owned(), was_quarantined: known.quarantine.is_some(), floor, warning })
    }
}
