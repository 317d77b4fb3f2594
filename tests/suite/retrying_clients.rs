//! Clients that retry by themselves must not repeat a refused dispatch.

use crate::support::{
    eventually,
    sdk::{Boundary, SdkServer, python},
};

const PEER: &str = r#"
routes = [{ path = "/pending", capability = "pending" }, { path = "/busy", capability = "busy" }]
"#;

const INGRESS: &str = r#"
[ingress.capabilities]
pending = { callers = ["org-a"], state = "PENDING" }
busy = { callers = ["org-a"] }
[[ingress.routes]]
path = "/pending"
capability = "pending"
[[ingress.routes]]
path = "/busy"
capability = "busy"
"#;

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn clients_that_retry_a_503_try_a_pending_route_once() {
    let server = SdkServer::start(&mut python("current", "retry_server.py")).await;
    for client in ["urllib3", "openai", "azure-core", "curl"] {
        let gates = Boundary::start(&server, PEER, INGRESS).await;
        let statuses = gates
            .run(python("current", "retry_client.py").args([
                client,
                "/org-b/pending",
                "/org-b/busy",
            ]))
            .await;
        assert_eq!(statuses.trim(), "428 503", "{client}");

        let attempts = async |capability| {
            gates
                .egress
                .metric("dispatches_total", &[("capability", capability)])
                .await
        };
        eventually(&format!("{client} has retried the 503"), async || {
            attempts("busy").await > 1.0
        })
        .await;
        assert_eq!(attempts("pending").await, 1.0, "{client}");
    }
}
