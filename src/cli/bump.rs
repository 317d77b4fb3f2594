use std::path::Path;

use anyhow::Result;

use super::{say, warn};
use crate::{
    admin::client::{Client, Signature, Target},
    app::stopped,
    config::Config,
    gate::Epoch,
    ingress::{Bump, Bumped},
    telemetry::audit::Operator,
    wire::text::{as_typed, printable_line},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Raise it to at least this number
    #[arg(long, value_name = "N")]
    to: Option<Epoch>,
    /// Also restore what this replica's files grant and a later policy took away, and list it
    #[arg(long)]
    publish: bool,
    /// Why, for the history and the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    signature: Signature,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(config: &Path, args: &Args) -> Result<()> {
    let (request, reason) = (Bump { to: args.to, publish: args.publish }, args.reason.as_deref());
    let bumped: Bumped = match Client::connect(config, &args.target).await {
        Ok(client) => client.post(&args.signature.on("/bump", reason), &request).await?,
        Err(absent) => {
            let config = args.target.admin.is_none().then(|| Config::load(config).ok()).flatten();
            let Some(config) = config else { return Err(absent) };
            let operator = Operator { by: args.signature.name().as_deref().map(as_typed), why: reason.map(as_typed) };
            let bumped = stopped::bump(&config, request, &operator).await?.ok_or(absent)?;
            warn("No epochgate is running here, so the epoch was raised in the store.");
            bumped
        }
    };
    for grant in &bumped.restored {
        warn(format_args!("Restored {}.", printable_line(grant)));
    }
    if args.publish && bumped.restored.is_empty() {
        warn("There was nothing to restore.");
    }
    say(bumped.epoch)
}
