//! Stored values as SQL has them, which is alike in both stores.

use anyhow::{Context, Result, ensure};

use crate::gate::{Epoch, floor::PeerRecord, policy::Edition};

/// The columns `floor`, `quarantine`, `releases` and `revision`.
pub(super) type RecordRow = (Option<i64>, Option<i64>, i64, i64);

pub(super) fn record_from(
    (floor, quarantine, releases, revision): RecordRow,
) -> Result<PeerRecord> {
    let read = || {
        let epoch = |number: Option<i64>| {
            number
                .map(|number| Ok::<_, anyhow::Error>(Epoch::try_from(u64::try_from(number)?)?))
                .transpose()
        };
        anyhow::Ok(PeerRecord {
            floor: epoch(floor)?,
            quarantine: epoch(quarantine)?,
            releases: releases.try_into()?,
            revision: revision.try_into()?,
        })
    };
    read().context("a stored floor is not valid")
}

pub(super) fn record_to(record: PeerRecord) -> Result<RecordRow> {
    Ok((
        record.floor.map(number),
        record.quarantine.map(number),
        record.releases.try_into()?,
        record.revision.try_into()?,
    ))
}

pub(super) fn number(epoch: Epoch) -> i64 {
    epoch.get().cast_signed()
}

/// A store has this version while it holds a pause, so that a binary that would ignore one does not start.
pub(super) const VERSION_WITH_PAUSES: i64 = 2;
/// An edition with pauses is wrapped in this, so that such a binary cannot adopt it if it is running already.
pub(super) const WITH_PAUSES: &str = r#"{"with_pauses":"#;

pub(super) fn edition_from(json: &str) -> Result<Edition> {
    let unwrapped = json
        .strip_prefix(WITH_PAUSES)
        .and_then(|rest| rest.strip_suffix('}'));
    serde_json::from_str(unwrapped.unwrap_or(json)).context("the stored policy is not valid")
}

pub(super) fn edition_to(edition: &Edition) -> Result<String> {
    let json = serde_json::to_string(edition)?;
    Ok(if edition.pauses.is_empty() {
        json
    } else {
        format!("{WITH_PAUSES}{json}}}")
    })
}

pub(super) fn check_version(found: i64, known: i64) -> Result<()> {
    ensure!(
        found <= known,
        "its schema is version {found}, and this epochgate knows up to {known}; run a newer epochgate"
    );
    Ok(())
}
