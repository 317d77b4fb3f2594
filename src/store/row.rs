//! Stored values as SQL has them, which is alike in both stores.

use anyhow::{Context, Result, ensure};

use crate::gate::{Epoch, floor::Mark, policy::Edition};

/// The columns `floor`, `quarantine`, `releases` and `revision`.
pub(super) type MarkRow = (Option<i64>, Option<i64>, i64, i64);

pub(super) fn mark_from((floor, quarantine, releases, revision): MarkRow) -> Result<Mark> {
    let read = || {
        let epoch = |number: Option<i64>| {
            number.map(|number| Ok::<_, anyhow::Error>(Epoch::try_from(u64::try_from(number)?)?)).transpose()
        };
        anyhow::Ok(Mark {
            floor: epoch(floor)?,
            quarantine: epoch(quarantine)?,
            releases: releases.try_into()?,
            revision: revision.try_into()?,
        })
    };
    read().context("a stored floor is not valid")
}

pub(super) fn mark_to(mark: Mark) -> Result<MarkRow> {
    Ok((mark.floor.map(number), mark.quarantine.map(number), mark.releases.try_into()?, mark.revision.try_into()?))
}

pub(super) fn number(epoch: Epoch) -> i64 {
    epoch.get().cast_signed()
}

pub(super) fn edition_from(json: &str) -> Result<Edition> {
    serde_json::from_str(json).context("the stored policy is not valid")
}

pub(super) fn check_version(found: i64, known: i64) -> Result<()> {
    ensure!(
        found <= known,
        "its schema is version {found}, and this epochgate knows up to {known}; run a newer epochgate"
    );
    Ok(())
}
