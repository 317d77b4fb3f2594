//! Metric series come from the config, and not from callers.

use std::time::Instant;

use http::Method;
use serde_json::json;

use super::{DELEGATED, outcome};
use crate::support::{
    PATIENCE,
    client::Connection,
    eventually,
    front::{Front, rpc},
    orgs::{Extra, Orgs},
    peer::{DIRECTORY, NEGOTIATE},
    server::Server,
};

#[tokio::test]
async fn the_series_of_a_removed_peer_or_caller_go_and_count_again_when_it_returns() {
    let orgs = Orgs::start(
        Server::ok().await,
        Extra {
            peer: "wait = '20s'",
            ..Extra::default()
        },
    )
    .await;
    for (gate, name, series, label) in [
        (
            &orgs.egress,
            "org-b",
            "dispatches_total",
            ("status", "DELEGATED"),
        ),
        (
            &orgs.ingress,
            "org-a",
            "fence_total",
            ("result", "admitted"),
        ),
    ] {
        assert_eq!(outcome(&orgs.egress, "summarize").await, DELEGATED);
        assert!(gate.metrics().await.contains(name));
        gate.folder.write(
            "org-c.jwks.json",
            gate.folder.read(&format!("{name}.jwks.json")),
        );
        gate.edit_config(name, "org-c").await;
        let metrics = gate.metrics().await;
        assert!(!metrics.contains(name), "{metrics}");

        gate.edit_config("org-c", name).await;
        eventually("it is back", async || {
            outcome(&orgs.egress, "summarize").await == DELEGATED
        })
        .await;
        assert_eq!(gate.metric(series, &[label]).await, 1.0);
    }
}

#[tokio::test]
async fn a_directory_adds_at_most_500_capability_values_and_the_config_s_still_get_theirs() {
    let front = Front::egress("").await;
    let names: Vec<_> = (0..503).map(|number| format!("tool{number}")).collect();
    let grants = names
        .iter()
        .map(|name| json!({ "name": name, "status": "granted", "policy_epoch": "7" }));
    front.behind.script().directory["capabilities"]
        .as_array_mut()
        .unwrap()
        .extend(grants);
    let mut connection = Connection::open(front.address).await;
    for name in &names {
        let call = front.post("/mcp", rpc("tools/call", json!({ "name": name })));
        assert_eq!(connection.send(call).await.outcome(), DELEGATED);
    }
    assert_eq!(outcome(&front.gate, "translate").await, DELEGATED);
    for (capability, count) in [
        ("tool499", 1.0),
        ("tool500", 0.0),
        ("other", 3.0),
        ("translate", 1.0),
    ] {
        let labels = [("capability", capability)];
        assert_eq!(
            front.gate.metric("dispatches_total", &labels).await,
            count,
            "{capability}"
        );
    }
}

/// Sends 10,000 requests, each with a name that has not been seen before.
async fn invent_names(front: Front) {
    let (mut connection, mut random) = (
        Connection::open(front.address).await,
        fastrand::Rng::with_seed(7),
    );
    let (series, started) = (front.gate.metrics().await.lines().count(), Instant::now());
    for turn in 0..10_000 {
        let name = format!("invented{}", random.u64(..));
        let call = match turn % 4 {
            0 => front.claiming(
                &name,
                front.post("/mcp", rpc("tools/call", json!({ "name": name }))),
            ),
            1 => front.claiming(&name, front.post("/mcp", rpc(&name, json!({})))),
            2 => front.call(
                Method::from_bytes(name.as_bytes()).unwrap(),
                &format!("/summarize/{name}"),
            ),
            _ => front.post(&format!("/{name}"), ""),
        };
        connection.send(call).await;
        assert!(started.elapsed() < PATIENCE * 15, "stuck at request {turn}");
    }
    let metrics = front.gate.metrics().await;
    assert!(
        !metrics.contains("invented") && metrics.lines().count() < series + 20,
        "{metrics}"
    );
    let counter = if front.is_egress() {
        "dispatches_total"
    } else {
        "fence_total"
    };
    assert!(front.gate.metric(counter, &[]).await >= 10_000.0);
    assert!(front.behind.requests_to(NEGOTIATE).len() <= 2);
    assert!(
        front.behind.requests_to(DIRECTORY).len() as f64
            <= 4.0 * started.elapsed().as_secs_f64() + 5.0
    );
}

#[tokio::test]
async fn invented_names_add_no_series_and_no_negotiations_for_a_negotiated_peer() {
    let front = Front::egress("").await;
    assert_eq!(outcome(&front.gate, "summarize").await, DELEGATED);
    // With a wait, each unknown name would sit out the pause before the next read of the directory.
    front.gate.edit_config("'20s'", "'0s'").await;
    invent_names(front).await;
}

#[tokio::test]
async fn invented_names_add_no_series_for_a_pinned_peer() {
    let front = Front::egress("").await;
    front
        .gate
        .edit_config("keys = \"org-b.jwks.json\"", "trust = 'pinned'")
        .await;
    invent_names(front).await;
}

#[tokio::test]
async fn invented_names_add_no_series_at_an_ingress() {
    invent_names(Front::ingress("").await).await;
}
