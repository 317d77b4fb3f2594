//! Each caller's directory. It is made once for each edition and each state of the dependencies, however often it is read.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;
use http::HeaderValue;
use parking_lot::Mutex;

use super::{
    epochs::Current,
    needs::{Down, Needs},
};
use crate::{
    gate::{State, policy::Edition},
    wire::{
        directory::{Document, Entry},
        headers::visible,
        names::Org,
        sha256,
    },
};

/// What one caller may use, pending or not.
#[derive(Clone)]
pub(super) struct Listing {
    pub(super) json: Bytes,
    pub(super) tag: HeaderValue,
}

/// Holds at most one for each caller in the config.
#[derive(Default)]
pub(super) struct Listings(Mutex<Made>);

#[derive(Default)]
struct Made {
    current: Weak<Current>,
    needs: Weak<Needs>,
    down: Down,
    by_caller: HashMap<Org, Listing>,
    /// Callers with the same grants share the text.
    by_tag: HashMap<HeaderValue, Listing>,
}

impl Listings {
    pub(super) fn of(&self, caller: &Org, current: &Arc<Current>, needs: &Arc<Needs>) -> Listing {
        let (down, made) = (needs.down(), &mut *self.0.lock());
        if made.current.as_ptr() != Arc::as_ptr(current)
            || made.needs.as_ptr() != Arc::as_ptr(needs)
            || made.down != down
        {
            *made = Made {
                current: Arc::downgrade(current),
                needs: Arc::downgrade(needs),
                down,
                ..Made::default()
            };
        }
        let Made {
            down,
            by_caller,
            by_tag,
            ..
        } = made;
        let make = || {
            let listing = Listing::new(&current.edition, |name| {
                needs.state_while(down, &current.edition, caller, name)
            });
            by_tag.entry(listing.tag.clone()).or_insert(listing).clone()
        };
        by_caller.entry(caller.clone()).or_insert_with(make).clone()
    }
}

impl Listing {
    fn new(edition: &Edition, state_of: impl Fn(&str) -> State) -> Self {
        let entries = edition.policy_epochs.iter().filter_map(|(name, epoch)| {
            let state = Some(state_of(name)).filter(|state| *state != State::Denied)?;
            Some(Entry::granted(name.parse().ok()?, Some((*epoch).into())).in_state(state))
        });
        let json = serde_json::to_vec(&Document {
            capabilities: entries.collect(),
        })
        .unwrap_or_default();
        let hash = sha256(
            &[
                &json,
                edition.stamp.epoch.to_string().as_bytes(),
                edition.stamp.digest.as_str().as_bytes(),
            ]
            .concat(),
        );
        Self {
            tag: visible(&format!("\"{}\"", hex::encode(&hash[..16]))),
            json: json.into(),
        }
    }

    /// A balancer that compresses responses makes their tags weak.
    pub(super) fn has_tag(&self, known: &HeaderValue) -> bool {
        known
            .as_bytes()
            .strip_prefix(b"W/")
            .unwrap_or(known.as_bytes())
            == self.tag.as_bytes()
    }
}
