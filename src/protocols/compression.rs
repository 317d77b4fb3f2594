//! Decompressing a response that must be read whole, and that came compressed though we asked for none.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::HeaderValue;

pub(crate) fn decompress(
    encoding: Option<&HeaderValue>,
    body: &[u8],
    limit: usize,
) -> Result<Vec<u8>> {
    let encoding = encoding.map(|value| value.as_bytes().to_ascii_lowercase());
    let reader: Box<dyn Read> = match encoding.as_deref() {
        None | Some(b"identity") => Box::new(body),
        Some(b"gzip" | b"x-gzip") => Box::new(MultiGzDecoder::new(body)),
        Some(b"deflate") => Box::new(ZlibDecoder::new(body)),
        Some(_) => bail!("its encoding is neither gzip nor deflate"),
    };
    let mut plain = Vec::new();
    reader
        .take(limit as u64 + 1)
        .read_to_end(&mut plain)
        .context("it cannot be decompressed")?;
    ensure!(plain.len() <= limit, "it is larger than {limit} bytes");
    Ok(plain)
}
