//! The MCP conformance suite's server scenarios: whatever passes directly must pass through both roles, by `/PEER/PATH`
//! and through a tunnel.

use std::{collections::BTreeMap, fs};

use serde_json::Value;
use tokio::process::Command;

use crate::support::{
    PATIENCE,
    process::Folder,
    sdk::{Boundary, SdkServer, node, sdks},
};

/// Each check, by scenario, id and name, with the failure if it did not pass.
type Checks = BTreeMap<String, Option<String>>;

/// `variables` are lines for a shell.
async fn run_suite(package: &str, url: &str, variables: &str) -> Checks {
    let folder = Folder::new();
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("{variables}\nexec \"$@\""), "sh"])
        .arg(sdks().join("node22/bin/node"));
    command.arg(
        sdks()
            .join("node/node_modules")
            .join(package)
            .join("dist/index.js"),
    );
    command
        .args(["server", "--suite", "all", "--url", url, "--output-dir"])
        .arg(folder.path("results"));
    // Its exit code is not used: the server lacks the extensions, so their scenarios fail on either path.
    let output = tokio::time::timeout(PATIENCE * 4, command.kill_on_drop(true).output())
        .await
        .unwrap()
        .unwrap();
    let results =
        fs::read_dir(folder.path("results")).unwrap_or_else(|_| panic!("no results: {output:?}"));
    let mut checks = Checks::new();
    for result in results.map(Result::unwrap) {
        let dated = result.file_name().into_string().unwrap();
        let scenario = &dated["server-".len()..dated.len() - "-2026-01-01T00-00-00-000Z".len()];
        let listed: Vec<Value> =
            serde_json::from_slice(&fs::read(result.path().join("checks.json")).unwrap()).unwrap();
        for check in listed.iter().filter(|check| check["status"] != "INFO") {
            let name = format!("{scenario} {} {}", check["id"], check["name"]);
            // A scenario may make one check several times.
            let key = (1..)
                .map(|nth| format!("{name} {nth}"))
                .find(|key| !checks.contains_key(key))
                .unwrap();
            checks.insert(
                key,
                (check["status"] != "SUCCESS").then(|| check.to_string()),
            );
        }
    }
    checks
}

async fn passes_through_as_it_does_directly(package: &str, at_least: usize) {
    let server = SdkServer::start(&mut node("mcp_conformance_server.mjs")).await;
    let route = "path = '/mcp'\nprotocol = 'mcp'\nendpoints = ['/mcp']\ncapability = 'tools'\n";
    // A method that the gates do not know is a dispatch, so only a grant lets the server's own 404 come back.
    let grants = ["tools", "resources/read", "prompts/get", "unknown/method"]
        .map(|name| format!("'{name}'.callers = ['org-a']\n"))
        .concat();
    let ingress = format!("[ingress.capabilities]\n{grants}[[ingress.routes]]\n{route}");
    let gates = Boundary::start(
        &server,
        &format!("[[egress.peers.org-b.routes]]\n{route}"),
        &ingress,
    )
    .await;

    let egress = &gates.egress;
    assert!(
        egress
            .folder
            .run(&["keygen", "--ca", "agents-ca"])
            .await
            .success
    );
    let intercept = "[egress.intercept]\nca_cert_file = 'agents-ca.pem'\nca_key_file = 'agents-ca.key'\n[egress.peers.org-b]";
    egress.edit_config("[egress.peers.org-b]", intercept).await;
    let as_proxy = egress.command(&["env"]).await.stdout;

    let direct = run_suite(
        package,
        &format!("http://127.0.0.1:{}/mcp", server.port),
        "",
    )
    .await;
    let passed: Vec<_> = direct
        .iter()
        .filter(|(_, failure)| failure.is_none())
        .collect();
    assert!(
        passed.len() >= at_least,
        "too few pass directly for the comparison to mean much: {direct:#?}"
    );
    for (url, variables) in [
        (format!("http://{}/org-b/mcp", egress.address("egress")), ""),
        (
            format!("https://{}/mcp", gates.ingress.address("ingress")),
            &as_proxy,
        ),
    ] {
        let gated = egress.metric("dispatches_total", &[]).await;
        let through = run_suite(package, &url, variables).await;
        let lost = String::from_iter(passed.iter().filter_map(|(check, _)| {
            let failure = through
                .get(*check)
                .map_or(Some("not reached"), Option::as_deref)?;
            // A foreign name is refused in a tunnel's TLS handshake, before the 4xx that the suite waits for.
            let is_refused_sooner =
                check.contains("DNSRebindingRejected") && failure.contains("unrecognized name");
            (!is_refused_sooner).then(|| format!("{check}: {failure}\n"))
        }));
        assert!(
            lost.is_empty(),
            "these pass directly and not at {url}:\n{lost}"
        );
        assert!(
            egress.metric("dispatches_total", &[]).await >= gated + 20.0,
            "the suite's calls to {url} were not gated"
        );
    }
    assert!(
        egress
            .metric("tunnels_total", &[("result", "intercepted")])
            .await
            > 0.0
    );
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn the_stable_suite_loses_nothing_to_the_gates() {
    passes_through_as_it_does_directly("@modelcontextprotocol/conformance", 44).await;
}

#[tokio::test]
#[ignore = "needs the SDKs: run .ci/install-sdks"]
async fn the_next_suite_loses_nothing_to_the_gates() {
    passes_through_as_it_does_directly("conformance-next", 199).await;
}
