//! What the fence checks, and what the application behind it sees.

use serde_json::json;

use super::{Fence, Stamp, TOKEN, claims, now, verdict};
use crate::support::{
    eventually,
    peer::{DIRECTORY, Key, NEGOTIATE},
    server::{Server, answer, header},
};

#[tokio::test]
async fn the_first_check_that_fails_names_the_refusal() {
    let fence = Fence::start().await;
    let current = fence.stamp().await;
    let [older, newer] = [current.epoch - 1, current.epoch + 1].map(|epoch| Stamp {
        epoch,
        ..current.clone()
    });
    let other_digest = Stamp {
        digest: "d1".to_owned(),
        ..current.clone()
    };
    // The first case of each refusal also fails the later checks that it can.
    let cases = [
        (
            "org-unknown",
            Some(&older),
            "/private",
            "shared",
            "401 unauthenticated",
        ),
        ("org-a", Some(&older), "/private", "waiting", "412 stale"),
        ("org-a", Some(&newer), "/shared", "shared", "412 stale"),
        (
            "org-a",
            Some(&other_digest),
            "/shared",
            "shared",
            "412 stale",
        ),
        ("org-a", None, "/shared", "shared", "412 stale"),
        (
            "org-a",
            Some(&current),
            "/private",
            "withdrawn",
            "403 unrouted",
        ),
        (
            "org-a",
            Some(&current),
            "/summarize",
            "translate",
            "403 unrouted",
        ),
        (
            "org-a",
            Some(&current),
            "/nowhere",
            "shared",
            "403 unrouted",
        ),
        ("org-a", Some(&current), "/private", "private", "403 denied"),
        (
            "org-pending",
            Some(&current),
            "/withdrawn",
            "withdrawn",
            "403 denied",
        ),
        (
            "org-denied",
            Some(&current),
            "/waiting",
            "waiting",
            "403 denied",
        ),
        (
            "org-a",
            Some(&current),
            "/waiting",
            "waiting",
            "428 pending",
        ),
        (
            "org-pending",
            Some(&current),
            "/shared",
            "shared",
            "428 pending",
        ),
    ];
    for case @ (caller, stamp, path, claimed, expected) in cases {
        let call = fence
            .post(path)
            .header("federation-capability", claimed)
            .header("federation-dispatch-id", "task.2");
        let refusal = fence
            .signed(
                caller,
                stamp.into_iter().fold(call, |call, stamp| stamp.on(call)),
            )
            .send()
            .await;
        assert_eq!(verdict(&refusal), expected, "{case:?}");
        assert_eq!(
            [
                refusal.header("federation-dispatch-id"),
                refusal.header("cache-control")
            ],
            ["task.2", "no-store"]
        );
        assert_eq!(
            Stamp::of(&refusal),
            (refusal.code != 401).then(|| current.clone()),
            "{case:?}"
        );
    }
    assert!(fence.service.seen().is_empty());
    assert_eq!(
        fence
            .gate
            .metric(
                "fence_total",
                &[("caller", "org-a"), ("result", "unrouted")]
            )
            .await,
        3.0
    );
    assert_eq!(
        verdict(&fence.dispatch(&current, "shared").send().await),
        "200"
    );
}

#[tokio::test]
async fn an_upstream_that_is_down_is_unavailable_and_the_last_check() {
    let mut fence = Fence::start().await;
    let stamp = fence.stamp().await;
    fence.service = Server::ok().await;
    eventually("the first upstream is gone", async || {
        fence.dispatch(&stamp, "shared").send().await.code == 503
    })
    .await;

    let refusal = fence.dispatch_as("task.1", &stamp, "shared").send().await;
    assert_eq!(
        (
            &*verdict(&refusal),
            refusal.header("federation-dispatch-id")
        ),
        ("503 unavailable", "task.1")
    );
    assert_eq!(
        verdict(&fence.dispatch(&stamp, "waiting").send().await),
        "428 pending"
    );
    assert_eq!(Stamp::of(&refusal), Some(stamp));
}

