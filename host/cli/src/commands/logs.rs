//! `berth logs`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use berth_job::state::OpState;
use berth_job::{quote, suggest};
use berth_store::Home;
use berth_store::lines::LineJoiner;
use berth_store::log::{Chunk, Cursor, Merged, OpEntry};

use super::jobs::{is_active, open};
use crate::args::{Global, Logs};
use crate::display::{LogPrinter, output_failure};
use crate::exit::{Exit, Refusal};
use crate::setup;

/// The job runs in another process, which has no way to wake this one.
pub const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub fn logs(global: &Global, options: &Logs) -> Result<Exit, Refusal> {
    Source::open(&setup::home(global)?, options)?.print_as_asked(global)
}

/// Waits for what may come, and tells whether more may come after that. It may begin the logs anew.
type Refill<'a> = Box<dyn FnMut(&mut Merged) -> io::Result<bool> + 'a>;

pub struct Source<'a> {
    /// Of the chosen ops.
    ids: Vec<String>,
    logs: Merged,
    /// `None` once all is there.
    refill: Option<Refill<'a>>,
}

/// The ids of the ops that `wanted` leaves, and their logs.
pub fn choose(
    home: &Home,
    job: &str,
    ops: &[OpState],
    wanted: Option<&String>,
) -> Result<(Vec<String>, Merged), Refusal> {
    let ids: Vec<String> = ops.iter().map(|op| op.operation_id.clone()).collect();
    if let Some(unknown) = wanted.filter(|wanted| !ids.contains(wanted)) {
        return Err(Refusal::new(format!("job {job} has no op {}", quote(unknown)), suggest(unknown, &ids)));
    }
    let chosen = ids.into_iter().enumerate().filter(|(_, id)| wanted.is_none_or(|wanted| wanted == id));
    let (cursors, ids): (Vec<Cursor>, Vec<String>) =
        chosen.map(|(op, id)| (Cursor::new(home.log(job, op), 0), id)).unzip();
    Ok((ids, Merged::new(cursors.into_iter().enumerate())))
}

impl<'a> Source<'a> {
    pub fn new((ids, logs): (Vec<String>, Merged), refill: Option<Refill<'a>>) -> Self {
        Self { ids, logs, refill }
    }

    pub fn open(home: &'a Home, options: &Logs) -> Result<Self, Refusal> {
        let (store, record) = open(home, &options.id)?;
        let job = record.flow.id;
        // A confidential job has no ops until it has its definition.
        while options.follow && store.ops(&job)?.is_empty() && is_active(home, &store, &job) {
            std::thread::sleep(FOLLOW_INTERVAL);
        }
        let (may_grow, chosen) = (
            options.follow && is_active(home, &store, &job),
            choose(home, &job, &store.ops(&job)?, options.op.as_ref())?,
        );
        let refill = move |_: &mut Merged| {
            std::thread::sleep(FOLLOW_INTERVAL);
            Ok(is_active(home, &store, &job))
        };
        Ok(Self::new(chosen, may_grow.then(|| Box::new(refill) as _)))
    }

    pub fn print_as_asked(mut self, global: &Global) -> Result<Exit, Refusal> {
        let printed = if global.json { self.print_as_json() } else { self.print(false) };
        printed.or_else(output_failure).map(|()| Exit::Success)
    }

    fn each_chunk(&mut self, mut show: impl FnMut(usize, &Chunk) -> io::Result<()>) -> io::Result<()> {
        loop {
            while let Some((op, chunk, _)) = self.logs.next_chunk()? {
                show(op, &chunk)?;
            }
            let Some(refill) = &mut self.refill else { return Ok(()) };
            if !refill(&mut self.logs)? {
                self.refill = None;
            }
        }
    }

    pub fn print(&mut self, spare_stdout: bool) -> io::Result<()> {
        let mut printer = LogPrinter::new(&self.ids, spare_stdout);
        self.each_chunk(|op, chunk| printer.print(op, chunk))
    }

    /// One list, with an entry on each line.
    fn print_as_json(&mut self) -> io::Result<()> {
        let (mut output, mut separator, ids) = (BufWriter::new(io::stdout().lock()), "\n", self.ids.clone());
        output.write_all(b"[")?;
        let mut print = |op: usize, lines: Chunk| {
            for entry in OpEntry::all(ids.get(op).map_or("", String::as_str), &lines, &lines.timestamp()) {
                output.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
                serde_json::to_writer(&mut output, &entry)?;
            }
            output.flush()
        };
        let mut joiners = BTreeMap::<usize, LineJoiner>::new();
        self.each_chunk(|op, chunk| {
            joiners.entry(op).or_default().add(chunk.clone()).map_or(Ok(()), |lines| print(op, lines))
        })?;
        for (op, mut joiner) in joiners {
            while let Some(line) = joiner.take_unfinished() {
                print(op, line)?;
            }
        }
        output.write_all(b"\n]\n").and_then(|()| output.flush())
    }
}
