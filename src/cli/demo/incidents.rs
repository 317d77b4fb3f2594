//! The two incidents. Every figure is counted, by org-a's agent or by org-b's.

use std::{collections::BTreeMap, fmt, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Request;

use super::{sample_agent::Ledger, stage::Stage};
use crate::{
    cli::output::{say, table},
    config::Link,
    proxy::credentials::Upstream,
    wire::headers,
};

const TASKS: usize = 10;
const RETRIES: usize = 11_000;
const RATE_LIMIT: usize = 10_000;
const AT_ONCE: usize = 16;
const HEADINGS: [&str; 3] = ["", "no gates", "through epochgate"];

/// Returns whether every task that was acknowledged through the gates also ran.
pub(super) async fn silent_drop(stage: &Stage) -> Result<bool> {
    say(format_args!(
        "\n1. The silent drop\n   After {TASKS} tasks org-b rotates a credential: a new epoch, the same policy digest. {TASKS} more follow.\n"
    ))?;
    let mut results = Vec::new();
    for agent in [Delegator::ungated(stage)?, Delegator::gated(stage)?] {
        *stage.ledger.lock() = Ledger { rotated_at: Delegator::CACHED_EPOCH, ..Ledger::default() };
        let mut statuses = agent.send("/summarize", TASKS).await?;
        let epoch = if agent.gated { stage.bump().await? } else { Delegator::CACHED_EPOCH + 1 };
        stage.ledger.lock().rotated_at = epoch;
        statuses.add(agent.send("/summarize", TASKS).await?);
        results.push((statuses, stage.ledger.lock().ran));
    }
    show(
        &results,
        [
            ("tasks acknowledged", &|(statuses, _)| statuses.count("202").to_string()),
            ("tasks run", &|(_, ran)| ran.to_string()),
            ("the agent got", &|(statuses, _)| statuses.to_string()),
        ],
    )?;
    Ok(results.last().is_some_and(|(statuses, ran)| statuses.count("202 DELEGATED") == 2 * TASKS && *ran == 2 * TASKS))
}

/// Returns whether the gates kept every retry from the partner, and its other capability working.
pub(super) async fn retry_storm(stage: &Stage) -> Result<bool> {
    say(format_args!(
        "\n2. The retry storm\n   org-b lists analyze.records as granted while it is still being renegotiated, and allows org-a {RATE_LIMIT} requests.\n"
    ))?;
    let mut results = Vec::new();
    for agent in [Delegator::ungated(stage)?, Delegator::gated(stage)?] {
        *stage.ledger.lock() = Ledger { renegotiating: true, rate_limit: Some(RATE_LIMIT), ..Ledger::default() };
        let retries = agent.send("/analyze", RETRIES).await?;
        let reached = stage.ledger.lock().received;
        results.push((retries, reached, agent.send("/summarize", TASKS).await?));
    }
    *stage.ledger.lock() = Ledger::default();
    show(
        &results,
        [
            ("retries made", &|(retries, ..)| retries.count("").to_string()),
            ("retries that reached org-b", &|(_, reached, _)| reached.to_string()),
            ("the agent got", &|(retries, ..)| retries.to_string()),
            ("healthy tasks then got", &|(.., healthy)| healthy.to_string()),
        ],
    )?;
    Ok(results.last().is_some_and(|(retries, reached, healthy)| {
        retries.count("428 NEGOTIATION_PENDING") == RETRIES && *reached == 0 && healthy.count("202 DELEGATED") == TASKS
    }))
}

type Figure<'a, T> = (&'a str, &'a dyn Fn(&T) -> String);

fn show<T, const N: usize>(results: &[T], figures: [Figure<'_, T>; N]) -> Result<()> {
    let column = |index: usize, read: &dyn Fn(&T) -> String| results.get(index).map(read).unwrap_or_default();
    say(table(HEADINGS, figures.map(|(name, read)| [format!("   {name}"), column(0, read), column(1, read)])))
}

/// org-a's agent.
struct Delegator {
    next_hop: Arc<Upstream>,
    gated: bool,
}

impl Delegator {
    /// Without gates, it goes on using the authorisation that it cached.
    const CACHED_EPOCH: u64 = 41;

    fn ungated(stage: &Stage) -> Result<Self> {
        Self::new(stage.agent_address, false)
    }

    fn gated(stage: &Stage) -> Result<Self> {
        Self::new(stage.egress, true)
    }

    fn new(address: SocketAddr, gated: bool) -> Result<Self> {
        Ok(Self { next_hop: Upstream::new(Link::local(address, Duration::from_secs(30))?, None), gated })
    }

    async fn send(&self, path: &str, count: usize) -> Result<Statuses> {
        let answers = stream::iter(0..count).map(|_| self.send_one(path)).buffer_unordered(AT_ONCE);
        let mut statuses = Statuses::default();
        for status in answers.try_collect::<Vec<_>>().await? {
            *statuses.0.entry(status).or_default() += 1;
        }
        Ok(statuses)
    }

    async fn send_one(&self, path: &str) -> Result<String> {
        let request = if self.gated {
            Request::post(format!("/org-b{path}"))
        } else {
            Request::post(path).header(headers::EPOCH, Self::CACHED_EPOCH)
        };
        let response = self.next_hop.fetch(request.body("a task".into())?, 1 << 16).await?;
        let word = response.headers().get(headers::STATUS).and_then(|word| word.to_str().ok());
        Ok(format!(
            "{} {}",
            response.status().as_str(),
            word.or(response.status().canonical_reason()).unwrap_or_default()
        ))
    }
}

/// How often each status came.
#[derive(Default)]
struct Statuses(BTreeMap<String, usize>);

impl Statuses {
    fn add(&mut self, more: Self) {
        more.0.into_iter().for_each(|(status, count)| *self.0.entry(status).or_default() += count);
    }

    fn count(&self, prefix: &str) -> usize {
        self.0.iter().filter(|(status, _)| status.starts_with(prefix)).map(|(_, count)| count).sum()
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|(status, count)| format!("{count} x {status}")).collect::<Vec<_>>().join(", "))
    }
}
