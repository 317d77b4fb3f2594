//! What a peer must show before work goes to it: directory, bundle, terms and keys.

use base64::prelude::*;
use serde_json::json;

use crate::{
    answers::moves::*,
    support::{
        eventually,
        orgs::{Extra, egress_config, ingress_config},
        peer::{DIRECTORY, KEYS, Key, NEGOTIATE, Peer, Script, dispatch},
        process::{Folder, Gate},
        server::{Server, answer, header},
    },
};

const UNMET: &str = "403 CAPABILITY_DENIED terms_unmet";
const NOT_GRANTED: &str = "403 CAPABILITY_DENIED not_granted";

#[tokio::test]
async fn each_kind_of_trust_has_its_status_and_its_headers() {
    let cases = [
        (
            "",
            DELEGATED,
            "caller capability dispatch-id epoch policy-digest",
            true,
            1,
        ),
        (
            "trust = \"directory\"",
            "200 PROBED",
            "dispatch-id",
            true,
            0,
        ),
        (
            "trust = \"directory\"\nauthoritative = true",
            "200 FORWARDED",
            "dispatch-id",
            true,
            0,
        ),
        (
            "trust = \"pinned\"",
            "200 FORWARDED",
            "dispatch-id",
            false,
            0,
        ),
    ];
    for (trust, expected, headers, reads_directory, negotiations) in cases {
        let peer = Peer::start().await;
        let egress = peer.egress(&format!("{ONE_TRY}\n{trust}")).await;
        assert_eq!(
            hinted(&egress, 41, "d1")
                .header("federation-org", "org-c")
                .send()
                .await
                .outcome(),
            expected
        );
        let sent = &peer.dispatches()[0];
        let mut names: Vec<_> = sent
            .headers()
            .keys()
            .filter_map(|name| name.as_str().strip_prefix("federation-"))
            .collect();
        names.sort_unstable();
        assert_eq!(names.join(" "), headers, "{trust}");
        assert_eq!(
            !peer.requests_to(DIRECTORY).is_empty(),
            reads_directory,
            "{trust}"
        );
        assert_eq!(peer.requests_to(NEGOTIATE).len(), negotiations, "{trust}");

        on_dispatch(&peer, |_, _| answer(403, &[], "policy_mismatch"));
        assert_eq!(
            dispatch(&egress, "summarize").send().await.code,
            428,
            "{trust}"
        );
        assert_eq!(outcome(&egress, "summarize").await, ON_HOLD, "{trust}");
    }
}

#[tokio::test]
async fn the_directory_and_the_bundle_must_agree() {
    type Change = fn(&mut Script);
    let (authoritative, probe) = (
        "authoritative = true",
        "on_advisory = \"probe\"\nrequire = { data_residency = \"ch\" }",
    );
    let cases: [(Change, &str, &str); 13] = [
        (|s| s.claims["policy_epoch"] = json!(7.0), "", DELEGATED),
        (
            |s| s.claims["policy_epoch"] = json!("6"),
            "",
            "policy_epoch_mismatch",
        ),
        (
            |s| s.claims["policy_epoch"] = json!("8"),
            "",
            "policy_epoch_mismatch",
        ),
        (
            |s| s.claims["policy_epoch"] = json!("8"),
            authoritative,
            DELEGATED,
        ),
        (
            |s| {
                s.directory =
                    json!({ "capabilities": [{ "name": "summarize", "status": "granted" }] })
            },
            "",
            "no_policy_epoch",
        ),
        (
            |s| s.directory["capabilities"][0]["status"] = json!("revoked"),
            "",
            NOT_GRANTED,
        ),
        (
            |s| s.directory["capabilities"][1]["name"] = json!("summarize"),
            "",
            "directory_unavailable",
        ),
        (
            |s| s.claims["state"] = json!("DEGRADED"),
            "",
            "not_converged",
        ),
        (
            |s| s.claims["state"] = json!("PENDING"),
            authoritative,
            "not_converged",
        ),
        (|s| s.claims["state"] = json!("PENDING"), probe, UNMET),
        (
            |s| s.claims["nonce"] = json!("an-earlier-offer"),
            "",
            "negotiation_failed",
        ),
        (
            |s| s.claims["aud"] = json!("org-c"),
            "",
            "negotiation_failed",
        ),
        (|s| s.key = Key::new("key-1"), "", "negotiation_failed"),
    ];
    for (number, (change, setting, expected)) in cases.into_iter().enumerate() {
        let peer = Peer::start().await;
        change(&mut peer.script());
        let egress = peer.egress(&format!("{ONE_TRY}\n{setting}")).await;
        let got = outcome(&egress, "summarize").await;
        assert_eq!(
            got.trim_start_matches("428 NEGOTIATION_PENDING "),
            expected,
            "case {number}"
        );
        assert_eq!(
            peer.dispatches().len(),
            usize::from(expected == DELEGATED),
            "case {number}"
        );
    }
}

