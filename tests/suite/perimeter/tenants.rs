//! What one peer or agent can do to another.

use std::sync::Arc;

use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::pinned;
use crate::{
    answers::moves::{DELEGATED, ON_HOLD, ONE_TRY, hinted, on_dispatch, outcome, until},
    support::{
        client::{self, Reply},
        eventually,
        peer::{NEGOTIATE, Peer, dispatch},
        process::{BINARY, Folder, Gate},
        server::{Server, answer, header},
        tls::Authority,
    },
};

/// `org-b`, under `/base`, answers with the header that the request asks for.
async fn mirror() -> (Server, Gate) {
    let peer = Server::start(async |request| {
        answer(
            307,
            &[(header(&request, "name"), header(&request, "value"))],
            "",
        )
    })
    .await;
    let peers = [
        ("org-b", &*format!("{}/base", peer.url()), ""),
        ("org-c", "http://127.0.0.1:9", ""),
    ];
    let egress = pinned(&[BINARY], "", &peers).await;
    (peer, egress)
}

async fn mirrored(egress: &Gate, path: &str, name: &str, value: &str) -> Reply {
    client::post(egress.address("egress"), path)
        .header("name", name)
        .header("value", value)
        .send()
        .await
}

#[tokio::test]
async fn a_peers_cookies_stay_under_its_prefix() {
    let (_peer, egress) = mirror().await;
    for (path, sent, expected) in [
        ("/org-b/pay", "s=1; Path=/", "s=1; Path=/org-b"),
        (
            "/org-b/pay",
            "s=1; path = /org-c; DOMAIN=localhost; HttpOnly",
            "s=1; HttpOnly; Path=/org-b",
        ),
        (
            "/org-b/pay",
            "s=1; Path=/base/a; Path=/base/b; Max-Age=5",
            "s=1; Max-Age=5; Path=/org-b/b",
        ),
        ("/org-b/pay", "s=1; Path=/base/../org-c", "s=1; Path=/org-b"),
        ("/org-b/jobs/7", "s=1", "s=1; Path=/org-b/jobs"),
        ("/org-b", "s=1", "s=1; Path=/org-b"),
    ] {
        assert_eq!(
            mirrored(&egress, path, "set-cookie", sent)
                .await
                .header("set-cookie"),
            expected
        );
    }
    for name in ["set-cookie2", "alt-svc"] {
        assert_eq!(
            mirrored(&egress, "/org-b/pay", name, "h2=\"b.example:443\"")
                .await
                .header(name),
            ""
        );
    }
}

#[tokio::test]
async fn a_location_never_leads_to_another_peer_or_to_the_egress_itself() {
    let (peer, egress) = mirror().await;
    let (url, port) = (peer.url(), egress.address("egress").port());
    for (sent, expected) in [
        ("../org-c/pay".to_owned(), "/org-b/org-c/pay".to_owned()),
        ("next?a=1".to_owned(), "/org-b/jobs/next?a=1".to_owned()),
        ("../../org-c/pay".to_owned(), format!("{url}/org-c/pay")),
        ("%2e%2e/%2E./-/tasks".to_owned(), format!("{url}/-/tasks")),
        ("\\org-c\\pay".to_owned(), format!("{url}/org-c/pay")),
        ("http:/org-c/pay".to_owned(), format!("{url}/org-c/pay")),
        (format!("http://127.0.0.1:{port}/org-c/pay"), String::new()),
        (
            format!("//any.example:{port}/org-b/../org%2Dc/pay"),
            String::new(),
        ),
        (format!("http://localhost:{port}/-/tasks"), String::new()),
        (
            format!("http://127.0.0.1:{port}/org-b/pay"),
            format!("http://127.0.0.1:{port}/org-b/pay"),
        ),
        (
            "https://login.example/org-c".to_owned(),
            "https://login.example/org-c".to_owned(),
        ),
    ] {
        let link = mirrored(&egress, "/org-b/jobs/7", "link", &format!("<{sent}>")).await;
        assert_eq!(
            link.header("link").trim_matches(['<', '>']),
            expected,
            "{sent}"
        );
        for name in ["location", "operation-location", "content-location"] {
            assert_eq!(
                mirrored(&egress, "/org-b/jobs/7", name, &sent)
                    .await
                    .header(name),
                expected,
                "{sent}"
            );
        }
    }
    assert_eq!(
        mirrored(&egress, "/org-b", "location", "org-c/pay")
            .await
            .header("location"),
        format!("{url}/org-c/pay")
    );
}

