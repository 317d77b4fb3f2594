//! The gates in front of this organisation's agents.

mod agents;
pub(crate) mod concerns;
mod decisions;
pub(crate) mod dependency;
pub(crate) mod explain;
pub(crate) mod intercept;
pub(crate) mod overview;
mod pauses;
mod peer;
mod peer_urls;
mod refresh;
pub(crate) mod release;
pub(crate) mod report;
mod shared;
mod snapshot;
pub(crate) mod stack;
mod stored_floors;
mod task_calls;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use arc_swap::ArcSwap;
use dependency::Dependency;
use foldhash::HashMap;
use futures_util::FutureExt;
use http::Uri;
use intercept::HostTraffic;
use peer::Peer;
pub(crate) use peer::{PeerClient, advice, health};
use shared::Shared;
use snapshot::Snapshot;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::{
    background,
    config::{self, Config},
    idempotency::Keys,
    store::Store,
    tasks::{self, FollowedPeer, Follower},
    telemetry::{Telemetry, peer_metrics::DispatchCounters},
    webhooks::Webhooks,
    wire::{host::HostPort, names::Capability, text::printable},
};

/// Most requests that began under an earlier config have ended by then.
const LAST_REQUESTS: std::time::Duration = std::time::Duration::from_secs(1);

/// Behind the store's notifications, which can be lost.
const STORE_POLL: Duration = Duration::from_millis(500);

pub(crate) struct Egress {
    snapshot: ArcSwap<Snapshot>,
}

impl Egress {
    pub(crate) async fn start(
        config: &Config,
        egress: &config::Egress,
        store: Arc<dyn Store>,
        telemetry: Arc<Telemetry>,
        draining: CancellationToken,
    ) -> Result<Arc<Self>> {
        let [agent_connections, peer_connections, memory] = Default::default();
        let quotas = [&agent_connections, &peer_connections, &memory];
        let opening = open_stores(Arc::clone(&store), Arc::clone(&telemetry), draining.clone());
        let (follower, keys, webhooks) = background::runtime().await?.spawn(opening).await??;
        let shared = Arc::new(Shared {
            follower,
            keys,
            webhooks,
            host_traffic: HostTraffic::new(&telemetry, quotas),
            reloads: Default::default(),
            store,
            records: Default::default(),
            pauses: Default::default(),
            telemetry,
            draining,
            waiting: Arc::default(),
            agent_connections,
            peer_connections,
            memory,
            decisions: Default::default(),
            strays: DispatchCounters::default(),
            unrouted: Default::default(),
            unfollowed: Default::default(),
            dependencies_changed: Arc::default(),
        });
        let snapshot = Snapshot::new(config, egress, &shared, None).await?;
        snapshot.take_over(&HashMap::default());
        configure_background(&snapshot);
        let egress = Arc::new(Self {
            snapshot: ArcSwap::from_pointee(snapshot),
        });
        egress
            .compare_with_store()
            .await
            .context("cannot read the floors from the store")?;
        egress.announce_quarantines();
        tokio::spawn(follow_replicas(Arc::clone(&egress)));
        Ok(egress)
    }

    /// The half of a reload that can fail. It changes nothing.
    pub(crate) async fn prepare(
        &self,
        config: &Config,
        egress: &config::Egress,
    ) -> Result<Snapshot> {
        let current = self.snapshot.load_full();
        Snapshot::new(config, egress, &current.shared, Some(&current)).await
    }

    pub(crate) fn commit(&self, snapshot: Snapshot) {
        let snapshot = Arc::new(snapshot);
        let pauses = snapshot.shared.pauses.lock();
        snapshot.set_pauses(&pauses.pauses);
        snapshot.take_over(&self.snapshot.load().peers);
        let previous = self.snapshot.swap(Arc::clone(&snapshot));
        drop(pauses);
        configure_background(&snapshot);
        snapshot.shared.unfollowed.lock().clear();
        snapshot.shared.reloads.send_replace(());
        for label in previous.host_labels().difference(&snapshot.host_labels()) {
            snapshot.shared.telemetry.metrics.forget_host(label);
        }
        for name in previous.agents.dropped_by(&snapshot.agents) {
            snapshot.shared.telemetry.metrics.forget_agent(name);
        }
        let dropped = previous
            .dependencies
            .iter()
            .filter(|(pair, _)| !snapshot.dependencies.contains_key(*pair));
        dropped.for_each(|(_, (dependency, _))| dependency.ended.cancel());
        for peer in previous
            .peers
            .values()
            .filter(|peer| !snapshot.peers.contains_key(peer.name()))
        {
            peer.hand_over(None);
            peer.runtime.directory_wanted.notify_one();
            snapshot
                .shared
                .telemetry
                .metrics
                .forget("egress", peer.name());
        }
        // Freeing thousands of peers takes long, so it must not fall to the worker whose request ends last.
        tokio::spawn(async move {
            tokio::time::sleep(LAST_REQUESTS).await;
            drop(previous);
        });
    }

    /// What each of our own capabilities depends on, and what tells of a change in any of that.
    pub(crate) fn dependencies(&self) -> (HashMap<Capability, Vec<Arc<Dependency>>>, Arc<Notify>) {
        let (snapshot, mut needs) = (self.snapshot.load(), HashMap::<_, Vec<_>>::default());
        for (dependency, needed_by) in snapshot.dependencies.values() {
            needed_by.iter().for_each(|ours| {
                needs
                    .entry(ours.clone())
                    .or_default()
                    .push(Arc::clone(dependency))
            });
        }
        (needs, Arc::clone(&snapshot.shared.dependencies_changed))
    }

