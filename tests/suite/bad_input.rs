//! What the egress does with requests that are malformed, ambiguous or forged.

mod certificates;
mod costs;
mod documents;
mod limits;

use crate::support::{
    client,
    peer::{Peer, dispatch},
    server::header,
};

const EPOCH: &str = "federation-epoch";
const DIGEST: &str = "federation-policy-digest";
const UNGATED_ROOT: &str = "[[egress.peers.org-b.routes]]\npath = \"/\"\ngated = false";

#[tokio::test]
async fn a_malformed_or_half_given_hint_is_a_bad_request() {
    let peer = Peer::start().await;
    let egress = peer.egress("wait = \"20s\"").await;
    let long = "d".repeat(129);
    let epochs = ["", "-1", "+41", "41.0", "0x29", "4 1", "1000000000000000"]
        .map(|bad| vec![(EPOCH, bad), (DIGEST, "d1")]);
    let digests = ["", "d 1", "d\t1", &long].map(|bad| vec![(EPOCH, "41"), (DIGEST, bad)]);
    let shapes = [
        vec![(EPOCH, "41")],
        vec![(DIGEST, "d1")],
        vec![(EPOCH, "41"), (EPOCH, "42"), (DIGEST, "d1")],
    ];

    for hint in epochs.iter().chain(&digests).chain(&shapes) {
        let call = hint
            .iter()
            .fold(dispatch(&egress, "summarize"), |call, (name, value)| {
                call.header(name, value)
            });
        let refusal = call.send().await;
        assert_eq!(refusal.outcome(), "400 BAD_REQUEST bad_hint", "{hint:?}");
        assert_eq!(refusal.json()["dispatched"], "no");
    }

    assert!(peer.dispatches().is_empty());
    let good = dispatch(&egress, "summarize")
        .header(EPOCH, 41)
        .header(DIGEST, "d1");
    assert_eq!(good.send().await.outcome(), "200 DELEGATED");
}

#[tokio::test]
async fn a_path_that_some_server_would_read_as_another_route_is_refused() {
    let peer = Peer::start().await;
    let egress = peer.egress(UNGATED_ROOT).await;
    let paths = [
        "x/../summarize",
        "./summarize",
        "summarize/../translate",
        "summarize/..",
        "x/%2e%2e/summarize",
        "x/.%2E/summarize",
        "x/%252e%252e/summarize",
        "x/..;a/summarize",
        "x/%c0%ae%c0%ae/summarize",
        "x%2fsummarize",
        "x%2Fsummarize",
        "x%5csummarize",
        "x\\summarize",
        "%73ummarize",
        "/summarize",
        "SUMMARIZE",
        "summarize;a",
        "summarize%00",
    ];
    for path in paths {
        assert_eq!(
            dispatch(&egress, path).send().await.outcome(),
            "400 BAD_REQUEST ambiguous_path",
            "{path}"
        );
    }
    assert!(peer.dispatches().is_empty());
}

#[tokio::test]
async fn prefixes_match_whole_segments_and_the_target_passes_as_it_came() {
    let peer = Peer::start().await;
    let egress = peer
        .egress(&format!("wait = \"20s\"\n{UNGATED_ROOT}"))
        .await;
    let cases = [
        ("summarize/", "200 DELEGATED"),
        ("summarize/a%20b/%C3%a9/%41/v1.2", "200 DELEGATED"),
        ("summarize?next=../a%2fb&x=%zz+&x", "200 DELEGATED"),
        ("summarizer", "200 PASSED"),
        ("x/summarize", "200 PASSED"),
    ];
    for (target, outcome) in cases {
        assert_eq!(
            dispatch(&egress, target).send().await.outcome(),
            outcome,
            "{target}"
        );
        assert_eq!(
            peer.dispatches().last().unwrap().uri().to_string(),
            format!("/{target}")
        );
    }
}

#[tokio::test]
async fn a_request_with_no_peer_route_method_or_capability_goes_nowhere() {
    let peer = Peer::start().await;
    let route = "[[egress.peers.org-b.routes]]\npath = \"/any\"\nmethods = [\"POST\"]";
    let egress = peer.egress(&format!("wait = \"20s\"\n{route}")).await;
    let address = egress.address("egress");
    let named = |capability| dispatch(&egress, "any").header("federation-capability", capability);
    let cases = [
        (client::post(address, "/"), "404 BAD_REQUEST unknown_peer"),
        (
            client::post(address, "/org-bb/summarize"),
            "404 BAD_REQUEST unknown_peer",
        ),
        (
            client::post(address, "/org-b"),
            "404 BAD_REQUEST unknown_route",
        ),
        (
            dispatch(&egress, "summarizer"),
            "404 BAD_REQUEST unknown_route",
        ),
        (
            client::get(address, "/org-b/any"),
            "405 BAD_REQUEST method_not_allowed",
        ),
        (dispatch(&egress, "any"), "400 BAD_REQUEST "),
        (named("two words"), "400 BAD_REQUEST bad_capability"),
        (named("unheard-of"), "403 CAPABILITY_DENIED not_granted"),
    ];
    for (call, outcome) in cases {
        let refusal = call.send().await;
        assert!(
            refusal.outcome().starts_with(outcome),
            "{outcome}: {refusal:?}"
        );
    }
    assert!(peer.dispatches().is_empty());
    assert_eq!(named("translate").send().await.outcome(), "200 DELEGATED");
}

#[tokio::test]
async fn an_agents_federation_headers_never_reach_the_peer() {
    let peer = Peer::start().await;
    let egress = peer
        .egress(&format!("wait = \"20s\"\n{UNGATED_ROOT}"))
        .await;
    for path in ["summarize", "health"] {
        let names = [
            "caller",
            "dispatch-id",
            "probe",
            "org",
            "refused",
            "outcome",
            "status",
            "not-invented-yet",
        ];
        let call = names.iter().fold(dispatch(&egress, path), |call, name| {
            call.header(&format!("Federation-{name}"), "forged")
        });
        let call = call
            .header("connection", "x-hop, federation-epoch")
            .header("x-hop", "forged");
        assert_eq!(
            call.header("authorization", "Bearer mine")
                .send()
                .await
                .code,
            200
        );

        let seen = &peer.requests_to(&format!("/{path}"))[0];
        assert!(
            seen.headers().values().all(|value| value != "forged"),
            "{seen:?}"
        );
        assert_eq!(header(seen, "authorization"), "Bearer mine");
    }
    assert_eq!(header(&peer.requests_to("/summarize")[0], EPOCH), "41");
}
