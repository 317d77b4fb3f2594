//! MCP routes, with requests written out in full, on an egress and an ingress alike.

mod refusals;
mod unreadable;
mod uploads;

use http::Method;
use serde_json::{Value, json};

use crate::support::{
    front::{Front, rpc},
    server::{answer, header},
};

fn tool(name: &str) -> Value {
    rpc("tools/call", json!({ "name": name, "arguments": {} }))
}

#[tokio::test]
async fn handshakes_lists_and_cancellations_pass_while_dispatches_are_stopped() {
    let methods = "initialize server/discover ping tools/list prompts/list resources/list resources/templates/list \
        notifications/initialized notifications/cancelled logging/setLevel resources/subscribe resources/unsubscribe \
        events/subscribe events/unsubscribe \
        subscriptions/listen tasks/get tasks/result tasks/list tasks/cancel";
    let replies = [
        json!({ "id": 1, "result": {} }),
        json!({ "id": 1, "error": { "code": -1, "message": "no" } }),
    ];
    for front in Front::both().await {
        front.shut().await;
        for path in ["/mcp", "/narrow", "/shared"] {
            for body in methods
                .split(' ')
                .map(|method| rpc(method, json!({})))
                .chain(replies.clone())
            {
                assert_eq!(
                    front.fate(front.post(path, &body)).await,
                    "passed",
                    "{path} {body}"
                );
            }
            for method in [Method::GET, Method::DELETE] {
                assert_eq!(front.fate(front.call(method.clone(), path)).await, "passed");
                assert_eq!(
                    front
                        .fate(front.call(method, path).body(tool("summarize").to_string()))
                        .await,
                    "shut"
                );
            }
        }
        let unanswered = json!({ "method": "tools/call", "params": { "name": "summarize" } });
        let posing_as_a_reply = json!({ "id": 1, "result": {}, "method": "tools/call", "params": { "name": "summarize" } });
        for body in [
            tool("summarize"),
            unanswered,
            posing_as_a_reply,
            rpc("Ping", json!({})),
        ] {
            assert_eq!(
                front.fate(front.post("/mcp", &body)).await,
                "shut",
                "{body}"
            );
        }
    }
}

#[tokio::test]
async fn a_dispatch_goes_unchanged_under_its_tool_its_method_or_its_routes_capability() {
    let cases = [
        ("/mcp", tool("summarize").to_string(), "summarize"),
        ("/mcp", tool("translate").to_string(), "translate"),
        (
            "/mcp",
            r#" {"m\u0065thod":"tools\/call", "params":{"name":"tr\u0061nslate"}} "#.to_owned(),
            "translate",
        ),
        (
            "/mcp",
            r#"{"method":"tools/call","params":{"name":"translate","arguments":{"a":1,"A":2}}}"#
                .into(),
            "translate",
        ),
        (
            "/mcp",
            rpc("resources/read", json!({ "uri": "note://1" })).to_string(),
            "resources/read",
        ),
        (
            "/mcp",
            rpc("prompts/get", json!({ "name": "summarize" })).to_string(),
            "prompts/get",
        ),
        (
            "/mcp",
            rpc("tools/unheard-of", json!({})).to_string(),
            "tools/unheard-of",
        ),
        ("/narrow", tool("summarize").to_string(), "summarize"),
        ("/shared", tool("anything").to_string(), "translate"),
        (
            "/shared",
            rpc("prompts/get", json!({ "name": "x" })).to_string(),
            "prompts/get",
        ),
    ];
    for front in Front::both().await {
        for (path, body, capability) in &cases {
            let call = front.claiming(capability, front.post(path, body));
            assert_eq!(
                front.fate(call).await,
                format!("dispatched {capability}"),
                "{path} {body}"
            );
            assert_eq!(front.forwarded().pop().unwrap().body(), body);
        }
    }
}

