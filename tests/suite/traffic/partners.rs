//! Partners that change their keys or stop answering.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    answers::moves::*,
    support::{
        client::{self, Connection},
        eventually,
        orgs::{Extra, Orgs, ingress_config},
        peer::{DIRECTORY, KEYS, Key, NEGOTIATE, Peer, dispatch},
        process::{Folder, Gate},
        server::Server,
    },
};

/// The read at start-up, the one for the new key, and one more every ten seconds.
fn assert_paced(peer: &Peer, started: Instant) {
    let reads = peer.requests_to(KEYS).len() as u64;
    assert!(
        reads <= 2 + started.elapsed().as_secs() / 10,
        "{reads} reads"
    );
}

fn publish(peer: &Peer, key: &Key) {
    peer.script().published.push(key.clone());
}

#[tokio::test]
async fn an_ingress_reads_a_callers_keys_once_for_a_new_key_and_not_for_each_unknown_one() {
    let (caller, service, started) = (Peer::start().await, Server::ok().await, Instant::now());
    let config = ingress_config(&service.url(), &Extra::default())
        .replace("org-a.jwks.json", &format!("{}{KEYS}", caller.server.url()));
    let ingress = Gate::start(&Folder::with_keys().await, "ingress", &config).await;
    eventually("the keys are read", async || {
        !caller.requests_to(KEYS).is_empty()
    })
    .await;
    let address = ingress.address("ingress");
    let signed_by = |key: &Key| {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs();
        let claims = json!({ "iss": "org-a", "aud": "org-b", "iat": now, "exp": now + 60 });
        client::get(address, DIRECTORY).header(
            "federation-caller",
            key.sign("federation-caller+jwt", &claims),
        )
    };

    let mut key = Key::new("key-2");
    publish(&caller, &key);
    for reply in join_all((0..20).map(|_| signed_by(&key).send())).await {
        assert_eq!(reply.code, 200, "{reply:?}");
    }
    let mut connection = Connection::open(address).await;
    for number in 0..1000 {
        key.id = format!("unknown-{number}");
        assert_eq!(connection.send(signed_by(&key)).await.code, 401);
    }
    assert_paced(&caller, started);
}

#[tokio::test]
async fn an_egress_reads_a_peers_keys_once_for_a_new_key_and_not_for_each_unknown_one() {
    let (peer, started) = (Peer::start().await, Instant::now());
    let settings = format!(
        "wait = \"0s\"\nbackoff_max = \"100ms\"\nkeys = \"{}{KEYS}\"",
        peer.server.url()
    );
    let egress = peer.egress(&settings).await;
    eventually("the keys are read", async || {
        !peer.requests_to(KEYS).is_empty()
    })
    .await;
    let key = Key::new("key-2");
    publish(&peer, &key);
    peer.script().key = key;
    until(&egress, DELEGATED).await;

    eventually("ten bundles have had unknown keys", async || {
        let offers = peer.requests_to(NEGOTIATE).len();
        peer.script().key.id = format!("unknown-{offers}");
        assert_eq!(dispatch(&egress, "translate").send().await.code, 428);
        offers > 10
    })
    .await;
    assert_paced(&peer, started);
}

#[tokio::test]
async fn a_peer_that_hangs_from_the_start_holds_up_no_other() {
    for (hangs_at, reason) in [
        (NEGOTIATE, "negotiating"),
        (DIRECTORY, "directory_unavailable"),
    ] {
        let (hung, folder) = (Peer::start().await, Folder::new());
        hung.intercept(move |request, usual| async move {
            if request.uri().path() == hangs_at {
                std::future::pending().await
            } else {
                usual
            }
        });
        folder.write("keys.json", Key::jwks(&hung.script().published));
        let peer = format!(
            "{PATIENT}\n[egress.peers.org-c]\nurl = \"{}\"\nkeys = {:?}\nwait = \"300ms\"\nfetch_timeout = \"10m\"\n\
             routes = [{{ path = \"/summarize\", capability = \"summarize\" }}]",
            hung.server.url(),
            folder.path("keys.json")
        );
        let Orgs {
            egress,
            ingress: _ingress,
            service: _service,
        } = Orgs::start(
            Server::ok().await,
            Extra {
                peer: &peer,
                ..Extra::default()
            },
        )
        .await;
        eventually("the hung peer is refused", async || {
            let reply = client::post(egress.address("egress"), "/org-c/summarize")
                .send()
                .await;
            reply.outcome() == format!("428 NEGOTIATION_PENDING {reason}")
                && !hung.requests_to(hangs_at).is_empty()
        })
        .await;
        assert_eq!(
            client::get(egress.address("admin"), "/readyz")
                .send()
                .await
                .code,
            200
        );
        assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
        assert!(hung.dispatches().is_empty());
    }
}
