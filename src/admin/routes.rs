//! Which path leads where, and the one place where the listener's request becomes axum's.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::HttpBody,
    extract::{Request, State},
    middleware::{self, from_fn_with_state},
    response::Response,
    routing::any_service,
};
use http::{HeaderValue, header};
use tower::{ServiceBuilder, ServiceExt, service_fn};
use tower_http::set_header::SetResponseHeaderLayer;

use super::{Admin, calls, console, json::failure, readiness, request::UnreadBody, scrape};
use crate::{
    protocols::target::check_target,
    proxy::{
        body::{self, Body, Relay, Source},
        server::{Incoming, check_origin},
        step::Next,
    },
    wire::refusal::Refusal,
};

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
    head.extensions.insert(UnreadBody::new(inbound.upload));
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

fn refused(refusal: &Refusal) -> Response {
    let message = format!("{}: {}", refusal.reason, refusal.detail);
    failure(refusal.code, &message)
}
