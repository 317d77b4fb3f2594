//! Where server-sent events end, whichever line ending they use and however they are cut into chunks.

use crate::wire::text::without_byte_order_mark;

/// It starts between events.
#[derive(Default)]
pub(crate) struct Boundaries {
    in_event: bool,
    in_line: bool,
    after_return: bool,
}

impl Boundaries {
    /// Whether `byte` leaves the stream between events.
    pub(crate) fn feed(&mut self, byte: u8) -> bool {
        let after_return = std::mem::replace(&mut self.after_return, byte == b'\r');
        match byte {
            b'\n' if after_return => {}
            b'\n' | b'\r' => self.in_event = std::mem::take(&mut self.in_line),
            _ => (self.in_event, self.in_line) = (true, true),
        }
        !self.in_event
    }

    pub(crate) fn is_between_events(&self) -> bool {
        !self.in_event
    }
}

pub(crate) fn lines(event: &str) -> impl Iterator<Item = &str> {
    without_byte_order_mark(event).split(['\r', '\n'])
}

/// The message that `event` carries.
pub(crate) fn data(event: &str) -> String {
    values(event, "data").collect::<Vec<_>>().join("\n")
}

/// The value of each line of `event` that has this field.
pub(crate) fn values<'a>(event: &'a str, field: &'a str) -> impl Iterator<Item = &'a str> {
    lines(event)
        .filter_map(move |line| line.strip_prefix(field)?.strip_prefix(':'))
        .map(|value| value.strip_prefix(' ').unwrap_or(value))
}
