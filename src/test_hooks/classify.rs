//! Classifying JSON-RPC. The input is a body, which is posted to an `mcp` and to an `a2a` route.

use std::fmt;

use serde::{
    Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::wire::names::Capability;

const MCP_PASSES: &str = "initialize server/discover ping logging/setLevel resources/subscribe resources/unsubscribe \
    events/subscribe events/unsubscribe subscriptions/listen tasks/get tasks/result tasks/update tasks/cancel completion/complete";
const A2A_PASSES: &str = "GetExtendedAgentCard GetAgentCard agent/getAuthenticatedExtendedCard SubscribeToTask \
    TaskSubscription tasks/resubscribe GetTask ListTasks CancelTask tasks/get tasks/list tasks/cancel";

/// A body that is accepted has one reading, and is classified as that reading says.
pub fn check(body: &[u8]) {
    let listed = |list: &str, method: &str| list.split(' ').any(|known| known == method);
    if let Ok(class) = super::classify(true, "/", body) {
        let expected = match sole(body, &["method"]) {
            None => None,
            Some(method) if method == "tools/call" => {
                Some(sole(body, &["params", "name"]).expect("a tool's name"))
            }
            Some(method) if method.ends_with("/list") || method.starts_with("notifications/") => {
                None
            }
            Some(method) => Some(method).filter(|method| !listed(MCP_PASSES, method)),
        };
        assert_eq!(class, expected.map(on_the_wire));
    }
    if let (Ok(class), false) = (super::classify(false, "/", body), body.is_empty()) {
        let expected = match sole(body, &["method"]) {
            Some(method) if listed(A2A_PASSES, &method) => None,
            Some(_) => Some(sole(body, &["params", "metadata", "capability"]).unwrap_or_default()),
            None => Some(sole(body, &["metadata", "capability"]).unwrap_or_default()),
        };
        assert_eq!(class, expected.map(on_the_wire));
    }
    let sent = super::classify(false, "/message:send", body);
    assert_ne!(sent, Ok(None), "no body makes a dispatch's path harmless");
}

fn on_the_wire(name: String) -> String {
    Capability::of_name(&name).map_or(name, |name| name.to_string())
}

/// The string at `keys`. It must be the same whichever of two like keys a server prefers.
fn sole(body: &[u8], keys: &[&str]) -> Option<String> {
    let root: &RawValue = serde_json::from_slice(body).expect("an accepted body is one JSON value");
    assert!(root.get().starts_with('{'), "an accepted body is an object");
    let mut found = vec![root];
    for key in keys {
        let members = found
            .iter()
            .flat_map(|value| value.deserialize_map(Members).unwrap_or_default());
        found = members
            .filter(|(name, _)| same_letters(name, key))
            .map(|(_, value)| value)
            .collect();
        // `metadata` is the agent's own, and only a string in it is read.
        if *key == "capability" && !found.iter().any(|value| value.get().starts_with('"')) {
            return None;
        }
        assert!(found.len() <= 1, "{key:?} can be read in two ways");
    }
    let text = found
        .first()
        .and_then(|value| serde_json::from_str::<String>(value.get()).ok());
    // A tree cannot hold every valid document: 1e999, for one.
    if let Some(tree) = super::tree(body) {
        assert_eq!(
            keys.iter().fold(&tree, |value, key| &value[key]).as_str(),
            text.as_deref()
        );
    }
    text
}

/// Compares letter by letter, as Java's `equalsIgnoreCase` does.
pub(super) fn same_letters(text: &str, ascii: &str) -> bool {
    let simple = |letter: char| match letter {
        '\u{130}' | '\u{131}' => 'i',
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        _ => letter.to_ascii_lowercase(),
    };
    text.chars().map(simple).eq(ascii.chars().map(simple))
}

/// Keeps repeated keys.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
