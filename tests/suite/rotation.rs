//! Replacing a signing key while agents dispatch.

use serde_json::Value;

use crate::{
    reload::{hang_up, reload_after, under_traffic},
    support::{
        client, eventually,
        orgs::{Extra, Orgs},
        peer::{KEYS, dispatch},
        process::Gate,
        server::{Server, answer},
    },
};

#[derive(Clone, Copy, PartialEq)]
enum Keys {
    File,
    Url,
}

async fn orgs() -> Orgs {
    Orgs::start(
        Server::ok().await,
        Extra {
            peer: "wait = '20s'",
            ..Extra::default()
        },
    )
    .await
}

/// Hands what `epochgate jwks` prints to the partner, and returns the number of keys in it.
async fn hand_over(owner: &Gate, partner: &Gate, keys: Keys) -> usize {
    let set = owner.command(&["jwks"]).await.stdout;
    let write = || owner.folder.write("current.jwks.json", &set);
    match keys {
        Keys::File => reload_after(partner, write).await,
        Keys::Url => write(),
    }
    serde_json::from_str::<Value>(&set).unwrap()["keys"]
        .as_array()
        .unwrap()
        .len()
}

/// Publishes, switches and retires under traffic. Then shows that the old key is of no more use.
async fn rotate(
    Orgs {
        egress, ingress, ..
    }: &Orgs,
    org: &str,
    keys: Keys,
) {
    let (owner, partner) = if org == "org-a" {
        (egress, ingress)
    } else {
        (ingress, egress)
    };
    let folder = owner.folder.clone();
    let (old_key, old_set) = (format!("{org}.key"), format!("{org}.jwks.json"));
    folder.write("current.jwks.json", folder.read(&old_set) + "\n\n");
    assert!(folder.run(&["keygen", "next"]).await.success);
    // An egress serves no keys, so its organisation puts them on a web server.
    let site = Server::start(move |_| {
        std::future::ready(answer(200, &[], folder.read("current.jwks.json")))
    })
    .await;
    let source = match keys {
        Keys::File => "current.jwks.json".to_owned(),
        Keys::Url if org == "org-a" => site.url(),
        Keys::Url => format!("http://{}{KEYS}", ingress.address("ingress")),
    };
    partner.edit_config(&old_set, &source).await;
    let works = async || dispatch(egress, "summarize").send().await.outcome() == "200 DELEGATED";

    let steps = async {
        owner
            .edit_config(
                "signing_key",
                "publish_keys = ['next.jwks.json']\nsigning_key",
            )
            .await;
        assert_eq!(hand_over(owner, partner, keys).await, 2);
        assert!(works().await);

        let switched = format!("['{old_set}']\nsigning_key = 'next.key'");
        owner
            .edit_config(
                &format!("['next.jwks.json']\nsigning_key = \"{old_key}\""),
                &switched,
            )
            .await;
        assert!(works().await);

        owner
            .edit_config(&format!("publish_keys = ['{old_set}']"), "")
            .await;
        assert_eq!(hand_over(owner, partner, keys).await, 1);
        if keys == Keys::Url {
            let reads = async || partner.metric("key_reads_total", &[("result", "ok")]).await;
            let before = reads().await;
            hang_up(partner).await;
            eventually("the keys are read again", async || reads().await > before).await;
        }
        assert!(works().await);
    };
    assert!(under_traffic(egress, steps).await > 0);

    egress.edit_config("'20s'", "'500ms'").await;
    owner.edit_config("next.key", &old_key).await;
    // Otherwise going back would publish the old key again.
    if (org, keys) != ("org-b", Keys::Url) {
        assert!(!works().await, "the retired key still works");
    }
}

#[tokio::test]
async fn an_egress_rotates_a_key_that_its_partner_has_as_a_file() {
    rotate(&orgs().await, "org-a", Keys::File).await;
}

#[tokio::test]
async fn an_egress_rotates_a_key_that_its_partner_reads_from_a_url() {
    rotate(&orgs().await, "org-a", Keys::Url).await;
}

#[tokio::test]
async fn an_ingress_rotates_a_key_that_its_partner_has_as_a_file() {
    rotate(&orgs().await, "org-b", Keys::File).await;
}

#[tokio::test]
async fn an_ingress_rotates_a_key_that_its_partner_reads_from_a_url() {
    rotate(&orgs().await, "org-b", Keys::Url).await;
}

#[tokio::test]
async fn an_ingress_serves_the_set_that_jwks_prints() {
    let ingress = orgs().await.ingress;
    assert!(ingress.folder.run(&["keygen", "next"]).await.success);
    ingress
        .edit_config(
            "signing_key",
            "publish_keys = ['next.jwks.json', 'org-b.jwks.json']\nsigning_key",
        )
        .await;
    let served = client::get(ingress.address("ingress"), KEYS).send().await;
    assert_eq!(
        served.text().trim(),
        ingress.command(&["jwks"]).await.stdout.trim()
    );
    assert_eq!(served.json()["keys"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn withdrawing_a_key_ends_its_cached_decisions_and_tokens() {
    for (org, refusal) in [
        ("org-a", "403 CAPABILITY_DENIED unauthenticated"),
        ("org-b", "428 NEGOTIATION_PENDING negotiation_failed"),
    ] {
        let Orgs {
            egress,
            ingress,
            service,
        } = orgs().await;
        assert_eq!(dispatch(&egress, "summarize").send().await.code, 200);
        egress.edit_config("'20s'", "'500ms'").await;
        let (folder, partner) = (
            &egress.folder,
            if org == "org-a" { &ingress } else { &egress },
        );
        assert!(folder.run(&["keygen", "next"]).await.success);
        reload_after(partner, || {
            folder.write(&format!("{org}.jwks.json"), folder.read("next.jwks.json"))
        })
        .await;
        assert_eq!(
            dispatch(&egress, "summarize").send().await.outcome(),
            refusal,
            "{org}"
        );
        assert_eq!(service.seen().len(), 1);
    }
}
