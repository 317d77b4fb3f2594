//! A `[webhooks.NAME]` section.

use std::{num::NonZeroU32, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    common::{Credentials, HttpVersion, OAuth, count},
    connection::with_connection_keys,
    one_or_more::OneOrMore,
};
use crate::{
    config::values::{Span, SpanOrZero},
    wire::{names::Org, url::Url},
};

with_connection_keys! {
    response_timeout = "Span::seconds::<15>",
    stream_idle_timeout = "Span::seconds::<1>",

    /// A system that is told what became of its agents' work.
    #[derive(Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub(crate) struct Webhook {
        /// Where events are posted.
        pub(crate) url: Url,
        /// Holds a `whsec_` secret on each line, and is required. An event is signed with each.
        pub(crate) secret_file: Option<PathBuf>,
        /// An environment variable that holds the same, in place of the file.
        pub(crate) secret_env: Option<String>,
        /// The types to send, such as "task.stalled" or "task.*". Default: all but `task.done`.
        pub(crate) events: Option<Vec<String>>,
        /// The agents whose tasks it is told of. Default: all.
        pub(crate) agents: Option<Vec<Org>>,
        /// How many events are in flight at once.
        #[serde(default = "count::<64>")]
        pub(crate) max_connections: NonZeroU32,
        /// These two are about clients' requests, which a receiver never gets.
        #[serde(skip)]
        pub(crate) aliases: Vec<Url>,
        #[serde(skip)]
        pub(crate) forward_authorization: bool,
    }
}
