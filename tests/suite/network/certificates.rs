//! Certificates that expire: other parties', and our own.

use std::{net::SocketAddr, sync::Arc};

use rustls::{ClientConfig, RootCertStore, ServerConfig, crypto::aws_lc_rs::default_provider};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{
    client, eventually,
    machine::{DAY, Machine},
    orgs::{Extra, ingress_config},
    process::{Folder, Gate},
    server::Server,
    tls::Authority,
};

const ROLES: [&str; 2] = ["egress", "ingress"];

pub(super) fn identity(
    folder: &Folder,
    file: &str,
) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    let certificate = CertificateDer::from_pem_file(folder.path(&format!("{file}.pem"))).unwrap();
    (
        vec![certificate],
        PrivateKeyDer::from_pem_file(folder.path(&format!("{file}.key"))).unwrap(),
    )
}

pub(super) fn roots(folder: &Folder) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(folder.path("ca.pem")).unwrap())
        .unwrap();
    roots
}

/// An egress with the pinned peer `org-b` at that address.
pub(super) fn egress_before(address: SocketAddr, keys: &str) -> String {
    format!(
        "org = 'org-a'\n[egress]\nlisten = '127.0.0.1:0'\n[egress.peers.org-b]\nurl = 'https://{address}'\ntrust = 'pinned'\n\
         ca_file = 'ca.pem'\nroutes = [{{ path = '/', capability = 'work' }}]\n{keys}\n"
    )
}

/// `server` and `client` are valid from yesterday for a month.
async fn folder() -> Folder {
    let folder = Folder::with_keys().await;
    let authority = Authority::new(&folder, "ca").valid_between(-1, 30);
    authority.server("server", &["127.0.0.1"]);
    authority.client("client", &["agent.example"]);
    folder
}

/// A listener that needs a client certificate. Nothing is sent to what is behind it.
async fn listener(role: &str, machine: &Machine, folder: &Folder, behind: &Server) -> Gate {
    let tls = format!(
        "[{role}.tls]\ncert_file = 'server.pem'\nkey_file = 'server.key'\nclient_ca_file = 'ca.pem'"
    );
    let config = match role {
        "egress" => egress_before(behind.address, &tls),
        _ => ingress_config(
            &behind.url(),
            &Extra {
                ingress: &tls,
                ..Extra::default()
            },
        ),
    };
    machine.start(folder, role, &config).await
}

/// It resumes sessions where it can.
fn connector(folder: &Folder) -> TlsConnector {
    let (chain, key) = identity(folder, "client");
    Arc::new(
        ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots(folder))
            .with_client_auth_cert(chain, key)
            .unwrap(),
    )
    .into()
}

async fn connect(connector: &TlsConnector, address: SocketAddr) -> TlsStream<TcpStream> {
    connector
        .connect(
            address.ip().into(),
            TcpStream::connect(address).await.unwrap(),
        )
        .await
        .unwrap()
}

async fn is_answered(stream: &mut TlsStream<TcpStream>) -> bool {
    let exchange = async {
        stream
            .write_all(b"HEAD /nothing HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n")
            .await?;
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await?);
        }
        std::io::Result::Ok(())
    };
    exchange.await.is_ok()
}

#[tokio::test]
async fn a_client_cannot_resume_a_session_once_its_certificate_has_expired() {
    for role in ROLES {
        let (folder, machine, behind) = (folder().await, Machine::new(), Server::ok().await);
        let (gate, connector) = (
            listener(role, &machine, &folder, &behind).await,
            connector(&folder),
        );
        assert!(is_answered(&mut connect(&connector, gate.address(role)).await).await);
        machine.set_clock(31 * DAY);
        assert!(
            !is_answered(&mut connect(&connector, gate.address(role)).await).await,
            "{role}"
        );
    }
}

