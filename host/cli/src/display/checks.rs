//! The doctor's report.

use berth_doctor::{Check, CheckStatus, DoctorReport, Fitness};

use super::streams::Stream;
use super::text::{indented, printable};

/// Formats the checks that `is_shown` picks, and the verdict on all of them.
pub fn checks(report: &DoctorReport, stream: Stream, is_shown: impl Fn(&Check) -> bool) -> String {
    let shown = Vec::from_iter(report.checks.iter().filter(|check| is_shown(check)));
    let width = shown.iter().map(|check| check.title().chars().count()).max().unwrap_or(0).min(24);
    let mut lines = Vec::new();
    let indent = " ".repeat(width + 9);
    for check in shown {
        let word = match check.finding.status {
            CheckStatus::Ok => stream.style().green().apply_to("[ok]  "),
            CheckStatus::Fail => stream.style().red().bold().apply_to("[fail]"),
            CheckStatus::Skip => stream.style().yellow().apply_to("[skip]"),
            CheckStatus::Info => stream.style().cyan().apply_to("[info]"),
        };
        lines.push(format!(
            "{word} {:width$}  {}",
            printable(&check.title()),
            indented(&check.finding.detail, &indent)
        ));
        lines.extend(check.finding.fix.iter().map(|fix| format!("{indent}fix: {}", indented(fix, &indent))));
    }
    let count = |status| report.checks.iter().filter(|check| check.finding.status == status).count();
    let [ok, failed, skipped, info] =
        [CheckStatus::Ok, CheckStatus::Fail, CheckStatus::Skip, CheckStatus::Info].map(count);
    let verdict = match report.fitness() {
        Fitness::Fit => "this node can work",
        Fitness::Reduced => "this node can work, but takes nothing that needs what failed",
        Fitness::Unfit => "this node cannot work",
    };
    lines.push(format!("{ok} ok, {failed} failed, {skipped} skipped, {info} for information: {verdict}"));
    lines.join("\n")
}
