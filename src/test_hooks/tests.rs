use std::{fs, path::Path};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{agent, bundle, classify, config, directory, headers, path, published, tasks};

/// Runs `check` on the target's seeds, which include past findings, and then on generated inputs.
fn holds(target: &str, check: fn(&[u8]), cases: u32, inputs: impl Strategy<Value = String>) {
    for seed in fs::read_dir(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("fuzz/seeds")
            .join(target),
    )
    .unwrap()
    {
        check(&fs::read(seed.unwrap().path()).unwrap());
    }
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&inputs, |input| {
        check(input.as_bytes());
        Ok(())
    });
    result.unwrap();
}

/// One of the choices, which `|` separates.
fn one_of(choices: &'static str) -> BoxedStrategy<String> {
    select(choices.split('|').map(str::to_owned).collect::<Vec<_>>()).boxed()
}

fn joined(
    part: impl Strategy<Value = String>,
    most: usize,
    by: &'static str,
) -> impl Strategy<Value = String> {
    vec(part, 0..=most).prop_map(move |parts| parts.join(by))
}

/// `template`, with each `$` replaced by the next part.
fn filled(template: &'static str, parts: Vec<BoxedStrategy<String>>) -> BoxedStrategy<String> {
    parts
        .prop_map(move |parts| {
            parts.iter().fold(template.to_owned(), |text, part| {
                text.replacen('$', part, 1)
            })
        })
        .boxed()
}

/// A valid document of `key = value` or `"key": value` lines, with up to two values replaced.
fn altered(
    document: &'static str,
    separator: &'static str,
    values: &'static str,
) -> impl Strategy<Value = String> {
    vec((any::<Index>(), one_of(values)), 0..=2).prop_map(move |changes| {
        let mut lines: Vec<_> = document.lines().map(str::to_owned).collect();
        for (index, value) in changes {
            let line = index.get_mut(&mut lines);
            if let Some((key, old)) = line.split_once(separator) {
                *line = format!(
                    "{key}{separator}{value}{}",
                    if old.ends_with(',') { "," } else { "" }
                );
            }
        }
        lines.join("\n")
    })
}

#[test]
fn an_accepted_path_has_one_route_under_every_reading() {
    let name = one_of("a|a|b|b|task|Open|open|A|a.b|c||.|..|%61|%2562|%2e%2E|%252e|tas%E2%84%AA");
    let segment = filled(
        "/$$",
        vec![
            name,
            one_of("||||||||.|%20|;x|%3Bx|%2fb|\\b|%5c..|%00|%3f|%"),
        ],
    );
    holds("path", path::check, 2000, joined(segment, 4, ""));
}

#[test]
fn cleaning_removes_hop_and_federation_headers_and_nothing_else() {
    let name = one_of(
        "Connection|connection|Keep-Alive|TE|Upgrade|Transfer-Encoding|Content-Length|Proxy-Authorization|Host|Expect|\
         Cookie|cookie|X-A|Federation-Epoch|Federation-Policy-Digest|Federation_Caller|federation-x|Federations",
    );
    let token = one_of("close|X-A| x-a\t|cookie|trailers|chunked|gzip|h2c|Federation-Epoch|7|é|");
    let line = filled("$:$", vec![name, joined(token, 2, ",").boxed()]);
    holds("headers", headers::check, 1000, joined(line, 8, "\n"));
}

