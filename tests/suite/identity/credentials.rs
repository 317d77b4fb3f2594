//! Credentials that the proxy holds, and the agent's own.

use super::{API_KEY, egress, ingress_and_egress};
use crate::support::{
    client::Call,
    eventually,
    peer::{DIRECTORY, KEYS, NEGOTIATE, Peer, dispatch, is_dispatch},
    process::Gate,
    server::{Seen, Server, answer, header},
};

/// Settings, and the `Authorization`, `X-Api-Key` and `Cookie` that arrive under them.
fn cases() -> Vec<(&'static str, [String; 3])> {
    // A variable that the process inherits wherever the tests run.
    let variable = std::env::var("PATH").unwrap();
    let cases = [
        ("", ["Bearer own", "own-1,own-2", "id=own"]),
        ("forward_authorization = false", ["", "own-1,own-2", ""]),
        (
            "credentials = { prefix = \"Bearer \", file = \"api.secret\" }",
            ["Bearer hush-api", "own-1,own-2", "id=own"],
        ),
        (API_KEY, ["", "hush-api", "id=own"]),
        (
            "credentials.env = \"PATH\"\nforward_authorization = false",
            [variable.trim(), "own-1,own-2", ""],
        ),
    ];
    cases
        .map(|(settings, expected)| (settings, expected.map(str::to_owned)))
        .into()
}

fn with_own_credentials(egress: &Gate) -> Call {
    let call = dispatch(egress, "summarize")
        .header("authorization", "Bearer own")
        .header("cookie", "id=own");
    call.header("x-api-key", "own-1")
        .header("x-api-key", "own-2")
}

fn credentials(request: &Seen) -> [String; 3] {
    ["authorization", "x-api-key", "cookie"].map(|name| {
        request
            .headers()
            .get_all(name)
            .iter()
            .map(|value| value.to_str().unwrap())
            .collect::<Vec<_>>()
            .join(",")
    })
}

#[tokio::test]
async fn a_peer_gets_the_held_credential_in_place_of_the_agents() {
    for (settings, expected) in cases() {
        let peer = Peer::start().await;
        let egress = egress(&peer, settings).await;
        assert_eq!(
            with_own_credentials(&egress).send().await.outcome(),
            "200 DELEGATED"
        );
        assert_eq!(credentials(&peer.dispatches()[0]), expected, "{settings}");
    }
}

#[tokio::test]
async fn an_upstream_gets_the_held_credential_in_place_of_the_callers() {
    for (settings, expected) in cases() {
        let service = Server::ok().await;
        let (_ingress, egress) = ingress_and_egress(&service, settings, |config| config).await;
        assert_eq!(
            with_own_credentials(&egress).send().await.outcome(),
            "200 DELEGATED"
        );
        assert_eq!(credentials(&service.seen()[0]), expected, "{settings}");
        assert_eq!(header(&service.seen()[0], "federation-caller"), "");
    }
}

#[tokio::test]
async fn a_connection_header_cannot_remove_the_credential() {
    let peer = Peer::start().await;
    let egress = egress(&peer, API_KEY).await;
    assert_eq!(
        dispatch(&egress, "summarize")
            .header("connection", "x-api-key")
            .send()
            .await
            .code,
        200
    );
    assert_eq!(header(&peer.dispatches()[0], "x-api-key"), "hush-api");
}

#[tokio::test]
async fn only_documents_on_the_peers_origin_get_the_credential_and_the_caller_token() {
    for is_own in [true, false] {
        let (peer, mirror) = (Peer::start().await, Peer::start().await);
        mirror.script().published = peer.script().published.clone();
        let host = if is_own { &peer } else { &mirror };
        let url = host.server.url();
        let egress = egress(
            &peer,
            &format!("{API_KEY}\nkeys = \"{url}{KEYS}\"\ndirectory = \"{url}{DIRECTORY}\""),
        )
        .await;
        assert_eq!(
            dispatch(&egress, "summarize").send().await.outcome(),
            "200 DELEGATED"
        );
        for (server, path, expected) in [
            (host, DIRECTORY, is_own),
            (host, KEYS, is_own),
            (&peer, NEGOTIATE, true),
        ] {
            let request = &server.requests_to(path)[0];
            let has =
                ["x-api-key", "federation-caller"].map(|name| !header(request, name).is_empty());
            assert_eq!(has, [expected; 2], "{path}, on the peer's origin: {is_own}");
        }
    }
}

#[tokio::test]
async fn no_redirect_is_followed() {
    for (path, code) in [
        ("/summarize", 307),
        (DIRECTORY, 428),
        (NEGOTIATE, 428),
        (KEYS, 428),
    ] {
        let (peer, elsewhere) = (Peer::start().await, Server::ok().await);
        let location = elsewhere.url();
        peer.intercept(move |request, scripted| {
            let moved = answer(307, &[("location", &location)], "");
            async move {
                if request.uri().path() == path {
                    moved
                } else {
                    scripted
                }
            }
        });
        let wait = if code == 307 { "20s" } else { "200ms" };
        let settings = format!(
            "{API_KEY}\nwait = \"{wait}\"\nkeys = \"{}{KEYS}\"",
            peer.server.url()
        );
        let egress = egress(&peer, &settings).await;
        eventually("the redirect is given", async || {
            assert_eq!(
                dispatch(&egress, "summarize").send().await.code,
                code,
                "{path}"
            );
            // A second request shows that the proxy has finished with the first.
            peer.requests_to(path).len() > 1
        })
        .await;
        assert!(elsewhere.seen().is_empty(), "{path}");
        assert_eq!(peer.server.seen().iter().any(is_dispatch), code == 307);
    }
}
