//! The helper process. The kernel ends it when one pattern passes its allowance of CPU time, or memory runs out.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use berth_job::results::{Extracted, Matcher, Pattern};
use berth_job::state::Stream;
use berth_job::units::Size;
use berth_store::lines::LineReader;
use berth_store::results::Results;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::budget::{MAX_JOB_BYTES, MAX_OP_BYTES};
use super::matches::Matches;
use super::protocol::{HelperReport, Task};

/// A pattern may use this much CPU time, and [`ALLOWANCE_PER_BYTE`] for the log that it has read.
const ALLOWANCE: Duration = Duration::from_secs(2);
const ALLOWANCE_PER_BYTE: Duration = Duration::from_micros(2);
const MAX_MEMORY_BYTES: u64 = 1 << 30;
const MAX_BATCH_BYTES: usize = 1 << 20;

struct Search {
    pattern: Pattern,
    /// The pattern, compiled on first use, so that a compilation that runs away is blamed on its pattern.
    matcher: Option<Result<Matcher, String>>,
    matches: Matches,
    allowance: Duration,
}

/// Reads a task on standard input, and reports on standard output.
pub fn serve() -> io::Result<()> {
    limit(Resource::Core, 0)?;
    limit(Resource::As, MAX_MEMORY_BYTES)?;
    // When the machine runs out of memory, the kernel should take this process and not the node.
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    let mut input = io::stdin().lines();
    let Task { log, output, patterns, failed } = serde_json::from_str(&input.next().transpose()?.unwrap_or_default())?;
    let search = |pattern| Search { pattern, matcher: None, matches: Matches::default(), allowance: ALLOWANCE };
    let mut searches: Vec<Search> = patterns.into_iter().map(search).collect();
    let mut reader = None;
    search_batch(&mut searches, &[])?;
    for line in input {
        let max_bytes = line?.parse::<u64>().ok();
        if reader.is_none() {
            reader = LineReader::open(Path::new(&log))?;
        }
        while let Some(reader) = &mut reader {
            let batch = next_batch(reader, max_bytes.is_some())?;
            if batch.is_empty() {
                break;
            }
            search_batch(&mut searches, &batch)?;
        }
        if let Some(max_bytes) = max_bytes {
            allow_cpu(Duration::from_secs(60))?;
            let mut results = failed.into_iter().map(|(name, error)| (name, Extracted::Failed(error))).collect();
            let warnings = conclude(searches, max_bytes, &mut results);
            berth_store::results::write(Path::new(&output), &results)?;
            return report(&HelperReport::Done { warnings });
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

fn limit(resource: Resource, most: u64) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    Ok(setrlimit(resource, Rlimit { current: Some(maximum.map_or(most, |hard| hard.min(most))), maximum })?)
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn allow_cpu(more: Duration) -> io::Result<()> {
    limit(Resource::Cpu, (cpu_time() + more).as_secs() + 1)
}

fn report(report: &HelperReport) -> io::Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut output, report)?;
    output.write_all(b"\n").and_then(|()| output.flush())
}

fn next_batch(reader: &mut LineReader, is_complete: bool) -> io::Result<Vec<(Stream, String)>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while bytes < MAX_BATCH_BYTES
        && let Some(chunk) = reader.next_lines(is_complete)?
    {
        bytes += chunk.bytes.len() + size_of::<(Stream, String)>();
        batch.push((chunk.stream, String::from_utf8_lossy(&chunk.bytes).into_owned()));
    }
    Ok(batch)
}

fn search_batch(searches: &mut [Search], batch: &[(Stream, String)]) -> io::Result<()> {
    let bytes = u32::try_from(batch.iter().map(|(_, text)| text.len()).sum::<usize>()).unwrap_or(u32::MAX);
    let share = MAX_OP_BYTES / searches.len().max(1) as u64;
    for (position, search) in searches.iter_mut().enumerate() {
        search.allowance += ALLOWANCE_PER_BYTE * bytes;
        allow_cpu(search.allowance)?;
        report(&HelperReport::Trying(position))?;
        let before = cpu_time();
        if let Ok(matcher) = search.matcher.get_or_insert_with(|| Matcher::new(&search.pattern.regex)) {
            let texts = batch.iter().filter(|(stream, _)| search.pattern.streams.contains(stream));
            for entry in texts.flat_map(|(_, text)| text.split_inclusive('\n')) {
                search.matches.add(matcher, entry, share);
            }
        }
        let used = cpu_time().saturating_sub(before);
        match search.allowance.checked_sub(used) {
            Some(left) => search.allowance = left,
            // The kernel counts in whole seconds, and would never catch a pattern that overdraws a little each time.
            None => std::process::abort(),
        }
    }
    Ok(())
}

/// Adds each search's matches to `results`, within `max_bytes` for all. Gives a warning for each that lacks some.
fn conclude(searches: Vec<Search>, max_bytes: u64, results: &mut Results) -> Vec<String> {
    let is_over_budget = searches.iter().map(|search| search.matches.bytes()).sum::<u64>() > max_bytes;
    let share = if is_over_budget { max_bytes / searches.len() as u64 } else { max_bytes };
    let limit = match is_over_budget {
        true => format!("a job's results share {}", Size(MAX_JOB_BYTES)),
        false => format!("an op's results share {}", Size(MAX_OP_BYTES)),
    };
    let mut warnings = Vec::new();
    for Search { pattern: Pattern { name, .. }, matcher, matches, .. } in searches {
        let (kept, dropped) = matches.finish(share);
        if dropped > 0 {
            warnings.push(format!("the result {} lacks its first {dropped} matches: {limit}", berth_job::quote(&name)));
        }
        results.insert(name, matcher.and_then(Result::err).map_or(Extracted::Matches(kept), Extracted::Failed));
    }
    warnings
}
