//! The engine's own copy of a container's output, for when no attachment was there to take it.
//!
//! It keeps every line, but Docker's spoils bytes that are not UTF-8 and a character at each 16 KiB of a line.

use std::time::{Duration, UNIX_EPOCH};

use berth_job::state::Stream;
use bollard::container::LogOutput;
use bollard::query_parameters::LogsOptions;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::Method;

use crate::connect::text;
use crate::{Engine, Result};

/// A line, or a part of one.
pub struct Logged {
    pub stream: Stream,
    /// Since the Unix epoch. An older Podman gives whole seconds.
    pub time: Option<Duration>,
    pub bytes: Bytes,
}

pub(crate) fn parse_time(text: &str) -> Option<Duration> {
    let time = chrono::DateTime::parse_from_rfc3339(text).ok()?;
    Some(Duration::new(time.timestamp().try_into().ok()?, time.timestamp_subsec_nanos()))
}

impl Engine {
    /// Whether the log has lost its start: its oldest file is younger than the container's run. `None` if this process
    /// cannot see the files.
    pub async fn log_has_overflowed(&self, id: &str) -> Option<bool> {
        self.peer?;
        let record = self.call(Method::GET, &format!("/containers/{id}/json"), None).await.ok()?;
        let path = ["/LogPath", "/HostConfig/LogConfig/Path"].iter().filter_map(|at| text(&record, at)).max()?;
        let oldest = std::fs::metadata(format!("{path}.1")).or_else(|_| std::fs::metadata(path)).ok()?;
        let born = oldest.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(born > parse_time(text(&record, "/State/StartedAt")?)?)
    }

    /// The entries from `since` on, which is a time since the Unix epoch. Following may miss the last of them, so read
    /// once more after the exit.
    pub fn logged(&self, id: &str, since: Duration, follow: bool) -> BoxStream<'static, Result<Logged>> {
        let since = since.as_secs().try_into().unwrap_or_default();
        let options = LogsOptions { follow, since, stdout: true, stderr: true, timestamps: true, ..Default::default() };
        let engine = self.clone();
        let entries = self.patient().logs(id, Some(options)).map(move |frame| {
            let (stream, mut bytes) = match frame.map_err(|cause| engine.error(cause))? {
                LogOutput::StdOut { message } => (Stream::Stdout, message),
                other => (Stream::Stderr, other.into_bytes()),
            };
            let stamp = bytes.split_to(bytes.iter().position(|byte| *byte == b' ').map_or(0, |space| space + 1));
            Ok(Logged { stream, time: parse_time(String::from_utf8_lossy(&stamp).trim_end()), bytes })
        });
        entries.boxed()
    }
}
