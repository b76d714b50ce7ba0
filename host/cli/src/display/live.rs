//! The block at the foot of a terminal: a line for each running op, its unfinished output, and a bar for each layer
//! or resource on its way.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use berth_job::event::Transfer;
use console::Term;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr};

use super::text::{printable, transfer_figures};

const REDRAW: Duration = Duration::from_millis(120);
/// The status of an op that has only transfers to show: resources before its start, or outputs after its end.
const TRANSFERRING: &str = "transferring";
/// The most ops that get a line. More would not fit on a screen, and each has a thread to turn its spinner.
const MAX_OPS: usize = 20;

pub struct Live {
    block: MultiProgress,
    /// The lines of each op, by position. The key `None` is the node's own work.
    ops: BTreeMap<Option<usize>, OpLines>,
    /// The terminal's settings, to put back.
    settings: Option<Termios>,
}

struct OpLines {
    status: ProgressBar,
    /// The line that the op is still printing.
    output: Option<ProgressBar>,
    transfers: BTreeMap<String, ProgressBar>,
}

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::hidden().with_style(style.progress_chars("=> "))
}

pub fn forgiving_terminal() -> ProgressDrawTarget {
    ProgressDrawTarget::term_like_with_hz(Box::new(Forgiving(Term::buffered_stderr())), 20)
}

impl Live {
    pub fn new() -> Self {
        let target = forgiving_terminal();
        Self { block: MultiProgress::with_draw_target(target), ops: BTreeMap::new(), settings: hide_control_echo() }
    }

    fn lines(&mut self, op: Option<usize>, id: &str) -> Option<&mut OpLines> {
        if !self.ops.contains_key(&op) && self.ops.len() < MAX_OPS {
            let status = bar("{spinner:.cyan} {prefix:.bold} {elapsed:.dim} {wide_msg}").with_prefix(id.to_owned());
            let status = self.block.add(status.with_message(TRANSFERRING));
            status.enable_steady_tick(REDRAW);
            self.ops.insert(op, OpLines { status, output: None, transfers: BTreeMap::new() });
        }
        self.ops.get_mut(&op)
    }

    /// Sets an op's status line and removes its bars. Those that are still wanted come back with their next event.
    pub fn set_status(&mut self, op: usize, id: &str, status: String) {
        let block = self.block.clone();
        if let Some(lines) = self.lines(Some(op), id) {
            lines.status.set_message(status);
            std::mem::take(&mut lines.transfers).values().for_each(|bar| block.remove(bar));
        }
    }

    /// Shows the line that the op is still printing, or none.
    pub fn set_output(&mut self, op: usize, line: Option<String>) {
        let Some(OpLines { status, output, .. }) = self.ops.get_mut(&Some(op)) else { return };
        if let Some(line) = line {
            output.get_or_insert_with(|| self.block.insert_before(status, bar("{wide_msg}"))).set_message(line);
        } else if let Some(shown) = output.take() {
            shown.finish_and_clear();
            self.block.remove(&shown);
        }
    }

    pub fn set_transfer(&mut self, op: Option<usize>, id: &str, transfer: &Transfer) {
        let block = self.block.clone();
        let Some(OpLines { status, transfers, .. }) = self.lines(op, id) else { return };
        if transfer.finished {
            if let Some(bar) = transfers.remove(&transfer.name) {
                block.remove(&bar);
            }
            if transfers.is_empty() && status.message() == TRANSFERRING {
                self.remove(op);
            }
            return;
        }
        let bar = transfers.entry(transfer.name.clone()).or_insert_with(|| {
            let name = printable(&transfer.name);
            let start = name.ceil_char_boundary(name.len().saturating_sub(20));
            let end = format!("{}{}", if start > 0 { "…" } else { "" }, name.get(start..).unwrap_or_default());
            block.insert_after(status, bar("  {prefix} [{bar:10}] {wide_msg}").with_prefix(end))
        });
        bar.set_length(transfer.total_bytes.unwrap_or(u64::MAX));
        bar.set_position(transfer.done_bytes);
        // The bar says as much, and the time left must fit in 80 columns.
        bar.set_message(transfer_figures(transfer).trim_start_matches("Downloading ").to_owned());
    }

    pub fn remove(&mut self, op: Option<usize>) {
        if let Some(OpLines { status, output, transfers }) = self.ops.remove(&op) {
            let bars = || transfers.values().chain(&output).chain([&status]);
            bars().for_each(ProgressBar::finish_and_clear);
            bars().for_each(|bar| self.block.remove(bar));
        }
    }

    /// Lifts the block while `print` writes lines that stay.
    pub fn above<T>(&self, print: impl FnOnce() -> T) -> T {
        self.block.suspend(print)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        while let Some(op) = self.ops.keys().next().copied() {
            self.remove(op);
        }
        self.settings
            .take()
            .filter(|_| is_foreground())
            .map(|settings| tcsetattr(io::stderr(), OptionalActions::Now, &settings));
    }
}

/// Whether this process is in the terminal's foreground. Changing the terminal from the background would suspend it.
fn is_foreground() -> bool {
    tcgetpgrp(io::stderr()).is_ok_and(|group| group == rustix::process::getpgrp())
}

/// Stops the terminal from echoing `^C`, which would wrap the block's last line and leave a stale one behind. Returns
/// the earlier settings.
fn hide_control_echo() -> Option<Termios> {
    let before = tcgetattr(io::stderr()).ok().filter(|_| is_foreground())?;
    let mut quiet = before.clone();
    quiet.local_modes.remove(LocalModes::ECHOCTL);
    tcsetattr(io::stderr(), OptionalActions::Now, &quiet).ok().map(|()| before)
}

/// A terminal that ignores failed writes. indicatif panics on one, and every write fails once the terminal is closed.
#[derive(Debug)]
struct Forgiving(Term);

macro_rules! forgive {
    ($($method:ident($($argument:ident: $kind:ty)?)),*) => {$(
        fn $method(&self $(, $argument: $kind)?) -> io::Result<()> {
            self.0.$method($($argument)?).or(Ok(()))
        }
    )*};
}

impl TermLike for Forgiving {
    fn width(&self) -> u16 {
        self.0.width()
    }

    fn height(&self) -> u16 {
        self.0.height()
    }

    forgive!(move_cursor_up(n: usize), move_cursor_down(n: usize), move_cursor_right(n: usize), move_cursor_left(n: usize));
    forgive!(write_str(text: &str), write_line(text: &str), clear_line(), flush());
}
