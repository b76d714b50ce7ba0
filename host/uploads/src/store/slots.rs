//! The transfers that are under way into one store. Each holds the lock of a file that says what it brings.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use berth_job::{Code, Diagnostic};
use serde::{Deserialize, Serialize};

use super::OwnerStore;
use crate::{Digest, Result, diagnostic_of};

const MAX_TRANSFERS: u8 = 8;

/// What a transfer is about to add.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Reservation {
    pub upload: Digest,
    pub bytes: u64,
    pub blobs: u64,
}

pub(super) struct Slot {
    lock: File,
    /// Where a blob is until it is whole.
    pub partial: PathBuf,
}

impl Slot {
    /// Says what the transfer brings. The caller has the store's lock.
    pub fn reserve(&mut self, reservation: Reservation) -> io::Result<()> {
        self.lock.write_all(&serde_json::to_vec(&reservation)?)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        fs::remove_file(&self.partial).ok();
    }
}

impl OwnerStore {
    fn slot_file(&self, number: u8) -> PathBuf {
        self.folder.join(format!("transfer-{number}"))
    }

    fn slot(&self, number: u8, lock: File) -> Slot {
        Slot { lock, partial: self.slot_file(number).with_extension("partial") }
    }

    pub(super) fn take_slot(&self) -> Result<Slot> {
        let _lock = self.create().and_then(|()| self.lock()).map_err(diagnostic_of)?;
        for number in 0..MAX_TRANSFERS {
            let file = File::options().append(true).create(true).open(self.slot_file(number)).map_err(diagnostic_of)?;
            if file.try_lock().is_ok() {
                return file.set_len(0).map(|()| self.slot(number, file)).map_err(diagnostic_of);
            }
        }
        let message = format!("this owner has {MAX_TRANSFERS} uploads under way");
        Err(Diagnostic::new(Code::Busy, message).with_help("try again when one has ended"))
    }

    /// What the live transfers bring. It also removes what dead ones have left. The caller has the store's lock.
    pub(super) fn reservations(&self) -> Vec<Reservation> {
        let read = |number| {
            let mut file = File::open(self.slot_file(number)).ok()?;
            if file.try_lock().is_ok() {
                drop(self.slot(number, file));
                return None;
            }
            let mut text = Vec::new();
            file.read_to_end(&mut text).ok()?;
            serde_json::from_slice(&text).ok()
        };
        (0..MAX_TRANSFERS).filter_map(read).collect()
    }
}
