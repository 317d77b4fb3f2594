//! The gates in front of this organisation's agents.

mod agents;
mod call;
mod contact;
mod decide;
mod detail;
mod directory;
pub(crate) mod explain;
mod gate;
mod marks;
mod negotiator;
mod peer;
pub(crate) mod report;
pub(crate) mod stack;
pub(crate) mod survey;
mod tracker;

use std::sync::Arc;

use agents::Agents;
use anyhow::{Context, Result, anyhow};
use arc_swap::ArcSwap;
use foldhash::HashMap;
pub(crate) use marks::Released;
use peer::Peer;
use tokio_util::sync::CancellationToken;
use tracing::warn;
use tracker::Tracker;

use crate::{
    config::{self, Config},
    proxy::quota::Quota,
    store::Store,
    telemetry::{Telemetry, peer_metrics::Tally},
    wire::{names::Org, text::printable},
};

const MAX_REMOVED: usize = 1024;

pub(crate) struct Egress {
    snapshot: ArcSwap<Snapshot>,
}

/// What no reload changes.
struct Shared {
    store: Arc<dyn Store>,
    telemetry: Arc<Telemetry>,
    draining: CancellationToken,
    held: Arc<Quota>,
    memory: Arc<Quota>,
    /// Requests that name no known peer.
    strays: Tally,
}

/// One configuration. A request sees only one.
pub(crate) struct Snapshot {
    shared: Arc<Shared>,
    listener: config::Listener,
    max_body: usize,
    max_held: usize,
    max_buffered: usize,
    agents: Agents,
    peers: HashMap<Org, Arc<Peer>>,
    /// Peers that a reload removed while they had a hold or a quarantine, in case one puts them back.
    removed: HashMap<Org, Arc<Tracker>>,
    /// The peer whose routes name a gRPC service, unless several do.
    services: HashMap<String, Option<Arc<Peer>>>,
}

impl Egress {
    pub(crate) async fn start(
        config: &Config,
        egress: &config::Egress,
        store: Arc<dyn Store>,
        telemetry: Arc<Telemetry>,
        draining: CancellationToken,
    ) -> Result<Arc<Self>> {
        let shared = Arc::new(Shared {
            store,
            telemetry,
            draining,
            held: Arc::default(),
            memory: Arc::default(),
            strays: Tally::default(),
        });
        let snapshot = Snapshot::new(config, egress, &shared, &HashMap::default(), HashMap::default()).await?;
        snapshot.take_over(&HashMap::default());
        let egress = Arc::new(Self { snapshot: ArcSwap::from_pointee(snapshot) });
        tokio::spawn(marks::follow(Arc::clone(&egress)));
        Ok(egress)
    }

    /// The half of a reload that can fail. It changes nothing.
    pub(crate) async fn prepare(&self, config: &Config, egress: &config::Egress) -> Result<Snapshot> {
        let current = self.snapshot.load_full();
        Snapshot::new(config, egress, &current.shared, &current.peers, current.removed.clone()).await
    }

    pub(crate) fn commit(&self, snapshot: Snapshot) {
        let snapshot = Arc::new(snapshot);
        snapshot.take_over(&self.snapshot.load().peers);
        let previous = self.snapshot.swap(Arc::clone(&snapshot));
        for peer in previous.peers.values().filter(|peer| !snapshot.peers.contains_key(peer.name())) {
            peer.hand_over(None);
            snapshot.shared.telemetry.metrics.forget("egress", peer.name());
        }
    }

    pub(crate) fn listener(&self) -> config::Listener {
        self.snapshot.load().listener.clone()
    }

    /// For the operator's commands.
    fn peer(&self, name: &str) -> Result<Arc<Peer>> {
        let snapshot = self.snapshot.load();
        snapshot.peers.get(name).cloned().ok_or_else(|| {
            let known: Vec<_> = snapshot.sorted_peers().into_iter().map(|peer| &**peer.name()).collect();
            anyhow!(
                "there is no peer \"{}\"; the peers are: {}",
                printable(name),
                if known.is_empty() { "none".to_owned() } else { known.join(", ") }
            )
        })
    }
}

impl Snapshot {
    async fn new(
        config: &Config,
        egress: &config::Egress,
        shared: &Arc<Shared>,
        previous: &HashMap<Org, Arc<Peer>>,
        mut removed: HashMap<Org, Arc<Tracker>>,
    ) -> Result<Self> {
        let mut marks = HashMap::default();
        if egress.peers.iter().any(|peer| !previous.contains_key(&peer.name)) {
            marks.extend(shared.store.marks(None).await.context("cannot read the floors from the store")?);
        }
        let (mut peers, mut services) = (HashMap::default(), HashMap::<_, Option<Arc<Peer>>>::default());
        for settings in &egress.peers {
            let previous = previous.get(&settings.name);
            let tracker = match previous {
                Some(previous) => Arc::clone(&previous.tracker),
                None => Tracker::new(&settings.name, marks.remove(&*settings.name).unwrap_or_default(), shared),
            };
            if let Some(earlier) = removed.remove(&settings.name) {
                tracker.inherit(&earlier);
            }
            let peer = Arc::new(Peer::new(config, settings, tracker, previous.map(Arc::as_ref)));
            for service in settings.routes.iter().filter_map(|route| route.path.split('/').nth(1)) {
                let owner = services.entry(service.to_owned()).or_insert_with(|| Some(Arc::clone(&peer)));
                owner.take_if(|owner| !Arc::ptr_eq(owner, &peer));
            }
            peers.insert(settings.name.clone(), peer);
        }
        let gone = previous.iter().filter(|(name, _)| !peers.contains_key(*name));
        let room = MAX_REMOVED.saturating_sub(removed.len());
        let held_back = gone.filter(|(_, peer)| peer.tracker.state.lock().holds_back()).take(room);
        removed.extend(held_back.map(|(name, peer)| (name.clone(), Arc::clone(&peer.tracker))));
        Ok(Self {
            shared: Arc::clone(shared),
            listener: egress.listener.clone(),
            max_body: config.max_body,
            max_held: egress.max_held,
            max_buffered: egress.max_buffered,
            agents: Agents::new(&egress.agents),
            peers,
            removed,
            services,
        })
    }

    fn take_over(&self, previous: &HashMap<Org, Arc<Peer>>) {
        self.shared.held.set_limit(self.max_held);
        self.shared.memory.set_limit(self.max_buffered);
        for (name, peer) in &self.peers {
            peer.tracker.set_limits(peer.settings());
            peer.contact.keys.iter().for_each(|keys| keys.keep_fresh());
            match previous.get(name) {
                Some(previous) => previous.hand_over(Some(peer)),
                None => drop(tokio::spawn(directory::keep_fresh(Arc::clone(peer)))),
            }
            if !peer.settings().enforce {
                warn!(peer = %name, "enforce = false: the gates only observe this peer, and refuse nothing");
            }
        }
    }

    fn sorted_peers(&self) -> Vec<&Arc<Peer>> {
        let mut peers: Vec<_> = self.peers.values().collect();
        peers.sort_by_key(|peer| peer.name());
        peers
    }
}