#[tokio::test]
async fn a_token_must_be_for_us_from_a_known_key_short_lived_and_current() {
    let fence = Fence::start().await;
    let with = |name: &str, value| {
        let mut claims = claims("org-a");
        claims[name] = value;
        fence.key.sign(TOKEN, &claims)
    };
    let now = now();
    let living = |from: i64, to: i64| {
        fence.key.sign(
            TOKEN,
            &json!({ "iss": "org-a", "aud": "org-b", "iat": now + from, "exp": now + to }),
        )
    };
    let cases = [
        ("expired within the skew", living(-305, -5), 200),
        ("early within the skew", living(55, 355), 200),
        ("early", living(120, 420), 401),
        ("expired", living(-365, -65), 401),
        ("too long a life", living(0, 301), 401),
        ("no exp", with("exp", json!(null)), 401),
        ("no iat", with("iat", json!(null)), 401),
        ("aud", with("aud", json!("org-c")), 401),
        ("iss", with("iss", json!("org-c")), 401),
        (
            "typ",
            fence.key.sign("federation-bundle+jwt", &claims("org-a")),
            401,
        ),
        (
            "unknown key",
            Key::new("caller-2").sign(TOKEN, &claims("org-a")),
            401,
        ),
        (
            "signature",
            Key::new("caller-1").sign(TOKEN, &claims("org-a")),
            401,
        ),
        ("not a JWS", "a.b.c".to_owned(), 401),
    ];
    for (case, token, code) in cases {
        // The second time, the token may come from a cache.
        for path in ["/health", DIRECTORY] {
            assert_eq!(
                fence
                    .get(path)
                    .header("federation-caller", &token)
                    .send()
                    .await
                    .code,
                code,
                "{case}"
            );
        }
    }
    for call in [
        fence.get("/health"),
        fence.get(DIRECTORY),
        fence.post(NEGOTIATE),
        fence.post("/summarize"),
    ] {
        assert_eq!(verdict(&call.send().await), "401 unauthenticated");
    }
    assert_eq!(fence.service.seen().len(), 2);
}

#[tokio::test]
async fn the_application_gets_four_federation_headers_and_can_forge_none() {
    let forged = [
        ("federation-refused", "stale"),
        ("federation-outcome", "unknown"),
        ("federation-epoch", "1"),
    ];
    let fence = Fence::before(
        Server::start(move |_| async move { answer(412, &forged, "mine") }).await,
        "",
    )
    .await;
    let stamp = fence.stamp().await;
    let call = fence
        .dispatch_as("task.1", &stamp, "summarize")
        .header("federation-org", "org-z")
        .header("federation-other", "x");
    let reply = call.header("authorization", "Bearer mine").send().await;

    let seen = &fence.service.seen()[0];
    let ours = seen.headers().iter().filter_map(|(name, value)| {
        Some(format!(
            "{}: {}",
            name.as_str().strip_prefix("federation-")?,
            value.to_str().unwrap()
        ))
    });
    let mut ours: Vec<_> = ours.collect();
    ours.sort();
    assert_eq!(
        ours,
        [
            "capability: summarize",
            "dispatch-id: task.1",
            &format!("epoch: {}", stamp.epoch),
            "org: org-a"
        ]
    );
    assert_eq!(
        (header(seen, "authorization"), &seen.body()[..]),
        ("Bearer mine", &b"a task"[..])
    );
    assert_eq!(
        (
            &*verdict(&reply),
            reply.header("federation-outcome"),
            &*reply.text()
        ),
        ("412", "", "mine")
    );
    assert_eq!(
        (Stamp::of(&reply), reply.header("federation-dispatch-id")),
        (Some(stamp), "task.1")
    );
}

#[tokio::test]
async fn an_application_that_gives_no_answer_is_an_unknown_outcome_and_no_refusal() {
    let hangs_up = Server::start(|_| async { Err("no answer".into()) }).await;
    let silent = Server::start(|_| std::future::pending()).await;
    for (service, settings, code) in [
        (hangs_up, "", "502"),
        (silent, "response_timeout = \"1s\"", "504"),
    ] {
        let fence = Fence::before(service, settings).await;
        let reply = fence
            .dispatch(&fence.stamp().await, "summarize")
            .send()
            .await;
        assert_eq!(
            (&*verdict(&reply), reply.header("federation-outcome")),
            (code, "unknown")
        );
        eventually("the application has it once", async || {
            fence.service.seen().len() == 1
        })
        .await;
    }
}
