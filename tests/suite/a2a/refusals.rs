//! The forms in which an A2A client is refused.

use serde_json::{Value, json};

use crate::support::front::{Front, rpc};

async fn quarantined() -> Front {
    let front = Front::egress("").await;
    front.shut().await;
    front
}

#[tokio::test]
async fn only_the_older_message_stream_gets_an_event_without_asking_for_one() {
    let front = quarantined().await;
    for method in [
        "SendMessage",
        "SendStreamingMessage",
        "message/send",
        "message/stream",
    ] {
        let reply = front.post("/a2a", rpc(method, json!({}))).send().await;
        let text = reply.text();
        let (media_type, payload) = match method {
            "message/stream" => (
                "text/event-stream",
                text.strip_prefix("data: ")
                    .unwrap()
                    .strip_suffix("\n\n")
                    .unwrap(),
            ),
            _ => ("application/json", &*text),
        };
        assert_eq!(
            (reply.code, reply.header("content-type")),
            (200, media_type),
            "{method}"
        );
        let answer: Value = serde_json::from_str(payload).unwrap();
        assert_eq!(
            [&answer["id"], &answer["error"]["code"]],
            [1, -31423],
            "{method}"
        );
    }
}

#[tokio::test]
async fn http_json_and_grpc_clients_get_their_own_kind_of_status() {
    let front = quarantined().await;
    for body in [json!({}), rpc("GetTask", json!({}))] {
        let reply = front.post("/a2a/message:send", body).send().await;
        let error = &reply.json()["error"];
        assert_eq!(
            (reply.code, &error["code"], &error["status"]),
            (423, &json!(423), &json!("FAILED_PRECONDITION"))
        );
        assert_eq!(error["details"][0]["reason"], "EPOCH_REGRESSION");
    }
    let call = front
        .post("/lf.a2a.v1.A2AService/SendMessage", "\0\0\0\0\0")
        .header("content-type", "application/grpc");
    let reply = call.send().await;
    assert_eq!(
        (
            reply.code,
            reply.header("grpc-status"),
            reply.header("grpc-retry-pushback-ms")
        ),
        (200, "9", "-1")
    );
    assert!(reply.body.is_empty());
}

#[tokio::test]
async fn refusal_result_rejects_a_new_task_but_never_one_that_is_continued() {
    let front = quarantined().await;
    for (method, task, state) in [
        ("SendMessage", "/result/task", "TASK_STATE_REJECTED"),
        ("message/send", "/result", "rejected"),
    ] {
        let send = |message: Value| {
            front
                .post("/a2a-result", rpc(method, json!({ "message": message })))
                .send()
        };
        let answer = send(json!({ "contextId": "c-1" })).await.json();
        let task = answer.pointer(task).unwrap();
        assert_eq!(
            [&task["status"]["state"], &task["contextId"]],
            [state, "c-1"]
        );
        for key in ["taskId", "task_id"] {
            assert_eq!(
                send(json!({ key: "t-1" })).await.json()["error"]["code"],
                -31423,
                "{method} {key}"
            );
        }
    }
}

#[tokio::test]
async fn a_task_that_may_have_run_is_not_called_rejected() {
    let front = Front::egress("").await;
    front.serve(|_| Err("hung up".into()));
    let answer = front
        .post("/a2a-result", rpc("SendMessage", json!({})))
        .send()
        .await
        .json();
    assert_eq!(
        answer["error"]["data"][0]["metadata"]["dispatched"], "maybe",
        "{answer}"
    );
}
