//! Floors and quarantines, between what is known of a peer and the store.

use anyhow::Result;
use tracing::error;

use super::knowledge::Knowledge;
use crate::{gate::floor::PeerRecord, wire::text::printable};

pub(crate) async fn read(knowledge: &Knowledge) -> Result<()> {
    let records = knowledge
        .shared
        .counted(knowledge.shared.store.records(Some(&knowledge.name)).await)?;
    records
        .into_iter()
        .for_each(|(_, record)| knowledge.learn(record));
    Ok(())
}

/// Returns the stored record, which includes this one.
pub(crate) async fn write(knowledge: &Knowledge, record: PeerRecord) -> Result<PeerRecord> {
    let shared = &knowledge.shared;
    shared.counted(
        shared
            .records
            .write(&*shared.store, &knowledge.name, record)
            .await,
    )
}

/// The quarantine holds in memory already. If the store fails, each later comparison with it tries again.
pub(crate) async fn keep_quarantine(knowledge: &Knowledge, record: PeerRecord) {
    knowledge.shared.records.hold(&knowledge.name, record);
    match write(knowledge, record).await {
        Ok(stored) => knowledge.learn(stored),
        Err(cause) => {
            error!(peer = %knowledge.name, error = printable(cause), "cannot store the quarantine; trying again every second")
        }
    }
}
