//! Agent cards and redirects, which must not lead a client past the gates.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use http::Method;
use serde_json::{Value, json};

use crate::support::{
    front::{Front, cause, rpc},
    peer::{Peer, dispatch},
    server::answer,
};

const CARD: &str = "/.well-known/agent-card.json";

/// A card as clients should get it from `base`.
fn clean_card(base: &str) -> Value {
    json!({
        "name": "Summarizer", "url": format!("{base}/a2a"), "documentationUrl": "https://docs.example/",
        "supportedInterfaces": [{ "url": format!("{base}/a2a?v=1"), "protocolBinding": "JSONRPC" }],
        "additionalInterfaces": [{ "url": base, "transport": "HTTP+JSON" }],
    })
}

/// The same as a server at `base` sends it: signed, and with interfaces elsewhere.
fn served_card(base: &str) -> Value {
    let mut card = clean_card(base);
    let others = [
        "https://other.example/a2a".to_owned(),
        "other.example:50051".to_owned(),
        format!("{base}@other.example/"),
        format!("{base}0/a2a"),
        format!("{base}/../org-c/a2a"),
    ];
    for list in ["supportedInterfaces", "additionalInterfaces"] {
        card[list]
            .as_array_mut()
            .unwrap()
            .extend(others.iter().map(|url| json!({ "url": url })));
    }
    card["signatures"] = json!([{ "protected": "e30", "signature": "AA" }]);
    card
}

#[tokio::test]
async fn every_url_in_a_card_maps_to_us_or_is_dropped() {
    for front in Front::both().await {
        let plain = served_card(&front.behind.server.url())
            .to_string()
            .into_bytes();
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&plain).unwrap();
        for (encoding, body) in [("gzip", gzip.finish().unwrap()), ("identity", plain)] {
            front.serve(move |_| {
                answer(
                    200,
                    &[("content-encoding", encoding), ("etag", "\"theirs\"")],
                    body.clone(),
                )
            });
            for path in [
                CARD,
                "/a2a/.well-known/agent-card.json",
                "/a2a/extendedAgentCard",
                "/a2a/v1/card",
            ] {
                let reply = front
                    .call(Method::GET, path)
                    .header("range", "bytes=0-99")
                    .send()
                    .await;
                assert_eq!(reply.json(), clean_card(&front.url()), "{encoding} {path}");
                assert_eq!(reply.header("content-length"), reply.body.len().to_string());
                assert_eq!(reply.header("content-encoding"), "");
                assert!(
                    !["", "\"theirs\""].contains(&reply.header("etag")),
                    "{reply:?}"
                );
                assert!(
                    !front
                        .forwarded()
                        .pop()
                        .unwrap()
                        .headers()
                        .contains_key("range")
                );
            }
        }
    }
}

#[tokio::test]
async fn an_extended_card_is_rewritten_inside_its_rpc_response() {
    const ID: &str = r#""id":123456789012345678901234567890"#;
    for front in Front::both().await {
        let body = format!(
            r#"{{"jsonrpc":"2.0",{ID},"result":{}}}"#,
            served_card(&front.behind.server.url())
        );
        front.serve(move |_| answer(200, &[], body.clone()));
        for method in ["GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"] {
            let reply = front.post("/a2a", rpc(method, json!({}))).send().await;
            assert_eq!(reply.json()["result"], clean_card(&front.url()), "{method}");
            assert!(reply.text().contains(ID));
        }
    }
}

#[tokio::test]
async fn a_card_is_rewritten_at_a_path_that_only_some_servers_read_as_a_cards() {
    for front in Front::both().await {
        front
            .extend_route(
                "/a2a",
                "encoded_slashes = true\ncard_path = '/a2a/card.json'",
            )
            .await;
        let body = served_card(&front.behind.server.url()).to_string();
        front.serve(move |_| answer(200, &[], body.clone()));
        for call in [
            front.call(Method::GET, "/a2a/x%2FextendedAgentCard"),
            front.call(Method::GET, "/a2a/tasks/x%2fextendedAgentCard"),
            front.call(Method::GET, "/a2a/v1%2Fcard"),
            front.call(Method::GET, "/a2a/Card.json/"),
            front.post("/lf.a2a.v1.A2AService/GetExtendedAgentCard", "{}"),
        ] {
            assert_eq!(
                front.claiming("summarize", call).send().await.json(),
                clean_card(&front.url())
            );
        }
    }
}

