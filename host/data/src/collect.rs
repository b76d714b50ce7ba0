//! Copies an output from its ended container to the node. One that cannot be copied is held: it stays in the container.
//!
//! Invariant: the files are on the disk, or the container is on record, before the output counts as collected.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use berth_engine::{ContainerRecord, Engine, EngineError, Life};
use berth_files::Summary;
use berth_job::output::{OutputState, OutputStatus};
use berth_job::state::OpState;
use berth_job::{Code, Diagnostic};
use berth_store::{OutputId, Store, StoreError};
use tokio::task::block_in_place;

use crate::unpack::Unpacker;
use crate::{ContainerTree, Listing, OutputFolder, Result, Room};

/// An op's first container, once the op has ended.
#[derive(Clone, Copy)]
pub enum EndedContainer<'a> {
    NeverStarted,
    /// It ran, and something other than Berth has removed it.
    Removed,
    /// It is there, with this id.
    There(&'a str),
}

pub struct Collector<'a> {
    pub store: &'a Store,
    pub engine: &'a Engine,
    pub room: Room,
    pub container: EndedContainer<'a>,
}

/// An output's new state, with what its op should be warned of.
pub struct Collected {
    pub output: OutputState,
    pub warnings: Vec<String>,
}

impl<'a> EndedContainer<'a> {
    /// `found` is what the engine has under the container's name, and `op` is what the node knows.
    pub fn of(found: Option<&'a ContainerRecord>, op: &OpState) -> Self {
        match found {
            Some(found) if found.life != Life::NeverStarted => Self::There(&found.id),
            None if op.diagnostics.state.is_some() => Self::Removed,
            _ => Self::NeverStarted,
        }
    }
}

impl Collector<'_> {
    /// Collects one output. `unfinished` are its files that were open for writing when the container ended.
    /// It fails only if the engine cannot be reached, and may then be called again.
    pub async fn collect(
        &self,
        id: &OutputId,
        output: &OutputState,
        unfinished: &BTreeSet<String>,
    ) -> Result<Collected> {
        let folder = OutputFolder::of(self.store.home(), id);
        let mut output = OutputState { error: None, ..output.clone() };
        let copied = match self.copy(id, &output.path, unfinished).await {
            Err(error) if error.code == Code::EngineUnreachable => return Err(error),
            Err(error) if error.code == Code::EngineRefused && !self.engine.answers().await => return Err(error),
            copied => copied,
        };
        output.status = OutputStatus::Missing;
        self.store.home().draw_on_reserve();
        output.held = false;
        let mut help =
            format!("its container stays, and `berth cp {}:{}/PART .` fetches a part of it", id.job, output.path);
        if let Ok(listing) = block_in_place(|| folder.listing()) {
            output.held = listing.container.is_some();
            output.files = listing.files.len() as u64;
            output.size = listing.files.iter().map(|file| file.size).fold(0, u64::saturating_add);
            output.digest = copied.is_ok().then(|| listing.digest());
            output.status = if output.has_destination() { OutputStatus::Sending } else { OutputStatus::Kept };
            self.store.save_output(id, output.size, listing.container.as_deref()).or_else(StoreError::unless_full)?;
        } else if let Some(container) = self.recorded_holder(id)?.filter(|_| copied.is_err()) {
            output.held = true;
            help = format!("its container stays, and `docker cp {container:.12}:{} .` fetches it", output.path);
        } else {
            self.store.forget_output(id).or_else(StoreError::unless_full)?;
        }
        let warnings = self.warnings(&output, copied.as_ref().ok());
        if let Err(error) = copied {
            let error = error.context("cannot collect it");
            output.fail(if output.held { error.with_help(help) } else { error }.to_string());
        }
        Ok(Collected { output, warnings })
    }

    /// The container that the database names for an output, which may have had no room even for its listing.
    fn recorded_holder(&self, id: &OutputId) -> Result<Option<String>> {
        let stored = self.store.outputs_of_job(&id.job)?.into_iter().find(|stored| stored.id == *id);
        Ok(stored.and_then(|it| it.container).filter(|_| matches!(self.container, EndedContainer::There(_))))
    }

    fn warnings(&self, output: &OutputState, copied: Option<&Option<Summary>>) -> Vec<String> {
        let path = &output.path;
        match copied {
            Some(None) if output.status != OutputStatus::Missing => {
                vec![format!("nothing was at {path} when it ended, so that output is what an earlier run of it left")]
            }
            Some(None) if matches!(self.container, EndedContainer::There(_)) => {
                vec![format!("an output is missing: nothing was at {path} when it ended")]
            }
            Some(Some(summary)) => {
                let left_out = summary.warning().map(|warning| format!("of its output {path}, {warning}"));
                let has_links = summary.links > 0 && output.has_destination();
                let links = has_links.then(|| format!("the symbolic links in its output {path} are not published"));
                left_out.into_iter().chain(links).collect()
            }
            _ => Vec::new(),
        }
    }

    /// `None` if nothing is at the path.
    async fn copy(&self, id: &OutputId, path: &str, unfinished: &BTreeSet<String>) -> Result<Option<Summary>> {
        let container = match self.container {
            EndedContainer::There(container) => container,
            EndedContainer::NeverStarted => return Ok(None),
            EndedContainer::Removed => {
                let message = "something other than Berth removed its container first";
                return Err(Diagnostic::failed(message, "do not prune the engine's containers while Berth has jobs"));
            }
        };
        let rules = self.engine.file_rules(container).await?;
        let path = rules.absolute(path);
        let Some(tree) = ContainerTree::find(self.engine, &id.job, container, &rules, &path).await? else {
            return Ok(None);
        };
        // The container counts as held until there is a whole copy, since a full disk may take no record later.
        self.store.home().draw_on_reserve();
        self.store.save_output(id, 0, Some(container)).or_else(StoreError::unless_full)?;
        let folder = OutputFolder::of(self.store.home(), id);
        let unpacker = Unpacker { tree, folder, room: self.room.clone() };
        let listing = Listing { path, unfinished: unfinished.clone(), ..Listing::default() };
        let unpacked = tokio::task::spawn_blocking(move || unpacker.unpack(listing)).await;
        unpacked.map_err(|bug| Diagnostic::new(Code::Internal, bug))?.map(Some).map_err(explain)
    }
}

fn explain(cause: io::Error) -> Diagnostic {
    let cause = match cause.downcast::<Diagnostic>() {
        Ok(of_engine) => return of_engine,
        Err(other) => other,
    };
    match cause.kind() {
        ErrorKind::ConnectionAborted => {
            EngineError::Unreachable { address: "its socket".into(), cause: cause.to_string(), is_forbidden: false }
                .into()
        }
        ErrorKind::StorageFull => Diagnostic::new(Code::DiskFull, cause),
        _ => Diagnostic::new(Code::Failed, cause),
    }
}
