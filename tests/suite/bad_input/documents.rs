//! A bad directory, bundle or JWKS is counted, and changes nothing.

use std::future::pending;

use base64::prelude::*;
use futures_util::{future::join_all, stream};
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};

use crate::support::{
    eventually,
    peer::{DIRECTORY, KEYS, Key, NEGOTIATE, Peer, dispatch},
    process::Gate,
    server::{Answer, answer},
};

const BUNDLE: &str = "federation-bundle+jwt";
const SETTINGS: &str = "fetch_timeout = \"2s\"\nbackoff_max = \"100ms\"";

/// Ways to spoil any document.
const FAULTS: [&str; 5] = [
    "oversized",
    "no answer",
    "endless body",
    "not JSON",
    "status 500",
];

/// Any other fault leaves `document` as it is.
async fn spoil(fault: &str, document: String) -> Answer {
    match fault {
        "oversized" => answer(200, &[], document + &" ".repeat(4 << 20)),
        "no answer" => pending().await,
        "endless body" => Ok(Response::new(
            StreamBody::new(stream::pending()).boxed_unsync(),
        )),
        "not JSON" => answer(200, &[], "<html>"),
        "status 500" => answer(500, &[], document),
        _ => answer(200, &[], document),
    }
}

async fn failures(egress: &Gate, metric: &str) -> f64 {
    egress
        .metric(metric, &[("peer", "org-b"), ("result", "failed")])
        .await
}

async fn until_delegated(egress: &Gate, capability: &str) {
    eventually("a dispatch is delegated", async || {
        dispatch(egress, capability).send().await.outcome() == "200 DELEGATED"
    })
    .await;
}

#[tokio::test]
async fn a_bad_directory_leaves_the_last_good_copy() {
    join_all(
        FAULTS
            .into_iter()
            .chain(["listed twice"])
            .map(async |fault| {
                let peer = Peer::start().await;
                let egress = peer
                    .egress(&format!("{SETTINGS}\ndirectory_refresh = \"250ms\""))
                    .await;
                until_delegated(&egress, "summarize").await;
                let before = failures(&egress, "directory_reads_total").await;

                // If it were accepted, this directory would withdraw `summarize`.
                let entries = vec![
                    json!({ "name": "translate", "status": "granted" });
                    if fault == "listed twice" { 2 } else { 1 }
                ];
                let directory = json!({ "capabilities": entries }).to_string();
                peer.intercept(move |request, good| {
                    let bad = spoil(fault, directory.clone());
                    async move {
                        if request.uri() == DIRECTORY {
                            bad.await
                        } else {
                            good
                        }
                    }
                });

                eventually(fault, async || {
                    failures(&egress, "directory_reads_total").await > before
                })
                .await;
                assert_eq!(
                    dispatch(&egress, "summarize").send().await.outcome(),
                    "200 DELEGATED",
                    "{fault}"
                );
            }),
    )
    .await;
}

/// A bundle at epoch 99 that is sound but for `fault`.
fn bundle(fault: &str, key: &Key, offer: &Value) -> String {
    let mut claims = json!({
        "iss": "org-b", "aud": "org-a", "nonce": offer["nonce"], "capability": offer["capability"],
        "state": "CONVERGED", "epoch": 99, "digest": "d1", "policy_epoch": "7", "ttl": 300,
    });
    match fault {
        "iss" | "aud" | "nonce" | "capability" => claims[fault] = "something-else-entirely".into(),
        "ttl" => claims[fault] = 0.into(),
        "epoch" => claims[fault] = 1_000_000_000_000_000_u64.into(),
        "policy_epoch" => claims[fault] = Value::Null,
        "large" => claims["padding"] = "x".repeat(64 << 10).into(),
        "typ" => return key.sign("federation-caller+jwt", &claims),
        "signature" => return Key::new(&key.id).sign(BUNDLE, &claims),
        "unknown key" => return Key::new("key-2").sign(BUNDLE, &claims),
        "alg none" => {
            let parts = [
                json!({ "alg": "none", "typ": BUNDLE, "kid": key.id }),
                claims,
            ];
            return parts
                .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".")
                .concat();
        }
        _ => {}
    }
    key.sign(BUNDLE, &claims)
}