#[tokio::test]
async fn a_busy_connection_is_closed_when_its_certificate_expires_or_its_root_is_removed() {
    for (role, expires) in [("egress", true), ("ingress", false)] {
        let (folder, machine, behind) = (folder().await, Machine::new(), Server::ok().await);
        let gate = listener(role, &machine, &folder, &behind).await;
        let until_the_end = 30 * DAY - jiff::Timestamp::now().as_second() % DAY;
        machine.set_clock(until_the_end - 600);
        gate.edit_config(
            &format!("[{role}]"),
            &format!("[{role}]\nclient_timeout = '1h'"),
        )
        .await;
        let mut stream = connect(&connector(&folder), gate.address(role)).await;
        gate.edit_config("cert_file =", "cert_file  =").await;
        for _ in 0..8 {
            assert!(
                is_answered(&mut stream).await,
                "a reload that changes nothing closed it"
            );
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        if expires {
            machine.set_clock(until_the_end + 600);
        } else {
            Authority::new(&folder, "ca");
        }
        eventually("the connection is closed", async || {
            !is_answered(&mut stream).await
        })
        .await;
    }
}

#[tokio::test]
async fn no_session_is_resumed_with_a_server_whose_certificate_has_expired() {
    let (folder, machine, service) = (Folder::new(), Machine::new(), Server::ok().await);
    Authority::new(&folder, "ca")
        .valid_between(-1, 2)
        .server("server", &["127.0.0.1"]);
    let (chain, key) = identity(&folder, "server");
    let acceptor = TlsAcceptor::from(Arc::new(
        ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    ));
    let (socket, behind) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        service.address,
    );
    let config = egress_before(socket.local_addr().unwrap(), "pool_idle_timeout = '0s'");
    let _terminator = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((stream, _)) = socket.accept().await {
            let accepted = acceptor.accept(stream);
            tokio::spawn(async move {
                copy_bidirectional(&mut accepted.await?, &mut TcpStream::connect(behind).await?)
                    .await
            });
        }
    }));
    // A session outlasts the certificate only if it began shortly before the end.
    let until_the_end = 2 * DAY - jiff::Timestamp::now().as_second() % DAY;
    machine.set_clock(until_the_end - 600);
    let egress = machine.start(&folder, "egress", &config).await;
    let send = async || {
        client::post(egress.address("egress"), "/org-b/")
            .send()
            .await
    };
    assert_eq!(send().await.outcome(), "200 FORWARDED");
    machine.set_clock(until_the_end + 600);
    let reply = send().await;
    assert_eq!(reply.outcome(), "503 PEER_UNREACHABLE tls_failed");
    assert!(reply.text().contains("renewed"), "{}", reply.text());
}

#[tokio::test]
async fn check_warns_of_our_own_certificate_near_its_end_and_fails_outside_its_dates() {
    let (folder, behind) = (Folder::new(), Server::ok().await);
    for (keys, key) in [
        (
            "[egress.tls]\ncert_file = 'own.pem'\nkey_file = 'own.key'",
            "egress.tls.cert_file",
        ),
        (
            "client_cert_file = 'own.pem'\nclient_key_file = 'own.key'",
            "egress.peers.org-b.client_cert_file",
        ),
    ] {
        folder.write("epochgate.toml", egress_before(behind.address, keys));
        for (first, last, passes, text) in [
            (-60, 30, true, None),
            (-1, 3, true, None),
            (-80, 10, true, Some("expires at")),
            (-90, -1, false, Some("expired at")),
            (2, 90, false, Some("is not valid until")),
        ] {
            Authority::new(&folder, "ca")
                .valid_between(first, last)
                .server("own", &["127.0.0.1"]);
            let check = folder.run(&["check"]).await;
            let says = text.map_or(!check.stderr.contains(key), |text| {
                check.stderr.contains(&format!("{key} {text}"))
            });
            assert!(
                check.success == passes && says,
                "{first} to {last}: {check:?}"
            );
        }
    }
}

#[tokio::test]
async fn the_log_the_metrics_and_readiness_follow_a_listeners_certificate() {
    for role in ROLES {
        let (folder, machine, behind) = (folder().await, Machine::new(), Server::ok().await);
        let (gate, key) = (
            listener(role, &machine, &folder, &behind).await,
            format!("{role}.tls.cert_file"),
        );
        let readiness = async || {
            client::get(gate.address("admin"), "/readyz")
                .send()
                .await
                .code
        };
        let expiry = async || {
            gate.metric("certificate_expiry_timestamp_seconds", &[("key", &key)])
                .await as i64
        };
        let end = expiry().await;
        assert!(
            (29 * DAY - 600..=30 * DAY).contains(&(end - jiff::Timestamp::now().as_second())),
            "{end}"
        );
        assert!(gate.events("the certificate").is_empty());
        for (days, text, code) in [(27, "expires at", 200), (31, "expired at", 503)] {
            machine.set_clock(days * DAY);
            eventually("it is logged", async || {
                gate.events(&format!("{key} {text}")).len() == 1
            })
            .await;
            assert_eq!(readiness().await, code);
        }
        Authority::new(&folder, "ca")
            .valid_between(30, 120)
            .server("server", &["127.0.0.1"]);
        eventually("the new certificate counts", async || {
            expiry().await >= end + 90 * DAY
        })
        .await;
        assert_eq!(readiness().await, 200);
    }
}

#[tokio::test]
async fn while_the_clients_root_cannot_be_read_no_client_certificate_is_accepted() {
    for role in ROLES {
        let (folder, machine, behind) = (folder().await, Machine::new(), Server::ok().await);
        let (gate, connector) = (
            listener(role, &machine, &folder, &behind).await,
            connector(&folder),
        );
        gate.edit_config(
            "client_ca_file = 'ca.pem'",
            "client_ca_file = 'missing.pem'",
        )
        .await;
        assert!(
            !is_answered(&mut connect(&connector, gate.address(role)).await).await,
            "{role}"
        );
        gate.edit_config("missing.pem", "ca.pem").await;
        assert!(
            is_answered(&mut connect(&connector, gate.address(role)).await).await,
            "{role}"
        );
    }
}
