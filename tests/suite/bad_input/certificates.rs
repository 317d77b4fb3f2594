//! A peer behind TLS.

use crate::support::{
    orgs::{Extra, egress_config, ingress_config},
    peer::dispatch,
    process::{Folder, Gate},
    server::Server,
    tls::Authority,
};

const TRUSTED: &str = "ca_file = \"ca.pem\"";

/// Whether a dispatch gets through, for each of the egress's settings.
async fn reaches<const N: usize>(
    server_name: &str,
    listener: &str,
    settings: [&str; N],
) -> Vec<bool> {
    let (folder, service) = (Folder::with_keys().await, Server::ok().await);
    let (authority, other) = (
        Authority::new(&folder, "ca"),
        Authority::new(&folder, "other-ca"),
    );
    authority.server("server", &[server_name]);
    authority.client("client", &["spiffe://org-a.example/egress"]);
    other.client("stranger", &["spiffe://org-a.example/egress"]);
    let tls =
        format!("[ingress.tls]\ncert_file = \"server.pem\"\nkey_file = \"server.key\"\n{listener}");
    let config = ingress_config(
        &service.url(),
        &Extra {
            ingress: &tls,
            ..Extra::default()
        },
    );
    let ingress = Gate::start(&folder, "ingress", &config).await;
    let url = format!("https://{}", ingress.address("ingress"));

    let mut reached = Vec::new();
    for setting in settings {
        let peer = format!("wait = \"5s\"\n{setting}");
        let egress = Gate::start(
            &folder,
            "egress",
            &egress_config(
                &url,
                &Extra {
                    peer: &peer,
                    ..Extra::default()
                },
            ),
        )
        .await;
        let outcome = dispatch(&egress, "summarize").send().await.outcome();
        assert!(
            [
                "200 DELEGATED",
                "428 NEGOTIATION_PENDING directory_unavailable"
            ]
            .contains(&&*outcome),
            "{outcome}"
        );
        reached.push(outcome == "200 DELEGATED");
    }
    assert_eq!(
        service.seen().len(),
        reached.iter().filter(|reached| **reached).count()
    );
    reached
}

#[tokio::test]
async fn a_peer_is_reached_over_https_only_with_its_root_in_ca_file() {
    assert_eq!(
        reaches("127.0.0.1", "", [TRUSTED, "ca_file = \"other-ca.pem\""]).await,
        [true, false]
    );
}

#[tokio::test]
async fn a_private_root_is_not_trusted_without_ca_file() {
    assert_eq!(reaches("127.0.0.1", "", [""]).await, [false]);
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    assert_eq!(reaches("elsewhere.example", "", [TRUSTED]).await, [false]);
}

#[tokio::test]
async fn an_ingress_with_client_ca_file_needs_a_certificate_from_that_root() {
    let showing = |file| {
        format!("{TRUSTED}\nclient_cert_file = \"{file}.pem\"\nclient_key_file = \"{file}.key\"")
    };
    let settings = [&showing("client"), &showing("stranger"), TRUSTED];
    assert_eq!(
        reaches("127.0.0.1", "client_ca_file = \"ca.pem\"", settings).await,
        [true, false, false]
    );
}
