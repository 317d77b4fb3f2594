//! gRPC: routed and gated by its path, and refused in its own form.

use http::{Request, Response, request::Builder};
use http_body::Body as _;
use hyper::body::Incoming;

use super::ends::*;
use crate::support::{
    eventually,
    process::{Folder, Gate},
    server::answer,
};

const MESSAGE: &str = "\0\0\0\0\x02hi";
const GRPC: (&str, &str) = ("content-type", "application/grpc");

fn grpc(path: &str) -> Builder {
    Request::post(path)
        .header(GRPC.0, "application/grpc+proto")
        .header("te", "trailers")
}

/// The status of a trailers-only response.
fn status(response: &Response<Incoming>) -> &str {
    assert!(
        response.status() == 200 && response.body().is_end_stream(),
        "{response:?}"
    );
    assert_eq!(response.headers()[GRPC.0], GRPC.1);
    response.headers()["grpc-status"].to_str().unwrap()
}

/// `http_version` is left alone, and `Summarize` is the only method with a route.
async fn chain() -> Chain {
    let route = "path = \"/docs.Reader/Summarize\"\ncapability = \"summarize\"";
    let peer = format!(
        "backoff_min = \"10m\"\nbackoff_max = \"10m\"\n[[egress.peers.org-b.routes]]\n{route}"
    );
    Chain::with(HTTP2, &peer, &format!("[[ingress.routes]]\n{route}")).await
}

#[tokio::test]
async fn messages_and_the_status_reach_the_client() {
    let chain = chain().await;
    let pending = chain.send(grpc("/docs.Reader/Summarize"), whole(MESSAGE));
    let mut exchange = chain.service.next().await;
    assert_eq!(exchange.request.version(), HTTP2);
    assert_eq!(exchange.request.headers()["te"], "trailers");
    assert_eq!(
        exchange.request.headers()["federation-capability"],
        "summarize"
    );
    assert_eq!(rest(exchange.request.body_mut()).await.unwrap().0, MESSAGE);
    let feed = exchange.stream(&[GRPC]);
    feed.send(MESSAGE);
    feed.send(MESSAGE);
    feed.end_with(&[("grpc-status", "10")]);
    let (text, trailers) = rest(pending.response().await.body_mut()).await.unwrap();
    assert_eq!(
        (text, trailers["grpc-status"].to_str().unwrap()),
        (MESSAGE.repeat(2), "10")
    );
}

#[tokio::test]
async fn the_services_trailers_only_answer_stays_trailers_only() {
    let chain = chain().await;
    let pending = chain.send(grpc("/docs.Reader/Summarize"), whole(MESSAGE));
    let mut exchange = chain.service.next().await;
    exchange.reply(answer(200, &[GRPC, ("grpc-status", "5")], ""));
    assert_eq!(status(&pending.response().await), "5");
}

#[tokio::test]
async fn a_refusal_is_trailers_only_and_does_not_wait_for_the_clients_stream() {
    let pending = ("state = \"CONVERGED\" # summarize", "state = \"PENDING\"");
    let denied = (pending.0, "state = \"DENIED\"");
    for (change, method, expected) in [
        (pending, "Summarize", "9"),
        (denied, "Summarize", "7"),
        (denied, "Erase", "12"),
    ] {
        let chain = chain().await;
        chain.ingress.edit_config(change.0, change.1).await;
        let (_still_open, body) = fed();
        let response = chain
            .send(grpc(&format!("/docs.Reader/{method}")), body)
            .response()
            .await;
        assert_eq!(status(&response), expected, "{response:?}");
        assert_eq!(response.headers()["grpc-retry-pushback-ms"], "-1");
        assert!(
            response.headers()["grpc-message"]
                .as_bytes()
                .starts_with(response.headers()["federation-status"].as_bytes())
        );
        assert!(chain.service.has_no_more().await);
    }
}

#[tokio::test]
async fn an_unreachable_peer_is_unavailable_and_may_be_retried() {
    let mut chain = chain().await;
    let call = |chain: &Chain| chain.send(grpc("/docs.Reader/Summarize"), whole(""));
    chain.service.complete(call(&chain)).await;
    chain.ingress.kill();
    // The first call may still meet the old connection.
    eventually("the peer is unavailable", async || {
        let response = call(&chain).response().await;
        status(&response) == "14" && !response.headers().contains_key("grpc-retry-pushback-ms")
    })
    .await;
}

#[tokio::test]
async fn the_peer_is_named_by_a_prefix_by_metadata_or_by_its_service() {
    let (b, c) = (Service::start(None).await, Service::start(None).await);
    let peer = |name, service: &Service, own| {
        format!(
            "[egress.peers.{name}]\nurl = \"{}\"\ntrust = \"pinned\"\n\
             routes = [{{ path = \"/shared.S\", capability = \"s\" }}, {{ path = \"{own}\", capability = \"own\" }}]\n",
            service.url
        )
    };
    let peers = peer("org-b", &b, "/b.S") + &peer("org-c", &c, "/c.S/M");
    let config = format!("org = \"org-a\"\negress.listen = \"127.0.0.1:0\"\n{peers}");
    let egress = Gate::start(&Folder::new(), "egress", &config).await;
    let cases = [
        ("/org-c/shared.S/M", None, Some((&c, "/shared.S/M"))),
        ("/b.S/M", None, Some((&b, "/b.S/M"))),
        ("/c.S/M", None, Some((&c, "/c.S/M"))),
        ("/shared.S/M", Some("org-b"), Some((&b, "/shared.S/M"))),
        ("/shared.S/M", Some("org-c"), Some((&c, "/shared.S/M"))),
        ("/shared.S/M", None, None),
        ("/b.S/M", Some("org-c"), None),
        ("/b.S/M", Some("org-d"), None),
        ("/b.S/M", Some("org-b, org-c"), None),
    ];
    for (path, named, expected) in cases {
        let head = named.iter().fold(grpc(path), |head, name| {
            head.header("federation-peer", *name)
        });
        let pending = send(egress.address("egress"), HTTP2, head, whole(""));
        if let Some((service, path)) = expected {
            let request = service.complete(pending).await.request;
            assert_eq!(request.uri().path(), path);
            assert!(!request.headers().contains_key("federation-peer"));
        } else {
            assert_eq!(status(&pending.response().await), "12", "{path} {named:?}");
        }
    }
    let plain = send(
        egress.address("egress"),
        HTTP2,
        Request::post("/b.S/M"),
        whole(""),
    )
    .response()
    .await;
    assert_eq!(outcome(&plain), "404 BAD_REQUEST unknown_peer");
}
