//! Secrets stay out of everything that the proxy writes.

use base64::prelude::*;

use super::{API_KEY, egress_with, oauth_settings};
use crate::support::{
    client, eventually,
    orgs::{Extra, egress_config, ingress_config},
    peer::{DIRECTORY, NEGOTIATE, Peer, dispatch},
    process::{Folder, Gate},
    server::{Answer, Seen, Server, answer, header},
};

const VERBOSE: &str = "log.level = \"debug\"\naudit = { path = \"-\", dispatches = true }";
const AGENT: &str = "[egress.agents.planner]\ntoken_file = \"planner.secret\"\npeers = [\"org-b\"]";

/// An error page that quotes the request's credentials first, since quoted text is cut short.
fn echo(request: &Seen) -> Answer {
    let quoted = ["x-api-key", "authorization", "federation-caller"]
        .map(|name| header(request, name))
        .join(" ");
    answer(
        500,
        &[],
        serde_json::json!({ "detail": quoted }).to_string(),
    )
}

/// The log, audit log, metrics and status, once the audit log has `records` lines.
async fn output(gate: &Gate, records: usize) -> String {
    let audit = || gate.folder.read(&format!("{}.out", gate.name));
    eventually("the audit log is written", async || {
        audit().lines().count() >= records
    })
    .await;
    let (json, text) = (
        gate.status().await.to_string(),
        gate.command(&["status"]).await.stdout,
    );
    [gate.log(), audit(), gate.metrics().await, json, text].join("\n")
}

fn assert_clean(text: &str, peer: &Peer) {
    let seen = peer.server.seen();
    let tokens = seen
        .iter()
        .filter_map(|request| Some(header(request, "federation-caller").rsplit_once('.')?.1));
    let basic = BASE64_STANDARD.encode("org%20a:hush-client");
    for secret in tokens.chain(["hush", &basic]) {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
}

#[tokio::test]
async fn an_egress_shows_no_secret_even_when_servers_echo_them() {
    let issuing =
        Server::start(async |_| answer(200, &[], r#"{"access_token": "hush-token"}"#)).await;
    let echoing = Server::start(async |request| echo(&request)).await;
    for (credential, failing, code) in [
        (API_KEY.to_owned(), "", 200),
        (API_KEY.to_owned(), DIRECTORY, 428),
        (oauth_settings(&issuing), "", 200),
        (oauth_settings(&issuing), NEGOTIATE, 428),
        (oauth_settings(&echoing), "", 428),
        (oauth_settings(&echoing) + "trust = \"pinned\"", "", 503),
    ] {
        let peer = Peer::start().await;
        peer.intercept(move |request, scripted| async move {
            if request.uri().path() == failing {
                echo(&request)
            } else {
                scripted
            }
        });
        let wait = if code == 428 { "500ms" } else { "20s" };
        let egress = egress_with(
            &peer,
            VERBOSE,
            &format!("wait = \"{wait}\"\n{credential}\n{AGENT}"),
        )
        .await;
        let mut replies = String::new();
        for (token, code) in [("hush-planner", code), ("hush-wrong", 401)] {
            let call = dispatch(&egress, "summarize")
                .header("proxy-authorization", format!("Bearer {token}"));
            let reply = call
                .header("authorization", "Bearer hush-own")
                .header("cookie", "hush=1")
                .send()
                .await;
            assert_eq!(reply.code, code, "{credential} {failing}");
            replies += &format!("{reply:?}");
        }
        assert_clean(&(output(&egress, 2).await + &replies), &peer);
    }
}

#[tokio::test]
async fn an_ingress_shows_no_secret_and_no_caller_token() {
    let (peer, service) = (Peer::start().await, Server::ok().await);
    let egress = egress_with(&peer, "", "").await;
    assert_eq!(dispatch(&egress, "summarize").send().await.code, 200);
    let token = header(&peer.dispatches()[0], "federation-caller").to_owned();

    let settings = format!("{API_KEY}\n[[ingress.routes]]\npath = \"/health\"\ngated = false");
    let config = ingress_config(
        &service.url(),
        &Extra {
            ingress: &settings,
            top: VERBOSE,
            peer: "",
        },
    );
    let ingress = Gate::start(&egress.folder, "ingress", &config).await;
    let mut replies = String::new();
    for (token, path, refused) in [
        (&*token, "/health", ""),
        (&token, "/summarize", "stale"),
        (&format!("{token}AA"), "/summarize", "unauthenticated"),
        ("hush-wrong", "/summarize", "unauthenticated"),
    ] {
        let call = client::post(ingress.address("ingress"), path)
            .header("federation-capability", "summarize");
        let reply = call
            .header("federation-caller", token)
            .header("authorization", "hush-own")
            .send()
            .await;
        assert_eq!(reply.header("federation-refused"), refused);
        replies += &format!("{reply:?}");
    }
    assert_clean(&(output(&ingress, 3).await + &replies), &peer);
}

#[tokio::test]
async fn of_a_peers_url_only_the_origin_is_shown() {
    let (server, folder) = (
        Server::start(async |_| answer(404, &[], "")).await,
        Folder::with_keys().await,
    );
    let url = format!("{}/s/hush-key/v1", server.url());
    let config = egress_config(
        &url,
        &Extra {
            top: VERBOSE,
            peer: "wait = '300ms'",
            ..Extra::default()
        },
    );
    let config = config.replace("\"org-b.jwks.json\"", &format!("'{url}/jwks.json'"));
    let egress = Gate::start(&folder, "egress", &config).await;
    let mut shown = String::new();
    eventually("the refusal gives the cause", async || {
        shown = dispatch(&egress, "summarize").send().await.text();
        shown.contains("404")
    })
    .await;
    assert!(shown.contains(&server.url()), "{shown}");
    shown += &output(&egress, 1).await;
    for command in [
        &["history"][..],
        &["check", "--connect"],
        &["explain", "org-b", "summarize"],
        &["conform", "org-b"],
    ] {
        let output = egress.command(command).await;
        shown += &(output.stdout + &output.stderr);
    }
    assert!(!shown.contains("hush"), "{shown}");
    assert!(
        server
            .seen()
            .iter()
            .all(|request| request.uri().path().starts_with("/s/hush-key/v1/"))
    );
}

#[tokio::test]
async fn a_relative_link_is_not_filled_in_with_a_part_of_the_peers_url() {
    let links = [
        ("location", "../other"),
        ("link", "<../other>; rel=next"),
        ("content-location", "summary"),
    ];
    let (server, folder) = (
        Server::start(move |_| async move { answer(200, &links, "") }).await,
        Folder::with_keys().await,
    );
    let config = egress_config(&format!("{}/hush-key/v1", server.url()), &Extra::default());
    let egress = Gate::start(
        &folder,
        "egress",
        &config.replace("keys = \"org-b.jwks.json\"", "trust = 'pinned'"),
    )
    .await;
    let reply = dispatch(&egress, "summarize").send().await;
    assert_eq!(
        links.map(|(name, _)| reply.header(name)),
        ["", "", "/org-b/summary"]
    );
}
