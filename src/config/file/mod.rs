//! The shape of the TOML file. The comments on fields become the JSON Schema's descriptions.
//!
//! These are plain structs: `flatten` and untagged enums would cost errors their line numbers.

mod common;
mod connection;
mod egress;
mod follow;
mod ingress;
mod issuer;
mod one_or_more;
mod spelled;
mod webhook;

use std::{collections::BTreeMap, num::NonZeroU16, path::PathBuf};

pub(crate) use common::{
    AuthMethod, Credentials, HttpVersion, Limits, OAuth, Protocol, RefusalForm, Route, Tls,
};
pub(crate) use egress::{
    Agent, Egress, Intercept, OnAdvisory, OnRegression, OnReworded, OnUnconfirmed, Peer, Trust,
};
pub(crate) use follow::{Follow, Following};
pub(crate) use ingress::Ingress;
pub(crate) use issuer::Issuer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use webhook::Webhook;

use super::values::{Address, HostName, Size, Span, SpanOrZero};
use crate::wire::{names::Org, url::Url};

/// Paths are relative to the file that holds them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "epochgate configuration")]
pub(crate) struct File {
    /// This organisation's name, as its peers know it.
    pub(crate) org: Org,
    /// Further files, such as "peers/*.toml". Their tables merge with this file's.
    #[serde(default, rename = "include")]
    _include: Vec<String>,
    /// A private key in PKCS#8 PEM, Ed25519 or P-256. An ingress or a negotiated peer needs one.
    pub(crate) signing_key: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) signing_key_env: Option<String>,
    /// JWKS files with further public keys to serve, for a rotation.
    #[serde(default)]
    pub(crate) publish_keys: Vec<PathBuf>,
    /// A file with a secret of at least 32 characters. It encrypts the headers that polls repeat and the answers that
    /// retries get, so that both can be stored.
    pub(crate) sealing_key: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) sealing_key_env: Option<String>,
    /// Holds the SQLite files and the admin token, for one process at a time. Default: "state". Until that holds
    /// state, EPOCHGATE_STATE_DIR takes its place.
    pub(crate) state_dir: Option<PathBuf>,
    /// The file that holds what is approved of each published peer.
    #[serde(default = "lock")]
    pub(crate) lock: PathBuf,
    /// The largest request body that is read whole, as on an `a2a` or `mcp` route.
    #[serde(default = "Size::mebibytes::<16>")]
    pub(crate) max_body: Size,
    /// How long work in flight may take after SIGTERM. It may be "0s".
    #[serde(default = "SpanOrZero::seconds::<120>")]
    pub(crate) drain_timeout: SpanOrZero,
    /// Threads that serve requests. Default: one for each core.
    pub(crate) workers: Option<NonZeroU16>,
    #[serde(default)]
    pub(crate) log: Log,
    pub(crate) audit: Option<Audit>,
    pub(crate) tracing: Option<Tracing>,
    pub(crate) store: Option<Store>,
    #[serde(default)]
    pub(crate) admin: Admin,
    pub(crate) egress: Option<Egress>,
    pub(crate) ingress: Option<Ingress>,
    /// By a name of your choice.
    #[serde(default)]
    pub(crate) webhooks: BTreeMap<Org, Webhook>,
}

#[derive(Deserialize)]
pub(super) struct AdminOnly {
    pub(super) state_dir: Option<PathBuf>,
    #[serde(default)]
    pub(super) admin: Admin,
}

/// The listener for metrics, health and the operator's commands.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Admin {
    /// Metrics, health, the console and the commands.
    pub(crate) listen: Address,
    /// Holds the bearer token, and is made on first start if the key is left out. Default: `admin.token` under `state_dir`.
    pub(crate) token_file: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) token_env: Option<String>,
    /// Further names that it is called by. On loopback, names other than these and `localhost` are refused.
    pub(crate) hosts: Vec<HostName>,
}

impl Default for Admin {
    fn default() -> Self {
        Self {
            listen: Address::loopback::<9464>(),
            token_file: None,
            token_env: None,
            hosts: Vec::new(),
        }
    }
}

/// The log on standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Log {
    /// The form of the log on standard error.
    pub(crate) format: LogFormat,
    /// The least severe lines that are logged.
    pub(crate) level: LogLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// The audit log, in JSON Lines.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Audit {
    /// A file to append to, or "-" for standard output.
    pub(crate) path: PathBuf,
    /// Also write a line for each dispatch that goes well, and each tunnel or request to a listed host.
    #[serde(default)]
    pub(crate) dispatches: bool,
    /// Also write a line for each request that passes without being a dispatch.
    #[serde(default)]
    pub(crate) passes: bool,
}

/// OpenTelemetry spans.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tracing {
    /// A collector's OTLP/HTTP address, such as "http://collector:4318".
    pub(crate) endpoint: Url,
}

/// PostgreSQL in place of SQLite, for replicas that share their state.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Store {
    /// Such as "postgres://epochgate@db/epochgate?sslmode=verify-full".
    pub(crate) url: String,
    /// Holds the database's password.
    pub(crate) password_file: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) password_env: Option<String>,
    /// PEM roots to verify the server with, in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    /// How long an ingress replica goes on admitting work after it last reached the database. At least "1s".
    #[serde(default = "Span::seconds::<30>")]
    pub(crate) lease: Span,
}

fn lock() -> PathBuf {
    "epochgate.lock".into()
}
