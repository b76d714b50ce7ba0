//! An op's log file: a sequence of chunks, each holding entries of one stream that arrived together.
//!
//! A chunk is a header (stream: 1 byte, Unix nanoseconds: 8, attempt: 4, container: 4, length: 4, little-endian) and
//! then its bytes. A line that a chunk leaves unfinished goes on in the next chunk of that stream and origin, unless
//! that chunk is empty. A reader may follow a writer: half a chunk counts as not there yet.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use berth_job::state::Stream;
use serde::Serialize;
use utoipa::ToSchema;

pub const HEADER_BYTES: u64 = 21;
/// The longest entry. A longer line becomes several entries, so that memory stays flat.
pub const MAX_LINE_BYTES: usize = 1 << 20;
/// The largest chunk that is read.
/// It is far above what the node writes, and keeps a damaged length from claiming all memory.
const MAX_CHUNK_BYTES: u32 = 64 << 20;

/// Who wrote a chunk. With that in the log itself, a crash cannot part the output from the count of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub attempt: u32,
    /// The container's ordinal in the journal; 0 is the plugin or the node.
    pub container: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chunk {
    pub origin: Origin,
    pub stream: Stream,
    /// The chunk's time, since the Unix epoch.
    pub time: Duration,
    pub bytes: Vec<u8>,
}

/// An entry as the flow state shows it.
#[derive(Serialize, ToSchema)]
pub struct Entry<'a> {
    /// The text, with its line break if it has one.
    #[schema(value_type = String)]
    pub log: std::borrow::Cow<'a, str>,
    /// The stream that it was written to.
    #[serde(rename = "type")]
    pub stream: Stream,
    /// When the node got it, in RFC 3339.
    pub timestamp: &'a str,
}

impl Chunk {
    /// Whether it only says that its stream's unfinished line will not go on.
    pub fn ends_line(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The chunk's lines. The first may go on from an earlier chunk, and the last may be unfinished.
    pub fn entries(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split_inclusive(|byte| *byte == b'\n')
    }

    pub fn count(&self) -> usize {
        memchr::memchr_iter(b'\n', &self.bytes).count()
            + usize::from(self.bytes.last().is_some_and(|last| *last != b'\n'))
    }

    /// The chunk's time in RFC 3339.
    pub fn timestamp(&self) -> String {
        humantime::format_rfc3339_nanos(SystemTime::UNIX_EPOCH + self.time).to_string()
    }
}

pub struct LogWriter(BufWriter<File>);

impl LogWriter {
    pub fn append_to(path: &Path) -> io::Result<Self> {
        Ok(Self(BufWriter::with_capacity(
            64 << 10,
            OpenOptions::new().append(true).create(true).mode(0o600).open(path)?,
        )))
    }

    pub fn write(&mut self, origin: Origin, stream: Stream, time: Duration, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(&[stream.code()])?;
        self.0.write_all(&u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).to_le_bytes())?;
        self.0.write_all([origin.attempt, origin.container].map(u32::to_le_bytes).as_flattened())?;
        self.0.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
        self.0.write_all(bytes)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub struct LogReader {
    file: BufReader<File>,
    offset: u64,
}

impl LogReader {
    /// Opens an op's log at `offset`. `None` if the op has written nothing yet.
    pub fn open(path: &Path, offset: u64) -> io::Result<Option<Self>> {
        match File::open(path) {
            Ok(mut file) => {
                file.seek(SeekFrom::Start(offset)).map(|_| Some(Self { file: BufReader::new(file), offset }))
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    /// Where the next chunk starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        match self.read_chunk() {
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                self.file.seek(SeekFrom::Start(self.offset)).map(|_| None)
            }
            other => other.map(Some),
        }
    }

