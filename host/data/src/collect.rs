//! Copies an output from its ended container to the node.
//!
//! Invariant: the files are on the disk before the output counts as collected, since its container is then removed.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use berth_engine::{ContainerRecord, Engine, EngineError, Kind, Life};
use berth_files::Summary;
use berth_job::output::{OutputState, OutputStatus};
use berth_job::state::OpState;
use berth_job::{Code, Diagnostic, quote};
use berth_store::{OutputId, Store, StoreError};
use tokio::task::block_in_place;

use crate::unpack::Unpacker;
use crate::{InnerMounts, Listing, OutputFolder, Result, Room};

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
    /// Whether it has failed for lack of space.
    pub lacks_room: bool,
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
        if let Ok(listing) = block_in_place(|| folder.listing()) {
            output.files = listing.files.len() as u64;
            output.size = listing.files.iter().map(|file| file.size).fold(0, u64::saturating_add);
            output.digest = copied.is_ok().then(|| listing.digest());
            output.status = if output.has_destination() { OutputStatus::Sending } else { OutputStatus::Kept };
            self.store.save_output(id, output.size, false).or_else(StoreError::unless_full)?;
        } else {
            self.store.forget_output(id).or_else(StoreError::unless_full)?;
        }
        let warnings = self.warnings(&output, copied.as_ref().ok());
        let lacks_room = copied.as_ref().is_err_and(|error| error.code == Code::DiskFull);
        if let Err(error) = copied {
            output.fail(error.context("cannot collect it").to_string());
        }
        Ok(Collected { output, warnings, lacks_room })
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
        let Some(located) = self.engine.locate(container, &path).await? else {
            // An engine that cannot read the container at all refuses in the same way.
            self.engine.check_readable(container).await?;
            return if rules.mounts().iter().any(|mount| mount.path == path) {
                Err(mounted_file(&path))
            } else {
                Ok(None)
            };
        };
        if located.path == "/" {
            return Err(Diagnostic::invalid(
                "it is the container's root",
                "write the files in a folder, and name that",
            ));
        }
        let mounts = InnerMounts::of(&rules, &located.path);
        // Podman's archive of an ended container stops at each mount, and Docker's goes on into it.
        let is_split = self.engine.kind() == Kind::Podman;
        let mut parts = vec![String::new()];
        let mut unreadable = Vec::new();
        for mount in mounts.included().filter(|_| is_split) {
            let found = self.engine.locate(container, &format!("{}/{mount}", located.path)).await?;
            if found.is_some() { &mut parts } else { &mut unreadable }.push(mount.to_owned());
        }
        self.store.save_output(id, 0, false).or_else(StoreError::unless_full)?;
        let unpacker = Unpacker {
            engine: self.engine.clone(),
            container: container.into(),
            root: located.path,
            mounts,
            is_split,
            folder: OutputFolder::of(self.store.home(), id),
            room: self.room.clone(),
        };
        let listing = Listing { path, files: Vec::new(), unfinished: unfinished.clone() };
        let unpacked = tokio::task::spawn_blocking(move || unpacker.unpack(&parts, listing)).await;
        let mut summary = unpacked.map_err(|bug| Diagnostic::new(Code::Internal, bug))?.map_err(explain)?;
        summary.left_out += unreadable.len() as u64;
        summary.reasons.extend(unreadable.iter().map(|path| mounted_file(path).message));
        Ok(Some(summary))
    }
}

fn mounted_file(path: &str) -> Diagnostic {
    let message =
        format!("{} is a single mounted file, which this engine cannot read once its container has ended", quote(path));
    Diagnostic::failed(message, "upload its folder, or have the job copy it")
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
        ErrorKind::StorageFull => {
            Diagnostic::new(Code::DiskFull, cause).with_help("write large files to a volume with `keep: true`")
        }
        _ => Diagnostic::new(Code::Failed, cause),
    }
}
