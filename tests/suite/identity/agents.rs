//! TLS on the egress listener, and agents known by token or certificate.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use http_body_util::Empty;
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, RootCertStore};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{HEALTH, egress};
use crate::support::{
    PATIENCE,
    client::{self, Connection, Reply},
    eventually,
    peer::{Peer, dispatch},
    process::Gate,
    server::header,
};

const TLS: &str = "[egress.tls]\ncert_file = \"server.pem\"\nkey_file = \"server.key\"\n";
const OPTIONAL: &str = "client_ca_file = \"ca.pem\"\nrequire_client_cert = false\n";
const BY_TOKEN: &str = r#"
[egress.agents.planner]
token_file = "planner.secret"
peers = ["org-b"]
[egress.agents.writer]
token_file = "writer.secret"
peers = ["org-b"]
capabilities = ["translate"]
"#;

const DELEGATED: &str = "200 DELEGATED";
const UNKNOWN: &str = "401 BAD_REQUEST unknown_agent";
const NOT_ALLOWED: &str = "403 CAPABILITY_DENIED agent_not_allowed";
const NO_ANSWER: &str = "no answer";

/// The outcome of a dispatch over TLS, showing the certificate in `FILE.pem`.
async fn over_tls(
    egress: &Gate,
    file: Option<&str>,
    token: Option<&str>,
    capability: &str,
) -> String {
    let certificate = |file: &str| {
        CertificateDer::from_pem_file(egress.folder.path(&format!("{file}.pem"))).unwrap()
    };
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca")).unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let config = match file {
        Some(file) => {
            let key =
                PrivateKeyDer::from_pem_file(egress.folder.path(&format!("{file}.key"))).unwrap();
            config
                .with_client_auth_cert(vec![certificate(file)], key)
                .unwrap()
        }
        None => config.with_no_client_auth(),
    };
    let address = egress.address("egress");
    let mut request =
        Request::post(format!("/org-b/{capability}")).header("host", address.to_string());
    if let Some(token) = token {
        request = request.header("proxy-authorization", format!("Bearer {token}"));
    }
    let exchange = async {
        let stream = TcpStream::connect(address).await.unwrap();
        let stream = TlsConnector::from(Arc::new(config))
            .connect(address.ip().into(), stream)
            .await
            .ok()?;
        let (mut sender, connection) = handshake(TokioIo::new(stream)).await.ok()?;
        tokio::spawn(connection);
        let (head, _) = sender
            .send_request(request.body(Empty::<Bytes>::new()).unwrap())
            .await
            .ok()?
            .into_parts();
        Some(
            Reply {
                code: head.status.as_u16(),
                headers: head.headers,
                body: Bytes::new(),
            }
            .outcome(),
        )
    };
    tokio::time::timeout(PATIENCE, exchange)
        .await
        .unwrap()
        .unwrap_or(NO_ANSWER.to_owned())
}

#[tokio::test]
async fn client_certificates_are_ignored_optional_or_required_as_configured() {
    for (setting, expected) in [
        ("", [DELEGATED, DELEGATED, DELEGATED]),
        (OPTIONAL, [DELEGATED, DELEGATED, NO_ANSWER]),
        (
            "client_ca_file = \"ca.pem\"",
            [DELEGATED, NO_ANSWER, NO_ANSWER],
        ),
    ] {
        let peer = Peer::start().await;
        let egress = egress(&peer, &format!("{TLS}{setting}")).await;
        for (file, expected) in [Some("by-dns"), None, Some("stranger")]
            .into_iter()
            .zip(expected)
        {
            assert_eq!(
                over_tls(&egress, file, None, "summarize").await,
                expected,
                "{setting:?} {file:?}"
            );
        }
        let plain = Connection::open(egress.address("egress"))
            .await
            .try_send(dispatch(&egress, "summarize"))
            .await;
        assert!(!plain.is_ok_and(|reply| reply.code == 200));
        assert_eq!(
            peer.dispatches().len(),
            expected
                .iter()
                .filter(|outcome| **outcome == DELEGATED)
                .count()
        );
    }
}

