//! What an egress still knows after a reload.

use super::{DELEGATED, hang_up, outcome, reload_after};
use crate::support::{
    eventually,
    peer::{Key, NEGOTIATE, Peer, is_dispatch},
    process::Gate,
    server::answer,
};

const QUARANTINED: &str = "423 EPOCH_REGRESSION quarantined";

/// Changes a setting, then removes the peer and adds it again, and checks after each.
async fn through_reloads(egress: &Gate, check: impl AsyncFn()) {
    egress
        .edit_config("wait =", "require = { data_residency = 'eu' }\nwait =")
        .await;
    check().await;
    egress.edit_config("peers.org-b", "peers.org-c").await;
    assert!(outcome(egress, "summarize").await.contains("BAD_REQUEST"));
    hang_up(egress).await;
    egress.edit_config("peers.org-c", "peers.org-b").await;
    check().await;
}

#[tokio::test]
async fn a_floor_survives_reloads_and_the_removal_of_its_peer() {
    let peer = Peer::start().await;
    let egress = peer.egress("wait = '20s'").await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    peer.script().epoch = 40;
    through_reloads(&egress, async || {
        assert_eq!(
            egress.metric("peer_epoch", &[("peer", "org-b")]).await,
            41.0
        )
    })
    .await;
    assert_eq!(outcome(&egress, "summarize").await, QUARANTINED);
}

#[tokio::test]
async fn a_quarantine_survives_reloads_and_the_removal_of_its_peer() {
    let peer = Peer::start().await;
    let egress = peer.egress("wait = '20s'").await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    peer.script().epoch = 40;
    assert_eq!(outcome(&egress, "translate").await, QUARANTINED);
    peer.script().epoch = 42;
    through_reloads(&egress, async || {
        assert_eq!(outcome(&egress, "summarize").await, QUARANTINED)
    })
    .await;
}

#[tokio::test]
async fn a_hold_survives_reloads_and_the_removal_of_its_peer() {
    let peer = Peer::start().await;
    let egress = peer
        .egress("wait = '1s'\nhold_after = 2\nbackoff_min = '10m'\nbackoff_max = '10m'")
        .await;
    peer.intercept(async |request, usual| {
        if is_dispatch(&request) {
            answer(403, &[], "")
        } else {
            usual
        }
    });
    eventually("the pair is on hold", async || {
        outcome(&egress, "summarize").await.ends_with("on_hold")
    })
    .await;
    through_reloads(&egress, async || {
        eventually("the hold applies", async || {
            outcome(&egress, "summarize").await.ends_with("on_hold")
        })
        .await;
    })
    .await;
    assert_eq!(peer.dispatches().len(), 2);
}

#[tokio::test]
async fn a_decision_ends_only_when_the_new_config_does_not_support_it() {
    let (peer, moved) = (Peer::start().await, Peer::start().await);
    let (first, second) = (peer.script().key.clone(), Key::new("key-2"));
    moved.script().key = first.clone();
    let egress = peer.egress("wait = '20s'\ndecision_ttl = '4m'").await;
    let negotiations = async || {
        assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
        peer.requests_to(NEGOTIATE).len() + moved.requests_to(NEGOTIATE).len()
    };
    assert_eq!(negotiations().await, 1);
    for (from, to, total) in [
        ("'20s'", "'21s'", 1),
        ("/translate", "/other", 1),
        ("'4m'", "'5m'", 1),
        ("'5m'", "'3m'", 2),
        ("wait =", "require = { data_residency = 'eu' }\nwait =", 3),
        (&peer.server.url(), &moved.server.url(), 4),
    ] {
        egress.edit_config(from, to).await;
        assert_eq!(negotiations().await, total, "after {to}");
    }
    moved.script().key = second.clone();
    for (keys, total) in [(vec![first, second.clone()], 4), (vec![second], 5)] {
        reload_after(&egress, || {
            egress.folder.write("org-b.jwks.json", Key::jwks(&keys))
        })
        .await;
        assert_eq!(negotiations().await, total);
    }
    egress.edit_config("'eu'", "'ch'").await;
    assert!(outcome(&egress, "summarize").await.ends_with("terms_unmet"));
}
