//! The faults. They come in three lanes at once: bumps, changes to replicas, and outages.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use tokio::{
    sync::{Mutex, MutexGuard},
    task::spawn_blocking,
};

use super::{
    cluster::{Cluster, Tier},
    ledger::Ledger,
};
use crate::support::{client, eventually, postgres::Database, process::Gate, wire::Wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Bump,
    /// A bump that reported an error, and so promised nothing.
    FailedBump,
    Pending,
    OtherTerms,
    Kill(Role),
    KillAndWipe(Role),
    /// Each ingress in turn drains and starts again.
    RollingRestart,
    ReloadBalancer,
    /// The connections to the balancer die without a word.
    Silence,
    CrashDatabase,
    /// One ingress gets all the traffic and loses the database, while the other bumps.
    Isolate,
    Delay(Link),
    Freeze(Link),
    Cut(Link),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Egress,
    Ingress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    To(Role),
    ToBalancer,
    /// From one replica to the database.
    StoreOf(Role),
}

fn lanes() -> [Vec<Fault>; 3] {
    let roles = [Role::Egress, Role::Ingress];
    let kills = roles
        .into_iter()
        .flat_map(|role| [Fault::Kill(role), Fault::KillAndWipe(role)]);
    let links = roles
        .into_iter()
        .flat_map(|role| [Link::To(role), Link::StoreOf(role)])
        .chain([Link::ToBalancer]);
    let network =
        links.flat_map(|link| [Fault::Delay(link), Fault::Freeze(link), Fault::Cut(link)]);
    [
        vec![Fault::Bump, Fault::Bump, Fault::Bump, Fault::ReloadBalancer],
        kills
            .chain([Fault::Pending, Fault::OtherTerms, Fault::RollingRestart])
            .collect(),
        network
            .chain([Fault::CrashDatabase, Fault::Isolate, Fault::Silence])
            .collect(),
    ]
}

pub fn every_kind() -> Vec<Fault> {
    lanes().concat()
}

/// Causes faults until `end`, and each kind at least once. All are over when it returns.
pub async fn run(
    cluster: &Cluster,
    ledger: &Ledger,
    rng: &mut Rng,
    end: Instant,
) -> BTreeMap<Fault, usize> {
    let schedule = Schedule {
        cluster,
        ledger,
        end,
        store: Mutex::new(()),
    };
    let [bumps, replicas, outages] = lanes().map(|faults| schedule.lane(faults, rng.fork()));
    let mut counts = BTreeMap::new();
    for fault in <[_; 3]>::from(tokio::join!(bumps, replicas, outages)).concat() {
        *counts.entry(fault).or_default() += 1;
    }
    counts
}

struct Schedule<'a> {
    cluster: &'a Cluster,
    ledger: &'a Ledger,
    end: Instant,
    /// Held by a fault of the store and by a replica that starts, which it cannot do without the store.
    store: Mutex<()>,
}

async fn pause(rng: &mut Rng, milliseconds: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(rng.u64(milliseconds))).await;
}

