//! What an agent sends beside its work. The input is read as a tunnel's target, as the claims of a JWT, as an
//! idempotency key, and as the JSON of a request that may be a repeat.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::uri::Authority;
use serde_json::Value;

use crate::{
    protocols::{json_hash, keys},
    wire::{
        host::HostPort,
        workload::{Claims, Expected},
    },
};

const NOW: f64 = 1000.0;

/// A target has one spelling, a token counts only for its audience and time, a key is short and printable, and the hash
/// of a request does not depend on how its JSON is written.
pub fn check(input: &[u8]) {
    check_target(input);
    check_claims(input);
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    let found = [keys::of_text(text).ok(), keys::of_meta(text).ok().flatten()];
    for key in found.into_iter().flatten() {
        assert!((1..=255).contains(&key.len()) && !key.contains(char::is_control));
    }
    check_hash(text);
}

fn check_target(input: &[u8]) {
    let parse = |text: &[u8]| HostPort::parse(&Authority::try_from(text).ok()?, Some(443)).ok();
    if let Some(server) = parse(input) {
        let shown = server.to_string();
        assert_eq!(parse(shown.as_bytes()).as_ref(), Some(&server));
        assert!(server.is_named_by(&shown));
    }
}

fn check_claims(input: &[u8]) {
    let [header, claims] =
        [br#"{"alg":"ES256"}"#, input].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    let expected = Expected {
        issuers: vec!["cluster".to_owned()],
        audiences: vec!["egress".to_owned()],
    };
    let accepted = Claims::read(format!("{header}.{claims}.").as_bytes())
        .is_ok_and(|claims| expected.is_issuer_of(&claims) && claims.check(&expected, NOW).is_ok());
    if let Some(tree) = super::tree(input).filter(|_| accepted) {
        let audiences = tree["aud"].as_array().map(Vec::as_slice);
        let audiences = audiences.unwrap_or(std::slice::from_ref(&tree["aud"]));
        assert!(tree["iss"] == "cluster" && audiences.contains(&"egress".into()));
        assert!(tree["exp"].as_f64().unwrap() > NOW);
    }
}

fn check_hash(text: &str) {
    let hash = |text: &str| json_hash::of(text, &[]).map(hex::encode);
    let (Some(own), Ok(tree)) = (hash(text), serde_json::from_str::<Value>(text)) else {
        return;
    };
    assert_ne!(hash(&format!("[{text}]")).as_ref(), Some(&own));
    // A tree drops a repeated member, and may round a fraction anew.
    let (compact, pretty) = (tree.to_string(), format!("{tree:#}"));
    assert_eq!(hash(&compact), hash(&pretty));
    if compact.matches(':').count() == text.matches(':').count()
        && !text.contains("\\u")
        && serde_json::from_str::<Value>(&compact).is_ok_and(|again| again == tree)
    {
        assert_eq!(hash(&compact), Some(own));
    }
}