    fn read_chunk(&mut self) -> io::Result<Chunk> {
        let mut code = [0; 1];
        let mut time = [0; 8];
        let mut attempt = [0; 4];
        let mut container = [0; 4];
        let mut length = [0; 4];
        [&mut code[..], &mut time, &mut attempt, &mut container, &mut length]
            .into_iter()
            .try_for_each(|field| self.file.read_exact(field))?;
        let length = u32::from_le_bytes(length);
        let stream = Stream::from_code(u8::from_le_bytes(code)).filter(|_| length <= MAX_CHUNK_BYTES);
        let damaged = || io::Error::new(ErrorKind::InvalidData, format!("the log is damaged at byte {}", self.offset));
        let stream = stream.ok_or_else(damaged)?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact(&mut bytes)?;
        self.offset += HEADER_BYTES + u64::from(length);
        let origin = Origin { attempt: u32::from_le_bytes(attempt), container: u32::from_le_bytes(container) };
        Ok(Chunk { origin, stream, time: Duration::from_nanos(u64::from_le_bytes(time)), bytes })
    }
}

/// A place in one op's log. It holds the file open only while there is more to read.
pub struct Cursor {
    path: PathBuf,
    offset: u64,
    reader: Option<LogReader>,
}

impl Cursor {
    pub fn new(path: PathBuf, offset: u64) -> Self {
        Self { path, offset, reader: None }
    }

    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        let reader = self.reader.take().map_or_else(|| LogReader::open(&self.path, self.offset), |it| Ok(Some(it)))?;
        let Some(mut reader) = reader else { return Ok(None) };
        let chunk = reader.next_chunk()?;
        self.offset = reader.offset();
        self.reader = chunk.is_some().then_some(reader);
        Ok(chunk)
    }
}

/// Several ops' logs, in the order in which their chunks were written.
pub struct Merged(Vec<(usize, Cursor, Option<Chunk>)>);

impl Merged {
    /// Merges logs, given a cursor in each with its op's position.
    pub fn new(cursors: impl Iterator<Item = (usize, Cursor)>) -> Self {
        Self(cursors.map(|(op, cursor)| (op, cursor, None)).collect())
    }

    /// The time of the next chunk, if there is one now.
    pub fn peek(&mut self) -> io::Result<Option<Duration>> {
        if self.0.iter().all(|(_, _, head)| head.is_none()) {
            self.0.iter_mut().try_for_each(|(_, cursor, head)| cursor.next_chunk().map(|chunk| *head = chunk))?;
        }
        Ok(self.0.iter().filter_map(|(_, _, head)| Some(head.as_ref()?.time)).min())
    }

    /// The op, its chunk, and where in its log the next one starts.
    pub fn next_chunk(&mut self) -> io::Result<Option<(usize, Chunk, u64)>> {
        let earliest = self.peek()?;
        let next = self.0.iter_mut().find(|(_, _, head)| head.as_ref().is_some_and(|it| Some(it.time) == earliest));
        let Some((op, cursor, head)) = next else { return Ok(None) };
        let offset = cursor.offset;
        Ok(std::mem::replace(head, cursor.next_chunk()?).map(|chunk| (*op, chunk, offset)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_follows_byte_by_byte_sees_each_chunk_once() {
        let folder = tempfile::tempdir().unwrap();
        let whole = folder.path().join("whole");
        let growing = folder.path().join("growing");
        let chunks =
            [(Stream::Stdout, &b"a\n\nb\n"[..]), (Stream::Stderr, b"\xffno newline")].map(|(stream, bytes)| Chunk {
                origin: Origin { attempt: 1, container: 2 },
                stream,
                time: Duration::from_nanos(7),
                bytes: bytes.into(),
            });
        let mut writer = LogWriter::append_to(&whole).unwrap();
        chunks.iter().for_each(|chunk| writer.write(chunk.origin, chunk.stream, chunk.time, &chunk.bytes).unwrap());
        writer.flush().unwrap();

        let mut file = File::create(&growing).unwrap();
        let mut reader = LogReader::open(&growing, 0).unwrap().unwrap();
        let mut seen = Vec::new();
        for byte in std::fs::read(whole).unwrap() {
            file.write_all(&[byte]).unwrap();
            seen.extend(reader.next_chunk().unwrap());
        }
        assert_eq!(seen, chunks);
        assert_eq!(seen.iter().map(Chunk::count).collect::<Vec<_>>(), [3, 1]);
    }
}
