//! What owners keep on the node: volumes, warm caches and outputs.

use axum::Json;
use axum::extract::{Path, State};
use berth_client::replies::RemovedOutputs;
use berth_data::{ListedOutput, ListedVolume};
use serde::Deserialize;
use tokio::task::block_in_place;
use utoipa::IntoParams;

use crate::Shared;
use crate::auth::{Member, Owned};
use crate::error::{ApiError, ApiResult};
use crate::query::Query;
use crate::session::Caller;

#[derive(Deserialize, IntoParams)]
pub(crate) struct Whose {
    /// `operator`, a user or an address. Only an admin may name another than themselves
    owner: Option<String>,
}

#[derive(Deserialize, IntoParams)]
pub(crate) struct Named {
    /// Only the volume of this name, which is the caller's unless `owner` is given, as it was last measured
    name: Option<String>,
}

impl Whose {
    /// The owner of a list. `None` is everyone.
    fn of_list<'a>(&'a self, caller: &'a Caller) -> ApiResult<Option<&'a str>> {
        match (self.owner.as_deref(), caller.confined_to()) {
            (Some(named), Some(own)) if named != own => Err(ApiError::only_for_admins("another owner's data")),
            (named, own) => Ok(named.or(own)),
        }
    }

    /// The owner of one volume, who is the caller unless another is named.
    pub fn of_volume<'a>(&'a self, caller: &'a Caller) -> ApiResult<&'a str> {
        Ok(self.of_list(caller)?.unwrap_or(caller.name()))
    }
}

/// The kept volumes and the warm caches, with their sizes
#[utoipa::path(get, path = "/volumes", params(Whose, Named), responses((status = 200, body = Vec<ListedVolume>)))]
pub(crate) async fn volumes(
    State(manager): Shared,
    Member(caller): Member,
    Query(whose): Query<Whose>,
    Query(Named { name }): Query<Named>,
) -> ApiResult<Json<Vec<ListedVolume>>> {
    let store = &manager.node().store;
    if let Some(name) = name {
        let volumes = store.kept_volumes(Some(whose.of_volume(&caller)?))?;
        return Ok(Json(volumes.into_iter().filter(|volume| volume.name == name).map(ListedVolume::from).collect()));
    }
    Ok(Json(berth_data::list_volumes(store, whose.of_list(&caller)?).await?))
}

/// Remove a volume that no job has, with its files
#[utoipa::path(delete, path = "/volumes/{volume}", params(Whose), responses((status = 200, body = ListedVolume)))]
pub(crate) async fn remove_volume(
    State(manager): Shared,
    Member(caller): Member,
    Path(name): Path<String>,
    Query(whose): Query<Whose>,
) -> ApiResult<Json<ListedVolume>> {
    let store = &manager.node().store;
    let volume = berth_data::show_volume(store, whose.of_volume(&caller)?, &name)?;
    berth_data::remove_volume(store, &volume.owner, &name).await?;
    Ok(Json(volume))
}

/// The outputs that the node has the only copy of
#[utoipa::path(get, path = "/outputs", params(Whose), responses((status = 200, body = Vec<ListedOutput>)))]
pub(crate) async fn outputs(
    State(manager): Shared,
    Member(caller): Member,
    Query(whose): Query<Whose>,
) -> ApiResult<Json<Vec<ListedOutput>>> {
    let owner = whose.of_list(&caller)?;
    Ok(Json(block_in_place(|| berth_data::list_outputs(&manager.node().store, owner))?))
}

/// Remove the files of an ended job's outputs
#[utoipa::path(delete, path = "/jobs/{job}/outputs", responses((status = 200, body = RemovedOutputs)))]
pub(crate) async fn remove_outputs(
    State(manager): Shared,
    _: Member,
    Owned { job, .. }: Owned,
) -> ApiResult<Json<RemovedOutputs>> {
    let freed_bytes = berth_data::remove_outputs_of(&manager.node().store, &job).await?;
    Ok(Json(RemovedOutputs { id: job, freed_bytes }))
}
