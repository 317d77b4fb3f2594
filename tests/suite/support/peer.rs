//! A partner written from the protocol alone. It shares no code with the ingress, and has no fence.

use std::sync::Arc;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::*;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::{
    client::{self, Call},
    process::{Folder, Gate},
    server::{Answer, Seen, Server, answer},
};

pub const DIRECTORY: &str = "/.well-known/federation/directory";
pub const NEGOTIATE: &str = "/.well-known/federation/negotiate";
pub const KEYS: &str = "/.well-known/federation/jwks.json";

/// An Ed25519 key that signs compact JWS.
#[derive(Clone)]
pub struct Key {
    pub id: String,
    pair: Arc<Ed25519KeyPair>,
}

impl Key {
    pub fn new(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            pair: Arc::new(Ed25519KeyPair::generate().unwrap()),
        }
    }

    pub fn jwks(keys: &[Self]) -> String {
        let jwk = |key: &Self| json!({ "kty": "OKP", "crv": "Ed25519", "kid": key.id, "x": BASE64_URL_SAFE_NO_PAD.encode(key.pair.public_key()) });
        json!({ "keys": keys.iter().map(jwk).collect::<Vec<_>>() }).to_string()
    }

    /// A caller token from `org` for `org-b`.
    pub fn token(&self, org: &str) -> String {
        let now = std::time::SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap()
            .as_secs();
        self.sign(
            "federation-caller+jwt",
            &json!({ "iss": org, "aud": "org-b", "iat": now, "exp": now + 300 }),
        )
    }

    pub fn sign(&self, typ: &str, claims: &Value) -> String {
        self.sign_under(
            &json!({ "alg": "EdDSA", "typ": typ, "kid": self.id }),
            claims,
        )
    }

    pub fn sign_under(&self, header: &Value, claims: &Value) -> String {
        let message = [header, claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        format!(
            "{message}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(self.pair.sign(message.as_bytes()))
        )
    }
}

/// What the peer says. Tests change it as they go.
pub struct Script {
    pub epoch: u64,
    pub digest: String,
    /// Laid over each bundle's claims.
    pub claims: Value,
    pub directory: Value,
    pub key: Key,
    pub published: Vec<Key>,
    hook: Option<Hook>,
}

/// Gets a request and the answer that the script gave it on arrival, and may delay or replace that.
type Hook = Arc<dyn Fn(Seen, Answer) -> BoxFuture<'static, Answer> + Send + Sync>;

/// `org-b`, at epoch 41 with digest `d1`. It grants `summarize` and `translate` at policy epoch 7.
pub struct Peer {
    pub server: Server,
    script: Arc<Mutex<Script>>,
}

impl Peer {
    pub async fn start() -> Self {
        let key = Key::new("key-1");
        let entry = |name| json!({ "name": name, "status": "granted", "policy_epoch": "7" });
        let script = Arc::new(Mutex::new(Script {
            epoch: 41,
            digest: "d1".to_owned(),
            claims: json!({ "state": "CONVERGED", "policy_epoch": "7", "ttl": 300, "terms": { "data_residency": "eu" } }),
            directory: json!({ "capabilities": [entry("summarize"), entry("translate")] }),
            published: vec![key.clone()],
            key,
            hook: None,
        }));
        let shared = Arc::clone(&script);
        let server = Server::start(move |request| {
            let script = shared.lock();
            let (answer, hook) = (script.answer(&request), script.hook.clone());
            drop(script);
            match hook {
                Some(hook) => hook(request, answer),
                None => async { answer }.boxed(),
            }
        });
        Self {
            server: server.await,
            script,
        }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock()
    }

    pub fn intercept<F: Future<Output = Answer> + Send + 'static>(
        &self,
        hook: impl Fn(Seen, Answer) -> F + Send + Sync + 'static,
    ) {
        self.script().hook = Some(Arc::new(move |request, answer| {
            hook(request, answer).boxed()
        }));
    }

    pub fn requests_to(&self, path: &str) -> Vec<Seen> {
        self.server
            .seen()
            .into_iter()
            .filter(|request| request.uri().path() == path)
            .collect()
    }

    pub fn dispatches(&self) -> Vec<Seen> {
        self.server.seen().into_iter().filter(is_dispatch).collect()
    }

    /// An egress for `org-a` with the routes `/summarize` and `/translate`. `settings` are keys of
    /// the peer's section. Unless they set `trust` or `keys`, the peer's keys come from a file.
    pub async fn egress(&self, settings: &str) -> Gate {
        let folder = Folder::with_keys().await;
        folder.write("org-b.jwks.json", Key::jwks(&self.script().published));
        let own_keys = settings.lines().any(|line| {
            ["trust", "keys"]
                .iter()
                .any(|key| line.trim().starts_with(key))
        });
        let keys = if own_keys {
            ""
        } else {
            "keys = \"org-b.jwks.json\""
        };
        let routes = ["summarize", "translate"]
            .map(|name| {
                format!(
                    "[[egress.peers.org-b.routes]]\npath = \"/{name}\"\ncapability = \"{name}\"\n"
                )
            })
            .concat();
        let url = self.server.url();
        let config = format!(
            "org = \"org-a\"\nsigning_key = \"org-a.key\"\n[egress]\nlisten = \"127.0.0.1:0\"\n[egress.peers.org-b]\nurl = \"{url}\"\n{keys}\n{settings}\n{routes}"
        );
        Gate::start(&folder, "egress", &config).await
    }
}

pub fn is_dispatch(request: &Seen) -> bool {
    !request.uri().path().starts_with("/.well-known/")
}

/// A POST to `/org-b/CAPABILITY` at an egress.
pub fn dispatch(egress: &Gate, capability: &str) -> Call {
    client::post(egress.address("egress"), &format!("/org-b/{capability}"))
}

impl Script {
    fn answer(&self, request: &Seen) -> Answer {
        match request.uri().path() {
            DIRECTORY => answer(200, &[], self.directory.to_string()),
            KEYS => answer(200, &[], Key::jwks(&self.published)),
            NEGOTIATE => {
                let offer: Value = serde_json::from_slice(request.body())?;
                let mut claims = json!({
                    "iss": "org-b", "aud": "org-a", "nonce": offer["nonce"], "capability": offer["capability"],
                    "epoch": self.epoch, "digest": self.digest,
                });
                claims
                    .as_object_mut()
                    .unwrap()
                    .extend(self.claims.as_object().unwrap().clone());
                answer(
                    200,
                    &[("content-type", "application/jose")],
                    self.key.sign("federation-bundle+jwt", &claims),
                )
            }
            _ => answer(
                200,
                &[
                    ("federation-epoch", &self.epoch.to_string()),
                    ("federation-policy-digest", &self.digest),
                ],
                "done",
            ),
        }
    }
}
