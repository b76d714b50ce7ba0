//! Counts what one call has stored, and tells the caller.

use parking_lot::Mutex;

/// How far one call has come. Files that the journal has as stored are not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PublishProgress {
    pub files_done: u64,
    pub files_total: u64,
    /// Includes the parts that an earlier call sent.
    pub bytes_done: u64,
    pub bytes_total: u64,
}

pub(crate) struct ProgressCounter<'a> {
    progress: Mutex<PublishProgress>,
    report: &'a (dyn Fn(PublishProgress) + Sync),
}

impl<'a> ProgressCounter<'a> {
    pub fn new(report: &'a (dyn Fn(PublishProgress) + Sync)) -> Self {
        Self { progress: Mutex::default(), report }
    }

    pub fn update(&self, change: impl FnOnce(&mut PublishProgress)) {
        let mut progress = self.progress.lock();
        change(&mut progress);
        (self.report)(*progress);
    }

    pub fn current(&self) -> PublishProgress {
        *self.progress.lock()
    }
}
