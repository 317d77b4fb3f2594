//! The ingress, driven by a caller that is written from the protocol alone.

mod checks;
mod endpoints;
mod epochs;

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::{
    client::{self, Call, Reply},
    orgs::{Extra, ingress_config},
    peer::{KEYS, Key, NEGOTIATE},
    process::{Folder, Gate},
    server::Server,
};

const TOKEN: &str = "federation-caller+jwt";
const NONCE: &str = "u0ZK3xq1Yb7mTn5cWd8RfA";

/// Beside `summarize` and `translate`, which `org-a` may use.
const MORE_POLICY: &str = r#"
[ingress.callers.org-pending]
keys = "org-a.jwks.json"
state = "PENDING"
[ingress.callers.org-denied]
keys = "org-a.jwks.json"
state = "DENIED"
[ingress.capabilities]
shared = { callers = ["org-a", "org-pending", "org-denied"] }
waiting = { callers = ["org-a", "org-denied"], state = "PENDING_RENEGOTIATION" }
withdrawn = { callers = ["org-a", "org-pending"], state = "DENIED" }
private = { callers = ["org-pending"], state = "PENDING" }
[[ingress.routes]]
path = "/health"
gated = false
"#;

struct Fence {
    gate: Gate,
    service: Server,
    key: Key,
}

#[derive(Clone, Debug, PartialEq)]
struct Stamp {
    epoch: u64,
    digest: String,
}

impl Stamp {
    fn of(reply: &Reply) -> Option<Self> {
        let epoch = reply.header("federation-epoch").parse().ok()?;
        Some(Self {
            epoch,
            digest: reply.header("federation-policy-digest").to_owned(),
        })
    }

    fn on(&self, call: Call) -> Call {
        call.header("federation-epoch", self.epoch)
            .header("federation-policy-digest", &self.digest)
    }
}

fn now() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
        .try_into()
        .unwrap()
}

fn claims(caller: &str) -> Value {
    let now = now();
    json!({ "iss": caller, "aud": "org-b", "iat": now, "exp": now + 300 })
}

/// The status and `Federation-Refused`: "412 stale".
fn verdict(reply: &Reply) -> String {
    format!("{} {}", reply.code, reply.header("federation-refused"))
        .trim()
        .to_owned()
}

impl Fence {
    async fn start() -> Self {
        Self::before(Server::ok().await, "").await
    }

    /// `settings` are keys of `[ingress]`.
    async fn before(service: Server, settings: &str) -> Self {
        let (folder, key) = (Folder::with_keys().await, Key::new("caller-1"));
        folder.write("org-a.jwks.json", Key::jwks(std::slice::from_ref(&key)));
        folder.write("watched", "first");
        let routes = ["shared", "waiting", "withdrawn", "private"].map(|name| {
            format!("[[ingress.routes]]\npath = \"/{name}\"\ncapability = \"{name}\"\n")
        });
        let ingress = format!(
            "watch = [\"watched\"]\n{settings}{MORE_POLICY}{}",
            routes.concat()
        );
        let config = ingress_config(
            &service.url(),
            &Extra {
                ingress: &ingress,
                ..Extra::default()
            },
        );
        Self {
            gate: Gate::start(&folder, "ingress", &config).await,
            service,
            key,
        }
    }

    fn get(&self, path: &str) -> Call {
        client::get(self.gate.address("ingress"), path)
    }

    fn post(&self, path: &str) -> Call {
        client::post(self.gate.address("ingress"), path)
    }

    fn signed(&self, caller: &str, call: Call) -> Call {
        call.header("federation-caller", self.key.sign(TOKEN, &claims(caller)))
    }

    fn dispatch(&self, stamp: &Stamp, capability: &str) -> Call {
        self.dispatch_as(&format!("task-{}.1", fastrand::u64(..)), stamp, capability)
    }

    fn dispatch_as(&self, id: &str, stamp: &Stamp, capability: &str) -> Call {
        let call = stamp.on(self.signed("org-a", self.post(&format!("/{capability}"))));
        call.header("federation-capability", capability)
            .header("federation-dispatch-id", id)
    }

    /// Negotiates, and gives the bundle's claims once the published key has verified them.
    async fn bundle(&self, caller: &str, capability: &str) -> Value {
        let offer =
            json!({ "version": 1, "capability": capability, "nonce": NONCE, "unknown": true });
        let call = self
            .post(NEGOTIATE)
            .header("content-type", "application/json")
            .body(offer.to_string());
        let reply = self.signed(caller, call).send().await;
        assert_eq!(
            (reply.code, reply.header("content-type")),
            (200, "application/jose"),
            "{reply:?}"
        );

        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        let jws = reply.text();
        let (message, signature) = jws.rsplit_once('.').unwrap();
        let parts: Vec<Value> = message
            .split('.')
            .map(|part| serde_json::from_slice(&decode(part)).unwrap())
            .collect();
        let [head, claims] = parts.try_into().unwrap();
        assert_eq!(
            [&head["alg"], &head["typ"]],
            ["EdDSA", "federation-bundle+jwt"]
        );
        let jwks = self.get(KEYS).send().await.json();
        let key = jwks["keys"]
            .as_array()
            .unwrap()
            .iter()
            .find(|key| key["kid"] == head["kid"])
            .unwrap();
        let key = UnparsedPublicKey::new(&ED25519, decode(key["x"].as_str().unwrap()));
        key.verify(message.as_bytes(), &decode(signature)).unwrap();
        claims
    }

    /// The current stamp, as a refusal shows it.
    async fn stamp(&self) -> Stamp {
        Stamp::of(&self.signed("org-a", self.post("/summarize")).send().await).unwrap()
    }
}
