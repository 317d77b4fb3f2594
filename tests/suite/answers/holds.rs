//! Holds, and the trials that lift them.

use std::time::{Duration, Instant};

use super::moves::*;
use crate::support::{
    eventually,
    peer::{NEGOTIATE, Peer},
    server::answer,
};

#[tokio::test]
async fn only_an_unbroken_run_of_401s_and_403s_holds_the_pair() {
    for (setting, limit) in [("", 20), ("hold_after = 3", 3)] {
        let peer = Peer::start().await;
        let egress = peer.egress(&format!("{ONE_TRY}\n{setting}")).await;
        let forbidden = |count| [401, 403].into_iter().cycle().take(count);
        for code in forbidden(limit - 1).chain([404]).chain(forbidden(limit)) {
            on_dispatch(&peer, move |_, _| answer(code, &[], ""));
            assert_eq!(
                outcome(&egress, "summarize").await,
                format!("{code} DELEGATED")
            );
        }
        assert_eq!(outcome(&egress, "summarize").await, ON_HOLD);
    }
}

#[tokio::test]
async fn a_hold_lasts_until_the_peer_accepts_a_trial() {
    let peer = Peer::start().await;
    let egress = peer.egress(PATIENT).await;
    let held = async || egress.metric("pairs_on_hold", &[]).await;
    on_dispatch(&peer, |request, _| fence(request, 428, "pending", "41"));
    until(&egress, "428 NEGOTIATION_PENDING peer_rejected").await;
    on_dispatch(&peer, |_, _| answer(403, &[], ""));
    until(&egress, "403 DELEGATED").await;
    assert_eq!(
        peer.requests_to(NEGOTIATE).len(),
        2,
        "the rejection discarded the decision"
    );
    eventually("the pair is still on hold", async || held().await == 1.0).await;

    on_dispatch(&peer, |_, usual| usual);
    until(&egress, DELEGATED).await;
    eventually("the hold is lifted", async || held().await == 0.0).await;
}

#[tokio::test]
async fn a_slow_success_from_before_a_rejection_does_not_lift_the_hold() {
    let peer = Peer::start().await;
    let egress = peer.egress(ONE_TRY).await;
    let stall = Stall::next(&peer, "/summarize");
    let meanwhile = stall.during(async {
        on_dispatch(&peer, |request, _| fence(request, 428, "pending", "41"));
        until(&egress, ON_HOLD).await;
    });
    assert_eq!(
        tokio::join!(outcome(&egress, "summarize"), meanwhile).0,
        DELEGATED
    );
    assert_eq!(outcome(&egress, "summarize").await, ON_HOLD);
}

#[tokio::test]
async fn an_unanswered_trial_keeps_the_next_one_back_for_a_second() {
    let peer = Peer::start().await;
    let egress = peer.egress(PATIENT).await;
    on_dispatch(&peer, |request, _| fence(request, 428, "pending", "41"));
    until(&egress, "428 NEGOTIATION_PENDING peer_rejected").await;

    let (stall, started) = (Stall::next(&peer, "/summarize"), Instant::now());
    let meanwhile = stall.during(async {
        until(&egress, DELEGATED).await;
        assert!(started.elapsed() >= Duration::from_secs(1));
    });
    tokio::join!(until(&egress, DELEGATED), meanwhile);
}
