//! Carries an upload through a fleet's servers: from its sender to them, and from them to the node that takes its job.

use std::io::{self, Read};
use std::sync::Arc;

use berth_files::{ByteStream, consume, produce};
use berth_job::{Code, Diagnostic, OPERATOR};
use berth_runner::Node;
use berth_uploads::{Blob, Digest, LocalUpload, UploadProgress, diagnostic_of};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use crate::{Fleet, FleetBlob, Result};

const LOOKS_IN_FLIGHT: usize = 64;
const BLOBS_IN_FLIGHT: usize = 8;
/// A blob of up to this size is fetched while earlier ones are still being stored.
const SMALL_BYTES: u64 = 256 << 10;
/// A blob that has had this much of its time is sent again, so that it outlasts its job's wait.
const MAX_AGE_FRACTION: f64 = 0.5;

/// A blob's name on the servers. `owner` is an address, or `None` for the operator.
fn blob_name(owner: Option<&str>, sha256: Digest) -> String {
    format!("upload/{}/{sha256}", owner.unwrap_or(OPERATOR))
}

/// Has `read` read a stream that borrows, on a thread that may block.
async fn read_on_thread<T: Send + 'static>(
    mut pieces: BoxStream<'_, Result<Bytes>>,
    read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, mut receiver) = mpsc::channel(1);
    let passed: ByteStream = stream::poll_fn(move |context| receiver.poll_recv(context)).boxed();
    let feeding = async move {
        while let Some(piece) = pieces.next().await
            && sender.send(piece.map_err(io::Error::other)).await.is_ok()
        {}
    };
    let (read, ()) = tokio::join!(consume(passed, |input| Ok(read(input))), feeding);
    read.map_err(diagnostic_of)?
}

impl Fleet {
    async fn has_fresh_blob(&self, owner: Option<&str>, sha256: Digest) -> Result<bool> {
        Ok(self.find_blob(&blob_name(owner, sha256)).await?.is_some_and(|blob| blob.age_fraction < MAX_AGE_FRACTION))
    }

    /// Stores an upload's manifest, and gives the blobs that the servers lack of this owner's.
    pub async fn offer_upload(&self, owner: Option<&str>, upload: &LocalUpload) -> Result<Vec<Blob>> {
        let look = |blob: Blob| async move { Ok((!self.has_fresh_blob(owner, blob.sha256).await?).then_some(blob)) };
        let looks = stream::iter(Vec::from_iter(upload.blobs())).map(look).buffered(LOOKS_IN_FLIGHT);
        let missing: Result<Vec<Blob>> =
            looks.filter_map(|it: Result<_>| std::future::ready(it.transpose())).try_collect().await;
        let missing = missing?;
        self.check_room_for_blobs(missing.iter().map(|blob| blob.size).sum()).await?;
        let id = upload.id();
        if !self.has_fresh_blob(owner, id).await? {
            self.put_blob(&blob_name(owner, id), upload.manifest()).await?;
        }
        Ok(missing)
    }

    /// Stores blobs of an upload.
    pub async fn send_upload(
        &self,
        owner: Option<&str>,
        upload: &Arc<LocalUpload>,
        blobs: &[Blob],
        progress: &UploadProgress,
    ) -> Result<()> {
        let send = |blob: Blob| {
            let upload = upload.clone();
            let progress = progress.clone();
            let content = produce(move |to| io::copy(&mut upload.open(blob, &progress)?, to).map(drop));
            async move { self.put_blob(&blob_name(owner, blob.sha256), StreamReader::new(content)).await.map(drop) }
        };
        stream::iter(blobs.to_vec()).map(send).buffer_unordered(BLOBS_IN_FLIGHT).try_collect().await
    }

    async fn uploaded_blob(&self, owner: Option<&str>, sha256: Digest) -> Result<FleetBlob> {
        self.find_blob(&blob_name(owner, sha256)).await?.ok_or_else(|| {
            Diagnostic::new(Code::NotFound, format!("{} no longer has the job's upload", self.name))
                .with_help("submit the job again with --upload, and see `nats.keep`")
        })
    }

    async fn open_uploaded(&self, owner: Option<&str>, blob: Blob) -> Result<BoxStream<'_, Result<Bytes>>> {
        let found = self.uploaded_blob(owner, blob.sha256).await?;
        if found.size() != blob.size {
            let message = format!("{} has the wrong content for {}", self.name, blob.sha256);
            return Err(Diagnostic::invalid(message, "purge the stream BERTH_BLOBS, and submit the job again"));
        }
        let pieces = self.read_blob(found);
        Ok(if blob.size <= SMALL_BYTES { stream::iter(pieces.collect::<Vec<_>>().await).boxed() } else { pieces })
    }

    /// Fetches what a node lacks of an upload into its store for that owner.
    pub async fn fetch_upload(&self, owner: Option<&str>, id: Digest, node: &Node) -> Result<()> {
        let store = node.uploads_of(owner)?;
        if berth_store::blocking(|| store.claim(id).is_ok()) {
            return Ok(());
        }
        let allowance = node.upload_allowance(owner)?;
        let manifest = self.read_blob(self.uploaded_blob(owner, id).await?);
        let begin = move |manifest: &mut dyn Read| {
            let missing = store.offer(manifest, &allowance)?.missing;
            Ok((store.receiver(id, &allowance)?, missing))
        };
        let (mut receiver, missing) = read_on_thread(manifest, begin).await?;
        let opened = stream::iter(missing.clone()).map(|blob| self.open_uploaded(owner, blob));
        let receive = move |all: &mut dyn Read| {
            for blob in missing {
                let mut content = (&mut *all).take(blob.size);
                receiver.add(blob.sha256, &mut content)?;
                io::copy(&mut content, &mut io::sink()).map_err(diagnostic_of)?;
            }
            receiver.finish().map(drop)
        };
        read_on_thread(opened.buffered(BLOBS_IN_FLIGHT).try_flatten().boxed(), receive).await
    }
}
