//! The admin listener: metrics and health for all, and the operator's calls behind a token.

pub(crate) mod calls;
pub(crate) mod certificates;
pub(crate) mod client;
pub(crate) mod console;
pub(crate) mod history;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use certificates::Certificates;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tower::{ServiceBuilder, service_fn};
use tower_http::set_header::SetResponseHeaderLayer;

use crate::{
    config::HostName,
    egress::Egress,
    ingress::Ingress,
    protocols::target::check_target,
    proxy::{
        body::{self, Body, Quota, Relay, Source},
        server::{Incoming, check_origin},
        step::Next,
    },
    telemetry::{Telemetry, audit::Operator},
    wire::{Hash, headers::bearer, names::Org, sha256, text::as_typed},
};

const MAX_CALL_BYTES: usize = 16 << 10;
pub(crate) const MAX_SCRAPES: usize = 16;
const SCRAPE_PATIENCE: Duration = Duration::from_secs(30);
const TEXT: &str = "text/plain; charset=utf-8";

pub(crate) struct Admin {
    pub(crate) org: Org,
    pub(crate) egress: Option<Arc<Egress>>,
    pub(crate) ingress: Option<Arc<Ingress>>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) history: Arc<history::Chronicle>,
    /// Comparing hashes takes a time that tells nothing about the token.
    pub(crate) token_hash: ArcSwap<Hash>,
    pub(crate) sessions: console::Sessions,
    pub(crate) hosts: ArcSwap<Vec<HostName>>,
    /// Elsewhere it is called by names that we cannot know.
    pub(crate) on_loopback: bool,
    pub(crate) reloads: mpsc::Sender<Reload>,
    pub(crate) draining: CancellationToken,
    pub(crate) reload_ok: AtomicBool,
    /// The secrets and files that the running configuration does without.
    pub(crate) unreadable: ArcSwap<Vec<String>>,
    pub(crate) certificates: Arc<Certificates>,
    /// False while what was deleted or replaced in the state directory cannot be written again.
    pub(crate) state_is_kept: AtomicBool,
    /// Each scrape under way holds a copy of the gauges.
    pub(crate) scrapes: Arc<Semaphore>,
}

/// A request to read the configuration again.
pub(crate) enum Reload {
    Always,
    /// The reply is why the files are not the running configuration, if they are not.
    IfChanged(oneshot::Sender<Option<String>>),
}

pub(crate) fn service(admin: Arc<Admin>) -> impl Next<Incoming, Response<Body>> {
    let uncached = SetResponseHeaderLayer::overriding(
        header::CACHE_CONTROL,
        HeaderValue::from_static("no-store"),
    );
    let routes = service_fn(move |request: Incoming| {
        let admin = Arc::clone(&admin);
        async move { Ok::<_, Infallible>(admin.answer(request).await) }
    });
    ServiceBuilder::new().layer(uncached).service(routes)
}

