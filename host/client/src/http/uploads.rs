//! Sends an upload to a node that is reached through its API.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use berth_files::produce;
use berth_job::Code;
use berth_net::{Policy, Request, Timeout};
use berth_uploads::{Blob, LocalUpload, UploadProgress, diagnostic_of};
use futures_util::TryStreamExt;

use super::HttpClient;
use crate::{FilesReply, OfferReply, OutgoingUpload, Result, UploadClient};

/// The longest pause in a transfer. It is long, since the node answers only once the files are on its disk.
const STALL_TIMEOUT: Timeout = Timeout::Stall(Duration::from_secs(300));

impl HttpClient {
    fn upload_request(&self, path: &[&str], owner: Option<&str>) -> Result<Request> {
        self.request("POST", path, &Vec::from_iter(owner.map(|owner| ("owner", owner.to_owned()))))
    }
}

#[async_trait]
impl UploadClient for HttpClient {
    async fn offer(&self, OutgoingUpload { upload, owner }: &OutgoingUpload<'_>) -> Result<Vec<Blob>> {
        let request = Request { body: upload.manifest().to_vec().into(), ..self.upload_request(&["uploads"], *owner)? };
        let reply = self.call::<OfferReply>(request).await.map_err(|error| match error.code {
            Code::NotFound => error.context(self.subject()).with_help("upgrade that node, so that it takes uploads"),
            _ => error,
        });
        let missing = HashSet::<String>::from_iter(reply?.missing);
        Ok(upload.blobs().filter(|blob| missing.contains(&blob.sha256.to_string())).collect())
    }

    async fn send_blobs(&self, outgoing: &OutgoingUpload<'_>, blobs: &[Blob], progress: &UploadProgress) -> Result<()> {
        let upload = outgoing.upload.clone();
        let request = self.upload_request(&["uploads", &upload.id().to_string()], outgoing.owner)?;
        let length = LocalUpload::archive_bytes(blobs);
        let blobs = blobs.to_vec();
        let progress = progress.clone();
        // A body that fails looks like a node that is down, so the real cause is kept here.
        let unreadable = Arc::new(OnceLock::new());
        let noted = unreadable.clone();
        let archive = produce(move |to| upload.write_archive(&blobs, to, &progress)).map_err(move |cause| {
            noted.get_or_init(|| diagnostic_of(cause));
            io::Error::from(io::ErrorKind::InvalidData)
        });
        let sent =
            self.client.upload(&Policy::anywhere(), request.with_timeout(STALL_TIMEOUT), Some(length), archive).await;
        if let Some(cause) = unreadable.get() {
            return Err(cause.clone());
        }
        self.read::<FilesReply>(sent.map_err(|cause| self.peer.failure(cause))?).await??;
        Ok(())
    }
}