#[tokio::test]
async fn require_admits_only_terms_that_meet_it() {
    let cases = [
        ("\"eu\"", json!({ "term": "eu" }), DELEGATED),
        ("\"eu\"", json!({ "term": "us" }), UNMET),
        ("\"eu\"", json!({}), UNMET),
        ("[\"eu\", \"ch\"]", json!({ "term": "ch" }), DELEGATED),
        (
            "[\"eu\", \"ch\"]",
            json!({ "term": ["ch", "eu"] }),
            DELEGATED,
        ),
        ("[\"eu\", \"ch\"]", json!({ "term": ["eu", "us"] }), UNMET),
        (
            "{ min = 7, max = 30 }",
            json!({ "term": [7, 30] }),
            DELEGATED,
        ),
        ("{ min = 7, max = 30 }", json!({ "term": 6 }), UNMET),
        ("{ max = 30 }", json!({ "term": 31 }), UNMET),
        ("{ max = 30 }", json!({ "term": "forever" }), UNMET),
    ];
    for (rule, terms, expected) in cases {
        let peer = Peer::start().await;
        peer.script().claims["terms"] = terms.clone();
        let egress = peer
            .egress(&format!("{ONE_TRY}\nrequire = {{ term = {rule} }}"))
            .await;
        assert_eq!(
            outcome(&egress, "summarize").await,
            expected,
            "{rule} against {terms}"
        );
    }
}

#[tokio::test]
async fn a_true_hint_renegotiates_before_anything_is_sent() {
    let peer = Peer::start().await;
    let egress = peer.egress(PATIENT).await;
    until(&egress, DELEGATED).await;
    peer.script().epoch = 42;
    assert_eq!(hinted(&egress, 42, "d1").send().await.outcome(), DELEGATED);
    assert_eq!(peer.dispatches().len(), 2);
}

#[tokio::test]
async fn an_unknown_capability_has_the_directory_read_again() {
    let peer = Peer::start().await;
    let granted = std::mem::replace(&mut peer.script().directory, json!({ "capabilities": [] }));
    let egress = peer
        .egress(&format!("{PATIENT}\ndirectory_refresh = \"4m\""))
        .await;
    assert_eq!(outcome(&egress, "summarize").await, NOT_GRANTED);
    peer.script().directory = granted;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
}

