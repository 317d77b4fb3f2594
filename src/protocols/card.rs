//! Rewriting an A2A agent card.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, HeaderValue, header};
use serde_json::{Map, Value, value::RawValue};

use super::rewrite::Mapping;
use crate::wire::{headers::visible, sha256, text};

pub(crate) const MAX_CARD_BYTES: usize = 1 << 20;
const MAX_REPORTED: usize = 4;

/// The SDKs accept both spellings.
const INTERFACE_LISTS: [&str; 4] =
    ["supportedInterfaces", "supported_interfaces", "additionalInterfaces", "additional_interfaces"];

/// Makes sure that the server answers with the whole document, as it is.
pub(crate) fn prepare_request(headers: &mut HeaderMap) {
    for name in [header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE, header::RANGE, header::IF_RANGE] {
        headers.remove(name);
    }
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}

pub(crate) struct Rewritten {
    pub(crate) body: Vec<u8>,
    /// The first few URLs that would have led past us or nowhere, each with its member and the key that would keep it.
    pub(crate) dropped: Vec<String>,
}

/// How one card is to be rewritten.
pub(crate) struct Rewriter<'a> {
    pub(crate) mapping: &'a Mapping<'a>,
    /// The path that the server gave the card at.
    pub(crate) requested: &'a str,
    /// Whether a gRPC client that is given our address reaches this server, in A2A 1.0 and in 0.3.
    pub(crate) takes_grpc: [bool; 2],
}

/// Rewrites a card, bare or inside a JSON-RPC response, and the headers that describe it.
pub(crate) fn rewrite(headers: &mut HeaderMap, body: &[u8], rewriter: &Rewriter<'_>) -> Result<Rewritten> {
    let body = decompress(headers, body)?;
    let mut document: Map<String, Value> = text::parse_json(&body, "a JSON object")?;
    let mut dropped = Vec::new();
    rewriter.rewrite(&mut document, &mut dropped);
    if let Some(Value::Object(result)) = document.get_mut("result") {
        rewriter.rewrite(result, &mut dropped);
    }
    let body = serialise(&document, &body)?;
    for name in
        ["content-encoding", "content-digest", "repr-digest", "digest", "content-md5", "accept-ranges", "trailer"]
    {
        headers.remove(name);
    }
    headers.insert(header::CONTENT_LENGTH, body.len().into());
    headers.insert(header::ETAG, visible(&format!("\"{}\"", hex::encode(&sha256(&body)[..16]))));
    Ok(Rewritten { body, dropped })
}

impl Rewriter<'_> {
    fn rewrite(&self, card: &mut Map<String, Value>, dropped: &mut Vec<String>) {
        let mut keep = |holder: &mut Map<String, Value>, member: &dyn Fn() -> String| {
            holder.retain(|name, _| !is_a_double(name));
            let Some(url) = holder.remove("url") else { return false };
            match self.map(&url, holder) {
                Ok(mapped) => drop(holder.insert("url".to_owned(), mapped.into())),
                Err(_) if dropped.len() == MAX_REPORTED => {}
                Err(fix) => dropped.push(format!("{} is {}; {fix}", member(), text::printable(url))),
            }
            holder.contains_key("url")
        };
        let had_url = card.contains_key("url");
        let lost_url = !keep(card, &|| "url".to_owned()) && had_url;
        for name in INTERFACE_LISTS {
            let Some(Value::Array(interfaces)) = card.get_mut(name) else { continue };
            let mut index = 0;
            interfaces.retain_mut(|interface| {
                index += 1;
                interface.as_object_mut().is_some_and(|holder| keep(holder, &|| format!("{name}[{}].url", index - 1)))
            });
        }
        // A 0.3 card is invalid without `url`, so the first interface that is left takes its place.
        if let Some(next) = card.get("additionalInterfaces").and_then(|list| list.get(0)).filter(|_| lost_url).cloned()
        {
            card.insert("url".to_owned(), next["url"].clone());
            card.insert("preferredTransport".to_owned(), next["transport"].clone());
        }
        card.remove("signatures");
    }

    fn map(&self, url: &Value, holder: &Map<String, Value>) -> Result<String, &'static str> {
        const FOREIGN: &str = "if that is this server, add its base URL to `aliases`";
        let url = url.as_str().filter(|url| !url.trim().is_empty()).ok_or("the server must give a URL there")?;
        let says_grpc = |names: &[&str]| {
            names.iter().any(|name| {
                holder.get(*name).and_then(Value::as_str).is_some_and(|binding| binding.eq_ignore_ascii_case("grpc"))
            })
        };
        let is_legacy = match () {
            () if says_grpc(&["transport", "preferredTransport", "preferred_transport"]) => true,
            () if says_grpc(&["protocolBinding", "protocol_binding"]) => {
                holder.get("protocolVersion").and_then(Value::as_str).is_some_and(|version| version.starts_with("0."))
            }
            () => return self.mapping.map(url, self.requested).ok_or(FOREIGN),
        };
        if !self.takes_grpc[usize::from(is_legacy)] {
            return Err("to keep it, add its gRPC service, such as \"/lf.a2a.v1.A2AService\", to `routes`");
        }
        self.mapping.map_grpc(url).ok_or(FOREIGN)
    }
}

/// Go reads a member's name in any case, so its clients would take `URL` for a `url` that we had not mapped.
fn is_a_double(name: &str) -> bool {
    let folded = name.to_lowercase().to_uppercase();
    INTERFACE_LISTS.iter().chain(&["url", "result"]).any(|ours| *ours != name && ours.eq_ignore_ascii_case(&folded))
}

/// Keeps a JSON-RPC `id` as it was written, which a number in a `Value` may not be.
fn serialise(document: &Map<String, Value>, original: &[u8]) -> Result<Vec<u8>> {
    type Members = std::collections::BTreeMap<String, Box<RawValue>>;
    let mut members: Members = serde_json::from_slice(&serde_json::to_vec(document)?)?;
    members.extend(text::parse_json::<Members>(original, "a JSON object")?.remove_entry("id"));
    Ok(serde_json::to_vec(&members)?)
}

fn decompress(headers: &HeaderMap, body: &[u8]) -> Result<Vec<u8>> {
    let encoding = headers.get(header::CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
    let reader: Box<dyn Read> = match encoding.as_deref() {
        None | Some(b"identity") => Box::new(body),
        Some(b"gzip" | b"x-gzip") => Box::new(MultiGzDecoder::new(body)),
        Some(b"deflate") => Box::new(ZlibDecoder::new(body)),
        Some(_) => bail!("its Content-Encoding is neither gzip nor deflate"),
    };
    let mut plain = Vec::new();
    reader.take(MAX_CARD_BYTES as u64 + 1).read_to_end(&mut plain).context("it cannot be decompressed")?;
    ensure!(plain.len() <= MAX_CARD_BYTES, "it is larger than {MAX_CARD_BYTES} bytes");
    Ok(plain)
}
