//! Revoking a caller in a hurry.

use std::fs;

use super::{Fence, PLAIN};
use crate::support::eventually;

fn edit(fence: &Fence, from: &str, to: &str) {
    fence.gate.folder.write(
        "ingress.toml",
        fence.gate.folder.read("ingress.toml").replace(from, to),
    );
}

async fn epoch(fence: &Fence) -> u64 {
    fence.gate.metric("ingress_epoch", &[]).await as u64
}

#[tokio::test]
async fn a_bump_takes_in_an_edit_that_was_only_just_made() {
    let fence = Fence::start("", PLAIN).await;
    fence.gate.bump().await;
    assert!(
        fence.gate.events("reloaded").is_empty(),
        "files that have not changed need no reload"
    );
    edit(&fence, "'CONVERGED'", "'DENIED'");
    fence.gate.bump().await;
    assert_eq!(
        fence
            .dispatch("org-a")
            .await
            .send()
            .await
            .header("federation-refused"),
        "denied"
    );
}

#[tokio::test]
async fn a_bump_over_a_bad_config_raises_the_epoch_and_fails() {
    let fence = Fence::start("", PLAIN).await;
    let before = epoch(&fence).await;
    edit(&fence, "'CONVERGED'", "'DENEID'");
    let output = fence.gate.command(&["bump"]).await;
    assert!(
        !output.success
            && output.stderr.contains("the old policy stands")
            && output.stderr.contains("DENEID"),
        "{output:?}"
    );
    assert!(epoch(&fence).await > before);
}

#[tokio::test]
async fn a_missing_watched_file_does_not_stop_a_revocation() {
    let fence = Fence::start("", &format!("watch = ['api.secret']\n{PLAIN}")).await;
    fs::remove_file(fence.gate.folder.path("api.secret")).unwrap();
    fence.gate.edit_config("'CONVERGED'", "'DENIED'").await;
    assert_eq!(
        fence
            .dispatch("org-a")
            .await
            .send()
            .await
            .header("federation-refused"),
        "denied"
    );
    let check = fence.gate.command(&["check"]).await;
    assert!(
        !check.success && check.stderr.contains("api.secret"),
        "a start would still fail: {check:?}"
    );
}

#[tokio::test]
async fn a_failed_reload_is_tried_again() {
    let fence = Fence::start("", PLAIN).await;
    edit(&fence, "[ingress]", "audit.path = 'logs/audit'\n[ingress]");
    eventually("the reload fails", async || {
        !fence.gate.events("cannot reload").is_empty()
    })
    .await;
    fs::create_dir(fence.gate.folder.path("logs")).unwrap();
    eventually("it is tried again", async || {
        !fence.gate.events("reloaded").is_empty()
    })
    .await;
}

#[tokio::test]
async fn the_commands_reach_the_process_without_a_config() {
    let fence = Fence::start("", PLAIN).await;
    edit(&fence, "[ingress]", "[ingress");
    let stderr = fence.gate.command(&["status"]).await.stderr;
    assert!(
        stderr.contains("ingress.toml:")
            && stderr.contains("--admin ADDRESS and --token-file FILE"),
        "{stderr}"
    );
    let (address, before) = (fence.gate.address("admin").to_string(), epoch(&fence).await);
    let run = async |command: &[&str]| {
        fence
            .gate
            .folder
            .run(
                &[
                    command,
                    &[
                        "--admin",
                        &address,
                        "--token-file",
                        "ingress.state/admin.token",
                    ],
                ]
                .concat(),
            )
            .await
    };
    assert!(run(&["status"]).await.stdout.contains("Ingress of org-b"));
    assert!(
        run(&["release", "org-c", "--reason", "x"])
            .await
            .stderr
            .contains("runs no egress")
    );
    assert!(run(&["bump"]).await.stderr.contains("the epoch rose"));
    assert!(epoch(&fence).await > before);
}

#[tokio::test]
async fn a_bump_must_leave_a_trillion_epochs() {
    let fence = Fence::start("", PLAIN).await;
    let before = epoch(&fence).await;
    for to in ["999999999999999", "999000000000000"] {
        assert!(
            fence
                .gate
                .command(&["bump", "--to", to])
                .await
                .stderr
                .contains("under a trillion")
        );
    }
    assert_eq!(epoch(&fence).await, before);
    assert!(
        fence
            .gate
            .command(&["bump", "--to", "998999999999999"])
            .await
            .success
    );
    assert_eq!(fence.gate.bump().await, 999_000_000_000_000);
}
