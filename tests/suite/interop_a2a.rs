//! The A2A SDK's and grpcio's own clients and servers, with both gates between them.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    client, eventually,
    sdk::{AGENT, AGENT_TOKEN, Boundary, SdkServer, node, python, source},
};

/// `route` adds keys to the egress's route, and `state` is the capability's at the start.
async fn a2a_gates(server: &SdkServer, route: &str, state: &str) -> Boundary {
    let keys = "path = \"/\"\nprotocol = \"a2a\"\nendpoints = [\"/rpc\", \"/rest\"]\ncapability = \"echo\"";
    let peer = format!(
        "backoff_max = \"200ms\"\nhold_after = 1000\n[[egress.peers.org-b.routes]]\n{keys}\n{route}"
    );
    let ingress = format!(
        "[ingress.capabilities.echo]\ncallers = [\"org-a\"]\nstate = \"{state}\"\n[[ingress.routes]]\n{keys}"
    );
    Boundary::start(server, &peer, &ingress).await
}

async fn works_through_bumps_and_a_pending_capability(era: &str, binding: &str) {
    let server = SdkServer::start(&mut python(era, "a2a_server.py")).await;
    let gates = a2a_gates(&server, "", "CONVERGED").await;
    gates
        .run(python(era, "a2a_client.py").args([binding, "errors"]))
        .await;
    assert!(
        gates.egress.metric("resends_total", &[]).await >= 1.0,
        "no call met a bump"
    );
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
        gates
            .run(python(era, "a2a_client.py").args(["JSONRPC", "results"]))
            .await;
    }
}

