//! The gate service: it gets a clearance, sends, reads the answer, and resends only what provably did not run.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Response, StatusCode};

use super::{
    call::{Call, Reply},
    decide::Applicant,
    detail::Exchange,
    peer::Peer,
    stack::Routed,
};
use crate::{
    config::file::OnUnconfirmed,
    gate::{
        admission::Clearance,
        answer::{self, Echo, Effect, Heard, Reading},
        fence::Refused,
        status::{Reason, Status},
    },
    protocols::Kind,
    proxy::{
        Failure, Fate,
        body::Body,
        forward::{Answer, Attempt, Forward},
        hygiene,
    },
    telemetry::{clock, peer_metrics::Source},
    wire::{
        headers::{self, Received, StampHeaders},
        refusal::Refusal,
    },
};

const MAX_RESENDS: u32 = 3;
const MISMATCH: &[u8] = b"policy_mismatch";
const MISMATCH_WINDOW: usize = 4096;
/// How long the start of a 403's body is waited for.
const MISMATCH_PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn gate(routed: Routed, next: impl Forward) -> Reply {
    let Routed { mut call, peer, start, .. } = routed;
    let mut dispatch =
        Dispatch { call: &mut call, peer, start, applicant: None, attempts: 0, token: None, would: None };
    let result = dispatch.run(next).await;
    if let Some(applicant) = &dispatch.applicant {
        dispatch.peer.tracker.metrics.gate_wait.observe(applicant.waited().as_secs_f64());
    }
    drop(dispatch);
    match result {
        Ok(response) => Ok(response),
        Err(refusal) => Box::pin(call.refuse(refusal)).await,
    }
}

struct Dispatch<'a> {
    call: &'a mut Call,
    peer: Arc<Peer>,
    start: usize,
    /// None for a request that is not a dispatch.
    applicant: Option<Applicant>,
    attempts: u32,
    /// The caller token of the last attempt.
    token: Option<HeaderValue>,
    /// While the gates only observe: the status and reason that the agent would have got.
    would: Option<(Status, &'static str)>,
}

