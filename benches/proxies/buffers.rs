//! Resident memory when request bodies would take more than `max_buffered`.

use std::{future::pending, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, request::Builder};
use tokio::{io::AsyncWriteExt, net::TcpStream, task::JoinSet, time::sleep};

use crate::{
    common::resident_mebibytes,
    support::{
        orgs::{Extra, ingress_config},
        peer::{Key, NEGOTIATE, Peer},
        process::{Folder, Gate},
        server::Server,
    },
};

/// The default for a peer.
const BUFFERED_MIB: usize = 128;
const CHUNK: &[u8] = &[b' '; 64 << 10];

pub async fn report() {
    for (route, size_mib, is_chunked) in [
        ("protocol = 'mcp'", 1, false),
        ("protocol = 'mcp'", 1, true),
        ("protocol = 'mcp'", 8, false),
        ("protocol = 'mcp'", 8, true),
        ("capability = 'work'", 1, false),
    ] {
        unfinished_bodies(route, size_mib, is_chunked).await;
    }
    for content_type in ["application/octet-stream", "application/grpc"] {
        at_the_gates(content_type).await;
        before_a_slow_application(content_type).await;
    }
}

fn print(case: &str, gate: &Gate, idle: f64) {
    let added = resident_mebibytes(gate.pid(), "VmHWM") - idle;
    println!(
        "{case} add {added:.0} MiB, or {:.2} times a max_buffered of {BUFFERED_MIB} MiB",
        added / BUFFERED_MIB as f64
    );
}

/// Twice as many as fit. They grow together, and stop one byte short.
async fn unfinished_bodies(route: &str, size_mib: usize, is_chunked: bool) {
    let (sink, size) = (
        Server::start(async |_| pending().await).await,
        size_mib << 20,
    );
    let config = format!(
        "org = 'org-a'\n[egress]\nlisten = '127.0.0.1:0'\n[egress.peers.org-b]\nurl = '{}'\ntrust = 'pinned'\nroutes = [{{ path = '/', {route} }}]",
        sink.url()
    );
    let gate = Gate::start(&Folder::new(), "egress", &config).await;
    let idle = resident_mebibytes(gate.pid(), "VmRSS");
    let framing = if is_chunked {
        format!("transfer-encoding: chunked\r\n\r\n{size:x}\r\n")
    } else {
        format!("content-length: {size}\r\n\r\n")
    };
    let mut streams = Vec::new();
    for _ in 0..2 * BUFFERED_MIB / size_mib {
        let mut stream = TcpStream::connect(gate.address("egress")).await.unwrap();
        stream
            .write_all(
                format!("POST /org-b/work HTTP/1.1\r\nhost: localhost\r\n{framing}").as_bytes(),
            )
            .await
            .unwrap();
        streams.push(stream);
    }
    for round in 0..size / CHUNK.len() {
        join_all(
            streams
                .iter_mut()
                .map(|stream| stream.write_all(&CHUNK[usize::from(round == 0)..])),
        )
        .await;
    }
    sleep(Duration::from_secs(3)).await;
    let framed = if is_chunked { "chunked " } else { "" };
    print(
        &format!(
            "With {route}, {} {framed}uploads of {size_mib} MiB",
            streams.len()
        ),
        &gate,
        idle,
    );
}

async fn at_the_gates(content_type: &str) {
    let peer = Peer::start().await;
    peer.intercept(async |request, usual| {
        if request.uri() == NEGOTIATE {
            pending().await
        } else {
            usual
        }
    });
    let egress = peer.egress("").await;
    let head = || Request::post("http://localhost/org-b/summarize").header("federation-wait", "1m");
    http2_uploads("that wait at the gates", &egress, content_type, head).await;
}

async fn before_a_slow_application(content_type: &str) {
    let application = Server::streaming(async |request| {
        let _unread = request;
        pending().await
    });
    let (application, folder, key) = (
        application.await,
        Folder::with_keys().await,
        Key::new("caller-1"),
    );
    folder.write("org-a.jwks.json", Key::jwks(std::slice::from_ref(&key)));
    // A caller may take half. Over HTTP/1.1, the sockets to the application would take gigabytes before they stall.
    let keys = format!(
        "max_buffered = '{}MiB'\nhttp_version = '2'\n[[ingress.routes]]\npath = '/slow'\ngated = false",
        2 * BUFFERED_MIB
    );
    let config = ingress_config(
        &application.url(),
        &Extra {
            ingress: &keys,
            ..Extra::default()
        },
    );
    let (ingress, token) = (
        Gate::start(&folder, "ingress", &config).await,
        key.token("org-a"),
    );
    let head = || Request::post("http://localhost/slow").header("federation-caller", &token);
    http2_uploads(
        "to an application that does not read",
        &ingress,
        content_type,
        head,
    )
    .await;
}

async fn http2_uploads(case: &str, gate: &Gate, content_type: &str, head: impl Fn() -> Builder) {
    const CONNECTIONS: usize = 16;
    let (idle, body) = (
        resident_mebibytes(gate.pid(), "VmRSS"),
        Bytes::from(vec![7; 4 << 20]),
    );
    let (mut connections, mut open) = (JoinSet::new(), Vec::new());
    for _ in 0..CONNECTIONS {
        let stream = TcpStream::connect(gate.address(&gate.name)).await.unwrap();
        let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
        connections.spawn(connection);
        for _ in 0..128 {
            sender = sender.ready().await.unwrap();
            let (response, mut upload) = sender
                .send_request(
                    head()
                        .header("content-type", content_type)
                        .body(())
                        .unwrap(),
                    false,
                )
                .unwrap();
            // It may have been refused already.
            upload.send_data(body.clone(), true).ok();
            open.push((response, upload));
        }
    }
    sleep(Duration::from_secs(15)).await;
    print(
        &format!(
            "{} HTTP/2 uploads of {content_type} on {CONNECTIONS} connections {case}",
            open.len()
        ),
        gate,
        idle,
    );
}
