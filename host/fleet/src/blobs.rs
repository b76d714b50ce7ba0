//! Stores large blobs on the fleet's servers by name, and reads them back in little memory.
//!
//! A blob is a run of pieces and then a head, each on a subject of its own. The servers keep it for `nats.keep`.
//!
//! Invariants: the head is stored last, so a blob that is found was stored whole; a full stream refuses more, and
//! drops nothing early. Callers must keep a third: one name always stands for the same bytes.

use std::time::Duration;

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::stream::Stream;
use berth_job::units::{Size, now_ms};
use berth_job::{Code, Diagnostic};
use berth_net::Direction;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{Fleet, Result, encode, streams};

const PIECE_BYTES: usize = 256 << 10;
/// How many pieces of one blob are on their way at once.
const PIECES_IN_FLIGHT: usize = 4;
const FULL_HELP: &str = "wait until older ones expire, or purge the stream BERTH_BLOBS or raise its `max_bytes`";

/// A blob that the servers have.
#[derive(Clone)]
pub struct FleetBlob {
    name: String,
    head: Head,
    /// How much of the time for which the servers keep a blob has passed, from 0 to 1.
    pub age_fraction: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    size: u64,
    /// The size of each piece but the last.
    piece_bytes: u64,
}

impl FleetBlob {
    pub fn size(&self) -> u64 {
        self.head.size
    }
}

/// The subject of a part of a blob. The name is hashed, so that any text can be one.
fn subject(name: &str, part: &str) -> String {
    format!("berth.blob.{}.{part}", berth_cache::fingerprint([name]))
}

/// A piece's subject holds the pieces' size, since that changes with the server's `max_payload`.
fn piece_subject(name: &str, piece_bytes: u64, index: u64) -> String {
    subject(name, &format!("{piece_bytes}-{index}"))
}

impl Fleet {
    /// The stream of blobs. It is made when it is first needed, since it reserves a part of the server's store.
    async fn blob_stream(&self) -> Result<&Stream> {
        let open = || streams::open_blobs(&self.context, &self.settings);
        self.blobs.get_or_try_init(open).await.map_err(|cause| self.trouble(cause))
    }

    /// Fails unless the servers have room for `bytes` more of blobs.
    pub async fn check_room_for_blobs(&self, bytes: u64) -> Result<()> {
        let info = self.blob_stream().await?.get_info().await.map_err(|cause| self.trouble(cause))?;
        // A stream without a limit has -1 there.
        let limit = u64::try_from(info.config.max_bytes).unwrap_or(u64::MAX);
        let room = limit.saturating_sub(info.state.bytes);
        if bytes <= room {
            return Ok(());
        }
        let message = format!("{} has room for {} of files, and {} is needed", self.name, Size(room), Size(bytes));
        Err(Diagnostic::invalid(message, FULL_HELP))
    }

    /// Stores all of `content` under `name`, and gives its size. Storing it again begins its time anew.
    pub async fn put_blob(&self, name: &str, content: impl AsyncRead + Unpin + Send) -> Result<u64> {
        self.blob_stream().await?;
        let piece_bytes = PIECE_BYTES.min(self.max_bytes()) as u64;
        let pieces = stream::try_unfold((content, 0), |(mut content, index)| async move {
            let mut piece = Vec::new();
            (&mut content).take(piece_bytes).read_to_end(&mut piece).await.map_err(unreadable)?;
            Ok((!piece.is_empty()).then_some(((index, piece), (content, index + 1))))
        });
        let sent = pieces.map_ok(|(index, piece)| self.put_part(piece_subject(name, piece_bytes, index), piece));
        let add = |total, bytes| std::future::ready(Ok(total + bytes));
        let size = sent.try_buffer_unordered(PIECES_IN_FLIGHT).try_fold(0, add).await?;
        self.put_part(subject(name, "head"), encode(&Head { size, piece_bytes })).await?;
        Ok(size)
    }

    async fn keep_to_rate(&self, direction: Direction, bytes: &[u8]) {
        if let Some(limit) = &self.settings.rate_limit {
            limit.take(direction, bytes.len()).await;
        }
    }

    /// Stores one message, and gives its size.
    async fn put_part(&self, subject: String, bytes: Vec<u8>) -> Result<u64> {
        let size = bytes.len() as u64;
        self.keep_to_rate(Direction::Out, &bytes).await;
        match async { self.context.publish(subject, bytes.into()).await?.await }.await {
            Err(refusal) if refusal.kind() == PublishErrorKind::Other => {
                Err(Diagnostic::invalid(format!("{} takes no more files: {refusal}", self.name), FULL_HELP))
            }
            other => other.map(|_| size).map_err(|cause| self.trouble(cause)),
        }
    }

    /// Looks for the blob of this name.
    pub async fn find_blob(&self, name: &str) -> Result<Option<FleetBlob>> {
        let stream = self.blob_stream().await?;
        let Some(message) = self.found(stream.get_last_raw_message_by_subject(&subject(name, "head")).await)? else {
            return Ok(None);
        };
        let age = Duration::from_secs((now_ms() / 1000 - message.time.unix_timestamp()).try_into().unwrap_or(0));
        let keep = stream.cached_info().config.max_age;
        let age_fraction = if keep.is_zero() { 0.0 } else { age.div_duration_f64(keep) };
        let head = serde_json::from_slice::<Head>(&message.payload).ok().filter(|head| head.piece_bytes > 0);
        Ok(head.map(|head| FleetBlob { name: name.into(), head, age_fraction }))
    }

    /// The bytes of a blob, in order. If a piece has expired meanwhile, the error has the code `NotFound`.
    pub fn read_blob(&self, blob: FleetBlob) -> BoxStream<'_, Result<Bytes>> {
        let indexes = stream::iter(0..blob.head.size.div_ceil(blob.head.piece_bytes));
        indexes.map(move |index| self.read_piece(blob.clone(), index)).buffered(PIECES_IN_FLIGHT).boxed()
    }

    async fn read_piece(&self, FleetBlob { name, head, .. }: FleetBlob, index: u64) -> Result<Bytes> {
        let subject = piece_subject(&name, head.piece_bytes, index);
        let message = self.found(self.blob_stream().await?.get_last_raw_message_by_subject(&subject).await)?;
        let length = head.piece_bytes.min(head.size - index * head.piece_bytes);
        let piece = message.map(|message| message.payload).filter(|piece| piece.len() as u64 == length);
        self.keep_to_rate(Direction::In, piece.as_deref().unwrap_or_default()).await;
        piece.ok_or_else(|| {
            Diagnostic::new(Code::NotFound, format!("{} no longer has all of {name}", self.name))
                .with_help("see `nats.keep`")
        })
    }
}

/// The error for content that cannot be read. A reader may pass on an error of its own, which is then kept.
fn unreadable(cause: std::io::Error) -> Diagnostic {
    cause.downcast().unwrap_or_else(crate::own_files)
}
