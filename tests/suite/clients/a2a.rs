//! A2A requests as agents write them, and refusals as their clients can read them.

use http::Method;
use serde_json::{Value, json};

use crate::support::front::{Front, rpc};

async fn egress_with_an_agent(peers: &str) -> Front {
    let front = Front::egress("").await;
    front.gate.folder.write("agent.token", "let-me-in");
    let agent = format!(
        "[egress.agents.a]\ntoken_file = 'agent.token'\npeers = {peers}\n[egress.peers.org-b]"
    );
    front.gate.edit_config("[egress.peers.org-b]", &agent).await;
    front
}

#[tokio::test]
async fn a_refused_stream_is_one_event_and_0_3_data_is_an_object() {
    let front = egress_with_an_agent("[]").await;
    for (method, is_stream) in [
        ("SendStreamingMessage", true),
        ("SubscribeToTask", true),
        ("message/stream", true),
        ("tasks/resubscribe", true),
        ("SendMessage", false),
        ("message/send", false),
    ] {
        let call = front
            .post("/a2a", rpc(method, json!({})))
            .header("federation-agent-token", "let-me-in");
        let reply = call
            .header("accept", "application/json, text/event-stream")
            .send()
            .await;
        assert_eq!(
            reply.header("content-type") == "text/event-stream",
            is_stream,
            "{method}"
        );
        let text = reply.text();
        let message = if is_stream {
            text.strip_prefix("data: ")
                .unwrap()
                .strip_suffix("\n\n")
                .unwrap()
        } else {
            &text
        };
        let data = serde_json::from_str::<Value>(message).unwrap()["error"]["data"].take();
        let info = if method.contains('/') {
            &data
        } else {
            &data[0]
        };
        assert_eq!(info["reason"], "CAPABILITY_DENIED", "{method}");
    }
}

#[tokio::test]
async fn the_agent_token_header_names_the_agent_and_is_never_forwarded() {
    let front = egress_with_an_agent("['org-b']").await;
    let with = |token| {
        front
            .post("/summarize", "a task")
            .header("federation-agent-token", token)
    };
    assert_eq!(front.fate(with("let-me-in")).await, "dispatched summarize");
    assert!(!format!("{:?}", front.forwarded()).contains("let-me-in"));
    assert_eq!(front.fate(with("wrong")).await, "unknown_agent");
    assert_eq!(
        front
            .fate(with("let-me-in").header("proxy-authorization", "Bearer wrong"))
            .await,
        "unknown_agent"
    );
    assert_eq!(
        front
            .fate(with("let-me-in").header("federation-agent-token", "wrong"))
            .await,
        "unknown_agent"
    );
}

#[tokio::test]
async fn a_route_with_several_capabilities_takes_any_of_them_and_no_other() {
    for front in Front::both().await {
        front
            .gate
            .edit_config(
                "'/a2a'\nprotocol = 'a2a'\ncapability = 'summarize'",
                "'/a2a'\nprotocol = 'a2a'\ncapabilities = ['summarize', 'translate']",
            )
            .await;
        let send = |name: &str| {
            front.post(
                "/a2a",
                rpc("SendMessage", json!({ "metadata": { "capability": name } })),
            )
        };
        for name in ["summarize", "translate"] {
            assert_eq!(
                front.fate(front.claiming(name, send(name))).await,
                format!("dispatched {name}")
            );
        }
        let granted_elsewhere = front
            .fate(front.claiming("prompts/get", send("prompts/get")))
            .await;
        assert_eq!(
            granted_elsewhere,
            if front.is_egress() {
                "not_granted"
            } else {
                "unrouted"
            }
        );
        assert_eq!(
            front
                .fate(send("translate").header("federation-capability", "summarize"))
                .await,
            "header_mismatch"
        );
    }
}

#[tokio::test]
async fn metadata_is_the_agents_own_but_for_an_ambiguous_capability() {
    let crowded: String = (0..1100)
        .map(|number| format!(r#""{number}":0,"#))
        .collect();
    for front in Front::both().await {
        for (metadata, expected) in [
            (
                r#""capability":{"a":1},"Id":1,"id":2"#,
                "dispatched summarize",
            ),
            (r#""capability":7,"Capability":[]"#, "dispatched summarize"),
            (
                &format!(r#"{crowded}"capability":"summarize""#),
                "dispatched summarize",
            ),
            (
                r#""capability":"summarize","capability":"translate""#,
                "colliding_keys",
            ),
            (
                r#""capability":{},"Capability":null,"CAPABILITY":"translate""#,
                "colliding_keys",
            ),
            (r#""Capability":"translate""#, "colliding_keys"),
        ] {
            let body = format!(
                r#"{{"id":1,"method":"SendMessage","params":{{"metadata":{{{metadata}}}}}}}"#
            );
            assert_eq!(
                front
                    .fate(front.claiming("summarize", front.post("/a2a", body)))
                    .await,
                expected,
                "{metadata}"
            );
        }
    }
}

#[tokio::test]
async fn an_encoded_slash_is_forwarded_only_where_it_is_allowed_and_cannot_change_the_route() {
    for front in Front::both().await {
        let get = |path| front.claiming("summarize", front.call(Method::GET, path));
        assert!(
            get("/a2a/tasks/a%2Fb")
                .send()
                .await
                .text()
                .contains("`encoded_slashes`")
        );
        let nested = format!(
            "[[{}.routes]]",
            if front.is_egress() {
                "egress.peers.org-b"
            } else {
                "ingress"
            }
        );
        front.extend_route("/a2a", &format!("capability = 'summarize'\nprotocol = 'a2a'\nencoded_slashes = true\n{nested}\npath = '/a2a/tasks/inner'")).await;
        assert_eq!(front.fate(get("/a2a/tasks/a%2Fb")).await, "passed");
        assert_eq!(front.forwarded()[0].uri().path(), "/a2a/tasks/a%2Fb");
        assert_eq!(
            front
                .fate(get("/a2a/tasks/a%2FpushNotificationConfigs"))
                .await,
            "dispatched summarize"
        );
        for path in [
            "/a2a/tasks/inner%2Fa",
            "/a2a/tasks/..%2F..%2Fmcp",
            "/a2a/tasks/a%2f.",
            "/a2a/a%252Fb",
            "/a2a%2Ftasks",
            "/a2a/a%5Cb",
        ] {
            assert_eq!(front.fate(get(path)).await, "ambiguous_path", "{path}");
        }
    }
}

#[tokio::test]
async fn a_405_says_what_is_allowed() {
    let [egress, ingress] = Front::both().await;
    egress
        .extend_route("/a2a", "methods = ['POST', 'GET']")
        .await;
    for (call, allowed) in [
        (egress.call(Method::PUT, "/a2a"), "POST, GET"),
        (egress.call(Method::PUT, "/mcp"), "GET, POST, DELETE"),
        (ingress.call(Method::PUT, "/mcp"), "GET, POST, DELETE"),
        (
            ingress.call(Method::GET, "/.well-known/federation/negotiate"),
            "POST",
        ),
        (
            ingress.call(Method::POST, "/.well-known/federation/jwks.json"),
            "GET, HEAD",
        ),
    ] {
        let reply = call.send().await;
        assert_eq!((reply.code, reply.header("allow")), (405, allowed));
    }
}
