use std::path::Path;

use anyhow::{Result, ensure};

use super::say;
use crate::{
    admin::client::{Client, Target},
    wire::text::printable,
};

pub(super) async fn run(config: &Path, target: &Target) -> Result<()> {
    let response = Client::connect(config, target)
        .await?
        .get_open("/readyz")
        .await?;
    let text = printable(String::from_utf8_lossy(response.body()).trim());
    ensure!(response.status().is_success(), "not ready: {text}");
    say(text)
}
