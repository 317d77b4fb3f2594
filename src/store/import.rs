//! Copying one store's state into another.

use anyhow::Result;

use super::Store;
use crate::gate::{Epoch, floor::PeerRecord, policy::Edition};

/// What the target holds afterwards.
pub(crate) struct Imported {
    pub(crate) records: Vec<(String, PeerRecord)>,
    pub(crate) epoch: Option<Epoch>,
    pub(crate) tasks: usize,
}

/// Lowers no floor and no epoch, lifts no quarantine and replaces no task. It is safe to repeat.
pub(crate) async fn import(source: &dyn Store, target: &dyn Store, unix_ms: u64) -> Result<Imported> {
    let mut imported = Imported { records: Vec::new(), epoch: None, tasks: 0 };
    for (peer, theirs) in source.records(None).await? {
        // The two stores' counters have nothing to do with each other, so the target's go on.
        let merge = move |ours: PeerRecord| {
            let quarantine = ours.quarantine.or(theirs.quarantine);
            PeerRecord {
                floor: ours.floor.max(theirs.floor),
                quarantine,
                revision: ours.revision + u64::from(quarantine != ours.quarantine),
                ..ours
            }
        };
        let record = target.change_record(&peer, Box::new(merge)).await?;
        imported.records.push((peer, record));
    }
    if let Some(theirs) = source.edition(None).await?.into_edition() {
        let merge = move |ours: Option<Edition>| match ours {
            None => Ok(theirs.clone()),
            Some(ours) if ours.stamp.epoch > theirs.stamp.epoch || ours == theirs => Ok(ours),
            // Replicas may be serving this policy, so it stays, above every epoch that callers have seen.
            Some(ours) => Ok(ours.bump(unix_ms.max(theirs.stamp.epoch.get() + 1))?),
        };
        imported.epoch = Some(target.change_edition(Box::new(merge)).await?.stamp.epoch);
    }
    if let Some(theirs) = source.tasks(false).await?
        && let Some(ours) = target.tasks(true).await?
    {
        imported.tasks = theirs.copy_into(&ours).await?;
    }
    Ok(imported)
}
