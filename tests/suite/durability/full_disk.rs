//! A write that fails leaves no half of a file behind.

use std::fs;

use tokio::process::Command;

use crate::support::{
    peer::Peer,
    process::{BINARY, Folder},
};

/// Files can be made, and take no byte, as on a full disk.
async fn assert_fails_without_space(folder: &Folder, args: &[&str]) {
    let mut command = Command::new("sh");
    command
        .args(["-c", "trap '' XFSZ; ulimit -f 0; exec \"$@\"", "sh", BINARY])
        .args(args);
    let output = command
        .current_dir(folder.path(""))
        .kill_on_drop(true)
        .output()
        .await
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("cannot write"),
        "{output:?}"
    );
}

#[tokio::test]
async fn a_start_on_a_full_disk_leaves_no_empty_token_or_address() {
    let peer = Peer::start().await;
    let mut egress = peer.egress("").await;
    egress.kill();
    let address = egress.folder.read("egress.state/admin.address");
    fs::remove_file(egress.folder.path("egress.state/admin.token")).unwrap();
    assert_fails_without_space(&egress.folder, &["run", "--config", "egress.toml"]).await;
    assert!(!egress.folder.path("egress.state/admin.token").exists());
    assert_eq!(egress.folder.read("egress.state/admin.address"), address);
    egress.restart().await;
    assert_eq!(egress.status().await["org"], "org-a");
}

#[tokio::test]
async fn an_empty_admin_token_is_replaced() {
    let peer = Peer::start().await;
    let mut egress = peer.egress("").await;
    egress.kill();
    egress.folder.write("egress.state/admin.token", "");
    egress.restart().await;
    assert_eq!(egress.status().await["org"], "org-a");
}

#[tokio::test]
async fn keygen_and_init_can_be_repeated_after_a_full_disk() {
    let folder = Folder::new();
    for command in [&["keygen", "my-org"][..], &["init"]] {
        let files = || fs::read_dir(folder.path("")).unwrap().count();
        let before = files();
        assert_fails_without_space(&folder, command).await;
        assert_eq!(files(), before, "{command:?}");
        assert!(folder.run(command).await.success, "{command:?}");
    }
}
