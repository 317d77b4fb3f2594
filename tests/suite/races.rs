//! Orders of events that simpler rules get wrong.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures_util::future::join_all;

use crate::{
    answers::moves::*,
    support::{
        client::{self, Connection},
        eventually,
        orgs::{Extra, Orgs},
        peer::{NEGOTIATE, Peer, dispatch},
        process::Gate,
        server::{Server, answer, header},
    },
};

async fn pair(settings: &str) -> (Peer, Gate) {
    let peer = Peer::start().await;
    let egress = peer.egress(&format!("{PATIENT}\n{settings}")).await;
    (peer, egress)
}

/// The floor is 42, `summarize` has a decision there, and the peer has since signed 41.
async fn rolled_back(settings: &str) -> (Peer, Gate) {
    let (peer, egress) = pair(settings).await;
    peer.script().epoch = 42;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    peer.script().epoch = 41;
    assert_eq!(outcome(&egress, "translate").await, QUARANTINED);
    assert_eq!(outcome(&egress, "summarize").await, QUARANTINED);
    (peer, egress)
}

async fn release(egress: &Gate, options: &[&str]) {
    let output = egress
        .command(&[&["release", "org-b", "--reason", "checked"], options].concat())
        .await;
    assert!(output.success, "{output:?}");
}

fn epochs_sent(peer: &Peer, path: &str) -> Vec<String> {
    peer.requests_to(path)
        .iter()
        .map(|request| header(request, "federation-epoch").to_owned())
        .collect()
}

#[tokio::test]
async fn a_peer_that_converges_and_rejects_everything_gets_one_trial_per_backoff() {
    let (peer, egress) = pair("").await;
    on_dispatch(&peer, |_, _| answer(403, &[], "policy_mismatch"));
    let (address, started) = (egress.address("egress"), Instant::now());
    let calls: Vec<_> = (0..50)
        .map(|_| dispatch(&egress, "summarize").send())
        .collect();
    assert!(join_all(calls).await.iter().all(|reply| reply.code == 428));
    let (first_wave, retrying) = (peer.dispatches().len(), Instant::now());
    join_all((0..50).map(async |_| {
        let mut agent = Connection::open(address).await;
        while retrying.elapsed() < Duration::from_secs(2) {
            assert_eq!(
                agent
                    .send(client::post(address, "/org-b/summarize"))
                    .await
                    .code,
                428
            );
        }
    }))
    .await;
    // The backoff doubles from 100 ms and may be a quarter short. A trial left unanswered for 1 s allows another.
    let seconds = started.elapsed().as_secs_f64();
    let trials = peer.dispatches().len() - first_wave;
    assert!(
        trials as f64 <= (1.0 + seconds / 0.075).log2() + seconds,
        "{trials} trials in {seconds} s"
    );
    until(&egress, "428 NEGOTIATION_PENDING peer_rejected").await;
}

