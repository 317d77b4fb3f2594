//! How to reach another server: its URL, TLS, timeouts and credentials.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use http::{HeaderName, HeaderValue, uri::Authority};
use rustls::ClientConfig;

use super::{
    Key, Loader, Secret,
    certificate::Validity,
    connect_options::{ConnectOptions, Names, ProxyKeys},
    credentials::header_credentials,
    file::{self, HttpVersion},
    loader::{SecretSource, secret_source},
    tls::{client, key_mismatch, parse_chain, parse_key, roots},
};
use crate::wire::{keys::KeySet, url::Url};

const PLAINTEXT_FIX: &str =
    "http:// is only for loopback; use https://, or set allow_plaintext = true";

#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) url: Url,
    /// Other base URLs that lead to where this one does.
    pub(crate) aliases: Vec<Url>,
    pub(crate) tls: Option<Arc<ClientConfig>>,
    /// Stands for the content of the files that `tls` was made from.
    pub(super) tls_files: Vec<Option<u64>>,
    /// Of `client_cert_file`.
    pub(super) client_validity: Option<Validity>,
    pub(crate) connect_options: ConnectOptions,
    pub(crate) http_version: HttpVersion,
    pub(crate) timeouts: Timeouts,
    pub(crate) max_connections: usize,
    pub(crate) credentials: Credentials,
    pub(crate) forward_authorization: bool,
    /// One of its files cannot be read, so nothing may be sent over it.
    pub(crate) is_closed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    pub(crate) response: Duration,
    pub(crate) stream_idle: Duration,
    pub(crate) pool_idle: Duration,
    pub(crate) fetch: Duration,
    pub(crate) ping: Option<Duration>,
}

/// What we show a server, in place of what a client would.
#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) oauth: Option<Box<OAuth>>,
}

impl Credentials {
    pub(crate) fn is_empty(&self) -> bool {
        self.headers.is_empty() && self.oauth.is_none()
    }
}

#[derive(Clone)]
pub(crate) struct OAuth {
    pub(crate) link: Link,
    pub(crate) client_id: String,
    pub(crate) client_secret: Secret,
    pub(crate) scopes: Vec<String>,
    pub(crate) audience: Option<String>,
    pub(crate) resource: Option<String>,
    pub(crate) auth_method: file::AuthMethod,
}

/// A document on a server.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(crate) url: Url,
    /// None on the peer's own origin, which alone gets its token and credentials.
    pub(crate) elsewhere: Option<Link>,
}

#[derive(Clone)]
pub(crate) enum Keys {
    File(KeySet),
    Url(Box<Remote>),
    /// No signature is valid.
    Unreadable,
}

/// The settings that a peer and an ingress's upstream have in common.
#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub(super) key: &'a Key,
    pub(super) url: (&'static str, &'a Url),
    pub(super) reach: ConnectSettings<'a>,
    pub(super) client_cert: (Option<&'a Path>, Option<SecretSource<'a>>),
    pub(super) names: Names<'a>,
    pub(super) aliases: &'a [Url],
    pub(super) http_version: HttpVersion,
    pub(super) max_connections: usize,
    pub(super) credentials: &'a [file::Credentials],
    pub(super) oauth: Option<&'a file::OAuth>,
    pub(super) forward_authorization: bool,
}

/// Builds [`Settings`] from a section, since two sections spell them alike.
macro_rules! settings {
    ($section:ident . $url:ident, $key:expr) => {
        link::Settings {
            key: $key,
            url: (stringify!($url), &$section.$url),
            reach: link::ConnectSettings {
                ca_file: $section.ca_file.as_deref(),
                allow_plaintext: $section.allow_plaintext,
                timeouts: link::Timeouts {
                    connect: $section.connect_timeout.0,
                    response: $section.response_timeout.0,
                    stream_idle: $section.stream_idle_timeout.0,
                    pool_idle: $section.pool_idle_timeout.0,
                    fetch: $section.fetch_timeout.0,
                    ping: Some($section.ping_interval.0).filter(|interval| !interval.is_zero()),
                },
                proxy: super::connect_options::proxy_keys!($section, $key),
            },
            client_cert: (
                $section.client_cert_file.as_deref(),
                super::loader::secret_source!($section, client_key_file, client_key_env).given(),
            ),
            names: super::connect_options::Names {
                connect_to: $section.connect_to.as_deref(),
                server_name: $section.server_name.as_deref(),
                host_header: $section.host_header.as_deref(),
            },
            aliases: &$section.aliases,
            http_version: $section.http_version,
            max_connections: $section.max_connections.get() as usize,
            credentials: &$section.credentials.0,
            oauth: $section.oauth.as_ref(),
            forward_authorization: $section.forward_authorization,
        }
    };
}
pub(super) use settings;