#[tokio::test]
async fn every_header_that_holds_a_url_is_mapped_as_a_location_is() {
    for front in Front::both().await {
        for (name, value) in [
            ("content-location", "BASE/jobs/7"),
            ("azure-asyncoperation", "BASE/jobs/7"),
            ("refresh", "5; url=BASE/jobs/7?a=1"),
            (
                "link",
                r#"<BASE/a,b>; title="x, y", <https://docs.example/>; rel=help, <BASE/2>; rel="next""#,
            ),
        ] {
            let sent = value.replace("BASE", &front.behind.server.url());
            front.serve(move |_| answer(200, &[(name, &sent), (name, &sent)], ""));
            let reply = front.post("/mcp", rpc("ping", json!({}))).send().await;
            let (got, expected) = (
                reply.headers.get_all(name),
                value.replace("BASE", &front.url()),
            );
            assert_eq!(got.iter().collect::<Vec<_>>(), [&expected, &expected]);
        }
    }
}

#[tokio::test]
async fn public_url_replaces_the_listeners_address_and_urls_under_it_are_kept() {
    const SETTING: &str = "public_url = 'https://gate.example/edge/'";
    for front in [Front::egress(SETTING).await, Front::ingress(SETTING).await] {
        let public = format!("https://gate.example/edge{}", front.prefix);
        for base in [front.behind.server.url(), public.clone()] {
            front.serve(move |_| answer(200, &[], served_card(&base).to_string()));
            assert_eq!(
                front.call(Method::GET, CARD).send().await.json(),
                clean_card(&public)
            );
        }
    }
}

#[tokio::test]
async fn a_card_that_cannot_be_rewritten_is_withheld() {
    for front in Front::both().await {
        for (encoding, body) in [
            ("identity", "{\"url\": \"https://other.example\","),
            ("br", "{}"),
            ("gzip", "{}"),
        ] {
            front.serve(move |_| answer(200, &[("content-encoding", encoding)], body));
            let reply = front.call(Method::GET, CARD).send().await;
            assert_eq!(
                (reply.code, &*cause(&reply)),
                (502, "bad_card"),
                "{encoding}"
            );
        }
    }
}

#[tokio::test]
async fn a_location_under_the_servers_url_is_mapped_on_every_kind_of_route_and_not_followed() {
    for front in Front::both().await {
        let (inner, outer) = (front.behind.server.url(), front.url());
        for (sent, expected) in [
            (format!("{inner}/mcp/?a=1"), format!("{outer}/mcp/?a=1")),
            (
                format!("{}/mcp/", inner.trim_start_matches("http:")),
                format!("{outer}/mcp/"),
            ),
            ("/mcp/".to_owned(), format!("{}/mcp/", front.prefix)),
            ("../next".to_owned(), format!("{}/next", front.prefix)),
            (
                "https://login.example/".to_owned(),
                "https://login.example/".to_owned(),
            ),
        ] {
            front.serve(move |_| answer(307, &[("location", &sent)], ""));
            for call in [
                front.claiming("summarize", front.post("/summarize", "a task")),
                front.claiming(
                    "summarize",
                    front.post("/a2a", rpc("SendMessage", json!({}))),
                ),
                front.post("/mcp", rpc("initialize", json!({}))),
                front.call(Method::GET, CARD),
            ] {
                let (before, reply) = (front.forwarded().len(), call.send().await);
                assert_eq!((reply.code, reply.header("location")), (307, &*expected));
                assert_eq!(front.forwarded().len(), before + 1);
            }
        }
    }
}

#[tokio::test]
async fn a_card_as_the_directory_grants_its_skills_but_only_as_advice() {
    for (trust, expected) in [
        ("trust = 'directory'", "200 PROBED"),
        (
            "trust = 'negotiated'\nkeys = 'org-b.jwks.json'",
            "428 NEGOTIATION_PENDING no_policy_epoch",
        ),
    ] {
        let peer = Peer::start().await;
        let card =
            json!({ "skills": [{ "id": "summarize" }, { "id": "no capability has spaces" }] })
                .to_string();
        peer.intercept(move |request, usual| {
            std::future::ready(if request.uri().path() == CARD {
                answer(200, &[], card.clone())
            } else {
                usual
            })
        });
        let directory = format!(
            "directory = '{}{CARD}'\ndirectory_format = 'agent-card'",
            peer.server.url()
        );
        let egress = peer
            .egress(&format!(
                "{trust}\n{directory}\n{}",
                crate::answers::moves::ONE_TRY
            ))
            .await;
        assert_eq!(
            dispatch(&egress, "summarize").send().await.outcome(),
            expected
        );
        assert_eq!(
            dispatch(&egress, "translate").send().await.outcome(),
            "403 CAPABILITY_DENIED not_granted"
        );
    }
}
