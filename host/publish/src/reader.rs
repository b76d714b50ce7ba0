//! Reads the parts of a local file, piece by piece and off the async runtime.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use berth_net::{BodyStream, Bytes};
use berth_sandbox::publisher::{Algorithm, Part};
use futures_util::{StreamExt, stream};
use md5::{Digest as _, Md5};
use rustix::fs::{Mode, OFlags};
use sha2::{Digest as _, Sha256};

use crate::error::{PublishError, PublishErrorKind, Result};

/// How much is read at once.
pub(crate) const PIECE_BYTES: u64 = 256 << 10;
/// A file of up to this size is read as it is opened, which spares it two more turns on a blocking thread.
const MAX_HELD_BYTES: u64 = 64 << 10;
/// How much is hashed in one turn on a blocking thread. A dropped call leaves at most that much work running.
const HASH_TURN_BYTES: u64 = 16 << 20;

pub(crate) struct FileReader {
    file: Arc<File>,
    /// Where its bytes begin in the file that is published.
    start: u64,
    size: u64,
    modified: SystemTime,
    /// The whole of a small file.
    content: Option<Bytes>,
}

enum Hasher {
    Md5(Md5),
    Sha256(Sha256),
}

impl Hasher {
    fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::Md5 => Self::Md5(Md5::new()),
            Algorithm::Sha256 => Self::Sha256(Sha256::new()),
        }
    }

    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Md5(hasher) => hasher.update(bytes),
            Self::Sha256(hasher) => hasher.update(bytes),
        }
    }

    fn read(mut self, file: &File, range: Range<u64>) -> io::Result<Self> {
        for piece in split(range, PIECE_BYTES) {
            self.update(&read_piece(file, piece)?);
        }
        Ok(self)
    }

    fn finish(self) -> Vec<u8> {
        match self {
            Self::Md5(hasher) => hasher.finalize().to_vec(),
            Self::Sha256(hasher) => hasher.finalize().to_vec(),
        }
    }
}

impl FileReader {
    /// Opens a whole file, which should have `expected_size`.
    pub async fn open(source: PathBuf, expected_size: u64) -> Result<Self> {
        let opening = off_runtime(move || {
            // Without NONBLOCK, opening a named pipe would wait for a writer.
            let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
            let file = File::from(rustix::fs::open(source, flags, Mode::empty())?);
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let size = metadata.len();
            let content = (size <= MAX_HELD_BYTES).then(|| read_piece(&file, 0..size).map(Bytes::from)).transpose()?;
            Ok(Self { file: Arc::new(file), start: 0, size, modified: metadata.modified()?, content })
        });
        let reader = opening.await.map_err(unreadable)?;
        if reader.size == expected_size { Ok(reader) } else { Err(changed()) }
    }

    /// Takes a copy of the bytes that begin at `start`. Blocks.
    pub fn of_range(file: File, start: u64) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self { file: Arc::new(file), start, size: metadata.len(), modified: metadata.modified()?, content: None })
    }

    fn range_of(&self, part: &Part) -> Range<u64> {
        let offset = part.offset - self.start;
        offset..offset + part.length
    }

    /// Fails if the file has been written to since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        let metadata = self.file.metadata().map_err(unreadable)?;
        let is_same = metadata.len() == self.size && metadata.modified().map_err(unreadable)? == self.modified;
        if is_same { Ok(()) } else { Err(changed()) }
    }

    /// The part's bytes, if it is the whole of a small file.
    fn held(&self, part: &Part) -> Option<Bytes> {
        self.content.clone().filter(|_| part.length == self.size)
    }

    pub async fn checksum(&self, part: &Part, algorithm: Algorithm) -> Result<Vec<u8>> {
        let mut hasher = Hasher::new(algorithm);
        if let Some(bytes) = self.held(part) {
            hasher.update(&bytes);
            return Ok(hasher.finish());
        }
        for turn in split(self.range_of(part), HASH_TURN_BYTES) {
            let file = self.file.clone();
            hasher = off_runtime(move || hasher.read(&file, turn)).await.map_err(unreadable)?;
        }
        Ok(hasher.finish())
    }

    pub fn body(&self, part: &Part) -> BodyStream {
        if let Some(bytes) = self.held(part).filter(|bytes| !bytes.is_empty()) {
            return BodyStream { length: part.length, pieces: stream::iter([Ok(bytes)]).boxed() };
        }
        let file = self.file.clone();
        let pieces = stream::iter(split(self.range_of(part), PIECE_BYTES)).then(move |piece| {
            let file = file.clone();
            off_runtime(move || read_piece(&file, piece).map(Bytes::from))
        });
        BodyStream { length: part.length, pieces: pieces.boxed() }
    }
}

/// Splits `range` into ranges of `length` bytes. The last may be shorter.
pub(crate) fn split(range: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> {
    let count = (range.end - range.start).div_ceil(length);
    (0..count).map(move |index| {
        let start = range.start + index * length;
        start..range.end.min(start + length)
    })
}

fn read_piece(file: &File, piece: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(piece.end - piece.start).map_err(io::Error::other)?];
    file.read_exact_at(&mut bytes, piece.start)?;
    Ok(bytes)
}

pub(crate) async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn unreadable(cause: io::Error) -> PublishError {
    if cause.kind() == io::ErrorKind::UnexpectedEof {
        return changed();
    }
    let message = format!("the node's copy cannot be read: {cause}");
    PublishError::new(PublishErrorKind::BadFile, message, "check the node's disk, and its limit on open files")
}

pub(crate) fn changed() -> PublishError {
    let help = "let nothing write to the file while it is published";
    PublishError::new(PublishErrorKind::BadFile, "the file changed after its digest was taken", help)
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn a_part_is_hashed_and_read_across_pieces() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes = Vec::from_iter((0..=250).cycle().take(700_000));
        std::fs::write(&file, &bytes).unwrap();
        let reader = FileReader::open(file.path().into(), 700_000).await.unwrap();
        let part = Part { number: 2, offset: 7, length: 600_000, checksum: Vec::new() };
        let wanted = &bytes[7..600_007];
        assert_eq!(reader.checksum(&part, Algorithm::Md5).await.unwrap(), Md5::digest(wanted).to_vec());
        assert_eq!(reader.checksum(&part, Algorithm::Sha256).await.unwrap(), Sha256::digest(wanted).to_vec());
        assert!(reader.body(&part).pieces.try_collect::<Vec<_>>().await.unwrap().concat() == wanted);

        reader.check_unchanged().unwrap();
        file.as_file().set_len(10).unwrap();
        assert!(reader.check_unchanged().unwrap_err().message.contains("changed"));
        assert!(reader.checksum(&part, Algorithm::Md5).await.unwrap_err().message.contains("changed"));
    }

    #[tokio::test]
    async fn only_a_regular_file_of_the_stated_size_is_opened() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        std::fs::write(path("file"), "").unwrap();
        std::os::unix::fs::symlink("file", path("link")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, path("pipe"), Mode::RWXU).unwrap();
        assert!(FileReader::open(path("file"), 0).await.is_ok());
        for (name, size) in [("file", 1), ("link", 0), ("pipe", 0), ("missing", 0)] {
            let error = FileReader::open(path(name), size).await.err().unwrap();
            assert_eq!(error.kind, PublishErrorKind::BadFile, "{name}");
        }
    }
}
