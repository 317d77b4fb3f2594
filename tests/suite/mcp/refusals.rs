//! The forms in which an MCP client is refused.

use serde_json::json;

use super::tool;
use crate::support::front::{Front, rpc};

#[tokio::test]
async fn a_refusal_is_a_json_rpc_error_with_the_exact_id() {
    let front = Front::egress("").await;
    front.behind.script().claims["state"] = json!("PENDING");
    for id in [
        "0",
        "-7",
        "1.50",
        "123456789012345678901234567890",
        r#""""#,
        r#""a\u00e9\"""#,
    ] {
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"summarize"}}}}"#
        );
        let reply = front.post("/mcp", body).send().await;
        assert_eq!(
            (reply.code, reply.header("content-type")),
            (200, "application/json")
        );
        assert!(
            reply.text().contains(&format!(r#""id":{id},"#)),
            "{reply:?}"
        );

        let (answer, reason) = (reply.json(), reply.header("federation-reason"));
        let (message, dispatch_id) = (
            answer["error"]["message"].as_str().unwrap(),
            reply.header("federation-dispatch-id"),
        );
        assert!(
            message.starts_with("NEGOTIATION_PENDING")
                && message.contains(reason)
                && message.contains(dispatch_id)
        );
        let ready = format!(
            "http://{}/-/ready/org-b/summarize",
            front.gate.address("egress")
        );
        let info = json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "epochgate", "reason": "NEGOTIATION_PENDING",
            "metadata": { "reason": reason, "peer": "org-b", "capability": "summarize", "dispatched": "no", "dispatch_id": dispatch_id, "ready": ready },
        });
        let error = json!({ "code": -31428, "message": message, "data": [info] });
        assert_eq!(
            answer,
            json!({ "jsonrpc": "2.0", "id": answer["id"], "error": error })
        );
    }
    assert_eq!(
        front.post("/mcp", tool("ungranted")).send().await.json()["error"]["code"],
        -31403
    );
    let no_id = json!({ "id": null, "method": "tools/call", "params": { "name": "summarize" } });
    assert_eq!(front.post("/mcp", no_id).send().await.code, 428);
    assert!(front.forwarded().is_empty());
}

#[tokio::test]
async fn refusal_result_answers_a_tool_call_with_a_failed_result() {
    let front = Front::egress("").await;
    front.shut().await;
    let answer = front
        .post("/mcp-result", tool("summarize"))
        .send()
        .await
        .json();
    assert_eq!(
        (
            &answer["id"],
            &answer["result"]["isError"],
            answer.get("error")
        ),
        (&json!(1), &json!(true), None)
    );
    assert!(
        answer["result"]["content"][0]["text"]
            .as_str()
            .unwrap()
            .starts_with("EPOCH_REGRESSION")
    );
    let read = front.post(
        "/mcp-result",
        rpc("resources/read", json!({ "uri": "note://1" })),
    );
    assert_eq!(read.send().await.json()["error"]["code"], -31423);
}

#[tokio::test]
async fn a_fence_refusal_keeps_its_status_in_every_protocol() {
    let front = Front::ingress("").await;
    front.shut().await;
    for call in [
        front.post("/mcp", tool("summarize")),
        front.post("/a2a", rpc("message/stream", json!({}))),
        front
            .post("/lf.a2a.v1.A2AService/SendMessage", "")
            .header("content-type", "application/grpc"),
    ] {
        let reply = call.send().await;
        assert_eq!(
            (reply.code, reply.header("federation-refused")),
            (412, "stale")
        );
    }
}
