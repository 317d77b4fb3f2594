//! Ingress replicas that share PostgreSQL, and the manifests that deploy them.

mod leases;
mod manifests;
mod revocations;
mod sharing;

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::{
    client::{self, Call},
    eventually,
    orgs::{Extra, ingress_config},
    peer::{Key, NEGOTIATE},
    postgres::{Database, PASSWORD},
    process::{Folder, Gate},
    server::Server,
    wire::Wire,
};

/// Longer than any test, so a bump that waited for it would never return.
const LONG_LEASE: &str = "1h";
const SHORT_LEASE: &str = "3s";

struct Fleet {
    folder: Folder,
    service: Server,
    database: Database,
    key: Key,
}

struct Replica {
    gate: Gate,
    /// Its own way to the database.
    wire: Wire,
}

#[derive(Clone, Debug, PartialEq)]
struct Stamp {
    epoch: u64,
    digest: String,
}

impl Fleet {
    async fn new() -> Self {
        let (folder, key) = (Folder::with_keys().await, Key::new("caller-1"));
        let mut keys: Value = serde_json::from_str(&folder.read("org-a.jwks.json")).unwrap();
        folder.write("caller.jwks.json", Key::jwks(std::slice::from_ref(&key)));
        let more: Value = serde_json::from_str(&folder.read("caller.jwks.json")).unwrap();
        keys["keys"]
            .as_array_mut()
            .unwrap()
            .push(more["keys"][0].clone());
        folder.write("org-a.jwks.json", keys.to_string());
        folder.write("password", PASSWORD);
        Self {
            folder,
            service: Server::ok().await,
            database: Database::start(),
            key,
        }
    }

    /// It watches `NAME.watched`, which starts out as the residency that its terms offer.
    async fn replica(&self, name: &str, lease: &str, residency: &str) -> Replica {
        let wire = Wire::to(&[([127, 0, 0, 1], self.database.port).into()]).await;
        self.folder.write(&format!("{name}.watched"), residency);
        let top = format!(
            "[store]\nurl = \"postgres://epochgate@{}/postgres\"\npassword_file = \"password\"\nlease = \"{lease}\"",
            wire.address
        );
        let ingress = format!("watch = [\"{name}.watched\"]");
        let config = ingress_config(
            &self.service.url(),
            &Extra {
                top: &top,
                ingress: &ingress,
                ..Extra::default()
            },
        );
        let config = config.replace("\"eu\"", &format!("\"{residency}\""));
        Replica {
            gate: Gate::start(&self.folder, name, &config).await,
            wire,
        }
    }

    async fn pair(&self, lease: &str) -> (Replica, Replica) {
        tokio::join!(
            self.replica("first", lease, "eu"),
            self.replica("second", lease, "eu")
        )
    }

    fn post(&self, replica: &Replica, path: &str) -> Call {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs();
        let claims = json!({ "iss": "org-a", "aud": "org-b", "iat": now, "exp": now + 300 });
        client::post(replica.gate.address("ingress"), path).header(
            "federation-caller",
            self.key.sign("federation-caller+jwt", &claims),
        )
    }

    /// The status and `Federation-Refused`: "412 stale".
    async fn dispatch(&self, replica: &Replica, stamp: &Stamp) -> String {
        let call = self
            .post(replica, "/summarize")
            .header("federation-epoch", stamp.epoch)
            .header("federation-policy-digest", &stamp.digest)
            .header("federation-capability", "summarize");
        let reply = call.send().await;
        format!("{} {}", reply.code, reply.header("federation-refused"))
            .trim()
            .to_owned()
    }

    fn offer(&self, replica: &Replica) -> Call {
        let offer =
            json!({ "version": 1, "capability": "summarize", "nonce": "u0ZK3xq1Yb7mTn5cWd8RfA" });
        self.post(replica, NEGOTIATE)
            .header("content-type", "application/json")
            .body(offer.to_string())
    }

    /// The epoch and the residency in a new bundle.
    async fn signed_by(&self, replica: &Replica) -> (u64, String) {
        let reply = self.offer(replica).send().await;
        assert_eq!(reply.code, 200, "{reply:?}");
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(reply.text().split('.').nth(1).unwrap())
            .unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        (
            claims["epoch"].as_u64().unwrap(),
            claims["terms"]["data_residency"]
                .as_str()
                .unwrap()
                .to_owned(),
        )
    }

    /// The stamp that a replica shows in a refusal, for which it does not read the store.
    async fn stamp(&self, replica: &Replica) -> Stamp {
        let mut stamp = None;
        eventually("the replica shows a stamp", async || {
            let reply = self.post(replica, "/summarize").send().await;
            let digest = reply.header("federation-policy-digest").to_owned();
            stamp = reply
                .header("federation-epoch")
                .parse()
                .ok()
                .map(|epoch| Stamp { epoch, digest });
            stamp.is_some()
        })
        .await;
        stamp.unwrap()
    }
}

impl Replica {
    async fn is_ready(&self) -> bool {
        client::get(self.gate.address("admin"), "/readyz")
            .send()
            .await
            .code
            == 200
    }
}
