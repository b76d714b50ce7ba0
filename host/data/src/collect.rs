//! Copies an output from its ended container to the node.
//!
//! Invariants: the files are on the disk before the output counts as collected, since its container is then removed;
//! what an earlier run of the op has left is replaced only by something whole.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};

use berth_engine::{ContainerRecord, Engine, EngineError, Life};
use berth_files::{FolderWriter, Summary};
use berth_job::output::{OutputState, OutputStatus};
use berth_job::state::OpState;
use berth_job::{Code, Diagnostic};
use berth_store::{OutputId, Store, StoreError};
use tokio::task::block_in_place;

use crate::outputs::{TOP, remove};
use crate::room::FreeBytesLimit;
use crate::{Listing, OutputFolder, Result, Room};

/// What the files are called until they take the place of the earlier ones.
const ARRIVING: &str = "arriving";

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

/// Unpacks an archive in an output's folder. Gives what it held, or else why it is not all there. Blocks.
fn unpack(archive: &mut dyn Read, folder: &OutputFolder, room: &Room, mut listing: Listing) -> io::Result<Summary> {
    let arriving = folder.0.join(ARRIVING);
    folder.create()?;
    remove(&arriving)?;
    remove(&folder.snapshots())?;
    let mut writer = FolderWriter::new(&folder.0, ARRIVING.as_ref())?.listing();
    let summary = berth_files::read_archive(room.guard(archive), &mut FreeBytesLimit::new(&mut writer));
    if summary.is_err() && (folder.listing().is_ok() || !arriving.exists()) {
        return remove(&arriving).and(summary);
    }
    listing.files = writer.into_list();
    remove(&folder.listing_file())?;
    remove(&folder.0.join(TOP))?;
    fs::rename(arriving, folder.0.join(TOP))?;
    let mut file = BufWriter::new(File::create(folder.listing_file())?);
    serde_json::to_writer(&mut file, &listing)?;
    file.flush()?;
    rustix::fs::syncfs(file.get_ref())?;
    summary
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
        let path = self.engine.file_rules(container).await?.absolute(path);
        let Some(located) = self.engine.locate(container, &path).await? else {
            // An engine that cannot read the container at all refuses in the same way.
            return self.engine.check_readable(container).await.map(|()| None).map_err(Diagnostic::from);
        };
        if located.path == "/" {
            return Err(Diagnostic::invalid(
                "it is the container's root",
                "write the files in a folder, and name that",
            ));
        }
        self.store.save_output(id, 0, false).or_else(StoreError::unless_full)?;
        let archive = self.engine.download(container, &located.path).await?;
        let folder = OutputFolder::of(self.store.home(), id);
        let room = self.room.clone();
        let listing = Listing { path, files: Vec::new(), unfinished: unfinished.clone() };
        let unpacked = berth_files::consume(archive, move |archive| unpack(archive, &folder, &room, listing));
        unpacked.await.map(Some).map_err(explain)
    }
}

fn explain(cause: io::Error) -> Diagnostic {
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
