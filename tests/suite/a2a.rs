//! A2A routes, with requests written out in full, on an egress and an ingress alike.

mod cards;
mod grpc_cards;
mod refusals;

use http::Method;
use serde_json::json;

use crate::support::{
    front::{Front, rpc},
    server::answer,
};

#[tokio::test]
async fn cards_and_task_management_pass_while_dispatches_are_stopped() {
    let methods = "GetTask ListTasks CancelTask SubscribeToTask GetExtendedAgentCard tasks/get tasks/list tasks/cancel \
        tasks/resubscribe agent/getAuthenticatedExtendedCard";
    let paths = [
        (Method::GET, "/.well-known/agent-card.json"),
        (Method::GET, "/a2a/extendedAgentCard"),
        (Method::GET, "/a2a/v1/card"),
        (Method::GET, "/a2a/tasks?pageSize=5"),
        (Method::GET, "/a2a/v1/tasks/t-1"),
        (Method::GET, "/a2a/tasks/t-1:subscribe"),
        (Method::POST, "/a2a/tasks/t-1:subscribe"),
        (Method::POST, "/a2a/v1/tasks/t-1:cancel"),
    ];
    for front in Front::both().await {
        front.shut().await;
        front.serve(|_| answer(200, &[], "{}"));
        for method in methods.split(' ') {
            assert_eq!(
                front
                    .fate(front.post("/a2a", rpc(method, json!({ "id": "t-1" }))))
                    .await,
                "passed",
                "{method}"
            );
        }
        for (method, path) in &paths {
            assert_eq!(
                front.fate(front.call(method.clone(), path)).await,
                "passed",
                "{method} {path}"
            );
        }
        for (method, expected) in [
            ("GetTask", "passed"),
            ("CancelTask", "passed"),
            ("SendMessage", "shut"),
        ] {
            let call = front.post(&format!("/lf.a2a.v1.A2AService/{method}"), "\0\0\0\0\0");
            assert_eq!(
                front
                    .fate(call.header("content-type", "application/grpc"))
                    .await,
                expected,
                "{method}"
            );
        }
    }
}

#[tokio::test]
async fn either_the_path_or_the_body_makes_a_dispatch() {
    let cases = [
        (Method::POST, "/a2a", "SendMessage"),
        (Method::POST, "/a2a/", "SendStreamingMessage"),
        (Method::POST, "/a2a", "message/send"),
        (Method::POST, "/a2a", "message/stream"),
        (Method::POST, "/a2a", "CreateTaskPushNotificationConfig"),
        (Method::POST, "/a2a", "gettask"),
        (Method::POST, "/a2a/message:send", ""),
        (Method::POST, "/a2a/message:send", "GetTask"),
        (Method::POST, "/a2a/v1/message:stream", "GetTask"),
        (Method::POST, "/a2a/message%3Asend", "GetTask"),
        (Method::POST, "/a2a/Message:Send/", "GetTask"),
        (
            Method::POST,
            "/a2a/tasks/t-1/pushNotificationConfigs",
            "GetTask",
        ),
        (
            Method::POST,
            "/v1/tasks/t-1/pushNotificationConfigs",
            "GetTask",
        ),
        (Method::POST, "/a2a/tasks/t-1:cancel", "SendMessage"),
        (Method::GET, "/a2a/tasks/t-1", "SendMessage"),
        (Method::DELETE, "/a2a/tasks/t-1", ""),
        (Method::PUT, "/a2a", "GetTask"),
        (Method::GET, "/a2a/unheard-of", ""),
    ];
    for front in Front::both().await {
        for (verb, path, method) in &cases {
            let body = if method.is_empty() {
                String::new()
            } else {
                rpc(method, json!({})).to_string()
            };
            let call = front.claiming("summarize", front.call(verb.clone(), path).body(body));
            assert_eq!(
                front.fate(call).await,
                "dispatched summarize",
                "{verb} {path} {method}"
            );
        }
    }
}

#[tokio::test]
async fn the_egress_takes_the_capability_from_the_header_then_the_metadata_then_the_route() {
    let front = Front::egress("").await;
    for (route, claimed, in_body, expected) in [
        (
            "/a2a",
            Some("prompts/get"),
            Some("translate"),
            "dispatched prompts/get",
        ),
        ("/a2a", None, Some("translate"), "dispatched translate"),
        ("/a2a", None, None, "dispatched summarize"),
        ("/unnamed", None, Some("translate"), "dispatched translate"),
        ("/unnamed", None, None, "missing_capability"),
    ] {
        let request = json!({ "metadata": { "capability": in_body } });
        let bindings = [
            front.post(&format!("{route}/message:send"), &request),
            front.post(route, rpc("SendMessage", request)),
        ];
        for call in bindings {
            let call = claimed.into_iter().fold(call, |call, name| {
                call.header("federation-capability", name)
            });
            assert_eq!(
                front.fate(call).await,
                expected,
                "{route} {claimed:?} {in_body:?}"
            );
        }
    }
}

#[tokio::test]
async fn the_ingress_accepts_only_its_routes_capability() {
    let front = Front::ingress("").await;
    let call = front.post(
        "/a2a",
        rpc(
            "SendMessage",
            json!({ "metadata": { "capability": "translate" } }),
        ),
    );
    assert_eq!(
        front.fate(front.claiming("translate", call)).await,
        "unrouted"
    );
}
