//! Shows a running job. It reads the logs from their files, so a slow terminal or pipe never holds the job up.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use berth_job::Diagnostic;
use berth_job::endpoint::{Endpoint, EndpointStatus};
use berth_job::event::{Event, Phase, Transfer};
use berth_job::history::HistoryKind;
use berth_job::state::OpState;
use berth_job::units::Size;
use berth_runner::Events;
use berth_store::Home;
use berth_store::log::Cursor;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::LogPrinter;
use super::live::Live;
use super::streams::{Level, Stream, notice, output_failure, print_error_stream};
use super::summary::{endpoint_status, op_status};
use super::text::{indented, printable, transfer_figures};

/// The most output that is printed for one op before other ops get their turn.
const MAX_BYTES_AT_ONCE: usize = 256 << 10;
/// How often a download's progress is printed where there is no bar to redraw.
const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Watcher {
    ids: Vec<String>,
    cursors: Vec<Cursor>,
    /// The printer of the logs. It is `None` once printing has failed or been given up.
    printer: Option<LogPrinter>,
    live: Option<Live>,
    /// Cancelled when the user asks to stop. A terminal is then spared the backlog.
    stop: CancellationToken,
    last_progress_lines: HashMap<String, Instant>,
    /// The last known state of each endpoint, by URL.
    endpoints: BTreeMap<String, Endpoint>,
    is_complete: bool,
}

impl Watcher {
    pub fn new(home: &Home, job: &str, op_ids: &[String], spare_stdout: bool, stop: CancellationToken) -> Self {
        let watcher = Self::of_no_job();
        let mut printer = LogPrinter::new(op_ids, spare_stdout);
        if watcher.live.is_some() {
            printer.stop_redrawing();
        }
        Self {
            ids: op_ids.iter().map(|id| printable(id)).collect(),
            cursors: (0..op_ids.len()).map(|op| Cursor::new(home.log(job, op), 0)).collect(),
            printer: Some(printer),
            stop,
            ..watcher
        }
    }

    pub fn of_no_job() -> Self {
        let ids = Default::default();
        let cursors = Default::default();
        let printer = Default::default();
        let stop = Default::default();
        let last_progress_lines = Default::default();
        let endpoints = Default::default();
        Self {
            ids,
            cursors,
            printer,
            live: Stream::Error.is_fancy().then(Live::new),
            stop,
            last_progress_lines,
            endpoints,
            is_complete: true,
        }
    }

    /// Watches until `events` is closed, and tells whether all output could be written.
    pub fn spawn(mut self, events: &Events) -> JoinHandle<bool> {
        let events = events.clone();
        tokio::task::spawn_blocking(move || {
            while let Some(event) = events.wait() {
                match event {
                    Event::Output { op } if self.print_output(op) => events.send(Event::Output { op }),
                    Event::Milestone { op, what: HistoryKind::Waiting | HistoryKind::WaitingForGpus, detail } => {
                        self.print(&format!("{}waiting for {}", self.subject(op), printable(&detail)));
                    }
                    Event::Output { .. } | Event::Milestone { .. } | Event::State => {}
                    Event::Phase { op, phase } => self.show_phase(op, &phase),
                    Event::Transfer { op, transfer } => self.show_transfer(op, &transfer),
                    Event::Endpoint { op, endpoint } => self.show_endpoint(op, endpoint),
                    Event::Ended { op, state } => self.show_end(op, &state),
                    Event::Warning { op, message } => {
                        self.print(&notice(Level::Warning, &(self.subject(op) + &message)))
                    }
                }
            }
            self.is_complete
        })
    }

    fn above_block<T>(&mut self, print: impl FnOnce(&mut Self) -> T) -> T {
        let Some(live) = self.live.take() else { return print(self) };
        let printed = live.above(|| print(self));
        self.live = Some(live);
        printed
    }

    fn print(&mut self, text: &str) {
        if let Some(printer) = &mut self.printer {
            // The next output reports a terminal that has gone.
            printer.erase().ok();
        }
        self.above_block(|_| print_error_stream(text));
    }

    fn subject(&self, op: Option<usize>) -> String {
        op.and_then(|op| self.ids.get(op)).map(|id| format!("{id}: ")).unwrap_or_default()
    }