#[tokio::test]
async fn a_bundle_overtaken_by_a_higher_one_is_dropped_without_quarantine() {
    let (peer, egress) = pair("").await;
    let stall = Stall::next(&peer, NEGOTIATE);
    let meanwhile = stall.during(async {
        peer.script().epoch = 42;
        assert_eq!(outcome(&egress, "translate").await, DELEGATED);
    });
    assert_eq!(
        tokio::join!(outcome(&egress, "summarize"), meanwhile).0,
        DELEGATED
    );
    assert_eq!(epochs_sent(&peer, "/summarize"), ["42"]);
    assert_eq!(egress.metric("epoch_regressions_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_bundle_that_a_response_shows_to_be_out_of_date_is_dropped() {
    let (peer, egress) = pair("").await;
    assert_eq!(outcome(&egress, "translate").await, DELEGATED);
    let stall = Stall::next(&peer, NEGOTIATE);
    let meanwhile = stall.during(async {
        peer.script().epoch = 42;
        assert_eq!(
            outcome(&egress, "translate").await,
            "200 UNCONFIRMED stamp_changed"
        );
    });
    assert_eq!(
        tokio::join!(outcome(&egress, "summarize"), meanwhile).0,
        DELEGATED
    );
    assert_eq!(epochs_sent(&peer, "/summarize"), ["42"]);
}

#[tokio::test]
async fn a_late_response_under_the_old_stamp_discards_and_escalates_nothing() {
    let (peer, egress) = pair("").await;
    let stall = Stall::next(&peer, "/summarize");
    let meanwhile = stall.during(async {
        peer.script().epoch = 42;
        assert_eq!(outcome(&egress, "translate").await, DELEGATED);
    });
    assert_eq!(
        tokio::join!(outcome(&egress, "summarize"), meanwhile).0,
        DELEGATED
    );
    assert_eq!(outcome(&egress, "translate").await, DELEGATED);
    assert_eq!(peer.requests_to(NEGOTIATE).len(), 2);
    assert_eq!(egress.metric("epoch_regressions_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_hint_that_the_floor_overtakes_is_resent_and_one_that_arrives_below_it_is_refused() {
    let (peer, egress) = pair("").await;
    until(&egress, DELEGATED).await;
    fence_at_42(&peer);
    assert_eq!(hinted(&egress, 41, "d1").send().await.outcome(), DELEGATED);
    assert_eq!(
        hinted(&egress, 41, "d1").send().await.outcome(),
        "423 EPOCH_REGRESSION hint"
    );
    assert_eq!(epochs_sent(&peer, "/summarize"), ["41", "41", "42"]);
    assert_eq!(
        egress
            .metric("epoch_regressions_total", &[("source", "hint")])
            .await,
        1.0
    );
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    assert_eq!(peer.requests_to(NEGOTIATE).len(), 2);
}

#[tokio::test]
async fn an_unconfirmed_hint_holds_back_only_its_own_dispatch() {
    for (epoch, digest) in [(999_999_999_999_999, "d1"), (41, "d2")] {
        let (peer, egress) = pair("backoff_max = \"10m\"").await;
        until(&egress, DELEGATED).await;
        let unconfirmed = async || {
            assert_eq!(
                hinted(&egress, epoch, digest).send().await.outcome(),
                "428 NEGOTIATION_PENDING stamp_unconfirmed"
            );
        };
        unconfirmed().await;
        // While the peer is asked about the hint again, the others go on under the decision that refuted it.
        let stall = Stall::next(&peer, NEGOTIATE);
        let again = eventually("the peer is asked again", async || {
            unconfirmed().await;
            peer.requests_to(NEGOTIATE).len() > 2
        });
        tokio::join!(
            again,
            stall.during(async {
                assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
                assert_eq!(
                    egress.metric("negotiations_total", &[]).await,
                    2.0,
                    "it waited for that negotiation"
                );
            })
        );
        assert_eq!(egress.metric("peer_epoch", &[]).await, 41.0);
    }
}

#[tokio::test]
async fn the_floor_and_the_quarantine_each_outlive_a_kill() {
    let (peer, mut egress) = pair("").await;
    peer.script().epoch = 42;
    until(&egress, DELEGATED).await;
    for epoch in [41, 43] {
        egress.restart().await;
        peer.script().epoch = epoch;
        peer.script().digest = "d2".into();
        assert_eq!(outcome(&egress, "summarize").await, QUARANTINED);
    }
    assert_eq!(peer.dispatches().len(), 1);
}

#[tokio::test]
async fn a_release_that_accepts_a_lower_epoch_discards_the_old_decisions() {
    let (peer, egress) = rolled_back("").await;
    release(&egress, &["--accept-epoch", "41"]).await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    assert_eq!(epochs_sent(&peer, "/summarize"), ["42", "41"]);
}

#[tokio::test]
async fn a_rolled_back_bundle_offered_before_a_release_does_not_quarantine_again() {
    let (peer, egress) = pair("").await;
    peer.script().epoch = 42;
    until(&egress, DELEGATED).await;
    peer.script().epoch = 41;
    let stall = Stall::next(&peer, NEGOTIATE);
    let meanwhile = stall.during(async {
        assert_eq!(
            hinted(&egress, 43, "d1").send().await.outcome(),
            QUARANTINED
        );
        peer.script().epoch = 42;
        release(&egress, &[]).await;
    });
    tokio::join!(outcome(&egress, "translate"), meanwhile);
    assert_eq!(outcome(&egress, "translate").await, DELEGATED);
    assert_eq!(
        egress
            .metric("epoch_regressions_total", &[("source", "bundle")])
            .await,
        1.0
    );
}

#[tokio::test]
async fn dispatches_flow_after_a_release_once_the_peer_has_caught_up() {
    let (peer, egress) = rolled_back("").await;
    peer.script().epoch = 42;
    assert_eq!(outcome(&egress, "summarize").await, QUARANTINED);
    release(&egress, &[]).await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    assert_eq!(outcome(&egress, "translate").await, DELEGATED);
}

#[tokio::test]
async fn on_regression_hold_is_lifted_only_by_a_bundle_above_the_floor() {
    let (peer, egress) = rolled_back("on_regression = \"hold\"\nbackoff_max = \"200ms\"").await;
    peer.script().epoch = 42;
    let before = peer.requests_to(NEGOTIATE).len();
    eventually("bundles at the floor have come", async || {
        assert_eq!(outcome(&egress, "summarize").await, QUARANTINED);
        peer.requests_to(NEGOTIATE).len() >= before + 3
    })
    .await;
    peer.script().epoch = 43;
    until(&egress, DELEGATED).await;
}

#[tokio::test]
async fn a_grant_after_a_denial_takes_effect_within_the_ttl() {
    let (peer, egress) = pair("").await;
    peer.script().claims["state"] = "DENIED".into();
    assert_eq!(
        outcome(&egress, "summarize").await,
        "403 CAPABILITY_DENIED denied_by_peer"
    );
    peer.script().claims["state"] = "CONVERGED".into();
    until(&egress, DELEGATED).await;
    assert_eq!(peer.requests_to(NEGOTIATE).len(), 2);
}

#[tokio::test]
async fn an_ingress_restored_from_a_backup_never_shows_an_epoch_twice() {
    let mut ingress = Orgs::start(Server::ok().await, Extra::default())
        .await
        .ingress;
    let (state, backup) = (
        ingress.folder.path("ingress.state"),
        ingress.folder.path("backup"),
    );
    ingress.kill();
    fs::create_dir(&backup).unwrap();
    for file in fs::read_dir(&state).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), backup.join(file.file_name())).unwrap();
    }
    ingress.restart().await;
    let shown = ingress.bump().await;
    ingress.kill();
    fs::remove_dir_all(&state).unwrap();
    fs::rename(backup, state).unwrap();
    ingress.restart().await;
    assert!(ingress.bump().await > shown);
}

#[tokio::test]
async fn an_application_cannot_forge_a_fence_refusal() {
    let service = Server::start(async |request| fence(&request, 412, "stale", "1")).await;
    let orgs = Orgs::start(
        service,
        Extra {
            peer: PATIENT,
            ..Extra::default()
        },
    )
    .await;
    let reply = dispatch(&orgs.egress, "summarize").send().await;
    assert_eq!(
        (&*reply.outcome(), reply.header("federation-refused")),
        ("412 DELEGATED", "")
    );
    assert_eq!(orgs.service.seen().len(), 1);
}

#[tokio::test]
async fn a_path_that_the_ingress_does_not_route_holds_nothing() {
    let peer = format!(
        "{ONE_TRY}\n[[egress.peers.org-b.routes]]\npath = \"/stray\"\ncapability = \"summarize\""
    );
    let orgs = Orgs::start(
        Server::ok().await,
        Extra {
            peer: &peer,
            ..Extra::default()
        },
    )
    .await;
    assert_eq!(
        outcome(&orgs.egress, "stray").await,
        "403 CAPABILITY_DENIED unrouted"
    );
    assert_eq!(outcome(&orgs.egress, "summarize").await, DELEGATED);
    assert_eq!(orgs.service.seen().len(), 1);
}
