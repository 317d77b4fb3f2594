use std::path::Path;

use anyhow::Result;

use super::say;
use crate::{
    admin::{
        calls::{Bump, Bumped},
        client::{Client, Signature, Target},
    },
    gate::Epoch,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Raise it to at least this number
    #[arg(long, value_name = "N")]
    to: Option<Epoch>,
    /// Why, for the history and the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    signature: Signature,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(config: &Path, args: &Args) -> Result<()> {
    let bumped: Bumped = Client::connect(config, &args.target)
        .await?
        .post(&args.signature.on("/bump", args.reason.as_deref()), &Bump { to: args.to })
        .await?;
    say(bumped.epoch)
}
