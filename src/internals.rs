//! For benchmarks and fuzz targets. Nothing here is a stable interface.

use anyhow::{Context, Result};

use crate::cli::demo::stage::Stage;

/// Negotiates between the demo's two organisations, and returns a function that takes a new
/// dispatch through the egress's own look-up and verdict, and tells whether it is delegated.
pub async fn cache_hit() -> Result<impl FnMut() -> bool> {
    let stage = Stage::set_up().await?;
    let egress = stage.org_a.admin.egress.as_ref().context("the demo has no egress")?;
    let mut judge = egress.rehearse("org-b", "summarize.document").await?;
    Ok(move || {
        let _running = &stage;
        judge()
    })
}
