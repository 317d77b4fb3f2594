//! The log on standard error.

use std::{io, sync::Arc, time::Duration};

use anyhow::Result;
use arc_swap::ArcSwapOption;
use tracing::Level;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

use super::{
    lines::{Lines, Output},
    metrics::LOG_DROPPED,
};
use crate::config::file::{Log, LogFormat, LogLevel};

static LINES: ArcSwapOption<Lines> = ArcSwapOption::const_empty();

/// The formatter writes each event in one piece.
struct Queued;

impl io::Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(lines) = &*LINES.load() {
            lines.push(line.to_vec());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes what is queued, unless nobody reads it.
pub(crate) async fn close() {
    if let Some(finished) = LINES
        .swap(None)
        .map(|lines| lines.finished(Duration::from_secs(1)))
    {
        finished.await;
    }
}

pub(crate) fn init(settings: Log) -> Result<()> {
    LINES.store(Some(Arc::new(Lines::start(
        "log",
        Output::Stream(Box::new(io::stderr())),
        LOG_DROPPED.series([]),
    )?)));
    let level = match settings.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let layer = fmt::layer()
        .with_writer(|| Queued)
        .with_target(false)
        .log_internal_errors(false);
    let layer = match settings.format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Only our own events: the libraries' debug output holds headers and query parameters.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    // A program that embeds us may have a subscriber of its own already.
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .try_init()
        .ok();
    Ok(())
}
