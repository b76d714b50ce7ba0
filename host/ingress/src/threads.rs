//! The threads that serve connections. A connection stays on one, with its connection to the container, so a request
//! wakes no other thread; and the node's own work, such as hashing a download, delays none.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

const MAX_THREADS: usize = 4;

pub(crate) struct Threads {
    runtimes: Vec<Handle>,
    turn: AtomicUsize,
    _ends_them: DropGuard,
}

impl Threads {
    pub fn start() -> Self {
        let ended = CancellationToken::new();
        let start = |_| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let ended = ended.clone();
            let handle = runtime.handle().clone();
            let thread = std::thread::Builder::new().name("ingress".into());
            thread.spawn(move || runtime.block_on(ended.cancelled())).map(|_| handle)
        };
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let runtimes = (0..count).map(start).filter_map(io::Result::ok).collect();
        Self { runtimes, turn: AtomicUsize::new(0), _ends_them: ended.drop_guard() }
    }

    /// The runtime for the next connection, taken in turn. It is the caller's own if no thread could be started.
    pub fn next(&self) -> Handle {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed) % self.runtimes.len().max(1);
        self.runtimes.get(turn).cloned().unwrap_or_else(Handle::current)
    }
}
