//! Counts the bytes of an upload, for whoever shows them.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// How many bytes have been hashed or sent. Its clones share the count.
#[derive(Clone, Default)]
pub struct UploadProgress(Arc<AtomicU64>);

struct Counted<R> {
    content: R,
    progress: UploadProgress,
}

impl UploadProgress {
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// A reader of `content` that adds to the count.
    pub(crate) fn count<R: Read>(&self, content: R) -> impl Read + use<R> {
        Counted { content, progress: self.clone() }
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.progress.0.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
