//! The directory endpoint, which can keep a read waiting until it has changed.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{HeaderValue, Method, Response, StatusCode, header, request::Parts};

use super::{call::Call, callers::Caller, endpoints::require_method, epochs::Current, shared::Shared};
use crate::{
    gate::State,
    proxy::body::{self, Body, Reply},
    telemetry::clock,
    wire::{
        directory::{Document, Entry},
        headers::{self, visible},
        sha256,
    },
};

const MAX_WAIT_SECONDS: u64 = 60;

pub(super) async fn answer(head: Parts, call: Box<Call>, caller: Arc<Caller>) -> Reply {
    if let Err(refusal) = require_method(&head, Method::GET) {
        return call.refuse(refusal).await;
    }
    let (shared, known) = (&call.snapshot.shared, head.headers.get(header::IF_NONE_MATCH));
    let wait = headers::preferred_wait(&head.headers, headers::PREFER).filter(|_| known.is_some());
    let held = wait.and_then(|seconds| Some((seconds.min(MAX_WAIT_SECONDS), caller.account.held_reads.take(1)?)));
    let deadline = clock::now() + Duration::from_secs(held.as_ref().map_or(0, |(seconds, _)| *seconds));
    let mut response = loop {
        // Listening begins before the listing, so that no change between the two is missed.
        let news = Arc::clone(&shared.needs.load().changed);
        let (published, needs_changed) = (pin!(shared.epochs.changed.notified()), pin!(news.notified()));
        let listing = Listing::new(shared, &caller);
        let is_known = known.is_some_and(|known| listing.has_tag(known));
        if !is_known || clock::now() >= deadline || shared.draining.is_cancelled() {
            break listing.into_response(is_known);
        }
        drop(listing);
        tokio::select! {
            () = published => {}
            () = needs_changed => {}
            () = shared.draining.cancelled() => {}
            () = tokio::time::sleep_until(clock::instant(deadline)) => {}
        }
    };
    if let Some((seconds, _)) = held {
        response.headers_mut().insert(headers::PREFERENCE_APPLIED, visible(&format!("wait={seconds}")));
    }
    Ok(response)
}

/// What one caller may use, pending or not.
struct Listing {
    json: Vec<u8>,
    tag: HeaderValue,
    current: Arc<Current>,
}

impl Listing {
    fn new(shared: &Shared, caller: &Caller) -> Self {
        let (current, needs) = (Arc::clone(&shared.epochs.current()), shared.needs.load());
        let edition = &current.edition;
        let entries = edition.policy_epochs.iter().filter_map(|(name, epoch)| {
            let state = Some(needs.state(edition, &caller.name, name)).filter(|state| *state != State::Denied)?;
            Some(Entry::granted(name.parse().ok()?, Some((*epoch).into())).in_state(state))
        });
        let json = serde_json::to_vec(&Document { capabilities: entries.collect() }).unwrap_or_default();
        let hash = sha256(
            &[&json, edition.stamp.epoch.to_string().as_bytes(), edition.stamp.digest.as_str().as_bytes()].concat(),
        );
        Self { tag: visible(&format!("\"{}\"", hex::encode(&hash[..16]))), json, current }
    }

    /// A balancer that compresses responses makes their tags weak.
    fn has_tag(&self, known: &HeaderValue) -> bool {
        known.as_bytes().strip_prefix(b"W/").unwrap_or(known.as_bytes()) == self.tag.as_bytes()
    }

    fn into_response(self, is_known: bool) -> Response<Body> {
        let (code, json) = if is_known { (StatusCode::NOT_MODIFIED, Vec::new()) } else { (StatusCode::OK, self.json) };
        let mut response = body::respond(code, "application/json", json);
        let fields = response.headers_mut();
        fields.insert(header::ETAG, self.tag);
        fields.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
        self.current.headers.write(fields);
        response
    }
}
