//! The block at the foot of a terminal: a line for each running op, and a bar for each layer being pulled.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_job::event::Transfer;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::printable;

const REDRAW: Duration = Duration::from_millis(120);
/// More would not fit on a screen, and each has a thread to turn its spinner.
const MOST_OPS: usize = 20;

#[derive(Default)]
pub struct Live {
    block: MultiProgress,
    ops: BTreeMap<usize, OpLines>,
}

struct OpLines {
    status: ProgressBar,
    transfers: BTreeMap<String, ProgressBar>,
}

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::hidden().with_style(style.progress_chars("=> "))
}

impl Live {
    pub fn set_status(&mut self, op: usize, id: &str, status: String) {
        if !self.ops.contains_key(&op) && self.ops.len() < MOST_OPS {
            let status = self
                .block
                .add(bar("{spinner:.cyan} {prefix:.bold} {elapsed:.dim} {wide_msg}").with_prefix(id.to_owned()));
            status.enable_steady_tick(REDRAW);
            self.ops.insert(op, OpLines { status, transfers: BTreeMap::new() });
        }
        if let Some(lines) = self.ops.get_mut(&op) {
            lines.status.set_message(status);
            std::mem::take(&mut lines.transfers).values().for_each(|bar| self.block.remove(bar));
        }
    }

    pub fn set_transfer(&mut self, op: usize, transfer: &Transfer) {
        let Some(OpLines { status, transfers }) = self.ops.get_mut(&op) else { return };
        if transfer.finished {
            return transfers.remove(&transfer.name).into_iter().for_each(|bar| self.block.remove(&bar));
        }
        let bar = transfers.entry(transfer.name.clone()).or_insert_with(|| {
            let bar = bar("    {prefix:12} {msg:18!} [{bar:20}] {bytes}/{total_bytes}")
                .with_prefix(printable(&transfer.name));
            self.block.insert_after(status, bar)
        });
        if let Some(total) = transfer.total_bytes {
            bar.set_length(total);
            bar.set_position(transfer.done_bytes);
        }
        bar.set_message(printable(&transfer.activity));
    }

    pub fn remove(&mut self, op: usize) {
        if let Some(OpLines { status, transfers }) = self.ops.remove(&op) {
            status.finish_and_clear();
            transfers.values().chain([&status]).for_each(|bar| self.block.remove(bar));
        }
    }

    /// Lifts the block while `print` writes lines that stay.
    pub fn above<T>(&self, print: impl FnOnce() -> T) -> T {
        self.block.suspend(print)
    }
}
