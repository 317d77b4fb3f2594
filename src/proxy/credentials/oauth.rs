//! OAuth 2 client credentials: a token that is cached, and replaced before it expires.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use arc_swap::ArcSwapOption;
use base64::prelude::*;
use http::{HeaderValue, Request, header};
use percent_encoding::utf8_percent_encode;
use serde_json::Value;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tracing::warn;

use crate::{
    config::{OAuth, file::AuthMethod},
    proxy::client::Client,
    telemetry::clock,
    wire::{json, names::RESERVED, text::printable},
};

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
        let identity = |oauth: &OAuth| {
            (
                oauth.link.url.clone(),
                oauth.client_id.clone(),
                oauth.client_secret.clone(),
                form(oauth),
            )
        };
        let token = previous
            .filter(|previous| identity(&previous.settings) == identity(&settings))
            .and_then(|previous| previous.token.load_full());
        Arc::new(Self {
            client: Client::new(
                settings.link.clone(),
                None,
                previous.map(|previous| &previous.client),
            ),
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
        self.token.rcu(|token| {
            token
                .clone()
                .filter(|token| token.header != *sent || clock::now() < token.issued + PACE)
        });
    }

    fn live(&self) -> Option<Arc<Token>> {
        // The last tenth is left for the request's way to the upstream.
        self.token
            .load_full()
            .filter(|token| clock::now() < token.issued + token.life * 9 / 10)
    }

    async fn refresh(
        self: Arc<Self>,
        mut failure: OwnedMutexGuard<Option<(Duration, String)>>,
    ) -> Result<HeaderValue> {
        if let Some((_, cause)) = failure
            .as_ref()
            .filter(|(time, _)| clock::now() < *time + PACE)
        {
            return Err(anyhow!("{cause}"));
        }
        match self
            .fetch()
            .await
            .with_context(|| format!("no token from {}", self.settings.link.url))
        {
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
        let OAuth {
            link,
            client_id,
            client_secret,
            auth_method,
            ..
        } = &self.settings;
        let basic = BASE64_STANDARD.encode(format!(
            "{}:{}",
            encode(client_id),
            encode(client_secret.expose())
        ));
        let request = Request::post(&link.url.target);
        let request = match auth_method {
            AuthMethod::ClientSecretBasic => {
                request.header(header::AUTHORIZATION, sensitive(format!("Basic {basic}"))?)
            }
            AuthMethod::ClientSecretPost => request,
        };
        let request = request
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(header::ACCEPT, "application/json");
        let issued = clock::now();
        let response = self
            .client
            .fetch(request.body(form(&self.settings).into())?, MAX_ANSWER_BYTES)
            .await?;
        let answer = json::pick(
            response.body(),
            &["access_token", "token_type", "expires_in", "error"],
        );
        // Some endpoints send their error with a 200.
        if !response.status().is_success()
            || (answer["access_token"].is_null() && !answer["error"].is_null())
        {
            bail!(
                "it answered {}{}",
                response.status(),
                explain(&answer, client_secret.expose())
            );
        }
        let token = answer["access_token"]
            .as_str()
            .filter(|token| !token.is_empty())
            .context("its answer has no access_token")?;
        ensure!(
            answer["token_type"]
                .as_str()
                .is_none_or(|kind| kind.to_ascii_lowercase().starts_with("bearer")),
            "its token is not a bearer token"
        );
        let seconds = answer["expires_in"]
            .as_f64()
            .or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let life = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds.clamp(1.0, 86_400.0)).ok())
            .unwrap_or(DEFAULT_LIFE);
        Ok(Token {
            header: sensitive(format!("Bearer {token}"))?,
            issued,
            life,
        })
    }
}

/// Only the error code is shown: the rest of the body may hold a token, or echo the secret.
fn explain(answer: &Value, secret: &str) -> String {
    let is_word = |code: &&str| {
        code.len() <= 48
            && code
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    };
    let Some(code) = answer["error"]
        .as_str()
        .filter(is_word)
        .filter(|code| !code.contains(secret))
    else {
        return String::new();
    };
    let advice = match code {
        "invalid_client" => "; check `oauth.client_id`, the secret and `oauth.auth_method`",
        "invalid_target" => "; check `oauth.resource`",
        "invalid_scope" => "; check `oauth.scopes`",
        _ => "",
    };
    format!(" with the error {code}{advice}")
}

fn form(oauth: &OAuth) -> String {
    let in_form = oauth.auth_method == AuthMethod::ClientSecretPost;
    let scopes = oauth.scopes.join(" ");
    let fields = [
        ("scope", Some(&*scopes).filter(|scopes| !scopes.is_empty())),
        ("audience", oauth.audience.as_deref()),
        ("resource", oauth.resource.as_deref()),
        ("client_id", in_form.then_some(&*oauth.client_id)),
        (
            "client_secret",
            in_form.then(|| oauth.client_secret.expose()),
        ),
    ];
    let given = fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("&{name}={}", encode(value?))));
    format!("grant_type=client_credentials{}", given.collect::<String>())
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(super) fn sensitive(text: String) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text).context("the token cannot go in a header")?;
    value.set_sensitive(true);
    Ok(value)
}
