//! The well-known endpoints: keys, directory and negotiation.

use std::sync::Arc;

use anyhow::Result;
use http::{HeaderValue, Method, StatusCode, header, request::Parts};

use super::{call::Call, callers::Caller, snapshot::Snapshot};
use crate::{
    gate::State,
    proxy::body::{self, Reply},
    wire::{
        bundle::{Bundle, MAX_OFFER_BYTES, Offer},
        directory::{Document, Entry},
        headers::visible,
        refusal::Refusal,
        sha256,
        text::printable,
    },
};

pub(super) async fn keys(head: Parts, call: Box<Call>) -> Reply {
    match require_method(&head, Method::GET) {
        Ok(()) => Ok(body::respond(StatusCode::OK, "application/jwk-set+json", call.snapshot.jwks.clone())),
        Err(refusal) => call.refuse(refusal).await,
    }
}

/// Lists what this caller may use, pending or not.
pub(super) async fn directory(head: Parts, call: Box<Call>, caller: Arc<Caller>) -> Reply {
    if let Err(refusal) = require_method(&head, Method::GET) {
        return call.refuse(refusal).await;
    }
    let current = call.snapshot.shared.epochs.current();
    let (policy, epochs) = (&current.edition.policy, &current.edition.policy_epochs);
    let allowed = epochs.iter().filter(|(name, _)| *policy.state(&caller.name, name) != State::Denied);
    let capabilities =
        allowed.filter_map(|(name, epoch)| Some(Entry::granted(name.parse().ok()?, Some((*epoch).into())))).collect();
    let json = serde_json::to_vec(&Document { capabilities }).unwrap_or_default();
    let tag = visible(&format!("\"{}\"", hex::encode(&sha256(&json)[..16])));
    let mut response = match head.headers.get(header::IF_NONE_MATCH) {
        Some(known) if known == tag => body::respond(StatusCode::NOT_MODIFIED, "application/json", ""),
        _ => body::respond(StatusCode::OK, "application/json", json),
    };
    response.headers_mut().insert(header::ETAG, tag);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    Ok(response)
}

pub(super) async fn negotiate(head: Parts, mut call: Box<Call>, caller: Arc<Caller>) -> Reply {
    let answer = async {
        require_method(&head, Method::POST)?;
        let bytes = call.inbound.upload.read_whole(MAX_OFFER_BYTES, &caller.account.memory).await?;
        let offer = Offer::parse(&bytes).map_err(|error| {
            Refusal::bad_request("bad_offer", format!("The offer is not valid: {}.", printable(error)))
        })?;
        let unavailable = |_| {
            Refusal::unreachable("store_unavailable", "The store cannot confirm the current policy; try again shortly.")
        };
        sign(&call.snapshot, &caller, offer).await.map_err(unavailable)
    };
    match answer.await {
        Ok(jws) => {
            let mut response = body::respond(StatusCode::OK, "application/jose", jws);
            response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            Ok(response)
        }
        Err(refusal) => call.refuse(refusal).await,
    }
}

async fn sign(snapshot: &Snapshot, caller: &Caller, offer: Offer) -> Result<String> {
    let epochs = &snapshot.shared.epochs;
    // A replica that lags would sign an epoch below the caller's floor, and be quarantined for it.
    epochs.refresh().await?;
    anyhow::ensure!(epochs.admits(), "the epoch is in doubt");
    let current = epochs.current();
    let edition = &current.edition;
    let state = edition.policy.state(&caller.name, &offer.capability).clone();
    // A caller that is denied learns nothing of the capability, not even that it exists.
    let entry = edition.policy.capabilities.get(&*offer.capability).filter(|_| state != State::Denied);
    let bundle = Bundle {
        iss: snapshot.org.to_string(),
        aud: (*caller.name).into(),
        state,
        epoch: edition.stamp.epoch,
        digest: edition.stamp.digest.clone(),
        policy_epoch: entry.and(edition.policy_epochs.get(&*offer.capability)).map(|epoch| (*epoch).into()),
        ttl: snapshot.bundle_ttl.as_secs(),
        terms: entry.map(|entry| entry.terms.clone()),
        nonce: offer.nonce,
        capability: offer.capability,
    };
    bundle.sign(&snapshot.signer)
}

fn require_method(head: &Parts, method: Method) -> Result<(), Refusal> {
    let given = &head.method;
    if *given == method || (method == Method::GET && given == Method::HEAD) {
        return Ok(());
    }
    Err(Refusal::bad_request("method_not_allowed", format!("This endpoint takes {method}."))
        .with_code(StatusCode::METHOD_NOT_ALLOWED))
}
