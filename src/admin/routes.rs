//! Which path leads where, and the one place where the listener's request becomes axum's.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::HttpBody,
    extract::{Request, State},
    middleware::{self, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::any_service,
};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tower::{ServiceBuilder, ServiceExt, service_fn};
use tower_http::set_header::SetResponseHeaderLayer;

use super::{Admin, calls, console, readiness, scrape};
use crate::{
    protocols::target::check_target,
    proxy::{
        body::{self, Body, Quota, Relay, Source, Upload},
        server::{Incoming, check_origin},
        step::Next,
    },
    telemetry::audit::Operator,
    wire::{refusal::Refusal, text::as_typed},
};

const MAX_BODY_BYTES: usize = 16 << 10;
const STREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn service(admin: Arc<Admin>) -> impl Next<Incoming, http::Response<Body>> {
    let router = router(&admin);
    ServiceBuilder::new()
        .layer(SetResponseHeaderLayer::overriding(
            header::CACHE_CONTROL,
            HeaderValue::from_static("no-store"),
        ))
        .service(service_fn(move |request| {
            adapt(Arc::clone(&admin), router.clone(), request)
        }))
}

fn router(admin: &Arc<Admin>) -> Router {
    let calls = calls::router(admin);
    // Reading these needs no token. Any other request is taken for a call.
    let open = || any_service(calls.clone());
    Router::new()
        .route("/metrics", open().get(scrape))
        .route("/healthz", open().get("ok\n"))
        .route("/readyz", open().get(readiness))
        .fallback_service(calls)
        .layer(from_fn_with_state(Arc::clone(admin), refuse_web_pages))
        .merge(console::router(admin))
        .with_state(Arc::clone(admin))
}

/// The connection and the unread body travel in the request's extensions.
async fn adapt(
    admin: Arc<Admin>,
    router: Router,
    request: Incoming,
) -> Result<http::Response<Body>, Infallible> {
    let (mut head, inbound) = request.into_parts();
    let target = check_target(&head, inbound.connection.local, None, &admin.hosts.load());
    head.extensions.insert(inbound.connection);
    head.extensions
        .insert(UnreadBody(Arc::new(Mutex::new(inbound.upload))));
    let request = Request::from_parts(head, axum::body::Body::empty());
    let response = match target {
        Ok(()) => router.oneshot(request).await?,
        Err(refusal) => refused(&refusal),
    };
    let (head, content) = response.into_parts();
    let content = if content.size_hint().exact().is_some() {
        let bytes = axum::body::to_bytes(content, usize::MAX).await;
        body::whole(bytes.unwrap_or_default())
    } else {
        let source = Source::of_program(content);
        Body::Right(Relay::new(source, (), STREAM_IDLE_TIMEOUT))
    };
    Ok(http::Response::from_parts(head, content))
}

async fn refuse_web_pages(
    State(admin): State<Arc<Admin>>,
    request: Request,
    next: middleware::Next,
) -> Response {
    let (head, body) = request.into_parts();
    let any_host = !admin.on_loopback;
    if let Err(refusal) = check_origin(&head, &admin.hosts.load(), "admin.hosts", any_host) {
        return refused(&refusal);
    }
    next.run(Request::from_parts(head, body)).await
}

/// It is read only for a request that has passed the checks before it, and under the listener's timeouts.
#[derive(Clone)]
pub(super) struct UnreadBody(Arc<Mutex<Upload>>);

impl UnreadBody {
    pub(super) async fn read(&self) -> Result<Bytes, Refusal> {
        let memory = Quota::new(MAX_BODY_BYTES, None);
        let mut upload = self.0.lock().await;
        upload.read_whole(MAX_BODY_BYTES, &memory).await
    }
}

/// Of a query or a form. One that is blank counts as absent.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub(super) struct Fields(Vec<(String, String)>);

impl Fields {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.trim())
            .filter(|value| !value.is_empty())
    }

    pub(super) fn operator(&self) -> Operator {
        Operator {
            by: self.get("by").map(as_typed),
            why: self.get("reason").map(as_typed),
        }
    }
}

fn refused(refusal: &Refusal) -> Response {
    let message = format!("{}: {}", refusal.reason, refusal.detail);
    failure(refusal.code, &message)
}

pub(super) fn failure(code: StatusCode, message: &str) -> Response {
    json_response(code, &json!({ "error": message }))
}

pub(super) fn json_response(code: StatusCode, value: &serde_json::Value) -> Response {
    let media_type = [(header::CONTENT_TYPE, "application/json")];
    (code, media_type, value.to_string()).into_response()
}
