//! A route's `follow`, checked.

use std::time::Duration;

use anyhow::Result;
use http::uri::PathAndQuery;

use super::{
    Key, Loader,
    file::{self, Protocol},
};
use crate::follow::Phase;

const QUEUED: &str =
    "queued pending accepted submitted received created scheduled not_started enqueued waiting new";
const DONE: &str = "done completed complete succeeded success successful finished";
const FAILED: &str =
    "failed failure error errored rejected canceled cancelled aborted terminated timed_out expired";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Follow {
    pub(crate) start_within: Duration,
    pub(crate) finish_within: Duration,
    pub(crate) poll: Duration,
    pub(crate) document: StatusDocument,
    /// Where the id is in an acknowledgement, and the path to put it in.
    pub(crate) id_and_url: Option<(String, String)>,
}

/// How the state is read from a status document on an `http` route.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StatusDocument {
    pub(crate) pointer: Option<String>,
    /// The words for queued, done and failed, where the defaults are replaced.
    pub(crate) words: [Option<Vec<String>>; 3],
}

impl Follow {
    pub(super) fn check(
        route: &file::Route,
        key: &Key,
        loader: &Loader,
    ) -> Result<Option<Box<Self>>> {
        let Some(follow) = &route.follow.0 else {
            return Ok(None);
        };
        loader.require(
            route.gated,
            key,
            "a route that is not gated has no dispatches; remove `gated` or `follow`",
        )?;
        let file::Follow {
            state,
            queued,
            done,
            failed,
            id,
            url,
            ..
        } = &**follow;
        let texts = [("state", state), ("id", id), ("url", url)];
        let lists = [("queued", queued), ("done", done), ("failed", failed)];
        let given = texts.map(|(name, text)| (name, text.is_some())).into_iter();
        for (name, given) in given.chain(lists.map(|(name, list)| (name, list.is_some()))) {
            let fix =
                "only an `http` route takes this, since A2A and MCP say it themselves; remove it";
            loader.require(
                !given || route.protocol == Protocol::Http,
                &key.at(name),
                fix,
            )?;
        }
        let [state, id, url] =
            texts.map(|(_, text)| text.as_ref().map(|text| text.trim().to_owned()));
        for (name, pointer) in [("state", &state), ("id", &id)] {
            let fix = r#"write a JSON pointer, which starts with a slash, such as "/job/status""#;
            loader.require(
                pointer.iter().all(|pointer| pointer.starts_with('/')),
                &key.at(name),
                fix,
            )?;
        }
        loader.require(
            id.is_some() == url.is_some(),
            key,
            "`id` and `url` go together; give both, or neither",
        )?;
        let fix = r#"write a path below the peer's URL with {id} in it, such as "/jobs/{id}""#;
        loader.require(url.iter().all(|url| is_template(url)), &key.at("url"), fix)?;

        let words = lists.map(|(_, list)| {
            list.as_ref()
                .map(|list| list.iter().map(|word| fold(word)).collect())
        });
        let document = StatusDocument {
            pointer: state,
            words,
        };
        for (index, (name, _)) in lists.into_iter().enumerate() {
            for word in document.words[index].iter().flatten() {
                let fix =
                    format_args!("{word:?} is in another list too; give each state one meaning");
                loader.require(document.listed(word) == Some(index), &key.at(name), fix)?;
            }
        }
        Ok(Some(Box::new(Self {
            start_within: follow.start_within.0,
            finish_within: follow.finish_within.0,
            poll: follow.poll.0,
            document,
            id_and_url: id.zip(url),
        })))
    }
}

impl StatusDocument {
    pub(crate) fn phase(&self, word: &str) -> Phase {
        let folded = fold(word);
        let by_default = |(index, words): (usize, &str)| {
            (self.words[index].is_none() && words.split(' ').any(|word| fold(word) == folded))
                .then_some(index)
        };
        match self.listed(&folded).or_else(|| {
            [QUEUED, DONE, FAILED]
                .into_iter()
                .enumerate()
                .find_map(by_default)
        }) {
            Some(0) => Phase::Queued,
            Some(1) => Phase::Done,
            Some(_) => Phase::failed(word),
            None => Phase::Working,
        }
    }

    fn listed(&self, folded: &str) -> Option<usize> {
        self.words
            .iter()
            .position(|list| list.iter().flatten().any(|word| word == folded))
    }
}

/// `NotStarted`, `not-started` and `NOT_STARTED` are one word.
fn fold(word: &str) -> String {
    word.to_lowercase().replace(['_', '-', ' '], "")
}

fn is_template(url: &str) -> bool {
    let filled = url.replace("{id}", "id");
    let plain = !filled.contains(['{', '}', '#'])
        && !filled
            .split('/')
            .any(|segment| matches!(segment, "." | ".."));
    url.starts_with('/') && filled != url && plain && PathAndQuery::try_from(filled).is_ok()
}
