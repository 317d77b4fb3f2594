//! Each kind of file is taken in without a signal.

use std::{fs, io::Write, os::unix::fs::symlink, time::Duration};

use serde_json::json;

use super::{DELEGATED, outcome, reload_after};
use crate::support::{
    client::{self, Connection},
    eventually,
    front::Front,
    orgs::{Extra, egress_config, ingress_config},
    peer::Peer,
    process::{Folder, Gate},
    server::{Server, header},
    tls::Authority,
};

/// Updates a file as Kubernetes does a volume: the file is a link through `..data`, which is swapped.
fn project(folder: &Folder, version: &str, file: &str, content: &str) {
    let link = |target: &str, name| {
        symlink(target, folder.path("..link")).unwrap();
        fs::rename(folder.path("..link"), folder.path(name)).unwrap();
    };
    let old = fs::read_link(folder.path("..data"));
    fs::create_dir(folder.path(version)).unwrap();
    fs::write(folder.path(version).join(file), content).unwrap();
    link(version, "..data");
    match old {
        Ok(old) => fs::remove_dir_all(folder.path("").join(old)).unwrap(),
        Err(_) => link(&format!("..data/{file}"), file),
    }
}

#[tokio::test]
async fn an_open_connection_follows_the_routes_through_two_symlink_swaps() {
    for front in Front::both().await {
        let (folder, file) = (&front.gate.folder, format!("{}.toml", front.gate.name));
        let config = folder.read(&file);
        project(folder, "..0", &file, &config);
        let mut connection = Connection::open(front.address).await;
        let mut send = async |path| {
            connection
                .send(front.claiming("translate", front.post(path, "a task")))
                .await
        };
        assert_eq!(send("/translate").await.code, 200);
        let unrouted = send("/nowhere").await.code;
        assert!(unrouted >= 400);
        for (version, gone, added) in [
            ("..1", "/translate", "/second"),
            ("..2", "/second", "/third"),
        ] {
            reload_after(&front.gate, || {
                project(folder, version, &file, &config.replace("/translate", added))
            })
            .await;
            assert_eq!(send(gone).await.code, unrouted);
            assert_eq!(send(added).await.code, 200);
        }
    }
}

#[tokio::test]
async fn a_changed_secret_is_sent_from_then_on() {
    let peer = Peer::start().await;
    let egress = peer.egress("wait = '20s'").await;
    project(&egress.folder, "..0", "secret", "first");
    egress
        .edit_config(
            "wait =",
            "credentials = { header = 'x-api-key', file = 'secret' }\nwait =",
        )
        .await;
    for secret in ["second", "third"] {
        reload_after(&egress, || {
            project(&egress.folder, &format!("..{secret}"), "secret", secret)
        })
        .await;
        assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
        assert_eq!(
            header(&peer.dispatches().pop().unwrap(), "x-api-key"),
            secret
        );
    }
}

#[tokio::test]
async fn a_changed_directory_file_is_read_before_its_scheduled_time() {
    let peer = Peer::start().await;
    let egress = peer
        .egress("trust = 'directory'\nwait = '20s'\ndirectory_refresh = '4m'")
        .await;
    let grant = |name| {
        let entry = json!({ "name": name, "status": "granted", "policy_epoch": "7" });
        egress.folder.write(
            "directory.json",
            json!({ "capabilities": [entry] }).to_string(),
        );
    };
    grant("summarize");
    egress
        .edit_config("wait =", "directory = 'directory.json'\nwait =")
        .await;
    assert_eq!(outcome(&egress, "summarize").await, "200 PROBED");
    grant("translate");
    eventually("the grant is gone", async || {
        outcome(&egress, "summarize").await.ends_with("not_granted")
    })
    .await;
    assert_eq!(outcome(&egress, "translate").await, "200 PROBED");
}

#[tokio::test]
async fn a_changed_certificate_is_served_and_changed_roots_apply_at_once() {
    let (folder, service) = (Folder::with_keys().await, Server::ok().await);
    Authority::new(&folder, "stranger").server("server", &["127.0.0.1"]);
    let trusted = Authority::new(&folder, "roots");
    let extra = Extra {
        ingress: "tls = { cert_file = 'server.pem', key_file = 'server.key' }",
        peer: "ca_file = 'roots.pem'\nwait = '200ms'\nbackoff_max = '200ms'\npool_idle_timeout = '5m'",
        top: "",
    };
    let ingress = Gate::start(&folder, "ingress", &ingress_config(&service.url(), &extra)).await;
    let url = format!("https://{}", ingress.address("ingress"));
    let egress = Gate::start(&folder, "egress", &egress_config(&url, &extra)).await;
    assert_ne!(outcome(&egress, "summarize").await, DELEGATED);

    reload_after(&ingress, || trusted.server("server", &["127.0.0.1"])).await;
    eventually("the new certificate is served", async || {
        outcome(&egress, "summarize").await == DELEGATED
    })
    .await;

    reload_after(&egress, || drop(Authority::new(&folder, "roots"))).await;
    assert_ne!(
        outcome(&egress, "summarize").await,
        DELEGATED,
        "a connection outlived its roots"
    );
}

#[tokio::test]
async fn only_the_current_admin_token_is_accepted() {
    let peer = Peer::start().await;
    let egress = peer.egress("").await;
    let code = async |token: &str| {
        let call = client::get(egress.address("admin"), "/status");
        call.header("authorization", format!("Bearer {token}"))
            .send()
            .await
            .code
    };
    let made = egress.folder.read("egress.state/admin.token");
    assert_eq!(
        [code(made.trim()).await, code("wrong").await, code("").await],
        [200, 401, 401]
    );

    egress.folder.write("token", "the-first-token\n");
    egress
        .edit_config("signing_key", "admin.token_file = 'token'\nsigning_key")
        .await;
    assert_eq!(
        [code("the-first-token").await, code(made.trim()).await],
        [200, 401]
    );

    reload_after(&egress, || {
        egress.folder.write("token", "the-second-token\n")
    })
    .await;
    assert_eq!(
        [
            code("the-second-token").await,
            code("the-first-token").await
        ],
        [200, 401]
    );
    assert_eq!(egress.status().await["org"], "org-a");
}

#[tokio::test]
async fn a_polled_file_is_not_read_again_until_it_changes() {
    const SIZE: usize = 1 << 20;
    let (folder, service) = (Folder::with_keys().await, Server::ok().await);
    folder.write("credential", "a".repeat(SIZE));
    let config = ingress_config(
        &service.url(),
        &Extra {
            ingress: "watch = ['credential']",
            ..Extra::default()
        },
    );
    let ingress = Gate::start(
        &folder,
        "ingress",
        &format!("{config}# {}", "a".repeat(SIZE)),
    )
    .await;
    let bytes_read = || {
        let counters = fs::read_to_string(format!("/proc/{}/io", ingress.pid())).unwrap();
        counters
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    eventually(
        "a second passes without a read of either file",
        async || {
            let before = bytes_read();
            tokio::time::sleep(Duration::from_secs(1)).await;
            bytes_read() - before < SIZE
        },
    )
    .await;

    // In place, and with the size and the time that it had, as `rsync --inplace --times` can leave it.
    let (stamp, path) = (
        ingress.status().await["ingress"]["stamp"].take(),
        folder.path("credential"),
    );
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    let mut file = fs::File::options().write(true).open(path).unwrap();
    file.write_all(b"b")
        .and_then(|()| file.set_modified(modified))
        .unwrap();
    eventually("the epoch rises", async || {
        ingress.status().await["ingress"]["stamp"] != stamp
    })
    .await;
}
