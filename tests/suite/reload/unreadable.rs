//! A secret that cannot be read closes what it belongs to, and nothing else.

use super::DELEGATED;
use crate::support::{
    client, eventually,
    orgs::{Extra, Orgs, egress_config},
    peer::{KEYS, Key, Peer, dispatch},
    process::{Folder, Gate},
    server::Server,
};

const AGENT: &str =
    "[egress.agents.planner]\ntoken_file = 'planner.token'\npeers = ['org-b', 'org-c']\n";

async fn until_whole(gate: &Gate, is_whole: bool) {
    let line = format!(
        "epochgate_config_last_reload_successful {}\n",
        u8::from(is_whole)
    );
    eventually(&line, async || gate.metrics().await.contains(&line)).await;
    // The log follows the metric, and `edit_config` would take this reload's line for its own.
    let reloads = gate.metric("config_reloads_total", &[]).await as usize;
    eventually("each reload is logged", async || {
        gate.events("reloaded").len() + gate.events("cannot reload").len() >= reloads
    })
    .await;
}

#[tokio::test]
async fn a_peers_empty_secret_stops_that_peer_and_no_revocation_or_start() {
    let (peer, other, folder) = (
        Peer::start().await,
        Server::ok().await,
        Folder::with_keys().await,
    );
    folder.write("org-b.jwks.json", Key::jwks(&peer.script().published));
    folder.write("planner.token", "leaked");
    folder.write("org-c.secret", "first");
    let config = egress_config(
        &peer.server.url(),
        &Extra {
            peer: "wait = '20s'",
            ..Extra::default()
        },
    );
    let org_c = format!(
        "[egress.peers.org-c]\nurl = '{}'\ntrust = 'pinned'\ncredentials.file = 'org-c.secret'\n\
         routes = [{{ path = '/', capability = 'all' }}]\n",
        other.url()
    );
    let mut egress = Gate::start(&folder, "egress", &format!("{config}{org_c}{AGENT}")).await;
    let outcome = async |egress: &Gate, peer: &str, token: &str| {
        let call = client::post(egress.address("egress"), &format!("/{peer}/summarize"));
        call.header("federation-agent-token", token)
            .send()
            .await
            .outcome()
    };

    folder.write("org-c.secret", "");
    until_whole(&egress, false).await;
    folder.write("planner.token", "fresh");
    eventually("the leaked token is refused", async || {
        outcome(&egress, "org-b", "leaked").await.starts_with("401")
    })
    .await;
    for restarts in [false, true] {
        if restarts {
            egress.restart().await;
        }
        assert_eq!(outcome(&egress, "org-b", "fresh").await, DELEGATED);
        assert_eq!(
            outcome(&egress, "org-c", "fresh").await,
            "503 PEER_UNREACHABLE credentials_unavailable"
        );
        until_whole(&egress, false).await;
        let (check, status) = (
            egress.command(&["check"]).await,
            egress.command(&["status"]).await,
        );
        assert!(
            !check.success
                && check.stderr.contains("org-c.secret")
                && status.stdout.contains("org-c.secret")
        );
    }
    assert!(other.seen().is_empty());

    folder.write("org-c.secret", "second");
    until_whole(&egress, true).await;
    assert_eq!(outcome(&egress, "org-c", "fresh").await, "200 FORWARDED");
}

#[tokio::test]
async fn the_only_agents_missing_token_lets_nobody_in() {
    let peer = Peer::start().await;
    let egress = peer.egress("wait = '20s'").await;
    egress.folder.write("planner.token", "planner");
    egress
        .edit_config(
            "[egress.peers.org-b]",
            &format!("{}[egress.peers.org-b]", AGENT.replace(", 'org-c'", "")),
        )
        .await;
    std::fs::remove_file(egress.folder.path("planner.token")).unwrap();
    until_whole(&egress, false).await;
    assert_eq!(
        dispatch(&egress, "summarize")
            .header("federation-agent-token", "planner")
            .send()
            .await
            .code,
        401
    );
    assert_eq!(dispatch(&egress, "summarize").send().await.code, 401);
}

#[tokio::test]
async fn a_callers_broken_keys_shut_it_out_and_leave_bump_working() {
    let Orgs {
        egress,
        ingress,
        service: _service,
    } = Orgs::start(
        Server::ok().await,
        Extra {
            peer: "wait = '20s'",
            ..Extra::default()
        },
    )
    .await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        DELEGATED
    );
    ingress.folder.write("org-a.jwks.json", "");
    until_whole(&ingress, false).await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "403 CAPABILITY_DENIED unauthenticated"
    );
    ingress.bump().await;
}

#[tokio::test]
async fn a_broken_signing_key_holds_up_no_other_change() {
    let Orgs {
        egress,
        ingress,
        service: _service,
    } = Orgs::start(
        Server::ok().await,
        Extra {
            peer: "wait = '20s'",
            ..Extra::default()
        },
    )
    .await;
    ingress.folder.write("org-b.key", "");
    until_whole(&ingress, false).await;
    ingress
        .edit_config("\"CONVERGED\" # translate", "'DENIED'")
        .await;
    assert_eq!(dispatch(&egress, "translate").send().await.code, 403);
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        DELEGATED
    );
}

#[tokio::test]
async fn a_missing_file_of_keys_to_publish_holds_up_no_rotation_and_bump_tells_of_it() {
    let Orgs { ingress, .. } = Orgs::start(Server::ok().await, Extra::default()).await;
    assert!(ingress.folder.run(&["keygen", "new"]).await.success);
    ingress
        .edit_config(
            "\"org-b.key\"",
            "'new.key'\npublish_keys = ['missing.json']",
        )
        .await;
    let served = client::get(ingress.address("ingress"), KEYS)
        .send()
        .await
        .json();
    assert_eq!(
        served,
        serde_json::from_str::<serde_json::Value>(&ingress.folder.read("new.jwks.json")).unwrap()
    );
    let bump = ingress.command(&["bump"]).await;
    assert!(
        bump.success && bump.stderr.contains("missing.json"),
        "{bump:?}"
    );
}
