//! What our capabilities depend on, as the fence, the directory and the signer see it.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::Notify;

use crate::{
    egress::{Egress, dependency::Dependency},
    gate::{State, dependency::Health, fence::Refused, policy::Edition},
    wire::names::Capability,
};

#[derive(Default)]
pub(super) struct Needs {
    by_capability: HashMap<Capability, Vec<Arc<Dependency>>>,
    pub(super) changed: Arc<Notify>,
}

impl Needs {
    pub(super) fn new(egress: Option<&Egress>) -> Arc<Self> {
        let (by_capability, changed) = egress.map(Egress::dependencies).unwrap_or_default();
        Arc::new(Self { by_capability, changed })
    }

    pub(super) fn has_any(&self, capability: &str) -> bool {
        self.by_capability.contains_key(capability)
    }

    pub(super) fn health(&self, capability: &str) -> Health {
        Health::worst(self.of(capability).map(|dependency| dependency.health()))
    }

    /// For a dispatch that has passed every other check.
    pub(super) fn admit(&self, capability: &str) -> Result<(), Refused> {
        let has_turn = |dependency: &Arc<Dependency>| dependency.health() != Health::OnTrial || dependency.take_turn();
        match self.health(capability) {
            Health::OnTrial if !self.of(capability).all(has_turn) => Err(Refused::Unavailable),
            health => health.check(),
        }
    }

    /// What is signed and listed.
    pub(super) fn state(&self, edition: &Edition, caller: &str, capability: &str) -> State {
        match edition.state(caller, capability) {
            State::Converged if self.health(capability).is_down() => State::Other("DEGRADED".to_owned()),
            state => state.clone(),
        }
    }

    pub(super) fn were_tried(&self) -> bool {
        self.by_capability.values().flatten().all(|dependency| dependency.was_tried())
    }

    fn of(&self, capability: &str) -> impl Iterator<Item = &Arc<Dependency>> {
        self.by_capability.get(capability).into_iter().flatten()
    }
}
