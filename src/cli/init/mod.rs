mod ingress;
mod offering;

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, ensure};

use super::{keygen, say};
use crate::{
    config::file::{Protocol, Trust},
    store::files::create_public,
    wire::{
        KEYS_PATH,
        names::{Capability, Org},
        url::Url,
    },
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// This organisation's name, as its peers know it
    #[arg(long, value_name = "NAME", default_value = "my-org")]
    org: Org,
    /// A peer to call. May be given more than once
    #[arg(long, value_name = "NAME=URL", value_parser = parse_peer)]
    peer: Vec<(Org, Url)>,
    /// What the peers offer
    #[arg(long, value_enum, default_value_t)]
    trust: Trust,
    /// Write an ingress. Unless capabilities are given, it proposes those in the upstream's agent card or list of tools
    #[arg(long, requires = "upstream")]
    ingress: bool,
    /// The application behind the ingress
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    upstream: Option<Url>,
    /// An organisation that may call the ingress, with its JWKS file or URL. May be given more than once
    #[arg(long, value_name = "NAME=KEYS", value_parser = parse_caller, requires = "upstream")]
    caller: Vec<(Org, String)>,
    /// The capability of each route
    #[arg(long, value_name = "NAME", value_parser = Capability::of_name)]
    capability: Option<Capability>,
    /// What each route speaks. Default: what the upstream is found to speak, or else http
    #[arg(long, value_enum)]
    protocol: Option<Protocol>,
}

fn parse_caller(text: &str) -> Result<(Org, String), String> {
    let (name, keys) = text
        .split_once('=')
        .ok_or("write it as org-a=org-a.jwks.json")?;
    Ok((name.parse()?, keys.to_owned()))
}

fn parse_peer(text: &str) -> Result<(Org, Url), String> {
    let (name, url) = text
        .split_once('=')
        .ok_or("write it as org-b=https://agents.org-b.example")?;
    Ok((name.parse()?, parse_url(url)?))
}

fn parse_url(text: &str) -> Result<Url, String> {
    let url: Url = text.parse()?;
    if url.target.contains('?') {
        return Err("a base URL has no query; remove it".to_owned());
    }
    if !url.secure && !url.is_loopback() {
        return Err(
            "http:// is only for loopback; use https://, and set allow_plaintext in the file afterwards if you must"
                .to_owned(),
        );
    }
    Ok(url)
}