impl Settings<'_> {
    pub(super) fn check_or_close(&self, loader: &mut Loader) -> Result<Link> {
        let link = loader.tolerate(|loader| self.check(loader))?;
        // Its aliases still lead to it, and so to a refusal.
        Ok(link.unwrap_or_else(|| Link {
            aliases: self.aliases.to_vec(),
            ..Link::closed(self.url.1, self.reach.timeouts)
        }))
    }

    pub(super) fn check(&self, loader: &mut Loader) -> Result<Link> {
        let (name, url) = self.url;
        // The loopback that allows plaintext is the address that is connected to.
        let is_near = |address: &str| {
            format!("http://{}", address.trim())
                .parse()
                .is_ok_and(|address: Url| address.is_loopback())
        };
        let is_safe =
            url.secure || self.reach.allow_plaintext || self.names.connect_to.is_none_or(is_near);
        let mut link = self.reach.link(url, self.key, name, loader)?;
        let fix = "only an https:// URL has a certificate; remove it";
        loader.require(
            url.secure || self.names.server_name.is_none(),
            &self.key.at("server_name"),
            fix,
        );
        link.connect_options = link
            .connect_options
            .with_names(self.names, self.key, loader)?;
        loader.require(is_safe, &self.key.at("connect_to"), PLAINTEXT_FIX);
        let have_no_query = self.aliases.iter().all(|alias| alias.query().is_none());
        loader.require(
            have_no_query,
            &self.key.at("aliases"),
            "an alias has no query; remove it",
        );
        let credentials = self.credentials(loader)?;
        // Last, since a check without secrets ends here.
        self.add_client_cert(&mut link, loader)?;
        Ok(Link {
            aliases: self.aliases.to_vec(),
            http_version: self.http_version,
            max_connections: self.max_connections,
            credentials,
            forward_authorization: self.forward_authorization,
            ..link
        })
    }

    fn add_client_cert(&self, link: &mut Link, loader: &mut Loader) -> Result<()> {
        match (self.client_cert, &link.tls) {
            ((None, None), _) => {}
            ((Some(cert), Some(private)), Some(_)) => {
                let roots = roots(self.reach.ca_file, self.key, loader)?;
                let chain = loader.read(&self.key.at("client_cert_file"), cert, parse_chain)?;
                link.client_validity = Validity::of_chain(&chain);
                let config = loader.read_secret(self.key, private, |bytes| {
                    client(roots)?
                        .with_client_auth_cert(chain, parse_key(bytes)?)
                        .map_err(key_mismatch)
                })?;
                link.tls = Some(Arc::new(config));
                // A key goes with one certificate.
                link.tls_files
                    .push(loader.fingerprint(&self.key.at("client_cert_file"), cert));
            }
            ((cert, _), _) => {
                return Err(loader.error(
                    &self.key.at(if cert.is_some() {
                        "client_cert_file"
                    } else {
                        "client_key_file"
                    }),
                    "give both `client_cert_file` and `client_key_file`, and an https:// URL",
                ));
            }
        }
        Ok(())
    }

    fn credentials(&self, loader: &mut Loader) -> Result<Credentials> {
        let headers = header_credentials(self.credentials, self.oauth.is_some(), self.key, loader)?;
        let oauth = self.oauth.map(|oauth| self.check_oauth(oauth, loader));
        Ok(Credentials {
            headers,
            oauth: oauth.transpose()?.map(Box::new),
        })
    }

    fn check_oauth(&self, oauth: &file::OAuth, loader: &mut Loader) -> Result<OAuth> {
        let key = self.key.at("oauth");
        let reach = ConnectSettings {
            ca_file: oauth.ca_file.as_deref(),
            ..self.reach
        };
        Ok(OAuth {
            link: reach.link(&oauth.token_url, &key, "token_url", loader)?,
            client_id: oauth.client_id.clone(),
            client_secret: loader.secret(
                &key,
                secret_source!(oauth, client_secret_file, client_secret_env),
            )?,
            scopes: oauth.scopes.clone(),
            audience: oauth.audience.clone(),
            resource: oauth.resource.clone(),
            auth_method: oauth.auth_method,
        })
    }
}

/// What any connection needs, with or without an identity.
#[derive(Clone, Copy)]
pub(super) struct ConnectSettings<'a> {
    pub(super) ca_file: Option<&'a Path>,
    pub(super) allow_plaintext: bool,
    pub(super) timeouts: Timeouts,
    pub(super) proxy: ProxyKeys<'a>,
}

