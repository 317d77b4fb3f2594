//! The ingress as a tower stack.

use std::sync::Arc;

use http::{Response, StatusCode};
use tower::ServiceBuilder;

use super::{
    Ingress,
    call::{Call, Reply},
    endpoints,
    fence::fence,
};
use crate::{
    config::file::Protocol,
    gate::fence::Refused,
    protocols::Kind,
    proxy::{
        Incoming,
        body::Body,
        forward,
        routes::check_path,
        stack::{Next, step},
    },
    wire::{DIRECTORY_PATH, KEYS_PATH, NEGOTIATE_PATH, headers::Field, refusal::Refusal, text::printable},
};

pub(crate) fn build(ingress: Arc<Ingress>) -> impl Next<Incoming, Response<Body>> {
    ServiceBuilder::new()
        .map_request(move |incoming| Call::new(incoming, ingress.snapshot.load_full()))
        .layer(step(clean_headers))
        // Also answers at the federation endpoints.
        .layer(step(authenticate))
        // Before the fence, so that a slow upload is judged by the epoch at its end.
        .layer(step(classify))
        .layer(step(fence))
        // Limit, credentials, forward.
        .service(forward::stack())
}

async fn clean_headers(mut call: Box<Call>, mut next: impl Next<Box<Call>, Response<Body>>) -> Reply {
    let checked =
        call.inbound.clean_headers().and_then(|()| check_path(call.inbound.path(0)).map(drop)).and_then(|()| {
            let valid = matches!(call.inbound.received.dispatch_id, Field::Absent) || call.dispatch_id().is_some();
            valid.then_some(()).ok_or_else(|| {
                Refusal::bad_request(
                    "bad_dispatch_id",
                    "Send one Federation-Dispatch-Id of 1 to 64 visible ASCII characters.",
                )
            })
        });
    match checked {
        Ok(()) => next.call(call).await,
        Err(refusal) => Box::pin(call.refuse(refusal)).await,
    }
}

async fn authenticate(mut call: Box<Call>, mut next: impl Next<Box<Call>, Response<Body>>) -> Reply {
    if call.inbound.path(0) == KEYS_PATH {
        return Box::pin(endpoints::keys(call)).await;
    }
    call.caller = call
        .snapshot
        .callers
        .identify(call.inbound.received.caller.value(), &call.snapshot.org)
        .await
        .map_err(printable);
    match (call.caller.clone(), call.inbound.path(0)) {
        (Ok(caller), DIRECTORY_PATH) => Box::pin(endpoints::directory(call, caller)).await,
        (Ok(caller), NEGOTIATE_PATH) => Box::pin(endpoints::negotiate(call, caller)).await,
        (Err(cause), path) if call.snapshot.enforce || matches!(path, DIRECTORY_PATH | NEGOTIATE_PATH) => {
            Box::pin(
                call.fence_off(
                    Refused::Unauthenticated,
                    format!("The token in Federation-Caller is not valid: {cause}."),
                ),
            )
            .await
        }
        _ => next.call(call).await,
    }
}

async fn classify(mut call: Box<Call>, mut next: impl Next<Box<Call>, Response<Body>>) -> Reply {
    let Call { inbound, snapshot, caller, routed, .. } = &mut *call;
    let memory = &caller.as_ref().map_or(&snapshot.callers.unknown, |caller| &caller.account).memory;
    let classified = match snapshot.routes.find(&inbound.head.method, inbound.path(0)) {
        Ok(route) => inbound.classify(route, 0, snapshot.max_body, memory).await.map(|()| {
            *routed = match &inbound.class.kind {
                Kind::Dispatch(named) if route.protocol == Protocol::Mcp => Some(named.clone()),
                Kind::Dispatch(_) => route.capability.clone(),
                Kind::Pass | Kind::Unnamed | Kind::Unlisted(_) => None,
            };
        }),
        Err(refusal) if refusal.code == StatusCode::BAD_REQUEST => Err(refusal),
        // Without a route it is a dispatch of no capability, which the fence calls `unrouted`.
        Err(_) => Ok(()),
    };
    match classified {
        Ok(()) => next.call(call).await,
        Err(refusal) => Box::pin(call.refuse(refusal)).await,
    }
}
