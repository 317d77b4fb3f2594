//! An `[egress.issuers.NAME]` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{common::Credentials, one_or_more::OneOrMore};

/// Who signs the short-lived tokens that agents show: a cluster, a SPIFFE trust domain or an OIDC provider.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Issuer {
    /// The tokens' `iss`, or a trust domain such as "spiffe://example.org". It may be a list.
    pub(crate) issuer: OneOrMore<String>,
    /// What their `aud` must name. It may be a list.
    pub(crate) audience: OneOrMore<String>,
    /// Its JWKS: a URL or a file. Default: the one in the first issuer's discovery document.
    pub(crate) keys: Option<String>,
    /// PEM roots for reading the keys, in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    /// What is shown for reading the keys, as among the connection keys.
    #[serde(default)]
    pub(crate) credentials: OneOrMore<Credentials>,
    /// Accept http:// URLs beyond loopback.
    #[serde(default)]
    pub(crate) allow_plaintext: bool,
    /// A forward proxy, as "http://host:3128", or "env" for HTTPS_PROXY and NO_PROXY.
    pub(crate) proxy: Option<String>,
    /// The user of that proxy's login.
    pub(crate) proxy_user: Option<String>,
    /// Holds its password.
    pub(crate) proxy_password_file: Option<PathBuf>,
    /// An environment variable that holds the same, in place of the file.
    pub(crate) proxy_password_env: Option<String>,
}
