//! Reading what came back from the peer.

use super::{
    fence::Refused,
    status::{Reason, Status},
};

/// What came of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Heard {
    /// No connection could be made.
    Unreachable,
    /// The request may have left, and nothing came back.
    Silence,
    /// A fence refusal that echoes this attempt's id: nothing ran.
    Fence(Refused, Echo),
    Response {
        code: u16,
        echo: Echo,
        policy_mismatch: bool,
        outcome_unknown: bool,
    },
}

impl Heard {
    pub(crate) fn may_have_run(self) -> bool {
        !matches!(self, Self::Unreachable | Self::Fence(..))
    }
}

/// The response's stamp, against the one that was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Echo {
    /// None was sent, so none is owed.
    NotAsked,
    Same,
    Missing,
    Lower,
    Other,
}

/// What the agent gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    Relay,
    Unconfirmed(Reason),
    /// Nothing ran: run the table again and resend.
    Stale,
    /// Nothing ran: resend with a new caller token.
    NewToken,
    Refuse(Reason),
    Unreachable,
    Unknown,
    /// A gateway's own error, after which the work may go on behind it.
    GatewayError,
}

/// What the answer means for the pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    Accepted,
    /// A 401 or 403 of the application's own: a rejection only after many in a row.
    Forbidden,
    Rejected,
}

/// What may still be tried for a request that a fence has refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spare {
    pub(crate) token: bool,
    pub(crate) resend: bool,
}

/// Reads the answer to a request that left as `sent`.
pub(crate) fn read(sent: Status, heard: Heard, spare: Spare) -> (Reading, Effect) {
    let probe = sent == Status::Probed;
    let dispatch = sent != Status::Passed;
    let rejected = |reason| (Reading::Refuse(reason), Effect::Rejected);
    let pending = if probe {
        Reason::ProbeRejected
    } else {
        Reason::PeerRejected
    };
    match heard {
        Heard::Silence => (Reading::Unknown, Effect::None),
        Heard::Unreachable | Heard::Fence(Refused::Unavailable, _) if probe => rejected(pending),
        Heard::Unreachable | Heard::Fence(Refused::Unavailable, _) => {
            (Reading::Unreachable, Effect::None)
        }
        Heard::Fence(Refused::Unauthenticated, _) if spare.token => {
            (Reading::NewToken, Effect::None)
        }
        Heard::Fence(Refused::Unauthenticated, _) => rejected(Reason::Unauthenticated),
        Heard::Fence(Refused::Denied, _) => rejected(Reason::DeniedByPeer),
        Heard::Fence(Refused::Unrouted, _) => (Reading::Refuse(Reason::Unrouted), Effect::None),
        // The peer wants a stamp for what our routes say is no dispatch.
        Heard::Fence(Refused::Stale, _) if !dispatch => {
            (Reading::Refuse(Reason::Unrouted), Effect::None)
        }
        Heard::Fence(Refused::Pending, _) | Heard::Fence(Refused::Stale, Echo::NotAsked) => {
            rejected(pending)
        }
        Heard::Fence(Refused::Stale, Echo::Lower) => {
            (Reading::Refuse(Reason::Response), Effect::None)
        }
        Heard::Fence(Refused::Stale, _) if spare.resend => (Reading::Stale, Effect::None),
        Heard::Fence(Refused::Stale, _) => rejected(Reason::Negotiating),
        Heard::Response {
            code,
            echo,
            policy_mismatch,
            outcome_unknown,
        } => match (code, echo) {
            (403 | 408 | 409 | 412 | 421 | 428 | 429 | 500..=599, _) if probe => rejected(pending),
            _ if outcome_unknown => (Reading::Unknown, Effect::None),
            (502..=504, Echo::Missing) => (Reading::GatewayError, Effect::None),
            (403, _) if policy_mismatch && dispatch => rejected(pending),
            (401 | 403, _) => (Reading::Relay, Effect::Forbidden),
            (200..=299, Echo::Missing) => {
                (Reading::Unconfirmed(Reason::StampMissing), Effect::Accepted)
            }
            (200..=299, Echo::Lower | Echo::Other) => {
                (Reading::Unconfirmed(Reason::StampChanged), Effect::Accepted)
            }
            _ => (Reading::Relay, Effect::Accepted),
        },
    }
}
