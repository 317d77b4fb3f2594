//! The sections that `init` writes for one peer.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use toml_edit::Array;

use super::{
    Args,
    discovery::Discovered,
    probe::{Found, probe},
    route,
};
use crate::{
    cli::{
        output::{say, warn},
        section::Section,
    },
    config::{
        file::{Protocol, Trust},
        variables,
    },
    discovery::Login,
    wire::{CARD_PATHS, KEYS_PATH, names::Org, url::Url},
};

/// A URL as it was typed, with any `${NAME}` still in it.
#[derive(Clone)]
pub(super) struct TypedUrl {
    base: String,
    /// With its question mark.
    query: String,
    pub(super) filled: Url,
    unset: Option<String>,
}

impl TypedUrl {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (base, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        // The URL of a card is that of its agent.
        let base = CARD_PATHS
            .iter()
            .find_map(|card| base.strip_suffix(card))
            .unwrap_or(base);
        let filled = variables::fill(&format!("{base}{query}"), "unset")?;
        let url = super::parse_url(&filled.text).map_err(|error| match &filled.unset {
            Some(name) => format!("the environment variable {name} is not set"),
            None => error,
        })?;
        Ok(Self {
            base: base.to_owned(),
            query: query.to_owned(),
            filled: url,
            unset: filled.unset,
        })
    }

    /// Its origin and its path. None if a variable stands for more than one of them, or for a part of the path.
    fn split(&self) -> Option<(&str, &str)> {
        let path = self.filled.path();
        let origin = self
            .base
            .strip_suffix(path)
            .filter(|origin| origin.contains("://"));
        origin.map(|origin| (origin, path))
    }
}

pub(super) struct Peer {
    pub(super) name: Org,
    pub(super) trust: Trust,
    /// Where an agent calls it, below `/NAME`.
    pub(super) client_path: String,
    base: String,
    query: String,
    protocol: Protocol,
    route_path: String,
    endpoints: BTreeSet<String>,
    aliases: BTreeSet<String>,
    card_path: Option<String>,
}

impl Peer {
    /// What is written when nothing is known of it.
    pub(super) fn assumed(name: Org, url: &TypedUrl, args: &Args) -> Self {
        let is_mcp = url.filled.base_path().ends_with("/mcp");
        let mut peer = Self {
            name,
            trust: args.trust.unwrap_or_default(),
            client_path: String::new(),
            base: url.base.clone(),
            query: url.query.clone(),
            protocol: args.protocol.unwrap_or(if is_mcp {
                Protocol::Mcp
            } else {
                Protocol::Http
            }),
            route_path: "/".to_owned(),
            endpoints: BTreeSet::new(),
            aliases: BTreeSet::new(),
            card_path: None,
        };
        if peer.trust == Trust::Published && peer.protocol == Protocol::Http {
            peer.protocol = Protocol::Mcp;
        }
        if peer.protocol == Protocol::Mcp {
            let is_endpoint =
                is_mcp || (peer.trust != Trust::Negotiated && !url.filled.base_path().is_empty());
            peer.speak_mcp_at(url, if is_endpoint { "" } else { "/mcp" });
        }
        peer
    }

    pub(super) async fn find_out(
        name: Org,
        url: &TypedUrl,
        login: &Login,
        args: &Args,
    ) -> Result<Self> {
        let mut peer = Self::assumed(name, url, args);
        let found = match &url.unset {
            _ if args.trust == Some(Trust::Negotiated) => return Ok(peer),
            Some(variable) => {
                Found::Unreachable(format!("the environment variable {variable} is not set"))
            }
            None => {
                probe(
                    &url.filled,
                    login,
                    args.protocol,
                    args.trust != Some(Trust::Published),
                )
                .await
            }
        };
        let (name, origin) = (peer.name.clone(), &url.filled);
        let (what, trust) = match found {
            Found::Fence(base) => {
                peer.behind_fence_at(url, &base);
                ("has a fence", Trust::Negotiated)
            }
            Found::Mcp(path) => {
                let below = path
                    .strip_prefix(url.filled.base_path())
                    .filter(|_| path != url.filled.path());
                peer.speak_mcp_at(url, below.unwrap_or_default());
                ("is an MCP server", Trust::Published)
            }
            Found::A2a(agent, card_path) => {
                peer.speak_a2a(url, agent, &card_path)?;
                ("is an A2A agent", Trust::Published)
            }
            Found::Unreachable(cause) => {
                let trust = peer.trust.word();
                warn(format_args!(
                    "warning: {name} cannot be asked at {origin} ({cause}), so it is written as {trust}"
                ));
                return Ok(peer);
            }
            _ if url.filled.base_path().ends_with("/sse") && args.protocol.is_none() => {
                bail!(
                    "{name} seems to speak MCP's deprecated HTTP+SSE transport, which cannot be gated; give its Streamable HTTP URL, which often ends in /mcp"
                )
            }
            Found::WantsLogin if args.trust.is_none() && args.protocol != Some(Protocol::Http) => {
                bail!(
                    "{name} wants a credential before it shows what it speaks, so nothing was written; add --header \"Authorization: Bearer TOKEN\", \
                 or --trust pinned for a plain HTTP service; `credentials` in the config then lets the egress hold one"
                )
            }
            Found::WantsLogin | Found::Http
                if args.trust == Some(Trust::Published) || args.protocol.is_some() =>
            {
                ("shows no tools and no card", Trust::Pinned)
            }
            Found::WantsLogin | Found::Http => {
                (peer.base, peer.protocol) = (url.base.clone(), Protocol::Http);
                (peer.route_path, peer.client_path) = ("/".to_owned(), String::new());
                ("is a plain HTTP service", Trust::Pinned)
            }
        };
        peer.trust = args.trust.unwrap_or(trust);
        say(format_args!(
            "{name} {what}, and is written as {}.",
            peer.trust.word()
        ))?;
        Ok(peer)
    }

