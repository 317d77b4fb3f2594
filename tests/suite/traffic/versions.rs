//! Which HTTP version each hop speaks.

use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore, ServerConfig, crypto::aws_lc_rs::default_provider};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::ends::*;
use crate::support::{
    orgs::{Extra, egress_config, ingress_config},
    process::{Folder, Gate},
    tls::Authority,
};

const TLS: &str = "tls = { cert_file = \"server.pem\", key_file = \"server.key\" }";
pub(super) const ROOT: &str = "ca_file = \"root.pem\"";

pub(super) async fn certified_folder() -> Folder {
    let folder = Folder::with_keys().await;
    Authority::new(&folder, "root").server("server", &["127.0.0.1"]);
    folder
}

pub(super) async fn tls_service(folder: &Folder, protocols: &[&str]) -> Service {
    let chain = vec![CertificateDer::from_pem_file(folder.path("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(folder.path("server.key")).unwrap();
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
    Service::start(Some(config)).await
}

#[tokio::test]
async fn alpn_and_http_version_choose_the_outgoing_version() {
    let both: &[&str] = &["h2", "http/1.1"];
    let cases = [
        (None, "", HTTP1),
        (None, http_version(HTTP2), HTTP2),
        (Some(both), "", HTTP2),
        (Some(both), http_version(HTTP1), HTTP1),
        (Some(both), http_version(HTTP2), HTTP2),
        (Some(&["http/1.1"]), "", HTTP1),
        (Some(&[]), "", HTTP1),
    ];
    let folder = certified_folder().await;
    for (offered, setting, expected) in cases {
        let (service, root) = match offered {
            Some(protocols) => (tls_service(&folder, protocols).await, ROOT),
            None => (Service::start(None).await, ""),
        };
        let egress = pinned_egress(&folder, &service.url, &format!("{root}\n{setting}")).await;
        for agent in VERSIONS {
            let request = service
                .complete(send(
                    egress.address("egress"),
                    agent,
                    summarize(),
                    whole(""),
                ))
                .await
                .request;
            assert_eq!(request.version(), expected, "{offered:?} {setting}");
            let host = request
                .uri()
                .authority()
                .map(|authority| authority.as_str());
            let host = host.or_else(|| request.headers()["host"].to_str().ok());
            assert_eq!(host, service.url.rsplit('/').next());
        }
    }
}

#[tokio::test]
async fn a_dispatch_crosses_two_tls_hops_in_either_version() {
    for (setting, expected) in [("", HTTP2), (http_version(HTTP1), HTTP1)] {
        let folder = certified_folder().await;
        let service = tls_service(&folder, &["h2", "http/1.1"]).await;
        let (peer, ingress) = (
            format!("wait = \"20s\"\n{ROOT}\n{setting}"),
            format!("{TLS}\n{ROOT}\n{setting}"),
        );
        let extra = Extra {
            peer: &peer,
            ingress: &ingress,
            top: "",
        };
        let ingress = Gate::start(&folder, "ingress", &ingress_config(&service.url, &extra)).await;
        let url = format!("https://{}", ingress.address("ingress"));
        let egress = Gate::start(&folder, "egress", &egress_config(&url, &extra)).await;
        let exchange = service
            .complete(send(
                egress.address("egress"),
                HTTP1,
                summarize(),
                whole(""),
            ))
            .await;
        assert_eq!(exchange.request.version(), expected);
    }
}

#[tokio::test]
async fn both_tls_listeners_offer_both_versions() {
    let (folder, service) = (certified_folder().await, Service::start(None).await);
    let config = ingress_config(
        &service.url,
        &Extra {
            ingress: TLS,
            ..Extra::default()
        },
    );
    let gate = Gate::start(
        &folder,
        "both",
        &format!(
            "{config}\n[egress]\nlisten = \"127.0.0.1:0\"\n{TLS}\n\
        peers.org-c = {{ url = \"{}\", trust = \"pinned\" }}",
            service.url
        ),
    )
    .await;
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(folder.path("root.pem")).unwrap())
        .unwrap();
    let connector = TlsConnector::from(Arc::new(
        ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    ));
    for address in [gate.address("egress"), gate.address("ingress")] {
        for protocol in ["h2", "http/1.1"] {
            let stream = TcpStream::connect(address).await.unwrap();
            let stream = connector
                .with_alpn(vec![protocol.into()])
                .connect(address.ip().into(), stream)
                .await
                .unwrap();
            assert_eq!(
                stream.get_ref().1.alpn_protocol(),
                Some(protocol.as_bytes())
            );
        }
    }
}

#[tokio::test]
async fn bodies_and_trailers_cross_every_mix_of_versions() {
    for mix in 0..8 {
        let [agent, between, upstream] = [0, 1, 2].map(|hop| VERSIONS[mix >> hop & 1]);
        let chain = Chain::with(agent, http_version(between), http_version(upstream)).await;
        let declared = "checksum, federation-org";
        let (feed, body) = fed();
        feed.send("a task");
        feed.end_with(&[("checksum", "1"), ("federation-org", "org-c")]);
        let pending = chain.send(
            summarize()
                .header("te", "trailers")
                .header("trailer", declared),
            body,
        );

        let mut exchange = chain.service.next().await;
        assert_eq!(exchange.request.version(), upstream);
        let (text, trailers) = rest(exchange.request.body_mut()).await.unwrap();
        assert_eq!(
            format!("{text} {trailers:?}"),
            r#"a task {"checksum": "1"}"#,
            "mix {mix}"
        );
        let feed = exchange.stream(&[("trailer", declared)]);
        feed.send("done");
        feed.end_with(&[("checksum", "2"), ("federation-org", "org-c")]);

        let (text, trailers) = rest(pending.response().await.body_mut()).await.unwrap();
        assert_eq!(
            format!("{text} {trailers:?}"),
            r#"done {"checksum": "2"}"#,
            "mix {mix}"
        );
    }
}
