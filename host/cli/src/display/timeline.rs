//! Where a job's time went, as text.

use berth_job::timeline::TimelineSpan;
use berth_job::units::now_ms;

use super::text::table;

const BAR_WIDTH: i64 = 30;

fn seconds(milliseconds: i64) -> String {
    format!("{:.2}s", milliseconds as f64 / 1000.0)
}

pub fn timeline(stretches: &[TimelineSpan]) -> Option<String> {
    let now = now_ms();
    let first = stretches.iter().map(|it| it.start).min()?;
    let whole = stretches.iter().map(|it| it.end.unwrap_or(now).saturating_sub(first)).max()?.max(1);
    let column = |time: i64| time.saturating_sub(first).saturating_mul(BAR_WIDTH) / whole;
    let row = |it: &TimelineSpan| {
        let end = it.end.unwrap_or(now);
        let from = column(it.start).min(BAR_WIDTH - 1);
        let bar = (0..BAR_WIDTH).map(|at| if at == from || (from..column(end)).contains(&at) { '#' } else { '.' });
        let took = seconds(end.saturating_sub(it.start)) + if it.end.is_none() { " so far" } else { "" };
        let op = it.op.clone().unwrap_or("-".into());
        let at = seconds(it.start.saturating_sub(first));
        [op, it.phase.name().into(), at, took, bar.collect(), it.detail.clone()]
    };
    let heading = ["OP", "PHASE", "AT", "TOOK", "TIMELINE", ""].map(String::from);
    Some(table(&[heading].into_iter().chain(stretches.iter().map(row)).collect::<Vec<_>>()).join("\n"))
}
