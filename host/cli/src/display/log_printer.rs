//! Prints ops' logs. One op's output goes to a pipe byte for byte; a terminal, or several ops, get prefixed lines.

use std::io::{self, Write};

use berth_job::state::Stream as LogStream;
use berth_store::log::Chunk;
use console::Color;

use super::{Stream, printable};

const COLOURS: [Color; 5] = [Color::Cyan, Color::Magenta, Color::Blue, Color::Green, Color::Yellow];
const WIDEST_PADDING: usize = 24;

struct Outlet {
    stream: Stream,
    is_terminal: bool,
    /// One for each op, or none.
    prefixes: Vec<String>,
}

pub struct LogPrinter {
    for_stdout: Outlet,
    for_the_rest: Outlet,
}

impl Outlet {
    fn new(stream: Stream, ids: &[String], is_shared: bool) -> Self {
        let ids: Vec<String> = ids.iter().map(|id| printable(id)).collect();
        let width = ids.iter().map(|id| id.chars().count()).max().unwrap_or(0).min(WIDEST_PADDING);
        let prefix =
            |(id, colour): (&String, Color)| stream.style().fg(colour).apply_to(format!("{id:width$} | ")).to_string();
        let (is_terminal, prefixes) = (stream.is_terminal(), ids.iter().zip(COLOURS.into_iter().cycle()).map(prefix));
        Self { stream, is_terminal, prefixes: prefixes.filter(|_| is_terminal || is_shared || ids.len() > 1).collect() }
    }

    fn print(&self, op: usize, chunk: &Chunk) -> io::Result<()> {
        let Some(prefix) = self.prefixes.get(op) else { return self.write(&chunk.bytes) };
        let mut text = Vec::with_capacity(chunk.bytes.len() * 2);
        for line in chunk.entries().map(|entry| entry.strip_suffix(b"\n").unwrap_or(entry)) {
            text.extend_from_slice(prefix.as_bytes());
            if self.is_terminal {
                // A progress bar redraws itself after each carriage return, and its last form is the one to keep.
                let last = line.rsplit(|byte| *byte == b'\r').find(|form| !form.is_empty()).unwrap_or_default();
                let columns: Vec<String> = String::from_utf8_lossy(last).split('\t').map(printable).collect();
                text.extend_from_slice(columns.join("\t").as_bytes());
            } else {
                text.extend_from_slice(line);
            }
            text.push(b'\n');
        }
        self.write(&text)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        match self.stream {
            Stream::Output => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Stream::Error => io::stderr().write_all(bytes),
        }
    }
}

impl LogPrinter {
    /// With `spare_stdout`, everything goes to standard error.
    pub fn new(op_ids: &[String], spare_stdout: bool) -> Self {
        let first = if spare_stdout { Stream::Error } else { Stream::Output };
        Self {
            for_stdout: Outlet::new(first, op_ids, spare_stdout),
            for_the_rest: Outlet::new(Stream::Error, op_ids, spare_stdout),
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.for_stdout.is_terminal
    }

    pub fn print(&mut self, op: usize, chunk: &Chunk) -> io::Result<()> {
        match chunk.stream {
            LogStream::Stdout => self.for_stdout.print(op, chunk),
            LogStream::Stderr => self.for_the_rest.print(op, chunk),
            // Not all of the node's own entries end their line.
            LogStream::Nodeerr => {
                let bytes = [chunk.bytes.trim_ascii_end(), b"\n"].concat();
                self.for_the_rest.print(op, &Chunk { bytes, ..*chunk })
            }
        }
    }
}