    /// `below` is the endpoint's path under `url`. Only a final `/mcp` becomes the route, since any other part may be a key.
    fn speak_mcp_at(&mut self, url: &TypedUrl, below: &str) {
        let whole = if below.is_empty() {
            url.base.clone()
        } else {
            url.base.trim_end_matches('/').to_owned() + below
        };
        let split = ["/mcp", "/mcp/"].into_iter().find_map(|path| {
            Some((
                whole
                    .strip_suffix(path)
                    .filter(|base| !base.ends_with('/'))?,
                path,
            ))
        });
        let (base, path) = split.unwrap_or((&whole, "/"));
        let has_slash = url.filled.path().ends_with('/');
        self.client_path = if path != "/" || has_slash {
            path.to_owned()
        } else {
            String::new()
        };
        (self.base, self.route_path, self.protocol) =
            (base.to_owned(), path.to_owned(), Protocol::Mcp);
    }

    fn behind_fence_at(&mut self, url: &TypedUrl, base: &Url) {
        match url
            .split()
            .filter(|_| base.base_path() != url.filled.base_path())
        {
            Some((origin, path)) => {
                (self.base, self.client_path) = (origin.to_owned(), path.to_owned());
                self.route_path = if self.protocol == Protocol::Mcp {
                    path
                } else {
                    "/"
                }
                .to_owned();
            }
            None if self.protocol == Protocol::Mcp
                && base.base_path() == url.filled.base_path() =>
            {
                self.base = url.base.clone();
                (self.route_path, self.client_path) = ("/mcp".to_owned(), "/mcp".to_owned());
            }
            None => {}
        }
    }

    fn speak_a2a(&mut self, url: &TypedUrl, agent: Discovered, card_path: &str) -> Result<()> {
        self.base = url.base.clone();
        if agent.upstream.base_path() != url.filled.base_path() {
            let Some((origin, _)) = url.split() else {
                bail!(
                    "the card of {} names URLs that are not under the one given; give the base URL of them all",
                    self.name
                );
            };
            self.base = origin.to_owned();
        }
        ensure!(
            !agent.endpoints.is_empty(),
            "{} speaks only gRPC; write its peer by hand, with a route for its service",
            self.name
        );
        let card = card_path
            .strip_prefix(agent.upstream.base_path())
            .filter(|card| !CARD_PATHS.contains(card));
        let folder =
            card.and_then(|card| CARD_PATHS.iter().find_map(|name| card.strip_suffix(name)));
        (self.card_path, self.client_path) = (
            card.map(str::to_owned),
            folder.unwrap_or_default().to_owned(),
        );
        (self.protocol, self.route_path) = (Protocol::A2a, "/".to_owned());
        (self.endpoints, self.aliases) = (agent.endpoints, agent.aliases);
        Ok(())
    }

    pub(super) fn sections(&self, args: &Args) -> [String; 2] {
        let (name, mut peer) = (&*self.name, Section::default());
        // An MCP server's own URL keeps its final slash.
        let is_endpoint = self.protocol == Protocol::Mcp && self.route_path == "/";
        let base = if is_endpoint {
            &self.base
        } else {
            self.base.trim_end_matches('/')
        };
        peer.set("url", format!("{base}{}", self.query));
        match self.trust {
            Trust::Negotiated => peer
                .set("keys", format!("{}{KEYS_PATH}", base.trim_end_matches('/')))
                .note("or a JWKS file")
                .comment(r#"require = { data_residency = ["eu"], retention_days = { max = 30 } }"#),
            Trust::Directory => peer.set("trust", "directory").comment(
                r#"directory = "directory.json"  # a file or URL; default: the well-known path under `url`"#,
            ),
            Trust::Published => peer.set("trust", "published").note("a call leaves while its definition agrees with the lock file"),
            Trust::Pinned => peer.set("trust", "pinned").note("the routes below are all that it grants"),
        };
        if !self.aliases.is_empty() {
            peer.set("aliases", Array::from_iter(&self.aliases))
                .note("what its card calls it; remove any that is another server");
        }
        if self.trust != Trust::Negotiated {
            peer.comment(r#"credentials = { prefix = "Bearer ", env = "TOKEN" }  # left out: agents send their own"#);
        }
        let peer = peer
            .comment(&format!(r#"ca_file = "{name}-ca.pem"  # for a private CA"#))
            .comment(r#"wait = "2s"  # how long a request may wait at the gates"#)
            .comment("enforce = false  # only observe, while rolling out")
            .to_table(&["egress", "peers", name]);
        // No ordinary client names one, and such a peer has no directory that would.
        let default = match (self.trust, self.protocol) {
            (Trust::Pinned, Protocol::Http) => Some("work"),
            (Trust::Pinned | Trust::Published, Protocol::A2a) => Some("message"),
            _ => None,
        };
        let capability = args.capability.clone().or_else(|| default?.parse().ok());
        let mut route = route(
            capability.as_ref(),
            &self.route_path,
            self.protocol,
            &self.endpoints,
        );
        if let Some(path) = &self.card_path {
            route.set("card_path", path);
        }
        if self.protocol == Protocol::Http {
            route
                .set("follow", true)
                .note("report acknowledged work that stalls or is lost");
        }
        [peer, route.to_element(&["egress", "peers", name, "routes"])]
    }
}
