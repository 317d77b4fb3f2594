//! A decoded body as JSON documents: one, or one for each server-sent event.

use std::io;

use super::{
    findings::{Field, Finding, Grammar},
    scanner::{At, Scanner},
};

/// Findings between two calls of [`Documents::take`]. Later ones are left to our own looks.
const MAX_FINDINGS: usize = 1024;
const DATA: &[u8] = b"data:";

pub(super) struct Documents {
    grammar: Grammar,
    scanner: Scanner<Field>,
    /// None unless the body is an event stream.
    line: Option<Line>,
    findings: Vec<Finding>,
    /// How many more decoded bytes are read.
    pub(super) allowance: usize,
}

/// Event parsers from libraries keep each event whole, and an event can hold a large artifact.
#[derive(Clone, Copy, PartialEq)]
enum Line {
    /// So much of `data:` has been seen.
    Start(usize),
    AfterCarriageReturn,
    Data,
    Other,
}

impl Documents {
    pub(super) fn new(grammar: Grammar, scanner: Scanner<Field>, is_stream: bool) -> Self {
        Self {
            grammar,
            scanner,
            line: is_stream.then_some(Line::Start(0)),
            findings: Vec::new(),
            allowance: 0,
        }
    }

    pub(super) fn is_stream(&self) -> bool {
        self.line.is_some()
    }

    /// Whether more bytes cannot change what is found.
    pub(super) fn is_settled(&self) -> bool {
        !self.is_stream() && matches!(self.scanner.at(), At::End | At::Malformed)
    }

    /// What the current document says so far.
    pub(super) fn peek(&self, flaw: Option<&'static str>) -> Option<Finding> {
        self.grammar.read(&self.scanner, flaw)
    }

    /// `flaw` is why the body stopped early, if it did.
    pub(super) fn end(&mut self, flaw: Option<&'static str>) {
        if !self.is_stream() || self.scanner.at() != At::Start {
            self.end_document(flaw);
        }
    }

    pub(super) fn give_up(&mut self, flaw: &'static str) {
        self.end_document(Some(flaw));
    }

    pub(super) fn take(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.findings)
    }

    fn end_document(&mut self, flaw: Option<&'static str>) {
        let Some(mut finding) = self.peek(flaw) else {
            return;
        };
        // A task that begins and ends in one chunk is final when the agent first hears of it.
        if let (Some(Finding::Task(earlier)), Finding::Task(later)) =
            (self.findings.last(), &mut finding)
            && earlier.id == later.id
        {
            if earlier.seen.phase.is_final() {
                return;
            }
            later.acknowledges |= earlier.acknowledges;
            later.seen.word = later.seen.word.take().or_else(|| earlier.seen.word.clone());
            self.findings.pop();
        }
        self.findings
            .extend((self.findings.len() < MAX_FINDINGS).then_some(finding));
    }

    fn read_events(&mut self, mut line: Line, mut bytes: &[u8]) -> Line {
        while let Some(&byte) = bytes.first() {
            let mut length = 1;
            line = match (line, byte) {
                (Line::AfterCarriageReturn, b'\n') | (Line::Start(0), 0xef | 0xbb | 0xbf) => {
                    Line::Start(0)
                }
                (_, b'\r' | b'\n') => {
                    if matches!(line, Line::Start(0) | Line::AfterCarriageReturn)
                        && self.scanner.at() != At::Start
                    {
                        self.end_document(None);
                        self.scanner.reset();
                    } else if line == Line::Data {
                        self.scanner.feed(b"\n");
                    }
                    if byte == b'\r' {
                        Line::AfterCarriageReturn
                    } else {
                        Line::Start(0)
                    }
                }
                (Line::AfterCarriageReturn, b'd') => Line::Start(1),
                (Line::Start(4), b':') => Line::Data,
                (Line::Start(seen), _) if DATA[seen] == byte => Line::Start(seen + 1),
                _ => {
                    length = memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
                    if line == Line::Data {
                        self.scanner.feed(&bytes[..length]);
                    }
                    if line == Line::Data {
                        line
                    } else {
                        Line::Other
                    }
                }
            };
            bytes = &bytes[length..];
        }
        line
    }
}

/// Decompressors write into it.
impl io::Write for Documents {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.allowance = self
            .allowance
            .checked_sub(bytes.len())
            .ok_or(io::ErrorKind::FileTooLarge)?;
        match self.line {
            Some(line) => self.line = Some(self.read_events(line, bytes)),
            None => self.scanner.feed(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
