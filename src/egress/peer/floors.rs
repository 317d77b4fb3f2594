//! Floors and quarantines, between what is known of a peer and the store.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tracing::error;

use super::knowledge::Knowledge;
use crate::{gate::floor::PeerRecord, wire::text::printable};

const RETRY: Duration = Duration::from_secs(1);

pub(crate) async fn read(knowledge: &Knowledge) -> Result<()> {
    let records = knowledge.shared.counted(knowledge.shared.store.records(Some(&knowledge.name)).await)?;
    records.into_iter().for_each(|(_, record)| knowledge.learn(record));
    Ok(())
}

/// Returns the stored record, which includes this one.
pub(crate) async fn write(knowledge: &Knowledge, record: PeerRecord) -> Result<PeerRecord> {
    knowledge.shared.counted(
        knowledge.shared.store.change_record(&knowledge.name, Box::new(move |stored| stored.join(record))).await,
    )
}

/// The quarantine holds in memory already. If the store fails, this goes on trying behind the caller.
pub(crate) async fn keep_quarantine(knowledge: &Arc<Knowledge>, record: PeerRecord) {
    match write(knowledge, record).await {
        Ok(stored) => knowledge.learn(stored),
        Err(cause) => {
            error!(peer = %knowledge.name, error = printable(cause), "cannot store the quarantine; trying again every second");
            let knowledge = Arc::clone(knowledge);
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(RETRY).await;
                    if let Ok(stored) = write(&knowledge, record).await {
                        return knowledge.learn(stored);
                    }
                }
            });
        }
    }
}
