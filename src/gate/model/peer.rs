//! The peer: what it would sign, what its directory lists, and its fence.

use crate::gate::{
    PolicyEpoch, Stamp, State,
    fence::{self, Claim, Refused},
    policy::{Capability, Policy},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Peer {
    pub(super) signs: Signed,
    /// The policy epoch in its directory, which is published apart from the policy. None if it grants nothing.
    pub(super) listed: Option<u8>,
}

/// The contents of a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Signed {
    pub(super) epoch: u64,
    pub(super) policy_epoch: u8,
    pub(super) pending: bool,
}

impl Peer {
    pub(super) const NEW: Self = Self { signs: Signed { epoch: 1, policy_epoch: 1, pending: false }, listed: Some(1) };

    pub(super) fn is_settled(&self) -> bool {
        !self.signs.pending && self.listed == Some(self.signs.policy_epoch)
    }

    pub(super) fn fence(&self, sent: u64) -> Result<(), Refused> {
        let capability =
            Capability { callers: ["a".to_owned()].into(), state: self.signs.state(), ..Capability::default() };
        let policy = Policy {
            callers: [("a".to_owned(), State::Converged)].into(),
            capabilities: [("c".to_owned(), capability)].into(),
        };
        let claim = Claim { caller: "a", stamp: Some(&stamp(sent)), claimed: Some("c"), routed: Some("c") };
        fence::check(&stamp(self.signs.epoch), &policy, &claim)
    }
}

impl Signed {
    pub(super) fn state(self) -> State {
        if self.pending { State::Other("PENDING".to_owned()) } else { State::Converged }
    }
}

pub(super) fn stamp(epoch: u64) -> Stamp {
    Stamp { epoch: epoch.try_into().unwrap(), digest: "d".parse().unwrap() }
}

pub(super) fn policy_epoch(number: u8) -> PolicyEpoch {
    number.to_string().parse().unwrap()
}
