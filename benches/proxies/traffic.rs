//! Streams, large bodies, logs, refusals and new connections, each beside the cheaper of HAProxy and nginx.

use std::net::SocketAddr;

use futures_util::future::join_all;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::{
    cases::{EGRESS, body, peer},
    chunks,
    load::run_wrk,
    report::Spread,
    rig::{Rig, cpu_seconds},
    support::client,
};

const CONNECTIONS: u32 = 32;
const ROUTE: &str = "{ path = '/', capability = 'task-0' }";
const UNBUFFERED: &str = "proxy_buffering off; proxy_request_buffering off; client_max_body_size 0; proxy_buffer_size 16k; proxy_busy_buffers_size 16k; client_body_buffer_size 16k;";

/// The same work for the three proxies.
#[derive(Clone)]
struct Traffic {
    name: String,
    upstream: SocketAddr,
    path: String,
    /// All of the request after its `Host`. None for a GET over HTTP/2.
    request: Option<String>,
    code: u16,
    /// Our top-level keys, our peer's host, and its routes.
    top: &'static str,
    host: &'static str,
    routes: String,
    other_peers: usize,
    haproxy: String,
    nginx: String,
}

pub async fn report(rig: &Rig) {
    let wanted = std::env::var("CASE").unwrap_or_default();
    println!("\n| Case | CPU µs | HAProxy | nginx | Against the cheaper |\n|---|---|---|---|---|");
    for (number, traffic) in cases(rig).await.iter().enumerate() {
        if traffic.name.contains(&wanted) {
            compare(rig, &format!("traffic-{number}"), traffic).await;
        }
    }
}

