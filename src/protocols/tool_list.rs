//! Removing tools from an answer to `tools/list`. All else stays as it was written.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::events;
use crate::wire::{json, names::Capability, text::without_byte_order_mark};

/// Whether the caller may ever use a tool.
pub(crate) type Usable = Box<dyn Fn(&Capability) -> bool + Send + Sync>;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    result: Option<Listed<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed<'a> {
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    #[serde(borrow)]
    cache_scope: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
}

/// None for another message, such as an error or a notification.
pub(crate) fn filter(message: &str, usable: &Usable) -> Result<Option<String>> {
    let message = without_byte_order_mark(message);
    // serde would read a batch as the members of one message.
    ensure!(
        message.trim_start().starts_with('{'),
        "it is not a JSON object"
    );
    // serde's own error could quote the list.
    let Message { result } = serde_json::from_str(message)
        .ok()
        .context("it is not a JSON-RPC message")?;
    let Some(Listed {
        tools: Some(tools),
        cache_scope,
    }) = result
    else {
        return Ok(None);
    };
    let mut kept = String::new();
    json::for_each_element(tools.get(), |tool| {
        let name = serde_json::from_str::<Tool>(tool)
            .ok()
            .and_then(|tool| Capability::of_name(&tool.name).ok());
        if name.is_some_and(|name| usable(&name)) {
            kept.extend([if kept.is_empty() { "" } else { "," }, tool]);
        }
        Ok(())
    })
    .ok()
    .context("its result.tools is not a list")?;
    let mut edits = vec![(tools.get(), format!("[{kept}]"))];
    // The list is now this caller's own.
    edits.extend(cache_scope.map(|scope| (scope.get(), r#""private""#.to_owned())));
    edits.sort_by_key(|(old, _)| std::cmp::Reverse(old.as_ptr()));
    let mut filtered = message.to_owned();
    for (old, new) in edits {
        let start = old.as_ptr().addr() - message.as_ptr().addr();
        filtered.replace_range(start..start + old.len(), &new);
    }
    Ok(Some(filtered))
}

/// The same for one whole event.
pub(crate) fn filter_event(event: &str, usable: &Usable) -> Result<Option<String>> {
    let data = events::data(event);
    let is_field = |line: &str| {
        ["data:", "id:", "event:", ":"]
            .iter()
            .any(|field| line.starts_with(field))
    };
    ensure!(
        events::lines(event).all(|line| is_field(line) || !line.contains('"')),
        "it is not a server-sent event"
    );
    // Such as a server's own ping.
    if !data.contains('{') {
        return Ok(None);
    }
    Ok(filter(&data, usable)?.map(|filtered| {
        let others = events::lines(event)
            .filter(|line| !line.is_empty() && !line.starts_with("data:"))
            .flat_map(|line| [line, "\n"]);
        format!(
            "{}data: {}\n\n",
            others.collect::<String>(),
            filtered.replace('\n', "\ndata: ")
        )
    }))
}
