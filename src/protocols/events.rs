//! Reading server-sent events, whichever line ending they use and however they are cut into chunks.

use crate::wire::text::without_byte_order_mark;

const DATA: &[u8] = b"data:";

/// It keeps none of an event. Parsers from libraries keep each whole, and one can hold a large artifact.
#[derive(Default)]
pub(crate) struct EventReader {
    line: Line,
    in_event: bool,
    after_return: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Line {
    #[default]
    Empty,
    /// So much of `data:` has been seen.
    Field(usize),
    Data,
    Other,
}

pub(crate) enum Piece<'a> {
    /// Some of the event's data. Each line of it ends with `\n`.
    Data(&'a [u8]),
    /// The stream is between events.
    End,
}

impl EventReader {
    /// Takes bytes off the front of `input` until it has a piece, or none are left.
    pub(crate) fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Piece<'a>> {
        loop {
            let byte = *input.first()?;
            let after_return = std::mem::replace(&mut self.after_return, byte == b'\r');
            let (mut length, mut piece) = (1, None);
            match (self.line, byte) {
                (_, b'\n') if after_return => piece = (!self.in_event).then_some(Piece::End),
                (line, b'\r' | b'\n') => {
                    self.in_event = std::mem::take(&mut self.line) != Line::Empty;
                    piece = match line {
                        Line::Empty => Some(Piece::End),
                        Line::Data => Some(Piece::Data(b"\n")),
                        _ => None,
                    };
                }
                // A byte-order mark.
                (Line::Empty, 0xef | 0xbb | 0xbf) if !self.in_event => {}
                (Line::Empty, b'd') => self.line = Line::Field(1),
                (Line::Field(4), b':') => self.line = Line::Data,
                (Line::Field(seen), _) if DATA[seen] == byte => self.line = Line::Field(seen + 1),
                (line, _) => {
                    length = memchr::memchr2(b'\r', b'\n', input).unwrap_or(input.len());
                    match line {
                        Line::Data => piece = Some(Piece::Data(&input[..length])),
                        _ => self.line = Line::Other,
                    }
                }
            }
            *input = &input[length..];
            if piece.is_some() {
                return piece;
            }
        }
    }

    /// Reads to the end of the first event that ends in `input`, and returns how many bytes that took.
    pub(crate) fn find_end(&mut self, input: &[u8]) -> Option<usize> {
        let mut rest = input;
        while let Piece::Data(_) = self.next(&mut rest)? {}
        Some(input.len() - rest.len())
    }

    pub(crate) fn is_between_events(&self) -> bool {
        !self.in_event && self.line == Line::Empty
    }
}

pub(crate) fn lines(event: &str) -> impl Iterator<Item = &str> {
    // One line may be a whole list of tools, and `split` would decode each character of it.
    let (event, mut start) = (without_byte_order_mark(event), 0);
    let ends = memchr::memchr2_iter(b'\r', b'\n', event.as_bytes()).chain([event.len()]);
    ends.map(move |end| &event[std::mem::replace(&mut start, end + 1)..end])
}

/// The message that `event` carries.
pub(crate) fn data(event: &str) -> String {
    values(event, "data").collect::<Vec<_>>().join("\n")
}

/// The value of each line of `event` that has this field.
pub(crate) fn values<'a>(event: &'a str, field: &'a str) -> impl Iterator<Item = &'a str> {
    fields(event).filter_map(move |(name, value)| (name == field).then_some(value))
}

/// The name and the value of each line.
pub(super) fn fields(event: &str) -> impl Iterator<Item = (&str, &str)> {
    let fields = lines(event).filter_map(|line| line.split_once(':'));
    fields.map(|(name, value)| (name, value.strip_prefix(' ').unwrap_or(value)))
}