#[tokio::test]
async fn the_directory_can_be_a_file_that_changes() {
    let (peer, folder) = (Peer::start().await, Folder::new());
    folder.write("directory.json", r#"{"capabilities": []}"#);
    let file = folder.path("directory.json");
    let egress = peer
        .egress(&format!(
            "{PATIENT}\ndirectory = {file:?}\ndirectory_refresh = \"4m\""
        ))
        .await;
    assert_eq!(outcome(&egress, "summarize").await, NOT_GRANTED);
    folder.write("directory.json", peer.script().directory.to_string());
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    assert!(peer.requests_to(DIRECTORY).is_empty());
}

#[tokio::test]
async fn a_304_keeps_the_directory_and_failed_reads_let_it_expire() {
    let peer = Peer::start().await;
    let directory = peer.script().directory.to_string();
    let host = Server::start(move |request| {
        std::future::ready(match header(&request, "if-none-match") {
            "\"v1\"" => answer(304, &[], ""),
            _ => answer(200, &[("etag", "\"v1\"")], directory.clone()),
        })
    })
    .await;
    let ages = "directory_refresh = \"300ms\"\ndirectory_max_age = \"1s\"";
    let egress = peer
        .egress(&format!(
            "{PATIENT}\ndirectory = \"{}/list\"\n{ages}",
            host.url()
        ))
        .await;
    let revalidations = || {
        host.seen()
            .iter()
            .filter(|request| !header(request, "if-none-match").is_empty())
            .count()
    };
    eventually("the first copy is past its age", async || {
        revalidations() >= 5
    })
    .await;
    until(&egress, DELEGATED).await;
    drop(host);
    until(&egress, "428 NEGOTIATION_PENDING directory_unavailable").await;
}

#[tokio::test]
async fn keys_come_from_a_url_which_an_unknown_key_has_read_again() {
    let peer = Peer::start().await;
    let egress = peer
        .egress(&format!(
            "{PATIENT}\nkeys = \"{}{KEYS}\"",
            peer.server.url()
        ))
        .await;
    until(&egress, DELEGATED).await;
    let key = Key::new("key-2");
    peer.script().published = vec![key.clone()];
    peer.script().key = key;
    eventually("the new key is trusted", async || {
        outcome(&egress, "translate").await == DELEGATED
    })
    .await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    let offers = peer.requests_to(NEGOTIATE);
    let renewed = offers
        .iter()
        .filter(|offer| String::from_utf8_lossy(offer.body()).contains("summarize"));
    assert_eq!(
        renewed.count(),
        2,
        "the withdrawn key took its decision with it"
    );
}

#[tokio::test]
async fn both_sides_can_sign_with_es256() {
    let (folder, service) = (Folder::new(), Server::ok().await);
    for org in ["org-a", "org-b"] {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let [x, y] =
            [1..33, 33..65].map(|part| BASE64_URL_SAFE_NO_PAD.encode(&key.public_key_raw()[part]));
        let mut jwk = json!({ "crv": "P-256", "kty": "EC", "x": x, "y": y });
        let thumbprint =
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, jwk.to_string().as_bytes());
        jwk["kid"] = BASE64_URL_SAFE_NO_PAD.encode(thumbprint).into();
        folder.write(&format!("{org}.key"), key.serialize_pem());
        folder.write(
            &format!("{org}.jwks.json"),
            json!({ "keys": [jwk] }).to_string(),
        );
    }
    let extra = Extra {
        peer: PATIENT,
        ..Extra::default()
    };
    let ingress = Gate::start(&folder, "ingress", &ingress_config(&service.url(), &extra)).await;
    let url = format!("http://{}", ingress.address("ingress"));
    let egress = Gate::start(&folder, "egress", &egress_config(&url, &extra)).await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
}

#[tokio::test]
async fn a_decision_in_use_is_renewed_early_and_an_idle_one_is_not() {
    let peer = Peer::start().await;
    let egress = peer
        .egress(&format!("{PATIENT}\ndecision_ttl = \"4s\""))
        .await;
    assert_eq!(outcome(&egress, "translate").await, DELEGATED);
    let offers = |name| {
        peer.requests_to(NEGOTIATE)
            .iter()
            .filter(|offer| String::from_utf8_lossy(offer.body()).contains(name))
            .count()
    };
    // A stall can carry one decision past its end, so any renewal without an expiry will do.
    eventually("a renewal comes before an expiry", async || {
        assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
        let offered = offers("summarize") as f64;
        offered
            > 1.0
                + egress
                    .metric("decision_cache_total", &[("result", "expired")])
                    .await
                + egress
                    .metric("decision_cache_total", &[("result", "miss")])
                    .await
    })
    .await;
    assert_eq!(offers("translate"), 1);
}

#[tokio::test]
async fn a_wait_of_zero_refuses_at_once_and_negotiates_behind_the_refusal() {
    let peer = Peer::start().await;
    let egress = peer.egress("wait = \"0s\"").await;
    let stall = Stall::next(&peer, NEGOTIATE);
    until(&egress, "428 NEGOTIATION_PENDING negotiating").await;
    stall
        .during(async { assert!(peer.dispatches().is_empty()) })
        .await;
    until(&egress, DELEGATED).await;
    assert_eq!(peer.requests_to(NEGOTIATE).len(), 1);
}
