//! The `[ingress]` section.

use std::{collections::BTreeMap, num::NonZeroU32, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{Credentials, HttpVersion, Limits, OAuth, Route, Tls, count, yes};
use super::connection::with_connection_keys;
use super::one_or_more::OneOrMore;
use crate::{
    config::values::{Address, Range, Size, Span, SpanOrZero},
    gate::{self, terms::Terms},
    wire::{names, url::Url},
};

with_connection_keys! {
    response_timeout = "Span::seconds::<300>",
    stream_idle_timeout = "Span::seconds::<600>",

    /// The fence in front of this organisation's own service.
    #[derive(Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub(crate) struct Ingress {
        /// Other organisations call here.
        #[serde(default = "Address::loopback::<8443>")]
        pub(crate) listen: Address,
        /// The application behind the fence.
        pub(crate) upstream: Url,
        /// How callers reach this listener, for agent cards and redirects. Default: the request's host.
        pub(crate) public_url: Option<Url>,
        /// TLS on the listener.
        pub(crate) tls: Option<Tls>,
        /// The addresses or ranges, such as "10.0.0.0/8", whose X-Forwarded-For and the like are kept.
        #[serde(default)]
        #[schemars(extend("default" = []))]
        pub(crate) trusted_proxies: Vec<Range>,
        /// Files whose change of content raises the epoch. They must exist at start-up.
        #[serde(default)]
        pub(crate) watch: Vec<PathBuf>,
        /// How long a caller may rely on a bundle. At least "1s".
        #[serde(default = "Span::seconds::<300>")]
        pub(crate) bundle_ttl: Span,
        /// False only observes: the fence refuses nothing.
        #[serde(default = "yes")]
        pub(crate) enforce: bool,
        /// Admits each dispatch id once, so that a balancer that retries cannot make work run twice.
        #[serde(default = "yes")]
        pub(crate) deduplicate: bool,
        /// How long a client may stay idle, or stall in a request's head or in a body of known length.
        #[serde(default = "Span::seconds::<30>")]
        pub(crate) client_timeout: Span,
        /// Open client connections, and likewise connections to the upstream.
        #[serde(default = "count::<16384>")]
        pub(crate) max_connections: NonZeroU32,
        /// Request bodies in memory. One caller may take half.
        #[serde(default = "Size::mebibytes::<512>")]
        pub(crate) max_buffered: Size,
        /// Other base URLs of the same server, as its agent card and redirects name it.
        #[serde(default)]
        pub(crate) aliases: Vec<Url>,
        /// False removes the client's Authorization and Cookie.
        #[serde(default = "yes")]
        pub(crate) forward_authorization: bool,
        /// By the caller's org.
        #[serde(default)]
        pub(crate) callers: BTreeMap<names::Org, Caller>,
        #[serde(default, deserialize_with = "super::spelled::keys")]
        pub(crate) capabilities: BTreeMap<names::Capability, Capability>,
        /// What callers may call. A path with no route is refused.
        #[serde(default)]
        pub(crate) routes: Vec<Route>,
    }
}

/// An organisation that may call.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Caller {
    /// The caller's JWKS: a file or a URL.
    pub(crate) keys: String,
    /// Only CONVERGED admits work. The states other than DENIED mean "not yet".
    #[serde(default)]
    pub(crate) state: State,
    /// PEM roots for a `keys` URL, in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    /// Accept an http:// `keys` URL beyond loopback.
    #[serde(default)]
    pub(crate) allow_plaintext: bool,
    /// Limits for its dispatches.
    #[serde(default)]
    pub(crate) limits: Limits,
    /// Limits for its other requests.
    #[serde(default)]
    pub(crate) pass_limits: Limits,
}

/// A kind of work on offer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Capability {
    /// Who may use it.
    pub(crate) callers: Vec<names::Org>,
    /// What each bundle promises: up to 32 KiB and 32 levels of JSON. A date is signed as text, and an integer that JSON
    /// would round is refused.
    #[serde(default)]
    pub(crate) terms: Terms,
    /// What it needs of negotiated peers, each as "PEER/CAPABILITY". It is admitted only while they would be delegated.
    #[serde(default)]
    pub(crate) depends_on: Vec<String>,
    /// DENIED here or on the caller wins, and then a pending state.
    #[serde(default)]
    pub(crate) state: State,
    /// Limits for all callers together.
    #[serde(default)]
    pub(crate) limits: Limits,
}

// The protocol allows any word. The file does not, or a typing error would read as "pending".
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum State {
    #[default]
    Converged,
    Denied,
    Pending,
    PendingRenegotiation,
    Renegotiating,
    Degraded,
}

impl From<State> for gate::State {
    fn from(state: State) -> Self {
        serde_json::json!(state)
            .as_str()
            .unwrap_or_default()
            .to_owned()
            .into()
    }
}
