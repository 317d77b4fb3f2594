//! The audit log: JSON Lines, written by a thread of its own so that a slow disk blocks nothing.

use std::{
    fs::{File, OpenOptions},
    io::Write,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use http::{HeaderMap, HeaderValue};
use serde::Serialize;
use tokio::sync::watch;

use super::{clock, metrics::Counter};
use crate::{
    config::file,
    gate::{PolicyEpoch, Stamp},
};

const QUEUE_LINES: usize = 8192;
const BATCH_LINES: usize = 256;

/// One line. Members that do not apply are left out.
#[derive(Default, Serialize)]
pub(crate) struct Entry<'a> {
    pub(crate) event: &'static str,
    pub(crate) role: &'static str,
    pub(crate) dispatch_id: Option<&'a str>,
    pub(crate) agent: Option<&'a str>,
    pub(crate) peer: Option<&'a str>,
    pub(crate) capability: Option<&'a str>,
    /// The stamp that this side held.
    pub(crate) stamp: Option<&'a Stamp>,
    /// The stamp that the other side showed: in a response, a bundle, a hint or a dispatch.
    pub(crate) presented_stamp: Option<&'a Stamp>,
    pub(crate) directory_policy_epoch: Option<&'a PolicyEpoch>,
    pub(crate) bundle_policy_epoch: Option<&'a PolicyEpoch>,
    pub(crate) verdict: Option<&'a str>,
    pub(crate) reason: Option<&'a str>,
    pub(crate) dispatched: Option<&'static str>,
    pub(crate) floor: Option<u64>,
    pub(crate) traceparent: Option<&'a str>,
    pub(crate) needed_by: Option<&'a str>,
    pub(crate) task_id: Option<&'a str>,
    pub(crate) epoch: Option<u64>,
    pub(crate) epoch_now: Option<u64>,
    pub(crate) detail: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Weight {
    Notable,
    /// A dispatch that went well.
    Dispatch,
    /// A request that passed without being a dispatch.
    Pass,
}

pub(crate) struct Audit {
    output: ArcSwapOption<Output>,
    dropped: Counter,
}

/// An open destination.
pub(crate) struct Output {
    settings: file::Audit,
    lines: mpsc::SyncSender<Vec<u8>>,
    /// Closes when the thread has written its last line.
    finished: watch::Receiver<()>,
}

impl Audit {
    pub(super) fn new(dropped: Counter) -> Self {
        Self { output: ArcSwapOption::empty(), dropped }
    }

    /// Opens a destination for [`Audit::switch`]. Opening a file afresh is what lets it be rotated.
    pub(crate) fn open(&self, settings: Option<&file::Audit>) -> Result<Option<Arc<Output>>> {
        let Some(settings) = settings else { return Ok(None) };
        let mut writer =
            writer(&settings.path).with_context(|| format!("cannot open the audit log {}", settings.path.display()))?;
        let (lines, queue) = mpsc::sync_channel::<Vec<u8>>(QUEUE_LINES);
        let (running, finished) = watch::channel(());
        let dropped = self.dropped.clone();
        thread::Builder::new().name("audit".to_owned()).spawn(move || {
            let _running = running;
            while let Ok(first) = queue.recv() {
                let batch: Vec<_> = std::iter::once(first).chain(queue.try_iter().take(BATCH_LINES)).collect();
                if writer.write_all(&batch.concat()).and_then(|()| writer.flush()).is_err() {
                    dropped.inc_by(batch.len() as u64);
                }
            }
        })?;
        Ok(Some(Arc::new(Output { settings: settings.clone(), lines, finished })))
    }

    pub(crate) fn switch(&self, output: Option<Arc<Output>>) {
        self.output.store(output);
    }

    /// Whether such a line would be kept.
    pub(crate) fn wants(&self, weight: Weight) -> bool {
        self.output.load().as_ref().is_some_and(|output| match weight {
            Weight::Notable => true,
            Weight::Dispatch => output.settings.dispatches,
            Weight::Pass => output.settings.passes,
        })
    }

    /// A request's `traceparent`, to keep for its line if there may be one.
    pub(crate) fn trace_of(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        self.wants(Weight::Notable).then(|| headers.get("traceparent").cloned()).flatten()
    }

    pub(crate) fn write(&self, entry: &Entry<'_>) {
        if let Some(output) = &*self.output.load()
            && line(entry).is_none_or(|line| output.lines.try_send(line).is_err())
        {
            self.dropped.inc();
        }
    }

    /// Writes what is queued, unless the output is stuck.
    pub(crate) async fn close(&self) {
        if let Some(mut finished) = self.output.swap(None).map(|output| output.finished.clone()) {
            tokio::time::timeout(Duration::from_secs(5), finished.changed()).await.ok();
        }
    }
}

fn writer(path: &Path) -> std::io::Result<Box<dyn Write + Send>> {
    if path == Path::new("-") {
        return Ok(Box::new(std::io::stdout()));
    }
    if path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
        return Ok(Box::new(Fifo { path: path.to_owned(), file: None }));
    }
    Ok(Box::new(OpenOptions::new().create(true).append(true).open(path)?))
}

/// Opening a FIFO waits for a reader, so that is left to the writing thread's first line.
struct Fifo {
    path: PathBuf,
    file: Option<File>,
}

impl Write for Fifo {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let file = self.file.take().map_or_else(|| OpenOptions::new().append(true).open(&self.path), Ok)?;
        self.file.insert(file).write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn line(entry: &Entry<'_>) -> Option<Vec<u8>> {
    let mut line = serde_json::to_value(entry).ok()?;
    let members = line.as_object_mut()?;
    members.retain(|_, value| !value.is_null());
    let time = jiff::Timestamp::from_millisecond(clock::unix_ms().try_into().ok()?).ok()?;
    members.insert("time".to_owned(), format!("{time:.3}").into());
    // JSON leaves C1 controls and direction marks as they are, and a terminal would act on them.
    let mut ascii = Vec::new();
    for unit in line.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte),
            _ => write!(ascii, "\\u{unit:04x}").ok()?,
        }
    }
    ascii.push(b'\n');
    Some(ascii)
}

/// A `traceparent` header, if it has the form of one: a caller could put anything there.
pub(crate) fn traceparent(header: Option<&HeaderValue>) -> Option<&str> {
    let value = header?.to_str().ok()?;
    (value.len() == 55 && value.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())).then_some(value)
}
