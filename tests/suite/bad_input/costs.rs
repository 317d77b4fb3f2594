//! What a legal document or request can make the process spend. The bounds are wide: each shows only an order of size.

use futures_util::future::join_all;
use http::Method;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{
    client::Connection,
    eventually,
    front::{Front, MAX_BODY, rpc},
    peer::{DIRECTORY, KEYS, Peer, dispatch},
    process::Gate,
    server::answer,
};

const CARD: &str = "/.well-known/agent-card.json";

/// The most that it has had resident.
fn peak_mebibytes(gate: &Gate) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gate.pid())).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    peak.unwrap().parse::<usize>().unwrap() >> 10
}

/// User and system time so far, in ticks.
fn processor_time(gate: &Gate) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", gate.pid())).unwrap();
    stat.rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap())
        .sum()
}

/// The elements of a list of nearly `size` bytes, each of which would be a node of a tree.
fn small_values(size: usize) -> String {
    r#"{"":0},"#.repeat(size / 7 - 100) + "0"
}

#[tokio::test]
async fn a_directory_of_many_small_values_takes_little_more_than_its_text() {
    let (many, entry) = (
        small_values(4 << 20),
        r#""name":"summarize","status":"granted""#,
    );
    let card = "trust = 'directory'\ndirectory_format = 'agent-card'";
    for (settings, document, code) in [
        (
            "",
            format!(r#"{{"capabilities":[{{{entry},"policy_epoch":"7","state":[{many}]}}]}}"#),
            200,
        ),
        (
            "",
            format!(r#"{{"capabilities":[{{{entry},"policy_epoch":[{many}]}}]}}"#),
            428,
        ),
        (
            card,
            format!(r#"{{"skills":[{{"id":"summarize","tags":[{many}]}}]}}"#),
            200,
        ),
    ] {
        let peer = Peer::start().await;
        peer.intercept(move |request, usual| {
            let is_directory = request.uri() == DIRECTORY || request.uri() == CARD;
            std::future::ready(if is_directory {
                answer(200, &[], document.clone())
            } else {
                usual
            })
        });
        let egress = peer
            .egress(&format!(
                "wait = '20s'\nbackoff_min = '1m'\nbackoff_max = '1m'\n{settings}"
            ))
            .await;
        assert_eq!(
            dispatch(&egress, "summarize").send().await.code,
            code,
            "{settings}"
        );
        assert!(
            peak_mebibytes(&egress) < 120,
            "{} MiB",
            peak_mebibytes(&egress)
        );
    }
}

#[tokio::test]
async fn a_card_of_many_small_values_is_rewritten_in_little_more_than_its_text() {
    for front in Front::both().await {
        let (url, many) = (front.behind.server.url(), small_values(1 << 20));
        let card = format!(r#"{{"supportedInterfaces":[{{"url":"{url}/a2a","tags":[{many}]}}]}}"#);
        front.serve(move |_| answer(200, &[], card.clone()));
        let before = peak_mebibytes(&front.gate);
        let card = front.call(Method::GET, CARD).send().await.text();
        assert!(card.contains(&format!("\"{}/a2a\"", front.url())) && card.contains(&many));
        assert!(
            peak_mebibytes(&front.gate) - before < 40,
            "{} MiB",
            peak_mebibytes(&front.gate) - before
        );
    }
}

#[tokio::test]
async fn a_tool_list_of_many_small_values_is_filtered_in_little_more_than_its_text() {
    let front = Front::ingress("").await;
    front.extend_route("/mcp", "filter_tools = true").await;
    let tools = format!(
        r#"[{{"name":[{}]}},{{"name":"summarize"}}]"#,
        small_values(4 << 20)
    );
    front.serve(move |_| answer(200, &[], format!(r#"{{"result":{{"tools":{tools}}}}}"#)));
    let list = front
        .post("/mcp", rpc("tools/list", serde_json::json!({})))
        .send()
        .await;
    assert_eq!(
        list.text(),
        r#"{"result":{"tools":[{"name":"summarize"}]}}"#
    );
    assert!(
        peak_mebibytes(&front.gate) < 120,
        "{} MiB",
        peak_mebibytes(&front.gate)
    );
}

#[tokio::test]
async fn reading_the_directory_again_does_not_go_through_the_policy_again() {
    let others: String = (0..9_990)
        .map(|number| format!("capabilities.c{number}.callers = ['org-a']\n"))
        .collect();
    let front = Front::ingress(&others).await;
    assert!(
        front
            .gate
            .command(&["pause", "--caller", "org-a", "--deny", "--reason", "a test"])
            .await
            .success
    );
    let mut connection = Connection::open(front.address).await;
    assert_eq!(
        connection
            .send(front.call(Method::GET, DIRECTORY))
            .await
            .text(),
        r#"{"capabilities":[]}"#
    );
    let mut spent = Vec::new();
    for path in [KEYS, DIRECTORY] {
        let before = processor_time(&front.gate);
        for _ in 0..300 {
            assert_eq!(
                connection.send(front.call(Method::GET, path)).await.code,
                200
            );
        }
        spent.push(processor_time(&front.gate) - before);
    }
    assert!(
        spent[1] < 4 * spent[0] + 10,
        "{spent:?} ticks for a constant answer and for the directory"
    );
}

#[tokio::test]
async fn twice_as_many_whole_bodies_as_fit_take_little_more_than_max_buffered() {
    const SIZE: usize = 4 << 20;
    for framing in [
        format!("content-length: {}\r\n\r\n", SIZE + 1),
        format!("transfer-encoding: chunked\r\n\r\n{SIZE:x}\r\n"),
    ] {
        let front = Front::egress("max_buffered = '128MiB'").await;
        front
            .gate
            .edit_config(&format!("max_body = {MAX_BODY}"), "")
            .await;
        let (before, mut streams) = (peak_mebibytes(&front.gate), Vec::new());
        for _ in 0..64 {
            let mut stream = TcpStream::connect(front.address).await.unwrap();
            stream
                .write_all(format!("{}{framing}", front.raw_head("/mcp")).as_bytes())
                .await
                .unwrap();
            streams.push(stream);
        }
        // All grow together, and none comes to its end.
        for _ in 0..SIZE >> 16 {
            join_all(
                streams
                    .iter_mut()
                    .map(|stream| stream.write_all(&[b' '; 1 << 16])),
            )
            .await;
        }
        let refused = async || {
            front
                .gate
                .metric("dispatches_total", &[("reason", "too_much_buffered")])
                .await
                >= 32.0
        };
        eventually("half of them are refused", refused).await;
        let added = peak_mebibytes(&front.gate) - before;
        assert!(added <= 128 * 13 / 10, "{added} MiB");
    }
}
