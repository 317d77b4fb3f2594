//! Headers, framing, and the requests that cannot be carried.

use http::Request;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::ends::*;
use crate::support::{client, process::Folder, server::answer};

/// An HTTP/1.1 connection, written by hand.
struct Raw(TcpStream);

impl Raw {
    async fn open(chain: &Chain, role: &str) -> Self {
        let gate = if role == "egress" {
            &chain.egress
        } else {
            &chain.ingress
        };
        Self(TcpStream::connect(gate.address(role)).await.unwrap())
    }

    async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    async fn head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(
                in_time("a head comes", self.0.read_u8())
                    .await
                    .unwrap()
                    .into(),
            );
        }
        head
    }

    async fn until_closed(&mut self) -> String {
        let mut text = String::new();
        in_time("the connection closes", self.0.read_to_string(&mut text))
            .await
            .unwrap();
        text
    }
}

fn expecting(path: &str) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\ncontent-length: 6\r\n\r\n"
    )
}

#[tokio::test]
async fn connection_cannot_name_away_the_headers_that_we_add() {
    let secrets = Folder::new();
    secrets.write("secret", "ours");
    let credentials = format!(
        "credentials = {{ prefix = \"Bearer \", file = {:?} }}",
        secrets.path("secret")
    );
    for (peer, ingress) in [(&*credentials, ""), ("", &*credentials)] {
        let chain = Chain::start(HTTP1, peer, ingress).await;
        let head = summarize()
            .header(
                "connection",
                "authorization, federation-caller, federation-epoch, federation-org, x-hop",
            )
            .header("authorization", "Bearer theirs");
        let request = chain
            .service
            .complete(chain.send(head, whole("")))
            .await
            .request;
        assert_eq!(request.headers()["authorization"], "Bearer ours");
        assert_eq!(request.headers()["federation-org"], "org-a");
    }
}

#[tokio::test]
async fn hop_by_hop_headers_stop_in_both_directions() {
    let chain = Chain::start(HTTP1, "", "").await;
    let stopped = [
        ("connection", "x-hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("proxy-connection", "keep-alive"),
        ("proxy-authorization", "Bearer secret"),
        ("federation-other", "1"),
        ("federation_org", "org-c"),
    ];
    let sent = [&stopped[..], &[("x-kept", "1"), ("x-kept", "2")]].concat();
    let pending = chain.send(
        sent.iter().fold(summarize(), |head, (name, value)| {
            head.header(*name, *value)
        }),
        whole(""),
    );
    let mut exchange = chain.service.next().await;
    exchange.reply(answer(200, &sent, ""));
    for headers in [
        exchange.request.headers(),
        pending.response().await.headers(),
    ] {
        assert!(
            stopped.iter().all(|(name, _)| !headers.contains_key(*name)),
            "{headers:?}"
        );
        assert_eq!(
            headers.get_all("x-kept").iter().collect::<Vec<_>>(),
            ["1", "2"]
        );
    }
}

#[tokio::test]
async fn an_allowed_request_gets_one_100_continue() {
    for version in VERSIONS {
        let chain = Chain::start(version, "", "").await;
        let mut agent = Raw::open(&chain, "egress").await;
        agent.write(&expecting("/org-b/summarize")).await;
        assert_eq!(agent.head().await, "HTTP/1.1 100 Continue\r\n\r\n");
        agent.write("a task").await;
        let mut exchange = chain.service.next().await;
        assert!(!exchange.request.headers().contains_key("expect"));
        assert_eq!(rest(exchange.request.body_mut()).await.unwrap().0, "a task");
        exchange.reply(answer(200, &[], ""));
        assert!(agent.head().await.starts_with("HTTP/1.1 200 "));
    }
}

#[tokio::test]
async fn a_refused_request_gets_no_100_continue_and_its_connection_closes() {
    let chain = Chain::start(HTTP1, "require = { data_residency = \"ch\" }", "").await;
    for (role, path, code) in [
        ("egress", "/org-b/unrouted", 404),
        ("egress", "/org-b/summarize", 403),
        ("ingress", "/summarize", 401),
    ] {
        let mut client = Raw::open(&chain, role).await;
        client.write(&expecting(path)).await;
        let head = client.head().await;
        assert!(
            head.starts_with(&format!("HTTP/1.1 {code} ")) && head.contains("connection: close"),
            "{head}"
        );
        client.write("a task").await;
        assert!(
            !client.until_closed().await.contains("HTTP/1.1"),
            "the late body is not read as a request"
        );
    }
    assert!(chain.service.has_no_more().await);
}

#[tokio::test]
async fn answers_without_a_body_keep_their_headers_and_the_connection() {
    for version in VERSIONS {
        let chain = Chain::start(version, "", "").await;
        let mut agent = Raw::open(&chain, "egress").await;
        for (method, code, (name, value)) in [
            ("HEAD", 200, ("content-length", "1234")),
            ("POST", 204, ("etag", "\"v1\"")),
            ("GET", 304, ("etag", "\"v1\"")),
            ("GET", 200, ("content-length", "0")),
        ] {
            agent
                .write(&format!(
                    "{method} /org-b/summarize HTTP/1.1\r\nhost: localhost\r\n\r\n"
                ))
                .await;
            let mut exchange = chain.service.next().await;
            assert!(!exchange.request.headers().contains_key("transfer-encoding"));
            exchange.reply(answer(code, &[(name, value)], ""));
            let head = agent.head().await;
            assert!(
                head.starts_with(&format!("HTTP/1.1 {code} ")),
                "{version:?} {head}"
            );
            assert!(
                head.contains(&format!("{name}: {value}\r\n")) && !head.contains("chunked"),
                "{version:?} {head}"
            );
        }
    }
}

#[tokio::test]
async fn a_get_keeps_its_chunked_body() {
    for version in VERSIONS {
        let chain = Chain::start(version, "", "").await;
        let mut agent = Raw::open(&chain, "egress").await;
        let head = "GET /org-b/summarize HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n";
        agent
            .write(&format!("{head}2\r\na \r\n5\r\nquery\r\n0\r\n\r\n"))
            .await;
        assert_eq!(
            rest(chain.service.next().await.request.body_mut())
                .await
                .unwrap()
                .0,
            "a query",
            "{version:?}"
        );
    }
}

#[tokio::test]
async fn tunnels_and_upgrades_are_refused_with_a_reason() {
    let chain = Chain::start(HTTP1, "", "").await;
    let target = chain.service.url.trim_start_matches("http://");
    for (gate, role, path) in [
        (&chain.egress, "egress", "/org-b/summarize"),
        (&chain.ingress, "ingress", "/summarize"),
    ] {
        let address = gate.address(role);
        let tunnel = client::call(http::Method::CONNECT, address, target);
        let upgrade = client::get(address, path)
            .header("connection", "upgrade")
            .header("upgrade", "websocket");
        for (call, code, reason) in [
            (tunnel, 405, "connect_unsupported"),
            (upgrade, 400, "upgrade_unsupported"),
        ] {
            let reply = call.send().await;
            assert!(
                reply.code == code && reply.text().contains(reason),
                "{role}: {reply:?}"
            );
        }
    }
    assert!(chain.service.has_no_more().await);
}

#[tokio::test]
async fn an_offer_of_h2c_is_ignored() {
    let chain = Chain::start(HTTP1, "", "").await;
    let head = Request::get("/org-b/summarize")
        .header("connection", "upgrade")
        .header("upgrade", "h2c");
    let request = chain
        .service
        .complete(chain.send(head, whole("")))
        .await
        .request;
    assert!(!request.headers().contains_key("upgrade"));
}
