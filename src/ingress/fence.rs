//! The fence service: it judges a request on one snapshot of the state, and forwards what it admits.

use std::sync::Arc;

use http::{HeaderValue, Response, StatusCode};

use super::call::{Call, Reply};
use crate::{
    gate::{
        fence::{self, Claim, Refused},
        status::Status,
    },
    protocols::Kind,
    proxy::{
        Failure, Fate,
        body::Body,
        forward::{Answer, Attempt, Forward},
        hygiene,
    },
    wire::{
        headers,
        refusal::Refusal,
        text::{or_none, printable},
    },
};

pub(super) async fn fence(mut call: Box<Call>, mut next: impl Forward) -> Reply {
    let verdict = judge(&mut call).await;
    if let Err(refused) = verdict
        && call.snapshot.enforce
    {
        let detail = detail(&call, refused);
        return Box::pin(call.fence_off(refused, detail)).await;
    }
    let attempt = match attempt(&mut call) {
        Ok(attempt) => attempt,
        Err(refusal) => return Box::pin(call.refuse(refusal)).await,
    };
    let mut admitted = Admitted { call: Some(&call), verdict };
    let result = next.call(attempt).await;
    admitted.call.take_if(|_| result.is_err());
    drop(admitted);
    match result {
        Ok(answer) => pass_on(call, answer, verdict).await,
        Err(failure) => Box::pin(fail(call, failure)).await,
    }
}

/// Counts a forwarded request when it is dropped, so that a caller who hangs up is counted too.
struct Admitted<'a> {
    call: Option<&'a Call>,
    verdict: Result<(), Refused>,
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        match (self.call, self.verdict) {
            (None, _) => {}
            (Some(call), Ok(())) => {
                call.record(if call.inbound.class.kind == Kind::Pass { "passed" } else { "admitted" }, true)
            }
            (Some(call), Err(refused)) => call.record(refused.word(), false),
        }
    }
}

async fn judge(call: &mut Call) -> Result<(), Refused> {
    let caller = call.caller.as_ref().map_err(|_| Refused::Unauthenticated)?;
    if call.inbound.class.kind == Kind::Pass {
        return Ok(());
    }
    let (epochs, received) = (&call.snapshot.shared.epochs, &call.inbound.received);
    let spelled_alike = Some(Arc::clone(&epochs.current())).filter(|current| received.is_spelled_as(&current.headers));
    let parsed = if spelled_alike.is_some() { None } else { received.stamp().ok().flatten() };
    // Another replica may have signed an epoch that has not reached this one yet.
    if parsed.as_ref().is_some_and(|stamp| stamp.epoch > epochs.epoch()) && Box::pin(epochs.refresh()).await.is_err() {
        return Err(Refused::Unavailable);
    }
    // Before the edition is loaded: a lease vouches for the edition that was adopted by then.
    if !epochs.admits() {
        return Err(Refused::Unavailable);
    }
    let edition = &call.judged.insert(Arc::clone(&epochs.current())).edition;
    let stamp = spelled_alike.as_ref().map(|current| &current.edition.stamp).or(parsed.as_ref());
    let claim = Claim {
        caller: &caller.name,
        stamp,
        claimed: received.capability.text().ok().flatten(),
        routed: call.routed.as_deref(),
    };
    fence::check(&edition.stamp, &edition.policy, &claim)
}

fn detail(call: &Call, refused: Refused) -> String {
    let received = &call.inbound.received;
    let claimed = printable(or_none(received.capability.text().ok().flatten()));
    match refused {
        Refused::Stale => {
            let current = or_none(call.judged.as_ref().map(|judged| &judged.edition.stamp));
            format!(
                "The request's stamp is {} and the current one is {current}; negotiate again.",
                or_none(received.stamp().ok().flatten())
            )
        }
        Refused::Unrouted => format!(
            "The request claims the capability {claimed}, and the routes here give it {}; make them agree.",
            or_none(call.routed.as_ref())
        ),
        Refused::Denied | Refused::Unauthenticated => {
            format!("This caller may not use {claimed}; ask for it to be granted.")
        }
        Refused::Pending => {
            format!("The policy for {claimed} is not CONVERGED; wait until negotiation says that it is.")
        }
        Refused::Unavailable => "The store cannot confirm the current epoch; try again shortly.".to_owned(),
    }
}

