//! Follows a job from its files. A follower holds only its places in them, so a slow one costs no job anything.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use berth_job::event::Transfer;
use berth_job::history::Note;
use berth_store::history::Reader;
use berth_store::log::{Chunk, Cursor, Merged};
use berth_store::{LogWindow, Recovery};
use tokio::sync::watch;

use crate::Result;
use crate::active::Stage;
use crate::roster::Roster;

/// How often a job that runs in another process is polled, since it has no way to wake this one.
const FOREIGN_INTERVAL: Duration = Duration::from_millis(200);

/// A wait that ends at a job's first change after the wait was made.
pub struct Changes {
    receiver: watch::Receiver<()>,
    is_foreign: bool,
    /// Nothing will change any more.
    pub is_over: bool,
}

impl Changes {
    pub async fn wait(mut self) {
        let limit = if self.is_foreign { FOREIGN_INTERVAL } else { Duration::MAX };
        tokio::time::timeout(limit, self.receiver.changed()).await.ok();
    }

    pub(crate) fn of(roster: &Roster, job: &str) -> Result<Self> {
        let of_roster = roster.changed.subscribe();
        if let Some(active) = roster.get(job) {
            let receiver = active.changes();
            return Ok(Self { receiver, is_foreign: false, is_over: active.stage() == Stage::Over });
        }
        let node = roster.node();
        let record = node.store.job(job)?;
        let is_foreign =
            record.as_ref().is_some_and(|record| record.recovery == Recovery::Abandon) && node.home.is_job_alive(job);
        let is_over = !is_foreign && !record.is_some_and(|record| record.awaits_daemon());
        Ok(Self { receiver: of_roster, is_foreign, is_over })
    }
}

/// One thing that has happened in a job.
pub enum FollowItem {
    /// A chunk of output, with the place in the op's log after it.
    Output {
        op: usize,
        chunk: Chunk,
        offset: u64,
    },
    Note(Note),
    Transfer {
        op: Option<usize>,
        transfer: Transfer,
    },
}

/// Where to begin in an op's log, by its position and id; `None` leaves the op out.
type Start = dyn Fn(usize, &str) -> Option<u64> + Send + Sync;

pub struct Follower {
    roster: Arc<Roster>,
    job: String,
    /// Each op's id and group. Empty while the job awaits its definition.
    pub ops: Vec<(String, String)>,
    start: Box<Start>,
    logs: Merged,
    history: Reader,
    note: Option<Note>,
    transfers: BTreeMap<(Option<usize>, String), Transfer>,
    due: VecDeque<FollowItem>,
}

impl Follower {
    pub(crate) fn new(
        roster: &Arc<Roster>,
        job: &str,
        start: impl Fn(usize, &str) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        let history = Reader::new(roster.node().home.history(job));
        let logs = Merged::new(std::iter::empty());
        Self {
            roster: roster.clone(),
            job: job.into(),
            ops: Vec::new(),
            start: Box::new(start),
            logs,
            history,
            note: None,
            transfers: BTreeMap::new(),
            due: VecDeque::new(),
        }
    }

    /// The window on one attempt or the last lines of the logs that this follows. Blocks.
    pub fn window(&self, attempt: Option<u32>, tail: Option<u64>) -> io::Result<LogWindow> {
        LogWindow::new(attempt, tail, self.open_logs(&self.read_ops()?))
    }

    fn read_ops(&self) -> io::Result<Vec<(String, String)>> {
        let ops = self.roster.node().store.ops(&self.job).map_err(io::Error::other)?;
        Ok(ops.into_iter().map(|op| (op.operation_id, op.group)).collect())
    }

    fn open_logs(&self, ops: &[(String, String)]) -> Merged {
        let node = self.roster.node();
        let cursor = |(op, (id, _)): (usize, &(String, String))| {
            Some((op, Cursor::new(node.home.log(&self.job, op), (self.start)(op, id)?)))
        };
        Merged::new(ops.iter().enumerate().filter_map(cursor))
    }

    /// The next item that is there now, in the order of time.
    pub fn next_now(&mut self) -> io::Result<Option<FollowItem>> {
        if self.ops.is_empty() {
            self.ops = self.read_ops()?;
            self.logs = self.open_logs(&self.ops);
        }
        // The note first: all output that came before it is then there to be found.
        self.note = self.note.take().or_else(|| self.history.read());
        let output = self.logs.peek()?.map(|time| i64::try_from(time.as_millis()).unwrap_or(i64::MAX));
        if let Some(note) = self.note.take_if(|note| output.is_none_or(|time| note.time < time)) {
            return Ok(Some(FollowItem::Note(note)));
        }
        Ok(self.logs.next_chunk()?.map(|(op, chunk, offset)| FollowItem::Output { op, chunk, offset }))
    }

    /// Waits for the next item. Returns `None` once the job is over, and all of it has been given. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<FollowItem>> {
        loop {
            // A long history must not keep other tasks from this thread.
            tokio::task::consume_budget().await;
            if let Some(item) = self.due.pop_front().map_or_else(|| self.next_now(), |item| Ok(Some(item)))? {
                return Ok(Some(item));
            }
            let changes = Changes::of(&self.roster, &self.job).map_err(io::Error::other)?;
            self.compare_transfers();
            match self.next_now()? {
                Some(item) => return Ok(Some(item)),
                None if changes.is_over => return Ok(None),
                None if self.due.is_empty() => changes.wait().await,
                None => {}
            }
        }
    }

    fn compare_transfers(&mut self) {
        let now = self.roster.get(&self.job).map(|active| active.transfers()).unwrap_or_default();
        let now: BTreeMap<_, _> =
            now.into_iter().map(|(op, transfer)| ((op, transfer.name.clone()), transfer)).collect();
        let changed =
            now.iter().filter(|(key, it)| self.transfers.get(*key) != Some(*it)).map(|(key, it)| (key.0, it.clone()));
        let gone = self.transfers.iter().filter(|(key, _)| !now.contains_key(*key));
        let gone = gone.map(|(key, last)| (key.0, Transfer { finished: true, ..last.clone() }));
        self.due.extend(changed.chain(gone).map(|(op, transfer)| FollowItem::Transfer { op, transfer }));
        self.transfers = now;
    }
}
