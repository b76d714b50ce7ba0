//! The connections that read the database. There are few, since each holds its own copy of the schema and its own cache.

use std::path::Path;

use parking_lot::{Condvar, Mutex};
use rusqlite::{Connection, OpenFlags};

/// How many reads run at once. With two, one long read holds up no other.
const MAX_READERS: usize = 2;
/// Limits a connection's page cache to 256 KiB. The kernel caches the file anyway, and for all processes at once.
pub(crate) const SMALL_CACHE: &str = "PRAGMA cache_size = -256";

pub(crate) struct ReaderPool {
    /// The places that are free, each with its connection if that has been opened.
    free: Mutex<Vec<Option<Connection>>>,
    freed: Condvar,
}

/// One place in the pool. It goes back when this is dropped, so an error or a panic cannot shrink the pool.
struct Place<'a> {
    pool: &'a ReaderPool,
    connection: Option<Connection>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.pool.free.lock().push(self.connection.take());
        self.pool.freed.notify_one();
    }
}

impl ReaderPool {
    pub fn new() -> Self {
        Self { free: Mutex::new(Vec::from_iter((0..MAX_READERS).map(|_| None))), freed: Condvar::new() }
    }

    /// Runs `query` once a connection is free. Blocks. `query` must not read through the pool again.
    pub fn read<T>(&self, path: &Path, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        let mut place = self.take();
        let connection = place.connection.take().map_or_else(|| open(path), Ok)?;
        query(place.connection.insert(connection))
    }

    fn take(&self) -> Place<'_> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| free.is_empty());
        Place { pool: self, connection: free.pop().flatten() }
    }
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.execute_batch(SMALL_CACHE)?;
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::PathBuf;

    use super::*;

    fn database(folder: &Path) -> PathBuf {
        let path = folder.join("db");
        Connection::open(&path).unwrap().execute_batch("CREATE TABLE t AS SELECT 7").unwrap();
        path
    }

    fn seven(connection: &Connection) -> rusqlite::Result<u32> {
        connection.query_one("SELECT * FROM t", [], |row| row.get(0))
    }

    #[test]
    fn many_readers_pass_a_long_read_and_open_no_more_connections() {
        let folder = tempfile::tempdir().unwrap();
        let path = database(folder.path());
        let pool = ReaderPool::new();
        // A temporary table belongs to one connection, so its random number tells the connections apart.
        let identify = |connection: &Connection| {
            connection.execute_batch("CREATE TEMP TABLE IF NOT EXISTS mark AS SELECT random()")?;
            connection.query_one("SELECT * FROM mark", [], |row| row.get::<_, i64>(0))
        };
        let long_read = pool.take();
        let used: BTreeSet<i64> = std::thread::scope(|scope| {
            let readers = [(); 16].map(|()| scope.spawn(|| [(); 50].map(|()| pool.read(&path, identify).unwrap())));
            readers.into_iter().flat_map(|reader| reader.join().unwrap()).collect()
        });
        drop(long_read);
        assert_eq!(used.len(), 1);
    }

    #[test]
    fn a_connection_that_cannot_be_opened_keeps_its_place() {
        let folder = tempfile::tempdir().unwrap();
        let pool = ReaderPool::new();
        assert!(pool.read(&folder.path().join("missing"), seven).is_err());
        assert_eq!(pool.free.lock().len(), MAX_READERS);
        assert_eq!(pool.read(&database(folder.path()), seven).unwrap(), 7);
    }
}
