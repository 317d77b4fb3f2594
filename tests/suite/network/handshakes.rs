//! Servers that refuse our certificate, and what is said of a certificate that we refuse.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    thread,
    time::Duration,
};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::{
    ServerConfig, ServerConnection, crypto::aws_lc_rs::default_provider,
    server::WebPkiClientVerifier,
};

use super::certificates::{egress_before, identity, roots};
use crate::support::{
    client,
    orgs::{Extra, ingress_config},
    process::{Folder, Gate},
    server::Server,
    tls::Authority,
};

const STRANGER: &str = "client_cert_file = 'stranger.pem'\nclient_key_file = 'stranger.key'";
const TLS: &str = "[ingress.tls]\ncert_file = 'server.pem'\nkey_file = 'server.key'";

async fn folder() -> Folder {
    let folder = Folder::with_keys().await;
    let authority = Authority::new(&folder, "ca");
    authority.server("server", &["127.0.0.1"]);
    authority.client("client", &["client.example"]);
    Authority::new(&folder, "other-ca").client("stranger", &["client.example"]);
    folder
}

async fn ingress(folder: &Folder, service: &Server, tls: &str) -> Gate {
    Gate::start(
        folder,
        "ingress",
        &ingress_config(
            &service.url(),
            &Extra {
                ingress: tls,
                ..Extra::default()
            },
        ),
    )
    .await
}

async fn assert_check_fails_with(egress: &Gate, advice: &str) {
    let check = egress.command(&["check", "--connect"]).await;
    assert!(
        !check.success && check.stdout.contains(advice) && !check.stdout.contains("ca_file"),
        "{check:?}"
    );
}

async fn assert_not_sent(egress: &Gate, body_bytes: usize) {
    let reply = client::post(egress.address("egress"), "/org-b/")
        .body(vec![b'x'; body_bytes])
        .send()
        .await;
    assert_eq!(
        reply.outcome(),
        "503 PEER_UNREACHABLE tls_failed",
        "{}",
        reply.text()
    );
    assert!(
        reply.json()["dispatched"] == "no" && reply.text().contains("client_cert_file"),
        "{}",
        reply.text()
    );
}

/// It takes two connections, and is slow to judge each one's certificate.
fn slow_server(folder: &Folder, sends_alert: bool) -> SocketAddr {
    let verifier = WebPkiClientVerifier::builder_with_provider(
        roots(folder).into(),
        default_provider().into(),
    )
    .build()
    .unwrap();
    let (chain, key) = identity(folder, "server");
    let config = Arc::new(
        ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten().take(2) {
            let mut tls = ServerConnection::new(Arc::clone(&config)).unwrap();
            while tls.read_tls(&mut socket).unwrap() > 0 && tls.process_new_packets().is_ok() {
                while tls.wants_write() {
                    tls.write_tls(&mut socket).unwrap();
                }
                thread::sleep(Duration::from_millis(200));
            }
            if sends_alert {
                tls.write_tls(&mut socket).unwrap();
            }
        }
    });
    address
}

#[tokio::test]
async fn a_refusal_of_our_certificate_after_the_handshake_means_that_nothing_was_sent() {
    let (folder, service) = (folder().await, Server::ok().await);
    let ingress = ingress(
        &folder,
        &service,
        &format!("{TLS}\nclient_ca_file = 'ca.pem'"),
    )
    .await;
    for version in ["1.1", "2"] {
        let start = async |keys: &str| {
            let config = egress_before(
                ingress.address("ingress"),
                &format!("http_version = '{version}'\n{keys}"),
            );
            Gate::start(&folder, "egress", &config).await
        };
        for certificate in ["", STRANGER] {
            let egress = start(certificate).await;
            assert_not_sent(&egress, 10).await;
            assert_check_fails_with(&egress, "client_cert_file").await;
        }
        let accepted = start(&STRANGER.replace("stranger", "client")).await;
        assert!(accepted.command(&["check", "--connect"]).await.success);
    }
}

#[tokio::test]
async fn a_refusal_that_comes_after_the_request_was_written_also_means_not_sent() {
    let folder = folder().await;
    let egress = Gate::start(
        &folder,
        "egress",
        &egress_before(slow_server(&folder, true), STRANGER),
    )
    .await;
    for body_bytes in [10, 200_000] {
        assert_not_sent(&egress, body_bytes).await;
    }
}

#[tokio::test]
async fn check_fails_for_a_server_that_refuses_our_certificate_by_hanging_up() {
    let folder = folder().await;
    let egress = Gate::start(
        &folder,
        "egress",
        &egress_before(slow_server(&folder, false), STRANGER),
    )
    .await;
    assert_check_fails_with(&egress, "client_cert_file").await;
}

#[tokio::test]
async fn a_self_signed_certificate_works_as_ca_file_or_is_told_what_it_lacks() {
    let (folder, service) = (Folder::with_keys().await, Server::ok().await);
    for (is_ca, names, advice) in [
        (
            IsCa::Ca(BasicConstraints::Unconstrained),
            vec!["127.0.0.1".to_owned()],
            Some("CA:FALSE"),
        ),
        (IsCa::ExplicitNoCa, vec![], Some("has no subjectAltName")),
        (IsCa::ExplicitNoCa, vec!["127.0.0.1".to_owned()], None),
    ] {
        let (mut params, key) = (
            CertificateParams::new(names).unwrap(),
            KeyPair::generate().unwrap(),
        );
        params.is_ca = is_ca;
        let pem = params.self_signed(&key).unwrap().pem();
        folder.write("server.pem", &pem);
        folder.write("ca.pem", &pem);
        folder.write("server.key", key.serialize_pem());
        let ingress = ingress(&folder, &service, TLS).await;
        let egress = Gate::start(
            &folder,
            "egress",
            &egress_before(ingress.address("ingress"), ""),
        )
        .await;
        match advice {
            Some(advice) => assert_check_fails_with(&egress, advice).await,
            None => assert!(egress.command(&["check", "--connect"]).await.success),
        }
    }
}