    fn show_phase(&mut self, op: usize, phase: &Phase) {
        let status = match phase {
            Phase::Preparing => "preparing".into(),
            Phase::Pulling { image } => format!("pulling {}", printable(image)),
            Phase::WaitingForGpus { holders } => format!("waiting: {}", printable(holders)),
            Phase::Running => "running".into(),
            Phase::Restarting { count, exit_code } => format!("restart {count}, after exit code {exit_code}"),
            Phase::Stopping => "stopping".into(),
        };
        match (&mut self.live, self.ids.get(op), phase) {
            (Some(live), Some(id), _) => live.set_status(op, id, status),
            (_, _, Phase::Preparing | Phase::Running) => {}
            _ => self.print(&(self.subject(Some(op)) + &status)),
        }
    }

    /// Shows an endpoint's state. A terminal keeps a line for each change of status, and shows the reason of the moment
    /// in the op's own line.
    fn show_endpoint(&mut self, op: usize, endpoint: Endpoint) {
        let before = self.endpoints.insert(endpoint.url.clone(), endpoint.clone());
        if self.live.is_none() || before.is_none_or(|before| before.status != endpoint.status) {
            self.print(&(self.subject(Some(op)) + &endpoint_status(&endpoint, Stream::Error)));
        }
        let of_op = self.endpoints.values().filter(|other| other.op_id == endpoint.op_id);
        let offline = of_op.filter(|other| other.status == EndpointStatus::Offline);
        let reason = offline.filter_map(|other| Some(format!("; port {}: {}", other.ports(), other.reason.as_ref()?)));
        if let Some((live, id)) = self.live.as_mut().zip(self.ids.get(op)) {
            live.set_status(op, id, printable(&format!("running{}", reason.collect::<String>())));
        }
    }

    fn show_transfer(&mut self, op: Option<usize>, transfer: &Transfer) {
        let subject = format!("{}{}", self.subject(op), printable(&transfer.name));
        if let Some(live) = &mut self.live {
            live.set_transfer(op, op.and_then(|op| self.ids.get(op)).map_or("berth", String::as_str), transfer);
        }
        let last = self.last_progress_lines.entry(subject.clone()).or_insert_with(Instant::now);
        // An image's layers are many, and have no size once they are done.
        if transfer.finished && (self.live.is_none() || transfer.total_bytes.is_some()) {
            let size = transfer.total_bytes.map(|bytes| format!(" ({})", Size(bytes))).unwrap_or_default();
            self.print(&format!("{subject}: {}{size}", printable(&transfer.activity)));
        } else if self.live.is_none() && last.elapsed() > PROGRESS_LINE_INTERVAL {
            *last = Instant::now();
            self.print(&format!("{subject}: {}", transfer_figures(transfer)));
        }
    }

    fn show_end(&mut self, op: usize, state: &OpState) {
        while self.print_output(op) {}
        self.live.iter_mut().for_each(|live| live.remove(Some(op)));
        // With one op, the summary follows at once.
        let errors = state
            .errors
            .iter()
            .filter(|_| self.ids.len() > 1)
            .map(|error| format!("\n  {}", indented(&error.message, "  ")));
        let line = self.subject(Some(op)) + &op_status(state, Stream::Error) + &errors.collect::<String>();
        self.print(&line);
    }

    /// Prints some of an op's new output, and returns whether there is more.
    fn print_output(&mut self, op: usize) -> bool {
        let printed = self.above_block(|this| {
            let Some((cursor, printer)) = this.cursors.get_mut(op).zip(this.printer.as_mut()) else { return Ok(false) };
            let mut bytes = 0;
            while bytes < MAX_BYTES_AT_ONCE {
                let Some(chunk) = cursor.next_chunk()? else { return Ok(false) };
                printer.print(op, &chunk)?;
                bytes += chunk.bytes.len();
            }
            std::io::Result::Ok(true)
        });
        if let Some((live, printer)) = self.live.as_mut().zip(self.printer.as_ref()) {
            live.set_output(op, printer.unfinished_line(op).map(|(_, line)| line));
        }
        let cause = match printed {
            Ok(true) if self.stop.is_cancelled() && self.printer.as_ref().is_some_and(LogPrinter::is_terminal) => {
                Some("the job is stopping".into())
            }
            Ok(has_more) => return has_more,
            Err(cause) => {
                let text = cause.to_string();
                self.is_complete = output_failure(cause).is_ok();
                (!self.is_complete).then_some(text)
            }
        };
        self.printer = None;
        if let Some(cause) = cause {
            let warning =
                Diagnostic::failed(format!("output is no longer shown: {cause}"), "`berth logs` has all of it");
            self.print(&notice(Level::Warning, &warning.to_string()));
        }
        false
    }
}
