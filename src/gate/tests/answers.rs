//! The table of the peer's answers.

use crate::gate::{
    answer::{Echo, Effect, Heard, Reading, Spare, read},
    fence::Refused,
    status::{Reason, Status},
};

const SPENT: Spare = Spare {
    token: false,
    resend: false,
};
const FRESH: Spare = Spare {
    token: true,
    resend: true,
};

fn response(code: u16, echo: Echo) -> Heard {
    Heard::Response {
        code,
        echo,
        policy_mismatch: false,
        outcome_unknown: false,
    }
}

fn rejected(reason: Reason) -> (Reading, Effect) {
    (Reading::Refuse(reason), Effect::Rejected)
}

#[test]
fn a_fence_refusal_is_resent_only_when_that_can_help() {
    let cases = [
        (
            Refused::Stale,
            Echo::Other,
            FRESH,
            (Reading::Stale, Effect::None),
        ),
        (
            Refused::Stale,
            Echo::Other,
            SPENT,
            rejected(Reason::Negotiating),
        ),
        (
            Refused::Stale,
            Echo::Lower,
            FRESH,
            (Reading::Refuse(Reason::Response), Effect::None),
        ),
        (
            Refused::Stale,
            Echo::NotAsked,
            FRESH,
            rejected(Reason::PeerRejected),
        ),
        (
            Refused::Pending,
            Echo::Same,
            FRESH,
            rejected(Reason::PeerRejected),
        ),
        (
            Refused::Denied,
            Echo::Same,
            FRESH,
            rejected(Reason::DeniedByPeer),
        ),
        (
            Refused::Unauthenticated,
            Echo::Same,
            FRESH,
            (Reading::NewToken, Effect::None),
        ),
        (
            Refused::Unauthenticated,
            Echo::Same,
            SPENT,
            rejected(Reason::Unauthenticated),
        ),
        (
            Refused::Unrouted,
            Echo::Same,
            FRESH,
            (Reading::Refuse(Reason::Unrouted), Effect::None),
        ),
        (
            Refused::Unavailable,
            Echo::Same,
            FRESH,
            (Reading::Unreachable, Effect::None),
        ),
    ];
    for (refused, echo, spare, expected) in cases {
        assert_eq!(
            read(Status::Delegated, Heard::Fence(refused, echo), spare),
            expected,
            "{refused:?} {echo:?}"
        );
        assert!(!Heard::Fence(refused, echo).may_have_run());
    }
}

#[test]
fn what_may_have_run_is_never_resent() {
    let unknown = Heard::Response {
        code: 502,
        echo: Echo::Same,
        policy_mismatch: false,
        outcome_unknown: true,
    };
    let cases = [
        (Heard::Silence, (Reading::Unknown, Effect::None)),
        (unknown, (Reading::Unknown, Effect::None)),
        (
            response(200, Echo::Same),
            (Reading::Relay, Effect::Accepted),
        ),
        (
            response(500, Echo::Other),
            (Reading::Relay, Effect::Accepted),
        ),
        (
            response(202, Echo::Missing),
            (Reading::Unconfirmed(Reason::StampMissing), Effect::Accepted),
        ),
        (
            response(200, Echo::Lower),
            (Reading::Unconfirmed(Reason::StampChanged), Effect::Accepted),
        ),
        (
            response(403, Echo::Same),
            (Reading::Relay, Effect::Forbidden),
        ),
    ];
    for (heard, expected) in cases {
        assert_eq!(read(Status::Delegated, heard, FRESH), expected, "{heard:?}");
        assert!(heard.may_have_run());
    }
}

#[test]
fn a_probe_is_rejected_by_what_a_delegation_survives() {
    for heard in [
        Heard::Unreachable,
        response(429, Echo::Same),
        response(503, Echo::Same),
    ] {
        assert_eq!(
            read(Status::Probed, heard, FRESH),
            rejected(Reason::ProbeRejected)
        );
    }
    assert_eq!(
        read(Status::Probed, response(404, Echo::Same), FRESH),
        (Reading::Relay, Effect::Accepted)
    );
}

#[test]
fn what_is_not_a_dispatch_cannot_be_stale_or_mismatched() {
    let mismatch = Heard::Response {
        code: 403,
        echo: Echo::Same,
        policy_mismatch: true,
        outcome_unknown: false,
    };
    assert_eq!(
        read(Status::Delegated, mismatch, FRESH),
        rejected(Reason::PeerRejected)
    );
    assert_eq!(read(Status::Passed, mismatch, FRESH).0, Reading::Relay);
    let stale = Heard::Fence(Refused::Stale, Echo::NotAsked);
    assert_eq!(
        read(Status::Passed, stale, FRESH),
        (Reading::Refuse(Reason::Unrouted), Effect::None)
    );
}
