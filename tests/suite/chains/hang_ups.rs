//! An agent whose dispatch waits at the gates, with a body that nobody has asked for yet.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rustls::{ClientConfig, RootCertStore};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use crate::support::{
    PATIENCE,
    chain::admin,
    eventually,
    orgs::{Extra, Orgs, egress_config, ingress_config},
    peer::{NEGOTIATE, Peer},
    process::{Folder, Gate},
    server::{Server, answer},
    tls::Authority,
};

const WAIT: &str = "federation-wait: 60s\r\n";
/// A request that ends before it is looked at is not counted.
const TO_BEGIN: Duration = Duration::from_secs(1);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

struct Stage {
    orgs: Orgs,
    is_secure: bool,
    /// For each request whose head has reached the application, its body if that came whole.
    arrived: Arc<Mutex<Vec<Option<Bytes>>>>,
}

impl Stage {
    /// The work is paused, and there is one place to wait in.
    async fn start(is_secure: bool, peer: &str) -> Self {
        let arrived = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&arrived);
        let service = Server::streaming(move |request: Request<Incoming>| {
            let log = Arc::clone(&log);
            async move {
                let body = request.into_body().collect().await;
                log.lock()
                    .unwrap()
                    .push(body.ok().map(|body| body.to_bytes()));
                answer(200, &[], "")
            }
        });
        let (service, folder) = (service.await, Folder::with_keys().await);
        let ingress = Gate::start(
            &folder,
            "ingress",
            &ingress_config(&service.url(), &Extra::default()),
        )
        .await;
        Authority::new(&folder, "ca").server("egress", &["127.0.0.1"]);
        let tls = if is_secure {
            "tls = { cert_file = 'egress.pem', key_file = 'egress.key' }"
        } else {
            ""
        };
        let extra = Extra {
            peer: &format!("max_held = 2\nbackoff_max = '300ms'\n{peer}"),
            ..Extra::default()
        };
        let config = egress_config(&format!("http://{}", ingress.address("ingress")), &extra);
        let egress = Gate::start(
            &folder,
            "egress",
            &config.replace("[egress]", &format!("[egress]\n{tls}")),
        )
        .await;
        admin(&ingress, "/pause", r#"{"reason": "a test"}"#).await;
        Self {
            orgs: Orgs {
                egress,
                ingress,
                service,
            },
            is_secure,
            arrived,
        }
    }

    async fn connect(&self) -> Box<dyn Stream> {
        let address = self.orgs.egress.address("egress");
        let stream = TcpStream::connect(address).await.unwrap();
        if !self.is_secure {
            return Box::new(stream);
        }
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(self.orgs.egress.folder.path("ca.pem")).unwrap())
            .unwrap();
        let config = ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ));
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Box::new(
            TlsConnector::from(Arc::new(config))
                .connect(address.ip().into(), stream)
                .await
                .unwrap(),
        )
    }

    async fn open(&self, fields: &str) -> Box<dyn Stream> {
        let (mut stream, start) = (
            self.connect().await,
            "POST /org-b/summarize HTTP/1.1\r\nhost: localhost",
        );
        stream
            .write_all(format!("{start}\r\nconnection: close\r\n{fields}\r\n").as_bytes())
            .await
            .unwrap();
        stream.flush().await.unwrap();
        stream
    }

    async fn until_ended(&self, count: usize) {
        let ended = async || self.orgs.egress.metric("dispatches_total", &[]).await == count as f64;
        timeout(PATIENCE / 3, eventually("it has ended", ended))
            .await
            .expect("the dispatch still waits");
    }

    /// A last dispatch takes the place, and is the only one that the application ever sees.
    async fn assert_nothing_is_sent(&self) {
        let last = self.open(&format!("{WAIT}content-length: 0\r\n")).await;
        admin(&self.orgs.ingress, "/resume", "").await;
        assert!(response(last).await.starts_with("HTTP/1.1 200"));
        assert_eq!(*self.arrived.lock().unwrap(), [Some(Bytes::new())]);
    }
}

async fn response(mut stream: Box<dyn Stream>) -> String {
    let mut response = Vec::new();
    timeout(PATIENCE, stream.read_to_end(&mut response))
        .await
        .unwrap()
        .ok();
    String::from_utf8_lossy(&response).into_owned()
}

fn numbered(size: usize) -> Vec<u8> {
    (0..251).collect::<Vec<u8>>().repeat(size / 251 + 1)[..size].to_vec()
}

/// The field that frames `body`, and what is sent for it.
fn framed(body: &[u8], is_chunked: bool) -> (String, Vec<u8>) {
    if !is_chunked {
        return (format!("content-length: {}\r\n", body.len()), body.to_vec());
    }
    let size = format!("{:x}\r\n", body.len());
    (
        "transfer-encoding: chunked\r\n".to_owned(),
        [size.as_bytes(), body, b"\r\n0\r\n\r\n"].concat(),
    )
}

