//! A plugin's handle to one of its containers, with its place in that container's output.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use berth_job::state::{ErrorEvent, OpError, Stream};
use berth_sandbox::{Container, Failure, FailureKind};
use parking_lot::Mutex;
use serde_json::json;

use super::container::Supervised;
use super::host::OpHost;
use crate::logs::{LineCursor, OpLog};

pub(super) struct ContainerHandle {
    host: Arc<OpHost>,
    /// What the plugin calls the container.
    name: String,
    container: Arc<Supervised>,
    /// How far standard output and standard error have been read.
    cursors: Mutex<[LineCursor; 2]>,
    /// Whether the last read gave any lines.
    has_just_read: AtomicBool,
}

impl ContainerHandle {
    pub fn new(host: &Arc<OpHost>, name: &str, container: Arc<Supervised>) -> Self {
        Self {
            host: host.clone(),
            name: name.into(),
            container,
            cursors: Mutex::default(),
            has_just_read: AtomicBool::new(false),
        }
    }

    fn with_cursor<T>(&self, stream: Stream, act: impl FnOnce(&mut LineCursor) -> T) -> T {
        let [of_stdout, of_stderr] = &mut *self.cursors.lock();
        act(if stream == Stream::Stdout { of_stdout } else { of_stderr })
    }

    /// Takes the next lines from the op's log, up to `max_lines`.
    async fn take_lines(&self, stream: Stream, max_lines: usize) -> Result<Vec<String>, Failure> {
        let host = &self.host;
        let path = host.run.node.home.log(&host.run.id, host.index);
        let origin = self.container.origin;
        let cursor = self.with_cursor(stream, |cursor| *cursor);
        let reading = tokio::task::spawn_blocking(move || cursor.read(&path, origin, stream, max_lines));
        let read = reading.await.unwrap_or_else(|cause| Err(cause.into()));
        let unread = |cause| OpError::new(ErrorEvent::Operation, format!("cannot read the op's log: {cause}"));
        let (lines, next) = read.map_err(|cause| host.hand_to_plugin(unread(cause)))?;
        self.with_cursor(stream, |cursor| *cursor = next);
        Ok(lines)
    }
}

#[async_trait]
impl Container for ContainerHandle {
    async fn wait(&self) -> Result<i32, Failure> {
        self.container.wait().await
    }

    fn stop(&self) {
        self.host.record_stop(&self.name);
        self.container.stop();
    }

    /// Only the number of lines is recorded, since the log has the lines.
    async fn read_lines(&self, stream: Stream) -> Result<Vec<String>, Failure> {
        let mut fresh = None;
        let live = async {
            let is_capped = self.host.log(|log: &mut OpLog| log.is_capped());
            let lines = self.take_lines(stream, usize::MAX).await?;
            if lines.is_empty() && is_capped {
                let failure = Failure::new(FailureKind::Other("log-cap".into()), "the op's log has reached its cap");
                return Err(failure.with_help("print less, or have the operator raise `logs.cap`"));
            }
            Ok(fresh.insert(lines).len())
        };
        // A read that follows lines is nearly always empty. As a call of its own, it has an answer that repeats.
        let call = json!(["read-lines", self.name, stream, self.has_just_read.load(Ordering::SeqCst)]);
        let count = self.host.answer(call, live).await?;
        self.has_just_read.store(count > 0, Ordering::SeqCst);
        match fresh {
            Some(lines) => Ok(lines),
            None if count == 0 => Ok(Vec::new()),
            None => self.take_lines(stream, count).await,
        }
    }
}
