//! Parsing each peer's sections apart. A TOML tree takes some fifty times the memory of its text, and peers are most of a large file.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml_parser::{Source, lexer::TokenKind};

use super::file::{File, Peer};
use crate::wire::names::Org;

#[derive(Deserialize)]
struct OnlyPeers {
    egress: Peers,
}

#[derive(Deserialize)]
struct Peers {
    peers: BTreeMap<Org, Peer>,
}

/// None if anything is amiss. Only a parse of the whole text can then say what, and on which line.
pub(super) fn parse(text: &str) -> Option<File> {
    let mut by_peer = by_peer(text);
    let mut file: File = toml::from_str(&by_peer.remove(&None)?.concat()).ok()?;
    for sections in by_peer.into_values() {
        let egress = match &mut file.egress {
            Some(egress) => egress,
            none => none.insert(toml::from_str("").ok()?),
        };
        for (name, mut peer) in toml::from_str::<OnlyPeers>(&sections.concat())
            .ok()?
            .egress
            .peers
        {
            peer.routes.shrink_to_fit();
            egress.peers.insert(name, peer).is_none().then_some(())?;
        }
    }
    Some(file)
}

/// The text, cut before each table's header, by the peer that the header names as it is written.
fn by_peer(text: &str) -> BTreeMap<Option<&str>, Vec<&str>> {
    let (mut starts, mut depth, mut begins_line) = (vec![0], 0, true);
    for token in Source::new(text).lex() {
        match token.kind() {
            TokenKind::LeftSquareBracket if depth == 0 && begins_line => {
                starts.push(token.span().start());
                depth = 1;
            }
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => depth -= 1,
            _ => {}
        }
        begins_line = token.kind() == TokenKind::Newline
            || (begins_line && token.kind() == TokenKind::Whitespace);
    }
    starts.push(text.len());
    let mut sections = BTreeMap::<_, Vec<_>>::new();
    for section in starts
        .array_windows()
        .map(|[start, end]| &text[*start..*end])
    {
        let rest = section
            .strip_prefix("[egress.peers.")
            .or_else(|| section.strip_prefix("[[egress.peers."));
        let name = rest.and_then(|rest| {
            rest.strip_prefix('"').map_or_else(
                || rest.split(['.', ']']).next(),
                |quoted| quoted.split('"').next(),
            )
        });
        sections.entry(name).or_default().push(section);
    }
    sections
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_peers_sections_are_found_wherever_they_are_and_a_header_in_a_value_is_none() {
        let text = r#"org = "a"
[egress.peers.b]
url = "http://localhost"
keys = """
[egress.peers.c]"""
require.x = [
  1,
]
[admin]
  [egress.peers."d.e"]
url = "http://localhost"
[[egress.peers.b.routes]]
path = "/"
"#;
        let peers = super::parse(text).unwrap().egress.unwrap().peers;
        let read: Vec<_> = peers
            .iter()
            .map(|(name, peer)| (&**name, peer.keys.as_deref(), peer.routes.len()))
            .collect();
        assert_eq!(read, [("b", Some("[egress.peers.c]"), 1), ("d.e", None, 0)]);
        // A second spelling of one peer is left to the parse of the whole.
        assert!(
            super::parse(&format!(
                "{text}[egress.peers.'b']\nurl = 'http://localhost'"
            ))
            .is_none()
        );
    }
}
