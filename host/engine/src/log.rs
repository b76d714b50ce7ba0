//! The engine's own copy of a container's output, for when no attachment was there to take it.
//!
//! It keeps every line, but Docker's spoils bytes that are not UTF-8 and a character at each 16 KiB of a line.

use std::time::{Duration, UNIX_EPOCH};

use berth_job::state::Stream;
use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{Method, Request, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::connect::text;
use crate::{Engine, EngineError, Result};

/// The size of a frame's header, which holds its stream, three unused bytes and its length.
const HEADER_BYTES: usize = 8;

/// A line, or a part of one.
pub struct Logged {
    pub stream: Stream,
    /// When the line was logged, since the Unix epoch. An older Podman gives whole seconds.
    pub time: Option<Duration>,
    pub bytes: Bytes,
}

pub(crate) fn parse_time(text: &str) -> Option<Duration> {
    let time = chrono::DateTime::parse_from_rfc3339(text).ok()?;
    Some(Duration::new(time.timestamp().try_into().ok()?, time.timestamp_subsec_nanos()))
}

/// Takes the first frame off `received`, if all of it is there.
fn take_entry(received: &mut BytesMut) -> Option<Result<Logged>> {
    let &[code, _, _, _, a, b, c, d] = received.first_chunk::<HEADER_BYTES>()?;
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    if received.len() < HEADER_BYTES + length {
        return None;
    }
    received.advance(HEADER_BYTES);
    let mut bytes = received.split_to(length).freeze();
    let stream = match code {
        1 => Stream::Stdout,
        2 => Stream::Stderr,
        // Docker's own error, such as for a damaged log.
        _ => return Some(Err(EngineError::Refused { status: None, message: String::from_utf8_lossy(&bytes).into() })),
    };
    let stamp = bytes.split_to(bytes.iter().position(|byte| *byte == b' ').map_or(0, |space| space + 1));
    let time = str::from_utf8(stamp.trim_ascii_end()).ok().and_then(parse_time);
    Some(Ok(Logged { stream, time, bytes }))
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

    /// The entries from `since` on, which is a time since the Unix epoch, in batches. Following may end at any point, so
    /// read once more after the exit.
    pub async fn logged(
        &self,
        id: &str,
        since: Duration,
        follow: bool,
    ) -> Result<BoxStream<'static, Result<Vec<Logged>>>> {
        let since = since.as_secs();
        let path = format!("/containers/{id}/logs?stdout=1&stderr=1&timestamps=1&follow={follow}&since={since}");
        // HTTP/1.1 puts each line in a chunk of its own, which is too slow to keep up with a job. But only it shows
        // whether a reply is whole, as the last read must be.
        let version = if follow { Version::HTTP_10 } else { Version::HTTP_11 };
        let opened = self.address.open(Request::get(path).version(version), Bytes::new()).await;
        let (reply, _) = opened.map_err(|cause| self.address.unreachable(cause.as_ref()))?;
        if !reply.status().is_success() {
            let message = format!("the engine would not give the container's log: it answered {}", reply.status());
            return Err(EngineError::Refused { status: Some(reply.status().as_u16()), message });
        }
        let reading = LogReading { engine: self.clone(), body: reply.into_body(), received: BytesMut::new() };
        let next = async |mut reading: LogReading| Ok(reading.next_batch().await?.map(|batch| (batch, reading)));
        Ok(futures_util::stream::try_unfold(reading, next).boxed())
    }
}

struct LogReading {
    engine: Engine,
    body: Incoming,
    received: BytesMut,
}

impl LogReading {
    /// The entries that have come. Half an entry at the end is dropped, and the next read brings it.
    async fn next_batch(&mut self) -> Result<Option<Vec<Logged>>> {
        loop {
            let batch: Vec<Logged> = std::iter::from_fn(|| take_entry(&mut self.received)).collect::<Result<_>>()?;
            if !batch.is_empty() {
                return Ok(Some(batch));
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            let frame = frame.map_err(|cause| self.engine.address.unreachable(&cause))?;
            self.received.extend_from_slice(frame.data_ref().map_or(&[], |data| &data[..]));
        }
    }
}
