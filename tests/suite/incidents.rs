//! The two failures that epochgate exists to end.

use std::{sync::Arc, time::Instant};

use futures_util::future::join_all;

use crate::support::{
    bumps::assert_each_task_runs_once_and_fresh,
    client::{self, Connection},
    eventually,
    orgs::{Extra, Orgs},
    peer::{DIRECTORY, NEGOTIATE, Peer, dispatch},
    process::Folder,
    server::Server,
};

#[tokio::test]
async fn the_demo_plays_each_incident_and_its_guarantees_hold() {
    let output = Folder::new().run(&["demo", "--once"]).await;
    assert!(output.success, "{output:?}");
    let figures = |name: &str| {
        let line = output
            .stdout
            .lines()
            .find_map(|line| line.trim().strip_prefix(name))
            .unwrap();
        line.split_whitespace().collect::<Vec<_>>()
    };
    assert_eq!(figures("tasks acknowledged"), ["20", "20"]);
    assert_eq!(figures("tasks run"), ["10", "20"]);
    assert_eq!(figures("retries that reached org-b"), ["11000", "0"]);
    assert_eq!(figures("acknowledged, then dropped"), ["7", "7"]);
    assert_eq!(figures("named as stalled"), ["0", "7"]);
    assert_eq!(figures("accepted, and then impossible"), ["10", "0"]);
    assert!(
        output
            .stdout
            .contains("has not started it in 2s. Its epoch rose to "),
        "{}",
        output.stdout
    );
}

#[tokio::test]
async fn eleven_thousand_retries_send_a_pending_peer_no_dispatch_and_few_negotiations() {
    let peer = Peer::start().await;
    let egress = peer.egress("wait = \"0s\"").await;
    eventually("translate works", async || {
        dispatch(&egress, "translate").send().await.code == 200
    })
    .await;
    peer.script().claims["state"] = "PENDING_RENEGOTIATION".into();
    let (address, started) = (egress.address("egress"), Instant::now());

    join_all((0..10).map(async |_| {
        let mut agent = Connection::open(address).await;
        for retry in 0..1100 {
            let refusal = agent.send(client::post(address, "/org-b/summarize")).await;
            assert_eq!(
                (refusal.code, refusal.header("federation-status")),
                (428, "NEGOTIATION_PENDING")
            );
            if retry % 100 == 0 {
                assert_eq!(
                    agent
                        .send(client::post(address, "/org-b/translate"))
                        .await
                        .outcome(),
                    "200 DELEGATED"
                );
            }
        }
    }))
    .await;

    assert!(peer.requests_to("/summarize").is_empty());
    // The backoff starts at 100 ms, doubles up to 10 s, and may be a quarter short.
    let seconds = started.elapsed().as_secs_f64();
    let allowed = 3.0 + (seconds / 0.075).log2().max(0.0) + seconds / 7.5;
    let negotiations = peer.requests_to(NEGOTIATE).len();
    assert!(
        negotiations as f64 <= allowed,
        "{negotiations} negotiations in {seconds} s"
    );
    assert!(peer.requests_to(DIRECTORY).len() as f64 <= 4.0 * seconds + 3.0);
}

#[tokio::test]
async fn a_hundred_bumps_under_load_cause_no_stale_lost_or_doubled_run_and_no_error() {
    let orgs = Orgs::start(
        Server::ok().await,
        Extra {
            peer: "wait = \"20s\"",
            ..Extra::default()
        },
    )
    .await;
    assert_each_task_runs_once_and_fresh(6, &[&orgs.egress], &[&orgs.ingress], &orgs.service).await;
    assert!(
        orgs.egress.metric("resends_total", &[]).await >= 50.0,
        "the bumps met work in flight"
    );
}

#[tokio::test]
async fn a_negotiation_slower_than_the_wait_ends_pending_with_nothing_sent() {
    let peer = Peer::start().await;
    let release = Arc::new(tokio::sync::Semaphore::new(0));
    let held = Arc::clone(&release);
    peer.intercept(move |request, answer| {
        let held = Arc::clone(&held);
        async move {
            if request.uri().path() == NEGOTIATE {
                drop(held.acquire().await);
            }
            answer
        }
    });
    let egress = peer.egress("wait = \"200ms\"").await;
    eventually("the directory is read", async || {
        egress
            .metric("directory_reads_total", &[("result", "ok")])
            .await
            > 0.0
    })
    .await;

    let reply = dispatch(&egress, "summarize").send().await;
    assert_eq!(reply.outcome(), "428 NEGOTIATION_PENDING negotiating");
    assert_eq!(reply.json()["dispatched"], "no");

    // The negotiation goes on without its caller, and sends nothing when it ends.
    release.add_permits(1);
    eventually("it converges", async || {
        egress
            .metric("negotiations_total", &[("result", "converged")])
            .await
            == 1.0
    })
    .await;
    assert!(peer.dispatches().is_empty());
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );
}

#[tokio::test]
async fn work_that_a_peer_without_a_fence_acknowledges_and_drops_is_unconfirmed() {
    let peer = Peer::start().await;
    let egress = peer.egress("").await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );

    peer.script().epoch = 42;
    let reply = dispatch(&egress, "summarize").send().await;
    assert_eq!(
        (
            reply.code,
            reply.header("federation-status"),
            &*reply.text()
        ),
        (200, "UNCONFIRMED", "done")
    );
    assert_eq!(
        egress
            .metric("unconfirmed_total", &[("peer", "org-b")])
            .await,
        1.0
    );
    crate::support::eventually("it is logged", async || {
        egress.events("unconfirmed").len() == 1
    })
    .await;
    assert_eq!(peer.dispatches().len(), 2, "it is never sent again");

    let next = dispatch(&egress, "summarize").send().await;
    assert_eq!(
        (&*next.outcome(), next.header("federation-epoch")),
        ("200 DELEGATED", "42")
    );
}
