//! The CPU time of tunnels: to a peer beside our TLS listener, and to an allowed host beside HAProxy's TCP relay.

use std::net::SocketAddr;

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    cases::{EGRESS, body, peer},
    chunks,
    report::Spread,
    rig::{Rig, cpu_seconds},
    rounds,
    support::{
        client::{self, Connection},
        tunnel,
    },
};

const CLIENTS: usize = 32;

/// How many connections each client opens in turn, how many requests it sends on each, and their path.
type Load = (usize, usize, &'static str);

const SMALL: &str = "/org-b/100/0/0";

/// How a client reaches a server.
#[derive(Clone, Copy)]
struct Path<'a> {
    pid: u32,
    address: SocketAddr,
    /// The target of a `CONNECT` there.
    tunnel: Option<&'a str>,
}

impl Path<'_> {
    async fn open(self) -> TcpStream {
        if let Some(target) = self.tunnel {
            return tunnel::connect(self.address, target, "").await.unwrap();
        }
        let socket = TcpStream::connect(self.address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        socket
    }
}

pub async fn report(rig: &Rig) {
    assert!(
        rig.folder
            .run(&["keygen", "--ca", "agents-ca"])
            .await
            .success
    );
    let source = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let [peer_host, tls_host, source_host] = [
        "127.0.0.1:443".to_owned(),
        rig.tls_upstream.to_string(),
        source.local_addr().unwrap().to_string(),
    ];
    let peer = peer(
        "org-b",
        &format!("http://{}", chunks::serve(rig.upstream).await),
    );
    let route = "routes = [{ path = '/', capability = 'task-0' }]";
    let tls = "tls = { cert_file = 'upstream.pem', key_file = 'upstream.key' }";
    let listener = rig
        .gate("tls-listener", &format!("{EGRESS}{tls}\n{peer}{route}"))
        .await;
    let intercept = format!(
        "[egress.intercept]\nca_cert_file = 'agents-ca.pem'\nca_key_file = 'agents-ca.key'\nallow_hosts = ['{tls_host}', '{source_host}']"
    );
    // The alias gives the peer an `https` URL, while both egresses reach it alike.
    let config =
        format!("{EGRESS}{intercept}\n{peer}{route}\naliases = ['https://{peer_host}/org-b']");
    let proxy = rig.gate("intercept", &config).await;
    let direct = |pid, address| Path {
        pid,
        address,
        tunnel: None,
    };
    let through = |target| Path {
        tunnel: Some(target),
        ..direct(proxy.pid(), proxy.address("egress"))
    };
    let relays = [
        rig.haproxy_relay(rig.tls_upstream).await,
        rig.haproxy_relay(source.local_addr().unwrap()).await,
    ];
    let [tls_relay, source_relay] = relays
        .each_ref()
        .map(|relay| direct(relay.child.id(), relay.address));
    tokio::spawn(serve_downloads(source));

    println!("\n| Case | CPU µs, tunnel | CPU µs, beside it | Ratio |\n|---|---|---|---|");
    let roots = rig.folder.read("ca.pem") + &rig.folder.read("agents-ca.pem");
    let to_peer = [
        through(&peer_host),
        direct(listener.pid(), listener.address("egress")),
    ];
    let to_host = [through(&tls_host), tls_relay];
    for (name, paths, load) in [
        (
            "A dispatch in an open tunnel, against our TLS listener",
            to_peer,
            (1, 1000, SMALL),
        ),
        (
            "The same for a stream with 10 events in each write",
            to_peer,
            (1, 20, "/org-b/64/10/20"),
        ),
        (
            "The same for a response of 1 MiB",
            to_peer,
            (1, 10, "/org-b/1048576/0/0"),
        ),
        (
            "A new tunnel and one dispatch, against a new TLS connection",
            to_peer,
            (40, 1, SMALL),
        ),
        (
            "A 1 KiB request to an allowed host, against HAProxy",
            to_host,
            (1, 1000, SMALL),
        ),
        (
            "A new tunnel to it and one request, against HAProxy",
            to_host,
            (40, 1, SMALL),
        ),
    ] {
        compare(name, paths, async |path| requests(path, &roots, load).await).await;
    }
    for (name, size, count) in [("64 KiB", 64 << 10, 8192), ("256 MiB", 256 << 20, 4)] {
        let name = format!("A download of {name} from it, against HAProxy");
        let paths = [through(&source_host), source_relay];
        compare(&name, paths, async |path| download(path, size, count).await).await;
    }
}

/// `run` tells how many times it has done the thing that is measured.
async fn compare(name: &str, paths: [Path<'_>; 2], run: impl AsyncFn(Path<'_>) -> usize) {
    let mut samples = Vec::new();
    for _ in 0..rounds() {
        let mut pair = [0.0; 2];
        for (path, microseconds) in paths.into_iter().zip(&mut pair) {
            let before = cpu_seconds(path.pid);
            let count = run(path).await;
            *microseconds = (cpu_seconds(path.pid) - before) * 1e6 / count as f64;
        }
        samples.push(pair);
    }
    let [ours, other] =
        [0, 1].map(|side| Spread::of(samples.iter().map(|pair| pair[side])).show(1));
    let ratio = Spread::of(samples.iter().map(|[ours, other]| ours / other)).show(2);
    println!("| {name} | {ours} | {other} | {ratio} |");
}

async fn requests(path: Path<'_>, roots: &str, (connections, requests, target): Load) -> usize {
    let (tls, body) = (
        tunnel::trusting(roots, "http/1.1"),
        bytes::Bytes::from(body()),
    );
    let client = async |_| {
        for _ in 0..connections {
            let socket = tunnel::handshake(&tls, "127.0.0.1", path.open().await).await;
            let mut connection = Connection::over(socket.unwrap()).await;
            for _ in 0..requests {
                let call = client::post(path.address, target).host("127.0.0.1");
                let reply = connection.send(call.body(body.clone())).await;
                assert_eq!(reply.code, 200, "{}", reply.text());
            }
        }
    };
    join_all((0..CLIENTS).map(client)).await;
    CLIENTS * connections * requests
}

async fn download(path: Path<'_>, size: u64, count: usize) -> usize {
    let (mut socket, mut buffer) = (path.open().await, vec![0; 1 << 20]);
    for _ in 0..count {
        socket.write_u64(size).await.unwrap();
        let mut rest = (&mut socket).take(size);
        while rest.read(&mut buffer).await.unwrap() > 0 {}
        assert_eq!(rest.limit(), 0);
    }
    count
}

/// Sends as many bytes as it is asked for.
async fn serve_downloads(listener: TcpListener) {
    let chunk = vec![7; 1 << 20];
    while let Ok((mut socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        while let Ok(mut size) = socket.read_u64().await {
            while size > 0 {
                size -= socket
                    .write(&chunk[..chunk.len().min(size as usize)])
                    .await
                    .unwrap() as u64;
            }
        }
    }
}
