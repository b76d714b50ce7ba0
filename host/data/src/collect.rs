//! Copies an output from its ended container to the node.
//!
//! Invariant: the files are on the disk before the output counts as collected, since its container is then removed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};

use berth_engine::{Engine, EngineError};
use berth_files::{FolderWriter, Summary};
use berth_job::output::{OutputState, OutputStatus};
use berth_job::{Code, Diagnostic};
use berth_store::{OutputId, Store};

use crate::outputs::{TOP, remove};
use crate::{Listing, OutputFolder, Result, Room};

pub struct Collector<'a> {
    pub store: &'a Store,
    pub engine: &'a Engine,
    pub room: Room,
    /// The op's first container. `None` if it never started.
    pub container: Option<&'a str>,
}

/// An output's new state, with what its op should be warned of.
pub struct Collected {
    pub output: OutputState,
    pub warnings: Vec<String>,
}

/// What has been written of an archive, and why that is not all.
struct Unpacked {
    listing: Listing,
    summary: io::Result<Summary>,
}

/// Replaces an output's files with an archive's. Blocks.
fn unpack(archive: &mut dyn Read, folder: &OutputFolder, room: &Room, mut listing: Listing) -> io::Result<Unpacked> {
    folder.create()?;
    [folder.listing_file(), folder.file(""), folder.snapshots()].iter().try_for_each(|path| remove(path))?;
    let mut writer = FolderWriter::new(&folder.0, TOP.as_ref())?.listing();
    let summary = berth_files::read_archive(archive, &mut room.guard(&mut writer));
    listing.files = writer.into_list();
    let mut file = BufWriter::new(File::create(folder.listing_file())?);
    serde_json::to_writer(&mut file, &listing)?;
    file.flush()?;
    rustix::fs::syncfs(file.get_ref())?;
    Ok(Unpacked { listing, summary })
}

impl Collector<'_> {
    /// Collects one output. `unfinished` are its files that a killed process had open for writing.
    /// It fails only if the engine cannot be reached, and may then be called again.
    pub async fn collect(
        &self,
        id: &OutputId,
        output: &OutputState,
        unfinished: &BTreeSet<String>,
    ) -> Result<Collected> {
        let mut collected = Collected { output: output.clone(), warnings: Vec::new() };
        collected.output.error = None;
        match self.copy(id, unfinished, &mut collected).await {
            Err(error) if error.code == Code::EngineUnreachable => return Err(error),
            Err(error) if error.code == Code::EngineRefused && !self.engine.answers().await => return Err(error),
            Err(error) => collected.output.fail(error.context("cannot collect it").to_string()),
            Ok(()) => {}
        }
        Ok(collected)
    }

    async fn copy(&self, id: &OutputId, unfinished: &BTreeSet<String>, collected: &mut Collected) -> Result<()> {
        let Collected { output, warnings } = collected;
        output.status = OutputStatus::Missing;
        let Some(container) = self.container else { return Ok(()) };
        let path = self.engine.file_rules(container).await?.absolute(&output.path);
        let Some(located) = self.engine.locate(container, &path).await? else {
            warnings.push(format!("its output {} is missing: nothing was at {path} when it ended", output.path));
            return Ok(());
        };
        if located.path == "/" {
            return Err(Diagnostic::invalid(
                "it is the container's root",
                "write the files in a folder, and name that",
            ));
        }
        let archive = self.engine.download(container, &located.path).await?;
        let folder = OutputFolder::of(self.store.home(), id);
        let room = self.room.clone();
        let listing = Listing { path, files: Vec::new(), unfinished: unfinished.clone() };
        let unpacked = berth_files::consume(archive, move |archive| unpack(archive, &folder, &room, listing));
        let Unpacked { listing, summary } = unpacked.await.map_err(explain)?;
        output.files = listing.files.len() as u64;
        output.size = listing.files.iter().map(|file| file.size).fold(0, u64::saturating_add);
        self.store.save_output(id, output.size, false)?;

        let summary = summary.map_err(explain)?;
        output.digest = Some(listing.digest());
        output.status = if output.has_destination() { OutputStatus::Sending } else { OutputStatus::Kept };
        warnings.extend(summary.warning().map(|warning| format!("of its output {}, {warning}", output.path)));
        if summary.links > 0 && output.has_destination() {
            warnings.push(format!("the symbolic links in its output {} are not published", output.path));
        }
        Ok(())
    }
}

fn explain(cause: io::Error) -> Diagnostic {
    match cause.kind() {
        ErrorKind::ConnectionAborted => {
            EngineError::Unreachable { address: "its socket".into(), cause: cause.to_string(), is_forbidden: false }
                .into()
        }
        ErrorKind::StorageFull => Diagnostic::failed(cause, "write large files to a volume with `keep: true`"),
        _ => Diagnostic::new(Code::Failed, cause),
    }
}
