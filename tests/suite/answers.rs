//! What the agent gets for each answer of the peer.

mod holds;
pub mod moves;
mod resends;

use moves::*;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::support::{
    client::Connection,
    peer::{Peer, dispatch},
    server::{Answer, Seen, answer, header},
};

const REJECTED: &str = "428 NEGOTIATION_PENDING peer_rejected";

#[tokio::test]
async fn each_answer_has_its_outcome_and_only_a_rejection_holds_the_pair() {
    type Reply = fn(&Seen) -> Answer;
    // The answer, the outcome, `dispatched`, how often it is sent, and whether the pair is then on hold.
    let cases: [(Reply, &str, &str, usize, bool); 14] = [
        (
            |r| fence(r, 412, "stale", "40"),
            "423 EPOCH_REGRESSION response",
            "no",
            1,
            false,
        ),
        (
            |r| fence(r, 412, "stale", "41"),
            "428 NEGOTIATION_PENDING negotiating",
            "no",
            4,
            true,
        ),
        (|r| fence(r, 428, "pending", "41"), REJECTED, "no", 1, true),
        (
            |r| fence(r, 403, "denied", "41"),
            "403 CAPABILITY_DENIED denied_by_peer",
            "no",
            1,
            true,
        ),
        (
            |r| fence(r, 401, "unauthenticated", "41"),
            "403 CAPABILITY_DENIED unauthenticated",
            "no",
            2,
            true,
        ),
        (
            |r| fence(r, 403, "unrouted", "41"),
            "403 CAPABILITY_DENIED unrouted",
            "no",
            1,
            false,
        ),
        (
            |r| fence(r, 503, "unavailable", "41"),
            "503 PEER_UNREACHABLE",
            "no",
            1,
            false,
        ),
        (
            |_| answer(403, &[], format!("{:>4096}", "policy_mismatch")),
            REJECTED,
            "maybe",
            1,
            true,
        ),
        (
            |_| answer(403, &[], format!("{:>4200}", "policy_mismatch")),
            "403 DELEGATED",
            "",
            1,
            false,
        ),
        (
            |_| answer(200, &[], "done"),
            "200 UNCONFIRMED stamp_missing",
            "",
            1,
            false,
        ),
        (
            |_| Err("hang up".into()),
            "502 OUTCOME_UNKNOWN",
            "maybe",
            1,
            false,
        ),
        (
            |_| answer(502, &[("federation-outcome", "unknown")], ""),
            "502 OUTCOME_UNKNOWN",
            "maybe",
            1,
            false,
        ),
        (
            |_| answer(500, &[], "policy_mismatch"),
            "500 DELEGATED",
            "",
            1,
            false,
        ),
        (|_| answer(429, &[], ""), "429 DELEGATED", "", 1, false),
    ];
    for (reply, expected, dispatched, sent, holds) in cases {
        let peer = Peer::start().await;
        let egress = peer.egress(ONE_TRY).await;
        on_dispatch(&peer, move |request, _| reply(request));
        let got = dispatch(&egress, "summarize").send().await;
        assert!(got.outcome().starts_with(expected), "{expected}: {got:?}");
        assert_eq!(peer.dispatches().len(), sent, "{expected}");
        if !dispatched.is_empty() {
            assert_eq!(got.json()["dispatched"], dispatched, "{expected}");
            assert_eq!(
                (got.header("cache-control"), got.header("retry-after")),
                ("no-store", ""),
                "{expected}"
            );
            assert_eq!(
                got.header("x-should-retry"),
                if got.code == 503 { "" } else { "false" },
                "{expected}"
            );
        }
        on_dispatch(&peer, |_, usual| usual);
        assert_eq!(
            outcome(&egress, "summarize").await,
            if holds { ON_HOLD } else { DELEGATED },
            "{expected}"
        );
        assert_eq!(outcome(&egress, "translate").await, DELEGATED, "{expected}");
    }
}

#[tokio::test]
async fn on_unconfirmed_fail_refuses_a_success_with_another_stamp_or_none() {
    let peer = Peer::start().await;
    let egress = peer
        .egress(&format!("{PATIENT}\non_unconfirmed = \"fail\""))
        .await;
    until(&egress, DELEGATED).await;
    peer.script().digest = "d2".into();
    let changed = dispatch(&egress, "summarize").send().await;
    on_dispatch(&peer, |_, _| answer(200, &[], ""));
    let missing = dispatch(&egress, "summarize").send().await;
    for (reply, reason) in [(changed, "stamp_changed"), (missing, "stamp_missing")] {
        assert_eq!(reply.outcome(), format!("424 UNCONFIRMED {reason}"));
        assert_eq!(
            (&reply.json()["dispatched"], &reply.json()["peer_status"]),
            (&json!("maybe"), &json!(200))
        );
    }
}

