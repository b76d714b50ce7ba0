//! `berth logs`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use berth_job::{quote, suggest};
use berth_store::Home;
use berth_store::log::{Chunk, Entry};
use serde::Serialize;

use super::jobs::find;
use crate::args::{Global, Logs};
use crate::display::{Cursor, LogPrinter, output_failure};
use crate::exit::{Exit, Refusal};
use crate::setup;

/// The job runs in another process, which has no way to wake this one.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OpEntry<'a> {
    operation_id: &'a str,
    #[serde(flatten)]
    entry: Entry<'a>,
}

pub fn logs(global: &Global, options: &Logs) -> Result<Exit, Refusal> {
    let home = setup::home(global)?;
    let (flow, ops) = find(&home, &options.id)?;
    let ids: Vec<String> = ops.into_iter().map(|op| op.operation_id).collect();
    if let Some(unknown) = options.op.as_ref().filter(|wanted| !ids.contains(wanted)) {
        return Err(Refusal::new(format!("job {} has no op {}", flow.id, quote(unknown)), suggest(unknown, &ids)));
    }
    let chosen = ids.into_iter().enumerate().filter(|(_, id)| options.op.as_ref().is_none_or(|wanted| wanted == id));
    let (mut cursors, ids): (Vec<Cursor>, Vec<String>) =
        chosen.map(|(op, id)| (Cursor::new(home.log(&flow.id, op)), id)).unzip();
    let mut source = Source { home: &home, job: &flow.id, cursors: &mut cursors, follow: options.follow };
    let printed = if global.json {
        print_as_json(&mut source, &ids)
    } else {
        let mut printer = LogPrinter::new(&ids, false);
        source.each_chunk(|op, chunk| printer.print(op, chunk))
    };
    printed.or_else(output_failure).map(|()| Exit::Success)
}

struct Source<'a> {
    home: &'a Home,
    job: &'a str,
    cursors: &'a mut [Cursor],
    follow: bool,
}

impl Source<'_> {
    /// All ops' chunks, in the order in which they were written.
    fn each_chunk(&mut self, mut show: impl FnMut(usize, &Chunk) -> io::Result<()>) -> io::Result<()> {
        loop {
            // Asked first, so that the last pass sees everything.
            let may_grow = self.follow && self.home.is_job_alive(self.job);
            let mut heads = self.cursors.iter_mut().map(Cursor::next_chunk).collect::<io::Result<Vec<_>>>()?;
            let earliest = |heads: &[Option<Chunk>]| {
                heads.iter().zip(0..).filter_map(|(head, op)| Some((head.as_ref()?.time, op))).min()
            };
            while let Some((_, op)) = earliest(&heads)
                && let Some((head, cursor)) = heads.get_mut(op).zip(self.cursors.get_mut(op))
                && let Some(chunk) = std::mem::replace(head, cursor.next_chunk()?)
            {
                show(op, &chunk)?;
            }
            if !may_grow {
                return Ok(());
            }
            std::thread::sleep(FOLLOW_INTERVAL);
        }
    }
}

/// One list, with an entry on each line.
fn print_as_json(source: &mut Source<'_>, ids: &[String]) -> io::Result<()> {
    let (mut output, mut separator) = (BufWriter::new(io::stdout().lock()), "\n");
    output.write_all(b"[")?;
    source.each_chunk(|op, chunk| {
        let (operation_id, timestamp) = (ids.get(op).map_or("", String::as_str), &chunk.timestamp());
        for entry in chunk.entries() {
            output.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
            let entry = Entry { log: String::from_utf8_lossy(entry), stream: chunk.stream, timestamp };
            serde_json::to_writer(&mut output, &OpEntry { operation_id, entry })?;
        }
        output.flush()
    })?;
    output.write_all(b"\n]\n").and_then(|()| output.flush())
}
