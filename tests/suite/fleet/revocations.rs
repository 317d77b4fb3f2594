//! A revocation at one replica, while another still has the old files.

use super::{Fleet, LONG_LEASE, Replica};
use crate::support::{client, eventually};

const CALLER: &str = "[ingress.callers.org-a]";
const DENIED_CALLER: &str = "[ingress.callers.org-a]\nstate = 'DENIED'";

impl Fleet {
    /// What each replica says to a dispatch under the latest stamp, if they agree.
    async fn verdict(&self, first: &Replica, second: &Replica) -> String {
        let mut verdict = String::new();
        eventually("the replicas agree", async || {
            let stamp = self.stamp(first).await;
            verdict = self.dispatch(first, &stamp).await;
            verdict != "412 stale" && verdict == self.dispatch(second, &stamp).await
        })
        .await;
        verdict
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn old_files_undo_no_revocation_until_an_operator_publishes_them() {
    for (granted, revoked, refusal, restored) in [
        (CALLER, DENIED_CALLER, "403 denied", "the caller org-a"),
        (
            "summarize]\ncallers = [\"org-a\"]",
            "summarize]\ncallers = []",
            "403 denied",
            "use of summarize by org-a",
        ),
        (
            "\"CONVERGED\" # summarize",
            "'PENDING'",
            "428 pending",
            "the capability summarize",
        ),
    ] {
        let fleet = Fleet::new().await;
        let (first, mut second) = fleet.pair(LONG_LEASE).await;
        first.gate.edit_config(granted, revoked).await;
        second.gate.restart_gracefully("ingress").await;
        assert_eq!(
            fleet.verdict(&first, &second).await,
            refusal,
            "after a start"
        );

        let before = fleet.stamp(&second).await;
        fleet.folder.write("second.watched", "rotated");
        eventually("the epoch rises", async || {
            fleet.stamp(&second).await != before
        })
        .await;
        second.gate.bump().await;
        second
            .gate
            .edit_config("\"CONVERGED\" # translate", "'DENIED'")
            .await;
        assert_eq!(
            fleet.verdict(&first, &second).await,
            refusal,
            "after a watched file, a bump and another edit"
        );

        assert!(
            second
                .gate
                .command(&["status"])
                .await
                .stdout
                .contains("files differ")
        );
        assert_eq!(second.gate.metric("ingress_files_differ", &[]).await, 1.0);
        let token = format!(
            "Bearer {}",
            fleet.folder.read("second.state/admin.token").trim()
        );
        let console = client::get(second.gate.address("admin"), "/ui/")
            .header("authorization", token)
            .send()
            .await;
        assert!(console.text().contains("files differ"), "{console:?}");

        let published = second.gate.command(&["bump", "--publish"]).await;
        assert!(
            published.success && published.stderr.contains(restored),
            "{published:?}"
        );
        assert_eq!(fleet.verdict(&first, &second).await, "200");
        assert!(
            second
                .gate
                .metrics()
                .await
                .contains("epochgate_ingress_files_differ 0\n")
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_a_replicas_files_take_away_is_published_by_a_bump_and_by_a_reload() {
    let fleet = Fleet::new().await;
    let (first, second) = fleet.pair(LONG_LEASE).await;
    first.gate.edit_config(CALLER, DENIED_CALLER).await;
    for by_signal in [false, true] {
        second.gate.edit_config(CALLER, DENIED_CALLER).await;
        second.gate.edit_config(DENIED_CALLER, CALLER).await;
        assert_eq!(
            fleet.verdict(&first, &second).await,
            "200",
            "an edit restores what it grants"
        );
        if by_signal {
            first.gate.signal("HUP");
            eventually("it has reloaded", async || {
                first.gate.events("reloaded").len() == 2
            })
            .await;
        } else {
            first.gate.bump().await;
        }
        assert_eq!(fleet.verdict(&first, &second).await, "403 denied");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_start_publishes_a_grant_that_was_never_revoked() {
    let fleet = Fleet::new().await;
    let (first, mut second) = fleet.pair(LONG_LEASE).await;
    first.gate.edit_config(CALLER, DENIED_CALLER).await;
    second.gate.kill();
    let config = fleet
        .folder
        .read("second.toml")
        .replace(CALLER, DENIED_CALLER);
    fleet.folder.write(
        "second.toml",
        config + "[ingress.capabilities.ocr]\ncallers = ['org-a']\n",
    );
    second.gate.restart().await;
    assert_eq!(second.gate.status().await["ingress"]["files_differ"], false);
    eventually("the first serves it too", async || {
        first.gate.status().await["ingress"]["files_differ"] == true
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_new_replica_on_an_emptied_database_lifts_nothing_that_a_running_one_knows() {
    let fleet = Fleet::new().await;
    let first = fleet.replica("first", LONG_LEASE, "eu").await;
    first.gate.edit_config(CALLER, DENIED_CALLER).await;
    assert!(
        first
            .gate
            .command(&["pause", "--capability", "translate", "--reason", "a fault"])
            .await
            .success
    );
    fleet
        .database
        .sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    let second = fleet.replica("second", LONG_LEASE, "eu").await;
    eventually("the pause is back", async || {
        second.gate.status().await["ingress"]["pauses"][0]["reason"] == "a fault"
    })
    .await;
    assert_eq!(fleet.verdict(&first, &second).await, "403 denied");
}