/// Both SDK versions, in both HTTP bindings.
const SERVERS: [(&str, &str); 4] = [
    ("current", "JSONRPC"),
    ("current", "HTTP+JSON"),
    ("legacy", "JSONRPC"),
    ("legacy", "HTTP+JSON"),
];

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn javascript_gets_from_the_card_to_a_result_and_a_stream() {
    for (era, binding) in SERVERS {
        let server = SdkServer::start(&mut python(era, "a2a_server.py")).await;
        let gates = a2a_gates(&server, "", "CONVERGED").await;
        let seen: Value = serde_json::from_str(
            &gates
                .run(node("a2a_client.mjs").args([binding, "results"]))
                .await,
        )
        .unwrap();
        let streamed = "TASK_STATE_SUBMITTED, TASK_STATE_WORKING, streamed, TASK_STATE_COMPLETED";
        assert_eq!(
            seen,
            json!({ "sent": "TASK_STATE_COMPLETED plain", "streamed": streamed }),
            "{era} {binding}"
        );
        let dispatches = async || {
            gates
                .egress
                .metric("dispatches_total", &[("capability", "echo")])
                .await
        };
        eventually("both messages are counted", async || {
            dispatches().await == 2.0
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn each_client_shows_a_refused_message_stream_and_subscription() {
    // A subscription is refused only to a caller that its route does not serve. The first route opens the card.
    let tables = |side: &str| {
        [("/open", "echo"), ("/rpc", "closed"), ("/rest", "closed")]
            .map(|(path, name)| {
                format!(
                    "[[{side}.routes]]\npath = '{path}'\nprotocol = 'a2a'\ncapability = '{name}'\n"
                )
            })
            .concat()
    };
    let ingress = format!(
        "[ingress.capabilities]\necho.callers = ['org-a']\nclosed.callers = []\n{}",
        tables("ingress")
    );
    for (era, binding) in SERVERS {
        let server = SdkServer::start(&mut python(era, "a2a_server.py")).await;
        let gates = Boundary::start(&server, &tables("egress.peers.org-b"), &ingress).await;
        for (language, mut client) in [
            ("python", python(era, "a2a_client.py")),
            ("javascript", node("a2a_client.mjs")),
        ] {
            let seen: Value =
                serde_json::from_str(&gates.run(client.args([binding, "refusals"])).await).unwrap();
            for call in ["message", "stream", "subscription"] {
                let shown = seen[call].as_str().unwrap();
                // This one call does not look at the HTTP status, so it only says that no stream came.
                let blind = (language, era, binding, call)
                    == ("python", "legacy", "HTTP+JSON", "subscription");
                let cause = if blind {
                    "Invalid SSE response"
                } else {
                    "CAPABILITY_DENIED"
                };
                assert!(
                    shown.starts_with("raised") && shown.contains(cause),
                    "{language} {era} {binding}: {seen}"
                );
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs the SDKs and a JDK: see .ci/run"]
async fn a_java_agent_is_known_by_its_token() {
    let server = SdkServer::start(&mut python("current", "a2a_server.py")).await;
    let gates = a2a_gates(&server, AGENT, "CONVERGED").await;
    let mut java = Command::new("java");
    java.arg(source("Agent.java")).args([
        "Federation-Agent-Token",
        AGENT_TOKEN,
        "Federation-Agent-Token",
        "another",
    ]);
    let seen = gates.run(&mut java).await;
    let (known, unknown) = seen.split_once('\n').unwrap();
    assert!(
        known.starts_with("200")
            && known.contains("TASK_STATE_COMPLETED")
            && known.contains("from Java"),
        "{seen}"
    );
    assert!(
        unknown.starts_with("401") && unknown.contains("unknown_agent"),
        "{seen}"
    );
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a2a_works_over_grpc_from_the_card_with_the_service_on_its_own_port() {
    let server = SdkServer::start(python("current", "a2a_server.py").env("A2A_GRPC", "1")).await;
    let card = client::get(
        ([127, 0, 0, 1], server.port).into(),
        "/.well-known/agent-card.json",
    )
    .send()
    .await
    .json();
    let service = card["supportedInterfaces"][2]["url"].as_str().unwrap();
    let route = "path = '/lf.a2a.v1.A2AService'\nprotocol = 'a2a'\ncapability = 'echo'";
    let ingress = format!(
        "[ingress.capabilities]\necho.callers = ['org-a']\nheld = {{ callers = ['org-a'], state = 'PENDING' }}\n\
         [[ingress.routes]]\n{route}\nupstream = 'http://{service}'"
    );
    let gates = Boundary::start(
        &server,
        &format!("[[egress.peers.org-b.routes]]\n{route}"),
        &ingress,
    )
    .await;
    gates
        .run(&mut python("current", "a2a_grpc_client.py"))
        .await;
    assert!(
        gates.egress.metric("resends_total", &[]).await >= 1.0,
        "no call met a bump"
    );
}

async fn grpc_gates(server: &SdkServer) -> Boundary {
    let routes = |table: &str| {
        [("/demo.Echo", "echo"), ("/demo.Echo/Pending", "pending")]
            .map(|(path, capability)| {
                format!("[[{table}.routes]]\npath = \"{path}\"\ncapability = \"{capability}\"\n")
            })
            .concat()
    };
    let capabilities = r#"
        [ingress.capabilities]
        echo = { callers = ["org-a"] }
        pending = { callers = ["org-a"], state = "PENDING" }
    "#;
    Boundary::start(
        server,
        &routes("egress.peers.org-b"),
        &format!("{capabilities}{}", routes("ingress")),
    )
    .await
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn grpc_calls_and_statuses_pass_through_bumps() {
    let server = SdkServer::start(&mut python("current", "grpc_server.py")).await;
    let gates = grpc_gates(&server).await;
    gates
        .run(python("current", "grpc_client.py").arg("calls"))
        .await;
    assert!(
        gates.egress.metric("resends_total", &[]).await >= 1.0,
        "no call met a bump"
    );
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a_grpc_retry_policy_tries_a_pending_method_once() {
    let server = SdkServer::start(&mut python("current", "grpc_server.py")).await;
    let gates = grpc_gates(&server).await;
    gates
        .run(python("current", "grpc_client.py").arg("refusals"))
        .await;

    let attempts = async |capability| {
        gates
            .egress
            .metric("dispatches_total", &[("capability", capability)])
            .await
    };
    eventually(
        "the policy has retried the server's UNAVAILABLE",
        async || attempts("echo").await == 3.0,
    )
    .await;
    assert_eq!(
        attempts("pending").await,
        2.0,
        "one for the unary call, and one for the stream"
    );
}
