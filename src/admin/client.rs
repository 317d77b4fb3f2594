//! The commands' side of the admin listener.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, bail};
use bytes::Bytes;
use http::{Request, Response, header};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    config::{Admin, Link},
    proxy::credentials::Upstream,
    wire::text::{parse_json, printable_line},
};

/// A bump may wait out the lease of a replica that has died.
const PATIENCE: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: usize = 256 << 20;

pub(crate) struct Client {
    settings: Admin,
    process: Arc<Upstream>,
}

impl Client {
    pub(crate) async fn connect(config: &Path) -> Result<Self> {
        let settings = Admin::load(config)?;
        let absent = |cause: Error| {
            anyhow!("no epochgate is running for {} ({cause:#}); start it with `epochgate run`", config.display())
        };
        let mut address = settings.address().map_err(absent)?;
        if address.ip().is_unspecified() {
            address = SocketAddr::new(
                if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() },
                address.port(),
            );
        }
        let process = Upstream::new(Link::local(address, PATIENCE)?, None);
        process.try_out().await.map_err(|failure| absent(failure.into()))?;
        Ok(Self { settings, process })
    }

    /// For the paths that need no token.
    pub(crate) async fn get_open(&self, path: &str) -> Result<Response<Bytes>> {
        self.process.fetch(Request::get(path).body(Bytes::new())?, MAX_ANSWER_BYTES).await
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Request::get(path), Vec::new()).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &str, arguments: &impl Serialize) -> Result<T> {
        self.call(Request::post(path), serde_json::to_vec(arguments)?).await
    }

    async fn call<T: DeserializeOwned>(&self, request: http::request::Builder, body: Vec<u8>) -> Result<T> {
        let request = request.header(header::AUTHORIZATION, format!("Bearer {}", self.settings.token()?.expose()));
        let response = self.process.fetch(request.body(body.into())?, MAX_ANSWER_BYTES).await?;
        let stranger = || format!("what listens on {} is not this epochgate; check admin.listen", self.process.url());
        if response.status().is_success() {
            return parse_json(response.body(), "the expected answer").with_context(stranger);
        }
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        bail!("{}", printable_line(answer["error"].as_str().with_context(stranger)?))
    }
}