#[tokio::test]
async fn a_certificate_names_an_agent_unless_a_token_is_sent() {
    let peer = Peer::start().await;
    let agents = BY_TOKEN
        .replace(
            "planner]",
            "planner]\ncertificate_name = \"planner.org-a.example\"",
        )
        .replace(
            "token_file = \"writer.secret\"",
            "certificate_name = \"spiffe://org-a.example/writer\"",
        );
    let egress = egress(&peer, &format!("{TLS}{OPTIONAL}{agents}")).await;
    for (file, token, capability, expected) in [
        (Some("by-dns"), None, "summarize", DELEGATED),
        (Some("by-uri"), None, "translate", DELEGATED),
        (Some("by-uri"), None, "summarize", NOT_ALLOWED),
        (Some("unlisted"), None, "summarize", UNKNOWN),
        (Some("stranger"), None, "summarize", NO_ANSWER),
        (None, None, "summarize", UNKNOWN),
        (None, Some("hush-planner"), "summarize", DELEGATED),
        (Some("by-uri"), Some("hush-planner"), "summarize", DELEGATED),
        (Some("by-dns"), Some("wrong"), "summarize", UNKNOWN),
    ] {
        assert_eq!(
            over_tls(&egress, file, token, capability).await,
            expected,
            "{file:?} {token:?} {capability}"
        );
    }
    assert_eq!(peer.dispatches().len(), 4);
}

#[tokio::test]
async fn a_token_admits_an_agent_to_what_it_lists_and_is_not_forwarded() {
    let peer = Peer::start().await;
    let other = format!(
        "[egress.peers.org-c]\nurl = \"{}\"\ntrust = \"pinned\"\n\
         routes = [{{ path = \"/summarize\", capability = \"summarize\" }}, {{ path = \"/health\", gated = false }}]",
        peer.server.url()
    );
    let egress = egress(&peer, &format!("{HEALTH}{other}{BY_TOKEN}")).await;
    // One connection, since an agent is known by each request's token and not by an earlier one.
    let mut connection = Connection::open(egress.address("egress")).await;
    for (name, value, path, expected) in [
        (
            "proxy-authorization",
            "Bearer hush-planner",
            "/org-b/summarize",
            DELEGATED,
        ),
        (
            "authorization",
            "Bearer hush-planner",
            "/org-b/summarize",
            UNKNOWN,
        ),
        (
            "proxy-authorization",
            "bearer hush-writer",
            "/org-b/translate",
            DELEGATED,
        ),
        (
            "proxy-authorization",
            "Bearer hush-writer",
            "/org-b/summarize",
            NOT_ALLOWED,
        ),
        (
            "proxy-authorization",
            "Bearer hush-writer",
            "/org-b/health",
            "200 PASSED",
        ),
        (
            "proxy-authorization",
            "Bearer hush-planner",
            "/org-c/summarize",
            NOT_ALLOWED,
        ),
        (
            "proxy-authorization",
            "Bearer hush-planner",
            "/org-c/health",
            NOT_ALLOWED,
        ),
        (
            "proxy-authorization",
            "Bearer hush-plan",
            "/org-b/summarize",
            UNKNOWN,
        ),
        (
            "proxy-authorization",
            "Basic hush-planner",
            "/org-b/summarize",
            UNKNOWN,
        ),
        ("proxy-authorization", "Bearer", "/org-b/summarize", UNKNOWN),
        ("accept", "*/*", "/org-b/health", UNKNOWN),
        ("accept", "*/*", "/no-such-peer/summarize", UNKNOWN),
    ] {
        let reply = connection
            .send(client::get(egress.address("egress"), path).header(name, value))
            .await;
        assert_eq!(reply.outcome(), expected, "{name}: {value} at {path}");
    }
    assert_eq!(peer.dispatches().len(), 3);
    assert!(
        peer.server
            .seen()
            .iter()
            .all(|request| header(request, "proxy-authorization").is_empty())
    );
}

#[tokio::test]
async fn a_replaced_token_file_takes_effect_without_a_restart() {
    let peer = Peer::start().await;
    let egress = egress(&peer, BY_TOKEN).await;
    let outcome = async |token| {
        dispatch(&egress, "summarize")
            .header("proxy-authorization", format!("Bearer {token}"))
            .send()
            .await
            .outcome()
    };
    egress.folder.write("planner.secret", "rotated");
    eventually("the new token works", async || {
        outcome("rotated").await == DELEGATED
    })
    .await;
    assert_eq!(outcome("hush-planner").await, UNKNOWN);
}
