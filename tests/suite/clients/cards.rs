//! Cards that name their server in every way but the one that we reach it by.

use http::Method;
use serde_json::{Value, json};

use crate::support::{
    client, eventually,
    front::{Front, rpc},
    process::{Folder, Gate},
    server::{Server, answer},
};

const CARD: &str = "/.well-known/agent-card.json";

fn card(url: &str, binding: &str) -> String {
    json!({ "supportedInterfaces": [{ "url": url, "protocolBinding": binding }] }).to_string()
}

/// What becomes of an interface. Null if it is dropped.
async fn mapped(front: &Front, url: &str, binding: &str) -> Value {
    let card = card(url, binding);
    front.serve(move |_| answer(200, &[], card.clone()));
    front.call(Method::GET, CARD).send().await.json()["supportedInterfaces"][0]["url"].clone()
}

#[tokio::test]
async fn local_and_relative_urls_mean_the_server_that_sent_the_card_and_cannot_leave_it() {
    for front in Front::both().await {
        for (url, path) in [
            ("http://localhost:9999/", "/"),
            ("http://localhost:9999", ""),
            ("http://0.0.0.0:10000/a2a/jsonrpc?v=1", "/a2a/jsonrpc?v=1"),
            ("https://[::]:8443/a2a", "/a2a"),
            (" HTTP://LOCALHOST/a2a ", "/a2a"),
            ("localhost:9999/a2a", "/a2a"),
            ("/a2a", "/a2a"),
            ("a2a/v1", "/a2a/v1"),
        ] {
            assert_eq!(
                mapped(&front, url, "JSONRPC").await,
                format!("{}{path}", front.url()),
                "{url}"
            );
        }
        for url in [
            "http://localhost:9999/../org-c/a2a",
            "/a2a/%2e%2e/%2e%2e/org-c",
            "/a2a%2F..%2F..%2Forg-c",
            "/.\t./org-c",
            "//other.example/a2a",
            "/\\other.example/a2a",
            "http://localhost@other.example/",
            "http://localhost.other.example/",
            "",
        ] {
            assert_eq!(mapped(&front, url, "JSONRPC").await, Value::Null, "{url}");
        }
    }
}

#[tokio::test]
async fn an_alias_is_mapped_in_cards_and_redirects_and_the_warning_names_the_member_and_the_key() {
    for front in Front::both().await {
        assert_eq!(
            mapped(&front, "https://agents.example/eu/a2a", "JSONRPC").await,
            Value::Null
        );
        let is_named = || {
            ["supportedInterfaces[0].url", "`aliases`"]
                .iter()
                .all(|name| front.gate.log().contains(name))
        };
        eventually("the log names both", async || is_named()).await;

        front
            .extend_link("aliases = ['https://agents.example/eu']")
            .await;
        let ours = format!("{}/a2a", front.url());
        for url in [
            "https://agents.example/eu/a2a",
            "http://agents.example/eu/a2a",
        ] {
            assert_eq!(mapped(&front, url, "JSONRPC").await, ours);
        }
        assert_eq!(
            mapped(&front, "https://agents.example/europe/a2a", "JSONRPC").await,
            Value::Null
        );
        front.serve(|_| answer(307, &[("location", "https://agents.example/eu/a2a")], ""));
        assert_eq!(
            front
                .post("/a2a", rpc("GetTask", json!({})))
                .send()
                .await
                .header("location"),
            ours
        );
    }
}

#[tokio::test]
async fn a_grpc_interface_gets_our_address_in_the_form_that_it_had() {
    for front in Front::both().await {
        front
            .extend_link("aliases = ['https://agents.example:50051']")
            .await;
        for url in [
            "localhost:50051",
            "0.0.0.0:50051",
            "[::]:50051",
            "agents.example:50051",
            "dns:///localhost:1",
        ] {
            assert_eq!(
                mapped(&front, url, "GRPC").await,
                front.address.to_string(),
                "{url}"
            );
        }
        assert_eq!(
            mapped(&front, "https://agents.example:50051", "GRPC").await,
            format!("http://{}", front.address)
        );
        assert_eq!(
            mapped(&front, "other.example:50051", "GRPC").await,
            Value::Null
        );

        front
            .gate
            .edit_config("/lf.a2a.v1.A2AService", "/other.Service")
            .await;
        assert_eq!(mapped(&front, "localhost:50051", "GRPC").await, Value::Null);
    }
}

