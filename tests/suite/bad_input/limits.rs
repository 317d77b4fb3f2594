//! Slow clients, large requests and the limits on what waits or is kept.

use std::sync::Arc;

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Semaphore,
    time::timeout,
};

use crate::support::{
    PATIENCE, client, eventually,
    orgs::{Extra, Orgs, egress_config},
    peer::{Key, NEGOTIATE, Peer, dispatch},
    process::{Folder, Gate},
    server::{Seen, Server},
};

/// `org-b` negotiates, and `org-c` is the same server as a pinned peer.
async fn egress(peer: &Peer, for_all: &str, for_org_b: &str) -> Gate {
    let (folder, url) = (Folder::with_keys().await, peer.server.url());
    folder.write("org-b.jwks.json", Key::jwks(&peer.script().published));
    let settings = format!(
        "wait = \"60s\"\nfetch_timeout = \"60s\"\nmax_replay_body = \"64KiB\"\n{for_org_b}\n\
         [egress.peers.org-c]\nurl = \"{url}\"\ntrust = \"pinned\"\nmax_replay_body = \"64KiB\"\n\
         routes = [{{ path = \"/other\", capability = \"other\" }}]"
    );
    let config = egress_config(
        &url,
        &Extra {
            peer: &settings,
            top: "max_body = \"64KiB\"",
            ..Extra::default()
        },
    );
    Gate::start(
        &folder,
        "egress",
        &config.replace("[egress]\n", &format!("[egress]\n{for_all}\n")),
    )
    .await
}

/// The peer keeps back its answers to the chosen requests until the semaphore is closed.
fn stall(peer: &Peer, chosen: fn(&Seen) -> bool) -> Arc<Semaphore> {
    let barrier = Arc::new(Semaphore::new(0));
    let shared = Arc::clone(&barrier);
    peer.intercept(move |request, answer| {
        let barrier = Arc::clone(&shared);
        async move {
            if chosen(&request) {
                barrier.acquire().await.unwrap_err();
            }
            answer
        }
    });
    barrier
}

async fn open(egress: &Gate, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(egress.address("egress")).await.unwrap();
    stream.write_all(sent.as_bytes()).await.unwrap();
    stream
}

async fn read_until(stream: &mut TcpStream, end: &str) -> String {
    let mut read = String::new();
    while !read.ends_with(end) {
        read.push(
            timeout(PATIENCE, stream.read_u8())
                .await
                .expect(end)
                .expect(end)
                .into(),
        );
    }
    read
}

#[tokio::test]
async fn a_client_that_stalls_is_cut_off() {
    let peer = Peer::start().await;
    let egress = egress(&peer, "client_timeout = \"1s\"", "").await;
    let cases = [
        ("", ""),
        ("POST /org-b/summarize HTTP/1.1\r\nhost: eg", ""),
        (
            "GET /nobody HTTP/1.1\r\nhost: localhost\r\n\r\n",
            "unknown_peer",
        ),
        (
            "POST /org-b/summarize HTTP/1.1\r\nhost: localhost\r\ncontent-length: 8\r\n\r\nhalf",
            "body_timeout",
        ),
    ];
    join_all(cases.map(async |(sent, reason)| {
        let (mut stream, mut answer) = (open(&egress, sent).await, String::new());
        // Well below the default, so that only the setting can explain it.
        timeout(PATIENCE * 2 / 3, stream.read_to_string(&mut answer))
            .await
            .expect(sent)
            .unwrap();
        assert!(
            answer.contains(reason) && answer.is_empty() == reason.is_empty(),
            "{sent:?}: {answer}"
        );
    }))
    .await;
    assert!(peer.dispatches().is_empty());
}

#[tokio::test]
async fn an_oversized_head_is_refused_with_431() {
    let peer = Peer::start().await;
    let egress = egress(&peer, "", "").await;
    for (size, status) in [(128 << 10, "HTTP/1.1 431"), (8 << 10, "HTTP/1.1 200")] {
        let head = format!(
            "GET /org-b/summarize HTTP/1.1\r\nhost: localhost\r\nx-large: {}\r\n\r\n",
            "x".repeat(size)
        );
        let line = read_until(&mut open(&egress, &head).await, "\r\n").await;
        assert!(line.starts_with(status), "{size}: {line}");
    }
    assert_eq!(peer.dispatches().len(), 1);
}