impl Dispatch<'_> {
    async fn run(&mut self, mut next: impl Forward) -> Result<Response<Body>, Refusal> {
        self.applicant = self.applicant()?;
        let (mut resends, mut may_renew) = (0, self.peer.contact.token.is_some());
        loop {
            let clearance = self.clear().await?;
            let status = if self.would.is_some() { Status::Observed } else { clearance.status() };
            let attempt = self.attempt(status).inspect_err(|_| self.settle(&clearance, Effect::None, false))?;
            self.call.may_have_run = true;
            let mut result = next.call(attempt).await;
            let heard = match &mut result {
                Ok(answer) => self.hear(answer).await,
                Err(failure) => {
                    self.hear_failure(failure).inspect_err(|_| self.settle(&clearance, Effect::None, false))?
                }
            };
            self.call.may_have_run = heard.may_have_run();
            let (reading, effect) = answer::read(status, heard, may_renew);
            self.settle(&clearance, effect, matches!(heard, Heard::Fence(Refused::Stale, Echo::Same | Echo::Missing)));
            if let Reading::Unconfirmed(_) = reading {
                self.peer.tracker.escalate_unconfirmed(
                    self.call.id.as_str(),
                    self.sent().map(|sent| &sent.stamp),
                    self.call.presented.as_ref(),
                );
            }
            let (status, reason) = match reading {
                Reading::Unreachable => return Err(self.exchange(result.as_ref()).not_sent()),
                Reading::Unknown => return Err(self.exchange(result.as_ref()).unknown()),
                Reading::NewToken if self.call.inbound.upload.can_resend() => {
                    may_renew = false;
                    continue;
                }
                _ if status == Status::Observed => self.observe(reading),
                Reading::Relay => (status, ""),
                Reading::Unconfirmed(reason) if self.peer.settings().on_unconfirmed == OnUnconfirmed::Flag => {
                    (Status::Unconfirmed, reason.word())
                }
                Reading::Unconfirmed(reason) | Reading::Refuse(reason) => {
                    return Err(self.exchange(result.as_ref()).refusal(reason));
                }
                Reading::Stale | Reading::NewToken if !self.call.inbound.upload.can_resend() => {
                    return Err(self.exchange(result.as_ref()).refusal(Reason::BodyNotReplayable));
                }
                Reading::Stale if resends == MAX_RESENDS => {
                    return Err(self.exchange(result.as_ref()).refusal(Reason::Negotiating));
                }
                Reading::Stale | Reading::NewToken => {
                    resends += 1;
                    continue;
                }
            };
            return match result {
                Ok(answer) => self.pass_on(answer, status, reason).await,
                Err(failure) => Err(self.exchange(Err(&failure)).unknown()),
            };
        }
    }

    fn applicant(&self) -> Result<Option<Applicant>, Refusal> {
        match &self.call.inbound.class.kind {
            Kind::Pass => Ok(None),
            Kind::Dispatch(capability) => {
                Ok(Some(Applicant::new(capability.clone(), self.call.presented.clone(), self.call.view.floor)))
            }
            Kind::Unlisted(tool) => {
                Err(Refusal::gate(Reason::NotGranted, format!("The route's `tools` do not list {tool}; add it there.")))
            }
            Kind::Unnamed => Err(Refusal::bad_request(
                "missing_capability",
                "Neither the route nor the request names a capability; send a Federation-Capability header.",
            )),
        }
    }

    async fn clear(&mut self) -> Result<Clearance, Refusal> {
        let Some(applicant) = &mut self.applicant else { return Ok(Clearance::not_a_dispatch()) };
        let cleared = applicant.clear(&mut self.peer, &mut self.call.view).await;
        match cleared {
            _ if self.peer.settings().enforce => return cleared,
            Err(refusal) if refusal.status == Status::BadRequest => return Err(refusal),
            Ok(clearance) => self.would = Some((clearance.status(), "")),
            Err(ref refusal) => self.would = Some((refusal.status, refusal.reason)),
        }
        Ok(cleared.unwrap_or(Clearance::unenforced()))
    }

    /// The stamp that a dispatch leaves under.
    fn sent(&self) -> Option<&StampHeaders> {
        self.call.view.latest.as_deref()
    }

    fn attempt(&mut self, status: Status) -> Result<Box<Attempt>, Refusal> {
        let (peer, inbound) = (&self.peer, &mut self.call.inbound);
        let target = peer.contact.upstream.target(&inbound.head.uri, self.start)?;
        inbound.upload.prepare(
            peer.settings().max_replay_body.0,
            &peer.tracker.memory,
            peer.settings().stream_idle_timeout.0,
        )?;
        let lost = || {
            Refusal::gate(
                Reason::BodyNotReplayable,
                "The body cannot be sent a second time, and nothing has run; dispatch again.",
            )
        };
        let body = inbound.upload.for_attempt().ok_or_else(lost)?;
        let mut request = inbound.request(target, body);
        self.attempts += 1;
        let fields = request.headers_mut();
        fields.insert(headers::DISPATCH_ID, self.call.id.for_attempt(self.attempts));
        // A peer that does not negotiate gets nothing else.
        if let Some(tokens) = &peer.contact.token {
            let token = tokens.header().map_err(|error| {
                Refusal::unreachable("credentials_unavailable", format!("No caller token can be signed: {error}."))
            })?;
            fields.insert(headers::CALLER, self.token.insert(token).clone());
            if let Some(applicant) = &self.applicant {
                let ready_made = self.call.view.handle.as_ref().map(|handle| handle.header.clone());
                fields
                    .insert(headers::CAPABILITY, ready_made.unwrap_or_else(|| headers::visible(&applicant.capability)));
            }
            self.sent().iter().for_each(|stamp| stamp.write(fields));
            if status == Status::Probed {
                fields.insert(headers::PROBE, HeaderValue::from_static("1"));
            }
        }
        let resend = self.attempts > 1;
        if resend {
            peer.tracker.metrics.resends.inc();
        }
        // What is not a dispatch is not limited: an agent must always be able to cancel.
        let limiters =
            self.applicant.as_ref().map(|applicant| peer.limiters(&applicant.capability)).unwrap_or_default();
        let cuts = Arc::clone(&peer.tracker.metrics.cuts);
        Ok(Box::new(Attempt { upstream: Arc::clone(&peer.contact.upstream), request, limiters, resend, cuts }))
    }

    /// Leaves the answer with the stamp that was sent, and no other `Federation-*` header.
    async fn hear(&mut self, answer: &mut Answer) -> Heard {
        self.call.inbound.upload.reached_upstream();
        let (code, received) = (answer.status(), hygiene::clean_answer(answer.headers_mut(), self.sent()));
        let echo = if self.sent().is_some_and(|sent| received.is_spelled_as(sent)) {
            Echo::Same
        } else {
            self.sent().iter().for_each(|stamp| stamp.write(answer.headers_mut()));
            self.compare_stamps(&received)
        };
        // Only the echo of this attempt's id proves that the refusal is about this attempt.
        let word = received.refused.value().filter(|_| {
            received.dispatch_id.value() == Some(&self.call.id.for_attempt(self.attempts)) && !code.is_success()
        });
        if let Some(refused) = word.and_then(|word| Refused::ALL.into_iter().find(|refused| word == refused.word())) {
            if let (Refused::Unauthenticated, Some(tokens), Some(token)) =
                (refused, &self.peer.contact.token, &self.token)
            {
                tokens.refused(token);
            }
            return Heard::Fence(refused, echo);
        }
        let policy_mismatch = code == StatusCode::FORBIDDEN
            && self.applicant.is_some()
            && Box::pin(answer.body_mut().starts_with_mention_of(MISMATCH, MISMATCH_WINDOW, MISMATCH_PATIENCE)).await;
        Heard::Response {
            code: code.as_u16(),
            echo,
            policy_mismatch,
            outcome_unknown: received.outcome.value().is_some_and(|value| value == "unknown"),
        }
    }

    fn compare_stamps(&mut self, received: &Received) -> Echo {
        let Some(sent) = self.call.view.latest.as_deref() else { return Echo::NotAsked };
        let (tracker, sent) = (&self.peer.tracker, &sent.stamp);
        self.call.presented = received.stamp().ok().flatten();
        let Some(seen) = &self.call.presented else { return Echo::Missing };
        if seen == sent {
            return Echo::Same;
        }
        tracker.state.lock().standing.stamp_changed(sent, seen);
        if seen.epoch >= sent.epoch {
            return Echo::Other;
        }
        tracker.escalate_regression(Source::Response, Some(sent), self.call.view.floor, seen);
        Echo::Lower
    }

    /// A failure that is not the peer's doing is refused here, and says nothing about the pair.
    fn hear_failure(&mut self, failure: &Failure) -> Result<Heard, Refusal> {
        self.call.may_have_run = failure.may_have_left();
        match failure.fate {
            Fate::Overloaded | Fate::NoCredential => Err(self.exchange(Err(failure)).not_sent()),
            Fate::Unreachable => Ok(Heard::Unreachable),
            Fate::Broken | Fate::TimedOut => {
                self.call.inbound.upload.reached_upstream();
                self.call.inbound.upload.fault().map_or(Ok(Heard::Silence), Err)
            }
        }
    }

    /// With `discard`, the fence said `stale` without showing another stamp.
    fn settle(&self, clearance: &Clearance, effect: Effect, discard: bool) {
        let Some(applicant) = self.applicant.as_ref().filter(|_| clearance.status() != Status::Observed) else {
            return;
        };
        let (peer, tracker) = (&self.peer, &self.peer.tracker);
        let mut state = tracker.state.lock();
        let Some(slot) = state.pairs.get_mut(&applicant.capability) else { return };
        if discard {
            slot.pair.discard();
        }
        if slot.pair.settle(clearance, effect, peer.settings().hold_after.get(), || (clock::now(), peer.delay())) {
            tracker.directory_wanted.notify_one();
            tracker.changed.notify_waiters();
        }
    }

    /// The gates would have acted on this answer. As they only observe, it goes through.
    fn observe(&mut self, reading: Reading) -> (Status, &'static str) {
        if let (Reading::Unconfirmed(reason) | Reading::Refuse(reason), Some((_, ""))) = (reading, self.would) {
            self.would = Some((reason.status(), reason.word()));
        }
        (Status::Observed, self.would.map_or("", |(_, reason)| reason))
    }

    fn exchange<'a>(&'a self, result: Result<&Answer, &'a Failure>) -> Exchange<'a> {
        Exchange {
            peer: self.peer.name(),
            capability: self
                .applicant
                .as_ref()
                .map_or("a request that is no dispatch", |applicant| &applicant.capability),
            sent: self.sent().map(|sent| &sent.stamp),
            seen: self.call.presented.as_ref(),
            code: result.ok().map(Response::status),
            failure: result.err(),
            may_have_run: self.call.may_have_run,
        }
    }

    async fn pass_on(
        &mut self,
        answer: Answer,
        status: Status,
        reason: &'static str,
    ) -> Result<Response<Body>, Refusal> {
        let (call, peer) = (&*self.call, &self.peer);
        let outer = || {
            let listener = &call.snapshot.listener;
            let own =
                listener.public_url.clone().or_else(|| call.inbound.own_url(listener.address.ip().is_unspecified()))?;
            Some(own.join(&format!("/{}", peer.name())))
        };
        let mut response =
            call.inbound.pass_on(answer, &peer.contact.upstream, outer, &call.snapshot.shared.draining).await?;
        let fields = response.headers_mut();
        fields.insert(headers::STATUS, HeaderValue::from_static(status.word()));
        fields.insert(headers::DISPATCH_ID, call.id.for_agent());
        if let Some((would, _)) = self.would {
            fields.insert(headers::WOULD_STATUS, HeaderValue::from_static(would.word()));
        }
        if !reason.is_empty() {
            let name = if self.would.is_some() { headers::WOULD_REASON } else { headers::REASON };
            fields.insert(name, HeaderValue::from_static(reason));
        }
        self.call.record(status, reason, reason.is_empty());
        Ok(response)
    }
}
