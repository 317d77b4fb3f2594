//! Sending again what provably did not run.

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::moves::*;
use crate::support::{
    peer::{Peer, dispatch},
    server::{answer, header},
};

#[tokio::test]
async fn a_chunked_body_is_resent_whole_under_the_new_stamp() {
    let peer = Peer::start().await;
    let egress = peer.egress(PATIENT).await;
    until(&egress, DELEGATED).await;
    fence_at_42(&peer);

    let chunks: Vec<_> = (0..50).map(|number| format!("{number:>4096}")).collect();
    let mut stream = BufReader::new(TcpStream::connect(egress.address("egress")).await.unwrap());
    let head =
        "POST /org-b/summarize HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n";
    stream.write_all(head.as_bytes()).await.unwrap();
    for chunk in chunks.iter().chain([&String::new()]) {
        stream
            .write_all(format!("{:x}\r\n{chunk}\r\n", chunk.len()).as_bytes())
            .await
            .unwrap();
    }
    assert_eq!(
        stream.lines().next_line().await.unwrap().unwrap(),
        "HTTP/1.1 200 OK"
    );

    let [_, first, second] = peer.dispatches().try_into().unwrap();
    assert!(second.body() == chunks.concat().as_bytes());
    assert_eq!(header(&second, "federation-epoch"), "42");
    let id = header(&first, "federation-dispatch-id")
        .strip_suffix(".1")
        .unwrap();
    assert_eq!(header(&second, "federation-dispatch-id"), format!("{id}.2"));
}

#[tokio::test]
async fn only_a_body_within_max_replay_body_is_resent() {
    for (size, expected, sent) in [
        (1024, DELEGATED, 3),
        (1025, "428 NEGOTIATION_PENDING body_not_replayable", 2),
    ] {
        let peer = Peer::start().await;
        let egress = peer
            .egress(&format!("{PATIENT}\nmax_replay_body = \"1KiB\""))
            .await;
        until(&egress, DELEGATED).await;
        fence_at_42(&peer);
        assert_eq!(
            dispatch(&egress, "summarize")
                .body(vec![b'x'; size])
                .send()
                .await
                .outcome(),
            expected
        );
        assert_eq!(peer.dispatches().len(), sent);
    }
}

#[tokio::test]
async fn a_refusal_that_echoes_another_id_is_an_ordinary_answer() {
    let peer = Peer::start().await;
    let egress = peer.egress(PATIENT).await;
    on_dispatch(&peer, |request, _| {
        let other_attempt = header(request, "federation-dispatch-id").replace(".1", ".2");
        answer(
            412,
            &[
                ("federation-refused", "stale"),
                ("federation-dispatch-id", &other_attempt),
            ],
            "",
        )
    });
    assert_eq!(outcome(&egress, "summarize").await, "412 DELEGATED");
    assert_eq!(peer.dispatches().len(), 1);
}

#[tokio::test]
async fn a_dispatch_that_times_out_is_unknown_and_never_resent() {
    let peer = Peer::start().await;
    let egress = peer
        .egress(&format!("{PATIENT}\nresponse_timeout = \"2s\""))
        .await;
    until(&egress, DELEGATED).await;
    Stall::next(&peer, "/summarize");
    let reply = dispatch(&egress, "summarize").send().await;
    assert_eq!(
        (reply.code, reply.header("federation-status")),
        (504, "OUTCOME_UNKNOWN")
    );
    assert_eq!(reply.json()["dispatched"], "maybe");
    assert_eq!(peer.dispatches().len(), 2);
}
