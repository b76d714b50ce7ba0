//! Everything that the user sees. A job's or a plugin's text passes through [`printable`] before it joins Berth's own.

pub mod board;
mod checks;
mod live;
mod log_printer;
mod progress;
mod summary;
mod timeline;
mod verdict;
mod watcher;
pub mod workers;

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};

use berth_job::event::Transfer;
use berth_job::units::{Size, Span, printable_time};
use console::Style;
use serde::Serialize;

pub use self::checks::checks;
pub use self::log_printer::LogPrinter;
pub use self::progress::Spinner;
pub use self::summary::{elapsed, job_outcome, summary};
pub use self::timeline::timeline;
pub use self::verdict::{print_problems, verdict_line};
pub use self::watcher::Watcher;
use berth_job::Diagnostic;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Output,
    Error,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Error,
    Warning,
}

impl Stream {
    fn is_terminal(self) -> bool {
        if self == Self::Output { io::stdout().is_terminal() } else { io::stderr().is_terminal() }
    }

    /// Whether it may have colour and cursor movement.
    fn is_fancy(self) -> bool {
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        self.is_terminal() && !is_plain
    }

    pub fn style(self) -> Style {
        Style::new().force_styling(self.is_fancy())
    }
}

/// Makes text safe to print: on one line, with no control sequence and nothing that reorders text.
pub fn printable(text: &str) -> String {
    let is_hidden = |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let spaced = text.replace(['\t', '\n'], " ");
    let plain = if spaced.contains('\x1B') { strip_ansi_escapes::strip_str(spaced) } else { spaced };
    plain.replace(is_hidden, "")
}

/// Formats `level: text`, with the text's later lines indented.
pub fn notice(level: Level, text: &str) -> String {
    let style = Stream::Error.style().bold();
    let label = if level == Level::Error { style.red().apply_to("error") } else { style.yellow().apply_to("warning") };
    format!("{label}: {}", indented(text, "  "))
}

pub fn indented(text: &str, indent: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join(&format!("\n{indent}"))
}

/// Formats Unix milliseconds in UTC. A record may hold any number, and one that is no date is shown as it is.
pub fn time(milliseconds: i64) -> String {
    match printable_time(milliseconds) {
        Some(time) => humantime::format_rfc3339_seconds(time).to_string(),
        None => format!("invalid ({milliseconds})"),
    }
}

fn transfer_figures(transfer: &Transfer) -> String {
    let done = Size(transfer.done_bytes);
    let amount = transfer
        .total_bytes
        .map(|total| format!(" {done}/{}", Size(total)))
        .or((done.0 > 0).then(|| format!(" {done}")));
    let rate = transfer.bytes_per_second.map(|rate| format!(", {}/s", Size(rate)));
    let left = transfer.seconds_left.map(|seconds| format!(", {} left", Span::seconds(seconds)));
    printable(&transfer.activity) + &[amount, rate, left].into_iter().flatten().collect::<String>()
}

/// Lays rows out in columns, each as wide as its widest cell.
pub fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let rows: Vec<[String; N]> = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))).collect();
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max();
    let widths: Vec<usize> = (0..N).filter_map(width).collect();
    let line =
        |row: &[String; N]| row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().into()).collect()
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn warn(text: &str) {
    print_error_stream(&notice(Level::Warning, text));
}

/// Prints a line to standard error. A failure is ignored, since there is nowhere to report it.
pub fn print_error_stream(text: &str) {
    io::stderr().write_all(format!("{text}\n").as_bytes()).ok();
}

pub fn print_line(text: &str) -> Result<(), Diagnostic> {
    writeln!(io::stdout(), "{text}").or_else(output_failure)
}

pub fn print_json(value: &impl Serialize) -> Result<(), Diagnostic> {
    let mut output = BufWriter::new(io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut output, value).map_err(io::Error::from);
    written.and_then(|()| writeln!(output)).and_then(|()| output.flush()).or_else(output_failure)
}

/// Prints what a command did, as a JSON document or as text.
pub fn report(as_json: bool, document: &impl Serialize, text: &str) -> Result<(), Diagnostic> {
    if as_json { print_json(document) } else { print_line(&indented(text, "")) }
}

/// Turns a failed write into the command's error. A reader that has seen enough, such as `head`, is no failure.
pub fn output_failure(cause: io::Error) -> Result<(), Diagnostic> {
    match cause.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Diagnostic::invalid(
            format!("the output is incomplete: {cause}"),
            "check the free space and the node's folder",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_loses_what_would_steer_a_terminal() {
        assert_eq!(printable("a\x1B[2J\x1B]0;title\x07b\r\u{9B}c\u{202E}\td\né"), "abc d é");
    }

    #[test]
    fn a_number_that_is_no_date_is_shown_as_it_is() {
        assert_eq!([0, 253_402_300_799_999].map(time), ["1970-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]);
        for number in [253_402_300_800_000, i64::MAX, -1, i64::MIN] {
            assert_eq!(time(number), format!("invalid ({number})"));
        }
    }
}
