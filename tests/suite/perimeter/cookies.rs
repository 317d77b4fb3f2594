//! Cookies whose name or attributes do not fit the URL at which the client reaches their server.

use http::Method;

use super::{Fence, PLAIN, pinned};
use crate::support::{
    client,
    process::{BINARY, Gate},
    server::{Server, answer, header},
};

/// Both peers set the cookie that the request asks for.
async fn two_peers(settings: &str) -> (Server, Gate) {
    let peer = Server::start(async |request| {
        answer(200, &[("set-cookie", header(&request, "wanted"))], "")
    })
    .await;
    let egress = pinned(
        &[BINARY],
        settings,
        &[("org-b", &peer.url(), ""), ("org-c", &peer.url(), "")],
    )
    .await;
    (peer, egress)
}

async fn set(egress: &Gate, cookie: &str) -> String {
    let reply = client::get(egress.address("egress"), "/org-b/login")
        .header("wanted", cookie)
        .send()
        .await;
    reply.header("set-cookie").to_owned()
}

#[tokio::test]
async fn a_host_cookie_reaches_its_peer_again_and_no_other() {
    let (peer, egress) = two_peers("public_url = 'https://gate.example'").await;
    let kept = set(&egress, "__Host-id=7; Secure; Path=/").await;
    assert_eq!(kept, "epochgate~org-b~__Host-id=7; Secure; Path=/org-b");
    assert_eq!(
        set(&egress, "__Secure-id=7; Secure").await,
        "__Secure-id=7; Secure; Path=/org-b"
    );
    let sent = format!("a=1; {}", kept.split(';').next().unwrap());
    for (path, expected) in [("/org-b/work", "a=1; __Host-id=7"), ("/org-c/work", "a=1")] {
        client::get(egress.address("egress"), path)
            .header("cookie", &sent)
            .send()
            .await;
        assert_eq!(header(&peer.seen().pop().unwrap(), "cookie"), expected);
    }
}

#[tokio::test]
async fn a_cookie_does_not_ask_for_tls_from_an_egress_that_has_none() {
    let (_peer, egress) = two_peers("").await;
    for (sent, expected) in [
        (
            "id=7; Secure; SameSite=None; Partitioned; HttpOnly",
            "id=7; HttpOnly; Path=/org-b",
        ),
        (
            "__secure-id=7; secure; SameSite=Lax",
            "epochgate~org-b~__secure-id=7; SameSite=Lax; Path=/org-b",
        ),
        (
            "epochgate~org-c~__Host-id=7",
            "epochgate~org-b~epochgate~org-c~__Host-id=7; Path=/org-b",
        ),
    ] {
        assert_eq!(set(&egress, sent).await, expected);
    }
}

#[tokio::test]
async fn an_ingress_takes_its_upstreams_base_path_off_a_cookie() {
    let service = Server::start(async |request| {
        answer(200, &[("set-cookie", header(&request, "wanted"))], "")
    })
    .await;
    let fence = Fence::before(service, &[BINARY], "", PLAIN).await;
    let url = fence.service.url();
    fence.gate.edit_config(&url, &format!("{url}/base")).await;
    for (path, expected) in [
        ("/base", "/"),
        ("/base/jobs", "/jobs"),
        ("/", "/"),
        ("/based", "/based"),
    ] {
        let call = fence
            .call("org-a", Method::GET, "/health")
            .header("wanted", format!("id=7; Path={path}; Secure"));
        assert_eq!(
            call.send().await.header("set-cookie"),
            format!("id=7; Path={expected}; Secure")
        );
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_keeps_a_host_cookie_and_sends_it_only_to_its_peer() {
    let (peer, egress) = two_peers("").await;
    let urls = ["org-b/login", "org-b/work", "org-c/work"]
        .map(|path| format!("http://{}/{path}", egress.address("egress")));
    let mut curl = tokio::process::Command::new("curl");
    curl.args([
        "-sf",
        "--noproxy",
        "*",
        "--cookie",
        "",
        "-H",
        "wanted: __Host-id=7; Secure; Path=/",
    ])
    .args(urls);
    assert!(curl.status().await.unwrap().success());
    let seen = peer.seen();
    assert_eq!(
        seen.iter()
            .map(|request| header(request, "cookie"))
            .collect::<Vec<_>>(),
        ["", "__Host-id=7", ""]
    );
}