#[tokio::test]
async fn dispatches_beyond_max_held_are_overloaded_while_others_go_on() {
    const FULL: &str = "503 OVERLOADED too_many_held";
    // The last column is for another capability that must wait too: one capability may take only half of a peer's room.
    let cases = [
        ("", "max_held = 4", 2, "200 DELEGATED"),
        ("", "max_held = 1", 1, FULL),
        ("max_held = 2", "", 2, FULL),
    ];
    for (for_all, for_org_b, room, other_capability) in cases {
        let peer = Peer::start().await;
        let barrier = stall(&peer, |request| {
            request.uri() == NEGOTIATE
                && String::from_utf8_lossy(request.body()).contains("summarize")
        });
        let egress = egress(&peer, for_all, for_org_b).await;
        let mut held: FuturesUnordered<_> = (0..=room)
            .map(|_| dispatch(&egress, "summarize").send())
            .collect();

        let refusal = held.next().await.unwrap();
        assert_eq!(
            (&*refusal.outcome(), &refusal.json()["dispatched"]),
            (FULL, &"no".into())
        );
        assert_eq!(
            dispatch(&egress, "translate").send().await.outcome(),
            other_capability,
            "{for_all}{for_org_b}"
        );
        assert_eq!(
            client::post(egress.address("egress"), "/org-c/other")
                .send()
                .await
                .outcome(),
            "200 FORWARDED"
        );

        barrier.close();
        assert_eq!(
            held.map(|reply| reply.outcome()).collect::<Vec<_>>().await,
            vec!["200 DELEGATED"; room]
        );
        assert_eq!(
            dispatch(&egress, "translate").send().await.outcome(),
            "200 DELEGATED"
        );
    }
}

#[tokio::test]
async fn bodies_beyond_max_buffered_are_overloaded_while_others_go_on() {
    const LIMIT: &str = "max_buffered = \"64KiB\"";
    for (for_all, for_org_b) in [("", LIMIT), (LIMIT, "")] {
        let peer = Peer::start().await;
        let barrier = stall(&peer, |request| request.uri() == "/summarize");
        let egress = egress(&peer, for_all, for_org_b).await;
        let large = |path| {
            client::post(egress.address("egress"), path)
                .body(vec![b'x'; 48 << 10])
                .send()
        };
        let first = tokio::spawn(large("/org-b/summarize"));
        eventually("the first body is kept for a resend", async || {
            !peer.dispatches().is_empty()
        })
        .await;

        assert_eq!(
            large("/org-b/translate").await.outcome(),
            "503 OVERLOADED too_much_buffered"
        );
        assert_eq!(
            dispatch(&egress, "translate").send().await.outcome(),
            "200 DELEGATED"
        );
        if for_all.is_empty() {
            assert_eq!(large("/org-c/other").await.outcome(), "200 FORWARDED");
        }

        barrier.close();
        assert_eq!(first.await.unwrap().outcome(), "200 DELEGATED");
        eventually("the room is free again", async || {
            large("/org-b/translate").await.code == 200
        })
        .await;
    }
}

#[tokio::test]
async fn bodies_stream_both_ways_through_the_gates_and_the_fence() {
    let echo = Server::streaming(async |request: Request<Incoming>| {
        Ok(Response::new(
            request.into_body().map_err(Into::into).boxed_unsync(),
        ))
    });
    let orgs = Orgs::start(
        echo.await,
        Extra {
            peer: "wait = \"20s\"",
            ..Extra::default()
        },
    )
    .await;
    let head =
        "POST /org-b/summarize HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n";
    let mut stream = open(&orgs.egress, head).await;

    // Each chunk is sent only when the one before it has come back.
    for chunk in ["<one>", "<two>", "<end>"] {
        stream
            .write_all(format!("5\r\n{chunk}\r\n").as_bytes())
            .await
            .unwrap();
        read_until(&mut stream, chunk).await;
    }
    stream.write_all(b"0\r\n\r\n").await.unwrap();
    assert_eq!(read_until(&mut stream, "\r\n\r\n").await, "\r\n0\r\n\r\n");
}