#[tokio::test]
async fn a_grpc_interface_is_dropped_if_our_address_would_lead_to_another_peer() {
    let server =
        Server::start(|_| async { answer(200, &[], card("localhost:50051", "GRPC")) }).await;
    let peer = |name, path| {
        format!(
            "[egress.peers.{name}]\nurl = '{}'\ntrust = 'pinned'\nroutes = [{{ path = '{path}', protocol = 'a2a' }}]\n",
            server.url()
        )
    };
    let config = format!(
        "org = 'org-a'\n[egress]\nlisten = '127.0.0.1:0'\n{}{}",
        peer("org-b", "/"),
        peer("org-c", "/lf.a2a.v1.A2AService")
    );
    let egress = Gate::start(&Folder::new(), "egress", &config).await;
    for (peer, kept) in [("org-b", 0), ("org-c", 1)] {
        let card = client::get(egress.address("egress"), &format!("/{peer}{CARD}"))
            .send()
            .await
            .json();
        assert_eq!(
            card["supportedInterfaces"].as_array().unwrap().len(),
            kept,
            "{peer}"
        );
    }
}

#[tokio::test]
async fn a_card_is_found_under_both_names_and_at_card_path_and_nothing_else_passes_there() {
    for front in Front::both().await {
        front
            .extend_route(
                "/a2a",
                "methods = ['POST']\nendpoints = ['/a2a']\ncard_path = '/agents/card.json'",
            )
            .await;
        front.shut().await;
        front.serve(|_| answer(200, &[], card("http://localhost/a2a", "JSONRPC")));
        for path in [
            "/.well-known/agent.json",
            "/a2a/.well-known/agent.json",
            "/a2a/.well-known/agent-card.json",
            "/agents/card.json",
        ] {
            let url =
                front.call(Method::GET, path).send().await.json()["supportedInterfaces"][0]["url"]
                    .clone();
            assert_eq!(url, format!("{}/a2a", front.url()), "{path}");
            let forwarded = front.forwarded().len();
            let message = rpc("SendMessage", json!({})).to_string();
            assert_eq!(
                front
                    .fate(front.call(Method::GET, path).body(message))
                    .await,
                "unexpected_body"
            );
            front.post(path, rpc("GetTask", json!({}))).send().await;
            front.call(Method::GET, &format!("{path}/run")).send().await;
            assert_eq!(front.forwarded().len(), forwarded, "{path}");
        }
    }
}

#[tokio::test]
async fn an_ingress_route_with_its_own_upstream_sends_only_its_own_requests_there() {
    let (front, other) = (Front::ingress("").await, Server::ok().await);
    front
        .extend_route("/v1/tasks", &format!("upstream = '{}/base'", other.url()))
        .await;
    for path in ["/v1/tasks", "/a2a"] {
        let call = front.claiming("summarize", front.post(path, rpc("SendMessage", json!({}))));
        assert_eq!(call.send().await.code, 200);
    }
    let paths = |seen: Vec<crate::support::server::Seen>| {
        seen.iter()
            .map(|seen| seen.uri().path().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [paths(other.seen()), paths(front.forwarded())],
        [["/base/v1/tasks"], ["/a2a"]]
    );
    front.shut().await;
    assert_eq!(
        front
            .claiming(
                "summarize",
                front.post("/v1/tasks", rpc("SendMessage", json!({})))
            )
            .send()
            .await
            .code,
        412
    );
    assert_eq!(other.seen().len(), 1);
}

#[tokio::test]
async fn a_member_that_differs_from_a_mapped_one_only_in_case_is_dropped() {
    let real = "https://real.example/a2a";
    let card = json!({
        "URL": real,
        "Result": { "url": real },
        "ſupportedInterfaces": [{ "url": real }],
        "supportedInterfaces": [{ "url": "/a2a", "Url": real }],
    });
    for front in Front::both().await {
        let card = card.to_string();
        front.serve(move |_| answer(200, &[], card.clone()));
        let expected =
            json!({ "supportedInterfaces": [{ "url": format!("{}/a2a", front.url()) }] });
        assert_eq!(front.call(Method::GET, CARD).send().await.json(), expected);
    }
}
