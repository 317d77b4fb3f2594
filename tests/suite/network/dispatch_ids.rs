//! Copies of one dispatch at the fence, with no `deduplicate` key.

use std::time::Duration;

use super::{ran, work};
use crate::support::{
    client, eventually,
    front::Front,
    orgs::{Extra, egress_config, ingress_config},
    peer::{Key, dispatch},
    postgres::Database,
    process::{Folder, Gate},
    server::Server,
};

/// The status, and the word of a refusal or an unknown outcome. The id is `letter` 32 times.
async fn send(front: &Front, letter: &str, attempt: u8) -> String {
    let reply = work(front)
        .header(
            "federation-dispatch-id",
            format!("{}.{attempt}", letter.repeat(32)),
        )
        .send()
        .await;
    format!(
        "{} {}{}",
        reply.code,
        reply.header("federation-refused"),
        reply.header("federation-outcome")
    )
}

async fn assert_no_copy_runs_twice_or_after_a_refusal(front: &mut Front) {
    let (upstream, nowhere) = (
        format!("{}\"", front.behind.server.address),
        "127.0.0.1:1\"",
    );
    front.gate.edit_config(&upstream, nowhere).await;
    assert_eq!(send(front, "a", 2).await, "503 unavailable");
    front.gate.edit_config(nowhere, &upstream).await;
    assert_eq!(
        [send(front, "a", 1).await, send(front, "a", 2).await],
        ["503 unavailable"; 2],
        "late copies"
    );

    let mut answers = futures_util::future::join_all((0..8).map(|_| send(front, "a", 3))).await;
    answers.sort();
    assert_eq!(answers, [&["200 "][..], &["502 unknown"; 7]].concat());
    assert_eq!(
        [send(front, "a", 4).await, send(front, "b", 1).await],
        ["502 unknown", "200 "]
    );

    let epoch = front
        .credentials
        .iter()
        .position(|(name, _)| *name == "federation-epoch")
        .unwrap();
    let current = std::mem::replace(&mut front.credentials[epoch].1, "1".to_owned());
    assert_eq!(
        [send(front, "a", 3).await, send(front, "c", 1).await],
        ["502 unknown", "412 stale"]
    );
    front.credentials[epoch].1 = current;

    front.gate.restart_gracefully("ingress").await;
    assert_eq!(
        [send(front, "b", 1).await, send(front, "c", 1).await],
        ["502 unknown", "503 unavailable"]
    );
    assert_eq!(send(front, "c", 2).await, "200 ");

    front
        .gate
        .folder
        .write("other.jwks.json", Key::jwks(&[Key::new("caller-2")]));
    front
        .gate
        .edit_config("org-a.jwks.json", "other.jwks.json")
        .await;
    assert_eq!(
        [send(front, "b", 1).await, send(front, "d", 1).await],
        ["502 unknown", "401 unauthenticated"]
    );
    front
        .gate
        .edit_config("other.jwks.json", "org-a.jwks.json")
        .await;
    assert_eq!(
        send(front, "d", 1).await,
        "503 unavailable",
        "a late copy, once the key is known"
    );
    assert_eq!(front.forwarded().len(), 3);
}

#[tokio::test]
async fn no_copy_runs_twice_or_after_a_refusal_even_across_a_graceful_restart() {
    assert_no_copy_runs_twice_or_after_a_refusal(&mut Front::ingress("").await).await;
}

#[tokio::test]
async fn with_deduplicate_turned_off_each_copy_runs() {
    let front = Front::ingress("deduplicate = false").await;
    assert_eq!(
        [send(&front, "a", 1).await, send(&front, "a", 1).await],
        ["200 "; 2]
    );
}

#[tokio::test]
async fn a_damaged_file_of_ids_is_named_and_stops_the_start() {
    let mut front = Front::ingress("").await;
    front.gate.kill();
    front
        .gate
        .folder
        .write("ingress.state/dispatch-ids.json", "{");
    let run = front.gate.command(&["run"]).await;
    assert!(
        !run.success && run.stderr.contains("dispatch-ids.json; delete it"),
        "{run:?}"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn with_postgres_no_copy_runs_twice_or_after_a_refusal_even_across_a_crash() {
    let (database, mut front) = (Database::start(), Front::ingress("").await);
    let file = format!("{}.toml", front.gate.name);
    front.gate.kill();
    front.gate.folder.write(
        &file,
        format!(
            "store.url = '{}'\n{}",
            database.url(),
            front.gate.folder.read(&file)
        ),
    );
    assert!(front.gate.command(&["store", "import"]).await.success);
    front.gate.restart().await;
    front.address = front.gate.address("ingress");
    assert_no_copy_runs_twice_or_after_a_refusal(&mut front).await;
    front.gate.restart().await;
    assert_eq!(send(&front, "c", 2).await, "502 unknown");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn while_a_fence_lacks_its_store_one_outcome_is_unknown_and_the_rest_are_refused_unsent() {
    let (database, folder, service) = (
        Database::start(),
        Folder::with_keys().await,
        Server::ok().await,
    );
    let top = format!("store.url = '{}'", database.url());
    let config = ingress_config(
        &service.url(),
        &Extra {
            top: &top,
            ingress: "deduplicate = true",
            ..Extra::default()
        },
    );
    let ingress = Gate::start(&folder, "ingress", &config).await;
    let url = format!("http://{}", ingress.address("ingress"));
    let config = egress_config(
        &url,
        &Extra {
            peer: "wait = '20s'",
            ..Extra::default()
        },
    );
    let egress = Gate::start(&folder, "egress", &config).await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );

    database.crash();
    assert_eq!(ran(&dispatch(&egress, "summarize").send().await), "maybe");
    for capability in ["summarize", "translate"].repeat(10) {
        let reply = dispatch(&egress, capability).send().await;
        assert_eq!(
            (&*reply.outcome(), &*ran(&reply)),
            ("503 PEER_UNREACHABLE peer_unavailable", "no")
        );
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    assert_eq!(
        ingress
            .metric("fence_total", &[("result", "outcome_unknown")])
            .await,
        1.0
    );
    assert_eq!(
        client::get(ingress.address("admin"), "/readyz")
            .send()
            .await
            .code,
        503
    );
    assert!(
        egress
            .command(&["status"])
            .await
            .stdout
            .contains("cannot reach its store")
    );
    assert!(
        egress
            .command(&["explain", "org-b", "summarize"])
            .await
            .stdout
            .contains("PEER_UNREACHABLE")
    );

    database.resume();
    eventually("work flows again", async || {
        dispatch(&egress, "summarize").send().await.code == 200
    })
    .await;
    assert_eq!(
        (
            service.seen().len(),
            ingress
                .metric("fence_total", &[("result", "outcome_unknown")])
                .await
        ),
        (2, 1.0)
    );
}
