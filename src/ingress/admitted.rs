//! The dispatch ids that one process has admitted from one caller.

use std::{hash::BuildHasher, time::Duration};

use foldhash::{HashSet, quality::RandomState};

use crate::store::{IdAction, REMEMBER_IDS};

/// What fits in a table of a million slots, or 9 MiB.
const MAX_IDS: usize = 900_000;

/// In two generations, so that forgetting costs nothing for each id.
#[derive(Default)]
pub(super) struct Admitted {
    newer: HashSet<u64>,
    older: HashSet<u64>,
    newer_since: Duration,
    hasher: RandomState,
}

impl Admitted {
    /// Returns whether the id was known.
    pub(super) fn ask(&mut self, action: IdAction, id: &[u8], now: Duration) -> bool {
        if now >= self.newer_since + REMEMBER_IDS || self.newer.len() >= MAX_IDS {
            (self.older, self.newer_since) = (std::mem::take(&mut self.newer), now);
        }
        let id = self.hasher.hash_one(id);
        match action {
            IdAction::Claim => self.older.contains(&id) || !self.newer.insert(id),
            IdAction::Check => self.older.contains(&id) || self.newer.contains(&id),
            IdAction::Release => self.older.remove(&id) | self.newer.remove(&id),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_kept_for_at_least_its_time_unless_it_is_released() {
        let (mut admitted, last_moment) = (Admitted::default(), REMEMBER_IDS - Duration::from_millis(1));
        assert_eq!([b"a", b"a", b"b"].map(|id| admitted.ask(IdAction::Claim, id, last_moment)), [false, true, false]);
        admitted.ask(IdAction::Release, b"b", REMEMBER_IDS);
        assert_eq!([b"a", b"b"].map(|id| admitted.ask(IdAction::Check, id, last_moment + REMEMBER_IDS)), [true, false]);
        assert!(!admitted.ask(IdAction::Claim, b"a", 2 * REMEMBER_IDS));
    }
}
