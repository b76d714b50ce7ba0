//! Prints ops' logs. One op's output goes to a pipe byte for byte; a terminal, or several ops, get prefixed lines.
//! A terminal also shows a line that is still growing, such as a progress bar, and redraws it in place.

use std::io::{self, Write};

use berth_job::state::Stream as LogStream;
use berth_store::lines::LineJoiner;
use berth_store::log::Chunk;
use console::{Color, Term, measure_text_width, truncate_str};

use super::streams::Stream;
use super::text::printable;

const COLOURS: [Color; 5] = [Color::Cyan, Color::Magenta, Color::Blue, Color::Green, Color::Yellow];
const MAX_PADDING: usize = 24;
/// The most bytes shown of an unfinished line, which is cut to the terminal's width anyway.
const MAX_REDRAWN_BYTES: usize = 4096;

struct Outlet {
    stream: Stream,
    is_terminal: bool,
    /// The line prefix of each op. It is empty if output is passed on unchanged.
    prefixes: Vec<String>,
    /// A line joiner for each prefix.
    joiners: Vec<LineJoiner>,
    shows_time: bool,
}

pub struct LogPrinter {
    for_stdout: Outlet,
    for_the_rest: Outlet,
    /// Whether it draws unfinished lines itself.
    redraws: bool,
    /// Where an unfinished line is on show, and its width.
    drawn: Option<(Stream, usize)>,
}

/// The last text between a line's carriage returns. A progress bar redraws itself after each, so this is what to show.
fn last_form(line: &[u8]) -> &[u8] {
    line.rsplit(|byte| *byte == b'\r').find(|form| !form.is_empty()).unwrap_or_default()
}

/// A line of a job's output as a terminal is to show it: in its last form, and with no control character but tabs.
pub fn shown_line(line: &[u8]) -> String {
    let line = last_form(line.strip_suffix(b"\n").unwrap_or(line));
    Vec::from_iter(String::from_utf8_lossy(line).split('\t').map(printable)).join("\t")
}

fn write(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Output => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Stream::Error => io::stderr().write_all(bytes),
    }
}

impl Outlet {
    fn new(stream: Stream, ids: &[String], is_shared: bool) -> Self {
        let ids: Vec<String> = ids.iter().map(|id| printable(id)).collect();
        let width = ids.iter().map(|id| id.chars().count()).max().unwrap_or(0).min(MAX_PADDING);
        let prefix =
            |(id, colour): (&String, Color)| stream.style().fg(colour).apply_to(format!("{id:width$} | ")).to_string();
        let is_terminal = stream.is_terminal();
        let prefixes = ids.iter().zip(COLOURS.into_iter().cycle()).map(prefix);
        let prefixes: Vec<String> = prefixes.filter(|_| is_terminal || is_shared || ids.len() > 1).collect();
        let joiners = prefixes.iter().map(|_| LineJoiner::default()).collect();
        Self { stream, is_terminal, prefixes, joiners, shows_time: false }
    }

    fn print(&mut self, op: usize, chunk: Chunk) -> io::Result<()> {
        let Some(joiner) = self.joiners.get_mut(op) else { return write(self.stream, &chunk.bytes) };
        joiner.add(chunk).map_or(Ok(()), |lines| self.print_lines(op, &lines))
    }

    fn print_lines(&self, op: usize, lines: &Chunk) -> io::Result<()> {
        let mut text = Vec::with_capacity(lines.bytes.len() * 2);
        let time = if self.shows_time { lines.timestamp() + " " } else { String::new() };
        for line in lines.entries().map(|entry| entry.strip_suffix(b"\n").unwrap_or(entry)) {
            text.extend_from_slice(time.as_bytes());
            text.extend_from_slice(self.prefixes.get(op).map_or(&[], String::as_bytes));
            if self.is_terminal {
                text.extend_from_slice(shown_line(line).as_bytes());
            } else {
                text.extend_from_slice(line);
            }
            text.push(b'\n');
        }
        write(self.stream, &text)
    }

    /// Prints the lines that never ended.
    fn finish(&mut self) -> io::Result<()> {
        for (op, mut joiner) in std::mem::take(&mut self.joiners).into_iter().enumerate() {
            while let Some(line) = joiner.take_unfinished() {
                self.print_lines(op, &line)?;
            }
        }
        Ok(())
    }

