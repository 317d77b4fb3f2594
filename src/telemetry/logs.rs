//! The log on standard error.

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::file::{Log, LogFormat, LogLevel};

pub(crate) fn init(settings: Log) {
    let level = match settings.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let layer = match settings.format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Only our own events: the libraries' debug output holds headers and query parameters.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    // A program that embeds us may have a subscriber of its own already.
    tracing_subscriber::registry().with(layer).with(filter).try_init().ok();
}
