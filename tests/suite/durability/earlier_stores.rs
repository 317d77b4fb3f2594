//! The stores in tests/data/stores, which earlier binaries wrote.

use std::{
    fs,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use super::{QUARANTINED, outcome};
use crate::support::{
    client::{self, Reply},
    peer::{Key, Peer},
    postgres::Database,
    process::{Folder, Gate},
};

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/stores");
const FIRST: &str = "b8cc3f7";
const SECOND: &str = "379e71c";
/// Far ahead of the clock, so that it rises by one.
const EPOCH: u64 = 9_000_000_000_000;

/// The peers and callers of `org-a`, as they were when the stores were written.
struct Partners {
    folder: Folder,
    b: Peer,
    c: Peer,
}

impl Partners {
    async fn start() -> Self {
        let partners = Self {
            folder: Folder::with_keys().await,
            b: Peer::start().await,
            c: Peer::start().await,
        };
        partners.c.script().claims["iss"] = "org-c".into();
        partners
            .folder
            .write("org-b.jwks.json", Key::jwks(&partners.b.script().published));
        partners
            .folder
            .write("org-c.jwks.json", Key::jwks(&partners.c.script().published));
        partners
    }

    fn config(&self, top: &str) -> String {
        let partner = |(name, peer): (&str, &Peer)| {
            format!(
                "[egress.peers.{name}]\nurl = '{}'\nkeys = '{name}.jwks.json'\nwait = '20s'\n\
                 [[egress.peers.{name}.routes]]\npath = '/summarize'\ncapability = 'summarize'\n\
                 follow = {{ poll = '100ms' }}\n\
                 [ingress.callers.{name}]\nkeys = '{name}.jwks.json'\n",
                peer.server.url()
            )
        };
        format!(
            "org = 'org-a'\nsigning_key = 'org-a.key'\n{top}\n\
             [egress]\nlisten = '127.0.0.1:0'\n\
             [ingress]\nlisten = '127.0.0.1:0'\nupstream = '{}'\ndeduplicate = true\n\
             [ingress.capabilities.summarize]\ncallers = ['org-b', 'org-c']\n\
             [[ingress.routes]]\npath = '/summarize'\ncapability = 'summarize'\n{}",
            self.b.server.url(),
            [("org-b", &self.b), ("org-c", &self.c)]
                .map(partner)
                .concat()
        )
    }

    async fn call(&self, gate: &Gate, caller: &str, id: &str) -> Reply {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs();
        let key = if caller == "org-b" { &self.b } else { &self.c }
            .script()
            .key
            .clone();
        let token = key.sign(
            "federation-caller+jwt",
            &json!({ "iss": caller, "aud": "org-a", "iat": now, "exp": now + 300 }),
        );
        let stamp = gate.status().await["ingress"]["stamp"].take();
        client::post(gate.address("ingress"), "/summarize")
            .header("federation-caller", token)
            .header("federation-epoch", &stamp["epoch"])
            .header(
                "federation-policy-digest",
                stamp["digest"].as_str().unwrap(),
            )
            .header("federation-capability", "summarize")
            .header("federation-dispatch-id", format!("{}.1", id.repeat(32)))
            .send()
            .await
    }

    async fn assert_opens_whole(&self, commit: &str, top: &str) -> Gate {
        let gate = Gate::start(&self.folder, "both", &self.config(top)).await;
        assert!(gate.events("the store is new").is_empty());
        for (peer, quarantined) in [("org-b", 1.0), ("org-c", 0.0)] {
            assert_eq!(
                gate.metric("peer_epoch", &[("peer", peer)]).await,
                41.0,
                "{commit}"
            );
            assert_eq!(
                gate.metric("peer_quarantined", &[("peer", peer)]).await,
                quarantined,
                "{commit}"
            );
        }
        assert_eq!(outcome(&gate, "summarize").await, QUARANTINED);
        // The signing key is new, which raises the epoch.
        assert_eq!(
            gate.metric("ingress_epoch", &[]).await,
            (EPOCH + 1) as f64,
            "{commit}"
        );
        assert_eq!(self.call(&gate, "org-b", "b").await.code, 200);
        if commit == FIRST {
            return gate;
        }
        assert_eq!(
            self.call(&gate, "org-c", "c")
                .await
                .header("federation-refused"),
            "denied"
        );
        let history = gate.command(&["history"]).await.stdout;
        assert!(
            history.contains("(unpaid) by ada") && history.contains("quarantine"),
            "{history}"
        );
        let listed: Value =
            serde_json::from_str(&gate.command(&["tasks", "--json"]).await.stdout).unwrap();
        let tasks = listed["tasks"].as_array().unwrap();
        // The open one is past its deadlines by now, so its state depends on the first look.
        assert!(
            tasks.iter().map(|task| &task["task_id"]).eq(["/jobs/7"; 2]),
            "{listed}"
        );
        assert!(
            tasks.iter().any(|task| task["peer_state"] == "done"),
            "{listed}"
        );
        gate
    }
}

#[tokio::test]
async fn sqlite_files_open_whole() {
    for commit in [FIRST, SECOND] {
        let partners = Partners::start().await;
        let directory = partners.folder.path("both.state");
        fs::create_dir(&directory).unwrap();
        for file in fs::read_dir(format!("{STORES}/{commit}/sqlite"))
            .unwrap()
            .map(Result::unwrap)
        {
            fs::copy(file.path(), directory.join(file.file_name())).unwrap();
        }
        partners.assert_opens_whole(commit, "").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_tables_open_whole() {
    for commit in [FIRST, SECOND] {
        let (partners, database) = (Partners::start().await, Database::start());
        database.sql(&fs::read_to_string(format!("{STORES}/{commit}/postgres.sql")).unwrap());
        if commit == SECOND {
            database
                .sql("UPDATE epochgate_dispatch_ids SET expires = now() + interval '10 minutes'");
        }
        let gate = partners
            .assert_opens_whole(commit, &format!("store.url = '{}'", database.url()))
            .await;
        if commit == SECOND {
            assert_eq!(
                partners.call(&gate, "org-b", "a").await.json()["reason"],
                "duplicate"
            );
        }
    }
}