#[test]
fn an_accepted_body_has_one_reading() {
    let object = |member| filled("{$}", vec![joined(member, 2, ",").boxed()]);
    let name = || one_of(r#""work"|"other"|"w\u006frk"|"a b"|null|1"#);
    let metadata = object(filled(
        r#""$":$"#,
        vec![
            one_of("capability|capability|Capability|capabİlity|x"),
            name(),
        ],
    ));
    let params = object(
        prop_oneof![
            filled(r#""$":$"#, vec![one_of("name|name|NAME|x"), name()]),
            filled(r#""metadata":$"#, vec![metadata])
        ]
        .boxed(),
    );
    let method = || {
        one_of(
            r#""tools/call"|"tools\/call"|"ping"|"tools/list"|"SendMessage"|"GetTask"|"Ping"|null"#,
        )
    };
    let extra = prop_oneof![
        3 => one_of(r#"|,"id":1|,"result":{}|,"x":1e999|}{"x":1"#),
        1 => filled(r#","$":$"#, vec![one_of(r"method|Method|m\u0065thod|paramſ"), method()]),
    ];
    let gap = || one_of("|| |\r\n\t");
    let parts = vec![
        gap(),
        gap(),
        method(),
        gap(),
        gap(),
        params,
        extra.boxed(),
        gap(),
        gap(),
    ];
    let body = filled(r#"{"method"$:$$$,$"params":$$$}$"#, parts);
    holds("classify", classify::check, 2000, body);
}

#[test]
fn a_directory_grants_what_its_text_grants() {
    let name = || one_of("a|b|c|A|d|e|a b");
    let parts = vec![
        name(),
        name(),
        one_of("granted|granted|revoked|Granted"),
        one_of(r#"1|"1"|"v2"|null|[]"#),
    ];
    let entry = filled(
        r#"{"name":"$","id":"$","status":"$","policy_epoch":$}"#,
        parts,
    );
    let document = filled(
        r#"{"$":[$]}"#,
        vec![one_of("capabilities|skills"), joined(entry, 3, ",").boxed()],
    );
    holds("directory", directory::check, 1000, document);
}

#[test]
fn whatever_is_published_agrees_with_the_lock_once_it_is_approved() {
    let schema = || {
        one_of(
            r##"{}|true|7|null|{"$ref":"#"}|{"type":["x"]}|{"enum":[]}|{"anyOf":1}|{"required":[1]}|{"properties":[]}|{"default":1e22}"##,
        )
    };
    let name = one_of(r#""a"|"a"|"b"|"a b"|"\u202e"|""|1"#);
    let tool = filled(
        r#"{"name":$,"inputSchema":{"properties":{"\n":$}},"outputSchema":$,"annotations":$}"#,
        vec![name, schema(), schema(), schema()],
    );
    let card = filled(
        r#"{"name":"a","url":$,"supportedInterfaces":[$],"skills":[$],"capabilities":$}"#,
        vec![schema(); 4],
    );
    let either = prop_oneof![3 => filled("[$]", vec![joined(tool, 3, ",").boxed()]), 1 => card];
    holds(
        "published",
        published::check,
        1000,
        vec(either, 2).prop_map(|lines| lines.join("\n")),
    );
}

#[test]
fn only_a_signed_answer_to_our_offer_verifies() {
    let values = r#"null|0|1|-1|1.5|1000000000000000|""|"org-a"|"org-b"|["org-a"]|["x"]|"CONVERGED"|"a b"|"enc"|{}"#;
    let claims = altered(include_str!("../../fuzz/seeds/bundle/claims"), ": ", values);
    let keys = altered(include_str!("../../fuzz/seeds/bundle/jwks"), ": ", values);
    holds(
        "bundle",
        bundle::check,
        500,
        prop_oneof![3 => claims, 1 => keys],
    );
}

#[test]
fn a_task_is_read_alike_however_its_bytes_come_and_stays_under_the_peer() {
    let id =
        || one_of(r#""t-1"|"t-1"|"a/b?c"|".."|"\u00e9\ud83d\ude00"|"\ud83d"|"a\nb"|7|null|{}|"""#);
    let state = || one_of(r#""working"|"TASK_STATE_COMPLETED"|"failed"|2|[]|"x"#);
    let document = prop_oneof![
        filled(
            r#"{"result":{"artifacts":[{"id":"\"}"}],"id":$,"status":{"state":$}}}"#,
            vec![id(), state()]
        ),
        filled(
            r#"{"result":{"task":{"status":$,"taskId":$}}}"#,
            vec![state(), id()]
        ),
        filled(r#"{"job":{"id":$},"status":$}"#, vec![id(), state()]),
    ]
    .boxed();
    let event = filled(
        "$$$",
        vec![
            one_of("data: |data:|: x\ndata: |event: a\r\ndata: "),
            document.clone(),
            one_of("\n\n|\r\n\r\n|\r\r|\n"),
        ],
    );
    let location = joined(
        one_of("/base|/base|/jobs|/..|/%2e%2e|//c.example|https://b.example|@c.example|\\|?x|#y|/"),
        4,
        "",
    );
    holds(
        "tasks",
        tasks::check,
        200,
        prop_oneof![document, joined(event, 3, ""), location],
    );
}

#[test]
fn what_an_agent_sends_beside_its_work_has_one_reading() {
    let values =
        r#"null|999|1000|1e400|"2000"|"egress"|["x"]|["x", "egress"]|[["egress"]]|"Cluster"|{}"#;
    let claims = altered(include_str!("../../fuzz/seeds/agent/claims"), ": ", values);
    let target = joined(one_of("a|A|.|:|80|[|]|::|1|@|ffff:|10.0.0.1|\""), 6, "");
    holds("agent", agent::check, 1000, prop_oneof![claims, target]);
}

#[test]
fn a_config_error_is_one_line_with_its_line_number() {
    let values = r#"""|"a\nb"|["a\nb"]|{ "a\nb" = 1 }|"token"|"key"|"../jwks"|"/"|"/A/"|"0s"|"https://x"|0|-1|nan|[]|"|true"#;
    holds(
        "config",
        config::check,
        500,
        altered(
            include_str!("../../fuzz/seeds/config/both-roles"),
            " = ",
            values,
        ),
    );
}

#[test]
fn white_space_does_not_change_a_body_s_reading() {
    let body = r#"~{~"id"~:~1~,~"method"~:~"tools/call"~,~"params"~:~{~"x"~:~"},:"~,~"n\u0061me"~:~"work"~}~}~"#;
    for gap in ["", " ", "\t", "\r\n  "] {
        assert_eq!(
            super::classify(true, "/", body.replace('~', gap).as_bytes()),
            Ok(Some("work".to_owned())),
            "{gap:?}"
        );
    }
}
