//! A browser on the same machine can reach what listens on loopback.

use super::pinned;
use crate::support::{client, process::BINARY, server::Server};

#[tokio::test]
async fn a_web_page_can_call_neither_the_egress_nor_the_admin_listener() {
    let peer = Server::ok().await;
    let egress = pinned(
        &[BINARY],
        "hosts = ['ours.internal']",
        &[("org-b", &peer.url(), "")],
    )
    .await;
    egress
        .edit_config(
            "admin.listen",
            "admin.hosts = ['ours.internal']\nadmin.listen",
        )
        .await;
    for (host, name, value, ours) in [
        ("attacker.example:8080", "accept", "*/*", false),
        ("localhost.attacker.example", "accept", "*/*", false),
        ("127.0.0.1", "origin", "https://attacker.example", false),
        ("127.0.0.1", "origin", "http://203.0.113.5:8080", false),
        ("127.0.0.1", "origin", "null", false),
        ("127.0.0.1", "sec-fetch-site", "cross-site", false),
        ("[::1]:8080", "accept", "*/*", true),
        ("LocalHost:8080", "origin", "http://localhost:3000", true),
        ("ours.internal", "origin", "http://ours.internal", true),
    ] {
        let (before, expected) = (peer.seen().len(), if ours { 200 } else { 403 });
        for (role, path) in [("egress", "/org-b/work"), ("admin", "/readyz")] {
            let reply = client::get(egress.address(role), path)
                .host(host)
                .header(name, value)
                .send()
                .await;
            assert_eq!(
                (reply.code, reply.text().contains("foreign_origin")),
                (expected, !ours),
                "{role}: {host} {value}"
            );
        }
        assert_eq!(peer.seen().len() - before, usize::from(ours));
    }
}

#[tokio::test]
async fn an_egress_that_does_not_rely_on_loopback_or_has_that_public_url_takes_the_name() {
    let peer = Server::ok().await;
    for settings in [
        "allow_anyone = true",
        "agents.planner = { token_file = 'agent.token', peers = ['org-b'] }",
        "public_url = 'https://egress.example'",
    ] {
        let egress = pinned(&[BINARY], settings, &[("org-b", &peer.url(), "")]).await;
        let call = client::post(egress.address("egress"), "/org-b/work").host("egress.example");
        assert_eq!(
            call.header("proxy-authorization", "Bearer let-me-in")
                .send()
                .await
                .code,
            200,
            "{settings}"
        );
    }
}