pub(super) async fn run(path: &Path, args: &Args) -> Result<()> {
    ensure!(
        !path.exists(),
        "{} exists already, and nothing is overwritten; name another file with --config",
        path.display()
    );
    for (index, (name, _)) in args.peer.iter().enumerate() {
        ensure!(
            args.peer[..index]
                .iter()
                .all(|(earlier, _)| earlier != name),
            "the peer {name} is given twice"
        );
    }
    for (index, (name, _)) in args.caller.iter().enumerate() {
        ensure!(
            args.caller[..index]
                .iter()
                .all(|(earlier, _)| earlier != name),
            "the caller {name} is given twice"
        );
    }
    let ingress = ingress::section(path, args).await?;
    let key = path.with_file_name(&*args.org);
    if !key.with_added_extension("key").exists() {
        let [private, public] = keygen::write(&key)?;
        say(format_args!(
            "Wrote {} (keep it secret) and {} (give it to your peers).",
            private.display(),
            public.display()
        ))?;
    }
    let mut text = include_str!("main.toml").replace("{org}", &args.org);
    let wants_egress = args.upstream.is_none() || !args.peer.is_empty();
    if wants_egress {
        text += concat!("\n", include_str!("egress.toml"));
    }
    for (name, url) in &args.peer {
        text += &peer(name, &url.with_path(), &endpoints_of(url, args).await, args);
    }
    if wants_egress && args.peer.is_empty() {
        let example = peer(
            "org-b",
            "https://agents.org-b.example",
            &BTreeSet::new(),
            args,
        );
        text.extend(example.lines().map(|line| {
            if line.is_empty() {
                "\n".to_owned()
            } else {
                format!("# {line}\n")
            }
        }));
    }
    text.extend(ingress);
    create_public(path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    let first = match &args.upstream {
        None if args.peer.is_empty() => "add a peer to it, ",
        Some(_) if args.caller.is_empty() => "add a caller to it, ",
        _ => "",
    };
    let config = if path == Path::new("epochgate.toml") {
        String::new()
    } else {
        format!(" --config {}", path.display())
    };
    say(format_args!(
        "Wrote {}. Next: {first}`epochgate check --connect{config}`, and then `epochgate run{config}`.",
        path.display()
    ))?;
    args.upstream.iter().try_for_each(|_| {
        say(format_args!(
            "`epochgate invite{config}` prints what your callers need."
        ))
    })
}

/// Those in a peer's agent card, if it has one that a stranger may read. A fence shows its card only to callers.
async fn endpoints_of(url: &Url, args: &Args) -> BTreeSet<String> {
    if args.protocol != Some(Protocol::A2a) || args.trust == Trust::Negotiated {
        return BTreeSet::new();
    }
    match offering::discover(url, args.protocol).await {
        Ok(offering) if offering.upstream.base_path() == url.base_path() => offering.endpoints,
        _ => BTreeSet::new(),
    }
}

fn peer(name: &str, url: &str, endpoints: &BTreeSet<String>, args: &Args) -> String {
    let offers = match args.trust {
        Trust::Negotiated => format!("keys = {}  # or a JWKS file\n# require = {{ data_residency = [\"eu\"], retention_days = {{ max = 30 }} }}", quoted(&format!("{url}{KEYS_PATH}"))),
        Trust::Directory => "trust = \"directory\"\n# directory = \"directory.json\"  # a file or URL; default: the well-known path under `url`".to_owned(),
        Trust::Pinned => "trust = \"pinned\"  # the routes below are all that it grants".to_owned(),
    };
    include_str!("peer.toml")
        .replace("{key}", &key(name))
        .replace(
            "{route}",
            &route(args.capability.as_ref(), None, endpoints, args),
        )
        .replace("{name}", name)
        .replace("{offers}", &offers)
        .replace("{url}", &quoted(url))
}

fn route(
    capability: Option<&Capability>,
    path: Option<&str>,
    endpoints: &BTreeSet<String>,
    args: &Args,
) -> String {
    let capability = match capability {
        Some(name) => format!("capability = {}", quoted(&name.spelled())),
        None => {
            "# capability = \"summarize.document\"  # left out: the request names it".to_owned()
        }
    };
    let (usual_path, protocol) = match args.protocol.unwrap_or_default() {
        Protocol::Http => {
            ("/", "# protocol = \"a2a\"  # or \"mcp\", with `path` where the server speaks it".to_owned())
        }
        Protocol::A2a if endpoints.is_empty() => (
            "/",
            "protocol = \"a2a\"\n# endpoints = [\"/a2a\"]  # where the server speaks it, if not at `path`".to_owned(),
        ),
        Protocol::A2a => (
            "/",
            format!("protocol = \"a2a\"\nendpoints = {}  # from its card", quoted_list(endpoints.iter().cloned())),
        ),
        Protocol::Mcp => ("/mcp", "protocol = \"mcp\"".to_owned()),
    };
    let path = quoted(path.unwrap_or(usual_path));
    format!(
        "path = {path}  # a prefix of whole segments; the longest wins\n{capability}\n{protocol}"
    )
}

/// A dot in a bare key would start a nested table.
pub(super) fn key(name: &str) -> String {
    if name.contains('.') {
        quoted(name)
    } else {
        name.to_owned()
    }
}

pub(super) fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

pub(super) fn quoted_list(items: impl IntoIterator<Item = String>) -> String {
    format!(
        "[{}]",
        items
            .into_iter()
            .map(|item| quoted(&item))
            .collect::<Vec<_>>()
            .join(", ")
    )
}