    /// The op's newest unfinished line, if this outlet is one that shows those.
    fn unfinished(&self, op: usize) -> Option<&Chunk> {
        self.joiners.get(op).filter(|_| self.is_terminal)?.unfinished().last()
    }
}

impl LogPrinter {
    /// Makes a printer for these ops. With `spare_stdout`, everything goes to standard error.
    pub fn new(op_ids: &[String], spare_stdout: bool) -> Self {
        let first = if spare_stdout { Stream::Error } else { Stream::Output };
        Self {
            for_stdout: Outlet::new(first, op_ids, spare_stdout),
            for_the_rest: Outlet::new(Stream::Error, op_ids, spare_stdout),
            redraws: true,
            drawn: None,
        }
    }

    /// Makes a printer that shares the streams with others, so that each line is whole and has its prefix.
    pub fn among_others(prefixes: &[String]) -> Self {
        let [for_stdout, for_the_rest] =
            [Stream::Output, Stream::Error].map(|stream| Outlet::new(stream, prefixes, true));
        Self { for_stdout, for_the_rest, redraws: false, drawn: None }
    }

    /// Puts the time before each line of the `ops` ops. A line then waits for its end, even on its way to a pipe.
    pub fn show_time(&mut self, ops: usize) {
        for outlet in [&mut self.for_stdout, &mut self.for_the_rest] {
            outlet.shows_time = true;
            outlet.joiners.resize_with(ops, LineJoiner::default);
        }
    }

    /// Stops drawing unfinished lines, for a caller that shows each op's [`LogPrinter::unfinished_line`] itself.
    pub fn stop_redrawing(&mut self) {
        self.redraws = false;
    }

    pub fn is_terminal(&self) -> bool {
        self.for_stdout.is_terminal
    }

    pub fn print(&mut self, op: usize, chunk: &Chunk) -> io::Result<()> {
        self.erase()?;
        match chunk.stream {
            LogStream::Stdout => self.for_stdout.print(op, chunk.clone())?,
            LogStream::Stderr => self.for_the_rest.print(op, chunk.clone())?,
            // Not all of the node's own entries end their line.
            LogStream::Nodeerr => {
                let bytes = [chunk.bytes.trim_ascii_end(), b"\n"].concat();
                self.for_the_rest.print(op, Chunk { bytes, ..*chunk })?;
            }
        }
        self.draw(op)
    }

    /// The op's newest unfinished line with its prefix, and the stream of the terminal that it is for.
    pub fn unfinished_line(&self, op: usize) -> Option<(Stream, String)> {
        let outlets = [&self.for_stdout, &self.for_the_rest].into_iter();
        let lines = outlets.filter_map(|outlet| Some((outlet, outlet.unfinished(op)?)));
        let (outlet, line) = lines.max_by_key(|(_, line)| line.time)?;
        let form = last_form(&line.bytes);
        let text = printable(&String::from_utf8_lossy(form.get(..MAX_REDRAWN_BYTES).unwrap_or(form)));
        Some((outlet.stream, format!("{}{text}", outlet.prefixes.get(op)?)))
    }

    fn draw(&mut self, op: usize) -> io::Result<()> {
        let Some((stream, line)) = self.unfinished_line(op).filter(|_| self.redraws) else { return Ok(()) };
        let terminal = if stream == Stream::Output { Term::stdout() } else { Term::stderr() };
        // A line that wrapped could not be erased.
        let line = truncate_str(&line, usize::from(terminal.size().1).saturating_sub(1), "");
        self.drawn = Some((stream, measure_text_width(&line)));
        write(stream, line.as_bytes())
    }

    /// Takes the unfinished line off the terminal, so that something else can be written there.
    pub fn erase(&mut self) -> io::Result<()> {
        self.drawn.take().map_or(Ok(()), |(stream, width)| write(stream, format!("\r{:width$}\r", "").as_bytes()))
    }
}

impl Drop for LogPrinter {
    fn drop(&mut self) {
        // An outlet that fails has been reported by an earlier write.
        self.erase().and_then(|()| self.for_stdout.finish()).and_then(|()| self.for_the_rest.finish()).ok();
    }
}
