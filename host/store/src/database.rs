//! The connections to the SQLite database. One writes, and a small pool reads.
//!
//! Invariants: a read never waits for a write; a write waits for another process's for as long as that takes; no call
//! holds up the async runtime's other tasks.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, Params, Row, Transaction, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::error::classify;
use crate::format::{check_whole, migrate, verify};
use crate::readers::{ReaderPool, SMALL_CACHE};
use crate::{Home, Result, StoreError, create_private_dir};

/// A write that has waited this long for another process says so in the log, and waits on.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Store {
    /// The read connections.
    /// They close before the writer, since only a last connection that can write removes the write-ahead log.
    readers: ReaderPool,
    writer: Mutex<Connection>,
    sharing: Sharing,
    pub(crate) home: Home,
    path: PathBuf,
    node_id: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharing {
    Shared,
    /// One process alone has the database.
    /// SQLite then keeps in memory the index that it otherwise shares through a file.
    Exclusive,
}

impl Store {
    pub fn open(home: &Home) -> Result<Self> {
        let store = blocking(|| Self::connect(home, Sharing::Shared)).map_err(|error| match error {
            // SQLite reports a plain I/O error when it has no room for its shared index.
            StoreError::Database { path, .. } if home.is_disk_full() => StoreError::Full { path },
            other => other,
        })?;
        home.refill_reserve();
        Ok(store)
    }

    /// Opens the database for a command that only looks, even on a full disk. `None` if no job has ever run here.
    pub fn open_existing(home: &Home) -> Result<Option<Self>> {
        let path = home.database();
        if !path.try_exists().map_err(StoreError::io(&path))? {
            return Ok(None);
        }
        match Self::open(home) {
            Err(StoreError::Full { .. }) if home.draw_on_reserve() => Self::open(home).map(Some),
            opened => opened.map(Some),
        }
    }

    /// Opens the database for a short command that frees space.
    /// If there is no space even for opening, other processes must wait for the command's end.
    pub fn open_to_free_space(home: &Home) -> Result<Self> {
        home.draw_on_reserve();
        match Self::open(home) {
            Err(StoreError::Full { .. }) => Self::connect(home, Sharing::Exclusive),
            opened => opened,
        }
    }

