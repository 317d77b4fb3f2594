//! A fence that is written from the protocol alone, and breaks the one rule that it is told to.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{
    peer::{DIRECTORY, KEYS, Key, NEGOTIATE},
    process::Folder,
    server::{Answer, Seen, Server, answer, header},
};

pub struct Flawed {
    pub server: Server,
    fence: Arc<Fence>,
}

struct Fence {
    flaw: Mutex<String>,
    key: Key,
    /// Each line in its file `bumps` raises the epoch.
    folder: Folder,
    bundles: AtomicU64,
}

impl Flawed {
    pub async fn start(folder: &Folder) -> Self {
        let fence = Arc::new(Fence {
            flaw: Mutex::default(),
            key: Key::new("fence"),
            folder: folder.clone(),
            bundles: 0.into(),
        });
        folder.write(
            "org-b.jwks.json",
            Key::jwks(std::slice::from_ref(&fence.key)),
        );
        let served = Arc::clone(&fence);
        Self {
            server: Server::start(move |request| std::future::ready(served.answer(&request))).await,
            fence,
        }
    }

    pub fn set(&self, flaw: &str) {
        *self.fence.flaw.lock() = flaw.to_owned();
        self.fence.folder.write("bumps", "");
    }
}

impl Fence {
    fn breaks(&self, rule: &str) -> bool {
        *self.flaw.lock() == rule
    }

    fn epoch(&self) -> u64 {
        41 + self.folder.read("bumps").len() as u64
    }

    fn answer(&self, request: &Seen) -> Answer {
        let (path, epoch) = (request.uri().path(), self.epoch().to_string());
        let stamp = [
            ("federation-epoch", &*epoch),
            ("federation-policy-digest", "d1"),
        ];
        let mut fields = vec![(
            "federation-dispatch-id",
            header(request, "federation-dispatch-id"),
        )];
        fields.retain(|_| !self.breaks("fence.echo"));
        let (code, word) = match path {
            KEYS if self.breaks("keys.published") => return answer(401, &[], ""),
            KEYS if self.breaks("keys.current") => {
                return answer(200, &[], Key::jwks(&[Key::new("fence")]));
            }
            KEYS => return answer(200, &[], Key::jwks(std::slice::from_ref(&self.key))),
            _ if !self.knows(header(request, "federation-caller")) => (401, "unauthenticated"),
            DIRECTORY => return self.directory(request),
            NEGOTIATE => return self.bundle(&serde_json::from_slice(request.body())?),
            _ => self.judge(request),
        };
        if if code == 401 {
            self.breaks("token.no_stamp")
        } else {
            !self.breaks("fence.stamp")
        } {
            fields.extend(stamp);
        }
        fields.extend((code != 200).then_some(("federation-refused", word)));
        answer(code, &fields, "")
    }

    fn knows(&self, token: &str) -> bool {
        let parts: Vec<_> = token
            .split('.')
            .map(|part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap())
            .collect();
        let [head, claims, signature] = &parts[..] else {
            return self.breaks("token.missing");
        };
        let [head, claims] =
            [head, claims].map(|part| serde_json::from_slice::<Value>(part).unwrap());
        let keys: Value = serde_json::from_str(&self.folder.read("org-a.jwks.json")).unwrap();
        let key = UnparsedPublicKey::new(
            &ED25519,
            BASE64_URL_SAFE_NO_PAD
                .decode(keys["keys"][0]["x"].as_str().unwrap())
                .unwrap(),
        );
        let now = std::time::SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap()
            .as_secs();
        let [iat, exp, nbf] = ["iat", "exp", "nbf"].map(|name| claims[name].as_u64().unwrap_or(0));
        [
            (
                "token.signature",
                key.verify(token.rsplit_once('.').unwrap().0.as_bytes(), signature)
                    .is_ok(),
            ),
            ("token.type", head["typ"] == "federation-caller+jwt"),
            ("token.issuer", claims["iss"] == "org-a"),
            ("token.audience", claims["aud"] == "org-b"),
            ("token.lifetime", exp <= iat + 300),
            ("token.early", iat.max(nbf) <= now + 60),
            ("token.expired", now <= exp + 60),
        ]
        .iter()
        .all(|(rule, holds)| *holds || self.breaks(rule))
    }

    fn directory(&self, request: &Seen) -> Answer {
        if self.breaks("directory.etag") && !header(request, "if-none-match").is_empty() {
            return answer(304, &[], "");
        }
        let listed = if self.breaks("directory.policy_epoch") {
            6
        } else {
            7
        };
        let entries = ["summarize", "translate"]
            .map(|name| json!({ "name": name, "status": "granted", "policy_epoch": listed }));
        let document = if self.breaks("directory.valid") {
            json!(entries)
        } else {
            json!({ "capabilities": entries })
        };
        answer(200, &[("etag", "\"1\"")], document.to_string())
    }

    fn bundle(&self, offer: &Value) -> Answer {
        if offer["version"] != 1 && !self.breaks("bundle.bad_offer") {
            return answer(400, &[], "");
        }
        let name = offer["capability"].as_str().unwrap();
        let state = match name {
            "summarize" => "CONVERGED",
            "translate" => "PENDING",
            _ if name != "secret" && self.breaks("bundle.unknown") => "CONVERGED",
            _ => "DENIED",
        };
        let nonce = if self.breaks("bundle.valid") {
            json!(self.bundles.fetch_add(1, Relaxed).to_string())
        } else {
            offer["nonce"].clone()
        };
        let epoch = self.epoch() - u64::from(self.breaks("bundle.stamp") && name == "summarize");
        let claims = json!({
            "iss": "org-b", "aud": "org-a", "nonce": nonce, "capability": name, "state": state,
            "epoch": epoch, "digest": "d1", "policy_epoch": 7, "ttl": 60,
        });
        answer(200, &[], self.key.sign("federation-bundle+jwt", &claims))
    }

    fn judge(&self, request: &Seen) -> (u16, &'static str) {
        let routed = &request.uri().path()[1..];
        let (digest, epoch) = (
            header(request, "federation-policy-digest"),
            header(request, "federation-epoch").parse::<u64>().ok(),
        );
        // A worker that has not heard of the bump.
        let own = if self.breaks("rotation") {
            41
        } else {
            self.epoch()
        };
        let mut checks = vec![
            ("fence.no_stamp", epoch.is_some(), (412, "stale")),
            (
                "fence.earlier_epoch",
                epoch.is_none_or(|epoch| epoch >= own),
                (412, "stale"),
            ),
            (
                "fence.later_epoch",
                epoch.is_none_or(|epoch| epoch <= own),
                (412, "stale"),
            ),
            (
                "fence.other_digest",
                epoch.is_none() || digest == "d1",
                (412, "stale"),
            ),
            (
                "fence.wrong_capability",
                header(request, "federation-capability") == routed,
                (403, "unrouted"),
            ),
            ("fence.denied", routed != "secret", (403, "denied")),
            ("fence.pending", routed != "translate", (428, "pending")),
            ("", !self.breaks("dispatch"), (503, "unavailable")),
        ];
        if self.breaks("fence.order") {
            checks.swap(0, 4);
        }
        // It takes an earlier epoch only until the first bump, or it would break the rule for rotations too.
        let is_waived = |rule: &str| !rule.is_empty() && self.breaks(rule) && own == 41;
        checks
            .into_iter()
            .find(|(rule, holds, _)| !holds && !is_waived(rule))
            .map_or((200, ""), |(.., refusal)| refusal)
    }
}