#[tokio::test]
async fn a_probe_is_marked_and_a_failed_one_is_a_rejection_that_may_have_run() {
    for code in [403, 408, 409, 412, 421, 428, 429, 500, 503] {
        let peer = Peer::start().await;
        peer.script().claims["state"] = "PENDING".into();
        let egress = peer
            .egress(&format!("{ONE_TRY}\non_advisory = \"probe\""))
            .await;
        assert_eq!(outcome(&egress, "summarize").await, "200 PROBED");
        assert_eq!(header(&peer.dispatches()[0], "federation-probe"), "1");

        on_dispatch(&peer, move |_, _| answer(code, &[("retry-after", "1")], ""));
        let reply = dispatch(&egress, "summarize").send().await;
        assert_eq!(
            reply.outcome(),
            "428 NEGOTIATION_PENDING probe_rejected",
            "{code}"
        );
        assert_eq!(
            (&reply.json()["dispatched"], &reply.json()["peer_status"]),
            (&json!("maybe"), &json!(code))
        );
        assert_eq!(reply.header("retry-after"), "");
        assert_eq!(outcome(&egress, "summarize").await, ON_HOLD);
        assert_eq!(peer.dispatches().len(), 2);
    }
}

#[tokio::test]
async fn a_refusal_is_a_problem_document_on_a_connection_that_stays_open() {
    let peer = Peer::start().await;
    peer.script().claims["policy_epoch"] = "6".into();
    let egress = peer.egress(ONE_TRY).await;
    let mut agent = Connection::open(egress.address("egress")).await;
    for _ in 0..2 {
        let reply = agent
            .send(dispatch(&egress, "summarize").body(vec![b'x'; 500_000]))
            .await;
        assert_eq!(reply.header("content-type"), "application/problem+json");
        let mut problem = reply.json();
        let detail = problem
            .as_object_mut()
            .unwrap()
            .remove("detail")
            .unwrap()
            .to_string();
        assert!(detail.contains('6') && detail.contains('7'), "{detail}");
        let expected = json!({
            "type": "urn:epochgate:negotiation-pending", "title": "NEGOTIATION_PENDING", "status": 428,
            "reason": "policy_epoch_mismatch", "peer": "org-b", "capability": "summarize",
            "dispatched": "no", "dispatch_id": reply.header("federation-dispatch-id"),
            "ready": format!("http://{}/-/ready/org-b/summarize", egress.address("egress")),
        });
        assert_eq!(problem, expected);
        assert_eq!(reply.header("federation-epoch"), "41");
    }

    let mut stream = BufReader::new(TcpStream::connect(egress.address("egress")).await.unwrap());
    stream
        .write_all(b"GET /org-b/summarize HTTP/1.1\r\nhost: localhost\r\n\r\n")
        .await
        .unwrap();
    assert_eq!(
        stream.lines().next_line().await.unwrap().unwrap(),
        "HTTP/1.1 428 NEGOTIATION_PENDING"
    );
}

#[tokio::test]
async fn the_agent_sees_the_sent_stamp_once_whatever_the_peer_echoes() {
    let [epoch, digest] = [
        ("federation-epoch", "41"),
        ("federation-policy-digest", "d1"),
    ];
    let echoes = [
        (vec![epoch, digest], "200 DELEGATED"),
        (vec![("federation-epoch", "041"), digest], "200 DELEGATED"),
        (vec![epoch, epoch, digest], "200 UNCONFIRMED stamp_missing"),
        (
            vec![epoch, digest, ("federation-policy-digest", "d2")],
            "200 UNCONFIRMED stamp_missing",
        ),
        (
            vec![epoch, digest, ("connection", "federation-epoch")],
            "200 UNCONFIRMED stamp_missing",
        ),
        (
            vec![("federation-epoch", "42"), digest],
            "200 UNCONFIRMED stamp_changed",
        ),
    ];
    for (echo, expected) in echoes {
        let peer = Peer::start().await;
        let egress = peer.egress("").await;
        on_dispatch(&peer, move |_, _| answer(200, &echo, "done"));
        let reply = dispatch(&egress, "summarize").send().await;
        assert_eq!(reply.outcome(), expected);
        for (name, value) in [epoch, digest] {
            assert_eq!(
                reply.headers.get_all(name).iter().collect::<Vec<_>>(),
                [value],
                "{reply:?}"
            );
        }
    }
}
