//! The example configs, and files and terms as people write them.

mod includes;
mod mistakes;
mod names;
mod team;

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::{
    client,
    orgs::{Extra, egress_config, ingress_config},
    peer::dispatch,
    process::{BINARY, Folder, Gate},
    server::Server,
};

const EGRESS: &str = include_str!("../../../config/egress.toml");
const INGRESS: &str = include_str!("../../../config/ingress.toml");
const TRUST: &str = include_str!("../../../config/trust.toml");

fn examples() -> Vec<String> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap();
    let paths = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension() == Some("toml".as_ref()));
    let examples: Vec<_> = paths
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    assert!(examples.len() >= 3);
    examples
}

/// The `key = value` of a line such as `# key = value`.
fn commented_setting(line: &str) -> Option<&str> {
    line.strip_prefix("# ")
        .filter(|rest| rest.split(' ').nth(1) == Some("="))
}

#[tokio::test]
async fn every_example_is_valid_with_and_without_its_commented_settings() {
    let folder = Folder::with_keys().await;
    for example in examples() {
        let uncommented: Vec<_> = example
            .lines()
            .map(|line| commented_setting(line).unwrap_or(line))
            .collect();
        for config in [uncommented.join("\n"), example.clone()] {
            folder.write("epochgate.toml", &config);
            let output = folder.run(&["check"]).await;
            assert!(
                output.success && output.stderr.is_empty(),
                "{output:?}\n{config}"
            );
        }
    }
}

#[tokio::test]
async fn commented_settings_show_the_defaults_of_the_schema() {
    let schema: Value = serde_json::from_str(&Folder::new().run(&["schema"]).await.stdout).unwrap();
    for example in [EGRESS, INGRESS, TRUST] {
        let mut section = &schema;
        for line in example.lines() {
            if line.starts_with('[') {
                let name = match line.trim_matches(['[', ']']).split('.').collect::<Vec<_>>()[..] {
                    [.., "routes"] => "Route",
                    [_, "peers", ..] => "Peer",
                    [_, "callers", ..] => "Caller",
                    [_, "capabilities", ..] => "Capability",
                    ["admin"] => "Admin",
                    ["egress"] => "Egress",
                    _ => "Ingress",
                };
                section = &schema["definitions"][name];
            }
            let Some(setting) = commented_setting(line) else {
                continue;
            };
            let (key, shown) = toml::from_str::<toml::Table>(setting)
                .unwrap()
                .into_iter()
                .next()
                .unwrap();
            // These defaults depend on `url`, on `trust` and on the environment, so the schema has none.
            if !["directory", "directory_refresh", "state_dir"].contains(&&*key) {
                assert_eq!(
                    json!(shown),
                    section["properties"][&key]["default"],
                    "{line}"
                );
            }
        }
    }
}

#[tokio::test]
async fn the_example_pair_delegates_a_task() {
    let (folder, service) = (Folder::with_keys().await, Server::ok().await);
    let start = async |name: &str, config: String| {
        let config = config.replace("# listen", "listen");
        let config = ["8080", "8443", "9464", "9465"]
            .iter()
            .fold(config, |config, port| {
                config.replace(&format!(":{port}\""), ":0\"")
            });
        folder.write(
            &format!("{name}.toml"),
            format!("log.format = \"json\"\n{config}"),
        );
        Gate::run(&folder, name).await
    };
    let ingress = start(
        "ingress",
        INGRESS.replace("http://127.0.0.1:9000", &service.url()),
    )
    .await;
    let egress = EGRESS.replace("127.0.0.1:8443", &ingress.address("ingress").to_string());
    let egress = start(
        "egress",
        egress.replace("# wait = \"2s\"", "wait = \"20s\""),
    )
    .await;
    assert_eq!(
        client::post(egress.address("egress"), "/org-b/summarize")
            .send()
            .await
            .outcome(),
        "200 DELEGATED"
    );
}

#[tokio::test]
async fn files_work_as_editors_save_them_and_utf16_is_named() {
    let folder = Folder::with_keys().await;
    folder.write(
        "epochgate.toml",
        EGRESS.replace("# wait = \"2s\"", "directory = \"directory.json\""),
    );
    let directory =
        json!({ "capabilities": [{ "name": "summarize.document", "status": "granted" }] });
    folder.write("directory.json", format!("{directory:#}"));
    let public_keys = folder.run(&["jwks"]).await.stdout;
    for file in [
        "epochgate.toml",
        "directory.json",
        "org-b.jwks.json",
        "org-a.key",
    ] {
        let text = folder.read(file);
        let utf16: Vec<_> = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [&utf16[..], &utf16[2..]] {
            folder.write(file, bytes);
            let output = folder.run(&["check"]).await;
            let named = output.stderr.contains(file) && output.stderr.contains("save it as UTF-8");
            assert!(!output.success && named, "{output:?}");
        }
        for saved in [
            text.replace('\n', "\r\n"),
            format!("\u{feff}{text}"),
            text.replace('\n', " \t\n  "),
            text,
        ] {
            folder.write(file, &saved);
            let output = folder.run(&["jwks"]).await;
            assert!(
                output.success && output.stdout == public_keys,
                "{file}: {output:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_term_is_signed_as_written_or_refused() {
    let (folder, service) = (Folder::with_keys().await, Server::ok().await);
    let with = |term: &str| {
        ingress_config(&service.url(), &Extra::default())
            .replace("\"eu\" }", &format!("\"eu\", until = {term} }}"))
    };
    let deep = format!("{}1{}", "[".repeat(40), "]".repeat(40));
    for (term, cause) in [
        ("9007199254740993", "would round"),
        ("[nan]", "nan or inf"),
        (&deep, "32 levels"),
    ] {
        folder.write("epochgate.toml", with(term));
        let check = folder.run(&["check"]).await;
        assert!(
            !check.success && check.stderr.contains(cause) && check.stderr.contains("until"),
            "{check:?}"
        );
    }
    let ingress = Gate::start(
        &folder,
        "ingress",
        &with("2027-03-01, seats = 9007199254740992"),
    )
    .await;
    let require = "wait = '20s'\nrequire = { until = '2027-03-01', seats = 9007199254740992 }";
    let url = format!("http://{}", ingress.address("ingress"));
    let egress = Gate::start(
        &folder,
        "egress",
        &egress_config(
            &url,
            &Extra {
                peer: require,
                ..Extra::default()
            },
        ),
    )
    .await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );
    egress.edit_config("740992", "740993").await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "403 CAPABILITY_DENIED terms_unmet"
    );
}

#[tokio::test]
async fn the_environment_gives_a_state_dir_only_to_a_config_that_has_none_yet() {
    for (setting, has_state, used) in [
        ("state_dir = 'own'", false, "own"),
        ("", false, "volume"),
        ("", true, "state"),
    ] {
        let folder = Folder::new();
        let config = format!(
            "{setting}\norg = 'org-a'\nlog.format = 'json'\nadmin.listen = '127.0.0.1:0'\negress.listen = '127.0.0.1:0'"
        );
        folder.write("egress.toml", config);
        if has_state {
            drop(Gate::run(&folder, "egress").await);
        }
        let _egress = Gate::run_as(
            &["env", "EPOCHGATE_STATE_DIR=volume", BINARY],
            &folder,
            "egress",
        )
        .await;
        let made = ["own", "volume", "state"]
            .into_iter()
            .filter(|name| folder.path(name).exists());
        assert_eq!(Vec::from_iter(made), [used]);
    }
}
