//! Reading a file that the config names.

use std::{fs, io::Read, path::Path};

use anyhow::{Result, ensure};

use crate::wire::text;

pub(crate) const MAX_FILE_BYTES: usize = 64 << 20;

pub(crate) fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    // With room to spare, two reads take all of it.
    let mut bytes = Vec::with_capacity(metadata.len().min(limit as u64) as usize + 1);
    fs::File::open(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, "it is larger than {limit} bytes");
    Ok(bytes)
}

/// PEM text without the indentation that pasting gives it.
pub(super) fn pem(bytes: &[u8]) -> Result<String> {
    // Some ways to set a variable cannot give it a line break.
    Ok(text::decode(bytes)?
        .replace("\\n", "\n")
        .lines()
        .flat_map(|line| [line.trim(), "\n"])
        .collect())
}
