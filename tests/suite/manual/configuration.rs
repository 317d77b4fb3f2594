//! The tables of `docs/configuration.md`, printed from the config's schema.

use std::fs;

use serde_json::{Map, Value};

use crate::support::process::Folder;

const TWIN: &str = "An environment variable that holds the same";

#[tokio::test]
async fn the_reference_page_has_each_table_as_it_is_printed_here() {
    let schema: Value = serde_json::from_str(&Folder::new().run(&["schema"]).await.stdout).unwrap();
    let (definitions, page) = (&schema["definitions"], super::page("docs/configuration.md"));
    let is_connection_key = |key: &str| {
        key != "url"
            && key != "max_connections"
            && ["Peer", "Ingress", "Webhook"]
                .iter()
                .all(|name| definitions[name]["properties"].get(key).is_some())
    };
    let mut tables = vec![
        ("the top level", table(&schema, &schema, "File", |_| true)),
        (
            "connections",
            table(&schema, &definitions["Peer"], "$section", is_connection_key),
        ),
    ];
    for (name, section) in definitions.as_object().unwrap() {
        if section.get("properties").is_some() && name != "PeerDefaults" {
            let has_connection = section["properties"].get("connect_timeout").is_some();
            let is_own = |key: &str| !(has_connection && is_connection_key(key));
            tables.push((name, table(&schema, section, name, is_own)));
        }
    }
    assert!(tables.len() > 15);
    tables.retain(|(_, table)| !format!("{page}\n").contains(&format!("{table}\n")));
    let missing = tables
        .iter()
        .map(|(name, table)| format!("\nFor {name}:\n\n{table}"));
    assert!(
        tables.is_empty(),
        "put these in docs/configuration.md:\n{}",
        String::from_iter(missing)
    );
}

/// `name` is the struct that declares the keys.
fn table(schema: &Value, section: &Value, name: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    let keys = section["properties"].as_object().unwrap();
    let mut table = "| Key | Default | Meaning |\n|---|---|---|\n".to_owned();
    // The schema sorts them by name, and the source puts those that matter first.
    let files = glob::glob(&format!("{}/src/config/file/*.rs", super::ROOT)).unwrap();
    let source = String::from_iter(files.map(|path| fs::read_to_string(path.unwrap()).unwrap()));
    let (_, fields) = source.split_once(&format!("struct {name} {{")).unwrap();
    let mut rows = Vec::from_iter(keys.iter().filter(|(key, _)| is_wanted(key)));
    rows.sort_by_key(|(key, _)| {
        fields
            .find(&format!(" {key}: "))
            .or(fields.find(&format!(" _{key}: ")))
    });
    for (key, value) in rows {
        let kind = definition(schema, value)
            .or_else(|| definition(schema, &value["additionalProperties"]));
        let text = value["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ");
        // A twin shares its file's row, and a section has a table of its own.
        let is_section = kind.is_some_and(|kind| kind.get("properties").is_some())
            && (text.is_empty() || text.starts_with("By ") || key == "peer_defaults");
        if text.starts_with(TWIN) || is_section {
            continue;
        }
        assert!(!text.is_empty(), "{key} has no description");
        let is_required = section["required"]
            .as_array()
            .is_some_and(|all| all.contains(&key.as_str().into()));
        let (text, default) = match (text.split_once(" Default: "), &value["default"]) {
            (Some((text, default)), _) => (text, default.trim_end_matches('.').to_owned()),
            _ if is_required || key == "org" => (&*text, "required".to_owned()),
            (None, Value::Null | Value::Object(_) | Value::Array(_)) => (&*text, String::new()),
            (None, default) => (&*text, format!("`{default}`")),
        };
        let choices = kind.map_or(String::new(), choices);
        table += &format!(
            "| `{key}`{} | {default} | {text}{choices} |\n",
            twin(keys, key)
        );
    }
    table
}

fn definition<'a>(schema: &'a Value, value: &Value) -> Option<&'a Value> {
    let mut places = [value, &value["allOf"][0], &value["anyOf"][0]].into_iter();
    schema.pointer(places.find_map(|place| place["$ref"].as_str()?.strip_prefix('#'))?)
}

fn choices(kind: &Value) -> String {
    let kind = &kind["anyOf"][0];
    if let Some(words) = kind["enum"].as_array() {
        let words = Vec::from_iter(words.iter().map(|word| format!("`{word}`")));
        return format!(" One of {}.", words.join(", "));
    }
    let explained = |choice: &Value| {
        format!(
            " `{}`: {}",
            choice["const"],
            choice["description"].as_str().unwrap()
        )
    };
    kind["oneOf"]
        .as_array()
        .into_iter()
        .flatten()
        .map(explained)
        .collect()
}

fn twin(keys: &Map<String, Value>, key: &str) -> String {
    let twin = match key.strip_suffix("file") {
        Some(stem) => format!("{stem}env"),
        None => format!("{key}_env"),
    };
    match keys.contains_key(&twin) {
        true => format!(" or `{twin}`"),
        false => String::new(),
    }
}
