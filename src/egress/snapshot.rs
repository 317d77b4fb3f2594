//! The egress under one configuration.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::{
    agents::Agents,
    dependency::Dependency,
    intercept::{Allowance, Intercept},
    peer::{Peer, PeerRuntime, directory_reader},
    peer_urls::PeerUrls,
    shared::Shared,
    stored_floors::StoredFloors,
};
use crate::{
    config::{self, Config, HostName, file::Protocol},
    gate::pause::PeerPause,
    protocols::A2A_SERVICES,
    proxy::{credentials::KeyRing, server::Routes},
    telemetry::clock,
    wire::{
        host::HostPort,
        names::{Capability, Org},
    },
};

const MAX_REMOVED: usize = 1024;
/// Each new connection asks for the room. For each peer, a count of it lasts this long, or a hundred times what it takes.
const ROOM_LASTS: Duration = Duration::from_micros(10);

/// With our own capabilities that need it.
type Needed = (Arc<Dependency>, BTreeSet<Capability>);

/// A request sees only one.
pub(crate) struct Snapshot {
    pub(super) shared: Arc<Shared>,
    pub(super) listener: config::Listener,
    pub(super) hosts: Vec<HostName>,
    pub(super) checks_origin: bool,
    pub(super) intercept: Option<Intercept>,
    max_peer_connections: usize,
    pub(super) max_body: usize,
    max_waiting: usize,
    max_buffered: usize,
    pub(super) task_retention: Duration,
    pub(super) sealing_key: Option<config::Secret>,
    pub(super) key_retention: Duration,
    pub(super) webhooks: Vec<Arc<config::Webhook>>,
    pub(super) dependencies: BTreeMap<(Org, Capability), Needed>,
    pub(super) agents: Agents,
    pub(super) peers: HashMap<Org, Arc<Peer>>,
    pub(super) peer_urls: PeerUrls,
    /// Peers that a reload removed while they had a hold or a quarantine, in case one puts them back.
    removed: HashMap<Org, Arc<PeerRuntime>>,
    /// The least that any peer has left of its `max_buffered`, and when that is to be counted again.
    least_room: Mutex<(usize, Duration)>,
    /// The peer whose routes name a gRPC service, unless several do.
    pub(super) services: HashMap<String, Option<Arc<Peer>>>,
}

impl Snapshot {
    pub(super) async fn new(
        config: &Config,
        egress: &config::Egress,
        shared: &Arc<Shared>,
        current: Option<&Self>,
    ) -> Result<Self> {
        let (previous, mut removed) = current
            .map(|current| (current.peers.clone(), current.removed.clone()))
            .unwrap_or_default();
        let floors = StoredFloors::read(&*shared.store, &egress.peers, |name| {
            !previous.contains_key(name)
        })
        .await;
        let mut floors = floors.context("cannot read the floors from the store")?;
        let (mut peers, mut services) = (
            HashMap::default(),
            HashMap::<_, Option<Arc<Peer>>>::default(),
        );
        let (mut tables, mut sets) = (HashMap::default(), HashSet::default());
        for settings in &egress.peers {
            let previous = previous.get(&settings.name);
            let runtime = match previous {
                Some(previous) => Arc::clone(&previous.runtime),
                None => PeerRuntime::new(&settings.name, floors.take(&settings.name), shared),
            };
            if let Some(earlier) = removed.remove(&settings.name) {
                runtime.inherit(&earlier);
            }
            let table = tables
                .entry(Arc::as_ptr(&settings.routes).addr())
                .or_insert_with(|| Arc::new(Routes::new(&settings.routes)));
            let named = Arc::new(settings.capabilities());
            let named = sets.get(&named).cloned().unwrap_or(named);
            sets.insert(Arc::clone(&named));
            let peer = Arc::new(Peer::new(
                config,
                settings,
                (Arc::clone(table), named),
                runtime,
                previous.map(Arc::as_ref),
            ));
            for service in settings
                .routes
                .iter()
                .filter_map(|route| route.path.split('/').nth(1))
            {
                let owner = services
                    .entry(service.to_owned())
                    .or_insert_with(|| Some(Arc::clone(&peer)));
                owner.take_if(|owner| !Arc::ptr_eq(owner, &peer));
            }
            peers.insert(settings.name.clone(), peer);
        }
        // An A2A route at the root takes the services that no route names.
        for service in A2A_SERVICES {
            let speaks = |peer: &&Arc<Peer>| {
                peer.routes
                    .of_service(service)
                    .is_some_and(|route| route.protocol == Protocol::A2a)
            };
            let mut takers = peers.values().filter(speaks);
            if let Some(first) = takers.next() {
                services
                    .entry(service.to_owned())
                    .or_insert_with(|| takers.next().is_none().then(|| Arc::clone(first)));
            }
        }
        let gone = previous
            .iter()
            .filter(|(name, _)| !peers.contains_key(*name));
        let room = MAX_REMOVED.saturating_sub(removed.len());
        let barred = gone
            .filter(|(_, peer)| peer.runtime.state.lock().is_barred())
            .take(room);
        removed.extend(barred.map(|(name, peer)| (name.clone(), Arc::clone(&peer.runtime))));
        let dependencies = config.dependencies.iter().filter_map(|(pair, needed_by)| {
            let known = current
                .and_then(|current| current.dependencies.get(pair))
                .map(|(known, _)| Arc::clone(known));
            let dependency =
                known.or_else(|| Some(Dependency::new(peers.get(&pair.0)?, &pair.1)))?;
            Some((pair.clone(), (dependency, needed_by.clone())))
        });
        Ok(Self {
            dependencies: dependencies.collect(),
            shared: Arc::clone(shared),
            listener: egress.listener.clone(),
            hosts: egress.hosts.clone(),
            checks_origin: egress.checks_origin,
            intercept: egress.intercept.as_ref().map(Intercept::new),
            max_peer_connections: config.descriptors.each_side,
            max_body: config.max_body,
            max_waiting: egress.max_held,
            max_buffered: egress.max_buffered,
            task_retention: egress.task_retention,
            sealing_key: config.sealing_key.clone(),
            key_retention: egress.key_retention,
            webhooks: config.webhooks.clone(),
            agents: Agents::new(
                egress,
                &shared.telemetry.metrics,
                current.map(|current| &current.agents),
            ),
            peer_urls: PeerUrls::new(peers.values()),
            peers,
            removed,
            least_room: Mutex::default(),
            services,
        })
    }

