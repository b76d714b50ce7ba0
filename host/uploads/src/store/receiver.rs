//! Takes a manifest, and then the blobs of it that a store lacks.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use berth_data::Room;
use berth_files::{Entry, EntryKind, read_archive};
use berth_job::{Code, Diagnostic};

use super::slots::{Reservation, Slot};
use super::{Allowance, OwnerStore};
use crate::blob::PIECE_BYTES;
use crate::manifest::{self, MAX_MANIFEST_BYTES};
use crate::{Blob, Digest, Result, diagnostic_of};

/// Up to this many blobs are each synced by themselves. For more, it is faster to sync the whole disk once.
const MAX_SINGLY_SYNCED: usize = 64;

/// A store's answer to a manifest.
pub struct Offered {
    pub id: Digest,
    /// The blobs that are still to be sent.
    pub missing: Vec<Blob>,
}

/// One transfer of blobs into a store. Those that have come stay there, even if it breaks off.
pub struct Receiver {
    store: OwnerStore,
    room: Room,
    slot: Slot,
    /// The size of each blob that is still to come.
    wanted: HashMap<Digest, u64>,
    syncs_each: bool,
    /// The time that all of its blobs get as their last use.
    began: SystemTime,
}

fn broke_off(cause: io::Error) -> Diagnostic {
    cause.downcast().unwrap_or_else(|cause: io::Error| {
        Diagnostic::invalid(format!("cannot read the upload: {cause}"), "send it again")
    })
}

/// Writes `content` to a file. Room is made only for bytes that have come, since a sender can claim any size.
fn write_file(path: &Path, mut content: impl Read, room: &Room) -> Result<File> {
    let mut file = File::create(path).map_err(diagnostic_of)?;
    let mut piece = Vec::with_capacity(PIECE_BYTES);
    while (&mut content).take(PIECE_BYTES as u64).read_to_end(&mut piece).map_err(broke_off)? > 0 {
        room.check(piece.len() as u64).and_then(|()| file.write_all(&piece)).map_err(diagnostic_of)?;
        piece.clear();
    }
    Ok(file)
}

fn reservation_for(upload: Digest, blobs: &[Blob]) -> Reservation {
    let bytes = blobs.iter().map(Blob::counted_bytes).fold(0, u64::saturating_add);
    Reservation { upload, bytes, blobs: blobs.len() as u64 }
}

impl OwnerStore {
    /// Stores a manifest, unless there would be no room for what it lists. Blocks.
    pub fn offer(&self, manifest: impl Read, allowance: &Allowance) -> Result<Offered> {
        let slot = self.take_slot()?;
        let file = write_file(&slot.partial, manifest.take(MAX_MANIFEST_BYTES + 1), &allowance.room)?;
        let reopen = || File::open(&slot.partial).map_err(diagnostic_of);
        let own = Blob::of(reopen()?).map_err(diagnostic_of)?;
        let contents = match own.size {
            ..=MAX_MANIFEST_BYTES => manifest::check(BufReader::new(reopen()?)),
            _ => Err(io::Error::other("it is larger than 64 MiB")),
        };
        let refusal = |cause| Diagnostic::invalid(format!("the manifest is not valid: {cause}"), "see docs/uploads.md");
        let contents = contents.map_err(refusal)?;
        if contents.counted_bytes > allowance.limit {
            return Err(allowance.refusal("the upload has", contents.counted_bytes));
        }
        let all = Vec::from_iter(contents.blobs.into_iter().chain([own]));
        let _lock = self.lock().map_err(diagnostic_of)?;
        let mut missing = self.touch(all.iter().copied()).map_err(diagnostic_of)?;
        self.make_fit(reservation_for(own.sha256, &missing), &all, allowance)?;
        if missing.pop_if(|last| *last == own).is_some() {
            let stored = file.sync_data().and_then(|()| fs::rename(&slot.partial, self.path_of(own.sha256)));
            stored.and_then(|()| File::open(self.blobs())?.sync_all()).map_err(diagnostic_of)?;
        }
        Ok(Offered { id: own.sha256, missing })
    }

    /// Begins to take the blobs of an upload that has been offered. Blocks.
    pub fn receiver(&self, id: Digest, allowance: &Allowance) -> Result<Receiver> {
        let (own, contents) = self.open_manifest(id)?;
        // Any blob may be shaped like a manifest, so this one may never have been offered.
        if contents.counted_bytes > allowance.limit {
            return Err(allowance.refusal("the upload has", contents.counted_bytes));
        }
        let all = Vec::from_iter(contents.blobs.into_iter().chain([own]));
        let mut slot = self.take_slot()?;
        let _lock = self.lock().map_err(diagnostic_of)?;
        let missing = self.touch(all.iter().copied()).map_err(diagnostic_of)?;
        let reservation = reservation_for(id, &missing);
        self.make_fit(reservation, &all, allowance)?;
        slot.reserve(reservation).map_err(diagnostic_of)?;
        Ok(Receiver {
            store: self.clone(),
            room: allowance.room.clone(),
            slot,
            syncs_each: missing.len() <= MAX_SINGLY_SYNCED,
            wanted: missing.into_iter().map(|blob| (blob.sha256, blob.size)).collect(),
            began: SystemTime::now(),
        })
    }
}

impl Receiver {
    /// Stores a blob. One that is not wanted is left unread, since another transfer may have brought it. Blocks.
    pub fn add(&mut self, sha256: Digest, content: impl Read) -> Result<()> {
        let Some(size) = self.wanted.remove(&sha256) else { return Ok(()) };
        let mismatch = || {
            let error = Diagnostic::new(Code::Invalid, format!("the content of {sha256} does not have that digest"));
            io::Error::other(error.with_help("send it again"))
        };
        let file = write_file(&self.slot.partial, Blob { sha256, size }.verify(content, mismatch), &self.room)?;
        file.set_modified(self.began).map_err(diagnostic_of)?;
        if self.syncs_each {
            file.sync_data().map_err(diagnostic_of)?;
        }
        fs::rename(&self.slot.partial, self.store.path_of(sha256)).map_err(diagnostic_of)
    }

    /// Stores the files of a tar archive, each of which is named by its digest. Blocks.
    pub fn add_archive(&mut self, archive: impl Read) -> Result<()> {
        // The reader keeps only the text of a sink's error.
        let mut refusal = None;
        let read = read_archive(archive, &mut |Entry { path, kind, .. }: Entry<'_>| {
            let EntryKind::File { content, .. } = kind else { return Ok(()) };
            refusal = path.parse().and_then(|sha256| self.add(sha256, content)).err();
            refusal.as_ref().map_or(Ok(()), |_| Err(ErrorKind::InvalidData.into()))
        });
        refusal.map_or_else(|| read.map(drop).map_err(broke_off), Err)
    }

    /// Puts what has come on the disk, and gives the number of blobs that are still missing. Blocks.
    pub fn finish(self) -> Result<usize> {
        let folder = File::open(self.store.blobs()).map_err(diagnostic_of)?;
        let synced = if self.syncs_each { folder.sync_all() } else { sync_disk(&folder) };
        synced.map(|()| self.wanted.len()).map_err(diagnostic_of)
    }
}

#[cfg(target_os = "linux")]
fn sync_disk(folder: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(folder)?)
}

#[cfg(not(target_os = "linux"))]
fn sync_disk(folder: &File) -> io::Result<()> {
    rustix::fs::sync();
    folder.sync_all()
}
