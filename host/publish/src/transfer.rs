//! Takes one file to the store: begins or resumes its upload, sends its parts, and finishes or aborts it.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_job::quote;
use berth_sandbox::publisher::{Algorithm, Part, Publisher, Upload};
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;

use crate::LocalFile;
use crate::content::Content;
use crate::error::{PublishErrorKind, Result};
use crate::journal::Journal;
use crate::progress::ProgressCounter;
use crate::reader::{FileReader, PIECE_BYTES};
use crate::retry::retry;

/// The most requests that carry bytes at once, if all are small.
pub(crate) const MAX_REQUESTS: usize = 64;
/// A request counts once for each piece of its body, and at most this often. That bounds the buffers in flight.
const MAX_REQUEST_WEIGHT: u32 = 8;
const MAX_PARTS_AT_ONCE: usize = MAX_REQUESTS / MAX_REQUEST_WEIGHT as usize;
/// How many parts of a streamed file are on the disk at once.
const MAX_SPOOLED_PARTS: usize = 2;

/// What the files of one call share.
pub(crate) struct Transfer<'a> {
    publisher: &'a Publisher,
    journal: &'a Journal,
    progress: &'a ProgressCounter<'a>,
    requests: Semaphore,
}

impl<'a> Transfer<'a> {
    pub fn new(publisher: &'a Publisher, journal: &'a Journal, progress: &'a ProgressCounter<'a>) -> Self {
        Self { publisher, journal, progress, requests: Semaphore::new(MAX_REQUESTS) }
    }

    /// Stores `file`. `open` is the upload that an earlier call left at its path, of this version or another.
    pub async fn store(&self, file: &LocalFile, open: Option<&Upload>) -> Result<()> {
        let fresh = file.upload()?;
        let content = Content::open(file).await?;
        let upload = match open {
            Some(open) if open.sha256 == fresh.sha256 && open.size == fresh.size => open.clone(),
            Some(older) => {
                self.abort_older(older).await?;
                self.begin(&fresh).await?
            }
            None => self.begin(&fresh).await?,
        };
        match self.complete_or_abort(&upload, &content).await {
            // The store has lost the upload, as it does when a rule of the bucket clears old ones away.
            Err(error) if error.kind == PublishErrorKind::NotFound && upload.plan.state.is_some() => {
                self.complete_or_abort(&self.begin(&fresh).await?, &content).await
            }
            outcome => outcome,
        }
    }

    /// Aborts the upload of an older version. Keys that may store and not abort must not hold up the new one.
    async fn abort_older(&self, older: &Upload) -> Result<()> {
        match abort(self.publisher, self.journal, older).await {
            Err(error) if !error.is_transient() => {
                let cause = error.message.escape_debug();
                tracing::warn!("a half-sent version of {} stays on the store: {cause}", quote(&older.path));
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn begin(&self, fresh: &Upload) -> Result<Upload> {
        let upload = retry(|| self.publisher.begin(fresh)).await?;
        if upload.plan.state.is_some()
            && let Err(error) = self.journal.record_begun(&upload)
        {
            // No later call could learn of this upload.
            self.give_up(&upload).await;
            return Err(error);
        }
        Ok(upload)
    }

    /// Completes the upload. After a failure it is left open only if a later call may get further.
    async fn complete_or_abort(&self, upload: &Upload, content: &Content) -> Result<()> {
        let mut counted_bytes = 0;
        let Err(error) = self.complete(upload, content, &mut counted_bytes).await else { return Ok(()) };
        // A file that changed makes the request fail too, in words that blame the server.
        let error = match content {
            Content::Whole(reader) => reader.check_unchanged().err().unwrap_or(error),
            Content::Spooled(_) => error,
        };
        self.progress.update(|progress| progress.bytes_done -= counted_bytes);
        if upload.plan.state.is_some() && !error.is_transient() {
            self.give_up(upload).await;
        }
        Err(error)
    }

    /// Aborts an upload whose own failure is what the caller must hear of.
    async fn give_up(&self, upload: &Upload) {
        if let Err(error) = abort(self.publisher, self.journal, upload).await {
            tracing::debug!("cannot abort an upload: {}", error.message.escape_debug());
        }
    }

    /// Sends the parts that have no receipt, and finishes the upload. `counted_bytes` is its share of the progress.
    async fn complete(&self, upload: &Upload, content: &Content, counted_bytes: &mut u64) -> Result<()> {
        let has_state = upload.plan.state.is_some();
        let mut receipts = if has_state { self.journal.receipts(&upload.path)? } else { BTreeMap::new() };
        let mut count = |bytes: u64| {
            *counted_bytes += bytes;
            self.progress.update(|progress| progress.bytes_done = progress.bytes_done.saturating_add(bytes));
        };
        let (sent, unsent): (Vec<Part>, Vec<Part>) =
            upload.parts().partition(|part| receipts.contains_key(&part.number));
        if !sent.is_empty() {
            count(sent.iter().map(|part| part.length).sum());
        }
        let at_once = if matches!(content, Content::Whole(_)) { MAX_PARTS_AT_ONCE } else { MAX_SPOOLED_PARTS };
        let read = stream::iter(unsent).then(|part| async move { (content.reader_of(&part).await, part) }).boxed();
        let mut sending = read
            .map(|(reader, part)| async move { self.send(upload, reader?, part).await })
            .buffer_unordered(at_once)
            .boxed();
        while let Some(outcome) = sending.next().await {
            let (part, receipt) = outcome?;
            if has_state {
                self.journal.record_receipt(&upload.path, part.number, &receipt)?;
            }
            receipts.insert(part.number, receipt);
            count(part.length);
        }
        content.verify().await?;
        if has_state {
            let receipts = Vec::from_iter(receipts.into_values());
            retry(|| self.publisher.finish(upload, &receipts)).await?;
        }
        self.journal.record_stored(upload)?;
        self.progress.update(|progress| progress.files_done += 1);
        Ok(())
    }

    /// Sends one part, and returns it with its receipt.
    async fn send(&self, upload: &Upload, reader: Arc<FileReader>, mut part: Part) -> Result<(Part, String)> {
        let pieces = u32::try_from(part.length.div_ceil(PIECE_BYTES)).unwrap_or(u32::MAX);
        let _turn = self.requests.acquire_many(pieces.clamp(1, MAX_REQUEST_WEIGHT)).await;
        part.checksum = match upload.plan.checksum {
            None => Vec::new(),
            Some(Algorithm::Sha256) if part.length == upload.size => upload.sha256.into(),
            Some(algorithm) => reader.checksum(&part, algorithm).await?,
        };
        let receipt = retry(|| self.publisher.send_part(upload, &part, reader.body(&part))).await?;
        Ok((part, receipt))
    }
}

/// Removes what an open upload has on the store, and then its record.
pub(crate) async fn abort(publisher: &Publisher, journal: &Journal, upload: &Upload) -> Result<()> {
    retry(|| publisher.abort(upload)).await?;
    journal.record_aborted(&upload.path)
}
