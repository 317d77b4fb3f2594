//! The A2A SDK's and grpcio's own clients and servers, with both gates between them.

use crate::support::{
    eventually,
    sdk::{Boundary, SdkServer, python},
};

/// `route` adds keys to the egress's route, and `state` is the capability's at the start.
async fn a2a_gates(server: &SdkServer, route: &str, state: &str) -> Boundary {
    let keys = "path = \"/\"\nprotocol = \"a2a\"\ncapability = \"echo\"";
    let peer = format!("backoff_max = \"200ms\"\nhold_after = 1000\n[[egress.peers.org-b.routes]]\n{keys}\n{route}");
    let ingress =
        format!("[ingress.capabilities.echo]\ncallers = [\"org-a\"]\nstate = \"{state}\"\n[[ingress.routes]]\n{keys}");
    Boundary::start(server, &peer, &ingress).await
}

async fn works_through_bumps_and_a_pending_capability(era: &str, binding: &str) {
    let server = SdkServer::start(&mut python(era, "a2a_server.py")).await;
    let gates = a2a_gates(&server, "", "CONVERGED").await;
    gates.run(python(era, "a2a_client.py").args([binding, "errors"])).await;
    assert!(gates.egress.metric("resends_total", &[]).await >= 1.0, "no call met a bump");
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a2a_1_0_works_over_json_rpc() {
    works_through_bumps_and_a_pending_capability("current", "JSONRPC").await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a2a_1_0_works_over_http_json() {
    works_through_bumps_and_a_pending_capability("current", "HTTP+JSON").await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a2a_0_3_works_over_json_rpc() {
    works_through_bumps_and_a_pending_capability("legacy", "JSONRPC").await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a2a_0_3_works_over_http_json() {
    works_through_bumps_and_a_pending_capability("legacy", "HTTP+JSON").await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a_refusal_as_a_result_is_a_rejected_task() {
    for era in ["current", "legacy"] {
        let server = SdkServer::start(&mut python(era, "a2a_server.py")).await;
        let gates = a2a_gates(&server, "refusal = \"result\"", "PENDING").await;
        gates.run(python(era, "a2a_client.py").args(["JSONRPC", "results"])).await;
    }
}

async fn grpc_gates(server: &SdkServer) -> Boundary {
    let routes = |table: &str| {
        [("/demo.Echo", "echo"), ("/demo.Echo/Pending", "pending")]
            .map(|(path, capability)| format!("[[{table}.routes]]\npath = \"{path}\"\ncapability = \"{capability}\"\n"))
            .concat()
    };
    let capabilities = r#"
        [ingress.capabilities]
        echo = { callers = ["org-a"] }
        pending = { callers = ["org-a"], state = "PENDING" }
    "#;
    Boundary::start(server, &routes("egress.peers.org-b"), &format!("{capabilities}{}", routes("ingress"))).await
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn grpc_calls_and_statuses_pass_through_bumps() {
    let server = SdkServer::start(&mut python("current", "grpc_server.py")).await;
    let gates = grpc_gates(&server).await;
    gates.run(python("current", "grpc_client.py").arg("calls")).await;
    assert!(gates.egress.metric("resends_total", &[]).await >= 1.0, "no call met a bump");
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a_grpc_retry_policy_tries_a_pending_method_once() {
    let server = SdkServer::start(&mut python("current", "grpc_server.py")).await;
    let gates = grpc_gates(&server).await;
    gates.run(python("current", "grpc_client.py").arg("refusals")).await;

    let attempts = async |capability| gates.egress.metric("dispatches_total", &[("capability", capability)]).await;
    eventually("the policy has retried the server's UNAVAILABLE", async || attempts("echo").await == 3.0).await;
    assert_eq!(attempts("pending").await, 2.0, "one for the unary call, and one for the stream");
}
