//! What the fence has admitted and refused, so that no copy of a dispatch runs twice, or after a "no".

mod memory;

use std::{
    io::{Cursor, Write},
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use memory::Memory;
use tokio::sync::Semaphore;
use tracing::{info, warn};

use super::epochs::Epochs;
use crate::{
    config::Config,
    store::{DispatchId, Fleet, IdAction, IdAnswer},
    wire::{names::Org, sha256, text::printable},
};

const FILE: &str = "dispatch-ids.json";
const RETRY: Duration = Duration::from_millis(100);
const SWEEP: Duration = Duration::from_secs(60);
/// Anyone can send a request without a valid token, and those must leave the store to the callers.
const MAX_CHECKS: usize = 256;

pub(super) struct DispatchIds {
    org: Org,
    epochs: Arc<Epochs>,
    /// Unused if replicas share the store.
    memory: Memory,
    file: PathBuf,
    /// While the shared store fails, no request waits for it.
    is_failing: AtomicBool,
    checks: Semaphore,
}

impl DispatchIds {
    pub(super) async fn start(config: &Config, is_on: bool, epochs: Arc<Epochs>) -> Result<Arc<Self>> {
        if let Some(fleet) = epochs.store.fleet().filter(|_| is_on) {
            try_out(fleet).await.context("cannot keep dispatch ids in the store")?;
        }
        let file = config.admin.state_dir.join(FILE);
        let (org, memory, checks) = (config.org.clone(), Memory::load(&file)?, Semaphore::new(MAX_CHECKS));
        let ids = Arc::new(Self { org, epochs, memory, file, is_failing: false.into(), checks });
        tokio::spawn(maintain(Arc::downgrade(&ids)));
        Ok(ids)
    }

    /// An error means that an earlier copy may or may not have been admitted.
    pub(super) async fn ask(&self, caller: &str, action: IdAction, id: &[u8]) -> Result<IdAnswer> {
        let id = self.identify(caller, id)?;
        match self.epochs.store.fleet() {
            None => self.memory.ask(caller, action, id),
            Some(fleet) => Box::pin(self.ask_store(fleet, action, id)).await,
        }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    pub(super) fn stop(&self) -> Result<()> {
        if self.epochs.store.fleet().is_some() { Ok(()) } else { self.memory.save(&self.file) }
    }

    async fn ask_store(&self, fleet: &dyn Fleet, action: IdAction, id: DispatchId) -> Result<IdAnswer> {
        ensure!(!self.is_failing() && !self.epochs.lease.has_passed(), "the store fails");
        let _place = (action == IdAction::Check).then(|| self.checks.try_acquire()).transpose()?;
        let answer = self.epochs.counted(fleet.dispatch_id(action, id).await);
        if let Err(error) = &answer
            && !self.is_failing.swap(true, Relaxed)
        {
            warn!(error = printable(error), "cannot keep dispatch ids; nothing is admitted until the store is back");
        }
        answer
    }

    fn identify(&self, caller: &str, id: &[u8]) -> Result<DispatchId> {
        let (id, attempt) = split_attempt(id);
        // Each of the three has at most 64 bytes.
        let mut text = Cursor::new([0; 200]);
        for part in [self.org.as_bytes(), b" ", caller.as_bytes(), b" ", id] {
            text.write_all(part)?;
        }
        let hash = sha256(&text.get_ref()[..text.position() as usize]);
        Ok(DispatchId { hash: u64::from_be_bytes(std::array::from_fn(|index| hash[index])), attempt })
    }
}

/// An egress's attempts are one dispatch. A late copy of the first could otherwise run beside the second.
fn split_attempt(id: &[u8]) -> (&[u8], u8) {
    match id.split_at_checked(32) {
        Some((own, [b'.', digits @ ..])) if digits.iter().all(u8::is_ascii_digit) => {
            (own, digits.iter().fold(0, |number: u8, digit| number.saturating_mul(10).saturating_add(digit - b'0')))
        }
        _ => (id, 0),
    }
}

/// A write, since a database that is full or read-only still answers a read.
async fn try_out(fleet: &dyn Fleet) -> Result<()> {
    fleet.dispatch_id(IdAction::Bar, DispatchId { hash: 0, attempt: 0 }).await.map(drop)
}

async fn maintain(ids: Weak<DispatchIds>) {
    while let Some(ids) = ids.upgrade() {
        let Some(fleet) = ids.epochs.store.fleet() else {
            ids.memory.forget_expired();
            tokio::time::sleep(SWEEP).await;
            continue;
        };
        if ids.is_failing() && try_out(fleet).await.is_ok() {
            ids.is_failing.store(false, Relaxed);
            info!("dispatch ids can be kept again");
        }
        tokio::time::sleep(RETRY).await;
    }
}
