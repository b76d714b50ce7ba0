//! Files into and out of jobs and kept volumes, as tar archives.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use berth_data::{Copier, FileHolder, FileLocation};
use berth_manager::JobManager;
use futures_util::StreamExt;
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;
use utoipa::{IntoParams, ToSchema};

use super::kept::Whose;
use crate::Shared;
use crate::auth::Owned;
use crate::error::ApiResult;
use crate::query::Query;
use crate::transfers::{Copying, stream_of};

#[derive(Deserialize, IntoParams)]
pub(crate) struct At {
    /// A file or a folder. In a job, a relative path starts at the working folder
    path: String,
}

#[derive(Deserialize, IntoParams)]
pub(crate) struct InOp {
    /// The op. Without it, the first that runs, or else the last that has the path among its outputs
    op: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WriteOptions {
    /// The name that the archive's first entry gets, if `path` is a folder. Without it, the two are merged
    #[serde(default)]
    name: String,
    /// Only check that the place can be written to
    dry_run: Option<bool>,
}

/// Where an archive has been unpacked.
#[derive(Serialize, ToSchema)]
pub(crate) struct WriteReply {
    /// The path that was given.
    path: String,
}

async fn read(manager: &JobManager, share: OwnedSemaphorePermit, location: FileLocation) -> ApiResult<Response> {
    let node = manager.node();
    let archive = Copier { store: &node.store, config: &node.config }.read(&location).await?;
    // The stream holds the share until it is dropped.
    let archive = archive.inspect(move |_| {
        let _held = &share;
    });
    Ok(([(CONTENT_TYPE, "application/x-tar")], Body::from_stream(archive)).into_response())
}

async fn write(
    manager: &JobManager,
    location: FileLocation,
    options: WriteOptions,
    body: Body,
) -> ApiResult<Json<WriteReply>> {
    let node = manager.node();
    let copier = Copier { store: &node.store, config: &node.config };
    match options.dry_run {
        Some(true) => copier.check_write(&location, &options.name).await?,
        _ => copier.write(&location, &options.name, stream_of(body)).await?,
    }
    Ok(Json(WriteReply { path: location.path }))
}

/// An archive of a file or a folder in a job's running container, or among its outputs
#[utoipa::path(
    get, path = "/jobs/{job}/files", params(At, InOp),
    responses((status = 200, content_type = "application/x-tar", body = String))
)]
pub(crate) async fn read_job(
    State(manager): Shared,
    member: Copying,
    Owned { job, .. }: Owned,
    Query(At { path }): Query<At>,
    Query(InOp { op }): Query<InOp>,
) -> ApiResult<Response> {
    read(&manager, member.share, FileLocation { holder: FileHolder::Job { id: job, op }, path }).await
}

/// Unpack an archive of one file or folder in a job's running container
#[utoipa::path(
    post, path = "/jobs/{job}/files", params(At, InOp, WriteOptions),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 200, body = WriteReply))
)]
pub(crate) async fn write_job(
    State(manager): Shared,
    _member: Copying,
    Owned { job, .. }: Owned,
    Query(At { path }): Query<At>,
    Query(InOp { op }): Query<InOp>,
    Query(options): Query<WriteOptions>,
    body: Body,
) -> ApiResult<Json<WriteReply>> {
    write(&manager, FileLocation { holder: FileHolder::Job { id: job, op }, path }, options, body).await
}

/// An archive of a file or a folder in a kept volume
#[utoipa::path(
    get, path = "/volumes/{volume}/files", params(At, Whose),
    responses((status = 200, content_type = "application/x-tar", body = String))
)]
pub(crate) async fn read_volume(
    State(manager): Shared,
    member: Copying,
    Path(name): Path<String>,
    Query(At { path }): Query<At>,
    Query(whose): Query<Whose>,
) -> ApiResult<Response> {
    let holder = FileHolder::Volume { name, owner: Some(whose.of_volume(&member.caller)?.into()) };
    read(&manager, member.share, FileLocation { holder, path }).await
}

/// Unpack an archive of one file or folder in a kept volume
#[utoipa::path(
    post, path = "/volumes/{volume}/files", params(At, Whose, WriteOptions),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 200, body = WriteReply))
)]
pub(crate) async fn write_volume(
    State(manager): Shared,
    member: Copying,
    Path(name): Path<String>,
    Query(At { path }): Query<At>,
    Query(whose): Query<Whose>,
    Query(options): Query<WriteOptions>,
    body: Body,
) -> ApiResult<Json<WriteReply>> {
    let holder = FileHolder::Volume { name, owner: Some(whose.of_volume(&member.caller)?.into()) };
    write(&manager, FileLocation { holder, path }, options, body).await
}
