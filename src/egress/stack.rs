//! The egress as a tower stack.

use std::sync::Arc;

use http::{Response, StatusCode};
use tower::ServiceBuilder;

use super::{
    Egress, Snapshot, agents,
    call::{Call, Reply},
    gate::gate,
    peer::Peer,
};
use crate::{
    config::Route,
    protocols::is_grpc,
    proxy::{
        Incoming,
        body::Body,
        forward,
        inbound::Inbound,
        routes::check_path,
        stack::{Next, step},
    },
    wire::{refusal::Refusal, text::printable},
};

pub(crate) fn build(egress: Arc<Egress>) -> impl Next<Incoming, Response<Body>> {
    ServiceBuilder::new()
        // Observe: a call records its own outcome, even when the agent hangs up.
        .map_request(move |incoming| Call::new(incoming, egress.snapshot.load_full()))
        // Before cleaning, which removes Proxy-Authorization.
        .layer(step(authenticate))
        .layer(step(clean_headers))
        .layer(step(route))
        .layer(step(classify))
        // Waits, resends and reads the answer.
        .layer(step(gate))
        // Limit, credentials, forward: after the gate, so that refused calls spend nothing.
        .service(forward::stack())
}

pub(super) struct Routed {
    pub(super) call: Box<Call>,
    pub(super) peer: Arc<Peer>,
    route: Arc<Route>,
    /// Where the peer's own path starts in the request's.
    pub(super) start: usize,
}

async fn authenticate(mut call: Box<Call>, mut next: impl Next<Box<Call>, Response<Body>>) -> Reply {
    match call.snapshot.agents.identify(&call.inbound) {
        Ok(agent) => call.agent = agent,
        Err(refusal) => return Box::pin(call.refuse(refusal)).await,
    }
    next.call(call).await
}

async fn clean_headers(mut call: Box<Call>, mut next: impl Next<Box<Call>, Response<Body>>) -> Reply {
    if let Err(refusal) = call.inbound.clean_headers() {
        return Box::pin(call.refuse(refusal)).await;
    }
    next.call(call).await
}

async fn route(mut call: Box<Call>, mut next: impl Next<Routed, Response<Body>>) -> Reply {
    let found = find_peer(&call.snapshot, &call.inbound).and_then(|(peer, start)| {
        call.peer = Some(Arc::clone(&peer));
        let route = Arc::clone(peer.routes.find(&call.inbound.head.method, call.inbound.path(start))?);
        call.presented = call.inbound.received.stamp().map_err(|error| {
            Refusal::bad_request("bad_hint", format!("The stamp in the request is not valid: {error}."))
        })?;
        // Now, since the floor may pass a good hint while the body is still being read.
        call.view.floor = call.presented.as_ref().and_then(|_| peer.tracker.state.lock().standing.mark().floor);
        Ok((peer, route, start))
    });
    match found {
        Ok((peer, route, start)) => next.call(Routed { call, peer, route, start }).await,
        Err(refusal) => Box::pin(call.refuse(refusal)).await,
    }
}

async fn classify(mut routed: Routed, mut next: impl Next<Routed, Response<Body>>) -> Reply {
    let Routed { call, peer, route, start } = &mut routed;
    let classified = call.inbound.classify(route, *start, call.snapshot.max_body, &peer.tracker.memory).await;
    // Only now is it known in which form this agent understands a refusal.
    match classified.and_then(|()| {
        call.agent.iter().try_for_each(|agent| agents::authorize(agent, peer.name(), &call.inbound.class.kind))
    }) {
        Ok(()) => next.call(routed).await,
        Err(refusal) => Box::pin(routed.call.refuse(refusal)).await,
    }
}

/// The first segment names the peer. A gRPC client cannot add one, so its service may name it instead.
fn find_peer(snapshot: &Snapshot, inbound: &Inbound) -> Result<(Arc<Peer>, usize), Refusal> {
    let path = inbound.head.uri.path();
    let first = path.strip_prefix('/').unwrap_or_default();
    let first = &first[..first.bytes().position(|byte| byte == b'/').unwrap_or(first.len())];
    if let Some(peer) = snapshot.peers.get(first) {
        return Ok((Arc::clone(peer), 1 + first.len()));
    }
    check_path(path)?;
    let (peer, advice) = match inbound.received.peer.text() {
        _ if !is_grpc(inbound.header("content-type")) => (None, "call /PEER/PATH with a peer from the config"),
        Ok(Some(name)) => (snapshot.peers.get(name), "put a peer from the config in the federation-peer metadata"),
        _ => (
            snapshot.services.get(first).and_then(Option::as_ref),
            "give one peer a route for this service, or name the peer in federation-peer metadata",
        ),
    };
    peer.map(|peer| (Arc::clone(peer), 0)).ok_or_else(|| {
        Refusal::bad_request("unknown_peer", format!("No peer is known for \"/{}\"; {advice}.", printable(first)))
            .with_code(StatusCode::NOT_FOUND)
    })
}
