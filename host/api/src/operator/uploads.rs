//! The routes that take the files of a job before it is queued.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use berth_client::{FilesReply, OfferReply};
use berth_files::consume;
use berth_job::Diagnostic;
use berth_manager::JobManager;
use berth_uploads::{Allowance, Offered, OwnerStore, diagnostic_of};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::Shared;
use crate::auth::Member;
use crate::error::{ApiError, ApiResult};
use crate::query::Query;
use crate::session::Caller;
use crate::transfers::stream_of;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(crate) struct ForOwner {
    /// The owner of the job that is to get the files; the caller by default. Only for admins
    owner: Option<String>,
}

impl ForOwner {
    fn open(&self, manager: &JobManager, caller: &Caller) -> ApiResult<(OwnerStore, Allowance)> {
        let owner = self.owner.as_deref().or(caller.user());
        if caller.confined_to().is_some_and(|own| owner != Some(own)) {
            return Err(ApiError::only_for_admins("uploading for another owner"));
        }
        let node = manager.node();
        Ok((node.uploads_of(owner)?, node.upload_allowance(owner)?))
    }
}

/// Has `read` read a body of any size, on a thread that may block. A body that stalls ends in an error.
async fn read_stream<T: Send + 'static>(
    body: Body,
    read: impl FnOnce(&mut dyn io::Read) -> Result<T, Diagnostic> + Send + 'static,
) -> ApiResult<T> {
    Ok(consume(stream_of(body), |input| Ok(read(input))).await.map_err(diagnostic_of)??)
}

/// Begin an upload with its manifest, and learn which of its files the node lacks
#[utoipa::path(
    post, path = "/uploads", params(ForOwner), request_body(content = String, content_type = "text/plain"),
    responses((status = 200, body = OfferReply))
)]
pub(crate) async fn offer(
    State(manager): Shared,
    Member(caller): Member,
    Query(asked): Query<ForOwner>,
    body: Body,
) -> ApiResult<Json<OfferReply>> {
    let (store, allowance) = asked.open(&manager, &caller)?;
    let Offered { id, missing } = read_stream(body, move |manifest| store.offer(manifest, &allowance)).await?;
    let missing = missing.iter().map(|blob| blob.sha256.to_string()).collect();
    Ok(Json(OfferReply { id: id.to_string(), missing }))
}

/// Send files of an upload, as a tar archive of one folder in which each is named by its SHA-256
#[utoipa::path(
    post, path = "/uploads/{upload}", params(ForOwner), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, body = FilesReply))
)]
pub(crate) async fn receive(
    State(manager): Shared,
    Member(caller): Member,
    Path(id): Path<String>,
    Query(asked): Query<ForOwner>,
    body: Body,
) -> ApiResult<Json<FilesReply>> {
    let (store, allowance) = asked.open(&manager, &caller)?;
    let id = id.parse()?;
    let receive = move |archive: &mut dyn io::Read| {
        let mut receiver = store.receiver(id, &allowance)?;
        let added = receiver.add_archive(archive);
        // What has come is kept for the next try, so it must be on the disk either way.
        added.and(receiver.finish())
    };
    Ok(Json(FilesReply { missing: read_stream(body, receive).await? }))
}
