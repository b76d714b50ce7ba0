//! Shows a running job. It reads the logs from their files, so a slow terminal or pipe never holds the job up.

use berth_job::event::{Event, Phase};
use berth_job::units::Size;
use berth_node::Events;
use berth_store::Home;

use super::live::Live;
use super::summary::op_status;
use super::{Cursor, Level, LogPrinter, Stream, notice, output_failure, print_error_stream, printable};

/// Then other ops get their turn.
const MOST_CHUNKS_AT_ONCE: usize = 256;

pub struct Watcher {
    ids: Vec<String>,
    cursors: Vec<Cursor>,
    /// Gone once printing has failed.
    printer: Option<LogPrinter>,
    live: Option<Live>,
}

impl Watcher {
    pub fn new(home: &Home, job: &str, op_ids: &[String], spare_stdout: bool) -> Self {
        Self {
            ids: op_ids.iter().map(|id| printable(id)).collect(),
            cursors: (0..op_ids.len()).map(|op| Cursor::new(home.log(job, op))).collect(),
            printer: Some(LogPrinter::new(op_ids, spare_stdout)),
            live: Stream::Error.is_fancy().then(Live::default),
        }
    }

    pub fn watch(mut self, events: &Events) {
        while let Some(event) = events.wait() {
            match event {
                Event::Output { op } if self.print_output(op) => events.send(Event::Output { op }),
                Event::Output { .. } => {}
                Event::Phase { op, phase } => self.show_phase(op, &phase),
                Event::Transfer { op, transfer } => match &mut self.live {
                    Some(live) => live.set_transfer(op, &transfer),
                    None if transfer.finished => {
                        let size = transfer.total_bytes.map(|bytes| format!(" ({})", Size(bytes))).unwrap_or_default();
                        self.say(op, &printable(&format!("{}: {}{size}", transfer.name, transfer.activity)));
                    }
                    None => {}
                },
                Event::Ended { op, state } => {
                    while self.print_output(op) {}
                    self.live.iter_mut().for_each(|live| live.remove(op));
                    self.say(op, &op_status(&state, Stream::Error));
                }
                Event::Warning { op, message } => {
                    let subject = op.and_then(|op| self.ids.get(op)).map(|id| format!("{id}: ")).unwrap_or_default();
                    self.above_block(|_| print_error_stream(&notice(Level::Warning, &(subject + &message))));
                }
            }
        }
    }

    fn above_block<T>(&mut self, print: impl FnOnce(&mut Self) -> T) -> T {
        let Some(live) = self.live.take() else { return print(self) };
        let printed = live.above(|| print(self));
        self.live = Some(live);
        printed
    }

    fn say(&mut self, op: usize, status: &str) {
        let line = format!("{}: {status}", self.ids.get(op).map_or("", String::as_str));
        self.above_block(|_| print_error_stream(&line));
    }

    fn show_phase(&mut self, op: usize, phase: &Phase) {
        let status = match phase {
            Phase::Preparing => "preparing".into(),
            Phase::Pulling { image } => format!("pulling {}", printable(image)),
            Phase::Running => "running".into(),
            Phase::Restarting { count, exit_code } => format!("restart {count}, after exit code {exit_code}"),
            Phase::Stopping => "stopping".into(),
        };
        match (&mut self.live, self.ids.get(op), phase) {
            (Some(live), Some(id), _) => live.set_status(op, id, status),
            (_, _, Phase::Preparing | Phase::Running) => {}
            _ => self.say(op, &status),
        }
    }

    /// Whether there is more.
    fn print_output(&mut self, op: usize) -> bool {
        self.above_block(|this| {
            let Some((cursor, printer)) = this.cursors.get_mut(op).zip(this.printer.as_mut()) else { return false };
            let chunks = std::iter::from_fn(|| cursor.next_chunk().transpose()).take(MOST_CHUNKS_AT_ONCE);
            match chunks
                .map(|chunk| printer.print(op, &chunk?))
                .try_fold(0, |count, printed| printed.map(|()| count + 1))
            {
                Ok(count) => count == MOST_CHUNKS_AT_ONCE,
                Err(cause) => {
                    let text = format!("output is no longer shown: {cause}\nhelp: `berth logs` has all of it");
                    output_failure(cause).unwrap_or_else(|_| print_error_stream(&notice(Level::Warning, &text)));
                    this.printer = None;
                    false
                }
            }
        })
    }
}
