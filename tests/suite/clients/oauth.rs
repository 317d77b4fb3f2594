//! Finding a server's OAuth metadata through us, and holding its OAuth client ourselves.

use http::Method;
use serde_json::json;

use crate::support::{
    client,
    front::{Front, rpc},
    peer::{Peer, dispatch},
    server::{Server, answer, header},
};

const METADATA: &str = "/.well-known/oauth-protected-resource";

async fn challenge(front: &Front, url: &str) -> String {
    let sent = format!(r#"Bearer error="invalid_token", resource_metadata="{url}", scope="a b""#);
    front.serve(move |_| answer(401, &[("www-authenticate", &sent)], ""));
    let reply = front
        .post("/mcp", rpc("initialize", json!({})))
        .send()
        .await;
    reply
        .header("www-authenticate")
        .replace(r#"Bearer error="invalid_token", resource_metadata=""#, "")
        .replace(r#"", scope="a b""#, "")
}

#[tokio::test]
async fn the_challenge_leads_through_us_to_metadata_that_still_names_the_real_server() {
    for front in Front::both().await {
        let (inner, outer) = (front.behind.server.url(), front.url());
        front.shut().await;
        for path in [
            METADATA.to_owned(),
            format!("{METADATA}/mcp"),
            format!("/mcp{METADATA}"),
        ] {
            for named in [&*inner, "http://localhost:9999"] {
                assert_eq!(
                    challenge(&front, &format!("{named}{path}")).await,
                    format!("{outer}{path}")
                );
            }
            let document = json!({ "resource": format!("{inner}/mcp") });
            let served = document.to_string();
            front.serve(move |_| answer(200, &[], served.clone()));
            assert_eq!(front.call(Method::GET, &path).send().await.json(), document);
            assert_eq!(front.forwarded().pop().unwrap().uri().path(), path);
        }
        assert_eq!(
            challenge(&front, "https://login.example/about").await,
            "https://login.example/about"
        );
    }
}

#[tokio::test]
async fn metadata_is_found_from_the_clients_own_url_even_under_a_base_path() {
    let front = Front::egress("").await;
    let inner = front.behind.server.url();
    for base in ["", "/api"] {
        if !base.is_empty() {
            front
                .gate
                .edit_config(&inner, &format!("{inner}{base}"))
                .await;
        }
        let at_the_server = format!("{METADATA}{base}/mcp");
        let challenged = challenge(&front, &format!("{inner}{at_the_server}")).await;
        for path in [
            &format!("{METADATA}/org-b/mcp"),
            challenged
                .strip_prefix(&format!("http://{}", front.address))
                .unwrap(),
        ] {
            assert_eq!(
                client::get(front.address, path)
                    .send()
                    .await
                    .header("federation-status"),
                "PASSED"
            );
            assert!(
                front
                    .forwarded()
                    .iter()
                    .rfind(|seen| seen.uri().path().contains(METADATA))
                    .is_some_and(|seen| seen.uri().path() == at_the_server)
            );
        }
    }
}

#[tokio::test]
async fn the_metadata_paths_carry_no_work_and_lead_nowhere_else() {
    for front in Front::both().await {
        let call = rpc("tools/call", json!({ "name": "summarize" }));
        for path in [
            METADATA.to_owned(),
            format!("{METADATA}/mcp"),
            format!("/mcp{METADATA}"),
        ] {
            front
                .claiming("summarize", front.post(&path, &call))
                .send()
                .await;
            front
                .claiming(
                    "summarize",
                    front.call(Method::GET, &path).body(call.to_string()),
                )
                .send()
                .await;
            front
                .call(Method::GET, &format!("{path}/../../../summarize"))
                .send()
                .await;
        }
        client::get(front.address, &format!("{METADATA}/org-b/../../summarize"))
            .send()
            .await;
        assert!(front.forwarded().is_empty(), "{:?}", front.forwarded());
        if front.is_egress() {
            assert_eq!(
                challenge(
                    &front,
                    &format!("http://gate.example:{}/-/tasks", front.address.port())
                )
                .await,
                ""
            );
        }
    }
}

#[tokio::test]
async fn our_own_client_can_name_the_resource_and_post_its_secret_and_shows_the_endpoints_error() {
    let peer = Peer::start().await;
    let endpoint = Server::start(|request| async move {
        let expected =
            "grant_type=client_credentials&resource=https%3A%2F%2Fb.example%2Fmcp&client_id=me&client_secret=s%263";
        if request.body() == expected && header(&request, "authorization").is_empty() {
            return answer(200, &[], r#"{"access_token":"issued","token_type":"BearerToken"}"#);
        }
        answer(400, &[], r#"{"error":"invalid_target","error_description":"you sent s&3"}"#)
    })
    .await;
    let egress = peer.egress("trust = 'pinned'").await;
    egress.folder.write("secret", "s&3");
    let oauth = format!(
        "oauth = {{ token_url = '{}', client_id = 'me', client_secret_file = 'secret' }}",
        endpoint.url()
    );
    egress
        .edit_config("trust =", &format!("{oauth}\ntrust ="))
        .await;
    let refusal = dispatch(&egress, "summarize").send().await.text();
    assert!(
        refusal.contains("invalid_target; check `oauth.resource`") && !refusal.contains("s&3"),
        "{refusal}"
    );

    egress
        .edit_config(
            "client_id",
            "resource = 'https://b.example/mcp', auth_method = 'client_secret_post', client_id",
        )
        .await;
    assert_eq!(dispatch(&egress, "summarize").send().await.code, 200);
    assert_eq!(
        header(&peer.dispatches()[0], "authorization"),
        "Bearer issued"
    );
}

#[tokio::test]
async fn every_challenge_in_a_header_is_mapped_and_quoted_text_is_left_alone() {
    for front in Front::both().await {
        let sent = r#"DPoP resource_metadata="URL", Bearer error_description="see \", resource_metadata=x" scope=a resource_metadata = URL"#;
        let text = sent.replace("URL", &format!("{}{METADATA}", front.behind.server.url()));
        front.serve(move |_| answer(401, &[("www-authenticate", &text)], ""));
        let reply = front
            .post("/mcp", rpc("initialize", json!({})))
            .send()
            .await;
        let expected = sent
            .replace(" = URL", "=\"URL\"")
            .replace("URL", &format!("{}{METADATA}", front.url()));
        assert_eq!(reply.header("www-authenticate"), expected);
    }
}