#[tokio::test]
async fn a_redirect_to_plaintext_on_the_peers_own_host_stays_behind_the_gates() {
    let folder = Folder::new();
    Authority::new(&folder, "ca").server("peer", &["127.0.0.1"]);
    let chain = vec![CertificateDer::from_pem_file(folder.path("peer.pem")).unwrap()];
    let builder = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions();
    let tls = builder.unwrap().with_no_client_auth().with_single_cert(
        chain,
        PrivateKeyDer::from_pem_file(folder.path("peer.key")).unwrap(),
    );
    let (tls, listener) = (
        tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap())),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let address = listener.local_addr().unwrap();
    let root = format!("ca_file = {:?}", folder.path("ca.pem"));
    let egress = pinned(
        &[BINARY],
        "",
        &[("org-b", &format!("https://{address}"), &root)],
    )
    .await;
    for host in [address.to_string(), "127.0.0.1".to_owned()] {
        let serve = async {
            let mut stream = tls
                .accept(listener.accept().await.unwrap().0)
                .await
                .unwrap();
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            let head = format!(
                "HTTP/1.1 307 Moved\r\nlocation: http://{host}/mcp/\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
            );
            stream.write_all(head.as_bytes()).await.unwrap();
            stream.shutdown().await.ok();
        };
        let (reply, ()) = tokio::join!(
            client::get(egress.address("egress"), "/org-b/mcp").send(),
            serve
        );
        assert_eq!(
            reply.header("location"),
            format!("http://{}/org-b/mcp/", egress.address("egress"))
        );
    }
}

#[tokio::test]
async fn an_expired_credential_is_put_on_hold_alone() {
    for (name, expired) in [
        ("authorization", Some("expired")),
        ("cookie", Some("expired")),
        ("authorization", None),
    ] {
        let peer = Peer::start().await;
        let egress = peer.egress(ONE_TRY).await;
        on_dispatch(&peer, move |request, usual| {
            if header(request, name) == "good" {
                usual
            } else {
                answer(401, &[], "")
            }
        });
        let with = async |value: Option<&str>| {
            value
                .iter()
                .fold(dispatch(&egress, "summarize"), |call, value| {
                    call.header(name, value)
                })
                .send()
                .await
                .outcome()
        };
        assert_eq!(with(Some("good")).await, DELEGATED);
        for _ in 0..20 {
            assert_eq!(with(expired).await, "401 DELEGATED");
        }
        assert_eq!(with(Some("good")).await, DELEGATED);
        assert_eq!(
            with(expired).await,
            ON_HOLD,
            "another's success does not lift it"
        );
        assert_eq!(
            (peer.dispatches().len(), peer.requests_to(NEGOTIATE).len()),
            (22, 1)
        );
    }
}

#[tokio::test]
async fn a_credential_that_the_peer_never_sees_does_not_split_the_hold() {
    for setting in ["forward_authorization = false", "credentials.env = 'PATH'"] {
        let peer = Peer::start().await;
        let egress = peer
            .egress(&format!("{ONE_TRY}\nhold_after = 2\n{setting}"))
            .await;
        on_dispatch(&peer, |_, _| answer(401, &[], ""));
        for (own, expected) in [
            ("1", "401 DELEGATED"),
            ("2", "401 DELEGATED"),
            ("3", ON_HOLD),
        ] {
            assert_eq!(
                dispatch(&egress, "summarize")
                    .header("authorization", own)
                    .send()
                    .await
                    .outcome(),
                expected
            );
        }
    }
}

#[tokio::test]
async fn an_agent_that_keeps_sending_wrong_hints_gets_no_other_agent_refused() {
    let peer = Peer::start().await;
    let egress = peer.egress("wait = '0s'\nbackoff_max = '10m'").await;
    until(&egress, DELEGATED).await;
    eventually("the hint is refuted", async || {
        hinted(&egress, 42, "d1")
            .send()
            .await
            .header("federation-reason")
            == "stamp_unconfirmed"
    })
    .await;
    let (asked, mut epoch) = (peer.requests_to(NEGOTIATE).len(), 42);
    eventually("the peer is asked twice more", async || {
        epoch += 1;
        assert_eq!(hinted(&egress, epoch, "d1").send().await.code, 428);
        assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
        peer.requests_to(NEGOTIATE).len() >= asked + 2
    })
    .await;
}
