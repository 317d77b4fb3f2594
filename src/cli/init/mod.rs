use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result, ensure};

use super::{keygen, say};
use crate::{
    config::file::Trust,
    wire::{KEYS_PATH, names::Org, url::Url},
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
}

fn parse_peer(text: &str) -> Result<(Org, Url), String> {
    let (name, url) = text.split_once('=').ok_or("write it as org-b=https://agents.org-b.example")?;
    let url: Url = url.parse()?;
    if url.target.contains('?') {
        return Err("a base URL has no query; remove it".to_owned());
    }
    if !url.secure && !url.is_loopback() {
        return Err(
            "http:// is only for loopback; use https://, and set allow_plaintext in the file afterwards if you must"
                .to_owned(),
        );
    }
    Ok((name.parse()?, url))
}

pub(super) fn run(path: &Path, args: &Args) -> Result<()> {
    ensure!(
        !path.exists(),
        "{} exists already, and nothing is overwritten; name another file with --config",
        path.display()
    );
    for (index, (name, _)) in args.peer.iter().enumerate() {
        ensure!(args.peer[..index].iter().all(|(earlier, _)| earlier != name), "the peer {name} is given twice");
    }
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
    for (name, url) in &args.peer {
        text += &peer(name, &url.to_string(), args.trust);
    }
    if args.peer.is_empty() {
        let example = peer("org-b", "https://agents.org-b.example", args.trust);
        text.extend(example.lines().map(|line| if line.is_empty() { "\n".to_owned() } else { format!("# {line}\n") }));
    }
    fs::File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))?;
    let first = if args.peer.is_empty() { "add a peer to it, " } else { "" };
    let config =
        if path == Path::new("epochgate.toml") { String::new() } else { format!(" --config {}", path.display()) };
    say(format_args!(
        "Wrote {}. Next: {first}`epochgate check --connect{config}`, and then `epochgate run{config}`.",
        path.display()
    ))
}

fn peer(name: &str, url: &str, trust: Trust) -> String {
    let offers = match trust {
        Trust::Negotiated => format!("keys = {}  # or a JWKS file\n# require = {{ data_residency = [\"eu\"], retention_days = {{ max = 30 }} }}", quoted(&format!("{url}{KEYS_PATH}"))),
        Trust::Directory => "trust = \"directory\"\n# directory = \"directory.json\"  # a file or URL; default: the well-known path under `url`".to_owned(),
        Trust::Pinned => "trust = \"pinned\"  # the routes below are all that it grants".to_owned(),
    };
    // A dot in a bare key would start a nested table.
    let key = if name.contains('.') { quoted(name) } else { name.to_owned() };
    include_str!("peer.toml")
        .replace("{key}", &key)
        .replace("{name}", name)
        .replace("{offers}", &offers)
        .replace("{url}", &quoted(url))
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}
