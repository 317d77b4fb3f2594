//! Bundles and keys. The input is read as claims, which are then signed, as a JWS, and as a JWKS.

use std::sync::LazyLock;

use aws_lc_rs::signature::Ed25519KeyPair;
use base64::prelude::*;

use crate::wire::{
    bundle::{Bundle, Offer},
    keys::{self, KeySet},
    signer::Signer,
};

const HEADER: &str = r#"{"alg":"EdDSA","typ":"federation-bundle+jwt"}"#;
const NONCE: &str = "0123456789abcdef";

static PAIR: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());
pub(super) static SIGNER: LazyLock<Signer> = LazyLock::new(|| Signer::from_pem(&pem()).unwrap());

pub(super) fn pem() -> String {
    let der = BASE64_STANDARD.encode(PAIR.to_pkcs8v1().unwrap());
    format!("-----BEGIN PRIVATE KEY-----\n{der}\n-----END PRIVATE KEY-----\n")
}

/// Only a signed answer to our own offer verifies, and a key set holds only public signing keys.
pub fn check(input: &[u8]) {
    check_claims(input);
    check_keys(input);
    assert!(
        verify(input).is_none(),
        "a bundle that we did not sign verifies"
    );
    if let Ok(id) = keys::key_id(input) {
        let header = input.split(|byte| *byte == b'.').next().unwrap();
        if let Some(header) = super::tree(&BASE64_URL_SAFE_NO_PAD.decode(header).unwrap()) {
            assert_eq!(header["kid"], id);
        }
    }
}

fn verify(jws: &[u8]) -> Option<Bundle> {
    let mut offer = Offer::new("work".parse().unwrap()).unwrap();
    offer.nonce = NONCE.to_owned();
    Bundle::verify(jws, &SIGNER.public, &offer, "org-a", "org-b").ok()
}

fn check_claims(claims: &[u8]) {
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let message = format!("{}.{}", encode(HEADER.as_bytes()), encode(claims));
    let signed = |bytes: &[u8]| format!("{message}.{}", encode(PAIR.sign(bytes).as_ref()));
    let Some(bundle) = verify(signed(message.as_bytes()).as_bytes()) else {
        return;
    };
    assert!(
        verify(signed(b"another message").as_bytes()).is_none(),
        "the signature is not checked"
    );
    let Some(tree) = super::tree(claims) else {
        return;
    };
    for (claim, expected) in [("iss", "org-b"), ("nonce", NONCE), ("capability", "work")] {
        assert_eq!(tree[claim], expected);
    }
    assert!(tree["aud"] == "org-a" || tree["aud"].as_array().unwrap().contains(&"org-a".into()));
    assert!(tree["ttl"] == bundle.ttl && bundle.ttl > 0);
    assert!(tree["epoch"] == bundle.epoch.get() && bundle.epoch.get() < 10u64.pow(15));
    assert!(tree["state"] != "CONVERGED" || !tree["policy_epoch"].is_null());
    assert!(
        bundle
            .digest
            .as_str()
            .bytes()
            .all(|byte| byte.is_ascii_graphic()),
        "the digest must fit a header"
    );
    let again = verify(bundle.sign(&SIGNER).unwrap().as_bytes()).expect("what we sign verifies");
    assert_eq!(
        (again.stamp(), again.state, again.policy_epoch),
        (bundle.stamp(), bundle.state, bundle.policy_epoch)
    );
}

fn check_keys(input: &[u8]) {
    let Ok(set) = KeySet::parse(input) else {
        return;
    };
    let written = set.to_json();
    assert_eq!(
        KeySet::parse(written.as_bytes())
            .expect("what we publish can be read")
            .to_json(),
        written
    );
    let Some(tree) = super::tree(input) else {
        return;
    };
    let given = tree["keys"]
        .as_array()
        .expect("an accepted JWKS has its list");
    assert!(
        given.iter().all(|key| key.get("d").is_none()),
        "a private key was accepted"
    );
    for key in super::tree(written.as_bytes()).unwrap()["keys"]
        .as_array()
        .unwrap()
    {
        let is_source = |jwk: &serde_json::Value| {
            jwk["x"] == key["x"] && jwk["use"].as_str().unwrap_or("sig") == "sig"
        };
        assert!(
            given.iter().any(is_source),
            "{key} is not one of the signing keys"
        );
    }
}
