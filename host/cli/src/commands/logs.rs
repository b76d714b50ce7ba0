//! `berth logs`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use berth_job::{quote, suggest};
use berth_store::log::{Chunk, Cursor, Merged, OpEntry};
use berth_store::{Home, Store};

use super::jobs::{is_active, open};
use crate::args::{Global, Logs};
use crate::display::{LogPrinter, output_failure};
use crate::exit::{Exit, Refusal};
use crate::setup;

/// The job runs in another process, which has no way to wake this one.
pub const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub fn logs(global: &Global, options: &Logs) -> Result<Exit, Refusal> {
    let home = setup::home(global)?;
    let mut source = Source::open(&home, options)?;
    let printed = if global.json { source.print_as_json() } else { source.print(false) };
    printed.or_else(output_failure).map(|()| Exit::Success)
}

pub struct Source<'a> {
    home: &'a Home,
    store: Store,
    job: String,
    /// Of the chosen ops.
    ids: Vec<String>,
    logs: Merged,
    follow: bool,
}

impl<'a> Source<'a> {
    pub fn open(home: &'a Home, options: &Logs) -> Result<Self, Refusal> {
        let (store, record) = open(home, &options.id)?;
        let job = record.flow.id;
        // A confidential job has no ops until it has its definition.
        while options.follow && store.ops(&job)?.is_empty() && is_active(home, &store, &job) {
            std::thread::sleep(FOLLOW_INTERVAL);
        }
        let ids: Vec<String> = store.ops(&job)?.into_iter().map(|op| op.operation_id).collect();
        if let Some(unknown) = options.op.as_ref().filter(|wanted| !ids.contains(wanted)) {
            return Err(Refusal::new(format!("job {job} has no op {}", quote(unknown)), suggest(unknown, &ids)));
        }
        let chosen =
            ids.into_iter().enumerate().filter(|(_, id)| options.op.as_ref().is_none_or(|wanted| wanted == id));
        let (cursors, ids): (Vec<Cursor>, Vec<String>) =
            chosen.map(|(op, id)| (Cursor::new(home.log(&job, op), 0), id)).unzip();
        Ok(Self { home, store, job, ids, logs: Merged::new(cursors.into_iter().enumerate()), follow: options.follow })
    }

    fn each_chunk(&mut self, mut show: impl FnMut(usize, &Chunk) -> io::Result<()>) -> io::Result<()> {
        loop {
            // Asked first, so that the last pass sees everything.
            let may_grow = self.follow && is_active(self.home, &self.store, &self.job);
            while let Some((op, chunk, _)) = self.logs.next_chunk()? {
                show(op, &chunk)?;
            }
            if !may_grow {
                return Ok(());
            }
            std::thread::sleep(FOLLOW_INTERVAL);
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
        self.each_chunk(|op, chunk| {
            for entry in OpEntry::all(ids.get(op).map_or("", String::as_str), chunk, &chunk.timestamp()) {
                output.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
                serde_json::to_writer(&mut output, &entry)?;
            }
            output.flush()
        })?;
        output.write_all(b"\n]\n").and_then(|()| output.flush())
    }
}
