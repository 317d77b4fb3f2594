//! An offer, and the signed bundle that answers it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{json, keys::PublicKey, names::Capability, random_text, signer::Signer, text, token};
use crate::gate::{
    Digest, Epoch, PolicyEpoch, Stamp, State,
    terms::{self, Requirement, Terms},
};

const TYPE: &str = "federation-bundle+jwt";
pub(crate) const MAX_OFFER_BYTES: usize = 4 << 10;
pub(crate) const MAX_BUNDLE_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    version: u64,
    pub(crate) capability: Capability,
    pub(crate) nonce: String,
}

impl Offer {
    pub(crate) fn new(capability: Capability) -> Result<Self> {
        Ok(Self {
            version: 1,
            capability,
            nonce: random_text()?,
        })
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let text::Object::<Self>(offer) =
            text::parse_json(bytes, "an offer with version, capability and nonce")?;
        ensure!(
            offer.version == 1,
            "its version is {}, and only 1 is known",
            offer.version
        );
        ensure!(
            (16..=256).contains(&offer.nonce.len()),
            "its nonce must be 16 to 256 bytes long"
        );
        Ok(offer)
    }
}

/// The terms of one that we have received stay text.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Bundle<T = Box<RawValue>> {
    pub(crate) iss: String,
    #[serde(deserialize_with = "json::read_strings")]
    pub(crate) aud: Value,
    pub(crate) nonce: String,
    pub(crate) capability: Capability,
    pub(crate) state: State,
    pub(crate) epoch: Epoch,
    pub(crate) digest: Digest,
    #[serde(
        default,
        deserialize_with = "json::read_shallow",
        skip_serializing_if = "Option::is_none"
    )]
    pub(crate) policy_epoch: Option<PolicyEpoch>,
    pub(crate) ttl: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) terms: Option<T>,
}

impl<T: Serialize> Bundle<T> {
    pub(crate) fn sign(&self, signer: &Signer) -> Result<String> {
        signer.sign(TYPE, self)
    }
}

impl Bundle {
    /// Checks that `jws` is `peer`'s answer to this very offer from `caller`.
    pub(crate) fn verify(
        jws: &[u8],
        key: &PublicKey,
        offer: &Offer,
        caller: &str,
        peer: &str,
    ) -> Result<Self> {
        let bundle: Self = key.verify(jws, TYPE)?;
        ensure!(
            bundle.iss == peer,
            "it is from {:?}, not {peer:?}; the peer's name must be its org",
            bundle.iss
        );
        ensure!(
            token::names(&bundle.aud, caller),
            "it is for {}, not {caller:?}",
            bundle.aud
        );
        ensure!(bundle.nonce == offer.nonce, "its nonce is not the offer's");
        ensure!(
            bundle.capability == offer.capability,
            "it is about {}, not {}",
            bundle.capability,
            offer.capability
        );
        ensure!(
            bundle.terms().starts_with('{'),
            "its claims are not valid: its terms are not an object"
        );
        ensure!(bundle.ttl >= 1, "its ttl is below 1 second");
        ensure!(
            bundle.state != State::Converged || bundle.policy_epoch.is_some(),
            "it is CONVERGED without a policy_epoch"
        );
        Ok(bundle)
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp {
            epoch: self.epoch,
            digest: self.digest.clone(),
        }
    }

    /// Describes the first requirement that its terms fail.
    pub(crate) fn unmet(&self, require: &BTreeMap<String, Requirement>) -> Option<String> {
        let mut required = Terms::new();
        let read = json::for_each_member(self.terms(), |name, term| {
            if require.contains_key(name) {
                required.insert(
                    name.to_owned(),
                    serde_json::from_str(term).unwrap_or_default(),
                );
            }
        });
        terms::unmet(require, &read.map_or_else(|_| Terms::new(), |()| required))
    }

    fn terms(&self) -> &str {
        self.terms.as_deref().map_or("{}", RawValue::get)
    }
}
