//! Counting a request that has ended, and adding it to its pair's outcomes.

use super::context::{ReportFields, RequestContext};
use crate::{
    egress::peer::Peer,
    gate::{
        outcomes::{Outcome, Sign, Trouble},
        status::{Reason, Status},
    },
    telemetry::{audit::Entry, clock, metrics::OTHER},
};

pub(super) fn note(
    context: &RequestContext,
    record: &mut ReportFields,
    status: Status,
    reason: Option<Reason>,
) {
    let (snapshot, word) = (&context.snapshot, reason.map_or("", Reason::word));
    let (metrics, awake) = (&snapshot.shared.telemetry.metrics, clock::awake());
    snapshot.agents.count(metrics, record.agent(), status);
    let is_answer = record.refusal.is_none();
    let outcome = match (record.peer_code, reason) {
        (Some(code), _) if is_answer && status != Status::Unconfirmed => Outcome::Answered(code),
        (_, reason) => Outcome::Refused(status, reason.unwrap_or(Reason::Internal)),
    };
    let is_expected = record.is_search_for_login && matches!(record.refusal, Some((404, _)));
    let now = clock::with_sleep(awake);
    let Some(peer) = &record.peer else {
        let strays = &snapshot.shared.strays;
        strays.count(metrics, OTHER, OTHER, status, word);
        if !is_expected {
            strays
                .outcomes()
                .note_trouble(trouble(context, record, outcome, now));
        }
        return;
    };
    let runtime = &peer.runtime;
    if record.details.handle.is_none() {
        record.details.handle = record.capability().and_then(|name| peer.known_pair(name));
    }
    let pair = record.details.handle.as_ref().unwrap_or(&runtime.unlisted);
    pair.counters
        .count(metrics, &runtime.name, pair.label(), status, word);
    runtime.metrics.duration.observe(awake - context.arrived);
    if let Some(code) = record.peer_code.filter(|_| is_answer) {
        runtime.metrics.count_response(metrics, &runtime.name, code);
    }
    if let (Some(Reason::AgentNotAllowed), Some(agent)) = (reason, record.agent()) {
        metrics
            .agent_denials
            .series([agent, pair.counters.label(pair.label()), &runtime.name])
            .inc();
    }
    // A handshake or a poll often gets a 4xx, as when a client is asked to log in. Our own login must not be refused.
    let is_ordinary = || match outcome {
        Outcome::Answered(401 | 403) => peer.client.upstream.link().credentials.is_empty(),
        other => matches!(other, Outcome::Answered(400..500)),
    };
    // A repeat says nothing new of the peer.
    if (status == Status::Passed && is_ordinary()) || record.earlier.is_some() || is_expected {
        return;
    }
    let run = pair
        .counters
        .outcomes()
        .note(outcome, now, || trouble(context, record, outcome, now));
    if let Some(has_begun) = run.filter(|_| pair.is_known()) {
        note_run(peer, pair.label(), has_begun.then_some(outcome));
    }
}

#[cold]
fn trouble(
    context: &RequestContext,
    record: &ReportFields,
    outcome: Outcome,
    at: std::time::Duration,
) -> Trouble {
    let may_be_lost =
        outcome.has_status(Status::OutcomeUnknown) || outcome.has_status(Status::Unconfirmed);
    let detail = match (&record.refusal, outcome.sign()) {
        (Some((_, detail)), _) => detail.clone(),
        (None, Sign::Failure) if may_be_lost => {
            let peer = record.peer().unwrap_or_default();
            format!(
                "{peer} acknowledged work under another epoch than it was sent with, and may have dropped it; ask {peer} whether it ran."
            )
        }
        (None, _) => String::new(),
    };
    Trouble {
        outcome,
        detail,
        from: record
            .agent()
            .map_or_else(|| context.connection.remote.ip().to_string(), str::to_owned),
        capability: record.capability().map(ToString::to_string),
        dispatch_id: may_be_lost.then(|| context.id.as_str().to_owned()),
        at,
        count: 1,
    }
}

/// `failure` is None when the run has ended.
#[cold]
fn note_run(peer: &Peer, capability: &str, failure: Option<Outcome>) {
    peer.runtime.note(Entry {
        event: "answers",
        capability: Some(capability),
        verdict: Some(if failure.is_some() {
            "failing"
        } else {
            "recovered"
        }),
        detail: failure.map(|outcome| outcome.to_string()).as_deref(),
        ..Entry::default()
    });
}
