//! Files into and out of jobs and kept volumes, as tar archives.

use std::io;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, BodyDataStream};
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use berth_data::{Copier, FileHolder, FileLocation};
use berth_files::ByteStream;
use berth_manager::JobManager;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::kept::Whose;
use crate::Shared;
use crate::auth::{Member, Owned};
use crate::error::ApiResult;
use crate::query::Query;

/// How long a body may send nothing. Its reader holds a thread and a temporary file meanwhile.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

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

async fn read(manager: &JobManager, location: FileLocation) -> ApiResult<Response> {
    let node = manager.node();
    let archive = Copier { store: &node.store, config: &node.config }.read(&location).await?;
    Ok(([(CONTENT_TYPE, "application/x-tar")], Body::from_stream(archive)).into_response())
}

fn stream_of(body: Body) -> ByteStream {
    let next = |mut body: BodyDataStream| async {
        let piece = tokio::time::timeout(STALL_TIMEOUT, body.next()).await?.transpose().map_err(io::Error::other)?;
        Ok(piece.map(|piece| (piece, body)))
    };
    stream::try_unfold(body.into_data_stream(), next).boxed()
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
    _: Member,
    Owned { job, .. }: Owned,
    Query(At { path }): Query<At>,
    Query(InOp { op }): Query<InOp>,
) -> ApiResult<Response> {
    read(&manager, FileLocation { holder: FileHolder::Job { id: job, op }, path }).await
}

/// Unpack an archive of one file or folder in a job's running container
#[utoipa::path(
    post, path = "/jobs/{job}/files", params(At, InOp, WriteOptions),
    request_body(content = String, content_type = "application/x-tar"), responses((status = 200, body = WriteReply))
)]
pub(crate) async fn write_job(
    State(manager): Shared,
    _: Member,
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
    Member(caller): Member,
    Path(name): Path<String>,
    Query(At { path }): Query<At>,
    Query(whose): Query<Whose>,
) -> ApiResult<Response> {
    let holder = FileHolder::Volume { name, owner: Some(whose.of_volume(&caller)?.into()) };
    read(&manager, FileLocation { holder, path }).await
}

/// Unpack an archive of one file or folder in a kept volume
#[utoipa::path(
    post, path = "/volumes/{volume}/files", params(At, Whose, WriteOptions),
    request_body(content = String, content_type = "application/x-tar"), responses((status = 200, body = WriteReply))
)]
pub(crate) async fn write_volume(
    State(manager): Shared,
    Member(caller): Member,
    Path(name): Path<String>,
    Query(At { path }): Query<At>,
    Query(whose): Query<Whose>,
    Query(options): Query<WriteOptions>,
    body: Body,
) -> ApiResult<Json<WriteReply>> {
    let holder = FileHolder::Volume { name, owner: Some(whose.of_volume(&caller)?.into()) };
    write(&manager, FileLocation { holder, path }, options, body).await
}
