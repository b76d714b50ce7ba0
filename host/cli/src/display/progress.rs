//! One line that shows that slow work is going on.

use std::time::Duration;

use berth_job::units::Size;
use indicatif::{ProgressBar, ProgressStyle};

use super::streams::{Stream, print_error_stream};
use super::text::printable;

/// A spinner with a message. Where there is no terminal, the message is printed once.
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn start(doing: &str) -> Self {
        if !Stream::Error.is_fancy() {
            print_error_stream(&printable(doing));
            return Self(ProgressBar::hidden());
        }
        let style = ProgressStyle::with_template("{spinner:.cyan} {prefix} {elapsed:.dim} {wide_msg}");
        let bar = ProgressBar::with_draw_target(None, super::live::forgiving_terminal()).with_prefix(printable(doing));
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        bar.enable_steady_tick(Duration::from_millis(120));
        Self(bar)
    }

    pub fn set_bytes(&self, done: usize, total: Option<u64>) {
        let total = total.map(|total| format!("/{}", Size(total))).unwrap_or_default();
        self.0.set_message(format!("{}{total}", Size(done as u64)));
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
