//! The keys that say how to reach a server: a peer, an ingress's upstream, or a receiver of webhooks.

/// Declares a section with these keys after its own. The first two arguments are the defaults that differ.
macro_rules! with_connection_keys {
    (
        response_timeout = $response:literal,
        stream_idle_timeout = $stream_idle:literal,
        $(#[$attribute:meta])*
        pub(crate) struct $section:ident { $($own:tt)* }
    ) => {
        $(#[$attribute])*
        pub(crate) struct $section {
            $($own)*
            /// For DNS, TCP, a forward proxy and TLS together.
            #[serde(default = "Span::seconds::<5>")]
            pub(crate) connect_timeout: Span,
            /// From the start of sending until the response's headers.
            #[serde(default = $response)]
            pub(crate) response_timeout: Span,
            /// Between chunks, whether the sender or the reader stalls. A stream has no total limit.
            #[serde(default = $stream_idle)]
            pub(crate) stream_idle_timeout: Span,
            /// How long an unused connection is kept. Keep it below the server's own limit. "0s" turns reuse off.
            #[serde(default = "SpanOrZero::millis::<1500>")]
            pub(crate) pool_idle_timeout: SpanOrZero,
            /// For one negotiation, one poll, or one read of a directory, a card, keys or an OAuth token.
            #[serde(default = "Span::seconds::<10>")]
            pub(crate) fetch_timeout: Span,
            /// How long an HTTP/2 connection may be silent before it is pinged. "0s" is off.
            #[serde(default = "SpanOrZero::seconds::<15>")]
            pub(crate) ping_interval: SpanOrZero,
            /// A forward proxy, as "http://host:3128", or "env" for HTTPS_PROXY and NO_PROXY.
            pub(crate) proxy: Option<String>,
            /// The user of that proxy's login.
            pub(crate) proxy_user: Option<String>,
            /// Holds its password.
            pub(crate) proxy_password_file: Option<PathBuf>,
            /// An environment variable that holds the same, in place of the file.
            pub(crate) proxy_password_env: Option<String>,
            /// Where to connect in place of the URL's host, as "10.0.0.5:8443".
            pub(crate) connect_to: Option<String>,
            /// The name that the certificate must have, in place of the URL's host. It is also sent as SNI.
            pub(crate) server_name: Option<String>,
            /// The Host header, in place of the URL's host.
            pub(crate) host_header: Option<String>,
            /// The version of HTTP.
            #[serde(default)]
            pub(crate) http_version: HttpVersion,
            /// Accept http:// URLs beyond loopback.
            #[serde(default)]
            pub(crate) allow_plaintext: bool,
            /// PEM roots for the server, in place of the system's.
            pub(crate) ca_file: Option<PathBuf>,
            /// A certificate to show to the server.
            pub(crate) client_cert_file: Option<PathBuf>,
            /// Its private key.
            pub(crate) client_key_file: Option<PathBuf>,
            /// An environment variable that holds the same, in place of the file.
            pub(crate) client_key_env: Option<String>,
            /// A header with a secret for the server, or a list of them.
            #[serde(default)]
            pub(crate) credentials: OneOrMore<Credentials>,
            /// An OAuth client whose token is sent to the server.
            pub(crate) oauth: Option<OAuth>,
        }
    };
}
pub(super) use with_connection_keys;