#[tokio::test]
async fn a_bad_bundle_delegates_nothing_and_moves_no_floor() {
    let claims = [
        "iss",
        "aud",
        "nonce",
        "capability",
        "ttl",
        "epoch",
        "policy_epoch",
    ];
    let faults = FAULTS.into_iter().chain(claims).chain([
        "large",
        "typ",
        "signature",
        "unknown key",
        "alg none",
    ]);
    let peer = Peer::start().await;
    let egress = peer.egress(&format!("{SETTINGS}\nwait = \"0s\"")).await;
    until_delegated(&egress, "translate").await;
    let serve = |fault: &'static str| {
        let key = peer.script().key.clone();
        peer.intercept(move |request, good| {
            let offer = serde_json::from_slice(request.body()).unwrap_or_default();
            let bad = spoil(fault, bundle(fault, &key, &offer));
            async move {
                if request.uri() == NEGOTIATE {
                    bad.await
                } else {
                    good
                }
            }
        });
    };

    for fault in faults {
        serve(fault);
        // A negotiation that is under way may still end with the previous fault.
        let (offers, failed) = (
            peer.requests_to(NEGOTIATE).len(),
            failures(&egress, "negotiations_total").await,
        );
        let mut failed_before_this = failed;
        eventually(fault, async || {
            let failed = failures(&egress, "negotiations_total").await;
            if peer.requests_to(NEGOTIATE).len() == offers {
                failed_before_this = failed;
            }
            assert_eq!(
                dispatch(&egress, "summarize").send().await.code,
                428,
                "{fault}"
            );
            failed > failed_before_this
        })
        .await;
        assert_eq!(egress.metric("peer_epoch", &[]).await, 41.0, "{fault}");
        assert_eq!(
            dispatch(&egress, "translate").send().await.outcome(),
            "200 DELEGATED",
            "{fault}"
        );
    }
    assert!(peer.requests_to("/summarize").is_empty());

    peer.script().epoch = 99;
    serve("none");
    until_delegated(&egress, "summarize").await;
}

#[tokio::test]
async fn a_bad_jwks_leaves_the_known_keys() {
    join_all(
        FAULTS
            .into_iter()
            .chain(["listed twice"])
            .map(async |fault| {
                let peer = Peer::start().await;
                let egress = peer
                    .egress(&format!(
                        "{SETTINGS}\nwait = \"0s\"\nkeys = \"{}{KEYS}\"",
                        peer.server.url()
                    ))
                    .await;
                until_delegated(&egress, "translate").await;
                let before = failures(&egress, "key_reads_total").await;

                // A bundle under an unknown key causes a read. If that were accepted, it would withdraw the old key.
                let mut keys = vec![Key::new("key-2")];
                keys.extend((fault == "listed twice").then(|| Key::new("key-2")));
                let (jwks, new_key) = (Key::jwks(&keys), keys.remove(0));
                peer.intercept(move |request, good| {
                    let bad = spoil(fault, jwks.clone());
                    async move {
                        if request.uri() == KEYS {
                            bad.await
                        } else {
                            good
                        }
                    }
                });
                peer.script().key = new_key;

                eventually(fault, async || {
                    assert_eq!(
                        dispatch(&egress, "summarize").send().await.code,
                        428,
                        "{fault}"
                    );
                    failures(&egress, "key_reads_total").await > before
                })
                .await;
                assert_eq!(
                    dispatch(&egress, "translate").send().await.outcome(),
                    "200 DELEGATED",
                    "{fault}"
                );
            }),
    )
    .await;
}
