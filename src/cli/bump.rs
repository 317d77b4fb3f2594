use std::path::Path;

use anyhow::Result;

use super::say;
use crate::{
    admin::{
        calls::{Bump, Bumped},
        client::{Client, Target},
    },
    gate::Epoch,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Raise it to at least this number
    #[arg(long, value_name = "N")]
    to: Option<Epoch>,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(config: &Path, args: &Args) -> Result<()> {
    let bumped: Bumped = Client::connect(config, &args.target).await?.post("/bump", &Bump { to: args.to }).await?;
    say(bumped.epoch)
}
