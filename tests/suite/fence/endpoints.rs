//! The directory, negotiation and the keys.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use serde_json::json;

use super::{Fence, NONCE};
use crate::support::{
    peer::{DIRECTORY, KEYS, NEGOTIATE},
    server::Server,
};

#[tokio::test]
async fn the_directory_lists_what_the_caller_may_use_pending_or_not() {
    let fence = Fence::start().await;
    let cases: [(_, &[&str]); 3] = [
        ("org-a", &["shared", "summarize", "translate", "waiting"]),
        ("org-pending", &["private", "shared"]),
        ("org-denied", &[]),
    ];
    for (caller, expected) in cases {
        let directory = fence
            .signed(caller, fence.get(DIRECTORY))
            .send()
            .await
            .json();
        let mut names = Vec::new();
        for entry in directory["capabilities"].as_array().unwrap() {
            let name = entry["name"].as_str().unwrap();
            assert_eq!(entry["status"], "granted");
            assert_eq!(
                entry["policy_epoch"].as_str().unwrap(),
                fence.bundle(caller, name).await["policy_epoch"]
            );
            names.push(name);
        }
        names.sort_unstable();
        assert_eq!(names, expected, "{caller}");
    }
}

#[tokio::test]
async fn the_directorys_etag_holds_until_its_content_changes() {
    let fence = Fence::start().await;
    let first = fence.signed("org-a", fence.get(DIRECTORY)).send().await;
    let again = |caller| {
        fence
            .signed(caller, fence.get(DIRECTORY))
            .header("if-none-match", first.header("etag"))
            .send()
    };
    assert_eq!(again("org-a").await.code, 304);
    assert_eq!(again("org-pending").await.code, 200);

    fence
        .gate
        .edit_config("\"CONVERGED\" # translate", "\"DENIED\"")
        .await;
    let changed = again("org-a").await;
    assert_eq!(changed.code, 200);
    assert!(!changed.text().contains("translate"));
}

#[tokio::test]
async fn a_bundle_answers_the_offer_with_the_stamp_and_the_terms() {
    let fence = Fence::before(Server::ok().await, "bundle_ttl = \"90s\"").await;
    let stamp = fence.stamp().await;
    let expected = json!({
        "iss": "org-b", "aud": "org-a", "nonce": NONCE, "capability": "summarize", "state": "CONVERGED",
        "epoch": stamp.epoch, "digest": stamp.digest, "policy_epoch": stamp.epoch.to_string(), "ttl": 90,
        "terms": { "data_residency": "eu" },
    });
    assert_eq!(fence.bundle("org-a", "summarize").await, expected);
    assert_eq!(
        hex::decode(stamp.digest.strip_prefix("sha256:").unwrap())
            .unwrap()
            .len(),
        32
    );
}

#[tokio::test]
async fn a_bundles_state_is_the_worse_of_the_callers_and_the_capabilitys() {
    let fence = Fence::start().await;
    let cases = [
        ("org-a", "waiting", "PENDING_RENEGOTIATION"),
        ("org-pending", "shared", "PENDING"),
        ("org-pending", "withdrawn", "DENIED"),
        ("org-pending", "summarize", "DENIED"),
        ("org-denied", "waiting", "DENIED"),
        ("org-a", "unheard-of", "DENIED"),
    ];
    for (caller, capability, state) in cases {
        let bundle = fence.bundle(caller, capability).await;
        assert_eq!(
            [&bundle["aud"], &bundle["capability"], &bundle["state"]],
            [caller, capability, state]
        );
        assert!(state != "DENIED" || bundle["terms"].is_null(), "{bundle}");
    }
}

#[tokio::test]
async fn a_bad_offer_gets_no_bundle() {
    let fence = Fence::start().await;
    let offer = |version, nonce: &str| {
        json!({ "version": version, "capability": "shared", "nonce": nonce }).to_string()
    };
    let cases = [
        ("<html>".to_owned(), 400),
        (offer(2, NONCE), 400),
        (offer(1, "x"), 400),
        (offer(1, &NONCE.repeat(999)), 413),
    ];
    for (offer, code) in cases {
        assert_eq!(
            fence
                .signed("org-a", fence.post(NEGOTIATE))
                .body(offer)
                .send()
                .await
                .code,
            code
        );
    }
    assert_eq!(
        fence
            .signed("org-a", fence.get(NEGOTIATE))
            .send()
            .await
            .code,
        405
    );
}

#[tokio::test]
async fn the_keys_are_open_to_all_public_only_and_named_by_thumbprint() {
    let fence = Fence::start().await;
    let key = &fence.get(KEYS).send().await.json()["keys"][0];
    let canonical = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":{}}}"#, key["x"]);
    assert_eq!(
        key["kid"],
        BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, canonical.as_bytes()))
    );
    assert!(key["d"].is_null());
}
