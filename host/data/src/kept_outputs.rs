//! Reads, lists and removes the outputs that the node has, whether in their folders or in held containers.

use std::path::Path;
use std::sync::Arc;

use berth_engine::Engine;
use berth_files::WrittenFile;
use berth_job::output::OutputStatus;
use berth_job::{Code, Diagnostic};
use berth_store::{OutputId, Store, StoreError, StoredOutput};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;
use utoipa::ToSchema;

use crate::outputs::remove;
use crate::{ContainerTree, Listing, OutputArchive, OutputFolder, Result, engine_at};

async fn engine_of(store: &Store, job: &str) -> Result<Engine> {
    let record = store.job(job)?.ok_or_else(|| Diagnostic::new(Code::NotFound, "the job has gone"))?;
    engine_at(store, &record.engine).await
}

/// A held output, in its container. `None` if the output is not held, or has gone from its volume.
pub async fn held_tree(engine: &Engine, job: &str, listing: &Listing) -> Result<Option<ContainerTree>> {
    let Some(container) = &listing.container else { return Ok(None) };
    if engine.find_container(container).await?.is_none() {
        let message = "something other than Berth has removed the container that held the output";
        let help = "do not prune the engine's containers while Berth keeps outputs";
        return Err(Diagnostic::new(Code::NotFound, message).with_help(help));
    }
    ContainerTree::find(engine, job, container, &engine.file_rules(container).await?, &listing.path).await
}

/// An archive of the file or folder at `path`, which is empty for the output itself. `None` if nothing is there.
pub async fn archive_of_output(store: &Store, id: &OutputId, path: &Path) -> Result<Option<OutputArchive>> {
    let folder = OutputFolder::of(store.home(), id);
    let Ok(listing) = block_in_place(|| folder.listing()) else { return Ok(None) };
    if listing.container.is_none() {
        return Ok(block_in_place(|| folder.archive(path)).map(|bytes| OutputArchive { bytes, fault: Arc::default() }));
    }
    let engine = engine_of(store, &id.job).await?;
    let Some(output) = held_tree(&engine, &id.job, &listing).await? else { return Ok(None) };
    let Some((tree, within)) = output.descend(path).await? else { return Ok(None) };
    let is_listed = !listing.is_incomplete;
    let below = |file: WrittenFile| {
        Some(WrittenFile { path: Path::new(&file.path).strip_prefix(&within).ok()?.to_str()?.into(), ..file })
    };
    Ok(Some(tree.archive(is_listed.then(|| listing.files.into_iter().filter_map(below).collect()))))
}

/// Records that an output's destination has it. Its copy becomes a spare one, and a container no longer holds it.
/// Gives that container, if it now holds nothing. Blocks.
pub fn note_delivered(store: &Store, id: &OutputId) -> Result<Option<String>> {
    let stored = store.outputs_of_job(&id.job)?;
    if !stored.iter().any(|output| output.id == *id && output.container.is_some()) {
        store.mark_output_published(id).or_else(StoreError::unless_full)?;
        return Ok(None);
    }
    forget(store, id)?;
    Ok(container_of_only(id, &stored))
}

/// The container that holds one of a job's outputs, if it holds none of the others.
fn container_of_only(id: &OutputId, of_job: &[StoredOutput]) -> Option<String> {
    let container = &of_job.iter().find(|output| output.id == *id)?.container;
    let is_shared = of_job.iter().any(|other| other.id != *id && other.container == *container);
    container.clone().filter(|_| !is_shared)
}

/// Removes an output's folder and its record. Blocks.
fn forget(store: &Store, id: &OutputId) -> Result<()> {
    let folder = OutputFolder::of(store.home(), id);
    let removed = remove(&folder.listing_file()).and_then(|()| remove(&folder.0));
    removed
        .map_err(|cause| Diagnostic::new(Code::Storage, format!("cannot remove {}: {cause}", folder.0.display())))?;
    store.home().draw_on_reserve();
    Ok(store.forget_output(id).or_else(StoreError::unless_full)?)
}

/// Removes some of a job's held containers, and with the last of them the job's volumes. A sweep removes the rest.
async fn remove_held(store: &Store, job: &str, containers: &[String]) -> Result<()> {
    if containers.is_empty() {
        return Ok(());
    }
    let engine = engine_of(store, job).await?;
    for container in containers {
        engine.remove_container(container).await?;
    }
    if store.held_containers(Some(job))?.iter().all(|held| containers.contains(held)) {
        for volume in store.journalled_volumes(job)? {
            engine.remove_volume(&volume).await?;
        }
        store.unpin_all(job).or_else(StoreError::unless_full)?;
    }
    Ok(())
}

/// Removes the files of an output of a job that has ended. They go before their record, which a full disk may not take.
pub async fn remove_output(store: &Store, id: &OutputId) -> Result<()> {
    remove_held(store, &id.job, container_of_only(id, &store.outputs_of_job(&id.job)?).as_slice()).await?;
    block_in_place(|| note_removed(store, id))
}

/// Removes an output's folder and its record, and says so in its op's state. Blocks.
fn note_removed(store: &Store, id: &OutputId) -> Result<()> {
    forget(store, id)?;
    let changed = store.change_output(id, |output| {
        output.held = false;
        if output.status == OutputStatus::Kept {
            output.status = OutputStatus::Removed;
        }
    });
    Ok(changed.or_else(StoreError::unless_full)?)
}

/// Removes the files of all of a job's outputs, and gives their size.
pub async fn remove_outputs_of(store: &Store, job: &str) -> Result<u64> {
    if store.is_active(job)? {
        let error = Diagnostic::new(Code::Conflict, format!("job {job} has not ended"));
        return Err(error.with_help("wait for it, or stop it"));
    }
    let outputs = store.outputs_of_job(job)?;
    remove_held(store, job, &store.held_containers(Some(job))?).await?;
    block_in_place(|| outputs.iter().try_for_each(|output| note_removed(store, &output.id)))?;
    Ok(outputs.iter().map(|output| output.bytes).sum())
}

/// An output that the node has the only copy of.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedOutput {
    /// Its job's id.
    pub job: String,
    /// Its op's id.
    pub op: String,
    /// Its path in the container.
    pub path: String,
    /// Its size.
    pub bytes: u64,
}

/// The outputs of one owner, or of all, that the node has the only copy of. Blocks.
pub fn list_outputs(store: &Store, owner: Option<&str>) -> Result<Vec<ListedOutput>> {
    let mut listed = Vec::new();
    for stored in store.kept_outputs(owner)? {
        let Some(op) = store.op(&stored.id.job, stored.id.op)? else { continue };
        let path = op.outputs.get(stored.id.position).map(|output| output.path.clone()).unwrap_or_default();
        listed.push(ListedOutput { job: stored.id.job, op: op.operation_id, path, bytes: stored.bytes });
    }
    Ok(listed)
}