#[tokio::test]
async fn an_http1_agent_that_hangs_up_frees_its_place_and_nothing_is_sent() {
    for is_secure in [false, true] {
        let stage = Stage::start(is_secure, "").await;
        // The last is more than the sockets hold, so its end cannot arrive until it is read.
        let cases = [(12_000, false), (300_000, true), (24 << 20, false)];
        for (number, (size, is_chunked)) in cases.into_iter().enumerate() {
            let (field, bytes) = framed(&numbered(size), is_chunked);
            let mut stream = stage.open(&format!("{WAIT}{field}")).await;
            timeout(Duration::from_secs(5), stream.write_all(&bytes))
                .await
                .ok();
            sleep(TO_BEGIN).await;
            drop(stream);
            stage.until_ended(number + 1).await;
        }
        let stream = stage
            .open(&format!(
                "{WAIT}content-length: 9\r\nexpect: 100-continue\r\n"
            ))
            .await;
        sleep(TO_BEGIN).await;
        drop(stream);
        stage.until_ended(cases.len() + 1).await;
        stage.assert_nothing_is_sent().await;
    }
}

#[tokio::test]
async fn a_hang_up_is_seen_during_the_peers_own_wait_too() {
    let peer = Peer::start().await;
    peer.intercept(async |request, usual| {
        if request.uri() == NEGOTIATE {
            std::future::pending().await
        } else {
            usual
        }
    });
    let egress = peer.egress("wait = '2m'\nfetch_timeout = '2m'").await;
    for (number, size) in [12_000, 2 << 20].into_iter().enumerate() {
        let mut stream = TcpStream::connect(egress.address("egress")).await.unwrap();
        let head = format!(
            "POST /org-b/summarize HTTP/1.1\r\nhost: localhost\r\ncontent-length: {size}\r\n\r\n"
        );
        timeout(
            PATIENCE,
            stream.write_all(&[head.as_bytes(), &numbered(size)].concat()),
        )
        .await
        .unwrap()
        .unwrap();
        sleep(TO_BEGIN).await;
        drop(stream);
        eventually("it has ended", async || {
            egress.metric("dispatches_total", &[]).await > number as f64
        })
        .await;
    }
}

#[tokio::test]
async fn an_http2_agent_that_resets_or_hangs_up_frees_its_place_and_nothing_is_sent() {
    for is_secure in [false, true] {
        let stage = Stage::start(is_secure, "").await;
        for (number, closes) in [false, true].into_iter().enumerate() {
            let (mut sender, connection) =
                h2::client::handshake(stage.connect().await).await.unwrap();
            let connection = tokio::spawn(connection);
            let head =
                Request::post("http://localhost/org-b/summarize").header("federation-wait", "60s");
            let (_response, mut body) = sender.send_request(head.body(()).unwrap(), false).unwrap();
            body.send_data(numbered(2 << 20).into(), true).unwrap();
            sleep(Duration::from_secs(1)).await;
            if closes {
                connection.abort()
            } else {
                body.send_reset(h2::Reason::CANCEL)
            }
            stage.until_ended(number + 1).await;
        }
        stage.assert_nothing_is_sent().await;
    }
}

#[tokio::test]
async fn an_agent_that_stays_has_its_body_sent_whole_however_much_was_read_ahead() {
    for (size, is_chunked, before_resume) in [
        (200_000, false, 200_000),
        (6 << 20, true, 3 << 20),
        (6 << 20, false, 5000),
    ] {
        let (stage, body) = (Stage::start(false, "").await, numbered(size));
        let (field, bytes) = framed(&body, is_chunked);
        let mut stream = stage.open(&format!("{WAIT}{field}")).await;
        timeout(PATIENCE, stream.write_all(&bytes[..before_resume]))
            .await
            .unwrap()
            .unwrap();
        sleep(Duration::from_millis(300)).await;
        admin(&stage.orgs.ingress, "/resume", "").await;
        sleep(Duration::from_millis(700)).await;
        stream.write_all(&bytes[before_resume..]).await.unwrap();
        assert!(response(stream).await.starts_with("HTTP/1.1 200"));
        assert!(*stage.arrived.lock().unwrap() == [Some(body.into())]);
    }
}

#[tokio::test]
async fn a_body_that_does_not_fit_in_max_buffered_may_not_wait_long() {
    let stage = Stage::start(false, "max_buffered = '64KiB'").await;
    for is_chunked in [false, true] {
        let (field, bytes) = framed(&numbered(100_000), is_chunked);
        let mut stream = stage.open(&format!("{WAIT}{field}")).await;
        stream.write_all(&bytes).await.unwrap();
        let refusal = response(stream).await;
        assert!(
            refusal.contains("too_much_buffered") && refusal.contains(r#""dispatched":"no""#),
            "{refusal}"
        );
    }
    stage.assert_nothing_is_sent().await;
}
