//! The words in `Federation-Status`, and the gates' reasons for refusing.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Status {
    Delegated,
    Probed,
    Forwarded,
    Unconfirmed,
    Observed,
    Passed,
    NegotiationPending,
    EpochRegression,
    CapabilityDenied,
    BadRequest,
    PeerUnreachable,
    Overloaded,
    OutcomeUnknown,
}

impl Status {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Delegated => "DELEGATED",
            Self::Probed => "PROBED",
            Self::Forwarded => "FORWARDED",
            Self::Unconfirmed => "UNCONFIRMED",
            Self::Observed => "OBSERVED",
            Self::Passed => "PASSED",
            Self::NegotiationPending => "NEGOTIATION_PENDING",
            Self::EpochRegression => "EPOCH_REGRESSION",
            Self::CapabilityDenied => "CAPABILITY_DENIED",
            Self::BadRequest => "BAD_REQUEST",
            Self::PeerUnreachable => "PEER_UNREACHABLE",
            Self::Overloaded => "OVERLOADED",
            Self::OutcomeUnknown => "OUTCOME_UNKNOWN",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reason {
    Negotiating,
    NegotiationFailed,
    NotConverged,
    NoPolicyEpoch,
    PolicyEpochMismatch,
    StampUnconfirmed,
    DirectoryUnavailable,
    StoreUnavailable,
    PeerRejected,
    ProbeRejected,
    OnHold,
    CredentialOnHold,
    BodyNotReplayable,
    Hint,
    Response,
    Quarantined,
    NotGranted,
    DeniedByPeer,
    TermsUnmet,
    Unauthenticated,
    Unrouted,
    AgentNotAllowed,
    StampChanged,
    StampMissing,
}

impl Reason {
    pub(crate) fn status(self) -> Status {
        self.describe().0
    }

    pub(crate) fn word(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (Status, &'static str) {
        use Status::{CapabilityDenied, EpochRegression, NegotiationPending, Unconfirmed};
        match self {
            Self::Negotiating => (NegotiationPending, "negotiating"),
            Self::NegotiationFailed => (NegotiationPending, "negotiation_failed"),
            Self::NotConverged => (NegotiationPending, "not_converged"),
            Self::NoPolicyEpoch => (NegotiationPending, "no_policy_epoch"),
            Self::PolicyEpochMismatch => (NegotiationPending, "policy_epoch_mismatch"),
            Self::StampUnconfirmed => (NegotiationPending, "stamp_unconfirmed"),
            Self::DirectoryUnavailable => (NegotiationPending, "directory_unavailable"),
            Self::StoreUnavailable => (NegotiationPending, "store_unavailable"),
            Self::PeerRejected => (NegotiationPending, "peer_rejected"),
            Self::ProbeRejected => (NegotiationPending, "probe_rejected"),
            Self::OnHold | Self::CredentialOnHold => (NegotiationPending, "on_hold"),
            Self::BodyNotReplayable => (NegotiationPending, "body_not_replayable"),
            Self::Hint => (EpochRegression, "hint"),
            Self::Response => (EpochRegression, "response"),
            Self::Quarantined => (EpochRegression, "quarantined"),
            Self::NotGranted => (CapabilityDenied, "not_granted"),
            Self::DeniedByPeer => (CapabilityDenied, "denied_by_peer"),
            Self::TermsUnmet => (CapabilityDenied, "terms_unmet"),
            Self::Unauthenticated => (CapabilityDenied, "unauthenticated"),
            Self::Unrouted => (CapabilityDenied, "unrouted"),
            Self::AgentNotAllowed => (CapabilityDenied, "agent_not_allowed"),
            Self::StampChanged => (Unconfirmed, "stamp_changed"),
            Self::StampMissing => (Unconfirmed, "stamp_missing"),
        }
    }
}
