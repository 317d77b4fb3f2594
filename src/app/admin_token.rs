//! The admin token. Without `admin.token_file`, it is made on first start and kept.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use crate::{
    config::{self, Config},
    store::files::create_private,
    wire::{Hash, random_text, sha256},
};

pub(super) fn hash(config: &Config) -> Result<Hash> {
    match &config.admin_token {
        Some(token) => Ok(sha256(token.expose().as_bytes())),
        None => make(&config.admin.token_file).and_then(|()| hash_in(&config.admin.token_file)),
    }
}

pub(super) fn hash_in(file: &Path) -> Result<Hash> {
    Ok(sha256(config::admin_token(file)?.expose().as_bytes()))
}

/// Makes a token, unless the file has one.
pub(super) fn make(file: &Path) -> Result<()> {
    let make = || {
        match fs::metadata(file) {
            Ok(present) if present.len() > 0 => return Ok(()),
            Ok(_) => fs::remove_file(file)?,
            Err(_) => {}
        }
        anyhow::Ok(create_private(file, &(random_text()? + "\n"))?)
    };
    make().with_context(|| format!("cannot write {}", file.display()))
}