    pub(super) fn take_over(&self, previous: &HashMap<Org, Arc<Peer>>) {
        self.shared.waiting.set_limit(self.max_waiting);
        self.shared.memory.set_limit(self.max_buffered);
        self.shared
            .agent_connections
            .set_limit(self.listener.max_connections);
        self.shared
            .peer_connections
            .set_limit(self.max_peer_connections);
        self.agents.keep_fresh();
        let (mut started, mut stale) = (0, Vec::new());
        for (name, peer) in &self.peers {
            peer.runtime
                .set_limits(peer.settings(), self.peers.len() > 1);
            match previous.get(name) {
                Some(previous) => stale.extend(
                    previous
                        .hand_over(Some(peer))
                        .then(|| Arc::clone(&peer.runtime)),
                ),
                None => {
                    tokio::spawn(directory_reader::keep_fresh(Arc::clone(peer), started));
                    started += 1;
                }
            }
        }
        directory_reader::in_groups(stale, |runtime| runtime.directory_wanted.notify_one());
        let keys = self
            .peers
            .values()
            .filter_map(|peer| peer.client.keys.clone());
        directory_reader::in_groups(
            keys.filter(|keys| keys.has_url()).collect(),
            KeyRing::keep_fresh,
        );
        self.dependencies
            .values()
            .for_each(|(dependency, needed_by)| dependency.serve(needed_by.clone()));
    }

    pub(super) fn set_pauses(&self, pauses: &[PeerPause]) {
        for peer in self.peers.values() {
            peer.runtime.set_pauses(pauses);
        }
    }

    /// Whether a card may send gRPC clients here for each of A2A's services: never if that leads to another peer.
    pub(super) fn takes_grpc(&self, peer: &Peer) -> [bool; 2] {
        let speaks = A2A_SERVICES
            .iter()
            .any(|service| peer.routes.of_service(service).is_some());
        let owner = |service| self.services.get(service).and_then(Option::as_ref);
        A2A_SERVICES
            .map(|service| speaks && owner(service).is_none_or(|owner| owner.name() == peer.name()))
    }

    /// For request bodies, whichever peer they are for.
    pub(super) fn room(&self) -> usize {
        let (now, (least, due)) = (clock::now(), &mut *self.least_room.lock());
        if now >= *due {
            let peers = self.peers.values().map(|peer| peer.runtime.memory.left());
            *least = peers.min().unwrap_or(usize::MAX);
            *due = now + ROOM_LASTS * self.peers.len() as u32;
        }
        self.shared.memory.left().min(*least)
    }

    /// None for a peer's host too, which is never passed on unread.
    pub(super) fn allowance(&self, server: &HostPort) -> Option<Allowance> {
        let allowance = self.intercept.as_ref()?.allowance(server);
        allowance.filter(|_| self.peer_urls.get(server).is_none())
    }

    /// The values that the metrics' `host` label can take from the config.
    pub(super) fn host_labels(&self) -> BTreeSet<String> {
        let Some(intercept) = &self.intercept else {
            return BTreeSet::new();
        };
        let entries = intercept
            .config
            .allow_hosts
            .iter()
            .map(|entry| entry.text.to_string());
        entries
            .chain(self.peer_urls.servers().map(HostPort::to_string))
            .collect()
    }

    pub(super) fn sorted_peers(&self) -> Vec<&Arc<Peer>> {
        let mut peers: Vec<_> = self.peers.values().collect();
        peers.sort_by_key(|peer| peer.name());
        peers
    }
}
