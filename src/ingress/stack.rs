//! The ingress as a tower stack.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use tower::ServiceBuilder;

use super::{Ingress, admit::Warrant, call::Call, endpoints, fence::fence};
use crate::{
    config::file::Protocol,
    gate::fence::Refused,
    protocols::Kind,
    proxy::{
        body::{Body, Reply},
        forward::{self, Outgoing},
        server::{Incoming, check_path, path_from},
        step::{Next, check, step},
    },
    wire::{DIRECTORY_PATH, KEYS_PATH, NEGOTIATE_PATH, headers::Field, refusal::Refusal, text::printable},
};

type Calling = Request<Box<Call>>;

pub(crate) fn build(ingress: Arc<Ingress>) -> impl Next<Incoming, Response<Body>> {
    ServiceBuilder::new()
        .map_request(move |incoming| Call::new(incoming, ingress.snapshot.load_full()))
        .layer(check(clean_headers))
        // Also answers at the federation endpoints.
        .layer(step::<_, _, Calling>(authenticate))
        // Before the fence, so that a slow upload is judged by the epoch at its end.
        .layer(step::<_, _, Calling>(classify))
        // Admit, send and settle.
        .layer(step::<_, _, Outgoing<Warrant>>(fence))
        // Limit, credentials, forward.
        .service(forward::stack())
}

fn clean_headers(request: Calling) -> Result<Calling, BoxFuture<'static, Reply>> {
    let (mut head, mut call) = request.into_parts();
    let checked = call.inbound.clean_headers(&mut head).and_then(|()| {
        check_path(path_from(&head.uri, 0))?;
        let valid = matches!(call.inbound.received.dispatch_id, Field::Absent) || call.dispatch_id().is_some();
        valid.then_some(()).ok_or_else(|| {
            Refusal::bad_request(
                "bad_dispatch_id",
                "Send one Federation-Dispatch-Id of 1 to 64 visible ASCII characters.",
            )
        })
    });
    match checked {
        Ok(()) => Ok(Request::from_parts(head, call)),
        Err(refusal) => Err(Box::pin(call.refuse(refusal))),
    }
}

async fn authenticate(request: Calling, mut next: impl Next<Calling, Response<Body>>) -> Reply {
    let (head, mut call) = request.into_parts();
    if head.uri.path() == KEYS_PATH {
        return Box::pin(endpoints::keys(head, call)).await;
    }
    let token = call.inbound.received.caller.value();
    call.caller = call.snapshot.callers.identify(token, &call.snapshot.org).await.map_err(printable);
    match (&call.caller, head.uri.path()) {
        (Ok(caller), path @ (DIRECTORY_PATH | NEGOTIATE_PATH)) => {
            let caller = Arc::clone(caller);
            if path == DIRECTORY_PATH {
                return Box::pin(endpoints::directory(head, call, caller)).await;
            }
            Box::pin(endpoints::negotiate(head, call, caller)).await
        }
        (Err(cause), path) if call.snapshot.enforce || matches!(path, DIRECTORY_PATH | NEGOTIATE_PATH) => {
            let detail = format!("The token in Federation-Caller is not valid: {cause}.");
            Box::pin(call.fence_off(Refused::Unauthenticated, detail)).await
        }
        _ => next.call(Request::from_parts(head, call)).await,
    }
}

async fn classify(request: Calling, mut next: impl Next<Calling, Response<Body>>) -> Reply {
    let (mut head, mut call) = request.into_parts();
    let Call { inbound, snapshot, caller, routed, .. } = &mut *call;
    let memory = &caller.as_ref().map_or(&snapshot.callers.unknown, |caller| &caller.account).memory;
    let classified = match snapshot.routes.find(&head.method, path_from(&head.uri, 0)) {
        Ok(route) => inbound.classify(&mut head, route, 0, snapshot.max_body, memory).await.map(|()| {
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
        Ok(()) => next.call(Request::from_parts(head, call)).await,
        Err(refusal) => Box::pin(call.refuse(refusal)).await,
    }
}