    /// Takes in what other replicas have written, and writes what the store lacks.
    pub(crate) async fn compare_with_store(&self) -> Result<()> {
        let shared = Arc::clone(&self.snapshot.load().shared);
        let records = shared.counted(shared.records.compare(&*shared.store).await)?;
        let snapshot = self.snapshot.load_full();
        for (name, record) in records {
            if let Some(peer) = snapshot.peers.get(&*name) {
                peer.runtime.learn(record);
            }
        }
        let pauses = shared.counted(self.compare_pauses().await);
        shared
            .counted(shared.records.write_unstored(&*shared.store).await)
            .and(pauses)
    }

    /// After the drain. Tasks are stored until `time_is_up`. Fails if a quarantine or a task may be lost.
    pub(crate) async fn stop(&self, time_is_up: impl Future) -> Result<()> {
        let snapshot = self.snapshot.load_full();
        let tasks = async {
            let time_is_up = time_is_up.map(drop).shared();
            snapshot.shared.keys.finish(time_is_up.clone()).await;
            tasks::stop(&snapshot.shared.follower, time_is_up).await
        };
        let (records, tasks) = tokio::join!(
            snapshot.shared.records.write_last(&*snapshot.shared.store),
            tasks
        );
        records.and(tasks)
    }

    fn follower(&self) -> Arc<Follower> {
        Arc::clone(&self.snapshot.load().shared.follower)
    }

    pub(crate) fn webhooks(&self) -> Arc<Webhooks> {
        Arc::clone(&self.snapshot.load().shared.webhooks)
    }

    pub(crate) fn listener(&self) -> config::Listener {
        let snapshot = self.snapshot.load();
        config::Listener {
            room: snapshot.room(),
            ..snapshot.listener.clone()
        }
    }

    /// The path at which an agent would ask us for `url`. None unless it is under a peer's.
    pub(crate) fn path_for(&self, url: &Uri) -> Option<Uri> {
        let is_secure = url.scheme_str() == Some("https");
        let port = url.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let snapshot = self.snapshot.load();
        let host = snapshot.peer_urls.get(&HostPort::new(url.host()?, port))?;
        let base = host
            .find(url.path())
            .ok()?
            .filter(|_| host.secure == is_secure)?;
        let rest = url.path_and_query()?.as_str().strip_prefix(&base.path)?;
        format!("/{}{rest}", base.peer.name()).parse().ok()
    }

    pub(crate) fn has_peer(&self, name: &str) -> bool {
        self.snapshot.load().peers.contains_key(name)
    }

    /// For the operator's commands.
    fn peer(&self, name: &str) -> Result<Arc<Peer>> {
        let snapshot = self.snapshot.load();
        snapshot.peers.get(name).cloned().ok_or_else(|| {
            let known: Vec<_> = snapshot
                .sorted_peers()
                .into_iter()
                .map(|peer| &**peer.name())
                .collect();
            anyhow!(
                "there is no peer \"{}\"; the peers are: {}",
                printable(name),
                if known.is_empty() {
                    "none".to_owned()
                } else {
                    known.join(", ")
                }
            )
        })
    }
}

/// On the background runtime, where their connections then live.
async fn open_stores(
    store: Arc<dyn Store>,
    telemetry: Arc<Telemetry>,
    draining: CancellationToken,
) -> Result<(Arc<Follower>, Arc<Keys>, Arc<Webhooks>)> {
    let store = store.work().await?;
    let webhooks = Webhooks::new(Arc::clone(&store) as _, Arc::clone(&telemetry));
    let follower = tasks::open(
        Arc::clone(&store) as _,
        Arc::clone(&webhooks),
        Arc::clone(&telemetry),
        draining,
    )
    .await?;
    let keys = Keys::new(store, Arc::clone(&follower), telemetry);
    Ok((follower, keys, webhooks))
}

fn configure_background(snapshot: &Snapshot) {
    let shared = &snapshot.shared;
    shared.webhooks.configure(&snapshot.webhooks);
    let mut routes = snapshot
        .peers
        .values()
        .flat_map(|peer| &*peer.client.config.routes);
    shared.keys.configure(
        snapshot.key_retention,
        routes.any(|route| route.idempotency),
    );
    let following = snapshot
        .peers
        .values()
        .filter(|peer| peer.client.config.follows());
    let polled = |peer: &Arc<Peer>| {
        (
            peer.name().to_string(),
            Arc::new(stack::PolledPeer::new(peer)) as Arc<dyn FollowedPeer>,
        )
    };
    let settings = tasks::Settings {
        peers: following.map(polled).collect(),
        retention: snapshot.task_retention,
        sealing_key: snapshot.sealing_key.as_ref(),
    };
    tasks::configure(&shared.follower, settings);
}

/// Takes in what other replicas write.
async fn follow_replicas(egress: Arc<Egress>) {
    let shared = Arc::clone(&egress.snapshot.load().shared);
    let Some(mut changes) = shared.store.fleet().map(|fleet| fleet.changes()) else {
        return;
    };
    let mut failing = false;
    loop {
        tokio::time::timeout(STORE_POLL, changes.changed())
            .await
            .ok();
        let compared = egress.compare_with_store().await;
        if let (Err(error), false) = (
            &compared,
            std::mem::replace(&mut failing, compared.is_err()),
        ) {
            warn!(
                error = printable(error),
                "cannot use the store; live decisions run to their TTL, and no new one is made"
            );
        }
    }
}