impl ConnectSettings<'_> {
    /// Reads `keys` in `section`. `own` is the peer's URL.
    pub(super) fn keys(
        &self,
        text: &str,
        own: Option<&Url>,
        section: &Key,
        loader: &mut Loader,
    ) -> Result<Keys> {
        if loader.is_stand_in(section) {
            return Ok(Keys::Unreadable);
        }
        match self.remote(text, own, section, "keys", loader)? {
            Some(remote) => Ok(Keys::Url(Box::new(remote))),
            None => {
                let set = loader.tolerate(|loader| {
                    loader.read(&section.at("keys"), Path::new(text), KeySet::parse)
                })?;
                Ok(set.map_or(Keys::Unreadable, Keys::File))
            }
        }
    }

    /// Reads a setting that is a URL or a file. A file gives `None`.
    pub(super) fn remote(
        &self,
        text: &str,
        own: Option<&Url>,
        section: &Key,
        name: &str,
        loader: &mut Loader,
    ) -> Result<Option<Remote>> {
        if !text.contains("://") {
            return Ok(None);
        }
        let url: Url = text
            .parse()
            .map_err(|error| loader.error(&section.at(name), error))?;
        let elsewhere = if own.is_some_and(|own| own.same_origin(&url)) {
            None
        } else {
            let link = loader.tolerate(|loader| self.link(&url, section, name, loader))?;
            Some(link.unwrap_or_else(|| Link::closed(&url, self.timeouts)))
        };
        Ok(Some(Remote { url, elsewhere }))
    }

    pub(super) fn link(
        &self,
        url: &Url,
        section: &Key,
        name: &str,
        loader: &mut Loader,
    ) -> Result<Link> {
        loader.require(
            url.secure || url.is_loopback() || self.allow_plaintext,
            &section.at(name),
            PLAINTEXT_FIX,
        );
        let tls = if url.secure {
            Some(Arc::new(
                client(roots(self.ca_file, section, loader)?)?.with_no_client_auth(),
            ))
        } else {
            None
        };
        let connect_options = ConnectOptions {
            proxy: self.proxy.for_url(url, loader)?,
            ..ConnectOptions::default()
        };
        let tls_files = vec![
            self.ca_file
                .and_then(|path| loader.fingerprint(&section.at("ca_file"), path)),
        ];
        Ok(Link {
            tls,
            tls_files,
            connect_options,
            ..Link::plain(url.clone(), self.timeouts)
        })
    }
}

impl Link {
    pub(super) fn plain(url: Url, timeouts: Timeouts) -> Self {
        Self {
            url,
            aliases: Vec::new(),
            tls: None,
            tls_files: Vec::new(),
            client_validity: None,
            connect_options: ConnectOptions::default(),
            http_version: HttpVersion::Auto,
            timeouts,
            max_connections: 64,
            credentials: Credentials::default(),
            forward_authorization: true,
            is_closed: false,
        }
    }

    pub(super) fn closed(url: &Url, timeouts: Timeouts) -> Self {
        Self {
            is_closed: true,
            ..Self::plain(url.clone(), timeouts)
        }
    }

    /// Where its connections end, with the port.
    pub(crate) fn target(&self) -> Authority {
        let of_url = || {
            format!("{}:{}", self.url.authority.host(), self.url.port())
                .parse()
                .ok()
        };
        self.connect_options
            .connect_to
            .clone()
            .or_else(of_url)
            .unwrap_or_else(|| self.url.authority.clone())
    }

    /// Its URL and its aliases.
    pub(crate) fn base_urls(&self) -> impl Iterator<Item = &Url> {
        std::iter::once(&self.url).chain(&self.aliases)
    }

    /// What is connected to, for a message.
    pub(crate) fn first_hop(&self) -> String {
        self.connect_options.proxy.as_ref().map_or_else(
            || self.target().to_string(),
            |proxy| format!("the proxy {}", proxy.address),
        )
    }

    pub(crate) fn host(&self) -> &Authority {
        self.connect_options
            .host_header
            .as_ref()
            .unwrap_or(&self.url.authority)
    }

    /// Whether a connection that was made for one would do for the other.
    pub(crate) fn connects_like(&self, other: &Self) -> bool {
        self.url.same_origin(&other.url)
            && (
                &self.tls_files,
                &self.connect_options,
                self.http_version,
                self.timeouts,
            ) == (
                &other.tls_files,
                &other.connect_options,
                other.http_version,
                other.timeouts,
            )
    }

    /// To a listener of our own, for the commands.
    pub(crate) fn local(address: SocketAddr, timeout: Duration) -> Result<Self> {
        Self::bare(
            format!("http://{address}")
                .parse()
                .map_err(anyhow::Error::msg)?,
            timeout,
        )
    }

    /// For a command that has no config.
    pub(crate) fn bare(url: Url, timeout: Duration) -> Result<Self> {
        let connect = Duration::from_secs(5);
        let timeouts = Timeouts {
            connect,
            response: timeout,
            stream_idle: timeout,
            pool_idle: connect,
            fetch: timeout,
            ping: None,
        };
        let roots = url
            .secure
            .then(|| roots(None, &Key::default(), &mut Loader::default()))
            .transpose()?;
        let tls = roots
            .map(client)
            .transpose()?
            .map(|builder| Arc::new(builder.with_no_client_auth()));
        Ok(Self {
            tls,
            ..Self::plain(url, timeouts)
        })
    }
}
