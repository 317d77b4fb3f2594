//! The official MCP clients and servers, unmodified, on either side of the gates.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::sdk::{Boundary, SdkServer, node, python};

const WITH_SESSIONS: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";
const TOOLS: [&str; 6] = ["await_cancel", "greet", "hang", "held", "release", "stream"];

/// Runs `mcp_client` or `mcp_server` on an SDK of the `current` or the `legacy` era.
type Language = fn(era: &str, role: &str) -> Command;

fn in_python(era: &str, role: &str) -> Command {
    python(era, &format!("mcp_{role}.py"))
}

fn in_typescript(era: &str, role: &str) -> Command {
    let mut command = node(&format!("mcp_{role}.mjs"));
    command.arg(era);
    command
}

/// Every tool is granted, except that `held` is pending.
async fn boundary(server: &SdkServer, refusal: &str) -> Boundary {
    let route = "path = \"/mcp\"\nprotocol = \"mcp\"\n";
    let peer =
        format!("wait = \"2s\"\n[[egress.peers.org-b.routes]]\n{route}refusal = \"{refusal}\"\n");
    let capabilities = TOOLS.map(|tool| {
        let state = if tool == "held" {
            "PENDING"
        } else {
            "CONVERGED"
        };
        format!("[ingress.capabilities.{tool}]\ncallers = [\"org-a\"]\nstate = \"{state}\"\n")
    });
    Boundary::start(
        server,
        &peer,
        &format!("[[ingress.routes]]\n{route}{}", capabilities.concat()),
    )
    .await
}

/// On one connection the client lists, calls, streams across a bump, is refused, cancels, and calls again.
async fn converse(language: Language, client_era: &str, server_era: &str, protocol: &str) {
    for refusal in ["error", "result"] {
        let server = SdkServer::start(&mut language(server_era, "server")).await;
        let gates = boundary(&server, refusal).await;
        let first_epoch = gates.ingress.bump().await;
        let mut seen: Value =
            serde_json::from_str(&gates.run(&mut language(client_era, "client")).await).unwrap();

        let pending = seen.as_object_mut().unwrap().remove("pending").unwrap();
        let (code, text) = if refusal == "error" {
            (Some(-31428), "message")
        } else {
            (None, "isError")
        };
        assert_eq!(pending["code"].as_i64(), code, "{refusal}: {pending}");
        assert!(
            pending[text]
                .as_str()
                .is_some_and(|text| text.contains("NEGOTIATION_PENDING")),
            "{pending}"
        );
        let expected = json!({
            "protocol": protocol,
            "tools": TOOLS,
            "plain": "hello",
            "progress": "working",
            "after_bump": "hello",
            "stream": "streamed",
            "cancel": "cancelled",
            "after_pending": "hello",
        });
        assert_eq!(seen, expected, "{refusal}");
        let learned = gates
            .egress
            .metric("peer_epoch", &[("peer", "org-b")])
            .await as u64;
        assert!(learned > first_epoch, "the calls crossed a change of epoch");
    }
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn python_works_through_the_gates_without_sessions() {
    converse(in_python, "current", "current", STATELESS).await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn python_works_through_the_gates_with_sessions() {
    converse(in_python, "legacy", "legacy", WITH_SESSIONS).await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn python_falls_back_to_sessions_for_a_legacy_server() {
    converse(in_python, "current", "legacy", WITH_SESSIONS).await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn typescript_works_through_the_gates_without_sessions() {
    converse(in_typescript, "current", "current", STATELESS).await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn typescript_works_through_the_gates_with_sessions() {
    converse(in_typescript, "legacy", "legacy", WITH_SESSIONS).await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn typescript_falls_back_to_sessions_for_a_legacy_server() {
    converse(in_typescript, "current", "legacy", WITH_SESSIONS).await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a_client_of_the_deprecated_transport_is_refused_and_does_not_hang() {
    let server = SdkServer::start(node("mcp_sse.mjs").arg("server")).await;
    let gates = boundary(&server, "error").await;
    let direct = format!("http://127.0.0.1:{}/mcp", server.port);
    assert_eq!(
        gates
            .run(node("mcp_sse.mjs").args(["client", &direct]))
            .await
            .trim(),
        "connected"
    );
    let seen = gates.run(node("mcp_sse.mjs").arg("client")).await;
    assert!(seen.contains("(400)"), "{seen}");
}
