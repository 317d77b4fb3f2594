//! The sentence in the refusal of a dispatch that was sent, or could not be.

use http::StatusCode;

use crate::{
    egress::peer::verdict_text::WHEN_CONVERGED,
    gate::{Stamp, status::Reason},
    proxy::client::{Failure, Fate},
    wire::{refusal::Refusal, text::or_none},
};

const MAY_HAVE_RUN: &str = "it may have run, so find out from the peer what became of it";

/// What came of an attempt that is refused after all.
pub(super) struct Exchange<'a> {
    pub(super) peer: &'a str,
    pub(super) capability: &'a str,
    pub(super) sent: Option<&'a Stamp>,
    pub(super) seen: Option<&'a Stamp>,
    pub(super) code: Option<StatusCode>,
    pub(super) failure: Option<&'a Failure>,
    pub(super) may_have_run: bool,
}

impl Exchange<'_> {
    pub(super) fn refusal(&self, reason: Reason) -> Refusal {
        let Self {
            peer, capability, ..
        } = self;
        let (sent, seen, outcome) = (or_none(self.sent), or_none(self.seen), self.outcome());
        let next = if self.may_have_run {
            MAY_HAVE_RUN
        } else {
            WHEN_CONVERGED
        };
        let detail = match reason {
            Reason::Response => {
                format!(
                    "{peer} refused {sent} in favour of the older {seen}; ask {peer} whether it has rolled back."
                )
            }
            Reason::DeniedByPeer => {
                format!(
                    "{peer}'s fence does not let this org use {capability}; ask {peer} to allow it."
                )
            }
            Reason::Unauthenticated => format!(
                "{peer} does not accept this org's token; give {peer} the output of `epochgate jwks`, and check both clocks."
            ),
            Reason::Unrouted => format!(
                "{peer}'s routes do not take this request as {capability}; make the routes and their `endpoints` agree on both sides."
            ),
            Reason::ProbeRejected => {
                format!(
                    "{peer} rejected a probe of {capability} ({outcome}), which is now on hold; {next}."
                )
            }
            Reason::BodyNotReplayable => format!(
                "{peer} refused {sent} before running anything, and the body is over max_replay_body; dispatch again."
            ),
            Reason::Negotiating => format!(
                "{peer}'s stamp keeps changing, last from {sent} to {seen}, so {capability} is now on hold; {next}."
            ),
            Reason::StampChanged | Reason::StampMissing => format!(
                "{peer} acknowledged work sent under {sent} with the stamp {seen}, and may have dropped it; ask {peer} whether it ran."
            ),
            _ => format!(
                "{peer} rejected {capability} under its current policy ({outcome}), and it is now on hold; {next}."
            ),
        };
        Refusal {
            peer_status: self.code,
            ..Refusal::new(reason, detail)
        }
    }

    pub(super) fn not_sent(&self) -> Refusal {
        let (peer, outcome) = (self.peer, self.outcome());
        let refusal = match self.failure {
            Some(failure) if failure.fate == Fate::Overloaded => Refusal::new(
                failure.reason,
                format!("Nothing was sent to {peer}, since {outcome}; try again shortly."),
            ),
            Some(failure) => Refusal::new(
                failure.reason,
                format!("Nothing was sent to {peer} ({outcome}); it is safe to try again."),
            ),
            None => Refusal::new(
                Reason::PeerUnavailable,
                format!(
                    "{peer}'s fence cannot take work now, and nothing ran; it is safe to try again."
                ),
            ),
        };
        Refusal {
            peer_status: self.code,
            ..refusal
        }
    }

    pub(super) fn unknown(&self) -> Refusal {
        let detail = format!(
            "The request to {} went unanswered ({}); {MAY_HAVE_RUN}.",
            self.peer,
            self.outcome()
        );
        let timed_out = self
            .failure
            .is_some_and(|failure| failure.fate == Fate::TimedOut)
            || self.code == Some(StatusCode::GATEWAY_TIMEOUT);
        let reason = self
            .failure
            .map_or(Reason::PeerOutcomeUnknown, |failure| failure.reason);
        Refusal {
            peer_status: self.code,
            ..Refusal::unknown(reason, timed_out, detail)
        }
    }

    fn outcome(&self) -> String {
        self.failure.map_or_else(
            || format!("status {}", or_none(self.code.map(|code| code.as_u16()))),
            ToString::to_string,
        )
    }
}
