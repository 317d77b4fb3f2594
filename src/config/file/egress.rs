//! The `[egress]` section.

use std::{collections::BTreeMap, num::NonZeroU32, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{Credentials, HttpVersion, Limits, OAuth, Rate, Route, Tls, count, yes};
use super::connection::with_connection_keys;
use super::{issuer::Issuer, one_or_more::OneOrMore};
use crate::{
    config::{
        host_pattern::HostPattern,
        values::{Address, HostName, Size, Span, SpanOrZero},
    },
    gate::terms::Requirement,
    wire::{
        directory::DirectoryFormat,
        names::{Capability, Org},
        url::Url,
    },
};

/// The gates in front of this organisation's agents.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Egress {
    /// Agents call /PEER/PATH here.
    #[serde(default = "Address::loopback::<8080>")]
    pub(crate) listen: Address,
    /// How agents reach this listener, for agent cards and redirects. Default: its address.
    pub(crate) public_url: Option<Url>,
    /// TLS on the listener.
    pub(crate) tls: Option<Tls>,
    /// Listen beyond loopback with no agents configured: whoever can connect may dispatch.
    #[serde(default)]
    pub(crate) allow_anyone: bool,
    /// Further names that agents call this listener by. With no agents configured, other names are refused.
    #[serde(default)]
    pub(crate) hosts: Vec<HostName>,
    /// How long a client may stay idle, or stall in a request's head or in a body of known length.
    #[serde(default = "Span::seconds::<30>")]
    pub(crate) client_timeout: Span,
    /// Open client connections, as far as the descriptor limit allows.
    #[serde(default = "count::<16384>")]
    pub(crate) max_connections: NonZeroU32,
    /// Dispatches that wait at the gates, for all peers together.
    #[serde(default = "count::<16384>")]
    pub(crate) max_held: NonZeroU32,
    /// Request bodies in memory, for all peers together.
    #[serde(default = "Size::mebibytes::<512>")]
    pub(crate) max_buffered: Size,
    /// How long the record of a task is kept once it is not open.
    #[serde(default = "Span::seconds::<604_800>")]
    pub(crate) task_retention: Span,
    /// How long an idempotency key is kept.
    #[serde(default = "Span::seconds::<86_400>")]
    pub(crate) key_retention: Span,
    pub(crate) intercept: Option<Intercept>,
    #[serde(default)]
    pub(crate) agents: BTreeMap<Org, Agent>,
    /// By a name of your choice.
    #[serde(default)]
    pub(crate) issuers: BTreeMap<Org, Issuer>,
    /// Keys for every peer that does not set them itself.
    #[serde(default, rename = "peer_defaults")]
    _peer_defaults: PeerDefaults,
    /// By the name that agents call it by, which is the peer's org unless `org` says otherwise.
    #[serde(default)]
    pub(crate) peers: BTreeMap<Org, Peer>,
}

// The loader has moved its keys into the peers, and `schema` gives it theirs.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "a table")]
struct PeerDefaults {}

/// Makes the listener a forward proxy too, so that agents call peers at their real URLs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Intercept {
    /// The CA that signs a certificate for each peer's host, in PEM. After an intermediate CA, put those above it.
    pub(crate) ca_cert_file: PathBuf,
    /// The CA's private key. It is required.
    pub(crate) ca_key_file: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) ca_key_env: Option<String>,
    /// The other hosts that agents may call, unread: "api.example", "*.docs.example" or "db.internal:8443".
    #[serde(default)]
    pub(crate) allow_hosts: Vec<HostPattern>,
    /// False lets agents reach any public host, and reports those that are not listed.
    #[serde(default = "yes")]
    pub(crate) enforce: bool,
    /// A forward proxy to those hosts, as "http://host:3128", or "env" for HTTPS_PROXY and NO_PROXY.
    pub(crate) proxy: Option<String>,
    /// The user of that proxy's login.
    pub(crate) proxy_user: Option<String>,
    /// Holds its password.
    pub(crate) proxy_password_file: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) proxy_password_env: Option<String>,
}

/// One of this organisation's agents.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Agent {
    /// Holds the token that the agent sends.
    pub(crate) token_file: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) token_env: Option<String>,
    /// A DNS or URI name in the agent's client certificate. It needs `egress.tls.client_ca_file`.
    pub(crate) certificate_name: Option<String>,
    /// The name of one of `egress.issuers`, whose tokens it shows.
    pub(crate) issuer: Option<Org>,
    /// The `sub` of those tokens, or a list. A final `*` matches the rest.
    #[serde(default)]
    pub(crate) subject: OneOrMore<String>,
    /// The peers that it may call, or `["*"]` for all.
    pub(crate) peers: Vec<String>,
    /// Limits for its dispatches to all peers together.
    #[serde(default)]
    pub(crate) limits: Limits,
    /// The capabilities that it may dispatch. Default: all.
    #[serde(default, deserialize_with = "super::spelled::list")]
    pub(crate) capabilities: Option<Vec<Capability>>,
}

