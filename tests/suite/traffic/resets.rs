//! HTTP/2 streams that are reset with a code which does not sound like a failure.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::ends::*;
use crate::support::process::Folder;

const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const END_HEADERS: u8 = 4;
const NO_ERROR: u32 = 0;
const CANCEL: u32 = 8;

/// One frame of the connection's first stream.
async fn write(socket: &mut TcpStream, kind: u8, payload: &[u8]) {
    let flags = if kind == HEADERS { END_HEADERS } else { 0 };
    let head = [
        0,
        0,
        payload.len().try_into().unwrap(),
        kind,
        flags,
        0,
        0,
        0,
        u8::from(kind != SETTINGS),
    ];
    socket.write_all(&[&head, payload].concat()).await.unwrap();
}

async fn accept_a_request(listener: &TcpListener) -> TcpStream {
    let mut socket = listener.accept().await.unwrap().0;
    write(&mut socket, SETTINGS, &[]).await;
    socket.read_exact(&mut [0; PREFACE.len()]).await.unwrap();
    let mut head = [0; 9];
    while head[3] != HEADERS {
        socket.read_exact(&mut head).await.unwrap();
        socket
            .read_exact(&mut vec![0; u16::from_be_bytes([head[1], head[2]]).into()])
            .await
            .unwrap();
    }
    socket
}

#[tokio::test]
async fn a_response_that_is_reset_does_not_look_finished() {
    for code in [NO_ERROR, CANCEL] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let egress = pinned_egress(&Folder::new(), &url, http_version(HTTP2)).await;
        let pending = send(egress.address("egress"), HTTP1, summarize(), whole(""));
        let mut peer = in_time("the request arrives", accept_a_request(&listener)).await;
        // HPACK for `:status: 200`.
        write(&mut peer, HEADERS, b"\x88").await;
        write(&mut peer, DATA, b"a start").await;
        let mut body = pending.response().await.into_body();
        receive(&mut body, "a start").await;
        write(&mut peer, RST_STREAM, &code.to_be_bytes()).await;
        assert!(rest(&mut body).await.is_err(), "code {code}");
    }
}

#[tokio::test]
async fn a_request_that_is_reset_does_not_look_finished() {
    let service = Service::start(None).await;
    let egress = pinned_egress(&Folder::new(), &service.url, "").await;
    for code in [NO_ERROR, CANCEL] {
        let mut agent = TcpStream::connect(egress.address("egress")).await.unwrap();
        agent.write_all(PREFACE).await.unwrap();
        write(&mut agent, SETTINGS, &[]).await;
        // HPACK for `POST http://localhost/org-b/summarize`.
        write(
            &mut agent,
            HEADERS,
            b"\x83\x86\x01\x09localhost\x04\x10/org-b/summarize",
        )
        .await;
        write(&mut agent, DATA, b"a start").await;
        let mut exchange = service.next().await;
        receive(exchange.request.body_mut(), "a start").await;
        write(&mut agent, RST_STREAM, &code.to_be_bytes()).await;
        assert!(
            rest(exchange.request.body_mut()).await.is_err(),
            "code {code}"
        );
    }
}