fn attempt(call: &mut Call) -> Result<Box<Attempt>, Refusal> {
    let upstream = Arc::clone(&call.snapshot.upstream);
    let (memory, cuts) = (Arc::clone(&call.account().memory), Arc::clone(&call.account().cuts));
    let target = upstream.target(&call.inbound.head.uri, 0)?;
    call.inbound.upload.prepare(0, &memory, upstream.link().timeouts.stream_idle)?;
    let body = call
        .inbound
        .upload
        .for_attempt()
        .ok_or_else(|| Refusal::bad_request("body_incomplete", "The request's body broke off."))?;
    let mut request = call.inbound.request(target, body);
    let (caller, is_dispatch) = (call.caller.as_ref().ok(), call.inbound.class.kind != Kind::Pass);
    let added = [
        (headers::ORG, caller.map(|caller| caller.header.clone())),
        (headers::CAPABILITY, call.routed.as_deref().map(headers::visible)),
        (headers::EPOCH, call.judged.as_ref().map(|judged| judged.headers.epoch.clone())),
        (headers::DISPATCH_ID, call.dispatch_id().cloned()),
    ];
    for (name, value) in added {
        value.into_iter().for_each(|value| drop(request.headers_mut().insert(&name, value)));
    }
    let by_caller = caller.filter(|_| is_dispatch).and_then(|caller| caller.limiter.clone());
    let by_capability = call.routed.as_ref().and_then(|name| call.snapshot.limiters.get(name)).cloned();
    Ok(Box::new(Attempt { upstream, request, limiters: [by_caller, by_capability], resend: false, cuts }))
}

async fn pass_on(mut call: Box<Call>, mut answer: Answer, verdict: Result<(), Refused>) -> Reply {
    call.inbound.upload.reached_upstream();
    // No application can forge a refusal, which would have its work sent again.
    hygiene::clean(answer.headers_mut());
    let snapshot = &call.snapshot;
    let outer = || snapshot.listener.public_url.clone().or_else(|| call.inbound.own_url(true));
    let mut response = match call.inbound.pass_on(answer, &snapshot.upstream, outer, &snapshot.shared.draining).await {
        Ok(response) => response,
        Err(refusal) => return Ok(Box::pin(call.respond(&refusal)).await),
    };
    call.sign_off(response.headers_mut());
    if !snapshot.enforce {
        mark_observed(&mut response, verdict, call.inbound.class.kind == Kind::Pass);
    }
    Ok(response)
}

fn mark_observed(response: &mut Response<Body>, verdict: Result<(), Refused>, passes: bool) {
    let would = verdict.map_or_else(Refused::status, |()| if passes { Status::Passed } else { Status::Delegated });
    let fields = response.headers_mut();
    fields.insert(headers::STATUS, HeaderValue::from_static(Status::Observed.word()));
    fields.insert(headers::WOULD_STATUS, HeaderValue::from_static(would.word()));
    if let Err(refused) = verdict {
        fields.insert(headers::WOULD_REASON, HeaderValue::from_static(refused.word()));
    }
}

/// The upstream's address and errors are ours to know, so the caller gets only the kind of failure.
async fn fail(mut call: Box<Call>, failure: Failure) -> Reply {
    if failure.fate != Fate::Overloaded && call.snapshot.shared.warnings.allows() {
        tracing::warn!(error = %failure, "the upstream failed");
    }
    if !failure.may_have_left() {
        return call
            .fence_off(
                Refused::Unavailable,
                format!("The service cannot take the request ({}); try again shortly.", failure.reason),
            )
            .await;
    }
    call.record("outcome_unknown", false);
    call.inbound.upload.reached_upstream();
    let reason = call.inbound.upload.fault().map_or(failure.reason, |fault| fault.reason);
    let code = if failure.fate == Fate::TimedOut { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    let mut response = call
        .respond(
            &Refusal::unknown(reason, "The service got the request and gave no answer; it may have run.")
                .with_code(code),
        )
        .await;
    response.headers_mut().insert(headers::OUTCOME, HeaderValue::from_static("unknown"));
    Ok(response)
}
