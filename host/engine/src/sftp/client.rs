//! Lists and reads the files of a running container, without disturbing its job.

use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::Instant;

use super::connection::{Answer, Connection, within};
use super::error::SftpError;
use super::protocol::{FETCH, Fields, NO_SUCH_FILE, SURVEY};
use super::records::{FileFacts, Listing, read_record};
use crate::{Engine, Result};

const SURVEY_TIMEOUT: Duration = Duration::from_secs(300);
/// Each byte of a file earns the server this much more time, so that it cannot hold a read open with a trickle. It
/// comes to 100 kB a second.
const TIME_FOR_A_BYTE: Duration = Duration::from_micros(10);

/// The files of one running container, as its user sees them. It holds one process in the container until it is dropped.
///
/// A call may be dropped or may fail, and the next one works all the same, since it then starts a new server. Errors
/// that are not the engine's own are [`crate::EngineError::Unsuitable`], with one of these codes:
///
/// | Code | Meaning |
/// |---|---|
/// | `NotFound`, `Forbidden`, `Failed` | This path is missing, is closed to the user, or cannot be read for another cause |
/// | `Invalid` | It is beyond a limit |
/// | `Conflict` | The container does not run, or cannot run the server |
/// | `Unreachable` | The server ended, stalled or sent nonsense |
/// | `Storage`, `DiskFull` | The caller's writer failed |
pub struct ContainerFiles {
    engine: Engine,
    container: String,
    /// It is taken out during a call, and put back only once the whole reply has been read.
    connection: Option<Connection>,
}

impl ContainerFiles {
    pub async fn open(engine: &Engine, container: &str) -> Result<Self> {
        let (_, connection) = engine.connect_to_sftp(container).await?;
        Ok(Self { engine: engine.clone(), container: container.into(), connection: Some(connection) })
    }

    /// Lists the regular files at or below the absolute path `root`, in the order of their paths. `None` if nothing is
    /// there. More than `max_entries` files are an error.
    ///
    /// `root` may be a link, but no link below it is followed. Names that are not UTF-8 are left out, and so are
    /// folders below `root` that the user may not read.
    pub async fn survey(&mut self, root: &str, max_entries: usize) -> Result<Option<Vec<FileFacts>>> {
        let mut connection = self.take_connection().await?;
        let outcome = connection.survey(root, max_entries).await;
        self.put_back(connection, outcome).map_err(|error| error.during("list", root))
    }

    /// Writes the regular file at the absolute `path` to `out`, and gives the facts that the same open file has
    /// afterwards. A file of more than `max_bytes` is an error, and `out` never gets more than that.
    ///
    /// Unless `open_for_write` is set, `out` got exactly `size` bytes and the file did not change meanwhile.
    pub async fn read(&mut self, path: &str, max_bytes: u64, out: &mut (impl AsyncWrite + Unpin)) -> Result<FileFacts> {
        let mut connection = self.take_connection().await?;
        let outcome = connection.fetch(path, max_bytes, out).await;
        self.put_back(connection, outcome).map_err(|error| error.during("read", path))
    }

    async fn take_connection(&mut self) -> Result<Connection> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => Ok(self.engine.connect_to_sftp(&self.container).await?.1),
        }
    }

    fn put_back<T>(&mut self, connection: Connection, outcome: Result<T, SftpError>) -> Result<T, SftpError> {
        if outcome.as_ref().err().is_none_or(SftpError::leaves_connection_usable) {
            self.connection = Some(connection);
        }
        outcome
    }
}

impl<I: AsyncWrite + Unpin> Connection<I> {
    pub(super) async fn survey(&mut self, root: &str, max_entries: usize) -> Result<Option<Vec<FileFacts>>, SftpError> {
        self.request(SURVEY, root, &[]).await?;
        let mut listing = Listing::new(max_entries);
        let listed = async {
            loop {
                match self.next_answer().await {
                    Ok(Answer::Records(records)) => listing.add(&records)?,
                    Ok(Answer::Data(_)) => return Err(SftpError::Malformed("a file's content in a listing")),
                    Ok(Answer::Done) => return listing.finish().map(Some),
                    Err(SftpError::Status { code: NO_SUCH_FILE, .. }) => return Ok(None),
                    Err(error) => return Err(error),
                }
            }
        };
        within(SURVEY_TIMEOUT, listed).await
    }

    pub(super) async fn fetch(
        &mut self,
        path: &str,
        max_bytes: u64,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> Result<FileFacts, SftpError> {
        self.request(FETCH, path, &max_bytes.to_be_bytes()).await?;
        let mut received = 0_u64;
        // Only waiting for the server uses this up, so a slow writer is not held against it.
        let mut time_left = self.timeout;
        let record = loop {
            let began = Instant::now();
            let bytes = match within(time_left, self.next_answer()).await? {
                Answer::Data(bytes) if !bytes.is_empty() => bytes,
                Answer::Records(record) => break record,
                _ => return Err(SftpError::Malformed("neither a file's content nor its record")),
            };
            received = received.saturating_add(bytes.len() as u64);
            if received > max_bytes {
                return Err(SftpError::Malformed("more of a file than was asked for"));
            }
            let earned = TIME_FOR_A_BYTE.saturating_mul(bytes.len().try_into().unwrap_or(u32::MAX));
            time_left = (time_left.saturating_sub(began.elapsed()) + earned).min(self.timeout);
            out.write_all(&bytes).await.map_err(SftpError::Output)?;
        };
        out.flush().await.map_err(SftpError::Output)?;
        let facts = read_record(&mut Fields(&record))?.filter(|facts| facts.path.is_empty());
        let facts = facts.ok_or(SftpError::Malformed("the record of another file"))?;
        if facts.size > max_bytes {
            return Err(SftpError::TooLarge { size: facts.size, max_bytes });
        }
        Ok(FileFacts { open_for_write: facts.open_for_write || received != facts.size, ..facts })
    }
}
