//! The processes, and the wires between them.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use tokio::{sync::RwLock, task::spawn_blocking};

use crate::support::{
    balancer::{Balancer, Program},
    orgs::{Extra, egress_config, ingress_config},
    postgres::{Database, PASSWORD},
    process::{Folder, Gate},
    wire::Wire,
};

/// Timeouts that a freeze can outlast.
const PEER: &str = r#"require = { data_residency = "eu" }
wait = "500ms"
response_timeout = "1s"
fetch_timeout = "1s"
backoff_max = "500ms"
poll_rate = 400
ping_interval = "500ms"
ca_file = "ca.pem""#;
const FOLLOW: &str = "capability = \"summarize\"\nfollow = { start_within = '2s', poll = '1s' }";
const STATUS_ROUTE: &str = "[[ingress.routes]]\npath = '/jobs'\nmethods = ['GET']\ngated = false";

pub struct Cluster {
    pub egresses: Tier,
    /// To nginx, which ends TLS and HTTP/2, and sends again whatever fails.
    pub outside: Wire,
    pub balancer: Program,
    pub ingresses: Tier,
    pub database: Arc<Database>,
}

pub struct Tier {
    role: &'static str,
    /// The load balancer before the replicas.
    pub wire: Wire,
    pub replicas: Vec<Replica>,
    /// Counted by the processes that have been killed.
    resends: AtomicU64,
}

pub struct Replica {
    pub gate: RwLock<Gate>,
    /// Its own way to the database, so that it can be cut off alone.
    pub store: Wire,
}

impl Cluster {
    pub async fn start(service: &str) -> Self {
        let database = Arc::new(spawn_blocking(Database::start).await.unwrap());
        let folder = Folder::with_keys().await;
        let ingress = |top: &str| {
            ingress_config(
                service,
                &Extra {
                    top,
                    ..Extra::default()
                },
            ) + STATUS_ROUTE
        };
        let ingresses = Tier::start("ingress", &folder, &database, ingress).await;
        let balancer = Balancer::Nginx
            .start(
                &folder,
                [ingresses.wire.address; 2],
                &[Balancer::Nginx.retrying()],
            )
            .await;
        let outside = Wire::to(&[balancer.address]).await;
        let url = format!("https://{}", outside.address);
        let egress = |top: &str| {
            egress_config(
                &url,
                &Extra {
                    top,
                    peer: PEER,
                    ..Extra::default()
                },
            )
            .replace("capability = \"summarize\"", FOLLOW)
        };
        Self {
            egresses: Tier::start("egress", &folder, &database, egress).await,
            outside,
            balancer,
            ingresses,
            database,
        }
    }

    /// Kills every replica, so that nothing more can run, and returns the number of resends.
    pub async fn stop(&self) -> u64 {
        for tier in [&self.egresses, &self.ingresses] {
            for replica in &tier.replicas {
                tier.kill(&mut *replica.gate.write().await).await;
            }
        }
        self.egresses.resends.load(SeqCst)
    }
}

impl Tier {
    async fn start(
        role: &'static str,
        folder: &Folder,
        database: &Database,
        config: impl Fn(&str) -> String,
    ) -> Self {
        let mut tier = Self {
            role,
            wire: Wire::to(&[]).await,
            replicas: Vec::new(),
            resends: AtomicU64::new(0),
        };
        for number in 1..=2 {
            let store = Wire::to(&[SocketAddr::from(([127, 0, 0, 1], database.port))]).await;
            let url = format!("postgres://epochgate:{PASSWORD}@{}/postgres", store.address);
            let top = format!(
                "store = {{ url = \"{url}\", lease = \"1s\" }}\naudit.path = \"{role}.jsonl\""
            );
            let gate = Gate::start(folder, &format!("{role}-{number}"), &config(&top)).await;
            tier.enlist(&gate);
            tier.replicas.push(Replica {
                gate: RwLock::new(gate),
                store,
            });
        }
        tier
    }

    pub fn enlist(&self, gate: &Gate) {
        let address = gate.address(self.role);
        self.wire.change(|wire| wire.targets.push(address));
    }

    /// As a deployment does it: out of the balancer, and then a drain.
    pub async fn drain(&self, gate: &mut Gate) {
        let address = gate.address(self.role);
        self.wire
            .change(|wire| wire.targets.retain(|target| *target != address));
        gate.signal("TERM");
        assert!(gate.exits_cleanly().await);
    }

    pub async fn kill(&self, gate: &mut Gate) {
        self.resends
            .fetch_add(gate.metric("resends_total", &[]).await as u64, SeqCst);
        // Another process may be given its port.
        let address = gate.address(self.role);
        self.wire
            .change(|wire| wire.targets.retain(|target| *target != address));
        gate.kill();
    }
}