impl Schedule<'_> {
    async fn lane(&self, mut faults: Vec<Fault>, mut rng: Rng) -> Vec<Fault> {
        let mut caused = Vec::new();
        loop {
            rng.shuffle(&mut faults);
            for fault in &faults {
                pause(&mut rng, 200..900).await;
                caused.push(self.cause(*fault, &mut rng).await);
                if caused.len() >= faults.len() && Instant::now() > self.end {
                    return caused;
                }
            }
        }
    }

    async fn cause(&self, fault: Fault, rng: &mut Rng) -> Fault {
        let replica = rng.usize(..2);
        match fault {
            Fault::Bump | Fault::FailedBump => return self.bump(replica).await,
            Fault::Pending => {
                self.change_policy("\"CONVERGED\" # translate", "\"PENDING\" # translate", rng)
                    .await
            }
            Fault::OtherTerms => {
                let terms = |place| format!("\"{place}\" }}\nstate = \"CONVERGED\" # translate");
                self.change_policy(&terms("eu"), &terms("us"), rng).await;
            }
            Fault::Kill(role) | Fault::KillAndWipe(role) => {
                let tier = self.tier(role);
                let mut gate = tier.replicas[replica].gate.write().await;
                let store = if role == Role::Egress {
                    Some(self.until_stored(&gate).await)
                } else {
                    None
                };
                tier.kill(&mut gate).await;
                drop(store);
                if fault == Fault::KillAndWipe(role) {
                    std::fs::remove_dir_all(gate.folder.path(&format!("{}.state", gate.name)))
                        .unwrap();
                }
                pause(rng, 0..600).await;
                let _store = self.store.lock().await;
                gate.restart().await;
                tier.enlist(&gate);
            }
            Fault::RollingRestart => {
                for replica in &self.cluster.ingresses.replicas {
                    let mut gate = replica.gate.write().await;
                    self.cluster.ingresses.drain(&mut gate).await;
                    let _store = self.store.lock().await;
                    gate.restart().await;
                    self.cluster.ingresses.enlist(&gate);
                }
            }
            Fault::ReloadBalancer => self.cluster.balancer.reload(),
            Fault::Silence => self.cluster.outside.change(|wire| wire.silences += 1),
            Fault::CrashDatabase => {
                let _store = self.store.lock().await;
                self.database(Database::crash).await;
                pause(rng, 200..1500).await;
                self.database(Database::resume).await;
            }
            Fault::Isolate => self.isolate(replica, rng).await,
            Fault::Delay(link) => {
                let (wire, _store) = self.wire(link, replica).await;
                wire.change(|wire| wire.delay = Duration::from_millis(rng.u64(10..200)));
                pause(rng, 500..1500).await;
                wire.change(|wire| wire.delay = Duration::ZERO);
            }
            Fault::Freeze(link) => {
                let (wire, store) = self.wire(link, replica).await;
                wire.change(|wire| wire.frozen = true);
                // Longer than a lease and a response's timeout, and at times than a query's.
                pause(rng, 1200..if store.is_some() { 3600 } else { 1800 }).await;
                wire.change(|wire| wire.frozen = false);
            }
            Fault::Cut(link) => self
                .wire(link, replica)
                .await
                .0
                .change(|wire| wire.cuts += 1),
        }
        fault
    }

    /// A record that waits in memory for the store dies with its process, which is a stated limit.
    async fn until_stored(&self, egress: &Gate) -> MutexGuard<'_, ()> {
        let store = self.store.lock().await;
        eventually("the egress has caught up with its store", async || {
            // The list waits for what is queued, but not for long.
            let asked = Instant::now();
            let listed = client::get(egress.address("egress"), "/-/tasks?limit=1&state=lost")
                .send()
                .await
                .code
                == 200;
            let is_failing = egress.events("cannot store tasks").len()
                > egress.events("can be stored again").len();
            listed && !is_failing && asked.elapsed() < Duration::from_millis(500)
        })
        .await;
        store
    }

    /// Asks the other ingress if this one is down.
    async fn bump(&self, replica: usize) -> Fault {
        let replicas = &self.cluster.ingresses.replicas;
        let gate = match replicas[replica].gate.try_read() {
            Ok(gate) => gate,
            Err(_) => replicas[1 - replica].gate.read().await,
        };
        self.bump_at(&gate).await
    }

    async fn bump_at(&self, gate: &Gate) -> Fault {
        let output = gate.command(&["bump"]).await;
        if !output.success {
            return Fault::FailedBump;
        }
        self.ledger.bumped(output.stdout.trim().parse().unwrap());
        Fault::Bump
    }

    /// No egress can hear of the new epoch, so only the lease keeps the old one from running.
    async fn isolate(&self, replica: usize, rng: &mut Rng) {
        let Tier { wire, replicas, .. } = &self.cluster.ingresses;
        let (isolated, other) = (
            replicas[replica].gate.read().await,
            replicas[1 - replica].gate.read().await,
        );
        let (store, _store) = self.wire(Link::StoreOf(Role::Ingress), replica).await;
        wire.change(|wire| {
            wire.targets = vec![isolated.address("ingress")];
            wire.cuts += 1;
        });
        pause(rng, 300..500).await;
        store.change(|wire| wire.frozen = true);
        self.bump_at(&other).await;
        pause(rng, 400..800).await;
        store.change(|wire| wire.frozen = false);
        self.cluster.ingresses.enlist(&other);
    }

    /// Rolls a change out to one ingress after the other, and then back.
    async fn change_policy(&self, usual: &str, changed: &str, rng: &mut Rng) {
        for (from, to) in [(usual, changed), (changed, usual)] {
            for replica in &self.cluster.ingresses.replicas {
                replica.gate.read().await.edit_config(from, to).await;
            }
            pause(rng, 200..800).await;
        }
    }

    async fn database(&self, action: fn(&Database)) {
        let database = Arc::clone(&self.cluster.database);
        spawn_blocking(move || action(&database)).await.unwrap();
    }

    async fn wire(&self, link: Link, replica: usize) -> (&Wire, Option<MutexGuard<'_, ()>>) {
        match link {
            Link::To(role) => (&self.tier(role).wire, None),
            Link::ToBalancer => (&self.cluster.outside, None),
            Link::StoreOf(role) => (
                &self.tier(role).replicas[replica].store,
                Some(self.store.lock().await),
            ),
        }
    }

    fn tier(&self, role: Role) -> &Tier {
        match role {
            Role::Egress => &self.cluster.egresses,
            Role::Ingress => &self.cluster.ingresses,
        }
    }
}
