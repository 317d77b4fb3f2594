//! The configs in the docs, run as they are written.

use super::tool;
use crate::support::{
    client, eventually,
    process::{Folder, Gate},
    server::{Server, header},
};

/// Runs a page's egress and ingress before `service`, changing only addresses and the log's format.
pub async fn run(page: &str, service: &Server) -> [Gate; 2] {
    let blocks: Vec<_> = page
        .split("```toml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    let [egress, ingress] = blocks
        .try_into()
        .expect("an egress config, then an ingress config");
    let folder = Folder::with_keys().await;
    let start = async |name: &str, config: String| {
        let ports = ["8080", "8443", "9464", "9465"];
        let config = ports.iter().fold(config, |config, port| {
            config.replace(&format!(":{port}\""), ":0\"")
        });
        folder.write(
            &format!("{name}.toml"),
            format!("log.format = \"json\"\n{config}"),
        );
        Gate::run(&folder, name).await
    };
    let ingress = start(
        "ingress",
        ingress.replace("http://127.0.0.1:9000", &service.url()),
    )
    .await;
    let url = format!("http://{}", ingress.address("ingress"));
    [
        start("egress", egress.replace("http://127.0.0.1:8443", &url)).await,
        ingress,
    ]
}

#[tokio::test]
async fn the_documented_configs_carry_a_tool_call() {
    let service = Server::ok().await;
    let [egress, _ingress] = run(include_str!("../../../docs/mcp.md"), &service).await;
    let call = |name| {
        client::post(egress.address("egress"), "/org-b/mcp")
            .body(tool(name).to_string())
            .send()
    };
    eventually("a call goes through", async || {
        call("summarize").await.outcome() == "200 DELEGATED"
    })
    .await;
    assert_eq!(
        header(&service.seen()[0], "federation-capability"),
        "summarize"
    );
    assert_eq!(call("delete").await.json()["error"]["code"], -31403);
}
