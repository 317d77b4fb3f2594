//! OAuth 2 client credentials, against a mock token endpoint.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Instant,
};

use base64::prelude::*;
use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{egress, ingress_and_egress, oauth_settings};
use crate::support::{
    eventually,
    peer::{Peer, dispatch},
    process::Gate,
    server::{Answer, Server, answer, header},
};

const UNAVAILABLE: &str = "503 PEER_UNREACHABLE credentials_unavailable";

fn token(number: usize, life: u64) -> Answer {
    let body = json!({ "access_token": format!("token-{number}"), "token_type": "Bearer", "expires_in": life });
    answer(200, &[], body.to_string())
}

/// Issues `token-1`, `token-2` and so on, each for one of the permits.
async fn endpoint(life: u64, permits: usize) -> (Server, Arc<Semaphore>) {
    let (permits, issued) = (Arc::new(Semaphore::new(permits)), AtomicUsize::new(0));
    let shared = Arc::clone(&permits);
    let server = Server::start(move |_| {
        let (permits, number) = (Arc::clone(&shared), issued.fetch_add(1, SeqCst) + 1);
        async move {
            permits.acquire().await?.forget();
            token(number, life)
        }
    });
    (server.await, permits)
}

/// Pinned, so that only dispatches need a token.
async fn pinned(peer: &Peer, endpoint: &Server, settings: &str) -> Gate {
    egress(
        peer,
        &format!(
            "trust = \"pinned\"\nfetch_timeout = \"1m\"\n{}{settings}",
            oauth_settings(endpoint)
        ),
    )
    .await
}

/// The `Authorization` with which one more dispatch arrives.
async fn next_authorization(egress: &Gate, peer: &Peer) -> String {
    let sent = peer.dispatches().len();
    dispatch(egress, "summarize")
        .header("authorization", "Bearer own")
        .send()
        .await;
    header(&peer.dispatches()[sent], "authorization").to_owned()
}

#[tokio::test]
async fn dispatches_share_one_fetch_and_the_token_outlasts_a_reload() {
    let (peer, (endpoint, permits)) = (Peer::start().await, endpoint(3600, 0).await);
    let egress = pinned(
        &peer,
        &endpoint,
        "oauth.scopes = [\"read\", \"a&b\"]\noauth.audience = \"org-b\"",
    )
    .await;
    let (replies, ()) = tokio::join!(
        join_all((0..20).map(|_| dispatch(&egress, "summarize").send())),
        async {
            eventually("a token is asked for", async || !endpoint.seen().is_empty()).await;
            assert!(peer.dispatches().is_empty());
            permits.add_permits(100);
        }
    );
    assert!(replies.iter().all(|reply| reply.code == 200));
    egress.edit_config("wait = \"20s\"", "wait = \"21s\"").await;
    assert_eq!(next_authorization(&egress, &peer).await, "Bearer token-1");

    let [request] = &endpoint.seen()[..] else {
        panic!("{} fetches", endpoint.seen().len())
    };
    assert_eq!(
        (request.method().as_str(), request.uri().path()),
        ("POST", "/token")
    );
    assert_eq!(
        request.body(),
        "grant_type=client_credentials&scope=read%20a%26b&audience=org-b"
    );
    assert_eq!(
        header(request, "authorization"),
        format!("Basic {}", BASE64_STANDARD.encode("org%20a:hush-client"))
    );

    egress.edit_config("\"read\"", "\"write\"").await;
    assert_eq!(next_authorization(&egress, &peer).await, "Bearer token-2");
}

#[tokio::test]
async fn a_token_is_still_used_while_its_successor_is_fetched() {
    // The refresh is due after 12 s, and the token is used until 16.2 s.
    let (peer, (endpoint, permits)) = (Peer::start().await, endpoint(18, 1).await);
    let egress = pinned(&peer, &endpoint, "").await;
    eventually("a second token is asked for", async || {
        assert_eq!(next_authorization(&egress, &peer).await, "Bearer token-1");
        endpoint.seen().len() == 2
    })
    .await;
    assert_eq!(next_authorization(&egress, &peer).await, "Bearer token-1");
    permits.add_permits(1);
    eventually("it is used", async || {
        next_authorization(&egress, &peer).await == "Bearer token-2"
    })
    .await;
    assert_eq!(endpoint.seen().len(), 2);
}

