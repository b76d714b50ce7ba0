//! The places that a job's upload can be sent to: this process's own node, a node's API, and a fleet.

use std::sync::Arc;

use async_trait::async_trait;
use berth_runner::Node;
use berth_uploads::{Blob, LocalUpload, UploadProgress, diagnostic_of};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{FleetClient, Result};

/// An upload on its way to the store of a job's owner.
pub struct OutgoingUpload<'a> {
    pub upload: Arc<LocalUpload>,
    /// The owner in the job's terms. `None` is the sender.
    pub owner: Option<&'a str>,
}

/// A node's answer to an upload's manifest.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct OfferReply {
    /// The upload's id, which is the SHA-256 of its manifest.
    pub id: String,
    /// The SHA-256 of each file that is still to be sent.
    pub missing: Vec<String>,
}

/// A node's answer to an upload's files.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct FilesReply {
    /// How many files are still to be sent.
    pub missing: usize,
}

#[async_trait]
pub trait UploadClient: Send + Sync {
    /// Hands over the manifest, and gives the blobs that the place lacks.
    async fn offer(&self, outgoing: &OutgoingUpload<'_>) -> Result<Vec<Blob>>;
    /// Sends blobs of an upload that has been offered.
    async fn send_blobs(&self, outgoing: &OutgoingUpload<'_>, blobs: &[Blob], progress: &UploadProgress) -> Result<()>;
}

#[async_trait]
impl UploadClient for Node {
    async fn offer(&self, outgoing: &OutgoingUpload<'_>) -> Result<Vec<Blob>> {
        let store = self.uploads_of(outgoing.owner)?;
        let allowance = self.upload_allowance(outgoing.owner)?;
        Ok(berth_store::blocking(|| store.offer(outgoing.upload.manifest(), &allowance))?.missing)
    }

    async fn send_blobs(&self, outgoing: &OutgoingUpload<'_>, blobs: &[Blob], progress: &UploadProgress) -> Result<()> {
        let store = self.uploads_of(outgoing.owner)?;
        let allowance = self.upload_allowance(outgoing.owner)?;
        let upload = outgoing.upload.clone();
        let blobs = blobs.to_vec();
        let progress = progress.clone();
        let copy = move || {
            let mut receiver = store.receiver(upload.id(), &allowance)?;
            for blob in blobs {
                receiver.add(blob.sha256, upload.open(blob, &progress).map_err(diagnostic_of)?)?;
            }
            receiver.finish().map(drop)
        };
        tokio::task::spawn_blocking(copy).await.map_err(|bug| diagnostic_of(bug.into()))?
    }
}

#[async_trait]
impl UploadClient for FleetClient {
    async fn offer(&self, outgoing: &OutgoingUpload<'_>) -> Result<Vec<Blob>> {
        self.fleet().await?.offer_upload(outgoing.owner, &outgoing.upload).await
    }

    async fn send_blobs(&self, outgoing: &OutgoingUpload<'_>, blobs: &[Blob], progress: &UploadProgress) -> Result<()> {
        self.fleet().await?.send_upload(outgoing.owner, &outgoing.upload, blobs, progress).await
    }
}
