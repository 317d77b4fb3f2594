//! What other proxies, and clients that take us for one, put in a request.

use http::Method;

use super::{Fence, PLAIN, pinned};
use crate::support::{
    client, eventually,
    front::cause,
    process::BINARY,
    server::{Server, answer, header},
};

#[tokio::test]
async fn another_servers_url_is_refused_and_the_listeners_own_is_taken() {
    const PUBLIC: &str = "public_url = 'https://gate.example'";
    let fence = Fence::start("", &format!("{PUBLIC}\n{PLAIN}")).await;
    let egress = pinned(
        &[BINARY],
        &format!("{PUBLIC}\nallow_anyone = true"),
        &[("billing", &fence.service.url(), "")],
    )
    .await;
    for (gate, role, path) in [
        (&egress, "egress", "/billing/charge"),
        (&fence.gate, "ingress", "/health"),
        (&egress, "admin", "/healthz"),
    ] {
        let (address, port) = (gate.address(role), gate.address(role).port());
        for (origin, is_ours) in [
            ("http://other.example".to_owned(), false),
            (format!("http://other.example:{port}"), false),
            (format!("http://127.0.0.2:{port}"), false),
            ("http://127.0.0.1:9".to_owned(), false),
            ("http://gate.example".to_owned(), false),
            ("https://GATE.example".to_owned(), role != "admin"),
            (format!("http://{address}"), true),
            (format!("http://localhost:{port}"), true),
        ] {
            let before = fence.service.seen().len();
            let call = client::get(address, &format!("{origin}{path}"))
                .header("authorization", "Bearer for-another");
            let reply = call
                .header("federation-caller", fence.key.token("org-a"))
                .send()
                .await;
            assert_eq!(
                reply.code,
                if is_ours { 200 } else { 421 },
                "{role} {origin}"
            );
            assert_eq!(
                fence.service.seen().len() - before,
                usize::from(is_ours && role != "admin")
            );
            assert!(is_ours || role == "admin" || cause(&reply) == "foreign_target");
        }
    }
}

#[tokio::test]
async fn what_our_own_proxies_add_reaches_the_peer_neither_with_a_dispatch_nor_with_a_poll() {
    let names = [
        "x-forwarded-for",
        "x-forwarded-proto",
        "x_forwarded_host",
        "x-forwarded-access-token",
        "forwarded",
        "x-real-ip",
        "true-client-ip",
        "x-auth-request-email",
    ];
    let peer = Server::start(async |request| match *request.method() {
        Method::POST => answer(202, &[("location", "/jobs/1")], ""),
        _ => answer(
            200,
            &[("content-type", "application/json")],
            r#"{"status":"running"}"#,
        ),
    });
    let peer = peer.await;
    let routes = "routes = [{ path = '/', capability = 'work', follow = { poll = '100ms' } }]";
    let egress = pinned(&[BINARY], "", &[("org-b", &peer.url(), routes)]).await;
    let call = client::post(egress.address("egress"), "/org-b/work").header("x-api-key", "ours");
    assert_eq!(
        names
            .iter()
            .fold(call, |call, name| call.header(name, "inside"))
            .send()
            .await
            .code,
        202
    );
    eventually("the task is polled", async || peer.seen().len() > 1).await;
    for request in peer.seen() {
        assert_eq!(
            (
                names.map(|name| header(&request, name)),
                header(&request, "x-api-key")
            ),
            ([""; 8], "ours")
        );
    }
}

#[tokio::test]
async fn the_application_is_told_of_https_only_by_the_public_url() {
    for (setting, claimed, expected) in [
        ("", "https", ""),
        ("public_url = 'https://gate.example'", "http", "https"),
    ] {
        let fence = Fence::start("", &format!("{setting}\n{PLAIN}")).await;
        fence
            .call("org-a", Method::GET, "/health")
            .header("x-forwarded-proto", claimed)
            .send()
            .await;
        assert_eq!(
            header(&fence.service.seen()[0], "x-forwarded-proto"),
            expected
        );
    }
}
