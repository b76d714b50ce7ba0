//! Standard output and standard error: their styles, and writing to them.

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};

use berth_job::Diagnostic;
use console::Style;
use serde::Serialize;

use super::text::indented;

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
    pub(super) fn is_terminal(self) -> bool {
        if self == Self::Output { io::stdout().is_terminal() } else { io::stderr().is_terminal() }
    }

    /// Whether it may have colour and cursor movement.
    pub fn is_fancy(self) -> bool {
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        self.is_terminal() && !is_plain
    }

    pub fn style(self) -> Style {
        Style::new().force_styling(self.is_fancy())
    }
}

/// Formats `level: text`, with the text's later lines indented.
pub fn notice(level: Level, text: &str) -> String {
    let style = Stream::Error.style().bold();
    let label = if level == Level::Error { style.red().apply_to("error") } else { style.yellow().apply_to("warning") };
    format!("{label}: {}", indented(text, "  "))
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
