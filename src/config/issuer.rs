//! An issuer of agents' tokens, checked.

use std::{path::Path, time::Duration};

use anyhow::Result;

use super::{
    Key, Keys, Link, Loader, Remote, Timeouts, connect_options::proxy_keys,
    credentials::header_credentials, file, link::ConnectSettings,
};
use crate::wire::{
    keys::{KeySet, KeysOf},
    names::Org,
    url::Url,
    workload::{Expected, is_trust_domain},
};

const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const TIMEOUTS: Timeouts = Timeouts {
    connect: Duration::from_secs(5),
    response: Duration::from_secs(10),
    stream_idle: Duration::from_secs(10),
    pool_idle: Duration::from_millis(1500),
    fetch: Duration::from_secs(10),
    ping: None,
};

pub(crate) struct Issuer {
    pub(crate) name: Org,
    pub(crate) expected: Expected,
    /// A URL has a link of its own.
    pub(crate) keys: Keys,
    /// That URL is the discovery document's.
    pub(crate) is_discovered: bool,
    allow_plaintext: bool,
}

impl Issuer {
    pub(super) fn check(name: &Org, written: &file::Issuer, loader: &mut Loader) -> Result<Self> {
        let key = Key::default().at("egress").at("issuers").at(name);
        let [issuers, audiences] = [("issuer", &written.issuer), ("audience", &written.audience)]
            .map(|(setting, values)| {
                let values = Vec::from_iter(values.0.iter().map(|value| value.trim().to_owned()));
                loader.require(
                    !values.is_empty() && !values.contains(&String::new()),
                    &key.at(setting),
                    "it is empty; write what the tokens have",
                );
                values
            });
        let url = match (&written.keys, issuers.first()) {
            (Some(text), _) if text.contains("://") => Some(
                text.parse()
                    .map_err(|error| loader.error(&key.at("keys"), error))?,
            ),
            (Some(_), _) | (_, None) => None,
            (None, Some(issuer)) => {
                let kind = if is_trust_domain(issuer) {
                    "a trust domain"
                } else {
                    "an issuer that is no URL"
                };
                let fix =
                    format!("{kind} has no discovery document; add `keys`, as a file or a URL");
                Some(
                    issuer
                        .parse::<Url>()
                        .map_err(|_| loader.error(&key.at("issuer"), fix))?
                        .join(DISCOVERY_PATH),
                )
            }
        };
        let keys = match (url, &written.keys) {
            (Some(url), _) => Some(Keys::Url(Box::new(remote(url, written, &key, loader)?))),
            (None, Some(path)) => {
                let parse = |bytes: &[u8]| KeySet::parse_as(bytes, KeysOf::Issuer);
                loader
                    .tolerate(|loader| loader.read(&key.at("keys"), Path::new(path), parse))?
                    .map(Keys::File)
            }
            (None, None) => None,
        };
        Ok(Self {
            name: name.clone(),
            expected: Expected { issuers, audiences },
            keys: keys.unwrap_or(Keys::Unreadable),
            is_discovered: written.keys.is_none(),
            allow_plaintext: written.allow_plaintext,
        })
    }

    /// The JWKS that its discovery document names. Credentials go only to the document's own origin.
    pub(crate) fn discovered(&self, url: Url) -> Result<Remote> {
        let Keys::Url(document) = &self.keys else {
            anyhow::bail!("it has no discovery document");
        };
        let is_safe = url.secure == document.url.secure
            && (url.secure || url.is_loopback() || self.allow_plaintext);
        anyhow::ensure!(
            is_safe,
            "its jwks_uri is at {url}, which is not reached as the document is; set `keys`"
        );
        let link = |own: &Link| Link {
            url: url.origin(),
            credentials: if own.url.same_origin(&url) {
                own.credentials.clone()
            } else {
                Default::default()
            },
            ..own.clone()
        };
        Ok(Remote {
            elsewhere: document.elsewhere.as_ref().map(link),
            url,
        })
    }
}

fn remote(url: Url, written: &file::Issuer, key: &Key, loader: &mut Loader) -> Result<Remote> {
    let reach = ConnectSettings {
        ca_file: written.ca_file.as_deref(),
        allow_plaintext: written.allow_plaintext,
        timeouts: TIMEOUTS,
        proxy: proxy_keys!(written, key),
    };
    let link = loader.tolerate(|loader| {
        let mut link = reach.link(
            &url.origin(),
            key,
            if written.keys.is_some() {
                "keys"
            } else {
                "issuer"
            },
            loader,
        )?;
        link.credentials.headers = header_credentials(&written.credentials.0, false, key, loader)?;
        Ok(link)
    })?;
    Ok(Remote {
        elsewhere: Some(link.unwrap_or_else(|| Link::closed(&url, TIMEOUTS))),
        url,
    })
}