impl Admin {
    async fn answer(self: Arc<Self>, request: Incoming) -> Response<Body> {
        let (head, mut inbound) = request.into_parts();
        if let Err(refusal) =
            check_target(&head, inbound.connection.local, None, &self.hosts.load())
        {
            return failure(
                refusal.code,
                &format!("{}: {}", refusal.reason, refusal.detail),
            );
        }
        if head.uri.path() == "/ui" || head.uri.path().starts_with("/ui/") {
            return Box::pin(console::answer(self, head, inbound)).await;
        }
        if let Err(refusal) =
            check_origin(&head, &self.hosts.load(), "admin.hosts", !self.on_loopback)
        {
            return failure(
                refusal.code,
                &format!("{}: {}", refusal.reason, refusal.detail),
            );
        }
        let reads = matches!(head.method, Method::GET | Method::HEAD);
        match head.uri.path() {
            "/metrics" if reads => return self.scrape().await,
            "/healthz" if reads => return body::respond(StatusCode::OK, TEXT, "ok\n"),
            "/readyz" if reads => return self.readiness(),
            _ => {}
        }
        // Even on loopback, which the agents share.
        if !head
            .headers
            .get(header::AUTHORIZATION)
            .and_then(bearer)
            .is_some_and(|token| self.is_token(token))
        {
            let mut response = failure(
                StatusCode::UNAUTHORIZED,
                "the admin token is missing or wrong; it is in admin.token under state_dir, or in admin.token_file",
            );
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return response;
        }
        inbound.connection.belongs_to(&self);
        let arguments = match inbound
            .upload
            .read_whole(MAX_CALL_BYTES, &Quota::new(MAX_CALL_BYTES, None))
            .await
        {
            Ok(arguments) => arguments,
            Err(refusal) => return failure(refusal.code, &refusal.detail),
        };
        // In a task of its own, so that an operator who hangs up leaves nothing half done.
        let operator = operator(&Fields::read(
            head.uri.query().unwrap_or_default().as_bytes(),
        ));
        let call = tokio::spawn(async move {
            self.call(&head.method, head.uri.path(), &arguments, &operator)
                .await
        });
        match call.await.unwrap_or_else(|error| Some(Err(error.into()))) {
            Some(Ok(answer)) => {
                body::respond(StatusCode::OK, "application/json", answer.to_string())
            }
            Some(Err(error)) => failure(StatusCode::UNPROCESSABLE_ENTITY, &format!("{error:#}")),
            None => failure(
                StatusCode::NOT_FOUND,
                "the calls are GET /status, and POST /explain, /release, /bump, /pause, /resume, /history, /tasks and /tasks/close",
            ),
        }
    }

    fn is_token(&self, token: &str) -> bool {
        sha256(token.as_bytes()) == **self.token_hash.load()
    }

    /// In pieces, so that it takes little memory and leaves this thread its turns to accept and to renew leases.
    async fn scrape(self: Arc<Self>) -> Response<Body> {
        let Ok(turn) = Arc::clone(&self.scrapes).acquire_owned().await else {
            return failure(StatusCode::SERVICE_UNAVAILABLE, "stopping");
        };
        let pieces = self.telemetry.metrics.scrape(&|gauges| {
            self.egress.iter().for_each(|egress| egress.fill(gauges));
            self.ingress.iter().for_each(|ingress| ingress.fill(gauges));
            self.certificates.fill(gauges);
            let is_whole =
                self.reload_ok.load(Ordering::Relaxed) && self.unreadable.load().is_empty();
            gauges.reload_ok.series([]).set(is_whole.into());
        });
        let frames = stream::iter(pieces).then(async |piece| {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>(Frame::data(piece))
        });
        let text = Relay::new(
            Source::of_program(StreamBody::new(frames)),
            turn,
            SCRAPE_PATIENCE,
        );
        body::respond(StatusCode::OK, "text/plain; version=0.0.4", "").map(|_| Body::Right(text))
    }

    /// No peer's health counts here: one partner's outage must not stop the rest.
    fn readiness(&self) -> Response<Body> {
        let (code, text) = if self.draining.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
        } else if !self.state_is_kept.load(Ordering::Relaxed) {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the state directory is lost or damaged\n",
            )
        } else if self
            .ingress
            .as_ref()
            .is_some_and(|ingress| !ingress.report().admitting)
        {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the store cannot confirm the ingress's epoch\n",
            )
        } else if self
            .ingress
            .as_ref()
            .is_some_and(|ingress| !ingress.has_started())
        {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "a dependency has not been tried yet\n",
            )
        } else if self.certificates.has_expired_listener() {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "a listener's certificate has expired\n",
            )
        } else {
            (StatusCode::OK, "ready\n")
        };
        body::respond(code, TEXT, text)
    }
}

/// Of a query or a form. One that is blank counts as absent.
#[derive(Default)]
struct Fields(Vec<(String, String)>);

impl Fields {
    fn read(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.trim())
            .filter(|value| !value.is_empty())
    }
}

/// These travel beside a call's body, which a running process of an older version would refuse with them in it.
fn operator(fields: &Fields) -> Operator {
    Operator {
        by: fields.get("by").map(as_typed),
        why: fields.get("reason").map(as_typed),
    }
}

fn failure(code: StatusCode, message: &str) -> Response<Body> {
    body::respond(
        code,
        "application/json",
        json!({ "error": message }).to_string(),
    )
}