with_connection_keys! {
    response_timeout = "Span::seconds::<300>",
    stream_idle_timeout = "Span::seconds::<600>",

    /// A partner organisation.
    #[derive(Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub(crate) struct Peer {
        /// The peer's base URL, without a user. A query is added to each request, in place of parameters of the same names.
        pub(crate) url: Url,
        /// The peer's own org. Default: the table's name.
        pub(crate) org: Option<Org>,
        /// A negotiated peer's JWKS, as a file or a URL.
        pub(crate) keys: Option<String>,
        /// What the peer offers.
        #[serde(default)]
        pub(crate) trust: Trust,
        /// Terms that a negotiated peer must sign: each a value, a list of allowed values, or `min` and `max`.
        #[serde(default)]
        pub(crate) require: BTreeMap<String, Requirement>,
        /// The peer's directory, as a URL or a file. Default: the well-known path under `url`.
        pub(crate) directory: Option<String>,
        /// What that document is.
        #[serde(default)]
        pub(crate) directory_format: DirectoryFormat,
        /// Time between scheduled reads of the directory, the tools or the card. Default: "10s", or "1m" for a published peer.
        directory_refresh: Option<Span>,
        /// Nothing is sent on an older copy of the directory.
        #[serde(default = "Span::seconds::<300>")]
        pub(crate) directory_max_age: Span,
        /// The peer publishes its directory and its policy atomically, so their policy epochs are not compared.
        #[serde(default)]
        pub(crate) authoritative: bool,
        /// For a capability that is listed and not yet agreed.
        #[serde(default)]
        pub(crate) on_advisory: OnAdvisory,
        /// For a peer that signs an epoch below its floor.
        #[serde(default)]
        pub(crate) on_regression: OnRegression,
        /// For a published description that has changed.
        #[serde(default)]
        pub(crate) on_reworded: OnReworded,
        /// For a 2xx that lacks the stamp that was sent.
        #[serde(default)]
        pub(crate) on_unconfirmed: OnUnconfirmed,
        /// How long a dispatch may wait at the gates. "0s" refuses at once, and negotiates in the background.
        #[serde(default = "SpanOrZero::seconds::<2>")]
        pub(crate) wait: SpanOrZero,
        /// The longest that an agent may ask to wait. It may be "0s".
        #[serde(default = "SpanOrZero::seconds::<60>")]
        pub(crate) max_wait: SpanOrZero,
        /// The longest life of a decision.
        #[serde(default = "Span::seconds::<300>")]
        pub(crate) decision_ttl: Span,
        /// The first pause after a failed negotiation or a rejection.
        #[serde(default = "Span::millis::<100>")]
        pub(crate) backoff_min: Span,
        /// The longest such pause.
        #[serde(default = "Span::seconds::<10>")]
        pub(crate) backoff_max: Span,
        /// How many 401s and 403s in a row put a capability, or an agent's own credential, on hold.
        #[serde(default = "count::<20>")]
        pub(crate) hold_after: NonZeroU32,
        /// The largest body that is kept for a resend.
        #[serde(default = "Size::mebibytes::<1>")]
        pub(crate) max_replay_body: Size,
        /// Dispatches that wait for this peer. One capability may take half.
        #[serde(default = "count::<4096>")]
        pub(crate) max_held: NonZeroU32,
        /// Request bodies in memory for this peer. Below 64 MiB it narrows HTTP/2 windows.
        #[serde(default = "Size::mebibytes::<128>")]
        pub(crate) max_buffered: Size,
        /// Other base URLs of the same server, as its agent card and redirects name it.
        #[serde(default)]
        pub(crate) aliases: Vec<Url>,
        /// Open connections to this peer.
        #[serde(default = "count::<16384>")]
        pub(crate) max_connections: NonZeroU32,
        /// False only observes: nothing waits, and no gate refuses.
        #[serde(default = "yes")]
        pub(crate) enforce: bool,
        /// False removes the client's Authorization and Cookie.
        #[serde(default = "yes")]
        pub(crate) forward_authorization: bool,
        /// Limits for all dispatches to this peer.
        #[serde(default)]
        pub(crate) limits: Limits,
        /// Limits for requests that are not dispatches.
        #[serde(default)]
        pub(crate) pass_limits: Limits,
        /// Limits for single capabilities, by name.
        #[serde(default, deserialize_with = "super::spelled::keys")]
        pub(crate) capability_limits: BTreeMap<Capability, Limits>,
        /// Polls of this peer's tasks a second, for all replicas together. Default: 20, and two polls for each acknowledgement.
        pub(crate) poll_rate: Option<Rate>,
        /// Past it, new dispatches on routes that set `follow` are refused. Those in flight count, and stalled tasks do not.
        #[serde(default = "count::<100_000>")]
        pub(crate) max_open_tasks: NonZeroU32,
        /// What agents may call. A path with no route is refused.
        #[serde(default)]
        pub(crate) routes: Vec<Route>,
    }
}

impl Peer {
    pub(crate) fn directory_refresh(&self) -> Duration {
        let default = if self.trust == Trust::Published {
            60
        } else {
            10
        };
        self.directory_refresh
            .map_or(Duration::from_secs(default), |span| span.0)
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Trust {
    /// It signs its policy, with epochgate or the protocol.
    #[default]
    Negotiated,
    /// It only lists what it grants.
    Directory,
    /// Its MCP tools or its A2A card must agree with the lock file.
    Published,
    /// Only our routes say what may be sent.
    Pinned,
}

impl Trust {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Negotiated => "negotiated",
            Self::Directory => "directory",
            Self::Published => "published",
            Self::Pinned => "pinned",
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnAdvisory {
    /// Keep the dispatch waiting until the negotiation converges.
    #[default]
    Wait,
    /// Send it as a probe.
    Probe,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnRegression {
    /// Only an operator lifts a quarantine.
    #[default]
    Quarantine,
    /// A fresh bundle above the floor lifts it too.
    #[serde(rename = "hold")]
    SelfLifting,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnUnconfirmed {
    /// Pass the response on, marked UNCONFIRMED.
    #[default]
    Flag,
    /// Answer 424.
    Fail,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnReworded {
    /// Refuse calls of it.
    #[default]
    Refuse,
    /// Let them leave. Agents still read the approved words.
    Allow,
}
