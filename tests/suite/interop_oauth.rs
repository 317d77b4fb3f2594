//! The official MCP clients sign in to a server that needs OAuth, knowing only the egress's URL for it.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    eventually,
    sdk::{AGENT, AGENT_TOKEN, Boundary, SdkServer, node, python},
};

struct Scene {
    server: SdkServer,
    gates: Boundary,
}

impl Scene {
    async fn start(agents: &str) -> Self {
        let server = SdkServer::start(&mut python("current", "mcp_oauth_server.py")).await;
        let route = "path = '/mcp'\nprotocol = 'mcp'\nendpoints = ['/mcp']\n";
        let ingress = format!(
            "[ingress.capabilities]\nwhoami.callers = ['org-a']\n[[ingress.routes]]\n{route}"
        );
        let gates = Boundary::start(
            &server,
            &format!("[[egress.peers.org-b.routes]]\n{route}{agents}"),
            &ingress,
        )
        .await;
        Self { server, gates }
    }

    fn resource(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.server.port)
    }

    async fn run(&self, mut client: Command, options: &[&str]) -> Value {
        client
            .args(options)
            .env("RESOURCE", self.resource())
            .env("AGENT_TOKEN", AGENT_TOKEN);
        serde_json::from_str(&self.gates.run(&mut client).await).unwrap()
    }

    async fn assert_signs_in(&self, client: Command, options: &[&str]) {
        let dispatches = async || {
            self.gates
                .egress
                .metric("dispatches_total", &[("capability", "whoami")])
                .await
        };
        let before = dispatches().await;
        let expected = json!({ "audience": self.resource(), "issuer_saw_agent_token": false });
        assert_eq!(self.run(client, options).await, expected);
        eventually("the call is counted at the gates", async || {
            dispatches().await == before + 1.0
        })
        .await;
    }

    async fn assert_fails(&self, client: Command, options: &[&str], cause: &str) {
        let seen = self.run(client, options).await;
        assert!(
            seen["error"]
                .as_str()
                .is_some_and(|error| error.contains(cause)),
            "{options:?}: {seen}"
        );
    }
}

fn in_python(era: &str) -> Command {
    python(era, "mcp_oauth_client.py")
}

fn in_typescript(era: &str) -> Command {
    let mut command = node("mcp_oauth_client.mjs");
    command.arg(era);
    command
}

fn clients() -> [Command; 4] {
    [
        in_python("current"),
        in_python("legacy"),
        in_typescript("current"),
        in_typescript("legacy"),
    ]
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a_client_that_is_told_the_real_resource_gets_a_token_for_it() {
    let scene = Scene::start("").await;
    for client in clients() {
        scene.assert_signs_in(client, &["resource"]).await;
    }
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a_client_that_is_not_told_stops_and_names_the_real_resource() {
    let scene = Scene::start("").await;
    for client in clients() {
        scene
            .assert_fails(
                client,
                &[],
                &format!("{} does not match expected", scene.resource()),
            )
            .await;
    }
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn an_agent_signs_in_without_showing_its_token_to_the_issuer() {
    let scene = Scene::start(AGENT).await;
    for client in clients() {
        scene.assert_signs_in(client, &["resource", "token"]).await;
    }
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn waiving_pythons_check_gets_a_token_that_the_server_refuses() {
    let scene = Scene::start("").await;
    scene
        .assert_fails(
            in_python("current"),
            &["hook"],
            "Server returned an error response",
        )
        .await;
}

/// Why an agent must add its token by origin.
#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn a_token_in_the_default_headers_misses_discovery_or_reaches_the_issuer() {
    let options = ["resource", "default-header"];
    for era in ["current", "legacy"] {
        let scene = Scene::start(AGENT).await;
        scene
            .assert_fails(in_python(era), &options, "went past the gates")
            .await;
        assert_eq!(
            scene.run(in_typescript(era), &options).await["issuer_saw_agent_token"],
            true,
            "{era}"
        );
    }
}
