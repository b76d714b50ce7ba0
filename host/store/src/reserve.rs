//! A file that holds a little of the disk in reserve, so that a full disk can still be dealt with.
//!
//! Recording a stop or a prune takes space, and so does opening the database. Those draw on the reserve. Starting new
//! work never does, or the reserve would be gone before anyone needed it.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::Home;

const RESERVE_BYTES: u64 = 8 << 20;
/// How much of the reserve is given up at a time.
/// It goes in steps, since whatever filled the disk may take each at once.
const STEP_BYTES: u64 = 1 << 20;
/// The room that it takes to open the database and record a job's end.
const ROOM_BYTES: u64 = 512 << 10;
/// With less free space than this, the reserve is not filled again.
const MIN_FREE_TO_REFILL: u64 = 3 * RESERVE_BYTES;

fn allocate(file: &File, bytes: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::empty(), 0, bytes)?)
}

impl Home {
    fn reserve(&self) -> PathBuf {
        self.path().join("reserve")
    }

    /// Whether the disk is full.
    /// It tries an allocation, since the disk's own figures leave out quotas and what only root may use.
    pub(crate) fn is_disk_full(&self) -> bool {
        let allocated = tempfile::tempfile_in(self.path()).and_then(|file| allocate(&file, ROOM_BYTES));
        allocated.is_err_and(|cause| matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
    }

    /// Gives up as much of the reserve as it takes for the database to be written. `false` if all of it is not enough.
    pub fn draw_on_reserve(&self) -> bool {
        while self.is_disk_full() {
            if !self.shrink_reserve().unwrap_or(false) {
                return false;
            }
        }
        true
    }

    /// Gives up one step of the reserve. Returns `false` if nothing was left of it.
    fn shrink_reserve(&self) -> io::Result<bool> {
        let file = OpenOptions::new().write(true).open(self.reserve())?;
        let length = file.metadata()?.len();
        file.set_len(length.saturating_sub(STEP_BYTES))?;
        Ok(length > 0)
    }

    /// Makes the reserve whole, if the disk can spare that. A node works without one, so a failure is only passed over.
    pub fn refill_reserve(&self) {
        let is_whole = self.reserve().metadata().is_ok_and(|file| file.blocks() * 512 >= RESERVE_BYTES);
        let free_bytes = || statvfs(self.path()).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        if is_whole || free_bytes() < MIN_FREE_TO_REFILL {
            return;
        }
        let opened = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(self.reserve());
        opened.and_then(|file| allocate(&file, RESERVE_BYTES)).ok();
    }
}
