//! The `[ingress]` section that `init` writes.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};

use super::{
    Args, key,
    offering::{Offering, discover},
    quoted, quoted_list, route,
};
use crate::{
    cli::output::{say, warn},
    config::{file::Protocol, read_file},
    wire::{
        keys::{KeySet, MAX_JWKS_BYTES},
        names::{Capability, Org},
        text::printable,
    },
};

/// For an upstream that names none of its own.
const FALLBACK: &str = "work";

pub(super) async fn section(config: &Path, args: &Args) -> Result<Option<String>> {
    let Some(url) = &args.upstream else {
        return Ok(None);
    };
    // A file that is still to come is for `check` to report.
    let files = args
        .caller
        .iter()
        .map(|(name, keys)| (name, config.with_file_name("").join(keys)))
        .filter(|(_, file)| file.exists());
    for (name, file) in files {
        read_file(&file, MAX_JWKS_BYTES)
            .and_then(|bytes| KeySet::parse(&bytes))
            .with_context(|| format!("the keys of {name}, {}", file.display()))?;
    }
    let fallback = || {
        args.capability
            .clone()
            .map_or_else(|| FALLBACK.parse().map_err(anyhow::Error::msg), Ok)
    };
    let found = match (&args.capability, args.protocol) {
        // Only its card says where it speaks A2A.
        (Some(name), Some(Protocol::A2a)) => {
            let offering = discover(url, args.protocol).await.ok();
            offering.map(|offering| Offering { capabilities: [name.clone()].into(), ..offering })
        }
        (Some(_), _) | (_, Some(Protocol::Http)) => None,
        (None, wanted) => discover(url, wanted).await.inspect_err(|error| {
            warn(format_args!("warning: no capabilities were found at {url} ({}), so all its paths are the one capability \"{FALLBACK}\"", printable(error)));
        }).ok(),
    };
    let mut aliases = String::new();
    let (upstream, capabilities, routes) = match found {
        Some(mut offering) => {
            say(format_args!(
                "Found {} at {url}. Each caller gets them all; remove what it should not.",
                describe(&offering)
            ))?;
            if offering.capabilities.is_empty() && offering.protocol == Protocol::A2a {
                offering.capabilities.insert(fallback()?);
            }
            if !offering.aliases.is_empty() {
                let names = quoted_list(offering.aliases.iter().cloned());
                aliases = format!(
                    "aliases = {names}  # what its card calls it; remove any that is another server\n"
                );
            }
            let routes = routes(&offering);
            (offering.upstream, offering.capabilities, routes)
        }
        None => {
            // The URL of an A2A or MCP server is that of its endpoint.
            let is_rpc = args
                .protocol
                .is_some_and(|protocol| protocol != Protocol::Http);
            let endpoint = Some(url.base_path()).filter(|path| is_rpc && !path.is_empty());
            let route = route(Some(&fallback()?), endpoint, &BTreeSet::new(), args);
            (
                endpoint.map_or_else(|| url.clone(), |_| url.origin()),
                BTreeSet::from([fallback()?]),
                format!(
                    "[[ingress.routes]]\n{route}\n\n{}",
                    include_str!("jobs.toml")
                ),
            )
        }
    };
    let names = quoted_list(args.caller.iter().map(|(name, _)| name.to_string()));
    let granted = |name: &Capability| {
        format!(
            "[ingress.capabilities.{}]\ncallers = {names}\n",
            quoted(&name.spelled())
        )
    };
    let capabilities = capabilities
        .iter()
        .map(granted)
        .collect::<Vec<_>>()
        .join("\n");
    // Appended and not substituted, since a server's names could look like placeholders.
    let head = include_str!("ingress.toml").replace("{upstream}", &quoted(&upstream.with_path()));
    Ok(Some(format!(
        "\n{head}{aliases}\n{}\n{capabilities}# terms = {{ data_residency = \"eu\" }}\n\n{routes}",
        callers(args)
    )))
}

fn callers(args: &Args) -> String {
    let section = |(name, keys): &(Org, String)| {
        format!("[ingress.callers.{}]\nkeys = {}\n", key(name), quoted(keys))
    };
    if args.caller.is_empty() {
        return "# [ingress.callers.org-a]  # and list it in the capability's `callers`\n# keys = \"org-a.jwks.json\"\n".to_owned();
    }
    args.caller.iter().map(section).collect()
}

fn describe(offering: &Offering) -> String {
    let names: Vec<_> = offering
        .capabilities
        .iter()
        .map(Capability::spelled)
        .collect();
    let kind = if offering.protocol == Protocol::Mcp {
        "an MCP server with the tools"
    } else {
        "an A2A agent with the skills"
    };
    format!("{kind} [{}]", printable(names.join(", ")))
}

fn routes(
    Offering {
        protocol,
        capabilities,
        endpoints,
        grpc,
        ..
    }: &Offering,
) -> String {
    let names = || capabilities.iter().map(Capability::spelled);
    let speaks = match (protocol, capabilities.len()) {
        (Protocol::Mcp, _) => {
            "protocol = \"mcp\"\nfilter_tools = true  # callers see only the tools that they may use".to_owned()
        }
        (_, 1) => format!("protocol = \"a2a\"\ncapability = {}", quoted(&names().collect::<String>())),
        _ => format!(
            "protocol = \"a2a\"\ncapabilities = {}  # the agent must do only what Federation-Capability names",
            quoted_list(names())
        ),
    };
    let section = |path: &str| {
        let path = quoted(path);
        let endpoints = if *protocol == Protocol::A2a {
            format!("endpoints = [{path}]\n")
        } else {
            String::new()
        };
        format!("[[ingress.routes]]\npath = {path}\n{endpoints}{speaks}\n")
    };
    let grpc = grpc
        .iter()
        .map(|(path, address)| format!("{}upstream = {}\n", section(path), quoted(address)));
    endpoints
        .iter()
        .map(|path| section(path))
        .chain(grpc)
        .collect::<Vec<_>>()
        .join("\n")
}
