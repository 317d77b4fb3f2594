//! The gates as a step of the stack: admit, send and settle, until the agent can be answered.

use http::{HeaderValue, Request, Response};

use super::{
    admit::{Warrant, admit},
    call::Routed,
    progress::Progress,
    send::send,
    settle::{Marking, Next, settle},
};
use crate::{
    proxy::{
        body::{Answer, Body, Reply},
        forward::Forward,
    },
    wire::{headers, refusal::Refusal},
};

pub(super) async fn gate(request: Request<Routed>, next: impl Forward<Warrant>) -> Reply {
    let (head, Routed { mut call, peer, start, .. }) = request.into_parts();
    let result = match Progress::new(&mut call, head, peer, start) {
        Ok(mut progress) => {
            let result = pass(&mut progress, next).await;
            if let Some(applicant) = &progress.applicant {
                progress.peer.knowledge.metrics.gate_wait.observe(applicant.waited().as_secs_f64());
            }
            result
        }
        Err(refusal) => Err(refusal),
    };
    match result {
        Ok(response) => Ok(response),
        Err(refusal) => Box::pin(call.refuse(refusal)).await,
    }
}

async fn pass(progress: &mut Progress<'_>, mut next: impl Forward<Warrant>) -> Result<Response<Body>, Refusal> {
    loop {
        let mut permit = admit(progress.applicant.as_mut(), &mut progress.peer, &mut progress.call.view).await?;
        let sent = send(&mut permit, progress, &mut next).await?;
        match settle(permit, sent, progress).await {
            Next::Relay(answer, marking) => return relay(answer, marking, progress).await,
            Next::Resend => {}
            Next::Refuse(refusal) => return Err(refusal),
        }
    }
}

async fn relay(answer: Answer, marking: Marking, progress: &mut Progress<'_>) -> Result<Response<Body>, Refusal> {
    let Marking { status, reason, would } = marking;
    let (call, peer, head) = (&*progress.call, &progress.peer, &progress.head);
    let outer = || {
        let listener = &call.snapshot.listener;
        let host = head.host().filter(|_| listener.address.ip().is_unspecified());
        let own = listener.public_url.clone().or_else(|| call.inbound.own_url(host))?;
        Some(own.join(&format!("/{}", peer.name())))
    };
    let mut response =
        call.inbound.pass_on(answer, &peer.client.upstream, outer, &call.snapshot.shared.draining).await?;
    let fields = response.headers_mut();
    fields.insert(headers::STATUS, HeaderValue::from_static(status.word()));
    fields.insert(headers::DISPATCH_ID, call.id.for_agent());
    if let Some(would) = would {
        fields.insert(headers::WOULD_STATUS, HeaderValue::from_static(would.word()));
    }
    if !reason.is_empty() {
        let name = if would.is_some() { headers::WOULD_REASON } else { headers::REASON };
        fields.insert(name, HeaderValue::from_static(reason));
    }
    progress.call.record(status, reason, reason.is_empty());
    Ok(response)
}
