//! One epoch and one policy, whichever replica answers.

use std::time::Duration;

use futures_util::future::join_all;

use super::{Fleet, LONG_LEASE};
use crate::support::{
    bumps::assert_each_task_runs_once_and_fresh,
    eventually,
    orgs::{Extra, egress_config},
    process::Gate,
    wire::Wire,
};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_with_the_same_files_share_a_stamp_that_no_restart_moves() {
    let fleet = Fleet::new().await;
    let (first, mut second) = fleet.pair(LONG_LEASE).await;
    let stamp = fleet.stamp(&first).await;
    assert_eq!(fleet.stamp(&second).await, stamp);

    second.gate.restart().await;
    for replica in [&first, &second] {
        assert_eq!(fleet.dispatch(replica, &stamp).await, "200");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_with_different_files_all_serve_one_policy_and_do_not_fight() {
    let fleet = Fleet::new().await;
    let first = fleet.replica("first", LONG_LEASE, "eu").await;
    let before = fleet.stamp(&first).await.epoch;
    let second = fleet.replica("second", LONG_LEASE, "ch").await;
    let settles_on = async |residency: &str, above: u64| {
        eventually("the epoch rises", async || {
            fleet.signed_by(&first).await.0 > above
        })
        .await;
        let signed = fleet.signed_by(&first).await;
        assert_eq!(signed.1, residency);
        // Renewals are the clock: three take longer than several looks at the files.
        for _ in 0..3 {
            let renewed = || {
                fleet
                    .database
                    .sql("SELECT min(expires) FROM epochgate_leases")
            };
            let last = renewed();
            eventually("a lease is renewed", async || renewed() != last).await;
            for replica in [&first, &second] {
                assert_eq!(fleet.signed_by(replica).await, signed);
            }
        }
        signed.0
    };
    let epoch = settles_on("ch", before).await;

    first
        .gate
        .edit_config("[ingress]", "[ingress] # edited")
        .await;
    assert_eq!(
        fleet.signed_by(&first).await,
        (epoch, "ch".into()),
        "a reload that changes no policy"
    );
    first.gate.bump().await;
    let epoch = settles_on("ch", epoch).await;
    first.gate.edit_config("\"eu\"", "\"uk\"").await;
    let epoch = settles_on("uk", epoch).await;
    fleet.folder.write("second.watched", "rotated");
    settles_on("uk", epoch).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lagging_replica_reads_the_store_before_it_judges_a_newer_stamp_or_signs() {
    let fleet = Fleet::new().await;
    let (first, second) = fleet.pair(LONG_LEASE).await;
    second
        .wire
        .change(|wire| wire.delay = Duration::from_millis(200));

    first.gate.edit_config("\"eu\"", "\"ch\"").await;
    assert_eq!(
        fleet.dispatch(&second, &fleet.stamp(&first).await).await,
        "200"
    );
    first.gate.edit_config("\"ch\"", "\"uk\"").await;
    let stamp = fleet.stamp(&first).await;
    assert_eq!(fleet.signed_by(&second).await, (stamp.epoch, "uk".into()));

    // One that cannot read does not call the stamp stale, which would look like a regression.
    second.wire.change(|wire| wire.frozen = true);
    first.gate.edit_config("\"uk\"", "\"eu\"").await;
    assert_eq!(
        fleet.dispatch(&second, &fleet.stamp(&first).await).await,
        "503 unavailable"
    );
    assert_eq!(fleet.offer(&second).send().await.code, 503);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_restored_or_emptied_database_gets_the_running_policy_back_under_a_new_epoch() {
    let fleet = Fleet::new().await;
    let (first, second) = fleet.pair(LONG_LEASE).await;
    fleet
        .database
        .sql("CREATE TABLE backup AS SELECT * FROM epochgate_editions");
    first.gate.edit_config("\"eu\"", "\"ch\"").await;

    for restore in [
        "UPDATE epochgate_editions SET epoch = backup.epoch, record = backup.record FROM backup",
        "DELETE FROM epochgate_editions; DELETE FROM epochgate_leases",
    ] {
        let shown = first.gate.bump().await;
        fleet.database.sql(restore);
        for replica in [&second, &first] {
            assert!(fleet.stamp(replica).await.epoch >= shown, "{restore}");
            let (epoch, residency) = fleet.signed_by(replica).await;
            assert!(
                epoch > shown && residency == "ch",
                "{restore}: {epoch} after {shown}, {residency}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_hundred_bumps_across_replicas_cause_no_stale_lost_or_doubled_run_and_no_error() {
    let fleet = Fleet::new().await;
    let ingresses = <[_; 2]>::from(fleet.pair(LONG_LEASE).await);
    let balancer = Wire::to(
        &ingresses
            .each_ref()
            .map(|replica| replica.gate.address("ingress")),
    )
    .await;
    let store = format!("[store]\nurl = \"{}\"", fleet.database.url());
    let extra = Extra {
        peer: "wait = \"20s\"",
        top: &store,
        ..Extra::default()
    };
    let config = egress_config(&format!("http://{}", balancer.address), &extra);
    let egresses =
        join_all(["out-1", "out-2"].map(|name| Gate::start(&fleet.folder, name, &config))).await;

    let replicas: Vec<_> = ingresses.iter().map(|replica| &replica.gate).collect();
    assert_each_task_runs_once_and_fresh(
        8,
        &[&egresses[0], &egresses[1]],
        &replicas,
        &fleet.service,
    )
    .await;
    for egress in &egresses {
        assert!(
            egress.metric("resends_total", &[]).await > 0.0,
            "the bumps met work in flight"
        );
        assert_eq!(egress.metric("epoch_regressions_total", &[]).await, 0.0);
    }
    for replica in &ingresses {
        assert!(
            replica
                .gate
                .metric("fence_total", &[("result", "admitted")])
                .await
                > 0.0,
            "both took work"
        );
    }
}
