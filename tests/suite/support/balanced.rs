//! An egress, a balancer, and two ingresses that share PostgreSQL, with agents that never pause.

use std::{collections::BTreeMap, net::SocketAddr};

use futures_util::future::join_all;

use super::{
    balancer::{Balancer, Program},
    client::{self, Connection},
    orgs::{Extra, egress_config, ingress_config},
    postgres::Database,
    process::{Folder, Gate},
    server::Server,
    wire::Wire,
};

pub struct Balanced {
    pub egress: Gate,
    pub balancer: Program,
    pub ingresses: [Gate; 2],
    /// From the balancer to the ingresses, if they were asked for.
    pub wires: [Wire; 2],
    _database: Database,
}

impl Balanced {
    pub async fn start(
        balancer: Balancer,
        service: &Server,
        edits: &[(&str, &str)],
        through_wires: bool,
    ) -> Self {
        let (folder, database) = (Folder::with_keys().await, Database::start());
        let top = format!("store.url = '{}'", database.url());
        let config = ingress_config(
            &service.url(),
            &Extra {
                top: &top,
                ..Extra::default()
            },
        );
        let ingresses = [
            Gate::start(&folder, "one", &config).await,
            Gate::start(&folder, "two", &config).await,
        ];
        let direct = ingresses
            .each_ref()
            .map(|ingress| ingress.address("ingress"));
        let wires = [Wire::to(&direct[..1]).await, Wire::to(&direct[1..]).await];
        let balancer = balancer
            .start(
                &folder,
                if through_wires {
                    wires.each_ref().map(|wire| wire.address)
                } else {
                    direct
                },
                edits,
            )
            .await;
        let extra = Extra {
            peer: "ca_file = 'ca.pem'\nwait = '20s'",
            ..Extra::default()
        };
        let egress = Gate::start(
            &folder,
            "egress",
            &egress_config(&format!("https://{}", balancer.address), &extra),
        )
        .await;
        Self {
            egress,
            balancer,
            ingresses,
            wires,
            _database: database,
        }
    }
}

/// Dispatches from `agents` agents while `goes_on` says so of the number sent. Returns how often each outcome came.
pub async fn load(
    egress: SocketAddr,
    agents: usize,
    goes_on: impl Fn(usize) -> bool,
) -> BTreeMap<String, usize> {
    let outcomes = parking_lot::Mutex::new(BTreeMap::new());
    let agent = async |_| {
        let mut connection = Connection::open(egress).await;
        while goes_on(outcomes.lock().values().sum()) {
            let outcome = connection
                .send(client::post(egress, "/org-b/summarize"))
                .await
                .outcome();
            *outcomes.lock().entry(outcome).or_default() += 1;
        }
    };
    join_all((0..agents).map(agent)).await;
    outcomes.into_inner()
}
