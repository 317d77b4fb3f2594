//! An agent and a service that a test drives frame by frame, and the gates between them.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Request, Response, Version, request::Builder};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Mutex, mpsc, oneshot},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, sync::CancellationToken, task::AbortOnDropHandle};
use tower::BoxError;

use crate::support::{
    PATIENCE,
    orgs::{Extra, egress_config, ingress_config},
    process::{Folder, Gate},
    server::{Answer, answer},
};

pub const HTTP1: Version = Version::HTTP_11;
pub const HTTP2: Version = Version::HTTP_2;
pub const VERSIONS: [Version; 2] = [HTTP1, HTTP2];

pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("it never happened that {what}"))
}

pub fn whole(text: &'static str) -> Body {
    Full::new(Bytes::from(text))
        .map_err(Into::into)
        .boxed_unsync()
}

/// The writing end of a body, which ends when this is dropped.
pub struct Feed(mpsc::UnboundedSender<Result<Frame<Bytes>, BoxError>>);

pub fn fed() -> (Feed, Body) {
    let (sender, mut frames) = mpsc::unbounded_channel();
    (
        Feed(sender),
        StreamBody::new(futures_util::stream::poll_fn(move |cx| {
            frames.poll_recv(cx)
        }))
        .boxed_unsync(),
    )
}

impl Feed {
    pub fn send(&self, text: &'static str) {
        self.0
            .send(Ok(Frame::data(text.into())))
            .expect("the body is still wanted");
    }

    pub fn end_with(self, trailers: &[(&str, &str)]) {
        let trailers = trailers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        self.0
            .send(Ok(Frame::trailers(trailers.collect())))
            .expect("the body is still wanted");
    }

    pub fn break_off(self) {
        self.0
            .send(Err("broken on purpose".into()))
            .expect("the body is still wanted");
    }

    pub async fn abandoned(&self) {
        in_time("the body is abandoned", self.0.closed()).await;
    }
}

/// Reads exactly this text, and waits for nothing after it.
pub async fn receive(body: &mut Incoming, expected: &str) {
    let mut got = Vec::new();
    while got.len() < expected.len() {
        let frame = in_time("the next chunk comes", body.frame()).await;
        got.extend(
            frame
                .expect("more of the body")
                .unwrap()
                .into_data()
                .unwrap(),
        );
    }
    assert_eq!(String::from_utf8_lossy(&got), expected);
}

/// What is left of a body, and its trailers.
pub async fn rest(body: &mut Incoming) -> hyper::Result<(String, HeaderMap)> {
    let all = in_time("the body ends", body.collect()).await?;
    let trailers = all.trailers().cloned().unwrap_or_default();
    Ok((
        String::from_utf8_lossy(&all.to_bytes()).into_owned(),
        trailers,
    ))
}

/// Like `Reply::outcome`.
pub fn outcome(response: &Response<Incoming>) -> String {
    let word = |name| {
        response
            .headers()
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    };
    let code = response.status().as_u16();
    format!(
        "{code} {} {}",
        word("federation-status"),
        word("federation-reason")
    )
    .trim()
    .to_owned()
}

/// A request on its way. Dropping it hangs up.
pub struct Pending(AbortOnDropHandle<Response<Incoming>>);

impl Pending {
    pub async fn response(self) -> Response<Incoming> {
        in_time("the response starts", self.0).await.unwrap()
    }
}

