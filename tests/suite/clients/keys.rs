//! Key sets, tokens and directories from other software.

use serde_json::{Value, json};

use crate::support::{
    client,
    orgs::{Extra, ingress_config},
    peer::{DIRECTORY, Key, Peer, dispatch},
    process::{Folder, Gate},
};

/// `key`, after entries that cannot be used.
fn untidy_set(key: &Key) -> Value {
    let mut set: Value = serde_json::from_str(&Key::jwks(&[
        Key::new("twin"),
        Key::new("twin"),
        key.clone(),
    ]))
    .unwrap();
    let entries = set["keys"].as_array_mut().unwrap();
    entries[2]["x"] = format!("{}=", entries[2]["x"].as_str().unwrap()).into();
    entries.splice(
        0..0,
        [
            json!({ "kty": "OKP", "crv": "Ed25519", "kid": "short", "x": "AAAA" }),
            json!({ "kty": "EC", "crv": "P-256", "x": "A".repeat(43), "y": "A".repeat(43) }),
            json!({ "kty": "RSA", "kid": null, "n": "AQAB", "e": "AQAB" }),
            json!("no key"),
        ],
    );
    set
}

#[tokio::test]
async fn keys_that_cannot_be_used_are_skipped_with_a_warning_but_a_private_one_voids_the_set() {
    let peer = Peer::start().await;
    let (egress, mut set) = (
        peer.egress("wait = '20s'").await,
        untidy_set(&peer.script().key),
    );
    egress.folder.write("untidy.json", set.to_string());
    egress.edit_config("org-b.jwks.json", "untidy.json").await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );
    let checked = egress.command(&["check"]).await;
    let said = checked.stdout + &checked.stderr;
    assert!(
        checked.success && said.contains(r#"`keys`, keys[0] (kid "short") is skipped: its "x""#),
        "{said}"
    );

    set["keys"][0]["d"] = "AAAA".into();
    egress.folder.write("untidy.json", set.to_string());
    assert!(
        egress
            .command(&["check"])
            .await
            .stderr
            .contains("private key")
    );
}

#[tokio::test]
async fn a_token_may_name_its_algorithm_either_way_and_is_not_good_before_nbf() {
    let (folder, key, twins) = (
        Folder::with_keys().await,
        Key::new("caller"),
        [Key::new("twin"), Key::new("twin")],
    );
    folder.write(
        "org-a.jwks.json",
        Key::jwks(&[&twins[..], std::slice::from_ref(&key)].concat()),
    );
    let ingress = Gate::start(
        &folder,
        "ingress",
        &ingress_config("http://127.0.0.1:1", &Extra::default()),
    )
    .await;
    let now = std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap()
        .as_secs();
    for (key, alg, nbf, code) in [
        (&key, "Ed25519", now, 200),
        (&key, "EdDSA", now + 30, 200),
        (&key, "EdDSA", now + 200, 401),
        (&key, "ES256", now, 401),
        (&key, "none", now, 401),
        (&twins[0], "EdDSA", now, 401),
        (&twins[1], "EdDSA", now, 401),
    ] {
        let claims =
            json!({ "iss": "org-a", "aud": "org-b", "iat": now, "exp": now + 300, "nbf": nbf });
        let token = key.sign_under(
            &json!({ "alg": alg, "typ": "federation-caller+jwt", "kid": key.id }),
            &claims,
        );
        let reply = client::get(ingress.address("ingress"), DIRECTORY)
            .header("federation-caller", token)
            .send()
            .await;
        assert_eq!(reply.code, code, "{} {alg} {nbf}", key.id);
    }
}

#[tokio::test]
async fn a_status_that_is_nearly_granted_grants_nothing_and_is_shown() {
    let peer = Peer::start().await;
    for (index, status) in ["Granted", " granted "].into_iter().enumerate() {
        peer.script().directory["capabilities"][index]["status"] = status.into();
    }
    let egress = peer.egress("wait = '20s'").await;
    for (capability, shown) in [
        ("summarize", r#""Granted""#),
        ("translate", r#"" granted ""#),
    ] {
        let reply = dispatch(&egress, capability).send().await;
        assert_eq!(reply.outcome(), "403 CAPABILITY_DENIED not_granted");
        assert!(
            reply.json()["detail"].as_str().unwrap().contains(shown),
            "{reply:?}"
        );
        assert!(
            egress
                .command(&["explain", "org-b", capability])
                .await
                .stdout
                .contains(&format!("not granted: status {shown}"))
        );
    }
}
