//! Bodies that arrive after their head.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::tool;
use crate::support::{
    PATIENCE,
    front::{Front, MAX_BODY},
    peer::dispatch,
};

const CLAIM: &str = "federation-capability: summarize\r\n";

/// A chunked POST to `/mcp`.
struct Upload(TcpStream);

impl Upload {
    /// Returns once `100 Continue` shows that the body is being read.
    async fn begin(front: &Front, fields: &str) -> Self {
        let mut stream = TcpStream::connect(front.address).await.unwrap();
        let head = format!(
            "{}{fields}transfer-encoding: chunked\r\nexpect: 100-continue\r\n\r\n",
            front.raw_head("/mcp")
        );
        stream.write_all(head.as_bytes()).await.unwrap();
        let mut interim = [0; 25];
        timeout(PATIENCE, stream.read_exact(&mut interim))
            .await
            .unwrap()
            .unwrap();
        assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
        Self(stream)
    }

    /// Gives the whole response.
    async fn end(mut self, body: &str) -> String {
        let (first, last) = body.split_at(body.len() / 2);
        let chunks = [first, last, ""].map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len()));
        self.0.write_all(chunks.concat().as_bytes()).await.unwrap();
        let mut response = String::new();
        timeout(PATIENCE, self.0.read_to_string(&mut response))
            .await
            .unwrap()
            .unwrap();
        response
    }
}

#[tokio::test]
async fn a_chunked_body_is_read_up_to_max_body_and_refused_one_byte_past_it() {
    let (start, end) = (
        r#"{"method":"tools/call","params":{"arguments":""#,
        r#"","name":"summarize"}}"#,
    );
    for front in Front::both().await {
        for (size, code) in [(MAX_BODY, 200), (MAX_BODY + 1, 413)] {
            let body = format!("{start}{}{end}", "x".repeat(size - start.len() - end.len()));
            let response = Upload::begin(&front, CLAIM).await.end(&body).await;
            assert!(
                response.starts_with(&format!("HTTP/1.1 {code}")),
                "{response}"
            );
            assert_eq!(front.forwarded().len(), 1);
        }
    }
}

#[tokio::test]
async fn an_upload_that_ends_after_a_bump_is_stale() {
    let front = Front::ingress("").await;
    let upload = Upload::begin(&front, CLAIM).await;
    front.gate.bump().await;
    let response = upload.end(&tool("summarize").to_string()).await;
    assert!(
        response.starts_with("HTTP/1.1 412") && response.contains("federation-refused: stale"),
        "{response}"
    );
    assert!(front.forwarded().is_empty());
}

#[tokio::test]
async fn a_hint_that_the_floor_passes_during_the_upload_is_no_regression() {
    const HINT: &str = "federation-epoch: 41\r\nfederation-policy-digest: d1\r\n";
    let (front, body) = (Front::egress("").await, tool("summarize").to_string());
    assert_eq!(
        dispatch(&front.gate, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );
    let upload = Upload::begin(&front, HINT).await;
    front.behind.script().epoch = 42;
    assert_eq!(
        dispatch(&front.gate, "translate")
            .send()
            .await
            .header("federation-epoch"),
        "42"
    );

    let response = upload.end(&body).await;
    assert!(
        response.contains("federation-status: ") && !response.contains("EPOCH_REGRESSION"),
        "{response}"
    );
    let begun_too_late = Upload::begin(&front, HINT).await.end(&body).await;
    assert!(
        begun_too_late.contains("federation-status: EPOCH_REGRESSION"),
        "{begun_too_late}"
    );
}
