//! Finds out which files the container's processes have open for writing, or mapped for it, by reading `/proc`.
//!
//! A read lease would tell more, but a job's `open` waits while one is held, and fails if it has `O_NONBLOCK`. Reading
//! `/proc` disturbs nothing. It does not show other containers, nor a process that has made itself undumpable.
//!
//! Invariant: a file that has changed since the last scan counts as being written, since the scan cannot speak for it.

use crate::buffer::Buffer;
use crate::error::Result;
use crate::linux::{self, CWD, Clock, File, Links, O_DIRECTORY, O_RDONLY, Path, S_IFREG, Stat};

/// With more files than this open for writing, all files count as open.
const MAX_FILES: usize = 16_384;
/// A scan serves for this many times as long as it took, so reading many small files is not mostly scanning.
const REUSE_FACTOR: i64 = 10;
/// Twice the longest tick that a kernel can have.
const MAX_TICK_MILLISECONDS: usize = 20;
/// The bit of a descriptor's link in `/proc` that says that it was opened for writing.
const S_IWUSR: u16 = 0o200;

pub struct Writers {
    /// The device and the inode of each file, in the first `count` places.
    files: [(u64, u64); MAX_FILES],
    count: usize,
    /// Whether there were more than fit.
    is_overfull: bool,
    /// The real time just before the last scan.
    scanned_at: i64,
    /// The monotonic time until which that scan serves.
    fresh_until: i64,
}

/// The file that a line of `/proc/PID/maps` names, if writes to the mapping reach it.
fn written_by_mapping(line: &[u8]) -> Option<&[u8]> {
    let rights = line.split(|byte| *byte == b' ').nth(1)?;
    let path = line.get(line.iter().position(|byte| *byte == b'/')?..)?;
    matches!(rights, [_, b'w', _, b's']).then_some(path)
}

impl Writers {
    pub fn new() -> Self {
        Self { files: [(0, 0); _], count: 0, is_overfull: false, scanned_at: 0, fresh_until: 0 }
    }

    pub fn is_written(&self, file: &Stat) -> bool {
        self.is_overfull || self.has(file) || self.has_changed_since_scan(file)
    }

    fn has(&self, file: &Stat) -> bool {
        self.files.iter().take(self.count).any(|known| *known == (file.device, file.inode))
    }

    /// A time in the future is from before the clock was set back, and so is no recent change.
    fn has_changed_since_scan(&self, file: &Stat) -> bool {
        let changed = file.changed.in_nanoseconds();
        changed > self.scanned_at && changed <= Clock::Real.now()
    }

    /// Scans again, unless the last scan is fresh and came after the file's last change.
    pub fn refresh_for(&mut self, file: &Stat) -> Result {
        let is_stale = Clock::Monotonic.now() >= self.fresh_until;
        if is_stale || self.has_changed_since_scan(file) { self.scan() } else { Ok(()) }
    }

    pub fn scan(&mut self) -> Result {
        let began = Clock::Monotonic.now();
        self.count = 0;
        self.is_overfull = false;
        self.fresh_until = 0;
        self.scanned_at = Clock::Real.now();
        // Files are stamped by the coarse clock. Once that has passed `scanned_at`, each change gets a later time.
        for _ in (0..MAX_TICK_MILLISECONDS).take_while(|_| Clock::RealCoarse.now() <= self.scanned_at) {
            linux::sleep_a_millisecond();
        }
        let processes = CWD.open(&Path::new(b"/proc")?, O_DIRECTORY)?;
        processes.for_each_name(|name| {
            if name.iter().all(u8::is_ascii_digit) {
                // A process may end at any moment, or be closed to this user.
                self.scan_process(&processes, name).ok();
            }
            Ok(())
        })?;
        let ended = Clock::Monotonic.now();
        self.fresh_until = ended + (ended - began) * REUSE_FACTOR;
        Ok(())
    }

    fn scan_process(&mut self, processes: &File, id: &[u8]) -> Result {
        let process = processes.open(&Path::new(id)?, O_DIRECTORY)?;
        let owner = process.stat()?;
        // A container's root lacks the right to trace, so it sees another user's descriptors only as that user.
        linux::with_rights_of(owner.user, owner.group, || self.scan_descriptors(&process).and(self.scan_maps(&process)))
    }

    fn scan_descriptors(&mut self, process: &File) -> Result {
        let descriptors = process.open(&Path::new(b"fd")?, O_DIRECTORY)?;
        descriptors.for_each_name(|name| {
            let link = Path::new(name)?;
            if descriptors.stat_at(&link, Links::NoFollow).is_ok_and(|link| link.mode & S_IWUSR != 0) {
                self.add(descriptors.stat_at(&link, Links::Follow));
            }
            Ok(())
        })
    }

    fn scan_maps(&mut self, process: &File) -> Result {
        let maps = process.open(&Path::new(b"maps")?, O_RDONLY)?;
        let mut chunk = [0; 4096];
        let mut line = Buffer::<8192>::new();
        let mut offset = 0;
        while let count @ 1.. = maps.read_at(&mut chunk, offset)? {
            offset += count as u64;
            for piece in chunk.get(..count).unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
                line.push(piece)?;
                let Some(whole) = line.strip_suffix(b"\n") else { continue };
                // The line has a device and an inode too, but on overlayfs they are not those that `stat` gives.
                if let Some(path) = written_by_mapping(whole) {
                    self.add(Path::new(path).and_then(|path| CWD.stat_at(&path, Links::Follow)));
                }
                line.set_length(0);
            }
        }
        Ok(())
    }

    fn add(&mut self, found: Result<Stat>) {
        // A file with no name, such as a data loader's shared memory, is in no survey.
        let Some(file) = found.ok().filter(|file| file.kind() == S_IFREG && file.links > 0 && !self.has(file)) else {
            return;
        };
        match self.files.get_mut(self.count) {
            Some(place) => {
                *place = (file.device, file.inode);
                self.count += 1;
            }
            None => self.is_overfull = true,
        }
    }
}