#[tokio::test]
async fn a_token_that_the_peer_refuses_is_replaced() {
    let (peer, (endpoint, _)) = (Peer::start().await, endpoint(3600, 100).await);
    peer.intercept(
        async |request, scripted| match header(&request, "authorization") {
            "Bearer token-1" => answer(401, &[], ""),
            _ => scripted,
        },
    );
    let egress = pinned(&peer, &endpoint, "hold_after = 100000").await;
    eventually("a dispatch succeeds", async || {
        dispatch(&egress, "summarize").send().await.code == 200
    })
    .await;
    assert_eq!(endpoint.seen().len(), 2);
}

#[tokio::test]
async fn a_failing_endpoint_is_asked_once_a_second_and_nothing_is_sent_until_it_recovers() {
    let (peer, healthy) = (Peer::start().await, Arc::new(AtomicBool::new(false)));
    let shared = Arc::clone(&healthy);
    let endpoint = Server::start(move |_| {
        std::future::ready(if shared.load(SeqCst) {
            token(1, 3600)
        } else {
            answer(500, &[], "")
        })
    })
    .await;
    let started = Instant::now();
    let egress = pinned(&peer, &endpoint, "").await;
    for _ in 0..40 {
        assert_eq!(
            dispatch(&egress, "summarize").send().await.outcome(),
            UNAVAILABLE
        );
    }
    assert!(endpoint.seen().len() as u64 <= 1 + started.elapsed().as_secs());
    assert!(peer.server.seen().is_empty());
    healthy.store(true, SeqCst);
    eventually("a dispatch succeeds", async || {
        dispatch(&egress, "summarize").send().await.code == 200
    })
    .await;
}

#[tokio::test]
async fn an_answer_without_a_usable_token_sends_nothing() {
    let (peer, elsewhere) = (Peer::start().await, Server::ok().await);
    for (code, body) in [
        (200, "<html>"),
        (200, r#"{"access_token": ""}"#),
        (200, r#"{"access_token": "t", "token_type": "mac"}"#),
        (200, r#"{"access_token": "two\nlines"}"#),
        (307, r#"{"access_token": "t"}"#),
    ] {
        let location = elsewhere.url();
        let endpoint = Server::start(move |_| {
            std::future::ready(answer(code, &[("location", &location)], body))
        })
        .await;
        let egress = pinned(&peer, &endpoint, "").await;
        assert_eq!(
            dispatch(&egress, "summarize").send().await.outcome(),
            UNAVAILABLE,
            "{code} {body}"
        );
    }
    assert!(peer.server.seen().is_empty() && elsewhere.seen().is_empty());
}

#[tokio::test]
async fn negotiation_and_the_directory_use_the_same_token() {
    let (peer, (endpoint, _)) = (Peer::start().await, endpoint(3600, 100).await);
    let egress = egress(&peer, &oauth_settings(&endpoint)).await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );
    assert!(
        peer.server
            .seen()
            .iter()
            .all(|request| header(request, "authorization") == "Bearer token-1")
    );
    assert_eq!(header(&endpoint.seen()[0], "federation-caller"), "");
}

#[tokio::test]
async fn an_ingress_forwards_only_with_a_token_for_its_upstream() {
    let (service, (working, _)) = (Server::ok().await, endpoint(3600, 100).await);
    for (endpoint, expected) in [
        (Server::ok().await, "503 PEER_UNREACHABLE peer_unavailable"),
        (working, "200 DELEGATED"),
    ] {
        let (_ingress, egress) =
            ingress_and_egress(&service, &oauth_settings(&endpoint), |config| config).await;
        assert_eq!(
            dispatch(&egress, "summarize").send().await.outcome(),
            expected
        );
    }
    assert_eq!(
        service
            .seen()
            .iter()
            .map(|seen| header(seen, "authorization"))
            .collect::<Vec<_>>(),
        ["Bearer token-1"]
    );
}
