//! Beside the binary of the last release: its partners, its configs and its stores.

use crate::{
    answers::moves::{DELEGATED, PATIENT, QUARANTINED, outcome},
    support::{
        PATIENCE, client, eventually,
        orgs::{Extra, egress_config, ingress_config},
        peer::{Key, Peer},
        postgres::Database,
        process::{BINARY, Folder, Gate, released_binary},
        server::Server,
    },
};

#[tokio::test]
#[ignore = "needs the released binary from .ci/build-released"]
async fn each_role_works_with_the_released_other_and_takes_over_its_config_and_store() {
    let released = released_binary();
    for (ingress_binary, egress_binary) in [(&*released, BINARY), (BINARY, &*released)] {
        let (folder, service, extra) = (
            Folder::with_keys().await,
            Server::ok().await,
            Extra {
                peer: PATIENT,
                ..Extra::default()
            },
        );
        let mut ingress = Gate::start_as(
            &[ingress_binary],
            &folder,
            "ingress",
            &ingress_config(&service.url(), &extra),
        )
        .await;
        let config = egress_config(&format!("http://{}", ingress.address("ingress")), &extra);
        let mut egress = Gate::start_as(&[egress_binary], &folder, "egress", &config).await;
        assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
        let epoch = ingress.bump().await;
        assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
        ingress
            .edit_config("\"CONVERGED\" # translate", "\"PENDING\"")
            .await;
        egress.edit_config(PATIENT, "wait = '0s'").await;
        assert!(
            outcome(&egress, "translate")
                .await
                .starts_with("428 NEGOTIATION_PENDING")
        );
        assert_eq!(service.seen().len(), 2);

        let stamp = ingress.status().await["ingress"]["stamp"].take();
        ingress.restart().await;
        egress.restart().await;
        assert_eq!(
            ingress.status().await["ingress"]["stamp"],
            stamp,
            "an upgrade changes no stamp"
        );
        assert!(egress.status().await["peers"][0]["floor"].as_u64() >= Some(epoch));
    }
}

#[tokio::test]
#[ignore = "needs the released binary from .ci/build-released"]
async fn a_quarantine_that_the_released_binary_stored_outlives_the_upgrade() {
    let (peer, folder) = (Peer::start().await, Folder::with_keys().await);
    folder.write("org-b.jwks.json", Key::jwks(&peer.script().published));
    let config = egress_config(
        &peer.server.url(),
        &Extra {
            peer: PATIENT,
            ..Extra::default()
        },
    );
    let mut egress = Gate::start_as(&[&released_binary()], &folder, "egress", &config).await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    peer.script().epoch = 40;
    assert_eq!(outcome(&egress, "translate").await, QUARANTINED);
    eventually("it is stored", async || {
        egress.metric("negotiations_total", &[]).await == 2.0
    })
    .await;
    egress.restart().await;
    peer.script().epoch = 41;
    assert_eq!(outcome(&egress, "summarize").await, QUARANTINED);
}

async fn assert_refuses_to_start(released: &str, gate: &Gate) {
    let output = tokio::process::Command::new(released)
        .args(["run", "--config"])
        .arg(gate.folder.path(&format!("{}.toml", gate.name)))
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(PATIENCE, output).await;
    let output = output.expect("it refuses to start").unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("run a newer epochgate"),
        "{output:?}"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and the released binary from .ci/build-released"]
async fn the_released_binary_refuses_a_migrated_store() {
    let (database, service, released) = (Database::start(), Server::ok().await, released_binary());
    for top in ["", &format!("store.url = '{}'", database.url())] {
        let config = ingress_config(
            &service.url(),
            &Extra {
                top,
                ..Extra::default()
            },
        );
        let folder = Folder::with_keys().await;
        let mut ingress = Gate::start_as(&[&released], &folder, "ingress", &config).await;
        ingress.restart().await;
        ingress.kill();
        assert_refuses_to_start(&released, &ingress).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and the released binary from .ci/build-released"]
async fn a_released_ingress_that_runs_through_the_migration_loses_its_lease() {
    let (database, service, released) = (Database::start(), Server::ok().await, released_binary());
    let top = &format!("store = {{ url = '{}', lease = '1s' }}", database.url());
    let config = ingress_config(
        &service.url(),
        &Extra {
            top,
            ..Extra::default()
        },
    );
    let folder = Folder::with_keys().await;
    let old = Gate::start_as(&[&released], &folder, "old", &config).await;
    let readiness = async || {
        client::get(old.address("admin"), "/readyz")
            .send()
            .await
            .code
    };
    eventually("it is ready", async || readiness().await == 200).await;
    let _new = Gate::start(&folder, "new", &config).await;
    eventually("it is not ready", async || readiness().await == 503).await;
    assert!(!old.command(&["pause", "--reason", "audit"]).await.success);
    // It has stored nothing that the new binary cannot read.
    Gate::start(&folder, "later", &config).await;
}
