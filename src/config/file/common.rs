//! Sections that both roles have.

use std::{num::NonZeroU32, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::follow::Following;
use crate::{
    config::values::Span,
    wire::{names::Capability, url::Url},
};

/// Gives a part of the URL space its capability and protocol.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Route {
    /// A prefix of whole segments, without wildcards. The longest match wins.
    pub(crate) path: String,
    /// The name of the work. An ingress needs it unless the route has `capabilities`, is `mcp` or is not gated. Default:
    /// the request's own.
    #[serde(default, deserialize_with = "super::spelled::one")]
    pub(crate) capability: Option<Capability>,
    /// For an `http` or `a2a` URL that serves several: the request may name any of them.
    #[serde(default, deserialize_with = "super::spelled::list")]
    pub(crate) capabilities: Option<Vec<Capability>>,
    /// Routes may share a path if their methods do not overlap. Default: all.
    pub(crate) methods: Option<Vec<String>>,
    /// How a request is read. Any HTTP is "http", gRPC included.
    #[serde(default)]
    pub(crate) protocol: Protocol,
    /// On an `a2a` or `mcp` route, the full paths where the protocol is spoken. With it, all else under the route is
    /// refused. Default: `path`.
    pub(crate) endpoints: Option<Vec<String>>,
    /// False for what is not a dispatch, such as a health check.
    #[serde(default = "yes")]
    pub(crate) gated: bool,
    /// On an ingress's `http` route without a capability, lets anyone call it without a token, such as a balancer.
    #[serde(default)]
    pub(crate) public: bool,
    /// On an `mcp` route, the only tools and dispatching methods that are allowed. Default: all.
    #[serde(default, deserialize_with = "super::spelled::list")]
    pub(crate) tools: Option<Vec<Capability>>,
    /// On an `mcp` route, removes from tools/list what the caller may not use.
    #[serde(default)]
    pub(crate) filter_tools: bool,
    /// On an `a2a` route, where the agent card is, beside the well-known paths.
    pub(crate) card_path: Option<String>,
    /// On an ingress, this route's own server. It shares the connection keys, except `connect_to`, `server_name` and
    /// `host_header`.
    pub(crate) upstream: Option<Box<Url>>,
    /// Forwards a path with %2F in it, if it stays on this route when decoded.
    #[serde(default)]
    pub(crate) encoded_slashes: bool,
    /// Sends a comment on an event stream that has been quiet for this long.
    pub(crate) stream_keepalive: Option<Span>,
    /// How an egress refuses a JSON-RPC call.
    #[serde(default)]
    pub(crate) refusal: RefusalForm,
    /// On an egress: true, false or a table. It reports acknowledged work that does not end. Default: on for `a2a` and
    /// `mcp`.
    #[serde(default)]
    pub(crate) follow: Following,
    /// On an egress, a dispatch runs once however often it is repeated under one Idempotency-Key.
    #[serde(default)]
    pub(crate) idempotency: bool,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    #[default]
    Http,
    A2a,
    Mcp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RefusalForm {
    /// A JSON-RPC error.
    #[default]
    Error,
    /// An MCP result with `isError`, or an A2A task that is rejected.
    Result,
}

/// TLS on a listener.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tls {
    /// The certificate and its chain, in PEM.
    pub(crate) cert_file: PathBuf,
    /// Its private key, unencrypted. It is required.
    pub(crate) key_file: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) key_env: Option<String>,
    /// PEM roots for client certificates. With it, clients are asked for one.
    pub(crate) client_ca_file: Option<PathBuf>,
    /// With `client_ca_file`, false also lets in clients that have no certificate. Default: true.
    pub(crate) require_client_cert: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum HttpVersion {
    /// ALPN over TLS. In plaintext, HTTP/2 for gRPC and HTTP/1.1 for the rest.
    #[default]
    #[serde(rename = "auto")]
    Auto,
    /// HTTP/1.1 only.
    #[serde(rename = "1.1")]
    Http1,
    /// HTTP/2 only, in plaintext by prior knowledge.
    #[serde(rename = "2")]
    Http2,
}

/// A header that the proxy adds last, from a file or an environment variable.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Credentials {
    /// The header to set. Default: "Authorization".
    pub(crate) header: Option<String>,
    /// Put before the secret, such as "Bearer ".
    #[serde(default)]
    pub(crate) prefix: String,
    /// Holds the secret.
    pub(crate) file: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) env: Option<String>,
}

/// OAuth 2 client credentials. The token is sent as `Authorization: Bearer`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OAuth {
    /// The token endpoint, for the client credentials grant.
    pub(crate) token_url: Url,
    /// Our client there.
    pub(crate) client_id: String,
    /// Holds its secret.
    pub(crate) client_secret_file: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) client_secret_env: Option<String>,
    /// Sent as `scope`.
    #[serde(default)]
    pub(crate) scopes: Vec<String>,
    /// Sent as `audience`.
    pub(crate) audience: Option<String>,
    /// The server that the token is for (RFC 8707). An MCP server needs its own URL here.
    pub(crate) resource: Option<String>,
    /// Where the secret goes.
    #[serde(default)]
    pub(crate) auth_method: AuthMethod,
    /// PEM roots for the token endpoint, in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
}

/// Where the token endpoint takes the client's secret.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AuthMethod {
    /// In the Authorization header.
    #[default]
    ClientSecretBasic,
    /// In the form.
    ClientSecretPost,
}

/// Charged after the gates, for each process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    /// Requests a second, from 0.00001 to 10,000,000.
    pub(crate) rate: Option<Rate>,
    /// How many may come at once within the rate. Default: one second's worth.
    pub(crate) burst: Option<NonZeroU32>,
    /// Requests in flight. A stream counts until it ends.
    pub(crate) concurrency: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline)]
pub(crate) struct Rate(pub(crate) f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, Self::Error> {
        (1e-5..=1e7)
            .contains(&rate)
            .then_some(Self(rate))
            .ok_or("write a rate from 0.00001 to 10000000 a second")
    }
}

pub(super) fn yes() -> bool {
    true
}

pub(super) fn count<const N: u32>() -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(N - 1)
}
