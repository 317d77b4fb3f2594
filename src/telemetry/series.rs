//! Counters and histograms, and Prometheus's text format.
//!
//! A series here is its labels, already written out, and a number. The usual libraries keep a description with each, and
//! copy them all for a scrape, which at 100,000 series took several times the memory of everything else.

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
    ops::Bound,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;

const BOUNDS_IN_MICROSECONDS: [u64; 14] = [
    100,
    500,
    1_000,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    1_000_000,
    2_500_000,
    10_000_000,
    60_000_000,
    300_000_000,
];
/// How many series are written under one hold of the lock, and so make one piece of a scrape.
const PIECE: usize = 128;

#[derive(Clone, Default)]
pub(crate) struct Counter(Arc<AtomicU64>);

impl Counter {
    pub(crate) fn inc(&self) {
        self.inc_by(1);
    }

    pub(super) fn inc_by(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Gauge(Arc<AtomicU64>);

impl Gauge {
    pub(crate) fn set(&self, value: f64) {
        self.0.store(value.to_bits(), Relaxed);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Histogram(Arc<Buckets>);

#[derive(Default)]
#[repr(C)]
struct Buckets {
    /// Beside the shortest times, which are the usual ones.
    sum_in_nanoseconds: AtomicU64,
    counts: [AtomicU64; BOUNDS_IN_MICROSECONDS.len() + 1],
}

impl Histogram {
    pub(crate) fn observe(&self, time: Duration) {
        let nanoseconds = time.as_nanos() as u64;
        let bucket = BOUNDS_IN_MICROSECONDS
            .iter()
            .take_while(|bound| **bound * 1000 < nanoseconds)
            .count();
        self.0.counts[bucket].fetch_add(1, Relaxed);
        if nanoseconds > 0 {
            self.0.sum_in_nanoseconds.fetch_add(nanoseconds, Relaxed);
        }
    }
}

pub(crate) trait Kind: Clone + Default + Send + Sync {
    const NAME: &str;

    fn write(&self, text: &mut String, name: &str, labels: &str);
}

impl Kind for Counter {
    const NAME: &str = "counter";

    fn write(&self, text: &mut String, name: &str, labels: &str) {
        line(text, [name, ""], labels, self.get());
    }
}

impl Kind for Gauge {
    const NAME: &str = "gauge";

    fn write(&self, text: &mut String, name: &str, labels: &str) {
        line(
            text,
            [name, ""],
            labels,
            f64::from_bits(self.0.load(Relaxed)),
        );
    }
}

impl Kind for Histogram {
    const NAME: &str = "histogram";

    fn write(&self, text: &mut String, name: &str, labels: &str) {
        let bounds = BOUNDS_IN_MICROSECONDS
            .iter()
            .map(|bound| (*bound as f64 / 1e6).to_string())
            .chain(["+Inf".to_owned()]);
        let mut total = 0;
        for (bound, count) in bounds.zip(&self.0.counts) {
            total += count.load(Relaxed);
            line(
                text,
                [name, "_bucket"],
                format_args!("{labels},le=\"{bound}\""),
                total,
            );
        }
        line(
            text,
            [name, "_sum"],
            labels,
            self.0.sum_in_nanoseconds.load(Relaxed) as f64 / 1e9,
        );
        line(text, [name, "_count"], labels, total);
    }
}

fn line(text: &mut String, [name, suffix]: [&str; 2], labels: impl Display, value: impl Display) {
    write!(text, "epochgate_{name}{suffix}{{{labels}}}").ok();
    text.truncate(text.strip_suffix("{}").map_or(text.len(), str::len));
    writeln!(text, " {value}").ok();
}

/// The series of one metric. Its `labels` are in the order of the alphabet.
pub(crate) struct Family<K, const LABELS: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; LABELS],
    series: Mutex<BTreeMap<Box<str>, K>>,
}

impl<K: Kind, const LABELS: usize> Family<K, LABELS> {
    pub(super) fn new(
        name: &'static str,
        help: &'static str,
        labels: [&'static str; LABELS],
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            help,
            labels,
            series: Mutex::default(),
        })
    }

    /// It is made if need be.
    pub(crate) fn series(&self, values: [&str; LABELS]) -> K {
        self.series
            .lock()
            .entry(self.key(values).into())
            .or_default()
            .clone()
    }

    pub(super) fn adopt(&self, values: [&str; LABELS], series: K) {
        self.series.lock().insert(self.key(values).into(), series);
    }

    pub(crate) fn remove(&self, values: [&str; LABELS]) {
        self.series.lock().remove(&*self.key(values));
    }

    fn key(&self, values: [&str; LABELS]) -> String {
        self.labels
            .iter()
            .zip(values)
            .map(|(name, value)| label(name, value))
            .collect::<Vec<_>>()
            .join(",")
    }
}

fn label(name: &str, value: &str) -> String {
    format!(
        "{name}=\"{}\"",
        value
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    )
}

/// A family of any kind.
pub(super) trait Listed: Send + Sync {
    fn name(&self) -> &'static str;

    /// The text of the next few series after the one with the labels in `after`, which it moves on. None at the end.
    fn next_piece(&self, after: &mut Option<Box<str>>) -> Option<Bytes>;

    /// Removes the series that have all these labels.
    fn remove_matching(&self, wanted: &[(&str, &str)]);
}

impl<K: Kind, const LABELS: usize> Listed for Family<K, LABELS> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn next_piece(&self, after: &mut Option<Box<str>>) -> Option<Bytes> {
        let Self { name, help, .. } = self;
        let mut text = match after {
            None => format!(
                "# HELP epochgate_{name} {help}\n# TYPE epochgate_{name} {}\n",
                K::NAME
            ),
            Some(_) => String::new(),
        };
        let from = after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let series = self.series.lock();
        let piece = series.range::<str, _>((from, Bound::Unbounded)).take(PIECE);
        let (last, _) = piece
            .inspect(|(labels, series)| series.write(&mut text, name, labels))
            .fold(None, |_, last| Some(last))?;
        *after = Some(last.clone());
        Some(text.into())
    }

    fn remove_matching(&self, wanted: &[(&str, &str)]) {
        let wanted: Vec<_> = wanted
            .iter()
            .map(|(name, value)| label(name, value))
            .collect();
        self.series
            .lock()
            .retain(|labels, _| !wanted.iter().all(|label| labels.contains(label)));
    }
}