    fn connect(home: &Home, sharing: Sharing) -> Result<Self> {
        let path = home.database();
        create_private_dir(home.path()).map_err(StoreError::io(home.path()))?;
        // SQLite does not wait its turn to switch a new file to WAL, so openers queue here.
        let _turn =
            File::open(home.path()).and_then(|dir| dir.lock().map(|()| dir)).map_err(StoreError::io(home.path()))?;
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(StoreError::Io { path, cause }),
            _ => {}
        }
        let failed = |cause| classify(&path, &cause);
        let mut connection = Connection::open(&path).map_err(failed)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
        if sharing == Sharing::Exclusive {
            connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE").map_err(failed)?;
        }
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failed)?;
        verify(&connection, &path)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(failed)?;
        let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON";
        connection.execute_batch(pragmas).map_err(failed)?;
        migrate(&mut connection, home)?;
        connection.execute_batch(SMALL_CACHE).map_err(failed)?;
        let node_id = connection.query_one("SELECT id FROM node", [], |row| row.get(0)).map_err(failed)?;
        Ok(Self {
            writer: Mutex::new(connection),
            readers: ReaderPool::new(),
            sharing,
            home: home.clone(),
            path,
            node_id,
        })
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// The id that labels what this node makes on an engine.
    pub fn node_id(&self) -> &str {
        &self.node_id
    }

    /// Fails unless a change can be stored soon. With `whole`, reads all of the file for damage too.
    pub fn check(&self, whole: bool) -> Result<()> {
        if whole {
            self.read(|db| Ok(check_whole(db, &self.path)))??;
        }
        // The update below changes no page, so it needs no space.
        if self.home.is_disk_full() {
            return Err(StoreError::Full { path: self.path.clone() });
        }
        let stored = self.write_within(BUSY_TIMEOUT, |db| db.execute("UPDATE node SET id = id", []).map(drop))?;
        stored.ok_or_else(|| StoreError::Database {
            path: self.path.clone(),
            cause: "another process has locked it".into(),
        })
    }

    pub(crate) fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let read = || match self.sharing {
            Sharing::Shared => self.readers.read(&self.path, query),
            Sharing::Exclusive => query(&self.writer.lock()),
        };
        blocking(read).map_err(|cause| classify(&self.path, &cause))
    }

    /// Makes a change in a transaction.
    /// It takes the write lock first, so two processes cannot both read and then act on what they read.
    pub(crate) fn write<T>(&self, change: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        blocking(|| self.transact(&self.writer.lock(), change)).map_err(|cause| classify(&self.path, &cause))
    }

    /// Makes a change that is on the disk when this returns.
    /// Other changes outlast this process, but not always a power cut.
    pub(crate) fn write_durably<T>(&self, change: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let write = || {
            let writer = self.writer.lock();
            writer.pragma_update(None, "synchronous", "FULL")?;
            let outcome = self.transact(&writer, change);
            writer.pragma_update(None, "synchronous", "NORMAL").and(outcome)
        };
        blocking(write).map_err(|cause| classify(&self.path, &cause))
    }

    /// Makes a change if the write lock can be had within about `limit`.
    /// Otherwise it changes nothing, and returns `None`.
    pub(crate) fn write_within<T>(
        &self,
        limit: Duration,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        let write = || {
            let Some(writer) = self.writer.try_lock_for(limit) else { return Ok(None) };
            writer.busy_timeout(limit)?;
            let begun = begin(&writer);
            writer.busy_timeout(BUSY_TIMEOUT)?;
            begun?.map(|transaction| commit_after(transaction, change)).transpose()
        };
        blocking(write).map_err(|cause| classify(&self.path, &cause))
    }

    fn transact<T>(
        &self,
        writer: &Connection,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        loop {
            match begin(writer)? {
                Some(transaction) => return commit_after(transaction, change),
                None => tracing::warn!("waiting for another process, which has locked {}", self.path.display()),
            }
        }
    }

    pub(crate) fn change_durably(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.write_durably(|db| db.execute(sql, params))
    }

    pub(crate) fn change(&self, sql: &str, params: impl Params) -> Result<()> {
        self.write(|db| db.prepare_cached(sql)?.execute(params).map(drop))
    }

    /// Makes a change whose statement ends in `RETURNING`, and gives its last row.
    pub(crate) fn change_returning<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.write(|db| db.prepare_cached(sql)?.query_map(params, read)?.last().transpose())
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.read(|db| db.prepare_cached(sql)?.query_map(params, read)?.collect())
    }
}

/// Runs work that may wait for a disk or a lock. The async runtime first hands this thread's other tasks to another.
///
/// The calling task itself waits. So it must hold no lock that a reader takes, unless it takes that inside `work`.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Begins a transaction. `None` if another process still has the write lock after the connection's busy timeout.
fn begin(writer: &Connection) -> rusqlite::Result<Option<Transaction<'_>>> {
    match Transaction::new_unchecked(writer, TransactionBehavior::Immediate) {
        Err(cause) if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(None),
        begun => begun.map(Some),
    }
}

fn commit_after<T>(
    transaction: Transaction<'_>,
    change: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    let outcome = change(&transaction)?;
    transaction.commit().map(|()| outcome)
}

pub(crate) fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}

pub(crate) fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(&row.get::<_, String>(column)?)
        .map_err(|cause| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_openers_of_a_new_folder_agree_on_the_node() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open(&Home::new(folder.path().join("new"))).unwrap().node_id;
        let ids: Vec<String> =
            std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(open)).map(|it| it.join().unwrap()).into());
        assert_eq!(ids[0].len(), 16);
        assert!(ids.iter().all(|id| *id == ids[0]));
    }

    #[test]
    fn a_read_goes_on_while_a_write_waits_for_another_process() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path());
        let store = Store::open(&home).unwrap();
        let other = Connection::open(home.database()).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        std::thread::scope(|scope| {
            let writing = scope.spawn(|| store.set_ingress_port(80));
            while !store.writer.is_locked() {
                std::thread::yield_now();
            }
            assert_eq!(store.ingress_port().unwrap(), None);
            store.clock().unwrap();
            other.execute_batch("COMMIT").unwrap();
            writing.join().unwrap().unwrap();
        });
        assert_eq!(store.ingress_port().unwrap(), Some(80));
    }
}