/// Sends in plaintext, on a connection of its own.
pub fn send(address: SocketAddr, version: Version, head: Builder, body: Body) -> Pending {
    let mut request = head.version(version).body(body).unwrap();
    Pending(AbortOnDropHandle::new(tokio::spawn(async move {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        if version == HTTP2 {
            *request.uri_mut() = format!("http://{address}{}", request.uri())
                .parse()
                .unwrap();
            let (mut sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
                    .await
                    .unwrap();
            tokio::spawn(connection);
            sender.send_request(request).await.unwrap()
        } else {
            request
                .headers_mut()
                .insert("host", address.to_string().parse().unwrap());
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
            tokio::spawn(connection);
            sender.send_request(request).await.unwrap()
        }
    })))
}

/// One request at the service.
pub struct Exchange {
    pub request: Request<Incoming>,
    /// Counts the service's connections from 1.
    pub connection: usize,
    /// Cancelled when the connection has closed. Cancelling it closes the connection.
    pub closed: CancellationToken,
    reply: Option<oneshot::Sender<Answer>>,
}

impl Exchange {
    pub fn reply(&mut self, answer: Answer) {
        assert!(
            self.reply.take().unwrap().send(answer).is_ok(),
            "the request was cancelled"
        );
    }

    /// Answers 200, with a body that is still to be written.
    pub fn stream(&mut self, headers: &[(&str, &str)]) -> Feed {
        let (feed, body) = fed();
        self.reply(answer(200, headers, "").map(|response| response.map(|_| body)));
        feed
    }

    pub async fn cancelled(&mut self) {
        in_time(
            "the request is cancelled",
            self.reply.as_mut().unwrap().closed(),
        )
        .await;
    }
}

pub struct Service {
    pub url: String,
    exchanges: Mutex<mpsc::UnboundedReceiver<Exchange>>,
    _task: AbortOnDropHandle<()>,
}

impl Service {
    pub async fn start(tls: Option<rustls::ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr().unwrap()
        );
        let (tls, (arrivals, exchanges)) = (
            tls.map(Arc::new).map(TlsAcceptor::from),
            mpsc::unbounded_channel(),
        );
        let task = tokio::spawn(async move {
            for number in 1.. {
                tokio::spawn(serve(
                    listener.accept().await.unwrap().0,
                    tls.clone(),
                    number,
                    arrivals.clone(),
                ));
            }
        });
        Self {
            url,
            exchanges: Mutex::new(exchanges),
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub async fn next(&self) -> Exchange {
        in_time(
            "a request reaches the service",
            self.exchanges.lock().await.recv(),
        )
        .await
        .unwrap()
    }

    pub async fn has_no_more(&self) -> bool {
        self.exchanges.lock().await.is_empty()
    }

    /// Answers the next request with 200, and sees that the agent gets that.
    pub async fn complete(&self, pending: Pending) -> Exchange {
        let mut exchange = self.next().await;
        exchange.reply(answer(200, &[], "done"));
        let mut response = pending.response().await;
        assert_eq!(
            (
                response.status().as_u16(),
                &*rest(response.body_mut()).await.unwrap().0
            ),
            (200, "done")
        );
        exchange
    }
}

async fn serve(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    connection: usize,
    arrivals: mpsc::UnboundedSender<Exchange>,
) {
    stream.set_nodelay(true).unwrap();
    let stream = match tls {
        Some(tls) => Either::Left(tls.accept(stream).await.unwrap()),
        None => Either::Right(stream),
    };
    let closed = CancellationToken::new();
    let token = closed.clone();
    let handler = service_fn(move |request| {
        let (reply, answer) = oneshot::channel();
        arrivals
            .send(Exchange {
                request,
                connection,
                closed: token.clone(),
                reply: Some(reply),
            })
            .ok();
        async { answer.await? }
    });
    let builder = auto::Builder::new(TokioExecutor::new());
    let serving = builder
        .serve_connection(TokioIo::new(stream), handler)
        .into_owned()
        .map(drop)
        .boxed();
    closed.run_until_cancelled(serving).await;
    closed.cancel();
}

pub fn http_version(version: Version) -> &'static str {
    if version == HTTP2 {
        "http_version = \"2\""
    } else {
        "http_version = \"1.1\""
    }
}

/// An egress that has `org-b` pinned at `url`, with every path routed.
pub async fn pinned_egress(folder: &Folder, url: &str, settings: &str) -> Gate {
    let config = format!(
        "org = \"org-a\"\nworkers = 1\negress.listen = \"127.0.0.1:0\"\n[egress.peers.org-b]\nurl = \"{url}\"\n\
         trust = \"pinned\"\nroutes = [{{ path = \"/\", capability = \"summarize\" }}]\n{settings}"
    );
    Gate::start(folder, "egress", &config).await
}

pub fn summarize() -> Builder {
    Request::post("/org-b/summarize")
}

/// Agent, egress, ingress and service, with every dispatch audited.
pub struct Chain {
    pub egress: Gate,
    pub ingress: Gate,
    pub service: Service,
    agent: Version,
}

impl Chain {
    /// One version on every hop. `peer` and `ingress` are as in [`Extra`].
    pub async fn start(version: Version, peer: &str, ingress: &str) -> Self {
        let keys = http_version(version);
        Self::with(
            version,
            &format!("{keys}\n{peer}"),
            &format!("{keys}\n{ingress}"),
        )
        .await
    }

    pub async fn with(agent: Version, peer: &str, ingress: &str) -> Self {
        let (folder, service) = (Folder::with_keys().await, Service::start(None).await);
        let audit = |role| format!("audit = {{ path = \"{role}.audit\", dispatches = true }}");
        let config = ingress_config(
            &service.url,
            &Extra {
                ingress,
                top: &audit("ingress"),
                peer: "",
            },
        );
        let ingress = Gate::start(&folder, "ingress", &config).await;
        let extra = Extra {
            peer: &format!("wait = \"20s\"\n{peer}"),
            top: &audit("egress"),
            ingress: "",
        };
        let config = egress_config(&format!("http://{}", ingress.address("ingress")), &extra);
        Self {
            egress: Gate::start(&folder, "egress", &config).await,
            ingress,
            service,
            agent,
        }
    }

    pub fn send(&self, head: Builder, body: Body) -> Pending {
        send(self.egress.address("egress"), self.agent, head, body)
    }

    /// A dispatch whose response has started.
    pub async fn open_stream(&self) -> (Exchange, Feed, Incoming) {
        let pending = self.send(summarize(), whole("a task"));
        let mut exchange = self.service.next().await;
        rest(exchange.request.body_mut()).await.unwrap();
        let feed = exchange.stream(&[("content-type", "text/event-stream")]);
        let response = pending.response().await;
        assert_eq!(outcome(&response), "200 DELEGATED");
        (exchange, feed, response.into_body())
    }
}