fn post(headers: &str, body: &str) -> Option<String> {
    Some(format!(
        "{headers}content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    ))
}

async fn cases(rig: &Rig) -> Vec<Traffic> {
    let plain = |name: &str| Traffic {
        name: name.to_owned(),
        upstream: rig.upstream,
        path: "/org-b/work".to_owned(),
        request: post("", &body()),
        code: 200,
        top: "",
        host: "127.0.0.1",
        routes: ROUTE.to_owned(),
        other_peers: 0,
        haproxy: String::new(),
        nginx: String::new(),
    };
    let upstream = chunks::serve(rig.upstream).await;
    let stream = |name: &str, [size, count, writes]: [usize; 3]| Traffic {
        upstream,
        path: format!("/org-b/{size}/{count}/{writes}"),
        nginx: UNBUFFERED.to_owned(),
        ..plain(name)
    };
    // Otherwise HAProxy lets the kernel hold an event back for the next.
    let events = |name: &str, shape| Traffic {
        haproxy: "option http-no-delay".to_owned(),
        ..stream(name, shape)
    };
    let upload = |name: &str, request| Traffic {
        request,
        ..stream(name, [16, 0, 0])
    };
    let refusal = |name: &str, code, routes: &str| Traffic {
        code,
        routes: routes.to_owned(),
        haproxy: format!(
            "http-request return status {code} content-type application/json string {}",
            "x".repeat(400)
        ),
        nginx: format!("return {code} {};", "x".repeat(400)),
        ..plain(name)
    };
    let logged = |traffic: Traffic| Traffic {
        top: "audit = { path = 'audit.jsonl', dispatches = true }\n",
        haproxy: format!(
            "log stdout format raw local0\n option httplog\n {}",
            traffic.haproxy
        ),
        nginx: format!("access_log access.log; {}", traffic.nginx),
        ..traffic
    };
    let chunked = format!(
        "transfer-encoding: chunked\r\n\r\n{}0\r\n\r\n",
        chunks::chunk(1024).repeat(1024)
    );
    let many = String::from_iter(
        (0..1000).map(|number| format!("{{ path = '/route-{number}', capability = 'task-0' }},")),
    );
    vec![
        events(
            "A stream with 1 event of 64 bytes in each write",
            [64, 1, 20],
        ),
        events("A stream with 10 events in each write", [64, 10, 20]),
        events("A stream with 2,000 events in each write", [64, 2000, 2]),
        stream("A 1 MiB response in 4 KiB chunks", [4096, 256, 1]),
        stream("A 1 MiB response with a length", [1 << 20, 0, 0]),
        upload("A 1 MiB upload in 1 KiB chunks", Some(chunked)),
        upload(
            "A 1 MiB upload with a length",
            post("", &"x".repeat(1 << 20)),
        ),
        Traffic {
            request: None,
            ..stream("1 MiB to an HTTP/2 agent", [1 << 20, 0, 0])
        },
        logged(plain("The audit log on, dispatches")),
        logged(refusal(
            "The audit log on, refusals",
            428,
            "{ path = '/', capability = 'pending' }",
        )),
        refusal(
            "A refusal on `mcp`",
            200,
            "{ path = '/work', protocol = 'mcp', capability = 'pending' }",
        ),
        refusal("A 404 among 1,000 routes", 404, &many),
        Traffic {
            request: post("connection: close\r\n", &body()),
            ..plain("A new connection from the agent")
        },
        Traffic {
            request: post("connection: close\r\n", &body()),
            other_peers: 10_000,
            ..plain("The same beside 10,000 pinned peers")
        },
        Traffic {
            host: "localhost",
            path: "/org-b/closing".to_owned(),
            ..plain("A new connection to a peer by name")
        },
    ]
}

async fn compare(rig: &Rig, name: &str, traffic: &Traffic) {
    let Traffic {
        top,
        host,
        routes,
        upstream,
        ..
    } = traffic;
    let peer = peer("org-b", &format!("http://{host}:{}", upstream.port()));
    let other = |number| {
        format!(
            "\n[egress.peers.peer-{number}]\nurl = 'http://{upstream}/{number}'\ntrust = 'pinned'"
        )
    };
    let others = String::from_iter((0..traffic.other_peers).map(other));
    let gate = rig
        .gate(
            name,
            &format!("{top}{EGRESS}{peer}routes = [{routes}]{others}"),
        )
        .await;
    let first = client::post(gate.address("egress"), &traffic.path)
        .body(body())
        .send()
        .await;
    assert_eq!(
        first.code,
        traffic.code,
        "{}: {}",
        traffic.name,
        first.text()
    );
    if routes.contains("pending") {
        // So that it measures refusing and not waiting.
        gate.edit_config("routes =", "wait = '0s'\nroutes =").await;
    }
    let haproxy = rig
        .haproxy_with(
            1000,
            &format!("{}\n server upstream {upstream}", traffic.haproxy),
        )
        .await;
    let listen = if traffic.request.is_none() {
        "http2"
    } else {
        ""
    };
    let nginx = rig.nginx_with(*upstream, listen, &traffic.nginx).await;
    let proxies = [
        (gate.pid(), gate.address("egress")),
        (haproxy.child.id(), haproxy.address),
        (nginx.child.id(), nginx.address),
    ];
    let mut rounds = Vec::new();
    for _ in 0..crate::rounds() {
        let mut round = [0.0; 3];
        for ((pid, address), microseconds) in proxies.into_iter().zip(&mut round) {
            let before = cpu_seconds(pid);
            let requests = load(address, traffic).await;
            *microseconds = (cpu_seconds(pid) - before) * 1e6 / requests;
        }
        rounds.push(round);
        for log in ["audit.jsonl", "haproxy.log", "access.log"] {
            rig.folder
                .path(log)
                .exists()
                .then(|| std::fs::write(rig.folder.path(log), ""));
        }
    }
    assert_eq!(gate.metric("audit_dropped_total", &[]).await, 0.0);
    let [ours, haproxy, nginx] =
        [0, 1, 2].map(|side| Spread::of(rounds.iter().map(|round| round[side])).median());
    let ratio = Spread::of(
        rounds
            .iter()
            .map(|[ours, one, other]| ours / one.min(*other)),
    );
    println!(
        "| {} | {ours:.1} | {haproxy:.1} | {nginx:.1} | {} |",
        traffic.name,
        ratio.show(2)
    );
}

/// Returns how many requests it has sent.
async fn load(address: SocketAddr, traffic: &Traffic) -> f64 {
    let url = format!("http://{address}{}", traffic.path);
    let Some(rest) = &traffic.request else {
        return over_http2(address, &url).await;
    };
    let request = format!(
        "POST {} HTTP/1.1\r\nhost: {address}\r\n{rest}",
        traffic.path
    );
    let script = format!("local text = {request:?}\nfunction request() return text end\n");
    let [requests, _, not_2xx, socket_errors] = run_wrk(&url, CONNECTIONS, "1s", script).await;
    assert_eq!(
        [not_2xx, socket_errors],
        [if traffic.code == 200 { 0.0 } else { requests }, 0.0],
        "{}",
        traffic.name
    );
    requests
}

async fn over_http2(address: SocketAddr, url: &str) -> f64 {
    const REQUESTS: u32 = 16;
    let agent = async |_| {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let handshake =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        for _ in 0..REQUESTS {
            let request = http::Request::get(url)
                .body(Empty::<bytes::Bytes>::new())
                .unwrap();
            let mut response = sender.send_request(request).await.unwrap();
            assert_eq!(response.status(), 200);
            while response.frame().await.transpose().unwrap().is_some() {}
        }
    };
    join_all((0..CONNECTIONS).map(agent)).await;
    f64::from(CONNECTIONS * REQUESTS)
}
