//! Directory reads that wait, at both ends.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::{
    answers::moves::{DELEGATED, outcome},
    support::{
        chain::{admin, ready},
        client, eventually,
        orgs::{Extra, ingress_config},
        peer::{DIRECTORY, Key, NEGOTIATE, Peer},
        process::{Folder, Gate},
        server::header,
    },
};

#[tokio::test]
async fn an_ingress_holds_a_read_until_a_change_its_time_or_a_drain_and_only_so_many() {
    let (folder, key) = (Folder::with_keys().await, Key::new("caller"));
    folder.write("org-a.jwks.json", Key::jwks(std::slice::from_ref(&key)));
    let mut ingress = Gate::start(
        &folder,
        "ingress",
        &ingress_config("http://127.0.0.1:1", &Extra::default()),
    )
    .await;
    let address = ingress.address("ingress");
    let read = |tag: &str, prefer: &str| {
        let call = client::get(address, DIRECTORY).header("federation-caller", key.token("org-a"));
        call.header("if-none-match", tag)
            .header("prefer", prefer)
            .send()
    };
    let first = read("\"none\"", "wait=25").await;
    assert!(first.json()["capabilities"][0].get("state").is_none());
    let timed_out = read(
        &format!("W/{}", first.header("etag")),
        "respond-async, Wait = 1",
    )
    .await;
    assert_eq!(
        (timed_out.code, timed_out.header("preference-applied")),
        (304, "wait=1")
    );
    assert_eq!(
        read(first.header("etag"), "wait=soon")
            .await
            .header("preference-applied"),
        ""
    );

    let (bumped, epoch) = tokio::join!(read(first.header("etag"), "wait=25"), ingress.bump());
    assert_eq!(
        (bumped.code, bumped.header("federation-epoch"), &bumped.body),
        (200, &*epoch.to_string(), &first.body)
    );
    let pause = admin(
        &ingress,
        "/pause",
        r#"{"capability": "summarize", "reason": "audit"}"#,
    );
    let (paused, _) = tokio::join!(read(bumped.header("etag"), "wait=25"), pause);
    let entry = &paused.json()["capabilities"][0];
    assert_eq!([&entry["status"], &entry["state"]], ["granted", "PENDING"]);

    let mut held: tokio::task::JoinSet<_> = (0..65)
        .map(|_| read(paused.header("etag"), "wait=99999"))
        .collect();
    let too_many = held.join_next().await.unwrap().unwrap();
    assert_eq!(
        (too_many.code, too_many.header("preference-applied")),
        (304, "")
    );
    ingress.signal("TERM");
    assert!(
        held.join_all()
            .await
            .iter()
            .all(|reply| reply.code == 304 && reply.header("preference-applied") == "wait=60")
    );
    assert!(ingress.exits_cleanly().await);
}

#[tokio::test]
async fn a_peer_that_answers_a_waiting_read_at_once_never_or_with_a_new_tag_causes_no_storm() {
    let cases = ["ignores it", "at once", "never", "a new tag", "an error"].map(async |manner| {
        let (peer, tags) = (Peer::start().await, AtomicU64::new(0));
        peer.script().claims["state"] = "PENDING".into();
        peer.intercept(move |request, mut answer| {
            let waits = !header(&request, "prefer").is_empty();
            if let (DIRECTORY, Ok(answer)) = (request.uri().path(), &mut answer) {
                let tag = tags.fetch_add((manner == "a new tag").into(), SeqCst);
                answer
                    .headers_mut()
                    .insert("etag", format!("\"{tag}\"").parse().unwrap());
                if waits && manner != "ignores it" {
                    answer
                        .headers_mut()
                        .insert("preference-applied", "wait=25".parse().unwrap());
                }
                match manner {
                    "ignores it" | "at once" if waits => {
                        *answer.status_mut() = http::StatusCode::NOT_MODIFIED
                    }
                    "an error" if waits => *answer.status_mut() = http::StatusCode::BAD_GATEWAY,
                    _ => {}
                }
            }
            async move {
                if waits && manner == "never" {
                    std::future::pending().await
                } else {
                    answer
                }
            }
        });
        let egress = peer.egress("").await;
        let begun = std::time::Instant::now();
        assert_eq!(ready(&egress, "org-b/summarize?wait=4s").await.code, 428);
        let watches = peer
            .requests_to(DIRECTORY)
            .iter()
            .filter(|read| !header(read, "prefer").is_empty())
            .count();
        let most = if matches!(manner, "ignores it" | "never") {
            1
        } else {
            3 + begun.elapsed().as_secs() as usize
        };
        assert!((1..=most).contains(&watches), "{manner}: {watches}");
        let all = peer.server.seen().len() as u64;
        assert!(all <= 10 + 5 * begun.elapsed().as_secs(), "{manner}: {all}");

        peer.script().claims["state"] = "CONVERGED".into();
        peer.script().directory["capabilities"][1]["name"] = "other".into();
        eventually("an ordinary read is not held up", async || {
            outcome(&egress, "translate").await.starts_with("403")
        })
        .await;
    });
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn a_directory_s_stamp_starts_a_negotiation_and_moves_no_floor() {
    let peer = Peer::start().await;
    let egress = peer.egress("directory_refresh = '250ms'").await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    for (epoch, offers) in [("1", 1), ("999999", 2)] {
        peer.intercept(async move |request, mut answer| {
            if let (DIRECTORY, Ok(answer)) = (request.uri().path(), &mut answer) {
                answer
                    .headers_mut()
                    .insert("federation-epoch", epoch.parse().unwrap());
                answer
                    .headers_mut()
                    .insert("federation-policy-digest", "d1".parse().unwrap());
            }
            answer
        });
        for _ in 0..2 {
            let reads = peer.requests_to(DIRECTORY).len();
            eventually("it is read", async || {
                peer.requests_to(DIRECTORY).len() > reads + 1
            })
            .await;
            assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
        }
        assert_eq!(
            (
                peer.requests_to(NEGOTIATE).len(),
                egress.metric("peer_epoch", &[]).await
            ),
            (offers, 41.0)
        );
    }
}
