mod discovery;
mod existing;
mod ingress;
mod peer;
mod probe;

use std::{collections::BTreeSet, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use peer::{Peer, TypedUrl};
use toml_edit::Array;

use super::{
    keygen,
    output::{say, warn},
    review::{self, Headers, PeerReview},
    section::{Section, commented_out},
};
use crate::{
    config::{
        self, Config,
        file::{Protocol, Trust},
    },
    discovery::Login,
    store::files::create_public,
    wire::{
        names::{Capability, Org},
        text::{printable, printable_line},
        url::Url,
    },
};

const CA_NAME: &str = "agents-ca";

#[derive(clap::Args)]
pub(super) struct Args {
    /// This organisation's name, as its peers know it
    #[arg(long, value_name = "NAME", default_value = "my-org")]
    org: Org,
    /// A peer to call, which is asked what it speaks. May be given more than once
    #[arg(long, value_name = "NAME=URL")]
    peer: Vec<String>,
    /// What the peers offer. Default: what each is found to offer
    #[arg(long, value_enum)]
    trust: Option<Trust>,
    #[command(flatten)]
    headers: Headers,
    /// Make a CA, so that agents can use the egress as their proxy and call the peers' real URLs
    #[arg(long)]
    intercept: bool,
    /// Write an ingress. Unless capabilities are given, it proposes those in the upstream's agent card or list of tools
    #[arg(long, requires = "upstream")]
    ingress: bool,
    /// The application behind the ingress
    #[arg(long, value_name = "URL", value_parser = parse_upstream)]
    upstream: Option<Url>,
    /// An organisation that may call the ingress, with its JWKS file or URL. May be given more than once
    #[arg(long, value_name = "NAME=KEYS", value_parser = parse_caller, requires = "upstream")]
    caller: Vec<(Org, String)>,
    /// The capability of each route
    #[arg(long, value_name = "NAME", value_parser = Capability::of_name)]
    capability: Option<Capability>,
    /// What each route speaks. Default: what the server is found to speak, or else http
    #[arg(long, value_enum)]
    protocol: Option<Protocol>,
}

fn parse_caller(text: &str) -> Result<(Org, String), String> {
    let (name, keys) = text
        .split_once('=')
        .ok_or("write it as org-a=org-a.jwks.json")?;
    Ok((name.parse()?, keys.to_owned()))
}

/// Not through clap, whose error would show a key in the URL.
fn parse_peer(text: &str) -> Result<(Org, TypedUrl)> {
    let parsed = text.split_once('=').filter(|(name, _)| !name.contains('/'));
    let (name, url) = parsed.context("write --peer as org-b=https://agents.org-b.example")?;
    let name: Org = name.parse().map_err(anyhow::Error::msg)?;
    let url = TypedUrl::parse(url)
        .map_err(anyhow::Error::msg)
        .with_context(|| format!("the URL of {name}"))?;
    Ok((name, url))
}

fn parse_upstream(text: &str) -> Result<Url, String> {
    let url = parse_url(text)?;
    match url.query() {
        Some(_) => Err("leave the query out here, and add it in the file afterwards".to_owned()),
        None => Ok(url),
    }
}

fn parse_url(text: &str) -> Result<Url, String> {
    let url: Url = text.parse()?;
    if !url.secure && !url.is_loopback() {
        return Err(
            "http:// is only for loopback; use https://, and set allow_plaintext in the file afterwards if you must"
                .to_owned(),
        );
    }
    Ok(url)
}

pub(super) async fn run(path: &Path, args: &Args) -> Result<()> {
    let given: Vec<_> = args
        .peer
        .iter()
        .map(|peer| parse_peer(peer))
        .collect::<Result<_>>()?;
    let is_new = !path.exists();
    ensure!(
        is_new || (!given.is_empty() && args.upstream.is_none() && !args.intercept),
        "{} exists already, and nothing is overwritten; add to it with --peer alone, or name another file with --config",
        path.display()
    );
    check_unique("peer", &given)?;
    check_unique("caller", &args.caller)?;
    let login = args.headers.login()?;
    ensure!(
        given.len() == 1 || login.headers.is_empty(),
        "give --header with one --peer, so that no other gets it"
    );
    let existing = (!is_new).then(|| review::load(path)).transpose()?;
    let mut peers = Vec::new();
    for (name, url) in given {
        if let Some(config) = &existing {
            // A second try, as with the credential that the first one asked for.
            if let Some(peer) = existing::unapproved(config, &name, &url.filled, args)? {
                return approve_all(config, path, peer, &login).await;
            }
        }
        peers.push(Peer::find_out(name, &url, &login, args).await?);
    }
    match &existing {
        Some(config) => existing::add(path, config, &peers, args)?,
        None => create(path, &peers, args).await?,
    }
    if !peers.is_empty() {
        match review::load(path) {
            Ok(config) => finish(&config, path, &peers, &login).await?,
            Err(error) => warn(format_args!("warning: {}", printable_line(error))),
        }
    }
    say_next_steps(path, args)
}

async fn create(path: &Path, peers: &[Peer], args: &Args) -> Result<()> {
    let ingress = ingress::sections(path, args).await?;
    let is_published = |peer: &Peer| peer.trust == Trust::Published;
    let has_key = peers.is_empty() || args.upstream.is_some() || !peers.iter().all(is_published);
    if has_key {
        make_key(path, &args.org)?;
    }
    let ca = path.with_file_name(CA_NAME);
    if args.intercept && !ca.with_added_extension("key").exists() {
        keygen::ca(&ca)?;
    }
    let mut sections = common(&args.org, has_key);
    if args.upstream.is_none() || !peers.is_empty() || args.intercept {
        sections.extend(egress(peers, args)?);
    }
    sections.extend(ingress);
    create_public(path, &sections.join("\n"))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn make_key(config: &Path, org: &str) -> Result<()> {
    let key = config.with_file_name(org);
    if key.with_added_extension("key").exists() {
        return Ok(());
    }
    keygen::signing_key(&key)
}

/// Approves what each published peer has now, as the running process will read it, and says where agents call each peer.
async fn finish(config: &Config, path: &Path, peers: &[Peer], login: &Login) -> Result<()> {
    let egress = config.egress.as_ref().context("the config has no egress")?;
    for Peer {
        name, client_path, ..
    } in peers
    {
        let is_published = |peer: &&Arc<config::Peer>| {
            peer.name == *name && peer.settings.trust == Trust::Published
        };
        if let Some(peer) = egress.peers.iter().find(is_published)
            && let Err(error) = approve_all(config, path, peer, login).await
        {
            warn(format_args!(
                "warning: {}. Its calls are refused until `epochgate approve {name}` has succeeded",
                printable_line(error)
            ));
        }
        let scheme = if egress.listener.tls.is_some() {
            "https"
        } else {
            "http"
        };
        let own = egress.listener.public_url.as_ref().map_or_else(
            || format!("{scheme}://{}", egress.listener.address),
            Url::with_path,
        );
        say(format_args!(
            "Give your client this URL for {name}: {own}/{name}{client_path}"
        ))?;
        if !egress.agents.is_empty() && !egress.agents.iter().any(|agent| agent.may_call(name)) {
            say(format_args!(
                "Add \"{name}\" to the `peers` of each agent that may call it."
            ))?;
        }
    }
    Ok(())
}

async fn approve_all(
    config: &Config,
    path: &Path,
    peer: &config::Peer,
    login: &Login,
) -> Result<()> {
    let found = PeerReview::read(config, peer, login).await?;
    let (name, published) = (&peer.name, &found.review.published);
    // An earlier peer of this name has left its entry, and what has changed since needs a person's eyes.
    ensure!(
        !found.published.is_in_lock || !found.differs(),
        "{name} is in the lock already, and differs from it"
    );
    let mut subjects: Vec<_> = found.review.changes.keys().collect();
    subjects.retain(|subject| !published.flawed.contains_key(subject));
    for (tool, flaw) in &published.flawed {
        warn(format_args!(
            "warning: {name}'s {tool} {flaw}, so it is not approved"
        ));
    }
    found.write_lock(config, path, &subjects)?;
    let names: Vec<_> = subjects.iter().map(ToString::to_string).collect();
    let lock = config.lock_file.display();
    say(format_args!(
        "Approved in {lock}: [{}]. Read it, and keep it with the config.",
        printable(names.join(", "))
    ))?;
    if !found.headers.is_empty() {
        let headers = Vec::from_iter(found.headers).join(", ");
        say(format_args!(
            "Nothing of --header is stored. Each agent sends its own {headers}, unless you set `credentials`."
        ))?;
    }
    Ok(())
}

fn say_next_steps(path: &Path, args: &Args) -> Result<()> {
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
    if args.intercept {
        say(format_args!(
            "Start each agent after `eval \"$(epochgate env{config})\"`."
        ))?;
    }
    if args.upstream.is_some() {
        say(format_args!(
            "`epochgate invite{config}` prints what your callers need."
        ))?;
    }
    Ok(())
}

fn check_unique<T>(kind: &str, given: &[(Org, T)]) -> Result<()> {
    let mut seen = BTreeSet::new();
    for (name, _) in given {
        ensure!(seen.insert(name), "the {kind} {name} is given twice");
    }
    Ok(())
}

fn common(org: &str, has_key: bool) -> Vec<String> {
    let mut top = Section::default();
    top.comment("Paths are relative to this file. A change is picked up within a second.")
        .set("org", org)
        .note("the name that peers know this organisation by");
    if has_key {
        top.set("signing_key", format!("{org}.key"))
            .note(&format!("peers get {org}.jwks.json"));
    }
    let top = top
        .comment(r#"state_dir = "state"  # holds what must outlast a restart: keep it on a disk that lasts"#)
        .to_table(&[]);
    let audit = Section::default()
        .set("path", "audit.jsonl")
        .note(r#"or "-" for standard output"#)
        .to_table(&["audit"]);
    let admin = Section::default()
        .set("listen", "127.0.0.1:9464")
        .note("/metrics, /healthz, /readyz and the commands")
        .to_table(&["admin"]);
    vec![top, commented_out(&audit), admin]
}

fn egress(peers: &[Peer], args: &Args) -> Result<Vec<String>> {
    let listener = Section::default()
        .set("listen", "127.0.0.1:8080")
        .note("agents call /PEER/PATH here")
        .to_table(&["egress"]);
    let mut sections = vec![listener];
    if args.intercept {
        sections.push(keygen::intercept_section(Path::new(CA_NAME)));
    }
    sections.extend(peers.iter().flat_map(|peer| peer.sections(args)));
    if peers.is_empty() {
        let (name, url) = parse_peer("org-b=https://agents.org-b.example")?;
        sections.extend(
            Peer::assumed(name, &url, args)
                .sections(args)
                .map(|text| commented_out(&text)),
        );
    }
    Ok(sections)
}

fn route(
    capability: Option<&Capability>,
    path: &str,
    protocol: Protocol,
    endpoints: &BTreeSet<String>,
) -> Section {
    let mut route = Section::default();
    route
        .set("path", path)
        .note("a prefix of whole segments; the longest wins");
    match capability {
        Some(name) => route.set("capability", &*name.spelled()),
        None => {
            route.comment(r#"capability = "summarize.document"  # left out: the request names it"#)
        }
    };
    match protocol {
        Protocol::Http => {
            route.comment(r#"protocol = "a2a"  # or "mcp", with `path` where the server speaks it"#)
        }
        Protocol::A2a if endpoints.is_empty() => route
            .set("protocol", "a2a")
            .comment(r#"endpoints = ["/a2a"]  # where the server speaks it, if not at `path`"#),
        Protocol::A2a => route
            .set("protocol", "a2a")
            .set("endpoints", Array::from_iter(endpoints))
            .note("from its card"),
        Protocol::Mcp => route.set("protocol", "mcp"),
    };
    route
}