#[tokio::test]
async fn tools_that_a_route_does_not_list_are_refused_though_they_are_granted() {
    for front in Front::both().await {
        let refused = if front.is_egress() {
            "not_granted"
        } else {
            "unrouted"
        };
        for (body, capability) in [
            (tool("translate"), "translate"),
            (rpc("prompts/get", json!({})), "prompts/get"),
        ] {
            assert_eq!(
                front
                    .fate(front.claiming(capability, front.post("/narrow", body)))
                    .await,
                refused
            );
        }
    }
}

#[tokio::test]
async fn a_claimed_capability_cannot_rename_a_tool() {
    for (front, expected) in Front::both()
        .await
        .iter()
        .zip(["dispatched translate", "unrouted"])
    {
        let call = front
            .post("/mcp", tool("translate"))
            .header("federation-capability", "summarize");
        assert_eq!(front.fate(call).await, expected);
        let call = front
            .post("/mcp", tool("translate"))
            .header("federation-capability", "a");
        let claimed_twice = call.header("federation-capability", "b");
        assert_eq!(front.fate(claimed_twice).await, expected);
    }
}

#[tokio::test]
async fn mirror_headers_must_say_what_the_body_says() {
    let (sent, mismatch) = ("dispatched summarize", "header_mismatch");
    let cases: [(&[(&str, &str)], &str); 8] = [
        (
            &[("mcp-method", "tools/call"), ("mcp-name", "summarize")],
            sent,
        ),
        (&[("mcp-name", "=?base64?c3VtbWFyaXpl?=")], sent),
        (&[("mcp-method", "tools/list")], mismatch),
        (&[("mcp-name", "translate")], mismatch),
        (&[("mcp-name", "Summarize")], mismatch),
        (&[("mcp-name", "=?base64?dHJhbnNsYXRl?=")], mismatch),
        (&[("mcp-name", "=?base64?!?=")], mismatch),
        (
            &[("mcp-name", "summarize"), ("mcp-name", "translate")],
            mismatch,
        ),
    ];
    for front in Front::both().await {
        for (headers, expected) in cases {
            let call = front.claiming("summarize", front.post("/mcp", tool("summarize")));
            let call = headers
                .iter()
                .fold(call, |call, (name, value)| call.header(name, value));
            assert_eq!(front.fate(call).await, expected, "{headers:?}");
        }
        for body in [rpc("ping", json!({})), json!({ "id": 1, "result": {} })] {
            assert_eq!(
                front
                    .fate(front.post("/mcp", body).header("mcp-method", "tools/call"))
                    .await,
                mismatch
            );
        }
    }
}

#[tokio::test]
async fn no_media_type_switches_the_gates_off() {
    let types = [
        "Application/JSON",
        "application/json; charset=UTF-8",
        "text/plain",
        "application/grpc",
        "",
    ];
    for front in Front::both().await {
        front.shut().await;
        for (path, body) in [
            ("/mcp", tool("summarize")),
            ("/a2a", rpc("SendMessage", json!({}))),
        ] {
            for media_type in types {
                let call = front.post(path, &body).header("content-type", media_type);
                assert_eq!(front.fate(call).await, "shut", "{path} {media_type}");
            }
        }
    }
}

#[tokio::test]
async fn a_session_id_and_the_404_that_ends_it_pass_unchanged_with_the_servers_own_host() {
    for front in Front::both().await {
        front.serve(|request| {
            answer(
                404,
                &[("mcp-session-id", header(request, "mcp-session-id"))],
                "expired",
            )
        });
        let dispatch = front.claiming("summarize", front.post("/mcp", tool("summarize")));
        for call in [
            dispatch,
            front.call(Method::GET, "/mcp"),
            front.call(Method::DELETE, "/mcp"),
        ] {
            let reply = call.header("mcp-session-id", "s-1").send().await;
            assert_eq!(
                (reply.code, reply.header("mcp-session-id"), &*reply.text()),
                (404, "s-1", "expired")
            );
            assert_eq!(
                header(&front.forwarded().pop().unwrap(), "host"),
                front.behind.server.address.to_string()
            );
        }
    }
}
