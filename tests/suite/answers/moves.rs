//! Moves that the tests of the rules share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use tokio::sync::Semaphore;

use crate::support::{
    client::Call,
    eventually,
    peer::{Peer, dispatch, is_dispatch},
    process::Gate,
    server::{Answer, Seen, answer, header},
};

/// A wait that a busy machine does not use up.
pub const PATIENT: &str = "wait = \"20s\"";
/// A backoff that outlasts the test, so that a hold stays and a refusal comes at once.
pub const ONE_TRY: &str = "wait = \"20s\"\nbackoff_min = \"10m\"\nbackoff_max = \"10m\"";
pub const DELEGATED: &str = "200 DELEGATED";
pub const ON_HOLD: &str = "428 NEGOTIATION_PENDING on_hold";
pub const QUARANTINED: &str = "423 EPOCH_REGRESSION quarantined";

pub async fn outcome(egress: &Gate, capability: &str) -> String {
    dispatch(egress, capability).send().await.outcome()
}

/// Dispatches `summarize` until it ends this way.
pub async fn until(egress: &Gate, expected: &str) {
    eventually(expected, async || {
        outcome(egress, "summarize").await == expected
    })
    .await;
}

pub fn hinted(egress: &Gate, epoch: u64, digest: &str) -> Call {
    dispatch(egress, "summarize")
        .header("federation-epoch", epoch)
        .header("federation-policy-digest", digest)
}

/// Replaces the answers to dispatches.
pub fn on_dispatch(peer: &Peer, reply: impl Fn(&Seen, Answer) -> Answer + Send + Sync + 'static) {
    peer.intercept(move |request, usual| {
        std::future::ready(if is_dispatch(&request) {
            reply(&request, usual)
        } else {
            usual
        })
    });
}

/// A fence refusal that echoes the request's id.
pub fn fence(request: &Seen, code: u16, word: &str, epoch: &str) -> Answer {
    let headers = [
        ("federation-refused", word),
        (
            "federation-dispatch-id",
            header(request, "federation-dispatch-id"),
        ),
        ("federation-epoch", epoch),
        ("federation-policy-digest", "d1"),
        ("retry-after", "1"),
    ];
    answer(code, &headers, "")
}

/// Moves the peer to 42, behind a fence.
pub fn fence_at_42(peer: &Peer) {
    peer.script().epoch = 42;
    on_dispatch(peer, |request, usual| {
        match header(request, "federation-epoch") {
            "42" => usual,
            _ => fence(request, 412, "stale", "42"),
        }
    });
}

/// Keeps back the answer to the next request to one path. The answer is made on arrival.
pub struct Stall {
    arrived: AtomicBool,
    released: Semaphore,
}

impl Stall {
    pub fn next(peer: &Peer, path: &'static str) -> Arc<Self> {
        let stall = Arc::new(Self {
            arrived: AtomicBool::new(false),
            released: Semaphore::new(0),
        });
        let shared = Arc::clone(&stall);
        peer.intercept(move |request, usual| {
            let stall = Arc::clone(&shared);
            async move {
                if request.uri().path() == path && !stall.arrived.swap(true, SeqCst) {
                    drop(stall.released.acquire().await);
                }
                usual
            }
        });
        stall
    }

    /// Runs `meanwhile` between the request's arrival and its answer.
    pub async fn during(&self, meanwhile: impl Future<Output = ()>) {
        eventually("the request arrives", async || self.arrived.load(SeqCst)).await;
        meanwhile.await;
        self.released.add_permits(1);
    }
}
