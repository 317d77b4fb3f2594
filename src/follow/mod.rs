//! The rules for acknowledged work: which state follows from which look, at what time. No I/O and no clock.

mod course;
mod look;
mod record;
mod task;
#[cfg(test)]
mod tests;

pub(crate) use course::{Course, Limits, Reason, State};
pub(crate) use look::{Look, Phase, Seen, Sight};
pub(crate) use record::Record;
pub(crate) use task::{Binding, Handle, Meanwhile, Task};

/// Milliseconds. A moment is Unix time, since a deadline outlives its process.
pub(crate) type Millis = u64;
