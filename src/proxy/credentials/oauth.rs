//! OAuth 2 client credentials: a token that is cached, and replaced before it expires.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use arc_swap::ArcSwapOption;
use base64::prelude::*;
use http::{HeaderValue, Request, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tracing::warn;

use crate::{config::OAuth, proxy::client::Client, telemetry::clock, wire::text::printable};

const MAX_ANSWER_BYTES: usize = 64 << 10;
const DEFAULT_LIFE: Duration = Duration::from_secs(300);
/// The token endpoint is asked at most this often while it fails, or while its tokens are refused.
const PACE: Duration = Duration::from_secs(1);

pub(super) struct Tokens {
    settings: OAuth,
    client: Client,
    token: ArcSwapOption<Token>,
    /// The last failure and its time. Whoever holds the lock is fetching.
    fetching: Arc<Mutex<Option<(Duration, String)>>>,
}

struct Token {
    header: HeaderValue,
    issued: Duration,
    life: Duration,
}

impl Tokens {
    /// Keeps the token of `previous`, if the same client asked the same endpoint for it.
    pub(super) fn new(settings: OAuth, previous: Option<&Arc<Self>>) -> Arc<Self> {
        let identity =
            |oauth: &OAuth| (oauth.link.url.clone(), oauth.client_id.clone(), oauth.client_secret.clone(), form(oauth));
        let token = previous
            .filter(|previous| identity(&previous.settings) == identity(&settings))
            .and_then(|previous| previous.token.load_full());
        Arc::new(Self {
            client: Client::new(settings.link.clone(), None, previous.map(|previous| &previous.client)),
            settings,
            token: token.into(),
            fetching: Arc::default(),
        })
    }

    pub(super) async fn header(self: &Arc<Self>) -> Result<HeaderValue> {
        if let Some(token) = self.live() {
            if clock::now() >= token.issued + token.life * 2 / 3
                && let Ok(fetching) = Arc::clone(&self.fetching).try_lock_owned()
            {
                tokio::spawn(Arc::clone(self).refresh(fetching));
            }
            return Ok(token.header.clone());
        }
        let fetching = Arc::clone(&self.fetching).lock_owned().await;
        match self.live() {
            Some(token) => Ok(token.header.clone()),
            // In a task of its own, so that a caller who hangs up cancels nothing.
            None => tokio::spawn(Arc::clone(self).refresh(fetching)).await?,
        }
    }

    /// The upstream answered 401, so the token may have been revoked.
    pub(super) fn doubt(&self, sent: &HeaderValue) {
        self.token
            .rcu(|token| token.clone().filter(|token| token.header != *sent || clock::now() < token.issued + PACE));
    }

    fn live(&self) -> Option<Arc<Token>> {
        // The last tenth is left for the request's way to the upstream.
        self.token.load_full().filter(|token| clock::now() < token.issued + token.life * 9 / 10)
    }

    async fn refresh(self: Arc<Self>, mut failure: OwnedMutexGuard<Option<(Duration, String)>>) -> Result<HeaderValue> {
        if let Some((_, cause)) = failure.as_ref().filter(|(time, _)| clock::now() < *time + PACE) {
            return Err(anyhow!("{cause}"));
        }
        match self.fetch().await.with_context(|| format!("no token from {}", self.settings.link.url)) {
            Ok(token) => {
                let header = token.header.clone();
                self.token.store(Some(Arc::new(token)));
                Ok(header)
            }
            Err(error) => {
                warn!(error = printable(&error), "cannot get an OAuth token");
                *failure = Some((clock::now(), printable(&error)));
                Err(error)
            }
        }
    }

    async fn fetch(&self) -> Result<Token> {
        let OAuth { link, client_id, client_secret, .. } = &self.settings;
        let basic = BASE64_STANDARD.encode(format!("{}:{}", encode(client_id), encode(client_secret.expose())));
        let request = Request::post(&link.url.target)
            .header(header::AUTHORIZATION, sensitive(format!("Basic {basic}"))?)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(header::ACCEPT, "application/json");
        let issued = clock::now();
        let response = self.client.fetch(request.body(form(&self.settings).into())?, MAX_ANSWER_BYTES).await?;
        // Nothing of the body goes into an error: it may hold a token, or echo the secret.
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let token = answer["access_token"]
            .as_str()
            .filter(|token| !token.is_empty())
            .context("its answer has no access_token")?;
        ensure!(
            answer["token_type"].as_str().is_none_or(|kind| kind.eq_ignore_ascii_case("bearer")),
            "its token is not a bearer token"
        );
        let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let life = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds.clamp(1.0, 86_400.0)).ok())
            .unwrap_or(DEFAULT_LIFE);
        Ok(Token { header: sensitive(format!("Bearer {token}"))?, issued, life })
    }
}

fn form(oauth: &OAuth) -> String {
    let scope = (!oauth.scopes.is_empty()).then(|| format!("&scope={}", encode(&oauth.scopes.join(" "))));
    let audience = oauth.audience.as_deref().map(|audience| format!("&audience={}", encode(audience)));
    format!("grant_type=client_credentials{}{}", scope.unwrap_or_default(), audience.unwrap_or_default())
}

fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(super) fn sensitive(text: String) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text).context("the token cannot go in a header")?;
    value.set_sensitive(true);
    Ok(value)
}
