//! Requests that a gate and a server could read differently.

use http::Method;

use super::tool;
use crate::support::{
    client::Call,
    front::{Front, MAX_BODY, cause},
};

async fn assert_refused(front: &Front, call: Call, expected: &str, case: &str) {
    let reply = front.claiming("summarize", call).send().await;
    assert!(front.forwarded().is_empty(), "{case} was forwarded");
    assert_eq!(
        format!("{} {}", reply.code, cause(&reply)),
        expected,
        "{case}"
    );
}

#[tokio::test]
async fn a_body_that_cannot_be_classified_is_refused_with_its_cause() {
    let deep = format!(
        r#"{{"method":"ping","x":{}{}}}"#,
        "[".repeat(200),
        "]".repeat(200)
    );
    let large = format!(r#"{{"method":"ping","x":"{}"}}"#, "x".repeat(MAX_BODY));
    let cases: [(&[u8], &str); 15] = [
        (
            br#" [{"method":"ping"},{"method":"tools/call","params":{"name":"summarize"}}]"#,
            "400 batch",
        ),
        (
            br#"{"method":"ping","method":"tools/call"}"#,
            "400 colliding_keys",
        ),
        (
            br#"{"method":"ping","m\u0065thod":"tools/call"}"#,
            "400 colliding_keys",
        ),
        (
            br#"{"method":"ping","METHOD":"tools/call"}"#,
            "400 colliding_keys",
        ),
        (
            br#"{"result":{},"Method":"tools/call"}"#,
            "400 colliding_keys",
        ),
        (
            br#"{"method":"x","params":{},"param\u017f":{}}"#,
            "400 colliding_keys",
        ),
        (
            br#"{"method":"tools/call","params":{"name":"summarize","name":"translate"}}"#,
            "400 colliding_keys",
        ),
        (
            br#"{"method":"ping"}{"method":"tools/call"}"#,
            "400 trailing_data",
        ),
        (b"{\"method\":\"ping\",\"x\":\"\xff\"}", "400 not_utf8"),
        (b"\xef\xbb\xbf{\"method\":\"ping\"}", "400 invalid_json"),
        (br#"{"method":"ping""#, "400 invalid_json"),
        (b"null", "400 invalid_json"),
        (br#"{"method":["ping"]}"#, "400 invalid_rpc"),
        (deep.as_bytes(), "400 json_too_deep"),
        (large.as_bytes(), "413 body_too_large"),
    ];
    let headers = [
        ("content-encoding", "gzip", "415 compressed_body"),
        ("content-encoding", "identity, br", "415 compressed_body"),
        (
            "content-type",
            "application/json; Charset=\"UTF-16\"",
            "415 not_utf8",
        ),
    ];
    for front in Front::both().await {
        for path in ["/mcp", "/a2a"] {
            for (body, expected) in cases {
                let call = front.call(Method::POST, path).body(body.to_vec());
                assert_refused(
                    &front,
                    call,
                    expected,
                    &format!("{path} {:.80}", String::from_utf8_lossy(body)),
                )
                .await;
            }
            for (name, value, expected) in headers {
                assert_refused(
                    &front,
                    front.post(path, tool("summarize")).header(name, value),
                    expected,
                    value,
                )
                .await;
            }
        }
        for (path, body, expected) in [
            ("/mcp", "", "400 invalid_json"),
            ("/mcp", "{}", "400 invalid_rpc"),
            (
                "/mcp",
                r#"{"method":"tools/call","params":["summarize"]}"#,
                "400 invalid_rpc",
            ),
            (
                "/mcp",
                r#"{"method":"tools/call","params":{"name":"a\r\nb"}}"#,
                "400 bad_capability",
            ),
            (
                "/a2a/message:send",
                r#"{"metadata":{"capability":"a","Capability":"b"}}"#,
                "400 colliding_keys",
            ),
        ] {
            assert_refused(&front, front.post(path, body), expected, body).await;
        }
    }
}

#[tokio::test]
async fn a_path_that_some_server_could_resolve_to_another_route_is_refused() {
    let tails = [
        "..",
        "%2e%2E",
        ".%2e",
        "%252e%252e",
        "..;x",
        "..%20",
        "%c0%ae%c0%ae",
        "x%2f..",
        "x%5c..",
        "x%00",
    ];
    for front in Front::both().await {
        for path in tails.map(|tail| format!("/summarize/{tail}/translate")) {
            assert_refused(
                &front,
                front.post(&path, "a task"),
                "400 ambiguous_path",
                &path,
            )
            .await;
        }
        let unrouted = if front.is_egress() {
            "404 unknown_route"
        } else {
            "403 unrouted"
        };
        assert_refused(
            &front,
            front.post("/summarizer", "a task"),
            unrouted,
            "part of a segment",
        )
        .await;
    }
}

#[tokio::test]
async fn other_escapes_and_the_query_are_forwarded_as_they_came() {
    for front in Front::both().await {
        for target in [
            "/summarize/a%20b/%C3%a9%41",
            "/summarize/v1.2/",
            "/summarize?next=../x%2F&a=1&a=+",
        ] {
            let call = front.claiming("summarize", front.post(target, "a task"));
            assert_eq!(front.fate(call).await, "dispatched summarize", "{target}");
            assert_eq!(front.forwarded().pop().unwrap().uri(), target);
        }
    }
}

#[tokio::test]
async fn a_json_rpc_message_that_is_no_json_also_gets_a_parse_error() {
    for front in Front::both().await {
        for (path, code) in [
            ("/mcp", Some(-32700)),
            ("/a2a", Some(-32700)),
            ("/a2a/message:send", None),
        ] {
            let call = front.post(path, r#"{"method":"ping""#);
            let answer = front.claiming("summarize", call).send().await.json();
            assert_eq!(answer["error"]["code"].as_i64(), code, "{answer}");
            assert_eq!(answer["reason"], "invalid_json");
        }
    }
}
