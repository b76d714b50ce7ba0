//! `berth logs`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Stdout, Write};

use berth_client::replies::LogEntry;
use berth_client::{LogItem, LogQuery, LogStream};
use berth_job::Diagnostic;
use berth_store::lines::LineJoiner;
use berth_store::log::Chunk;

use super::wait::telling_of_deliveries;
use crate::args::{Global, Logs};
use crate::client::{self, Subject};
use crate::display::{LogPrinter, output_failure, warn};
use crate::exit::Exit;

pub enum LogFormat {
    /// Plain text. With `spares_stdout`, all of it goes to standard error.
    Text {
        spares_stdout: bool,
        shows_time: bool,
    },
    /// Plain text among that of other jobs, with the start of this one's id before each line.
    Shared {
        job: String,
        shows_time: bool,
    },
    Json,
}

pub async fn logs(global: &Global, options: &Logs) -> Result<Exit, Diagnostic> {
    let target = client::choose(global, &options.place, Subject::Job(&options.id)).await?;
    let job = target.client().find(&options.id).await?;
    let query =
        LogQuery { op: options.op.clone(), follow: options.follow, tail: options.tail, attempt: options.attempt };
    let mut logs = target.client().logs(&job, &query).await?;
    let text = LogFormat::Text { spares_stdout: false, shows_time: options.timestamps };
    let format = if global.json { LogFormat::Json } else { text };
    telling_of_deliveries(target.client(), &job, print_logs(&mut *logs, format)).await.map(|()| Exit::Success)
}

pub async fn print_logs(logs: &mut dyn LogStream, format: LogFormat) -> Result<(), Diagnostic> {
    let (mut printer, shows_time) = match format {
        LogFormat::Text { spares_stdout, shows_time } => (LogPrinter::new(logs.op_ids(), spares_stdout), shows_time),
        LogFormat::Shared { job, shows_time } => {
            let prefixes = Vec::from_iter(logs.op_ids().iter().map(|op| format!("{job:.8} {op}")));
            (LogPrinter::among_others(&prefixes), shows_time)
        }
        LogFormat::Json => {
            let mut list = JsonList::new(logs.op_ids());
            let printed = each_chunk(logs, |op, chunk| list.add(op, chunk)).await?;
            return printed.and_then(|()| list.finish()).or_else(output_failure);
        }
    };
    if shows_time {
        printer.show_time(logs.op_ids().len());
    }
    let printed = each_chunk(logs, |op, chunk| printer.print(op, &chunk)).await?;
    printed.or_else(output_failure)
}

/// Calls `show` for each chunk of output, and prints warnings. The outer error is the stream's, and the inner one is
/// that of `show`.
async fn each_chunk(
    logs: &mut dyn LogStream,
    mut show: impl FnMut(usize, Chunk) -> io::Result<()>,
) -> Result<io::Result<()>, Diagnostic> {
    while let Some(item) = logs.next().await? {
        match item {
            LogItem::Warning(text) => warn(&text),
            LogItem::Output { op, chunk } => {
                if let Err(cause) = show(op, chunk) {
                    return Ok(Err(cause));
                }
            }
        }
    }
    Ok(Ok(()))
}

/// Prints one JSON list, with a whole line of output on each of its lines.
struct JsonList {
    op_ids: Vec<String>,
    joiners: BTreeMap<usize, LineJoiner>,
    output: BufWriter<Stdout>,
    is_empty: bool,
}

impl JsonList {
    fn new(op_ids: &[String]) -> Self {
        Self { op_ids: op_ids.into(), joiners: BTreeMap::new(), output: BufWriter::new(io::stdout()), is_empty: true }
    }

    fn add(&mut self, op: usize, chunk: Chunk) -> io::Result<()> {
        self.joiners.entry(op).or_default().add(chunk).map_or(Ok(()), |lines| self.print(op, &lines))
    }

    fn print(&mut self, op: usize, lines: &Chunk) -> io::Result<()> {
        for entry in LogEntry::all(self.op_ids.get(op).map_or("", String::as_str), lines, &lines.timestamp()) {
            self.output.write_all(if self.is_empty { b"[\n" } else { b",\n" })?;
            self.is_empty = false;
            serde_json::to_writer(&mut self.output, &entry)?;
        }
        self.output.flush()
    }

    fn finish(mut self) -> io::Result<()> {
        for (op, mut joiner) in std::mem::take(&mut self.joiners) {
            while let Some(line) = joiner.take_unfinished() {
                self.print(op, &line)?;
            }
        }
        self.output.write_all(if self.is_empty { b"[\n]\n" } else { b"\n]\n" })?;
        self.output.flush()
    }
}
