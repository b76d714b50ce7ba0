//! Carries a job's events to its listeners, and to one watcher. Sending never waits, and the queue does not grow with logs or downloads.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use berth_job::event::Event;
use berth_job::history::{HistoryKind, Note};
use berth_job::mask::Masker;
use berth_job::units::now_ms;
use berth_store::history;
use parking_lot::{Condvar, Mutex};

/// The largest size of a job's history file. An op that restarts for ever would otherwise fill the disk.
const MAX_HISTORY_BYTES: u64 = 8 << 20;

type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Events {
    queue: Arc<Mutex<Queue>>,
    has_changed: Arc<Condvar>,
    listeners: Vec<Listener>,
    pub(crate) masker: Masker,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    is_closed: bool,
}

impl Events {
    /// Makes an event queue that has no watcher.
    pub fn unwatched() -> Self {
        let events = Self::default();
        events.close();
        events
    }

    /// Makes an event queue that has no watcher, and sends warnings to the node's log.
    pub fn logged() -> Self {
        Self::unwatched().with(|event| {
            if let Event::Warning { message, .. } = event {
                tracing::warn!("{message}");
            }
        })
    }

    /// Adds a listener, which gets each event that is sent through the result first. It must be quick.
    pub fn with(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.listeners.insert(0, Arc::new(listener));
        self
    }

    /// Adds a listener that appends the job's history to the file at `path`.
    pub fn with_history(self, path: PathBuf) -> Self {
        self.with(move |event| {
            let note = event.history_entry().map(|(op, what, detail)| Note { time: now_ms(), op, what, detail });
            if let Some(Err(cause)) = note.map(|note| history::append(&path, &note, MAX_HISTORY_BYTES)) {
                tracing::warn!("cannot write {}: {cause}", path.display());
            }
        })
    }

    /// Masks a job's secrets in the text of each event that is sent through the result.
    pub(crate) fn masked(self, masker: Masker) -> Self {
        Self { masker, ..self }
    }

    pub fn mark(&self, op: Option<usize>, what: HistoryKind, detail: impl Into<String>) {
        self.send(Event::Milestone { op, what, detail: detail.into() });
    }

    pub fn send(&self, mut event: Event) {
        if let Event::Warning { message: text, .. } | Event::Milestone { detail: text, .. } = &mut event {
            self.masker.mask_text(text);
        }
        self.listeners.iter().for_each(|listener| listener(&event));
        let mut queue = self.queue.lock();
        if (queue.is_closed && !self.listeners.is_empty()) || !event.is_shown() {
            return;
        }
        match queue.events.iter_mut().rev().find(|older| event.supersedes(older)) {
            Some(older) => *older = event,
            None => queue.events.push_back(event),
        }
        self.has_changed.notify_one();
    }

    pub fn warn(&self, op: Option<usize>, message: impl Into<String>) {
        self.send(Event::Warning { op, message: message.into() });
    }

    pub fn close(&self) {
        self.queue.lock().is_closed = true;
        self.has_changed.notify_one();
    }

    /// Blocks for the next event. `None` once the queue is closed and empty.
    pub fn wait(&self) -> Option<Event> {
        let mut queue = self.queue.lock();
        self.has_changed.wait_while(&mut queue, |queue| queue.events.is_empty() && !queue.is_closed);
        queue.events.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watcher_that_lags_gets_each_ops_output_once() {
        let events = Events::default();
        (0..10_000).for_each(|count| events.send(Event::Output { op: count % 2 }));
        events.close();
        let seen: Vec<Event> = std::iter::from_fn(|| events.wait()).collect();
        assert_eq!(seen, [Event::Output { op: 0 }, Event::Output { op: 1 }]);
    }
}
