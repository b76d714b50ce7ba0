//! Makes plain text of values, and lays it out.

use std::fmt::Display;

use berth_job::event::Transfer;
use berth_job::units::{Size, Span, printable_time};

/// Makes text safe to print: on one line, with no control sequence and nothing that reorders text.
pub fn printable(text: &str) -> String {
    let is_hidden = |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let spaced = text.replace(['\t', '\n'], " ");
    let plain = if spaced.contains('\x1B') { strip_ansi_escapes::strip_str(spaced) } else { spaced };
    plain.replace(is_hidden, "")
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

pub(super) fn transfer_figures(transfer: &Transfer) -> String {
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

pub fn counted<T: Display + PartialEq + From<u8>>(count: T, noun: &str) -> String {
    format!("{count} {noun}{}", if count == T::from(1) { "" } else { "s" })
}
