//! Agent cards in protobuf.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::support::{
    front::{Front, cause},
    server::answer,
};

const GRPC: (&str, &str) = ("content-type", "application/grpc");
const EXTENDED: &str = "/lf.a2a.v1.A2AService/GetExtendedAgentCard";

/// A string or a message of under 128 bytes.
fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    let tag = if number < 16 {
        vec![number << 3 | 2]
    } else {
        vec![number << 3 | 0x82, number >> 4]
    };
    [
        &tag[..],
        &[u8::try_from(value.as_ref().len()).unwrap()],
        value.as_ref(),
    ]
    .concat()
}

fn interface(number: u8, url: &str, binding: &str) -> Vec<u8> {
    field(number, [field(1, url), field(2, binding)].concat())
}

fn message(is_compressed: bool, card: &[u8]) -> Vec<u8> {
    [
        &[is_compressed.into()][..],
        &u32::try_from(card.len()).unwrap().to_be_bytes(),
        card,
    ]
    .concat()
}

#[tokio::test]
async fn every_url_in_a_grpc_card_maps_to_us_or_is_dropped() {
    for front in Front::both().await {
        // The last field is a number that no version defines.
        let card = |base: &str, grpc: &str| {
            let url = format!("{base}/a2a");
            [
                field(1, "Summarizer"),
                interface(3, &url, "JSONRPC"),
                interface(3, grpc, "GRPC"),
                vec![0xf8, 0x07, 0x81, 0x01],
            ]
        };
        let inner = card(&front.behind.server.url(), "localhost:50051").concat();
        let served = [
            inner,
            interface(3, "https://other.example/a2a", "JSONRPC"),
            field(13, "signed"),
        ]
        .concat();
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&served).unwrap();
        for body in [
            message(false, &served),
            message(true, &gzip.finish().unwrap()),
        ] {
            front.serve(move |_| answer(200, &[GRPC, ("grpc-encoding", "gzip")], body.clone()));
            let reply = front
                .post(EXTENDED, "\0\0\0\0\0")
                .header(GRPC.0, GRPC.1)
                .send()
                .await;
            assert_eq!(
                reply.body,
                message(
                    false,
                    &card(&front.url(), &front.address.to_string()).concat()
                )
            );
        }
    }
}

#[tokio::test]
async fn a_legacy_grpc_card_whose_main_url_is_dropped_gets_its_next_interface() {
    for front in Front::both().await {
        front
            .gate
            .edit_config("/lf.a2a.v1.A2AService", "/a2a.v1.A2AService")
            .await;
        let (inner, outer) = (front.behind.server.url(), front.url());
        let served = [
            field(3, "other.example:50051"),
            field(14, "GRPC"),
            interface(15, &inner, "JSONRPC"),
            field(17, "signed"),
        ];
        front.serve(move |_| answer(200, &[GRPC], message(false, &served.concat())));
        let reply = front
            .post("/a2a.v1.A2AService/GetAgentCard", "\0\0\0\0\0")
            .header(GRPC.0, GRPC.1)
            .send()
            .await;
        let expected = [
            interface(15, &outer, "JSONRPC"),
            field(3, &outer),
            field(14, "JSONRPC"),
        ];
        assert_eq!(reply.body, message(false, &expected.concat()));
    }
}

#[tokio::test]
async fn a_grpc_card_that_cannot_be_read_is_withheld_and_the_servers_error_is_relayed() {
    for front in Front::both().await {
        let ask = || {
            front
                .post(EXTENDED, "\0\0\0\0\0")
                .header(GRPC.0, GRPC.1)
                .send()
        };
        let card = interface(3, "https://other.example/a2a", "JSONRPC");
        for body in [
            message(false, &card[..9]),
            message(false, &card).repeat(2),
            message(false, b"{}"),
            vec![0],
        ] {
            front.serve(move |_| answer(200, &[GRPC], body.clone()));
            assert_eq!(cause(&ask().await), "bad_card");
        }
        front.serve(|_| answer(200, &[GRPC, ("grpc-status", "12")], ""));
        assert_eq!(ask().await.header("grpc-status"), "12");
    }
}
