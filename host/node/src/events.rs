//! Carries a job's events to one watcher. Sending never waits, and the queue does not grow with logs or downloads.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use berth_job::event::Event;

use crate::locked;

#[derive(Clone, Default)]
pub struct Events(Arc<(Mutex<Queue>, Condvar)>);

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    is_closed: bool,
}

impl Events {
    pub fn send(&self, event: Event) {
        let mut queue = locked(&self.0.0);
        match queue.events.iter_mut().rev().find(|older| event.supersedes(older)) {
            Some(older) => *older = event,
            None => queue.events.push_back(event),
        }
        self.0.1.notify_one();
    }

    pub fn warn(&self, op: Option<usize>, message: impl Into<String>) {
        self.send(Event::Warning { op, message: message.into() });
    }

    pub fn close(&self) {
        locked(&self.0.0).is_closed = true;
        self.0.1.notify_one();
    }

    /// Blocks for the next event. `None` once the queue is closed and empty.
    pub fn wait(&self) -> Option<Event> {
        let waited = self.0.1.wait_while(locked(&self.0.0), |queue| queue.events.is_empty() && !queue.is_closed);
        waited.unwrap_or_else(PoisonError::into_inner).events.pop_front()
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
