//! When the ingress's epoch rises, and when it stays.

use super::{Fence, Stamp, now, verdict};
use crate::support::{
    eventually,
    orgs::{Extra, Orgs},
    peer::{DIRECTORY, Key, dispatch},
    server::Server,
};

/// Waits for a higher epoch, and checks that only that one is admitted.
async fn risen(fence: &Fence, old: &Stamp) -> Stamp {
    eventually("the epoch rises", async || {
        fence.stamp().await.epoch > old.epoch
    })
    .await;
    let new = fence.stamp().await;
    assert_eq!(
        verdict(&fence.dispatch(old, "summarize").send().await),
        "412 stale"
    );
    assert_eq!(
        verdict(&fence.dispatch(&new, "summarize").send().await),
        "200"
    );
    new
}

#[tokio::test]
async fn a_watched_file_or_a_new_signing_key_raises_the_epoch_under_the_same_digest() {
    let fence = Fence::start().await;
    let folder = &fence.gate.folder;
    assert!(folder.run(&["keygen", "next"]).await.success);
    for (file, content) in [
        ("watched", "other".to_owned()),
        ("org-b.key", folder.read("next.key")),
    ] {
        let old = fence.stamp().await;
        folder.write(file, content);
        let new = risen(&fence, &old).await;
        assert_eq!(new.digest, old.digest, "{file}");
        assert_eq!(fence.bundle("org-a", "summarize").await["epoch"], new.epoch);
    }
}

#[tokio::test]
async fn once_bump_returns_the_old_epoch_is_refused_and_the_new_one_survives_a_kill() {
    let mut fence = Fence::start().await;
    let old = fence.stamp().await;
    let new = Stamp {
        epoch: fence.gate.bump().await,
        ..old.clone()
    };
    assert_eq!(
        verdict(&fence.dispatch(&old, "summarize").send().await),
        "412 stale"
    );
    fence.gate.restart().await;
    assert_eq!(risen(&fence, &old).await, new);
}

#[tokio::test]
async fn a_restart_comments_key_order_and_a_callers_keys_leave_the_stamp() {
    let mut fence = Fence::start().await;
    let stamp = fence.stamp().await;
    fence.gate.restart().await;
    assert_eq!(fence.stamp().await, stamp);

    fence.gate.folder.write(
        "more.jwks.json",
        Key::jwks(&[fence.key.clone(), Key::new("caller-2")]),
    );
    fence.gate.folder.write("watched", "first");
    let edits = [
        ("# summarize", "# another comment"),
        (
            r#"callers = ["org-pending"], state = "PENDING""#,
            r#"state = "PENDING", callers = ["org-pending"]"#,
        ),
        ("org-a.jwks.json", "more.jwks.json"),
    ];
    for (from, to) in edits {
        fence.gate.edit_config(from, to).await;
        assert_eq!(fence.stamp().await, stamp, "{to}");
    }
}

#[tokio::test]
async fn a_change_or_a_lost_database_while_it_is_down_raises_the_epoch() {
    let started = now();
    let mut fence = Fence::start().await;
    let first = fence.stamp().await;
    assert!(first.epoch >= started.unsigned_abs() * 1000);

    fence.gate.kill();
    fence.gate.folder.write("watched", "other");
    fence.gate.restart().await;
    let second = risen(&fence, &first).await;

    fence.gate.kill();
    std::fs::remove_dir_all(fence.gate.folder.path("ingress.state")).unwrap();
    fence.gate.restart().await;
    assert_eq!(risen(&fence, &second).await.digest, first.digest);
}

#[tokio::test]
async fn a_change_of_policy_moves_the_stamp_and_only_that_capabilitys_policy_epoch() {
    let fence = Fence::start().await;
    let first = fence.stamp().await;
    let directory = async || {
        fence
            .signed("org-a", fence.get(DIRECTORY))
            .send()
            .await
            .json()
    };
    let before = directory().await;
    let bumped = Stamp {
        epoch: fence.gate.bump().await,
        ..first.clone()
    };
    assert_eq!(directory().await, before);

    fence
        .gate
        .edit_config("\"CONVERGED\" # translate", "\"DEGRADED\"")
        .await;
    let changed = risen(&fence, &bumped).await;
    assert_ne!(changed.digest, first.digest);
    assert_eq!(
        fence.bundle("org-a", "translate").await["policy_epoch"],
        changed.epoch.to_string()
    );
    assert_eq!(
        fence.bundle("org-a", "summarize").await["policy_epoch"],
        first.epoch.to_string()
    );
}

#[tokio::test]
async fn a_restored_ingress_is_bumped_before_it_starts_and_no_partner_notices() {
    let extra = Extra {
        peer: "wait = '20s'",
        ..Extra::default()
    };
    let Orgs {
        egress,
        mut ingress,
        service: _service,
    } = Orgs::start(Server::ok().await, extra).await;
    let (folder, address) = (ingress.folder.clone(), ingress.address("ingress"));
    std::fs::copy(
        folder.path("ingress.state/epochgate.db"),
        folder.path("backup.db"),
    )
    .unwrap();
    let floor = ingress.bump().await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );

    ingress.kill();
    std::fs::copy(
        folder.path("backup.db"),
        folder.path("ingress.state/epochgate.db"),
    )
    .unwrap();
    let epoch = ingress.bump().await;
    assert!(epoch > floor);
    let listen = |address: &str| format!("[ingress]\nlisten = \"{address}");
    folder.write(
        "ingress.toml",
        folder
            .read("ingress.toml")
            .replace(&listen("127.0.0.1:0"), &listen(&address.to_string())),
    );
    ingress.restart().await;
    let reply = dispatch(&egress, "translate").send().await;
    assert_eq!(
        (&*reply.outcome(), reply.header("federation-epoch")),
        ("200 DELEGATED", &*epoch.to_string())
    );
}
