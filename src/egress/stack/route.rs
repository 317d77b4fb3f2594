//! Which peer and route a request is for.

use std::sync::Arc;

use http::Version;

use super::{
    context::RequestContext,
    destination::{Addressing, Destination},
    real_url,
};
use crate::{
    egress::{peer::Peer, snapshot::Snapshot},
    gate::status::Reason,
    protocols::{cookies, oauth},
    proxy::{
        body::Share,
        hop_headers,
        server::{Target, check_path, path_from},
        service::{Next, Request, ResponseFuture},
        stack::keep_until_end,
    },
    wire::{headers::Received, refusal::Refusal, text::printable},
};

/// Removes what must not reach a peer. Adds the agent's `Federation-*` headers as an `Arc<Received>`, if it sent any.
pub(super) fn clean_headers(request: &mut Request) -> Result<(), Refusal> {
    let mut received = Received::default();
    hop_headers::clean_request(request, &mut received)?;
    hop_headers::remove_forwarded(request.headers_mut());
    if !received.is_empty() {
        request.extensions_mut().insert(Arc::new(received));
    }
    Ok(())
}

/// Adds the [`Destination`].
pub(super) fn route(request: &mut Request) -> Result<(), Refusal> {
    let context = &Arc::clone(RequestContext::of(request.extensions())?);
    if oauth::is_search_for_login(request.method(), request.uri().path()) {
        context.record().is_search_for_login = true;
    }
    let destination = match request.extensions().get::<Arc<Target>>() {
        Some(target) => real_url::destination(request, target, context),
        None => by_peer_name(request, context),
    };
    let destination =
        destination.inspect_err(|refusal| note_unrouted(request, refusal, context))?;
    request.extensions_mut().insert(destination);
    Ok(())
}

fn note_unrouted(request: &Request, refusal: &Refusal, context: &RequestContext) {
    let record = context.record();
    if record.is_search_for_login {
        return;
    }
    if let (Reason::UnknownRoute | Reason::UnknownPeer | Reason::MethodNotAllowed, Some(path)) = (
        refusal.reason,
        context.shown_path(&record, request.uri().path()),
    ) {
        let list = record.agent().or(record.peer()).unwrap_or_default();
        context.snapshot.shared.unrouted.note(
            list,
            ("egress", record.agent()),
            request.method(),
            path,
        );
    }
}

fn by_peer_name(request: &mut Request, context: &RequestContext) -> Result<Destination, Refusal> {
    let peers = &context.snapshot.peers;
    oauth::move_under_peer(request.uri_mut(), |name| {
        Some(peers.get(name)?.client.upstream.url().base_path())
    });
    let (peer, start) = find_peer(request, context)?;
    context.record().peer = Some(Arc::clone(&peer));
    let route = Arc::clone(
        peer.routes
            .find(request.method(), path_from(request.uri(), start))?,
    );
    cookies::restore_names(request.headers_mut(), peer.name());
    Ok(Destination {
        peer,
        route,
        start,
        addressing: Addressing::PeerName,
    })
}

/// The first segment names the peer. A gRPC client cannot add one, so its service may name it instead.
fn find_peer(request: &Request, context: &RequestContext) -> Result<(Arc<Peer>, usize), Refusal> {
    let (path, snapshot) = (request.uri().path(), &context.snapshot);
    let rest = path.strip_prefix('/').unwrap_or_default();
    let first = &rest[..rest
        .bytes()
        .position(|byte| byte == b'/')
        .unwrap_or(rest.len())];
    if let Some(peer) = snapshot.peers.get(first) {
        return Ok((Arc::clone(peer), 1 + first.len()));
    }
    check_path(path)?;
    let received = request.extensions().get::<Arc<Received>>();
    let (peer, advice) = match received.and_then(|received| received.peer.text().ok()?) {
        _ if !context.is_grpc => (None, "call /PEER/PATH with a peer from the config"),
        Some(name) => (
            snapshot.peers.get(name),
            "put a peer from the config in the federation-peer metadata",
        ),
        None => (
            snapshot.services.get(first).and_then(Option::as_ref),
            "give one peer a route for this service, or name the peer in federation-peer metadata",
        ),
    };
    peer.map(|peer| (Arc::clone(peer), 0)).ok_or_else(|| {
        let detail = format!("No peer is known for \"/{}\"; {advice}.", printable(first));
        Refusal::new(Reason::UnknownPeer, detail)
    })
}

/// Keeps one peer's requests from taking up all of the listener's connections.
pub(super) fn limit_peer_connections(
    request: Request,
    next: &Next,
) -> Result<ResponseFuture, Refusal> {
    let snapshot = &RequestContext::of(request.extensions())?.snapshot;
    let peer = &Destination::of(request.extensions())?.peer;
    let slot = connection_slot(snapshot, peer, request.version())?;
    Ok(keep_until_end(slot, next.run(request)))
}

/// An HTTP/1 request keeps its whole connection busy, which counts against the peer's share.
pub(super) fn connection_slot(
    snapshot: &Snapshot,
    peer: &Peer,
    version: Version,
) -> Result<Option<Share>, Refusal> {
    if snapshot.peers.len() < 2 || version == Version::HTTP_2 {
        return Ok(None);
    }
    peer.runtime
        .agent_connections
        .take(1)
        .map(Some)
        .ok_or_else(|| {
            let detail = format!(
                "Requests to {} take up its share of the connections; try again shortly.",
                peer.name()
            );
            Refusal::new(Reason::TooManyConnections, detail)
        })
}
