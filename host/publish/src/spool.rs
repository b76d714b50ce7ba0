//! Cuts a file that can be read only from its start into parts, each of which is on the disk only while it is sent.
//!
//! Invariant: every byte is hashed, and the file's last one is given out only if the digest is the expected one.

use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::error::{PublishError, PublishErrorKind, Result};
use crate::reader::{FileReader, PIECE_BYTES, changed, off_runtime, split};
use crate::{FileStream, LocalFile};

#[derive(Clone)]
pub(crate) struct Spool(Arc<Mutex<Cursor>>);

/// How far the stream has been read.
struct Cursor {
    stream: Arc<dyn FileStream>,
    size: u64,
    sha256: String,
    input: Option<Box<dyn Read + Send>>,
    offset: u64,
    hash: Sha256,
}

impl Cursor {
    /// Writes the bytes in `range` to `output`. Blocks.
    fn copy(&mut self, range: Range<u64>, output: &mut dyn Write) -> io::Result<()> {
        // After an error the reader is gone, so the next call begins again.
        let mut input = self.input.take().filter(|_| self.offset <= range.start).unwrap_or_else(|| {
            self.offset = 0;
            self.hash = Sha256::new();
            self.stream.open()
        });
        self.read_to(range.start, &mut input, &mut io::sink())?;
        self.read_to(range.end, &mut input, output)?;
        let is_whole = || hex::encode(self.hash.clone().finalize()) == self.sha256;
        if range.end == self.size && (input.read(&mut [0])? > 0 || !is_whole()) {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.input = Some(input);
        Ok(())
    }

    fn read_to(&mut self, end: u64, input: &mut dyn Read, output: &mut dyn Write) -> io::Result<()> {
        let mut bytes = Vec::new();
        for piece in split(self.offset..end, PIECE_BYTES) {
            bytes.resize(usize::try_from(piece.end - piece.start).map_err(io::Error::other)?, 0);
            input.read_exact(&mut bytes)?;
            self.hash.update(&bytes);
            output.write_all(&bytes)?;
        }
        self.offset = end;
        Ok(())
    }
}

fn unreadable(cause: io::Error) -> PublishError {
    let (kind, help) = match cause.kind() {
        ErrorKind::UnexpectedEof => return changed(),
        ErrorKind::NotFound => {
            let help = "let no later op or job remove it before it is published";
            return PublishError::new(PublishErrorKind::BadFile, "the file has gone since its digest was taken", help);
        }
        ErrorKind::ConnectionAborted => (PublishErrorKind::Unavailable, "check that the engine runs"),
        ErrorKind::StorageFull => (PublishErrorKind::Disk, "free some of the node's disk"),
        _ => (PublishErrorKind::BadFile, "check that nothing has moved it"),
    };
    PublishError::new(kind, format!("cannot read a part of it from its container: {cause}"), help)
}

impl Spool {
    pub fn new(stream: Arc<dyn FileStream>, file: &LocalFile) -> Self {
        let sha256 = file.sha256.clone();
        let cursor = Cursor { stream, size: file.size, sha256, input: None, offset: 0, hash: Sha256::new() };
        Self(Arc::new(Mutex::new(cursor)))
    }

    /// A reader of a copy of the bytes in `range`. It is quickest to ask for ranges in their order.
    pub async fn copy(&self, range: Range<u64>) -> Result<FileReader> {
        let cursor = self.0.clone();
        let copying = off_runtime(move || {
            let mut cursor = cursor.lock();
            let mut output = BufWriter::new(cursor.stream.temporary_file(range.end - range.start)?);
            cursor.copy(range.clone(), &mut output)?;
            FileReader::of_range(output.into_inner().map_err(io::IntoInnerError::into_error)?, range.start)
        });
        copying.await.map_err(unreadable)
    }

    /// Reads what is left of the file, and fails unless it has the expected digest.
    pub async fn verify(&self) -> Result<()> {
        let cursor = self.0.clone();
        let reading = off_runtime(move || {
            let mut cursor = cursor.lock();
            let end = cursor.size;
            cursor.copy(end..end, &mut io::sink())
        });
        reading.await.map_err(unreadable)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use berth_sandbox::publisher::Part;
    use futures_util::TryStreamExt;

    use super::*;
    use crate::FileSource;

    struct Text(&'static str, AtomicUsize);

    impl FileStream for Text {
        fn open(&self) -> Box<dyn Read + Send> {
            self.1.fetch_add(1, Ordering::SeqCst);
            Box::new(self.0.as_bytes())
        }

        fn temporary_file(&self, _: u64) -> io::Result<File> {
            tempfile::tempfile()
        }
    }

    /// A spool that expects the ten digits, and finds `text`.
    fn spool_of(text: &'static str) -> (Spool, Arc<Text>) {
        let stream = Arc::new(Text(text, AtomicUsize::new(0)));
        let sha256 = hex::encode(Sha256::digest("0123456789"));
        let file = LocalFile { source: FileSource::Stream(stream.clone()), path: "a".into(), size: 10, sha256 };
        (Spool::new(stream.clone(), &file), stream)
    }

    async fn part(spool: &Spool, offset: u64, length: u64) -> Result<Vec<u8>> {
        let reader = spool.copy(offset..offset + length).await?;
        let body = reader.body(&Part { number: 1, offset, length, checksum: Vec::new() });
        Ok(body.pieces.try_collect::<Vec<_>>().await.unwrap().concat())
    }

    #[tokio::test]
    async fn parts_in_their_order_take_one_pass_and_an_earlier_one_takes_another() {
        let (spool, stream) = spool_of("0123456789");
        assert_eq!([part(&spool, 2, 3).await.unwrap(), part(&spool, 7, 3).await.unwrap()], [b"234", b"789"]);
        spool.verify().await.unwrap();
        assert_eq!(stream.1.load(Ordering::SeqCst), 1);
        assert_eq!(part(&spool, 0, 2).await.unwrap(), b"01");
        assert_eq!(stream.1.load(Ordering::SeqCst), 2);
    }

    #[tokio::test]
    async fn a_file_that_has_changed_gives_no_last_part_and_is_not_verified() {
        for text in ["x123456789", "012345678", "0123456789x"] {
            assert!(part(&spool_of(text).0, 7, 3).await.unwrap_err().message.contains("changed"), "{text}");
            assert!(spool_of(text).0.verify().await.is_err(), "{text}");
        }
    }
}
